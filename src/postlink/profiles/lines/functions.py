"""Functions as a sample profile sees them: one for each name, with any number of code ranges."""

from collections import Counter

import numpy as np

from postlink.core.arrays import Addresses, Indices, find_sorted, pick
from postlink.core.ranges import RangeIndex
from postlink.dwarf.symbolizer import Symbolizer
from postlink.objfile.symbols import Symbols


def canonical(name: str) -> str:
    """Without the suffixes of ThinLTO's promotion and of partial inlining."""
    for marker in (".llvm", ".part"):
        stem = name.rpartition(".")[0]
        if stem.endswith(marker):
            name = stem.removesuffix(marker)
    return name


class Functions:
    """The functions at some addresses, and all that share a name with one of them."""

    def __init__(self, symbolizer: Symbolizer, symbols: Symbols, addresses: Addresses) -> None:
        rows = np.flatnonzero(symbols.is_function)
        self._symbol_address = symbols.address[rows]
        self._symbol_names = [symbols.names[row] for row in rows.tolist()]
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
            if row >= 0 and canonical(symbol) == self._names[row]
        }
        rows = pick(self._distinct, find_sorted(self._start[self._distinct], addresses), -1)
        return [
            canonical(self._names[row])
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
        rows = np.unique(self._range_at(addresses))
        return rows[rows >= 0]
