"""Counts of instructions and calls for a profile by lines, where there are only timer samples.

Every instruction gets the estimated count of its block, whichever of them the samples fell on.
"""

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, run_heads, totals
from postlink.profiles.flow.estimates import smoothed_runs
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import decoded_blocks, direct_edges
from postlink.recordings.counts import OUTSIDE, Branches, Counts, Ranges, summed
from postlink.tables.block_map import Blocks


def infer(program: ProfiledProgram, mapped: Blocks | None, ips: Addresses, hits: Array) -> Counts:
    sampled = SampledCode.around(program.file, ips)
    sampled.check_samples_fit(ips, hits)
    rows = sampled.rows_at(ips)
    # The map knows the targets of jump tables and exceptions.
    in_map = rows[:0] if mapped is None else mapped.index.find(sampled.address)
    blocks, code = decoded_blocks(sampled.instructions, np.flatnonzero(run_heads(in_map)))
    samples = np.bincount(code.owner[rows[rows >= 0]], hits[rows >= 0], len(blocks))
    runs = smoothed_runs(samples, np.diff(code.first), direct_edges(blocks, code), blocks.is_entry)
    ran = runs > 0
    ranges = Ranges(blocks.address[ran], code.address[code.first[1:] - 1][ran], runs[ran])

    # A direct call is made as often as its block runs. Callers that drew no sample, or that call
    # through a pointer, show only in the count of the callee's first block.
    calls = code.having(Flow.CALL, Flow.JUMP) & ran[code.owner]
    direct = Branches(code.address[calls], code.target[calls], runs[code.owner[calls]])
    known = totals(blocks.called_at(direct.target), direct.counts, len(blocks)).astype(np.uint64)
    entered = blocks.is_entry & (runs > known)
    outside = np.full(entered.sum(), OUTSIDE, np.uint64)
    unexplained = Branches(outside, blocks.address[entered], (runs - known)[entered])
    branches = summed(*map(np.concatenate, zip(direct, unexplained, strict=True)))
    return Counts(ranges, Branches(*branches), inferred=True)
