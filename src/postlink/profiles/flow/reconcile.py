"""Where a block map and a recording disagree, the recording is right: the code bears it out.

A wrong flag is corrected. Blocks that are in the wrong place cannot be, so that map is refused.
"""

from dataclasses import replace

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Mask, cover, pick, share
from postlink.core.errors import CorruptError
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import JUMPS, BasicBlocks
from postlink.recordings.counts import Branches, Counts, Ranges
from postlink.tables.block_map_layout import Metadata

#: Inline assembly may jump to a label of its own in another block, but not this often.
_STRAY_JUMPS_TO_FAIL = 0.05


def reconcile(nodes: BasicBlocks, code: SampledCode, counts: Counts) -> BasicBlocks:
    """The nodes, with each fall-through and each way out that was seen."""
    branches = counts.branches
    source, target = nodes.containing(branches.source), nodes.containing(branches.target)
    jumps, stays = code.has_at(branches.source, *JUMPS), nodes.share_function(source, target)
    _check_jumps(nodes, code, branches, jumps & stays & (source != target))
    leaves = code.has_at(branches.source, Flow.RETURN) | (jumps & ~stays)
    metadata = nodes.metadata.copy()
    metadata[source[leaves & (source >= 0)]] |= Metadata.HAS_RETURN.value
    falls = nodes.falls | (_seen_to_fall(nodes, code, counts.ranges) & ~nodes.ends_part)
    return replace(nodes, metadata=metadata, falls=falls)


def _seen_to_fall(nodes: BasicBlocks, code: SampledCode, runs: Ranges) -> Mask:
    first, last = nodes.containing(runs.start), nodes.containing(runs.end)
    proven = nodes.share_function(first, last) & code.falls_through(runs.start, runs.end)
    return cover(first[proven], last[proven], 1, len(nodes)) > 0


def _check_jumps(
    nodes: BasicBlocks, code: SampledCode, branches: Branches, between_blocks: Mask
) -> None:
    targets, counts = branches.target[between_blocks], branches.counts[between_blocks]
    is_stray = pick(nodes.address, nodes.containing(targets)) != targets
    if (stray := share(counts, is_stray)) > _STRAY_JUMPS_TO_FAIL:
        cause = (
            f"the block map does not describe the code: {stray:.0%} of the recorded jumps land "
            f"inside a block, as at {targets[np.argmax(counts * is_stray)]:#x}; "
            "use a binary whose code was not changed after it was compiled"
        )
        raise CorruptError(cause, code.file.name)
