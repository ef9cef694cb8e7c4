"""The symbols by which an assembler marks where code or data starts."""

from enum import IntEnum

import numpy as np

from postlink.core.arrays import Addresses, Array, pick
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import SymbolType


class Encoding(IntEnum):
    """The values are the letters of the mapping symbols `$x`, `$t`, `$a` and `$d`."""

    #: Of a machine with one instruction set.
    CODE = ord("x")
    THUMB = ord("t")
    ARM = ord("a")
    DATA = ord("d")


def encodings(file: ObjectFile, addresses: Addresses, default: Encoding) -> Array:
    """How the bytes at each address are to be read, according to the mapping symbols."""
    symbols = file.symbols
    rows = np.flatnonzero((symbols.type == SymbolType.NONE) & (symbols.section > 0))
    text, offsets = np.frombuffer(symbols.names.data + b"\0\0", np.uint8), symbols.names.offsets
    dollar, letter, after = (text[offsets[rows] + i] for i in range(3))
    # RISC-V may add the instruction set: `$xrv32i2p1_c2p0`.
    ends = np.isin(after, list(b"\0.")) | ((letter == Encoding.CODE) & (after == ord("r")))
    marks = (dollar == ord("$")) & np.isin(letter, list(Encoding)) & ends
    places, letter = symbols.address[rows[marks]], letter[marks]
    order = np.lexsort((letter != Encoding.DATA, places))  # Empty data gives way to code.
    return pick(letter[order], np.searchsorted(places[order], addresses, "right") - 1, default)
