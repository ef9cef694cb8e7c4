"""Groups of functions that share a hash, and LLVM's verdict on merging each."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, group_starts
from postlink.jobs.cgdata._groups import Comparison
from postlink.tables.cgdata.model import FunctionMap


@dataclass(frozen=True, kw_only=True)
class MergeCosts:
    """The constants of LLVM's cost model, named and set as clang's `-global-merging-*` options."""

    min_merges: int = 2
    min_instrs: int = 1
    max_params: int = 2**32 - 1
    skip_no_params: bool = True
    inst_overhead: float = 1.2
    param_overhead: float = 2.0
    call_overhead: float = 1.0
    extra_threshold: float = 0.0


class Verdict(IntEnum):
    """Why a group is dropped, if it is. The lower-case names are part of the report."""

    KEPT = 0
    SINGLE = 1
    SHAPE_MISMATCH = 2
    TOO_FEW_MEMBERS = 3
    TOO_SHORT = 4
    TOO_MANY_PARAMETERS = 5
    IDENTICAL = 6
    UNPROFITABLE = 7
    # Only a baseline shows these.
    TOO_FEW_LIVE_BODIES = 8
    EXCEPTION_TABLE = 9
    ALREADY_FOLDED = 10
    SAVES_TOO_LITTLE = 11


@dataclass(frozen=True)
class Groups:
    """A row for each hash of a sorted map."""

    functions: FunctionMap
    #: Each group's first entry, and then the end of the last group.
    starts: Indices
    verdict: Array
    #: What the merged body would take beyond the function's own parameters.
    parameters: Array
    #: In LLVM's units, which are roughly instructions.
    benefit: Array
    cost: Array
    #: How many of an entry's operands differ within its group, and which.
    varying_places: Array
    operand_varies: Mask

    @property
    def members(self) -> Array:
        return np.diff(self.starts)

    def untrimmed(self) -> FunctionMap:
        """Without only the groups whose entries cannot be compared."""
        return self.functions.take(np.repeat(self.verdict != Verdict.SHAPE_MISMATCH, self.members))

    def trimmed(self) -> FunctionMap:
        """The kept groups, without the operands that are the same throughout a group."""
        is_kept = np.repeat(self.verdict == Verdict.KEPT, self.members)
        kept = self.functions.take(is_kept)
        rows = kept.operand_rows()
        rows = rows[self.operand_varies[rows]]
        counts = np.repeat(self.varying_places, self.members)[is_kept]
        return replace(
            kept,
            first_operand=group_starts(counts)[:-1],
            operand_count=counts.astype(np.uint32),
            operand_place=kept.operand_place[rows],
            operand_hash=kept.operand_hash[rows],
        )


def judge(functions: FunctionMap, costs: MergeCosts) -> Groups:
    """Apply LLVM's rules to a map that is sorted by hash."""
    starts = functions.group_starts()
    found = Comparison(functions, starts).results()
    members, inst_count = np.diff(starts), functions.inst_count[starts[:-1]]
    benefit = inst_count * (members - 1) * costs.inst_overhead
    cost = found["total_values"] * costs.param_overhead + members * costs.call_overhead
    cost = cost + costs.extra_threshold
    too_few = members < costs.min_merges
    reasons = {
        Verdict.SHAPE_MISMATCH: ~found["same_shape"],
        Verdict.SINGLE: too_few & (members == 1),
        Verdict.TOO_FEW_MEMBERS: too_few,
        Verdict.TOO_SHORT: inst_count < costs.min_instrs,
        Verdict.TOO_MANY_PARAMETERS: found["most_values"] > costs.max_params,
        Verdict.IDENTICAL: (found["varying_places"] == 0) & costs.skip_no_params,
        Verdict.UNPROFITABLE: ~(benefit > cost),
    }
    return Groups(
        functions,
        starts,
        verdict=np.select(list(reasons.values()), list(reasons), Verdict.KEPT),
        parameters=found["parameters"],
        benefit=benefit,
        cost=cost,
        varying_places=found["varying_places"],
        operand_varies=found["varies"],
    )
