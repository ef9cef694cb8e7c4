"""Address spaces as search trees that are never changed, and share the nodes that they can.

A node is a place where a mapping starts or ends. Each tree is a treap: in order by address, and a
heap by a hash of the address, so its depth is logarithmic even for a JIT's million mappings. A new
mapping copies only the nodes on the way to it:

    before:  B        after:  B'
            / \\              / \\
           A   C            A   C'
                                 \\
                                  new
"""

import os
from enum import IntEnum

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cython.cimports.libc.stdint import INT32_MAX, UINT64_MAX
from cython.cimports.postlink.core.native import i32, u32, u64
from cython.cimports.postlink.recordings._mappings import Node, Span

#: The root of a tree with no mapping.
EMPTY = -1
#: In a tree of targets, where none is loaded. Targets are numbered from 1.
NO_TARGET = 0


class Region(IntEnum):
    """Where an address can be, besides a mapped file."""

    NO_MAPPING = 0
    #: In no tree. In the counts of a binary, it stands for that binary.
    OWN = 1
    KERNEL = 2
    ANOTHER_PROCESS = 3


_CACHE_SLOTS = cython.declare(u64, 2048)
#: Addresses that differ only in this many low bits share a slot of the cache.
_CACHE_LINE_BITS = cython.declare(u64, 14)
#: A prime that spreads the processes over the cache.
_CACHE_PID_STRIDE = cython.declare(u64, 613)


class MappingTrees:
    def __init__(self) -> None:
        self.nodes = cython.NULL
        self.count = self.capacity = 0
        # Random, so that no file can be made to give a deep tree. No result depends on it.
        self.seed = int.from_bytes(os.urandom(8)) | 1
        self.cache = cython.cast(
            cython.pointer[Span], PyMem_Calloc(_CACHE_SLOTS, cython.sizeof(Span))
        )
        if not self.cache:
            raise MemoryError
        for slot in range(_CACHE_SLOTS):
            self.cache[slot].root = -1

    def __dealloc__(self) -> None:
        PyMem_Free(self.nodes)
        PyMem_Free(self.cache)

    def put(self, root: i32, first: u64, last: u64, bias: u64, region: u32) -> int:
        """The root of a tree like this one, but with these addresses mapped anew."""
        old: Span = self.find(root, first, 0)
        if last <= old.last and old.bias == bias and old.region == region:
            return int(root)
        self.first_new = self.count
        low: i32 = self.below(root, first)
        high: i32 = -1
        if last < UINT64_MAX:
            old = self.find(root, last + 1, 0)
            high = self.above(root, last + 1)
            high = self.join(self.add(Node(last + 1, old.bias, old.region, -1, -1)), high)
        low = self.join(low, self.add(Node(first, bias, region, -1, -1)))
        return int(self.join(low, high))

    def get(self, root: i32, address: u64) -> tuple[int, int]:
        """The region and the bias of an address."""
        found: Span = self.find(root, address, 0)
        return found.region, found.bias

    def find(self, root: i32, address: u64, pid: u32) -> Span:
        """What holds `address`, with the bounds within which the answer is the same."""
        slot: u64 = ((address >> _CACHE_LINE_BITS) + pid * _CACHE_PID_STRIDE) % _CACHE_SLOTS
        found: Span = self.cache[slot]
        if found.root == root and found.first <= address <= found.last:
            return found
        found = Span(0, UINT64_MAX, 0, 0, root)
        while root >= 0:
            node: Node = self.nodes[root]
            if node.start <= address:
                found.first, found.bias, found.region = node.start, node.bias, node.region
                root = node.right
            else:
                found.last, root = node.start - 1, node.left
        self.cache[slot] = found
        return found

    def add(self, node: Node) -> i32:
        if self.count == self.capacity:
            capacity: i32 = min(2 * cython.cast(u64, self.capacity) + 64, INT32_MAX)
            size: cython.size_t = capacity * cython.sizeof(Node)
            larger = PyMem_Realloc(self.nodes, size) if capacity > self.count else cython.NULL
            if not larger:
                raise MemoryError
            self.nodes = cython.cast(cython.pointer[Node], larger)
            self.capacity = capacity
        self.nodes[self.count] = node
        self.count += 1
        return self.count - 1

    def with_children(self, root: i32, left: i32, right: i32) -> i32:
        node: Node = self.nodes[root]
        if node.left == left and node.right == right:
            return root
        node.left, node.right = left, right
        if root < self.first_new:
            return self.add(node)
        self.nodes[root] = node
        return root

    def below(self, root: i32, address: u64) -> i32:
        """The tree of the nodes that start below `address`."""
        if root < 0:
            return root
        node: Node = self.nodes[root]
        if node.start >= address:
            return self.below(node.left, address)
        return self.with_children(root, node.left, self.below(node.right, address))

    def above(self, root: i32, address: u64) -> i32:
        if root < 0:
            return root
        node: Node = self.nodes[root]
        if node.start <= address:
            return self.above(node.right, address)
        return self.with_children(root, self.above(node.left, address), node.right)

    def join(self, low: i32, high: i32) -> i32:
        """One tree of two. Every node of the first must start below those of the second."""
        if low < 0 or high < 0:
            return max(low, high)
        node: Node
        if self.priority(low) > self.priority(high):
            node = self.nodes[low]
            return self.with_children(low, node.left, self.join(node.right, high))
        node = self.nodes[high]
        return self.with_children(high, self.join(low, node.left), node.right)

    def priority(self, node: i32) -> u64:
        mixed: u64 = self.nodes[node].start * self.seed
        mixed = (mixed ^ mixed >> 32) * self.seed
        return (mixed ^ mixed >> 32) * self.seed
