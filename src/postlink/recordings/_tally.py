"""A hash table that sums counts by a key of three words."""

# mypy: disable-error-code="attr-defined"
# It does not read the .pxd, which has the loops' own methods.

import cython
import numpy as np
from cython.cimports.postlink.core.native import U32sOut, U64s, U64sOut, u64
from cython.cimports.postlink.recordings._tally import COUNT, ROW, mixed

from postlink.core.arrays import Array

SLOTS_A_ROW = cython.declare(u64, 4)


class Tally:
    """A row is a key and its count. Compiled code calls `add` and `find_row`, without the GIL.

    Rows lie side by side, so that they stay in the cache. Each slot has a row's number, or 0.
    """

    def __init__(self) -> None:
        self.table, self.pending = np.zeros((128, ROW), np.uint64), 0
        self.grow()

    def add_rows(self, rows: Array) -> None:
        words: U64s = np.ascontiguousarray(rows, np.uint64).reshape(-1)
        i: cython.Py_ssize_t
        for i in range(0, len(words), ROW):
            self.add(words[i], words[i + 1], words[i + 2], words[i + COUNT])

    def add_numbered(self, rows: Array, is_tree: bool) -> Array:
        """Like `add_rows`, but gives each row's number here, after a 0 for "no row".

        In a tree, a key's first word is the number of an earlier row.
        """
        words: U64s = np.ascontiguousarray(rows, np.uint64).reshape(-1)
        result = np.zeros(len(rows) + 1, np.uint32)
        numbers: U32sOut = result
        i: cython.Py_ssize_t
        for i in range(len(rows)):
            at: cython.Py_ssize_t = ROW * i
            first: u64 = numbers[words[at]] if is_tree else words[at]
            numbers[i + 1] = self.find_row(first, words[at + 1], words[at + 2])
            self.add(first, words[at + 1], words[at + 2], words[at + COUNT])
        return result

    def rows(self) -> Array:
        self.settle()
        rows: Array = self.table[1 : self.last_row + 1]
        return rows

    def grow(self) -> cython.int:
        rows = self.rows()
        self.table = np.empty((2 * len(self.table), ROW), np.uint64)
        self.table[1 : len(rows) + 1] = rows
        self.index = np.zeros(SLOTS_A_ROW * len(self.table), np.uint32)
        words: U64sOut = self.table.reshape(-1)
        slots: U32sOut = self.index
        self.words, self.slots = cython.address(words[0]), cython.address(slots[0])
        self.mask = len(slots) - 1
        row: u64
        for row in range(1, self.last_row + 1):
            key: cython.pointer[u64] = self.words + ROW * row
            slot: u64 = mixed(key[0], key[1], key[2]) >> 32 & self.mask
            while self.slots[slot]:
                slot = slot + 1 & self.mask
            self.slots[slot] = row
        return 0

    def settle(self) -> cython.void:
        i: cython.Py_ssize_t
        for i in range(self.pending):
            self.words[ROW * self.pending_rows[i] + COUNT] += self.pending_counts[i]
        self.pending = 0

    def new_row(self, slot: u64, a: u64, b: u64, c: u64) -> u64:
        self.last_row += 1
        self.slots[slot] = self.last_row
        row: cython.pointer[u64] = self.words + ROW * self.last_row
        row[0], row[1], row[2], row[COUNT] = a, b, c, 0
        if SLOTS_A_ROW * (self.last_row + 1) > self.mask:
            with cython.gil:
                self.grow()
        return self.last_row
