"""Holds recorded ranges and branches against the program's instructions, as llvm-profgen does."""

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import share
from postlink.objfile.base import ObjectFile
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import CALLS
from postlink.recordings.counts import (
    OUTSIDE,
    Branches,
    ByStack,
    Counts,
    Ranges,
    StackCounts,
    summed,
)

#: llvm-profgen lets a range pass a jump through a pointer, and the text must be the same as its.
ENDS_A_RANGE = (*CALLS, Flow.JUMP, Flow.RETURN)


def keep_possible(file: ObjectFile, counts: Counts) -> Counts:
    """The ranges that can run straight through, and the branches that land on an instruction."""
    ranges, branches = counts.ranges, counts.branches
    code = check_fit(file, counts)
    possible = code.falls_through(*ranges[:2], code.instructions.having(*ENDS_A_RANGE))
    # A call through the PLT leaves a range inside it, which is not the recording's fault.
    ours = code.rows_at(ranges.end) >= 0
    code.report_dropped_ranges(share(ranges.counts[ours], ~possible[ours]))

    source = np.where(code.rows_at(branches.source) >= 0, branches.source, np.uint64(OUTSIDE))
    inward = code.rows_at(branches.target) >= 0
    kept = summed(source[inward], branches.target[inward], branches.counts[inward])
    return Counts(Ranges(*(column[possible] for column in ranges)), Branches(*kept))


def keep_possible_by_stack(code: SampledCode, counts: StackCounts) -> StackCounts:
    _, starts, ends, times = counts.ranges
    possible = code.falls_through(starts, ends, code.instructions.having(*ENDS_A_RANGE))
    code.report_dropped_ranges(share(times, ~possible))
    ran = possible & (times > 0)
    return counts._replace(ranges=ByStack(*(column[ran] for column in counts.ranges)))


def check_fit(file: ObjectFile, counts: Counts) -> SampledCode:
    """Refuse counts that are of another build. Gives the code that they touch."""
    ranges, ends = counts.ranges, counts.branches[:2]
    firsts, lasts = np.concatenate([ranges.start, *ends]), np.concatenate([ranges.end, *ends])
    code = SampledCode(file, firsts, lasts)
    code.check_branches_fit(*counts.branches)
    return code
