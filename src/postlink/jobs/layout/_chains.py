# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Orders blocks, or functions, by merging chains of them: always the pair that gains the most.

The method and the block score are Ext-TSP (Newell and Pupyrev, "Improved Basic Block
Reordering"). A merge of chains X and Y may cut X in two, and tries each order of the pieces:

    X1 X2 Y    Y X1 X2    X1 Y X2    X2 Y X1    Y X2 X1    X2 X1 Y

Three things keep the time near linear, with no limit on the length of a chain of blocks:
- Only the lighter chain of a pair is walked, and only its nodes move.
- X is cut only if it is light, and only where that lets a jump to or from Y fall through.
- A queued gain may be out of date. It is worked out again when its turn comes, not at every
  merge that touches one of its chains.
"""

import cython
import numpy as np
from cython.cimports.libc.math import pow as power
from cython.cimports.postlink.core._heap import Heap
from cython.cimports.postlink.core.native import (
    F64s,
    F64sOut,
    I32s,
    I32sOut,
    I64s,
    I64sOut,
    i32,
    i64,
)

from postlink.core.arrays import Array, group_starts

#: What a jump of no distance is worth, as a fraction of a fall-through.
JUMP_WEIGHT = 0.1
_JUMP_WEIGHT = cython.declare(cython.double, JUMP_WEIGHT)
_FORWARD_REACH = cython.declare(cython.double, 1024)
_BACKWARD_REACH = cython.declare(cython.double, 640)

# The cache that functions are ordered for, and how much its misses count against call distance.
_CACHE_ENTRIES = cython.declare(cython.double, 16)
_CACHE_ENTRY_BYTES = cython.declare(cython.double, 2048)
_MISS_WEIGHT = cython.declare(cython.double, 0.25)
_DISTANCE_POWER = cython.declare(cython.double, -0.25)

#: Up to this many jump ends, all of a new chain's neighbours are reconsidered at once.
_LIGHT = cython.declare(i64, 48)
# The pieces of a merge.
_X1 = cython.declare(i32, 0)
_X2 = cython.declare(i32, 1)
_Y = cython.declare(i32, 2)
#: The six orders of those pieces. The first two leave X whole, which then counts as X2.
_ORDERS = np.array([[0, 1, 2], [2, 0, 1], [0, 2, 1], [1, 2, 0], [2, 1, 0], [1, 0, 2]], np.int32)


@cython.cfunc
@cython.exceptval(check=False)
def _ext_tsp(distance: i64, fall_through_weight: cython.double) -> cython.double:
    if distance == 0:
        return fall_through_weight
    reach: cython.double = _FORWARD_REACH if distance > 0 else -_BACKWARD_REACH
    return _JUMP_WEIGHT * max(0.0, 1 - distance / reach)


def ext_tsp_scores(distances: I64s, fall_through_weights: F64s) -> Array:
    """The worth of one run of each jump. Distance is from its block's end to its target."""
    scores: F64sOut = np.zeros(len(distances))
    jump: cython.Py_ssize_t
    for jump in range(min(len(distances), len(fall_through_weights))):
        scores[jump] = _ext_tsp(distances[jump], fall_through_weights[jump])
    return np.asarray(scores)


@cython.cclass
class _Chains:
    """A chain has the number of one of its nodes. Offsets in it count from `start[chain]`."""

    # For each node.
    size: I64s
    chain: I32sOut
    offset: I64sOut
    following: I32sOut
    first_end: I64s
    # Jump `j` runs from node `ends[2 * j]` to node `ends[2 * j + 1]`.
    ends: I32s
    ends_by_node: I64s
    leaves_at: I64s
    count: F64s
    # For each chain. Its weight is the number of jump ends in it.
    head: I32sOut
    tail: I32sOut
    start: I64sOut
    extent: I64sOut
    members: I64sOut
    weight: I64sOut
    heat: F64sOut
    pinned: I32sOut
    # Settings: the most nodes in a chain, the greatest weight at which one is cut, and what share
    # of its queued gain a merge must still have when its turn comes.
    longest: i64
    heaviest_to_cut: i64
    tolerance: cython.double
    # The pair in hand: its jumps, the arrangement being tried, and the best one.
    jumps: I32sOut
    orders: I32s
    shift: I64sOut
    best_gain: cython.double
    best_x: i32
    best_y: i32
    best_cut: i64
    best_order: i32
    # Jumps, each standing for its pair of chains, and the gain that each is queued with.
    queue: Heap
    queued_gain: F64sOut
    # Counters, and their values when a chain last changed, a jump was tried, a node was cut at.
    merges: i64
    searches: i64
    changed_at: I64sOut
    tried_at: I64sOut
    cut_at: I64sOut

    def __init__(
        self, size: Array, heat: Array, ends: Array, leaves_at: Array, count: Array
    ) -> None:
        nodes, flat = len(size), np.ascontiguousarray(ends, np.int32).ravel()
        weight = np.bincount(flat, minlength=nodes)
        self.size, self.extent = size.astype(np.int64), size.astype(np.int64)
        self.ends, self.ends_by_node = flat, np.argsort(flat, kind="stable")
        self.first_end, self.weight = group_starts(weight), weight
        self.leaves_at, self.count = leaves_at.astype(np.int64), count.astype(np.float64)
        self.chain, self.head, self.tail = np.tile(np.arange(nodes, dtype=np.int32), (3, 1))
        self.offset, self.start, self.cut_at, self.changed_at = np.zeros((4, nodes), np.int64)
        self.following, self.pinned = np.full(nodes, -1, np.int32), np.zeros(nodes, np.int32)
        self.members, self.heat = np.ones(nodes, np.int64), heat.astype(np.float64)
        self.jumps, self.shift = np.zeros(len(count), np.int32), np.zeros(3, np.int64)
        self.queued_gain, self.tried_at = np.zeros(len(count)), np.full(len(count), -1, np.int64)
        self.orders, self.queue = _ORDERS.ravel(), Heap()

    @cython.cfunc
    @cython.exceptval(check=False)
    def jump_score(self, jump: i32, distance: i64) -> cython.double:
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def gain_in_any_order(self, a: i32, b: i32) -> cython.double:
        return 0

    def merge_all(self) -> tuple[Array, Array]:
        """For each node, the first node of its chain and its offset in that chain."""
        jump: i32
        merges: i64 = -1
        while merges != self.merges:  # A pair that once gained nothing may gain after other merges.
            merges = self.merges
            for jump in range(len(self.count)):
                self.consider(jump)
            while self.queue.length:
                jump = self.queue.pop()
                promised: cython.double = -self.queue.popped_key
                if promised != self.queued_gain[jump]:
                    continue
                if self.find_best(jump) >= promised * self.tolerance:
                    self.merge(self.best_x, self.best_y)
                else:
                    self.queue_best(jump)
        chain = np.asarray(self.chain)
        return np.asarray(self.head)[chain], self.offset - np.asarray(self.start)[chain]

    @cython.cfunc
    def consider(self, jump: i32) -> cython.int:
        """Queue the pair of chains that a jump links, if either changed since that was done."""
        a: i32 = self.chain[self.ends[2 * jump]]
        b: i32 = self.chain[self.ends[2 * jump + 1]]
        if self.tried_at[jump] < max(self.changed_at[a], self.changed_at[b]):
            self.find_best(jump)
            self.queue_best(jump)
        return 0

    @cython.cfunc
    def queue_best(self, jump: i32) -> cython.int:
        if self.best_gain > 0:
            self.queued_gain[jump] = self.best_gain
            self.queue.push(-self.best_gain, jump)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_best(self, jump: i32) -> cython.double:
        """The most that merging a jump's two chains gains. How is left in the `best_` fields."""
        a: i32 = self.chain[self.ends[2 * jump]]
        b: i32 = self.chain[self.ends[2 * jump + 1]]
        self.best_gain = 0
        if a == b or self.members[a] + self.members[b] > self.longest:
            return 0
        lighter: i32 = a if self.weight[a] < self.weight[b] else b
        between: i32 = self.collect(lighter, a + b - lighter, 0)
        index: i32
        for index in range(between):  # Any other entry of this pair in the queue is now void.
            self.queued_gain[self.jumps[index]] = 0
            self.tried_at[self.jumps[index]] = self.merges
        self.try_orders(a, b, self.start[a], between, -self.gain_in_any_order(a, b))
        self.try_cuts(a, b, between)
        self.try_cuts(b, a, between)
        return self.best_gain

    @cython.cfunc
    @cython.exceptval(check=False)
    def collect(self, walked: i32, other: i32, found: i32) -> i32:
        """Add to the `found` entries of `jumps` those between two chains, or inside one."""
        node: i32 = self.head[walked]
        index: i64
        while node >= 0:
            for index in range(self.first_end[node], self.first_end[node + 1]):
                end: i64 = self.ends_by_node[index]
                if self.chain[self.ends[end ^ 1]] == other and (walked != other or end & 1):
                    self.jumps[found] = end >> 1
                    found += 1
            node = self.following[node]
        return found

    @cython.cfunc
    @cython.exceptval(check=False)
    def try_cuts(self, x: i32, y: i32, between: i32) -> cython.int:
        if self.members[x] == 1 or self.weight[x] > self.heaviest_to_cut:
            return 0
        found: i32 = -1
        self.searches += 1
        index: i32
        for index in range(between):
            source: i32 = self.ends[2 * self.jumps[index]]
            target: i32 = self.ends[2 * self.jumps[index] + 1]
            node: i32 = self.following[source] if self.chain[source] == x else target
            if node >= 0 and node != self.head[x] and self.cut_at[node] != self.searches:
                self.cut_at[node] = self.searches
                found = self.collect(x, x, between) if found < 0 else found
                cut: i64 = self.offset[node]
                changing: i32 = self.bring_forward_crossing(cut, between, found)
                self.arrange(x, y, cut, 0)
                self.try_orders(x, y, cut, changing, self.score(x, cut, between, changing))
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def bring_forward_crossing(self, cut: i64, low: i32, high: i32) -> i32:
        """Sort these `jumps` so that those across the cut come first; return where they end."""
        index: i32
        for index in range(low, high):
            jump: i32 = self.jumps[index]
            leaves_x1: cython.bint = self.offset[self.ends[2 * jump]] < cut
            if leaves_x1 != (self.offset[self.ends[2 * jump + 1]] < cut):
                self.jumps[index], self.jumps[low] = self.jumps[low], jump
                low += 1
        return low

    @cython.cfunc
    @cython.exceptval(check=False)
    def try_orders(self, x: i32, y: i32, cut: i64, found: i32, before: cython.double) -> cython.int:
        is_cut: cython.bint = cut > self.start[x]
        order: i32
        for order in range(2 if is_cut else 0, 6 if is_cut else 2):
            first: i32 = self.orders[3 * order]
            if (self.pinned[x] and first != _X1) or (self.pinned[y] and first != _Y):
                continue
            self.arrange(x, y, cut, order)
            gain: cython.double = self.score(x, cut, 0, found) - before
            # Rounding must not pass for a gain.
            if gain > self.best_gain + 1e-9 * abs(before):
                self.best_gain, self.best_cut, self.best_order = gain, cut, order
                self.best_x, self.best_y = x, y
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def arrange(self, x: i32, y: i32, cut: i64, order: i32) -> cython.int:
        """Set `shift` to what each piece's offsets move by, in a merged chain that starts at 0."""
        filled: i64 = 0
        place: i32
        for place in range(3):
            piece: i32 = self.orders[3 * order + place]
            low: i64 = self.start[x] if piece == _X1 else cut if piece == _X2 else self.start[y]
            whole: i32 = y if piece == _Y else x
            self.shift[piece] = filled - low
            filled += (cut if piece == _X1 else self.start[whole] + self.extent[whole]) - low
        return 0

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.exceptval(check=False)
    def arranged(self, node: i32, x: i32, cut: i64) -> i64:
        offset: i64 = self.offset[node]
        piece: i32 = _Y if self.chain[node] != x else _X2 if offset >= cut else _X1
        return offset + self.shift[piece]

    @cython.cfunc
    @cython.exceptval(check=False)
    def score(self, x: i32, cut: i64, low: i32, high: i32) -> cython.double:
        total: cython.double = 0
        index: i32
        for index in range(low, high):
            jump: i32 = self.jumps[index]
            source: i64 = self.arranged(self.ends[2 * jump], x, cut) + self.leaves_at[jump]
            total += self.jump_score(jump, self.arranged(self.ends[2 * jump + 1], x, cut) - source)
        return total

    @cython.cfunc
    def merge(self, x: i32, y: i32) -> cython.int:
        """Carry out the best arrangement. The heavier chain keeps its number."""
        cut: i64 = self.best_cut
        kept: i32 = x if self.weight[x] >= self.weight[y] else y
        lost: i32 = x + y - kept
        heads: i32[3] = [-1, self.head[x], self.head[y]]
        tails: i32[3] = [-1, self.tail[x], self.tail[y]]
        node: i32 = self.head[x]
        while self.offset[node] < cut:
            heads[_X1], tails[_X1], heads[_X2] = self.head[x], node, self.following[node]
            node = heads[_X2]
        self.arrange(x, y, cut, self.best_order)
        staying: i32 = _X2 if kept == x else _Y
        origin: i64 = self.shift[staying]
        first_moved: i32 = self.head[lost]
        last_moved: i32 = self.tail[lost]

        last: i32 = -1
        place: i32
        for place in range(3):
            piece: i32 = self.orders[3 * self.best_order + place]
            if heads[piece] < 0:
                continue
            if piece != staying:
                self.move(heads[piece], tails[piece], kept, self.shift[piece] - origin)
            if last < 0:
                self.head[kept] = heads[piece]
            else:
                self.following[last] = heads[piece]
            last = tails[piece]
        self.tail[kept], self.following[last], self.start[kept] = last, -1, -origin
        self.extent[kept] += self.extent[lost]
        self.members[kept] += self.members[lost]
        self.weight[kept] += self.weight[lost]
        self.heat[kept] += self.heat[lost]
        self.pinned[kept] |= self.pinned[lost]
        self.merges += 1
        self.changed_at[kept] = self.merges

        if self.weight[kept] <= _LIGHT:
            self.reconsider(self.head[kept], last)
        elif heads[_X1] < 0 or lost == y:
            self.reconsider(first_moved, last_moved)
        if self.weight[kept] > _LIGHT and heads[_X1] >= 0:
            self.reconsider(heads[_X1], tails[_X1])
            self.reconsider(heads[_X2], tails[_X2])
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def move(self, node: i32, last: i32, chain: i32, distance: i64) -> cython.int:
        while True:
            self.chain[node] = chain
            self.offset[node] += distance
            if node == last:
                return 0
            node = self.following[node]

    @cython.cfunc
    def reconsider(self, node: i32, last: i32) -> cython.int:
        """Queue the gain of each chain that has a jump to or from this run of nodes."""
        index: i64
        while True:
            for index in range(self.first_end[node], self.first_end[node + 1]):
                self.consider(self.ends_by_node[index] >> 1)
            if node == last:
                return 0
            node = self.following[node]


@cython.final
@cython.cclass
class BlockChains(_Chains):
    """Ext-TSP. Sizes must be positive. An entry block stays first in its chain."""

    fall_through_weight: F64s

    def __init__(
        self, size: Array, is_entry: Array, ends: Array, count: Array, fall_through_weight: Array
    ) -> None:
        super().__init__(size, size, ends, size[ends[:, 0]], count)
        self.pinned = is_entry.astype(np.int32)
        self.fall_through_weight = fall_through_weight
        self.longest = len(size)
        self.heaviest_to_cut = 400
        self.tolerance = 0.99

    @cython.cfunc
    @cython.exceptval(check=False)
    def jump_score(self, jump: i32, distance: i64) -> cython.double:
        return self.count[jump] * _ext_tsp(distance, self.fall_through_weight[jump])


@cython.final
@cython.cclass
class FunctionChains(_Chains):
    """Cache-directed sort: calls should be short, and hot code should not be diluted."""

    total_heat: cython.double

    def __init__(
        self, size: Array, heat: Array, ends: Array, leaves_at: Array, count: Array
    ) -> None:
        super().__init__(size, heat, ends, leaves_at, count)
        self.total_heat = max(heat.sum(), 1)
        self.longest = 128
        self.heaviest_to_cut = 0
        self.tolerance = 0.9

    @cython.cfunc
    @cython.exceptval(check=False)
    def jump_score(self, jump: i32, distance: i64) -> cython.double:
        return self.count[jump] * power(max(abs(distance), 1), _DISTANCE_POWER)

    @cython.cfunc
    @cython.exceptval(check=False)
    def gain_in_any_order(self, a: i32, b: i32) -> cython.double:
        apart: cython.double = self.misses(self.heat[a], self.extent[a])
        apart += self.misses(self.heat[b], self.extent[b])
        together = self.misses(self.heat[a] + self.heat[b], self.extent[a] + self.extent[b])
        return _MISS_WEIGHT * (apart - together)

    @cython.cfunc
    @cython.exceptval(check=False)
    def misses(self, heat: cython.double, size: i64) -> cython.double:
        """A use misses if none of the last few uses was of the same cache entry."""
        share: cython.double = min(1.0, heat / size * _CACHE_ENTRY_BYTES / self.total_heat)
        return heat * power(1 - share, _CACHE_ENTRIES)
