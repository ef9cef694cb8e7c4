"""The edges and calls that the code allows, whether or not a sample saw them."""

from typing import NamedTuple

import numpy as np

from postlink.arch import instructions
from postlink.arch.flow import Flow
from postlink.core.arrays import Indices, Mask, totals
from postlink.objfile.base import ObjectFile
from postlink.profiles.flow.links import Calls, Edges, merge_edges
from postlink.profiles.flow.nodes import Nodes
from postlink.tables.block_map_layout import Metadata


class Possible(NamedTuple):
    """All counts are 0."""

    edges: Edges
    calls: Calls
    #: Which nodes end in a jump through a table or a pointer, within their function.
    jumps_indirectly: Mask


def possible_flow(file: ObjectFile, nodes: Nodes) -> Possible:
    """Fall-throughs from the map; jumps and calls from the code, if it can be decoded."""
    mapped = np.flatnonzero(nodes.id >= 0)
    indirect = nodes.having(Metadata.HAS_INDIRECT_BRANCH)
    source, site, target = mapped[:0], nodes.address[:0], nodes.address[:0]
    is_call = np.zeros(0, bool)
    if file.machine in instructions.MACHINES:
        code = instructions.decode(file, nodes.address[mapped], nodes.size[mapped])
        direct = code.having(Flow.JUMP, Flow.CONDITIONAL_JUMP, Flow.CALL)
        source, site, target = mapped[code.owner[direct]], code.address[direct], code.target[direct]
        is_call = code.flow[direct] == Flow.CALL
        # The map says so only from clang 17 on.
        indirect[mapped[code.owner[code.having(Flow.INDIRECT_JUMP)]]] = True
    indirect &= ~nodes.having(Metadata.HAS_RETURN)

    successor, callee = nodes.jumped_to_at(target), nodes.called_at(target)
    jumps = nodes.share_function(source, successor) & ~is_call
    calls = ~jumps & (callee >= 0)
    falling = np.flatnonzero(nodes.falls)
    direct_edges = merge_edges(
        _uncounted(falling, falling + 1), _uncounted(source[jumps], successor[jumps])
    )
    return Possible(
        merge_edges(direct_edges, _table_edges(nodes, direct_edges, indirect)),
        Calls(*_uncounted(source[calls], callee[calls]), site[calls]),
        indirect,
    )


def _table_edges(nodes: Nodes, direct: Edges, indirect: Mask) -> Edges:
    """A function's only indirect jump must be the way to the blocks that have no other."""
    orphan = ~nodes.is_entry & ~nodes.having(Metadata.IS_LANDING_PAD)
    orphan[direct.target] = False
    jumpers = np.flatnonzero(indirect)
    functions = len(nodes.entries)
    has_one = np.bincount(nodes.function[jumpers], minlength=functions) == 1
    targets = np.flatnonzero(orphan & has_one[nodes.function])
    jumper = totals(nodes.function[jumpers], jumpers, functions)
    return _uncounted(jumper[nodes.function[targets]], targets)


def _uncounted(source: Indices, target: Indices) -> Edges:
    return Edges(source, target, np.zeros(len(source), np.int64))
