"""Symbols as columns, and the indexes that name an address."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    at_every_byte,
    find_sorted,
    pick,
    run_heads,
)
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
#: How many bytes of every name are compared in one step. Those that match are compared a byte at
#: a time, until so few are left that one name at a time is quicker.
_HEAD, _FEW = 8, 100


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
        return self.rows_with_prefix(f"{name}\0")

    def rows_with_prefix(self, prefix: str) -> Indices:
        """Every symbol whose name begins so. Searches the bytes, so no name is decoded."""
        data, wanted = self.names.data, encode(prefix)
        head = wanted[:_HEAD]
        mask, value = (int.from_bytes(part, "little") for part in (b"\xff" * len(head), head))
        rows = np.flatnonzero(self._heads & np.uint64(mask) == value)
        text, starts = np.frombuffer(data, np.uint8), self.names.offsets[rows].astype(np.int64)
        for position in range(_HEAD, len(wanted)):
            if len(rows) <= _FEW:
                return rows.compress([data.startswith(wanted, at) for at in starts.tolist()])
            goes_on = text.take(starts + position, mode="clip") == wanted[position]
            rows, starts = rows[goes_on], starts[goes_on]
        return rows

    @cached_property
    def _heads(self) -> Addresses:
        """The first bytes of each name, as a little-endian number."""
        words = at_every_byte(self.names.data.ljust(_HEAD, b"\0"), "<u8")
        offsets = self.names.offsets.astype(np.uint64)
        # A name near the end is read from a little earlier, and shifted into place.
        starts = np.minimum(offsets, np.uint64(len(words) - 1))
        return np.array(words[starts] >> 8 * (offsets - starts))

    def defined(self, name: str) -> int | None:
        """The row of the symbol that defines `name`, a global one before a local one."""
        rows = [row for row in self.rows_named(name).tolist() if self.section[row] != UNDEFINED]
        return min(rows, key=lambda row: self.binding[row] == LOCAL, default=None)

    def address_of(self, name: str) -> int | None:
        row = self.defined(name)
        return None if row is None else int(self.address[row])

    def rank(self, rows: Indices) -> Array:
        """Which of aliases to prefer: 0 for a global one, 1 for a weak, 2 for a local."""
        binding = self.binding[rows]
        return np.array((binding == LOCAL) * np.uint8(2) + (binding == WEAK))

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
        rank = (symbols.size[rows] == 0) * np.uint8(4) + symbols.rank(rows)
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
