"""Reading one file of codegen data, and merging the data of many objects."""

import os
from dataclasses import dataclass

from postlink.core.errors import CorruptError, FileError, UsageError, warn
from postlink.core.files import PathLike, map_file
from postlink.core.parallel import Workers
from postlink.core.typed import Paths, expand_inputs
from postlink.jobs.cgdata.baseline import Prediction, predict, read_baseline
from postlink.jobs.cgdata.gather import Gathered, gather
from postlink.jobs.cgdata.groups import Groups, MergeCosts, judge
from postlink.objfile.data_file import CodegenDataFile
from postlink.program.binary import Binary
from postlink.tables.cgdata.model import FunctionMap, Tree, TreeUnion
from postlink.tables.cgdata.stored import read_records

#: What is taken from a directory.
SUFFIXES = (".o", ".obj", ".a", ".lib", ".cgdata", ".cgtext")


@dataclass(frozen=True)
class CodegenData:
    """What one file for round two holds. Give it to `write_codegen_data`."""

    tree: Tree | None
    functions: FunctionMap | None
    #: That of the input, or 0 for text.
    version: int
    #: After a merge, a hash of all the input's data, in order.
    combined_hash: int | None = None


def read_codegen_data(path: PathLike) -> CodegenData:
    """One indexed or text file, as it is: nothing is trimmed."""
    file = CodegenDataFile(map_file(path), os.fspath(path))
    if not file.data:
        raise CorruptError("empty codegen data", file.name)
    if not file.is_indexed and b"\0" in bytes(file.data[:64]):
        cause = "malformed codegen data: not an indexed or text file; to read objects, merge them"
        raise FileError(cause, file.name)
    records = read_records(file)
    union = TreeUnion()
    for tree in records.trees:
        union.add(tree)
    return CodegenData(
        union.finish() if records.trees else None,
        records.maps[0].in_llvm_order() if records.maps else None,
        max(records.versions, default=0),
    )


def merge_codegen_data(
    inputs: Paths,
    *,
    trim: bool = True,
    costs: MergeCosts | None = None,
    baseline: Binary | None = None,
    architecture: str | None = None,
    workers: Workers | None = None,
) -> CodegenData:
    """Merge objects, archives, data files, directories and `@lists` of them.

    Given the linked program of round one as `baseline`, keep only what will make it smaller.
    `architecture` picks one part of universal Mach-O files.
    """
    if baseline is not None and not trim:
        raise UsageError("a baseline is for trimming, so the trim cannot be skipped")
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
    baseline: Binary | None,
    architecture: str | None,
    workers: Workers | None,
) -> tuple[Gathered, Groups, Prediction | None]:
    """Read the inputs, and decide about each group of functions."""
    program = read_baseline(baseline) if baseline else None  # First, because it fails fastest.
    gathered = gather(expand_inputs(inputs, SUFFIXES), architecture, workers)
    groups = judge(gathered.maps[0].in_llvm_order(), costs or MergeCosts())
    if program is None:
        return gathered, groups, None
    return gathered, *predict(groups, program, gathered.targets)
