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
class HashTrie:
    """Nodes in the order in which they were first met, so a parent precedes its children."""

    parent: I32sOut
    hash: U64sOut
    terminals: U32sOut
    modules: U32sOut
    #: Most nodes have one child, which is found here with no cache miss. 0, the root, is none.
    first_child: I32sOut
    #: A hash table of the later children by parent and hash, at most half full. 0 is a free slot.
    slots: I32sOut
    later_children: cython.Py_ssize_t
    length: cython.Py_ssize_t
    #: Random, so that no file can be made to fill one run of slots. No result depends on it.
    seed: u64

    def __init__(self) -> None:
        self.parent = np.full(1, -1, np.int32)
        self.hash = np.zeros(1, np.uint64)
        self.terminals = np.zeros(1, np.uint32)
        self.modules = np.zeros(1, np.uint32)
        self.first_child = np.zeros(1, np.int32)
        self.slots = np.zeros(2, np.int32)
        self.length = 1
        self.seed = int.from_bytes(os.urandom(8)) | 1

    def add(self, order: I64s, parent: I32s, hashes: U64s, terminals: U32s, modules: U32s) -> None:
        """Add trees that lie end to end, each numbered from 0 on its own.

        `order` lists each tree's nodes, every one after its parent.
        """
        self._reserve(self.length + len(order))
        ours: I32sOut = np.zeros(len(order), np.int32)
        root: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        with cython.nogil:
            for i in range(len(order)):
                if order[i] == 0:
                    root = i
                node: cython.Py_ssize_t = root + order[i]
                if node != root:
                    ours[node] = self._child(ours[root + parent[node]], hashes[node])
                self.terminals[ours[node]] += terminals[node]
                self.modules[ours[node]] += modules[node]

    def columns(self) -> list[Array]:
        columns = [self.parent, self.hash, self.terminals, self.modules]
        return [np.asarray(column)[: self.length] for column in columns]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _child(self, parent: i32, value: u64) -> i32:
        first: i32 = self.first_child[parent]
        if not first:
            self.first_child[parent] = self.length
            return self._new_node(parent, value)
        if self.hash[first] == value:
            return first
        if 2 * self.later_children >= len(self.slots):
            self._grow_slots()
        slot: cython.Py_ssize_t = self._slot(parent, value)
        if not self.slots[slot]:
            self.slots[slot] = self._new_node(parent, value)
            self.later_children += 1
        return self.slots[slot]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _new_node(self, parent: i32, value: u64) -> i32:
        self.parent[self.length] = parent
        self.hash[self.length] = value
        self.length += 1
        return self.length - 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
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
        columns = [*self.columns(), np.asarray(self.first_child)[: self.length]]
        larger = [np.zeros(capacity, column.dtype) for column in columns]
        for new, old in zip(larger, columns, strict=True):
            new[: self.length] = old
        self.parent, self.hash, self.terminals, self.modules, self.first_child = larger

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _grow_slots(self) -> cython.int:
        with cython.gil:
            self.slots = np.zeros(4 * len(self.slots), np.int32)
        node: cython.Py_ssize_t
        for node in range(1, self.length):
            if self.first_child[self.parent[node]] != node:
                slot: cython.Py_ssize_t = self._slot(self.parent[node], self.hash[node])
                self.slots[slot] = node
        return 0


def parents_if_in_order(ids: U32s, child_counts: U32s, child_ids: U32s) -> Indices | None:
    """Each node's parent, if they form a tree that is listed as LLVM lists one: ids count up from
    0, and a node comes after its parent.
    """
    parent: I32sOut = np.full(len(ids), -1, np.int32)
    edge: cython.Py_ssize_t = 0
    node: cython.Py_ssize_t
    for node in range(len(ids)):
        if ids[node] != node or (node and parent[node] < 0):
            return None
        for _ in range(child_counts[node]):
            child: cython.Py_ssize_t = child_ids[edge]
            if not node < child < len(ids) or parent[child] >= 0:
                return None
            parent[child] = node
            edge += 1
    return np.asarray(parent)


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
    `sibling_order` may leave out the nodes that have none.
    """
    size: I32sOut = np.ones(len(parent), np.int32)
    number: I32sOut = np.ones(len(parent), np.int32)
    taken: I32sOut = np.zeros(len(parent), np.int32)
    number[0] = 0
    node: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for node in range(len(parent) - 1, 0, -1):
            size[parent[node]] += size[node]
        for i in range(len(sibling_order)):
            node = sibling_order[i]
            number[node] += taken[parent[node]]
            taken[parent[node]] += size[node]
        for node in range(1, len(parent)):
            number[node] += number[parent[node]]
    return np.asarray(number)
