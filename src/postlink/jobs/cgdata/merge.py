"""Merging the codegen data of many objects."""

import os
from typing import TYPE_CHECKING

from postlink.core.errors import UsageError, warn
from postlink.core.files import PathLike
from postlink.core.parallel import Workers
from postlink.core.user_input import Paths, expand_inputs
from postlink.jobs.cgdata.gather import Gathered, gather
from postlink.jobs.cgdata.groups import Groups, MergeCosts, judge
from postlink.tables.cgdata.model import CodegenData

if TYPE_CHECKING:
    from postlink.jobs.cgdata.baseline import Prediction
    from postlink.program.binary import Binary

#: What is taken from a directory.
SUFFIXES = (".o", ".obj", ".a", ".lib", ".cgdata", ".cgtext")


def merge_codegen_data(
    inputs: Paths,
    *,
    trim: bool = True,
    costs: MergeCosts | None = None,
    baseline: "Binary | None" = None,
    architecture: str | None = None,
    workers: Workers | None = None,
    exclude: PathLike | None = None,
) -> CodegenData:
    """Merge objects, archives, data files, directories and `@lists` of them.

    Given the linked program of round one as `baseline`, keep only what will make it smaller.
    `architecture` picks one part of universal Mach-O files. `exclude` is a file to pass over, such
    as an earlier result that lies among the inputs, and would count everything twice.
    """
    if baseline is not None and not trim:
        raise UsageError("a baseline is for trimming, so the trim cannot be skipped")
    if exclude is not None:
        excluded = os.path.realpath(exclude)
        inputs = [p for p in expand_inputs(inputs, SUFFIXES) if os.path.realpath(p) != excluded]
    gathered, groups, _ = weigh(inputs, costs, baseline, architecture, workers)
    tree, functions = gathered.trees[0], groups.trimmed() if trim else groups.untrimmed()
    if baseline is not None and len(groups.functions) and not len(functions):
        warn(
            "no group is worth merging, and without one clang merges within each module; "
            "leave -enable-global-merge-func out of round two"
        )
    return CodegenData(
        tree if len(tree) > 1 else None,
        functions.with_used_names() if len(functions) else None,
        gathered.version,
        gathered.combined_hash,
    )


def weigh(
    inputs: Paths,
    costs: MergeCosts | None,
    baseline: "Binary | None",
    architecture: str | None,
    workers: Workers | None,
) -> tuple[Gathered, Groups, "Prediction | None"]:
    """Read the inputs, and decide about each group of functions."""
    if baseline:
        from postlink.jobs.cgdata.baseline import predict, read_baseline

        program = read_baseline(baseline)  # First, because it fails fastest.
    gathered = gather(expand_inputs(inputs, SUFFIXES), architecture, workers)
    groups = judge(gathered.maps[0].in_llvm_order(), costs or MergeCosts())
    if not baseline:
        return gathered, groups, None
    return gathered, *predict(groups, program, gathered.targets)
