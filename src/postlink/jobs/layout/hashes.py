"""A layout by hashes: clang finds each block again by its hash, and orders the blocks itself."""

import numpy as np

from postlink.core.arrays import Mask
from postlink.core.errors import AbsentError
from postlink.objfile.compilers import Advice
from postlink.profiles.flow.graphs import FlowCounts
from postlink.profiles.formats.clusters import BlockId, BlockProfile
from postlink.program.image import Image
from postlink.tables import block_map
from postlink.tables.block_map_layout import Feature

_FOR_HASHES = Advice(
    clang="compile with -mllvm -emit-bb-hash in clang 22 or later "
    "(with LTO, link with -Wl,-mllvm,-emit-bb-hash)",
    rustc="compile with -Cllvm-args=-emit-bb-hash, on LLVM 22 or later",
)


def require_hashes(image: Image) -> None:
    if not image.required(block_map.READER).blocks.records_with(Feature.HASH).any():
        cause = f"its block map has no hashes; {_FOR_HASHES(image.file)}, and record again"
        raise AbsentError(cause, image.file.name)


def block_profiles(image: Image, flow: FlowCounts, kept: Mask) -> list[BlockProfile]:
    """One for each function of the flow. Blocks that never ran are listed too.

    clang leaves a function alone unless it finds most of its blocks in the list.
    """
    nodes, edges = flow.nodes, flow.edges
    profiles = [BlockProfile() for _ in nodes.entries]
    owner = [profiles[function] for function in nodes.function.tolist()]
    blocks = list(map(BlockId, nodes.id.tolist()))
    # clang splits off what has a count of 0.
    counts = np.maximum(flow.repaired.blocks, kept)
    for profile, block, count in zip(owner, blocks, counts.tolist(), strict=True):
        profile.counts[block] = profile.counts.get(block, 0) + count
    for source, target, count in zip(*(column.tolist() for column in edges), strict=True):
        edge = blocks[source], blocks[target]
        owner[source].edges[edge] = owner[source].edges.get(edge, 0) + count
    table = image.table("blocks")
    mapped = table.take(np.isin(table["function_address"], nodes.address[nodes.entries]))
    by_address = dict(zip(nodes.address[nodes.entries].tolist(), profiles, strict=True))
    columns = (mapped[name].tolist() for name in ("function_address", "id", "hash"))
    for address, id, value in zip(*columns, strict=True):
        if value is not None:
            by_address[address].hashes[id] = value
    return profiles
