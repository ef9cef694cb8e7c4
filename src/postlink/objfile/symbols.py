"""Symbols as columns, and the indexes that name an address."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, Mask, find_sorted, pick, run_heads
from postlink.core.names import StringTable, encode
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Kind
from postlink.core.wording import option


class SymbolType(IntEnum):
    """ELF's numbers, which the other formats are translated to."""

    NONE = 0
    DATA = 1
    FUNCTION = 2
    SECTION = 3
    FILE = 4
    THREAD_LOCAL = 6
    INDIRECT_FUNCTION = 10
    #: Not ELF's. Code that clang split off a function, whose symbol has a size but no type.
    FUNCTION_PART = 16


LOCAL, GLOBAL, WEAK = 0, 1, 2  # Bindings.
UNDEFINED, NO_SECTION = 0, -1  # In place of a section index.
_HEAD = 8
#: With more names that start alike, as mangled ones do, a search of all the bytes is quicker.
_MOST_TO_COMPARE = 1000


def how_to_unstrip() -> str:
    return f"use the unstripped file, or give its debug file as {option('--debug-binary')}"


@dataclass(frozen=True)
class Symbols:
    """One row a symbol, in the file's order."""

    names: StringTable
    #: For a function, where its code starts: no Thumb bit, and not its PowerPC descriptor.
    address: Addresses
    size: Addresses
    type: Array
    binding: Array
    section: Indices
    #: Whether they are a kernel's own list, which has no sizes and leaves out some functions.
    has_guessed_sizes: bool = False

    @staticmethod
    def none() -> "Symbols":
        wide, narrow = np.zeros(0, np.uint64), np.zeros(0, np.int32)
        return Symbols(StringTable(b"", narrow), wide, wide, narrow, narrow, narrow)

    def __len__(self) -> int:
        return len(self.address)

    @cached_property
    def is_function(self) -> Mask:
        """Which symbols are functions defined in this file, or their split-off parts."""
        code = (self.type == SymbolType.FUNCTION) | (self.type == SymbolType.INDIRECT_FUNCTION)
        code |= self.type == SymbolType.FUNCTION_PART
        result: Mask = code & (self.section != UNDEFINED)
        return result

    def rows_named(self, name: str) -> Indices:
        """Every symbol called `name`. Searches the bytes, so no other name is decoded."""
        data, wanted = self.names.data, encode(name) + b"\0"
        head = wanted[:_HEAD]
        mask, value = (int.from_bytes(part, "little") for part in (b"\xff" * len(head), head))
        rows = np.flatnonzero(self._heads & np.uint64(mask) == value)
        if len(rows) <= _MOST_TO_COMPARE:
            starts = self.names.offsets[rows].tolist()
            return rows.compress([data.startswith(wanted, start) for start in starts])
        offsets = []
        offset = data.find(wanted)
        while offset >= 0:
            offsets.append(offset)
            offset = data.find(wanted, offset + 1)
        return rows[np.isin(self.names.offsets[rows], offsets)]

    @cached_property
    def _heads(self) -> Addresses:
        """The first bytes of each name, as a little-endian number."""
        data = self.names.data.ljust(_HEAD, b"\0")
        words = np.ndarray((len(data) - _HEAD + 1,), "<u8", data, strides=(1,))
        offsets = self.names.offsets.astype(np.uint64)
        starts = np.minimum(offsets, np.uint64(len(words) - 1))
        return np.array(words[starts] >> 8 * (offsets - starts))

    def defined(self, name: str) -> int | None:
        """The row of the symbol that defines `name`, a global one before a local one."""
        rows = [row for row in self.rows_named(name).tolist() if self.section[row] != UNDEFINED]
        return min(rows, key=lambda row: self.binding[row] == LOCAL, default=None)

    def address_of(self, name: str) -> int | None:
        row = self.defined(name)
        return None if row is None else int(self.address[row])

    def name_column(self, rows: Indices) -> Column:
        """The names of these symbols; -1 gives a missing value."""
        return Column(rows, Kind.SYMBOL, self.names)


class SymbolIndex:
    """Some of the symbols, one for each address, in address order.

    Of several at one address, one with a size wins (an empty function shares the address of the
    next), then a global one, then a weak one, then the first in the file.
    """

    def __init__(self, symbols: Symbols, chosen: Mask) -> None:
        rows = np.flatnonzero(chosen).astype(np.int32)
        binding = symbols.binding[rows]
        rank = (symbols.size[rows] == 0) * np.uint8(4) + (binding == LOCAL) * np.uint8(2)
        rank += binding == WEAK
        rows = rows[np.lexsort((rank, symbols.address[rows]))]
        self.symbols = symbols
        #: Each entry's row in `symbols`.
        self.rows: Indices = rows[run_heads(symbols.address[rows])]
        self.address: Addresses = symbols.address[self.rows]
        self.size: Addresses = symbols.size[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, entry: int) -> str:
        return self.symbols.names[int(self.rows[entry])]

    def name_column(self, entries: Indices) -> Column:
        return self.symbols.name_column(pick(self.rows, entries, -1))

    def starting_at(self, addresses: Addresses) -> Indices:
        """The entry that starts at each address, or -1."""
        return find_sorted(self.address, addresses)

    def containing(self, addresses: Addresses) -> Indices:
        """The entry that holds each address, or -1. One without a size holds its own address."""
        return self._ranges.find(addresses)

    @cached_property
    def _ranges(self) -> RangeIndex:
        return RangeIndex(self.address, np.maximum(self.size, 1))
