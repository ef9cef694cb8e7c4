"""Relocations, and what one may do to a field. `abi.py` has each machine's."""

from enum import IntEnum
from typing import NamedTuple

from postlink.core.arrays import Addresses, Array


class Relocations(NamedTuple):
    """One relocation section, as columns."""

    offset: Addresses
    symbol: Array
    type: Array
    #: None where the addend is the content of the field (REL).
    addend: Array | None


class Operation(IntEnum):
    """What symbol + addend does to a field."""

    SET = 0
    ADD = 1
    SUBTRACT = 2


class Rule(NamedTuple):
    """A field of `bits` takes symbol + addend, less its own address if `relative`."""

    name: str
    bits: int
    relative: bool = False
    operation: Operation = Operation.SET


#: In place of a number of bits: the field is an unsigned LEB128, and keeps its length.
ULEB128 = -1
