"""Which relocations mean what, on each machine."""

from enum import IntEnum
from typing import NamedTuple

from postlink.core.arrays import Addresses, Array
from postlink.objfile.base import Machine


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

    bits: int
    relative: bool = False
    operation: Operation = Operation.SET


#: In place of a number of bits: the field is an unsigned LEB128, and keeps its length.
ULEB128 = -1
LEAVE = Rule(0)
ABSOLUTE32, ABSOLUTE64 = Rule(32), Rule(64)
RELATIVE32, RELATIVE64 = Rule(32, True), Rule(64, True)


def _rules(operation: Operation, bits_of_type: dict[int, int]) -> dict[int, Rule]:
    return {kind: Rule(bits, operation=operation) for kind, bits in bits_of_type.items()}


# Linkers for these two shorten code, so a distance in it is a pair of relocations of one field.
_RISCV = {
    **{1: ABSOLUTE32, 2: ABSOLUTE64, 8: LEAVE, 9: LEAVE, 57: RELATIVE32, 59: RELATIVE32},
    **_rules(Operation.SET, {53: 6, 54: 8, 55: 16, 56: 32, 60: ULEB128}),
    **_rules(Operation.ADD, {33: 8, 34: 16, 35: 32, 36: 64}),
    **_rules(Operation.SUBTRACT, {52: 6, 37: 8, 38: 16, 39: 32, 40: 64, 61: ULEB128}),
}
_LOONGARCH = {
    **{1: ABSOLUTE32, 2: ABSOLUTE64, 8: LEAVE, 9: LEAVE, 99: RELATIVE32, 109: RELATIVE64},
    **_rules(Operation.ADD, {105: 6, 47: 8, 48: 16, 49: 24, 50: 32, 51: 64, 107: ULEB128}),
    **_rules(Operation.SUBTRACT, {106: 6, 52: 8, 53: 16, 54: 24, 55: 32, 56: 64, 108: ULEB128}),
}

# Type 0 is "none" everywhere. Offsets of thread-local variables are left as they are.
RULES: dict[int, dict[int, Rule]] = {
    Machine.X86_64: {
        1: ABSOLUTE64,
        2: RELATIVE32,
        4: RELATIVE32,
        10: ABSOLUTE32,
        11: ABSOLUTE32,
        17: LEAVE,
        21: LEAVE,
        24: RELATIVE64,
    },
    Machine.I386: {1: ABSOLUTE32, 2: RELATIVE32, 4: RELATIVE32, 32: LEAVE},
    Machine.ARM: {2: ABSOLUTE32, 3: RELATIVE32, 38: ABSOLUTE32, 106: LEAVE},
    Machine.AARCH64: {
        257: ABSOLUTE64,
        258: ABSOLUTE32,
        260: RELATIVE64,
        261: RELATIVE32,
        1029: LEAVE,
    },
    Machine.POWERPC: {1: ABSOLUTE32, 26: RELATIVE32, 78: LEAVE},
    Machine.POWERPC64: {
        1: ABSOLUTE32,
        26: RELATIVE32,
        38: ABSOLUTE64,
        44: RELATIVE64,
        51: LEAVE,
        78: LEAVE,
    },
    Machine.S390: {
        4: ABSOLUTE32,
        5: RELATIVE32,
        22: ABSOLUTE64,
        23: RELATIVE64,
        52: LEAVE,
        53: LEAVE,
    },
    Machine.MIPS: {2: ABSOLUTE32, 18: ABSOLUTE64, 39: LEAVE, 41: LEAVE, 248: RELATIVE32},
    Machine.RISCV: _RISCV,
    Machine.LOONGARCH: _LOONGARCH,
    Machine.SPARC: {3: ABSOLUTE32, 23: ABSOLUTE32},
    Machine.SPARC64: {3: ABSOLUTE32, 23: ABSOLUTE32, 32: ABSOLUTE64, 54: ABSOLUTE64},
    Machine.HEXAGON: {6: ABSOLUTE32},
    Machine.BPF: {2: ABSOLUTE64, 3: ABSOLUTE32},
}
