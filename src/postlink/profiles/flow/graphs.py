"""The flow through each sampled function, as arrays for the layout and as tables for users."""

from dataclasses import dataclass

import numpy as np

from postlink.arch import find_architecture
from postlink.arch.flow import Flow
from postlink.core.arrays import Array, Indices, Mask, pick, totals
from postlink.core.errors import warn
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.profiles.flow.estimates import runs_by_size
from postlink.profiles.flow.observed import Observed, as_int64, count_branches
from postlink.profiles.flow.reconcile import reconcile
from postlink.profiles.flow.repair import Repaired, repair
from postlink.profiles.patched_code import as_it_runs
from postlink.profiles.sampled_code import SampledCode, read_checked_counts
from postlink.program.binary import Binary, image_of
from postlink.program.control_flow import (
    BasicBlocks,
    Calls,
    Edges,
    instructions_of,
    mapped_blocks,
    merge_edges,
    possible_flow,
    require_block_map,
)
from postlink.program.image import Image
from postlink.recordings.counts import OUTSIDE, Counts
from postlink.recordings.reading import Recorded
from postlink.tables.block_map_layout import Metadata

_EDGE_KINDS = ("fall_through", "jump", "indirect")
_FALL_THROUGH, _JUMP, _INDIRECT = range(len(_EDGE_KINDS))


@dataclass(frozen=True)
class FlowCounts:
    nodes: BasicBlocks
    #: Every possible edge with its repaired count, in the order of source and target.
    edges: Edges
    calls: Calls
    repaired: Repaired
    observed_blocks: Array
    observed_edges: Array
    #: Which edges go through a table or a pointer, and so can never fall through.
    is_indirect: Mask
    #: False for timer samples, from which all counts are guessed.
    has_branches: bool


@dataclass(frozen=True)
class FlowGraphs:
    """The graphs of the functions that have samples. Counts are in sampled events.

    For each block, `entries` plus its incoming edges, `count`, and `exits` plus its outgoing
    edges are all equal. `observed` is the count before that repair.
    """

    blocks: Table
    edges: Table
    calls: Table


def flow_graphs(
    binary: Binary, recordings: Recorded, *, pid: int | None = None, workers: Workers | None = None
) -> FlowGraphs:
    """How often each block, edge and call ran. Needs a block address map."""
    image = image_of(binary)
    require_block_map(image)
    flow = find_flow(image, read_checked_counts(image, recordings, workers, pid))
    return FlowGraphs(_block_table(image, flow), _edge_table(image, flow), _call_table(image, flow))


def find_flow(image: Image, counts: Counts) -> FlowCounts:
    branches, has_branches = counts.branches, len(counts.branches.counts) > 0
    places = np.concatenate(branches[:2]) if has_branches else counts.ips.address
    nodes = mapped_blocks(image, places[places != OUTSIDE])
    returns = pick(nodes.having(Metadata.HAS_RETURN), nodes.containing(branches.source))
    if has_branches and find_architecture(image.file) is not None:
        code = SampledCode.around(image.file, places, nodes.address)
        nodes = reconcile(nodes, code, counts)
        is_decoded = code.rows_at(branches.source) >= 0
        returns = np.where(is_decoded, code.has_at(branches.source, Flow.RETURN), returns)
    decoded = instructions_of(image.file, nodes)
    possible = possible_flow(nodes, None if decoded is None else as_it_runs(image.file, decoded))
    if has_branches:
        seen = count_branches(nodes, branches, returns, counts.ranges)
    else:
        warn(
            f"{image.file.name}: the recording has no branch samples, so edge and call counts are "
            "guessed; record with `postlink record`, or with `perf record -b`"
        )
        samples = totals(nodes.containing(places), as_int64(counts.ips.counts), len(nodes))
        seen = Observed(runs_by_size(samples, nodes.size), possible.edges, possible.calls)
    edges = merge_edges(possible.edges, seen.edges)
    repaired = repair(nodes, seen.blocks, edges, has_branches)
    calls = seen.calls
    if not has_branches:
        calls = calls._replace(counts=repaired.blocks[calls.source])
    return FlowCounts(
        nodes=nodes,
        edges=edges._replace(counts=repaired.edges),
        calls=Calls._make(column[calls.counts > 0] for column in calls),
        repaired=repaired,
        observed_blocks=seen.blocks,
        observed_edges=edges.counts,
        is_indirect=possible.jumps_indirectly[edges.source],
        has_branches=has_branches,
    )


def function_columns(image: Image, nodes: BasicBlocks, rows: Indices) -> tuple[Column, Column]:
    """The name and the address of each node's function."""
    starts = nodes.address[nodes.entries]
    functions = nodes.function[rows]
    return image.file.function_names(starts).take(functions), _addresses(starts[functions])


def _block_table(image: Image, flow: FlowCounts) -> Table:
    nodes, repaired = flow.nodes, flow.repaired
    rows = np.flatnonzero(nodes.id >= 0)
    function, function_address = function_columns(image, nodes, rows)
    return Table(
        {
            "function": function,
            "id": nodes.id[rows],
            "address": _addresses(nodes.address[rows]),
            "size": nodes.size[rows],
            "count": repaired.blocks[rows],
            "observed": flow.observed_blocks[rows],
            "entries": repaired.entries[rows],
            "exits": repaired.exits[rows],
            "function_address": function_address,
        }
    )


def _edge_table(image: Image, flow: FlowCounts) -> Table:
    nodes, (source, target, counts) = flow.nodes, flow.edges
    function, function_address = function_columns(image, nodes, source)
    falls = nodes.falls[source] & (target == source + 1)
    kinds = np.select([flow.is_indirect, falls], [_INDIRECT, _FALL_THROUGH], _JUMP)
    return Table(
        {
            "function": function,
            "block": nodes.id[source],
            "successor": nodes.id[target],
            "kind": Column(kinds, Kind.TEXT, _EDGE_KINDS),
            "count": counts,
            "observed": flow.observed_edges,
            "block_address": _addresses(nodes.address[source]),
            "successor_address": _addresses(nodes.address[target]),
            "function_address": function_address,
        }
    )


def _call_table(image: Image, flow: FlowCounts) -> Table:
    nodes, calls = flow.nodes, flow.calls
    caller, caller_address = function_columns(image, nodes, calls.source)
    callee, callee_address = function_columns(image, nodes, calls.target)
    block = nodes.id[calls.source]
    return Table(
        {
            "caller": caller,
            "callee": callee,
            "block": Column(block, present=block >= 0),
            "site": _addresses(calls.site),
            "count": calls.counts,
            "caller_address": caller_address,
            "callee_address": callee_address,
        }
    )


def _addresses(values: Array) -> Column:
    return Column(values, Kind.ADDRESS)
