"""The deepest path from a root, by a depth-first search that needs no recursion."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32sOut, I64s, I64sOut, U8sOut, i64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Array

# The states of a node.
_NEW = cython.declare(cython.int, 0)
_ENTERED = cython.declare(cython.int, 1)
_FINISHED = cython.declare(cython.int, 2)
#: Depths stop growing here, well short of an overflow.
_LARGEST_TOTAL = cython.declare(i64, 0x1000_0000_0000_0000)


@cython.final
@cython.cclass
class Search:
    """Node `n` has the edges from `first[n]` up to `first[n + 1]`.

    An edge back to a node that is still being searched is passed over. So in a graph with cycles
    the result is a path that repeats no node, though not always the deepest such.
    """

    first: I64s
    callee: I64s
    depth: I64s
    frame: I64s
    total: I64sOut
    chosen: I64sOut
    next_edge: I64sOut
    state: U8sOut
    trail: I32sOut

    def __init__(self, first: Array, callee: Array, depth: Array, frame: Array) -> None:
        self.first, self.callee, self.depth, self.frame = first, callee, depth, frame
        self.total, self.chosen, self.next_edge = np.zeros((3, len(frame)), np.int64)
        self.state, self.trail = np.zeros(len(frame), np.uint8), np.zeros(len(frame), np.int32)

    def run(self, root: cython.int) -> tuple[int, list[int], Array]:
        """The greatest depth, the edges of its path, and all nodes in the order of discovery."""
        reached: Vector = Vector(np.int32)
        top: cython.Py_ssize_t = 0
        self.trail[0] = root
        while top >= 0:
            node: cython.int = self.trail[top]
            if self.state[node] == _NEW:
                self.state[node], self.next_edge[node] = _ENTERED, self.first[node]
                self.total[node], self.chosen[node] = self.frame[node], -1
                reached.push(node)
            edge: i64 = self.next_edge[node]
            if edge == self.first[node + 1]:
                self.state[node] = _FINISHED
                top -= 1
                continue
            callee: cython.int = self.callee[edge]
            if self.state[callee] == _NEW:
                top += 1
                self.trail[top] = callee
                continue
            through: i64 = min(self.depth[edge] + self.total[callee], _LARGEST_TOTAL)
            if self.state[callee] == _FINISHED and through > self.total[node]:
                self.total[node], self.chosen[node] = through, edge
            self.next_edge[node] += 1
        path = []
        node = root
        while self.chosen[node] >= 0:
            path.append(self.chosen[node])
            node = self.callee[self.chosen[node]]
        np.asarray(self.state)[reached.finish()] = _NEW
        return self.total[root], path, reached.finish()
