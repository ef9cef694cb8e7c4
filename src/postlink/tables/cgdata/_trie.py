"""The loops over hash trees. None recurses: a tree may be one path of a million nodes."""

import os

import cython
import numpy as np
from cython.cimports.postlink.core.native import (
    I32s,
    I32sOut,
    I64s,
    U32s,
    U32sOut,
    U64s,
    U64sOut,
    i32,
    u64,
)

from postlink.core.arrays import Array, Indices


@cython.final
@cython.cclass
class Trie:
    """Nodes in the order in which they were first met, so a parent precedes its children."""

    parent: I32sOut
    hash: U64sOut
    terminals: U32sOut
    modules: U32sOut
    #: A hash table of nodes by parent and hash, at most half full. 0, the root, marks a free slot.
    slots: I32sOut
    length: cython.Py_ssize_t
    #: Random, so that no file can be made to fill one run of slots. No result depends on it.
    seed: u64

    def __init__(self) -> None:
        self.parent = np.full(1, -1, np.int32)
        self.hash = np.zeros(1, np.uint64)
        self.terminals = np.zeros(1, np.uint32)
        self.modules = np.zeros(1, np.uint32)
        self.slots = np.zeros(2, np.int32)
        self.length = 1
        self.seed = int.from_bytes(os.urandom(8)) | 1

    def add(self, order: I64s, parent: I32s, hashes: U64s, terminals: U32s, modules: U32s) -> None:
        """Add a tree. `order` lists its nodes, each after its parent."""
        self._reserve(self.length + len(order))
        ours: I32sOut = np.zeros(len(order), np.int32)
        i: cython.Py_ssize_t
        for i in range(len(order)):
            node: cython.Py_ssize_t = order[i]
            if node:
                ours[node] = self._child(ours[parent[node]], hashes[node])
            self.terminals[ours[node]] += terminals[node]
            self.modules[ours[node]] += modules[node]

    def columns(self) -> list[Array]:
        columns = [self.parent, self.hash, self.terminals, self.modules]
        return [np.asarray(column)[: self.length] for column in columns]

    @cython.cfunc
    def _child(self, parent: i32, value: u64) -> i32:
        slot: cython.Py_ssize_t = self._slot(parent, value)
        if not self.slots[slot]:
            self.slots[slot] = self.length
            self.parent[self.length] = parent
            self.hash[self.length] = value
            self.length += 1
        return self.slots[slot]

    @cython.cfunc
    def _slot(self, parent: i32, value: u64) -> cython.Py_ssize_t:
        mask: u64 = len(self.slots) - 1
        mixed: u64 = (value + self.seed * parent) * self.seed
        slot: cython.Py_ssize_t = ((mixed ^ mixed >> 32) * self.seed >> 32) & mask
        node: i32 = self.slots[slot]
        while node and (self.hash[node] != value or self.parent[node] != parent):
            slot = (slot + 1) & mask
            node = self.slots[slot]
        return slot

    def _reserve(self, nodes: int) -> None:
        if nodes <= len(self.parent):
            return
        capacity = 1 << (nodes - 1).bit_length()
        larger = [np.pad(column, (0, capacity - self.length)) for column in self.columns()]
        self.parent, self.hash, self.terminals, self.modules = larger
        self.slots = np.zeros(2 * capacity, np.int32)
        node: cython.Py_ssize_t
        for node in range(1, self.length):
            slot: cython.Py_ssize_t = self._slot(self.parent[node], self.hash[node])
            self.slots[slot] = node


def depths(parent: I32s) -> Indices:
    """Each node's distance from node 0, or -1 if its parents do not lead there."""
    unseen: i32 = -2
    depth: I32sOut = np.full(len(parent), unseen, np.int32)
    path: I32sOut = np.empty(len(parent), np.int32)
    depth[0] = 0
    start: cython.Py_ssize_t
    for start in range(len(parent)):
        node: i32 = start
        length: cython.Py_ssize_t = 0
        while node >= 0 and depth[node] == unseen:
            depth[node] = -1  # So that a cycle ends the climb.
            path[length] = node
            length += 1
            node = parent[node]
        while length and node >= 0 and depth[node] >= 0:
            length -= 1
            depth[path[length]] = depth[node] + 1
            node = path[length]
    return np.asarray(depth)


def preorder(parent: I32s, sibling_order: I64s) -> Indices:
    """Depth-first numbers, for nodes that each come after their parent.

    A node's number is its parent's, plus 1, plus the sizes of the subtrees of earlier siblings.
    """
    size: I32sOut = np.ones(len(parent), np.int32)
    node: cython.Py_ssize_t
    for node in range(len(parent) - 1, 0, -1):
        size[parent[node]] += size[node]
    number: I32sOut = np.zeros(len(parent), np.int32)
    taken: I32sOut = np.ones(len(parent), np.int32)
    i: cython.Py_ssize_t
    for i in range(len(parent)):
        node = sibling_order[i]
        if node:
            number[node] = taken[parent[node]]
            taken[parent[node]] += size[node]
    for node in range(1, len(parent)):
        number[node] += number[parent[node]]
    return np.asarray(number)
