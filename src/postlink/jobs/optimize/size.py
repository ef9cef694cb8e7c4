"""The two-round build. A model cannot foresee outlining, so each way is built and measured."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from postlink.core.errors import AbsentError, PostlinkWarning, UsageError, warn
from postlink.core.suffixes import MERGED_SUFFIX
from postlink.jobs.cgdata.merge import merge_codegen_data
from postlink.jobs.hot.heat import hot
from postlink.jobs.optimize import training
from postlink.jobs.optimize.project import PLAIN, Build, Flags, Project
from postlink.jobs.optimize.recipes import QUIET_CLANG
from postlink.jobs.optimize.toolchain import Toolchain
from postlink.objfile.base import NOBITS
from postlink.program.binary import image_of
from postlink.tables.cgdata.model import CodegenData
from postlink.tables.cgdata.writer import write_codegen_data

_CODEGEN_DATA_SINCE = 20
#: The busiest functions, which together have this share of the samples, are hot.
_HOT_SHARE = 0.99
_MERGING = ["-mllvm", "-enable-global-merge-func"]
DESCRIPTIONS = {
    PLAIN: "the build as it is",
    "unmerged": "outlining and folding, with no merging of functions",
    "round-one": "merging within each file",
    "postlink-trim": "two rounds, trimmed by real sizes",
    "llvm-trim": "two rounds, with LLVM's trim",
}


def loaded_bytes(path: str) -> int:
    """What is loaded from the file: code, data and unwind tables, but no debug information."""
    with training.opened([path]) as (binary,):
        sections = image_of(binary).file.sections
        return sum(each.size for each in sections if each.is_loaded and each.type != NOBITS)


def total_bytes(build: Build) -> int:
    return sum(map(loaded_bytes, build.linked.values()))


def build_candidates(project: Project, tools: Toolchain, train: tuple[str, ...]) -> list[Build]:
    """The builds to choose from, the plain one included."""
    flags = _unmerged_flags(tools)
    if train and tools.why_no_recording:
        raise AbsentError(f"hot functions cannot be found: {tools.why_no_recording}")
    steps, unmerged = project.steps, project.build("unmerged", flags)
    builds = [project.builds[PLAIN], unmerged]
    if unmerged.has_lto:
        warn("with LTO, objects hold no codegen data; so the two rounds were not tried")
        return builds
    hot_names = set(steps.once("hot functions", lambda: _hot(project, unmerged, train)))
    generating = flags.plus([*_MERGING, "-fcodegen-data-generate"], [])
    first = project.build("round-one", replace(generating, keep_objects=True))
    builds.append(first)
    if not first.objects:
        warn("the build compiles and links in one command, so no object holds data for round two")
    for trim in ("postlink", "llvm") if first.objects else ():
        path = steps.output / "size" / f"{trim}.cgdata"
        path.parent.mkdir(exist_ok=True)
        merged = _by_real_sizes(first) if trim == "postlink" else merge_codegen_data(first.objects)
        if merged is None:
            continue
        data = _without_hot(merged, hot_names)
        if data.tree is None and data.functions is None:
            continue
        write_codegen_data(data, path)
        # With no map, clang would merge within each file by its own rules.
        using = [*_MERGING * (data.functions is not None), f"-fcodegen-data-use={path}"]
        builds.append(project.build(f"{trim}-trim", flags.plus(using, [])))
    return [build for build in builds if not _merges_any(build, hot_names)]


def _unmerged_flags(tools: Toolchain) -> Flags:
    if tools.family != "clang" or tools.major < _CODEGEN_DATA_SINCE:
        needed = f"clang {_CODEGEN_DATA_SINCE} or later"
        raise AbsentError(f"the goal of size needs {needed}, and the build uses {tools.name}")
    if tools.lld_flags is None:
        raise AbsentError(f"the goal of size needs lld, which {tools.name} cannot find")
    sections = ["-ffunction-sections", "-fdata-sections"]
    outlining = ["-mllvm", "-enable-machine-outliner", "-mllvm", "-enable-linkonceodr-outlining"]
    folding = ["-Wl,--gc-sections", "-Wl,--icf=safe", "-Wl,--build-id"]
    return Flags("clang", [*QUIET_CLANG, *sections, *outlining], [*tools.lld_flags, *folding])


def _hot(project: Project, build: Build, train: tuple[str, ...]) -> list[str]:
    if not train:
        return []
    names = []
    with training.train(project, build, train) as trained:
        for binary in trained.binaries.values():
            functions = hot(binary, trained.recordings).functions
            weights = functions["percent"]
            is_hot = np.cumsum(weights) - weights < _HOT_SHARE * weights.sum()
            names += functions["function"][is_hot].tolist()
    return list(filter(None, names))


def _by_real_sizes(first: Build) -> CodegenData | None:
    """The merge that is trimmed by the largest program of round one, if that can serve."""
    largest = max(first.linked.values(), key=lambda path: Path(path).stat().st_size)
    # Its advice is for those who run the rounds by hand. Here each result is measured, and the
    # other merge says what is wrong with the objects.
    quiet = warnings.catch_warnings(action="ignore", category=PostlinkWarning)
    try:
        with training.opened([largest]) as (baseline,), quiet:
            return merge_codegen_data(first.objects, baseline=baseline)
    except UsageError as error:  # As when the linker has dropped all that could be merged.
        warn(f"the trim by real sizes was not tried, since {error.cause}")
        return None


def _without_hot(data: CodegenData, hot_names: set[str]) -> CodegenData:
    if (functions := data.functions) is None:
        return data
    # Round two finds a function by its hash, so a hot one takes its whole group out.
    is_hot = np.array([os.fsdecode(name) in hot_names for name in functions.names])
    kept = np.flatnonzero(~np.isin(functions.hash, functions.hash[is_hot[functions.function]]))
    return replace(data, functions=functions.take(kept).with_used_names() if len(kept) else None)


def _merges_any(build: Build, names: set[str]) -> bool:
    bodies = {name + MERGED_SUFFIX for name in names}
    with training.opened(build.linked.values() if names else ()) as binaries:
        return any(not bodies.isdisjoint(each.table("functions")["name"]) for each in binaries)
