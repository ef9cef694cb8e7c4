"""The address index: which of many half-open ranges holds an address."""

from functools import cached_property

import numpy as np

from postlink.core._ranges import last_at_or_before
from postlink.core.arrays import Addresses, Array, Indices, pick


class RangeIndex:
    """Ranges may be empty, unsorted or overlapping. An empty range holds no address."""

    def __init__(self, starts: Addresses, sizes: Array) -> None:
        self._rows = np.flatnonzero(sizes).astype(np.int32)
        self._starts = starts.take(self._rows)
        if (self._starts[1:] < self._starts[:-1]).any():
            order = np.argsort(self._starts, kind="stable")
            self._rows, self._starts = self._rows.take(order), self._starts.take(order)
        self._sizes = sizes.take(self._rows)

    def find(self, addresses: Addresses) -> Indices:
        """The row of a range that holds each address, or -1. The latest start is preferred."""
        addresses = np.ascontiguousarray(addresses, np.uint64)
        nearest = last_at_or_before(self._starts, addresses)
        missed = np.flatnonzero(~self._holds(nearest, addresses))
        if self._farthest is None:
            nearest[missed] = -1
        else:
            outer = pick(self._farthest, nearest[missed], -1)
            nearest[missed] = np.where(self._holds(outer, addresses[missed]), outer, -1)
        return pick(self._rows, nearest, -1)

    def covered_bytes(self) -> int:
        """How many addresses lie in at least one range."""
        reach = np.maximum.accumulate(self._ends())
        new_from = np.maximum(self._starts[1:], reach[:-1])
        return int((reach[1:] - new_from).sum()) + int(self._sizes[:1].sum())

    def _holds(self, positions: Indices, addresses: Addresses) -> Array:
        return addresses - pick(self._starts, positions) < pick(self._sizes, positions)

    def _ends(self) -> Addresses:
        return self._starts + self._sizes.astype(np.uint64, copy=False)

    @cached_property
    def _farthest(self) -> Indices | None:
        """For each range, the one up to it that ends last. None if that is always itself."""
        ends = self._ends()
        if (ends[1:] >= ends[:-1]).all():
            return None
        sets_record = ends == np.maximum.accumulate(ends)
        return np.maximum.accumulate(np.where(sets_record, np.arange(len(ends)), 0))
