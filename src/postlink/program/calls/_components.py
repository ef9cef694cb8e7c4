"""Tarjan's strongly connected components, without recursion."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32s, I32sOut, I64s, I64sOut

from postlink.core.arrays import Array


def components(first: I64s, heads: I32s) -> Array:
    """For each node, one that stands for its component. Node `n`'s edges start at `first[n]`."""
    count: cython.int = len(first) - 1
    next_edge: I64sOut = np.array(first)
    leader: I32sOut = np.full(count, -1, np.int32)
    # The nodes that have no component yet, from place 1 on. `place` is 0 until a node is seen,
    # and `lowest` is the lowest place that it is known to reach.
    waiting: I32sOut = np.zeros(count + 1, np.int32)
    place: I32sOut = np.zeros(count, np.int32)
    lowest: I32sOut = np.zeros(count, np.int32)
    trail: I32sOut = np.zeros(count, np.int32)
    last: cython.int = 0
    root: cython.int
    for root in range(count):
        top: cython.int = -1 if place[root] else 0
        trail[0] = root
        while top >= 0:
            node: cython.int = trail[top]
            if not place[node]:
                last += 1
                waiting[last], place[node], lowest[node] = node, last, last
            if next_edge[node] == first[node + 1]:
                while lowest[node] == place[node] <= last:
                    leader[waiting[last]] = node
                    last -= 1
                top -= 1
            elif not place[heads[next_edge[node]]]:
                top += 1
                trail[top] = heads[next_edge[node]]
            else:
                if leader[heads[next_edge[node]]] < 0:
                    lowest[node] = min(lowest[node], lowest[heads[next_edge[node]]])
                next_edge[node] += 1
    return np.asarray(leader)
