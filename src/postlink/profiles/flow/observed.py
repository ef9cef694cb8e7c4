"""What the samples say about each node, edge and call, before any repair."""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    cover_inclusive,
    group_starts,
    pick,
    totals,
)
from postlink.program.control_flow import BasicBlocks, Calls, Edges, merge_edges
from postlink.recordings.counts import Branches, Ranges

#: No real count is near this cap, which keeps sums from wrapping.
_LARGEST_COUNT = 1 << 40


class Observed(NamedTuple):
    blocks: Array
    edges: Edges
    calls: Calls


def as_int64(counts: Array) -> Array:
    result: Array = np.minimum(counts, _LARGEST_COUNT).astype(np.int64)
    return result


def count_branches(nodes: BasicBlocks, branches: Branches, returns: Mask, runs: Ranges) -> Observed:
    """`returns` says which of the branches are returns."""
    source, count = nodes.containing(branches.source), as_int64(branches.counts)
    successor, callee = nodes.jumped_to_at(branches.target), nodes.called_at(branches.target)
    # The return from a recursive call also stays inside its function.
    jumps = nodes.share_function(source, successor) & ~returns
    called = ~jumps & (callee >= 0)
    calls = called & (source >= 0)

    # A call can be the last instruction of its block. Its return then enters the next one.
    before = nodes.containing(branches.target - np.uint64(1))
    resumes = ~jumps & ~called & pick(nodes.falls, before)
    resumes &= pick(nodes.end, before) == branches.target

    first, last, run_count = _run_ends(nodes, runs)
    passing = np.cumsum(totals(first, run_count, len(nodes)) - totals(last, run_count, len(nodes)))
    falling = np.flatnonzero(passing)
    edges = merge_edges(
        Edges(source[jumps], successor[jumps], count[jumps]),
        Edges(before[resumes], before[resumes] + 1, count[resumes]),
        Edges(falling, falling + 1, passing[falling]),
    )
    arriving = totals(edges.target, edges.counts, len(nodes))
    arriving += totals(callee[called], count[called], len(nodes))
    leaving = totals(edges.source, edges.counts, len(nodes))
    blocks = np.maximum.reduce([arriving, leaving, _busiest_instruction(nodes, runs)])
    blocks[source[source >= 0]] = np.maximum(blocks[source[source >= 0]], 1)
    return Observed(
        blocks, edges, Calls(source[calls], callee[calls], count[calls], branches.source[calls])
    )


def runs_through(runs: Ranges, addresses: Addresses) -> Array:
    """How many of the runs hold each address.

    At a block's first instruction this is the `executions` of `hot`: only what was seen, of any
    block. `count_branches` also believes the edges in and out, since its counts are to balance.
    """
    places, ranks = np.unique(addresses, return_inverse=True)
    result: Array = cover_inclusive(places, *runs)[ranks]
    return result


def _run_ends(nodes: BasicBlocks, runs: Ranges) -> tuple[Indices, Indices, Array]:
    """The first and last node, and the count, of each run that fall-throughs can explain."""
    first = nodes.containing(runs.start)
    # A run that starts after a call may start in the padding before the next block.
    before = nodes.containing(runs.start - np.uint64(1))
    first = np.where((first < 0) & pick(nodes.falls, before), before + 1, first)
    for start in (nodes.jumped_to_at(runs.start), _called_at_code(nodes, runs.start)):
        first = np.where(start >= 0, start, first)
    last = nodes.containing(runs.end)
    stretch = group_starts(~nodes.falls)
    valid = (first >= 0) & (first <= last) & (stretch[first] == stretch[last])
    return first[valid], last[valid], as_int64(runs.counts[valid])


def _called_at_code(nodes: BasicBlocks, addresses: Addresses) -> Indices:
    """Like `called_at`, but not for an empty entry, whose address may be the top of a loop."""
    entries = nodes.called_at(addresses)
    return np.where(pick(nodes.size, entries) > 0, entries, -1)


def _busiest_instruction(nodes: BasicBlocks, runs: Ranges) -> Array:
    """For each node, the most runs that cover any one instruction at which a run starts or ends.

    The runs before and after a call belong to one pass through the block, so no sum would do.
    """
    places = np.concatenate([runs.start, runs.end])
    busiest = np.zeros(len(nodes) + 1, np.int64)
    np.maximum.at(busiest, nodes.containing(places), as_int64(runs_through(runs, places)))
    return busiest[:-1]
