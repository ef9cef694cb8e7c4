"""The functions of a file: their ranges and names, and how they belong to one another.

`Functions` has them from the symbols, and `DwarfFunctions` from the debug information. The names of
parts, clones and preambles are explained in `core.suffixes`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, distinct, find_sorted, pick
from postlink.core.ranges import RangeIndex
from postlink.core.suffixes import (
    PREAMBLE_PREFIXES,
    sample_profile_name,
    split_from,
    whole_of_part,
)
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import SymbolType

if TYPE_CHECKING:
    from postlink.dwarf.symbolizer import Symbolizer


class Functions:
    """A row for each address where a function's symbol starts, numbered as in `file.functions`.

    A part or a preamble has a row of its own, and aliases share one. Each column is worked out
    when it is first asked for.
    """

    def __init__(self, file: ObjectFile) -> None:
        self._symbols, self._index = file.symbols, file.functions
        self.address: Addresses = self._index.address
        self.size: Addresses = self._index.size

    def __len__(self) -> int:
        return len(self.address)

    @cached_property
    def names(self) -> list[str]:
        """For each function, the one of its names that every table calls it by."""
        return self._symbols.names.take(self._index.rows)

    def holding(self, addresses: Addresses) -> Indices:
        """The functions that hold any of the addresses, each once and in address order."""
        found = distinct(self._index.containing(addresses))
        return found[found >= 0]

    @cached_property
    def is_preamble(self) -> Mask:
        """Which rows are only what a kernel puts before the next function, and never run."""
        found = np.zeros(len(self), bool)
        if any(prefix.encode() in self._symbols.names.data for prefix in PREAMBLE_PREFIXES):
            found[:-1] = [
                name in [prefix + following for prefix in PREAMBLE_PREFIXES]
                for name, following in pairwise(self.names)
            ]
        return found

    @cached_property
    def parts(self) -> tuple[Addresses, Addresses]:
        """Pairs of where a function starts, and where a part starts that runs in its frame.

        Only names tie them, so static functions of one name each get the parts of all.
        """
        parts_of = defaultdict(list)
        for part, name in enumerate(self.names):
            if whole := whole_of_part(name):
                parts_of[whole].append(part)
        named = enumerate(self.symbol_names if parts_of else [])
        pairs = [(symbol, part) for symbol, name in named for part in parts_of.get(name, ())]
        symbols, parts = np.array(pairs, np.intp).reshape(-1, 2).T
        return self.symbol_address[symbols], self.address[parts]

    def ranges_of(self, symbol_rows: Indices) -> tuple[Addresses, Addresses]:
        """The starts and sizes of these symbols, and of all code that was split from them."""
        wanted = set(self._symbols.names.take(symbol_rows))
        is_split_off = np.array([split_from(name) in wanted for name in self.symbol_names], bool)
        rows = np.union1d(symbol_rows, self.symbol_rows[is_split_off])
        return self._symbols.address[rows], self._symbols.size[rows]

    @cached_property
    def symbol_rows(self) -> Indices:
        """The symbols of all functions, aliases included, in the file's order."""
        return np.flatnonzero(self._symbols.is_function)

    @cached_property
    def symbol_names(self) -> list[str]:
        return self._symbols.names.take(self.symbol_rows)

    @cached_property
    def symbol_address(self) -> Addresses:
        return self._symbols.address[self.symbol_rows]

    def aliases(self, starts: Addresses) -> list[list[str]]:
        """All the names of the function at each start, from aliases or identical code folding."""
        names: dict[int, dict[str, None]] = {start: {} for start in starts.tolist()}
        for name, address in self._definitions:
            if address in names:
                names[address][name] = None
        return [list(names[start]) for start in starts.tolist()]

    @cached_property
    def starts_by_name(self) -> dict[str, set[int]]:
        """Where the functions of each name start. Static ones may share a name."""
        starts = defaultdict(set)
        for name, address in self._definitions:
            starts[name].add(address)
        return dict(starts)

    @cached_property
    def _definitions(self) -> list[tuple[str, int]]:
        """An empty function has the address of the next one, and an ifunc that of its resolver."""
        symbols, rows = self._symbols, self.symbol_rows
        rows = rows[(symbols.type[rows] == SymbolType.FUNCTION) & (symbols.size[rows] > 0)]
        return list(zip(symbols.names.take(rows), symbols.address[rows].tolist(), strict=True))


class DwarfFunctions:
    """Functions as llvm-profgen sees them: one for each name in DWARF, with any number of ranges.

    Only those at `addresses` are read, and all that share a name with one of them.
    """

    def __init__(self, functions: Functions, symbolizer: Symbolizer, addresses: Addresses) -> None:
        self._symbol_address, self._symbol_names = functions.symbol_address, functions.symbol_names
        units = symbolizer.units_at(addresses)
        self._load(symbolizer, units)
        # Static functions of one name are in units of their own, which only the symbols reveal.
        stems = [name.partition(".")[0] for name in self._symbol_names]
        sampled = np.isin(self._range_at(self._symbol_address), self._sampled(addresses))
        wanted = {stems[row] for row in np.flatnonzero(sampled).tolist()}
        namesakes = self._symbol_address[np.array([stem in wanted for stem in stems], bool)]
        self._load(symbolizer, np.concatenate([units, symbolizer.units_at(namesakes)]))

    def all_ranges_of(self, addresses: Addresses) -> tuple[Addresses, Addresses]:
        """The first and last bytes of every range of the functions at these addresses."""
        names = {self._names[row] for row in self._sampled(addresses).tolist()}
        chosen = np.array([name in names for name in self._names], bool)
        return self._start[chosen], self._end[chosen] - np.uint64(1)

    def entered_at(self, addresses: Addresses) -> list[str | None]:
        """The function whose entry is at each address.

        Of several ranges, such as a hot and a cold part, the entry has the function's own symbol.
        """
        range_count = Counter(self._names)
        owner = self._range_at(self._symbol_address)
        has_own_symbol = {
            row
            for row, symbol in zip(owner.tolist(), self._symbol_names, strict=True)
            if row >= 0 and sample_profile_name(symbol) == self._names[row]
        }
        rows = pick(self._distinct, find_sorted(self._start[self._distinct], addresses), -1)
        return [
            sample_profile_name(self._names[row])
            if row >= 0 and (row in has_own_symbol or range_count[self._names[row]] == 1)
            else None
            for row in rows.tolist()
        ]

    def _load(self, symbolizer: Symbolizer, units: Indices) -> None:
        start, end, names = symbolizer.functions_in(units)
        named = np.array([bool(name) for name in names], bool)
        self._start, self._end, self._names = start[named], end[named], list(filter(None, names))
        # Of the functions that the linker folded into one, the first stands for all.
        starts, self._distinct = np.unique(self._start, return_index=True)
        self._index = RangeIndex(starts, self._end[self._distinct] - starts)

    def _range_at(self, addresses: Addresses) -> Indices:
        return pick(self._distinct, self._index.find(addresses), -1)

    def _sampled(self, addresses: Addresses) -> Indices:
        rows = distinct(self._range_at(addresses))
        return rows[rows >= 0]
