# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""The cheapest change to observed counts that makes as much leave each node as enters it.

This is a minimum-cost circulation. It starts from the observed counts, which cost nothing but
leave some nodes with a surplus and others short. The invariant is the usual one: measured against
the node potentials, no possible move has a negative cost. So the counts are optimal as soon as
every node is balanced, in whatever order that comes about.

Each round grows shortest-path trees from all nodes with a surplus at once, and gathers the
shortfalls in each tree at its root. The next round does the reverse.

      +5 ---- 0 ---- -2            +1 ---- 0 ----  0
               \\             ->             \\
                `--- -2                      `---  0

A round settles many nodes, where the textbook's successive shortest paths settle one a search.
"""

import cython
import numpy as np
from cython.cimports.postlink.core._heap import Heap
from cython.cimports.postlink.core.native import I32s, I32sOut, I64s, I64sOut, i32, i64

from postlink.core.arrays import Array, group_starts

_ENDLESS = cython.declare(i64, 1 << 62)


def balance(
    first_node: I64s, ends: Array, observed: Array, raise_cost: Array, lower_cost: Array
) -> Array:
    """The new count of each arc.

    Graph `n` has the nodes from `first_node[n]` up to `first_node[n + 1]`, and must be strongly
    connected. `ends` has a row of tail and head for each arc. An observed arc keeps a count of at
    least 1, and is reached from its graph's first node through arcs that have a count.
    """
    solver: _Solver = _Solver(first_node[len(first_node) - 1], ends, observed)
    solver.raise_cost, solver.lower_cost = raise_cost, lower_cost
    graph: cython.Py_ssize_t
    for graph in range(len(first_node) - 1):
        solver.low, solver.high = first_node[graph], first_node[graph + 1]
        solver.connect()
        backward: cython.bint = False
        while solver.settle_round(backward):
            backward = not backward
    return np.asarray(solver.count)


@cython.final
@cython.cclass
class _Solver:
    """Move `2 * arc` raises an arc's count, and move `2 * arc + 1` lowers it.

    Move `m` carries surplus from node `ends[m]` to node `ends[m ^ 1]`.
    """

    ends: I32s
    first_move: I64s
    moves: I64s
    raise_cost: I32s
    lower_cost: I32s
    observed: I64sOut
    count: I64sOut
    surplus: I64sOut
    potential: I64sOut
    # The graph in hand, and the last search in it.
    low: i32
    high: i32
    queue: Heap
    distance: I64sOut
    reached_by: I32sOut
    visited: I32sOut

    def __init__(self, nodes: int, ends: Array, observed: Array) -> None:
        flat = np.ascontiguousarray(ends, np.int32).ravel()
        self.ends = flat
        self.first_move = group_starts(np.bincount(flat, minlength=nodes))
        self.moves = np.argsort(flat, kind="stable")
        self.observed, self.count = observed.astype(np.int64), observed.astype(np.int64)
        self.surplus, self.potential, self.distance = np.zeros((3, nodes), np.int64)
        self.reached_by, self.visited = np.zeros((2, nodes), np.int32)
        self.queue = Heap()

    @cython.cfunc
    def connect(self) -> cython.int:
        """Count as observed a cheapest way to each observed arc, and work out the surpluses.

        Without this, a loop whose entry was never sampled would balance all by itself.
        """
        node: i32
        for node in range(self.low, self.high):
            self.distance[node] = _ENDLESS
        reached: i32 = self.search(self.add_root(self.low, 0), False, True)
        position: i32
        index: i64
        for position in range(reached - 1, -1, -1):
            node = self.visited[position]
            for index in range(self.first_move[node], self.first_move[node + 1]):
                move: i64 = self.moves[index]
                if move & 1 == 0 and self.count[move >> 1] and self.reached_by[node] >= 0:
                    arc: i32 = self.reached_by[node] >> 1
                    self.count[arc] = self.observed[arc] = max(self.observed[arc], 1)
        for index in range(self.first_move[self.low], self.first_move[self.high]):
            move = self.moves[index]
            self.surplus[self.ends[move]] += self.count[move >> 1] * (1 if move & 1 else -1)
        return 0

    @cython.cfunc
    def settle_round(self, backward: cython.bint) -> cython.bint:
        """One round, rooted at the shortfalls if `backward`. False if all was balanced."""
        sign: i64 = -1 if backward else 1
        roots: i32 = 0
        node: i32
        for node in range(self.low, self.high):
            self.distance[node] = _ENDLESS
            if sign * self.surplus[node] > 0:
                roots = self.add_root(node, roots)
        reached: i32 = self.search(roots, backward, False)
        position: i32
        for position in range(reached - 1, -1, -1):
            node = self.visited[position]
            self.potential[node] += sign * self.distance[node]
            move: i32 = self.reached_by[node]
            if move >= 0 and sign * self.surplus[node] < 0:
                amount: i64 = min(-sign * self.surplus[node], self.room(move))
                self.count[move >> 1] += -amount if move & 1 else amount
                self.surplus[self.ends[move]] -= amount
                self.surplus[self.ends[move ^ 1]] += amount
        return reached > 0

    @cython.cfunc
    def search(self, reached: i32, backward: cython.bint, connecting: cython.bint) -> i32:
        """Dijkstra's algorithm from the first nodes of `visited`. Returns its new length."""
        expanded: i32 = 0
        index: i64
        node: i32
        while expanded < reached or self.queue.length:
            if expanded == reached:
                node = self.queue.pop()
                if self.queue.popped_key > cython.cast(cython.double, self.distance[node]):
                    continue
                self.visited[reached] = node
                reached += 1
            node = self.visited[expanded]
            expanded += 1
            for index in range(self.first_move[node], self.first_move[node + 1]):
                neighbour: i32 = self.ends[self.moves[index] ^ 1]
                move: i32 = self.moves[index] ^ backward
                if self.distance[neighbour] <= self.distance[node]:
                    continue
                cost: i64 = self.way_cost(move) if connecting else self.reduced_cost(move)
                if self.distance[node] + cost < self.distance[neighbour]:
                    self.distance[neighbour] = self.distance[node] + cost
                    self.reached_by[neighbour] = move
                    if cost:
                        self.queue.push(self.distance[neighbour], neighbour)
                    else:  # Most moves are free, and need not wait in the queue.
                        self.visited[reached] = neighbour
                        reached += 1
        return reached

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_root(self, node: i32, roots: i32) -> i32:
        self.distance[node], self.reached_by[node], self.visited[roots] = 0, -1, node
        return roots + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def way_cost(self, move: i32) -> i64:
        if move & 1:
            return _ENDLESS
        return 0 if self.observed[move >> 1] else self.raise_cost[move >> 1]

    @cython.cfunc
    @cython.exceptval(check=False)
    def room(self, move: i32) -> i64:
        """How far a move can go at its present cost."""
        count: i64 = self.count[move >> 1]
        observed: i64 = self.observed[move >> 1]
        if move & 1 == 0:
            return observed - count if count < observed else _ENDLESS
        return count - observed if count > observed else count - (observed > 0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def reduced_cost(self, move: i32) -> i64:
        """A move back towards the observed count refunds what the move away from it cost."""
        if self.room(move) == 0:
            return _ENDLESS
        arc: i32 = move >> 1
        change: i64 = self.count[arc] - self.observed[arc]
        cost: i64
        if move & 1 == 0:
            cost = -self.lower_cost[arc] if change < 0 else self.raise_cost[arc]
        else:
            cost = -self.raise_cost[arc] if change > 0 else self.lower_cost[arc]
        return cost + self.potential[self.ends[move]] - self.potential[self.ends[move ^ 1]]
