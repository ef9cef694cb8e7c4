"""Searches of a graph's edges."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, group_starts, owners, spread
from postlink.program.calls._components import components


class Adjacency:
    """For searches that go from node to node."""

    def __init__(self, tails: Array, heads: Array, count: int) -> None:
        self._edges = np.argsort(tails, kind="stable")
        self._heads = heads[self._edges]
        self._first = group_starts(np.bincount(tails, minlength=count))

    @classmethod
    def forward(cls, edges: Array, count: int) -> "Adjacency":
        return cls(edges["caller"], edges["callee"], count)

    @classmethod
    def backward(cls, edges: Array, count: int) -> "Adjacency":
        return cls(edges["callee"], edges["caller"], count)

    def edges_of(self, node: int) -> Indices:
        return self._edges[self._first[node] : self._first[node + 1]]

    def edges_of_all(self, nodes: Indices) -> tuple[Indices, Indices]:
        """The edges of one node after another, and for each its node's position."""
        begin = self._first[nodes]
        counts = self._first[nodes + 1] - begin
        return self._edges[spread(begin, counts)], owners(counts)

    def after(self, node: int) -> list[int]:
        return list(self._heads[self._first[node] : self._first[node + 1]].tolist())

    def beyond(self, starts: Iterable[int], passable: Mask | None = None) -> list[int]:
        """The nodes that a path of at least one edge leads to, through `passable` nodes only."""
        found: dict[int, None] = {}
        pending = list(starts)
        while pending:
            new = [node for node in self.after(pending.pop()) if node not in found]
            found.update(dict.fromkeys(new))
            pending += {node for node in new if passable is None or passable[node]}
        return list(found)

    def reach(self, starts: list[int]) -> Mask:
        reached = np.zeros(len(self._first) - 1, bool)
        reached[starts + self.beyond(starts)] = True
        return reached

    def route(self, starts: Iterable[int], goals: set[int], is_free: Mask) -> list[int]:
        """The nodes of a shortest path of at least one edge, or none. Free nodes add no length."""
        came_from: dict[int, int] = {}
        pending = deque(origins := dict.fromkeys(starts))
        while pending:
            node = pending.popleft()
            for following in self.after(node):
                if following in goals:
                    route = [following, node]
                    while route[-1] not in origins:
                        route.append(came_from[route[-1]])
                    return route[::-1]
                if following not in came_from and following not in origins:
                    came_from[following] = node
                    (pending.appendleft if is_free[following] else pending.append)(following)
        return []


def cycles(edges: Array, count: int) -> list[list[int]]:
    """The groups of nodes that can each reach all the others, and themselves."""
    callers, callees = edges["caller"], edges["callee"]
    first = group_starts(np.bincount(callers, minlength=count))
    leader = components(first, callees[np.argsort(callers, kind="stable")])
    groups: dict[int, list[int]] = {}
    members = np.unique(callers[leader[callers] == leader[callees]])
    for node, group in zip(members.tolist(), leader[members].tolist(), strict=True):
        groups.setdefault(group, []).append(node)
    return list(groups.values())


def cycle_numbers(edges: Array, count: int) -> tuple[Indices, Array]:
    """For each node, its place among the `cycles` or -1; and the edges that are on a cycle."""
    numbers = np.full(count, -1)
    for number, group in enumerate(cycles(edges, count)):
        numbers[group] = number
    of_caller = numbers[edges["caller"]]
    return numbers, edges[(of_caller >= 0) & (of_caller == numbers[edges["callee"]])]
