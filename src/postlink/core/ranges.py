"""The address index: which of many half-open ranges holds an address."""

import numpy as np

from postlink.core import _ranges
from postlink.core.arrays import Addresses, Array, Indices, pick


class RangeIndex:
    """Ranges may be empty, unsorted or overlapping. An empty range holds no address."""

    def __init__(self, starts: Addresses, sizes: Array) -> None:
        self._starts = np.ascontiguousarray(starts, np.uint64)
        self._ends = np.add(self._starts, sizes, dtype=np.uint64, casting="unsafe")
        self._ends[self._ends < self._starts] = np.iinfo(np.uint64).max
        self._rows: Indices | None = None
        self._farthest: Indices = np.zeros(0, np.int32)
        # Linkers keep tables in address order, so this is rarely needed for the largest ones.
        if not (_ascends(self._starts) and _ascends(self._ends)):
            self._sort()

    def find(self, addresses: Addresses) -> Indices:
        """The row of a range that holds each address, or -1. The latest start is preferred."""
        addresses = np.ascontiguousarray(addresses, np.uint64)
        found = _ranges.find(self._starts, self._ends, self._farthest, addresses)
        return found if self._rows is None else pick(self._rows, found, -1)

    def covered_bytes(self) -> int:
        """How many addresses lie in at least one range."""
        return _ranges.covered_bytes(self._starts, self._ends)

    def _sort(self) -> None:
        rows = np.flatnonzero(self._ends > self._starts).astype(np.int32)
        self._rows = rows[np.argsort(self._starts[rows], kind="stable")]
        self._starts, self._ends = self._starts[self._rows], self._ends[self._rows]
        if not _ascends(self._ends):
            sets_record = self._ends == np.maximum.accumulate(self._ends)
            positions = np.arange(len(rows), dtype=np.int32)
            self._farthest = np.maximum.accumulate(positions * sets_record)


def _ascends(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())
