"""The order of the blocks in each function, and of the functions in the program."""

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, group_starts, run_heads, totals
from postlink.jobs.layout._chains import (
    JUMP_WEIGHT,
    BlockChains,
    FunctionChains,
    ext_tsp_scores,
)
from postlink.profiles.flow.graphs import FlowCounts

_CACHE_LINE = 64
#: A larger node is seldom run from end to end.
_MOST_BYTES_FETCHED = 1024
#: A block with one successor also saves the bytes of its jump.
_ONLY_SUCCESSOR_WEIGHT = 1.05
#: Far enough that a jump between two parts of a function scores nothing.
_FAR = 1 << 12


def fall_through_weights(flow: FlowCounts) -> Array:
    """What each edge is worth if its target comes right after its source."""
    source = flow.edges.source
    is_only = np.bincount(source, minlength=len(flow.nodes))[source] == 1
    return np.select([flow.is_indirect, is_only], [JUMP_WEIGHT, _ONLY_SUCCESSOR_WEIGHT], 1.0)


def edge_distances(flow: FlowCounts, order: Indices, starts_part: Mask) -> Array:
    """How far each edge jumps. Padding is left out, since it makes no fall-through a jump."""
    size = np.maximum(flow.nodes.size, 1)
    position = np.zeros(len(size), np.int64)
    position[order] = group_starts(size[order])[:-1] + np.cumsum(starts_part) * _FAR
    result: Array = position[flow.edges.target] - (position + size)[flow.edges.source]
    return result


def function_scores(flow: FlowCounts, distances: Array) -> Array:
    scores = flow.edges.counts * ext_tsp_scores(distances, fall_through_weights(flow))
    return np.bincount(flow.nodes.function[flow.edges.source], scores, len(flow.nodes.entries))


def order_blocks(flow: FlowCounts, kept: Mask, movable: Mask) -> Indices:
    """The kept nodes, function by function. Those that are not movable stay in their order."""
    nodes, (source, target, counts) = flow.nodes, flow.edges
    rows = np.flatnonzero(kept)
    number = np.cumsum(kept) - 1
    used = (counts > 0) & (source != target) & movable[source]
    size = np.maximum(nodes.size[rows], 1)
    ends = np.column_stack([number[source[used]], number[target[used]]])
    weights = fall_through_weights(flow)[used]
    chain, offset = BlockChains(size, nodes.is_entry[rows], ends, counts[used], weights).merge_all()
    density = _density(chain, flow.repaired.blocks[rows] * size.astype(float), size)
    after_entry = ~nodes.is_entry[rows[chain]]
    keys = (offset, chain, -density * movable[rows], after_entry, nodes.function[rows])
    merged = rows[np.lexsort(keys)]
    # Merging is greedy, and now and then loses to the order that the compiler chose.
    old, new = (
        function_scores(flow, edge_distances(flow, order, nodes.is_entry[order]))
        for order in (rows, merged)
    )
    return np.where((new >= old)[nodes.function[rows]], merged, rows)


def order_functions(flow: FlowCounts, block_order: Indices) -> Indices:
    """All functions, given the nodes that stay in the hot part of each."""
    nodes, calls = flow.nodes, flow.calls
    function, size = nodes.function[block_order], nodes.size[block_order]
    starts = group_starts(size)[:-1]
    offset = np.zeros(len(nodes), np.int64)
    offset[block_order] = starts - starts[run_heads(function)][function]
    functions = len(nodes.entries)
    function_size = np.maximum(totals(function, size, functions), 1)
    # A line can only be lost from the cache while other functions run. So a loop without calls
    # counts once for each time that its function is entered, not once a turn.
    arrivals = np.bincount(nodes.function, flow.repaired.entries, functions)
    arrivals += np.bincount(nodes.function[calls.source], calls.counts, functions)
    fetches = np.minimum(flow.repaired.blocks, np.maximum(arrivals, 1)[nodes.function])
    lines_fetched = fetches * np.minimum(nodes.size, _MOST_BYTES_FETCHED) / _CACHE_LINE
    heat = np.bincount(nodes.function, lines_fetched, functions)

    ends = np.column_stack([nodes.function[calls.source], nodes.function[calls.target]])
    in_block = (calls.site - nodes.address[calls.source]).astype(np.int64)
    used = ends[:, 0] != ends[:, 1]
    sites = (offset[calls.source] + in_block)[used]
    chains = FunctionChains(function_size, heat, ends[used], sites, calls.counts[used])
    chain, place = chains.merge_all()
    return np.lexsort((place, chain, -_density(chain, heat, function_size)))


def _density(chain: Indices, heat: Array, size: Array) -> Array:
    """For each member, the heat per byte of its chain."""
    result: Array = np.bincount(chain, heat)[chain] / np.bincount(chain, size)[chain]
    return result
