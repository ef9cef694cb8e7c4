# cython: wraparound=False, initializedcheck=False
"""A priority queue for compiled graph algorithms, where `heapq` would box every entry."""

import cython
import numpy as np


class Heap:
    """Row numbers, given back in the order of rising keys."""

    def __init__(self) -> None:
        self.keys = np.empty(64, np.float64)
        self.items = np.empty(64, np.intc)
        self.length = 0

    def push(self, key: cython.double, item: cython.int) -> cython.int:
        if self.length == len(self.keys):
            self.keys = np.tile(self.keys, 2)
            self.items = np.tile(self.items, 2)
        place: cython.Py_ssize_t = self.length
        self.length += 1
        while place > 0 and key < self.keys[(place - 1) // 2]:
            parent: cython.Py_ssize_t = (place - 1) // 2
            self.keys[place], self.items[place] = self.keys[parent], self.items[parent]
            place = parent
        self.keys[place], self.items[place] = key, item
        return 0

    def pop(self) -> cython.int:
        """Remove the item with the least key, and leave that key in `popped_key`."""
        least: cython.int = self.items[0]
        self.popped_key = self.keys[0]
        self.length -= 1
        key: cython.double = self.keys[self.length]
        place: cython.Py_ssize_t = 0
        while 2 * place + 1 < self.length:
            child: cython.Py_ssize_t = 2 * place + 1
            child += child + 1 < self.length and self.keys[child + 1] < self.keys[child]
            if key <= self.keys[child]:
                break
            self.keys[place], self.items[place] = self.keys[child], self.items[child]
            place = child
        self.keys[place], self.items[place] = key, self.items[self.length]
        return least
