"""Turns sampled counts into counts that a real run could have produced.

Each function becomes a network in which a block is an arc, with one extra node for all that is
outside the function. Changing an arc's count has a price, and the cheapest changes that balance
every node are made (Levin, Newman and Haber, "Complementing Missing and Inaccurate Profiling
Using a Minimum Cost Circulation Algorithm").

    outside --entries--> top --block--> bottom --edge--> top --block--> bottom --exits--> outside
"""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Array, totals
from postlink.profiles.flow._circulation import balance
from postlink.program.control_flow import BasicBlocks, Edges
from postlink.tables.block_map_layout import Metadata

# The prices of changing a count by one.
_RAISE, _LOWER = 2, 4
#: For each halving of an edge's probability, so that missing flow takes the likeliest way.
_SURPRISE = 4
#: To enter by a landing pad, or leave by a call that does not return, that was not seen.
_UNUSUAL = 200
#: To enter or leave where the code shows no way. It is paid only if nothing else will do.
_UNEXPLAINED = 100_000
#: With timer samples a block's price is its bytes, up to this.
_LONG_BLOCK = 64


class Repaired(NamedTuple):
    blocks: Array
    #: For each node, how often it was entered, and left, other than by an edge.
    entries: Array
    exits: Array
    edges: Array


def repair(nodes: BasicBlocks, blocks: Array, edges: Edges, has_branches: bool) -> Repaired:
    """`edges` has every possible edge, with a count of 0 if it was not seen."""
    rows = np.arange(len(nodes))
    first_point = 2 * nodes.first + np.arange(len(nodes.first))
    outside, top = first_point[nodes.function], 2 * rows + nodes.function + 1
    bottom = top + 1
    tails = np.concatenate([top, outside, bottom, bottom[edges.source]])
    heads = np.concatenate([bottom, top, outside, top[edges.target]])
    observed = np.concatenate([blocks, np.zeros(2 * len(nodes), np.int64), edges.counts])

    if has_branches:
        block_price, edge_price = np.zeros(len(nodes)), _SURPRISE * _surprise(edges, len(nodes))
    else:
        # A timer would not often miss a long block. The compiler's guess decides the rest.
        block_price = np.minimum(nodes.size, _LONG_BLOCK)
        edge_price = edges.target != edges.source + 1
    # Entries and exits are not counted, so their 0 is no evidence, and the usual ones are free.
    # At any price, it could be cheaper to deny that a short function ran.
    doors = _door_prices(nodes, blocks, edges)
    raising, lowering = (
        np.concatenate([block_price + step, *doors, edge_price + step]).astype(np.int32)
        for step in (_RAISE, _LOWER)
    )
    ends = np.column_stack([tails, heads])
    counts = balance(first_point.astype(np.int64), ends, observed, raising, lowering)
    return Repaired(*np.split(counts, len(nodes) * np.arange(1, 4)))


def _surprise(edges: Edges, nodes: int) -> Array:
    """Minus the binary logarithm of each edge's probability. An unseen edge is given a little."""
    weights = 4 * edges.counts + 1
    result: Array = np.log2((totals(edges.source, weights, nodes)[edges.source] + 1) / weights)
    return result


def _door_prices(nodes: BasicBlocks, blocks: Array, edges: Edges) -> tuple[Array, Array]:
    """For each node, the prices of entering and leaving the function there."""
    dead_end = np.bincount(edges.source, minlength=len(nodes)) == 0
    is_pad, seen = nodes.having(Metadata.IS_LANDING_PAD), blocks > 0
    usual_in = nodes.is_entry | (is_pad & seen)
    usual_out = nodes.having(Metadata.HAS_RETURN) | (dead_end & seen)
    return (
        np.select([usual_in, is_pad], [0, _UNUSUAL], _UNEXPLAINED),
        np.select([usual_out, dead_end], [0, _UNUSUAL], _UNEXPLAINED),
    )
