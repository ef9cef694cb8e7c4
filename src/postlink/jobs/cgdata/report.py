"""What a merge keeps and drops, and why."""

from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import owners, run_heads
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.core.user_input import Paths
from postlink.jobs.cgdata.baseline import Prediction
from postlink.jobs.cgdata.groups import Groups, MergeCosts, Verdict
from postlink.jobs.cgdata.merge import weigh
from postlink.program.binary import Binary
from postlink.tables.cgdata import function_table
from postlink.tables.cgdata.model import HashTree


@dataclass(frozen=True)
class CodegenReport:
    objects: int
    objects_without_data: list[str]
    combined_hash: int
    #: A row for each hash: the kept groups first, and the most promising first among equals.
    groups: Table
    #: A row for each function, in order of `hash`, which is that of its group.
    members: Table
    #: A row for each outlined sequence, those in the most modules first.
    sequences: Table
    #: Bytes of code that merging functions will save against the baseline, if one was given.
    predicted_bytes_saved: int | None


def codegen_report(
    inputs: Paths,
    *,
    costs: MergeCosts | None = None,
    baseline: Binary | None = None,
    architecture: str | None = None,
    workers: Workers | None = None,
) -> CodegenReport:
    """Explain what `merge_codegen_data` does with the same arguments."""
    gathered, groups, prediction = weigh(inputs, costs, baseline, architecture, workers)
    members = function_table(groups.functions)
    return CodegenReport(
        gathered.objects,
        gathered.without_data,
        gathered.combined_hash,
        _group_table(groups, members, prediction),
        members,
        _sequence_table(gathered.trees[0]),
        prediction.total_bytes_saved if prediction else None,
    )


def _group_table(groups: Groups, members: Table, prediction: Prediction | None) -> Table:
    firsts = members.take(groups.starts[:-1])
    functions = groups.functions.with_used_names()
    module_starts = run_heads(functions.hash, functions.module)
    comparable = groups.verdict != Verdict.SHAPE_MISMATCH
    table = Table(
        {
            "hash": firsts.column("hash"),
            "verdict": Column(groups.verdict, Kind.TEXT, [each.name.lower() for each in Verdict]),
            "members": groups.members,
            "modules": np.bincount(owners(groups.members)[module_starts]),
            "inst_count": firsts.column("inst_count"),
            "parameters": Column(groups.parameters, present=comparable),
            "benefit": Column(groups.benefit.round(6), present=comparable),
            "cost": Column(groups.cost.round(6), present=comparable),
            "function": firsts.column("function"),
        }
    )
    promise = groups.benefit - groups.cost
    if prediction:
        promise = prediction.bytes_saved
        saved = Column(promise, present=comparable & (groups.parameters > 0))
        table = table.with_columns({"live_bodies": prediction.live_bodies, "bytes_saved": saved})
    ranking = (-promise, groups.parameters == 0, groups.members < 2, groups.verdict != Verdict.KEPT)
    return table.take(np.lexsort(ranking))


def _sequence_table(tree: HashTree) -> Table:
    ends = np.flatnonzero(tree.terminals)
    length, sites, modules = tree.depth[ends], tree.terminals[ends], tree.modules[ends]
    table = Table({"node": ends, "length": length, "sites": sites, "modules": modules})
    return table.take(np.lexsort((~sites, -length, ~modules)))
