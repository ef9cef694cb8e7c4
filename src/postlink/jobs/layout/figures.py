"""Measures of a layout, under the recorded counts."""

from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, group_starts, run_heads
from postlink.jobs.layout.orders import edge_distances, function_scores
from postlink.profiles.flow.graphs import FlowCounts

_PAGE_BITS = 12
_FUNCTION_ALIGNMENT = 16


@dataclass(frozen=True)
class LayoutFigures:
    """For a layout that is yet to be built, these are estimates: some jumps will change size."""

    #: The Ext-TSP score, where more is better. A fall-through is worth about 1.
    score: float
    #: Jumps inside functions, in sampled events. Calls and returns do not depend on the layout.
    taken_branches: int
    #: The size of the functions that ran, without the parts that are split off and did not run.
    hot_bytes: int
    #: The 4 KiB pages that hold a block that ran.
    hot_pages: int


def measure_present(flow: FlowCounts) -> LayoutFigures:
    nodes = flow.nodes
    return _measure(flow, np.arange(len(nodes)), np.roll(nodes.ends_part, 1), nodes.address)


def measure_planned(flow: FlowCounts, order: Indices) -> LayoutFigures:
    """`order` has the nodes of the hot part of the program."""
    size = flow.nodes.size[order]
    starts_part = run_heads(flow.nodes.function[order])
    padding = -np.add.reduceat(size, np.flatnonzero(starts_part)) % _FUNCTION_ALIGNMENT
    address = group_starts(size)[:-1] + group_starts(padding)[np.cumsum(starts_part) - 1]
    return _measure(flow, order, starts_part, address)


def _measure(flow: FlowCounts, order: Indices, starts_part: Mask, address: Array) -> LayoutFigures:
    nodes, part = flow.nodes, np.cumsum(starts_part)
    distance = edge_distances(flow, order, starts_part)
    ran = flow.repaired.blocks[order] > 0
    last_byte = address + np.maximum(nodes.size[order] - 1, 0).astype(address.dtype)
    return LayoutFigures(
        score=float(function_scores(flow, distance).sum()),
        taken_branches=int(flow.edges.counts[(distance != 0) | flow.is_indirect].sum()),
        hot_bytes=int(nodes.size[order][np.isin(part, part[ran])].sum()),
        hot_pages=len(np.union1d(address[ran] >> _PAGE_BITS, last_byte[ran] >> _PAGE_BITS)),
    )
