"""`postlink optimize` from samples alone, on real programs, beside -O2 and instrumented PGO.

Usage: python -m benchmarks.bench_optimize [lua|rust|redis|as|gold|release|exact...]
Each build is kept in the corpus, under optimize/, so a second run goes on where the first ended.
"""

import contextlib
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import postlink
from benchmarks.measure import print_table
from kit import callgrind
from kit.corpus import call, kept
from kit.own_builds import PROJECTS, lua_project
from postlink.jobs.optimize.recipes import LayoutMethod, ProfileKind, Recipe
from postlink.jobs.optimize.timing import compare
from postlink.jobs.optimize.toolchain import Toolchain

ROUNDS = 30
#: The builds, by the name of the file in which each is kept.
TITLES = {
    "plain": "-O2",
    "pgo": "Instrumented PGO",
    "profiled": "`optimize`, before its layout",
    "optimized": "`optimize`",
}
COUNTED = ["Instructions, M (against PGO)", "Taken branches, M", "L1i misses, k"]


def shell(line):
    return call("sh", "-c", line, capture_output=True).stdout


def build(project, flags, copy):
    shell(project.clean)
    shell(project.build.format(flags=flags))
    shutil.copy(project.program, copy)


def build_with_counters(project, programs):
    """The peer: the compiler's own PGO, by its manual, with no part of postlink."""
    prefix = "-C" if "cargo" in project.build else "-f"
    counts, profile = programs / "counts", programs / "pgo.profdata"
    if not profile.exists():
        build(project, f"{prefix}profile-generate={counts}", programs / "counting")
        shutil.rmtree(counts, ignore_errors=True)
        shell(project.training.line(project.program))
        call("llvm-profdata-22", "merge", counts, "-o", profile)
    if not (programs / "pgo").exists():
        build(project, f"{prefix}profile-use={profile}", programs / "pgo")


def build_with_samples(project, programs):
    result = postlink.optimize(
        project.build.format(flags=""),
        project.training.line(project.program),
        clean=project.clean,
        measure=project.held_out.line(project.program),
        recipe="lines" if "cargo" in project.build else "probes",
        progress=lambda step: print(f"{programs.parent.name}: {step}", file=sys.stderr),
    )
    # A build that lost the timing is measured all the same.
    steps = {"first": "first", "profiled": "profiled", "optimized": "laid-out"}
    steps = {"plain": "plain", **{name: f"{result.recipe} {step}" for name, step in steps.items()}}
    for name, step in steps.items():
        copies = result.builds[step].values()
        wanted = Path(project.program).name
        matching = (copy for copy in copies if wanted in (Path(copy).name, Path(copy).name[:-17]))
        shutil.copy(next(matching), programs / name)  # Cargo adds a hash of 17 characters.


@contextlib.contextmanager
def prepared(name, make_project):
    """The project, the folder of its kept programs, and its own folder as the current one."""
    with kept(f"optimize/{name}/programs") as programs:
        programs.mkdir(exist_ok=True)
        project = make_project(programs.with_name("tree"))
        with contextlib.chdir(programs.with_name("tree")):
            if not (programs / "optimized").exists():
                build_with_samples(project, programs)
            yield project, programs


def client_of(work):
    if not work.client:
        return contextlib.nullcontext()
    return subprocess.Popen(map(str, work.client), stdout=subprocess.DEVNULL)


def counts_of(program, work):
    """Kept beside the program, so that a second run only takes the times."""
    saved = program.with_suffix(".json")
    if not saved.exists():
        with client_of(work):
            saved.write_text(json.dumps(callgrind.count(program, work.arguments)))
    return callgrind.Counts(*json.loads(saved.read_text()))


def cpu_seconds(program, work):
    """Of the program alone, without its client. All builds run at one path, for equal stacks."""
    copy = shutil.copy(program, program.with_name("timed"))
    with client_of(work):
        child = subprocess.Popen(map(str, [copy, *work.arguments]), stdout=subprocess.DEVNULL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0, f"{program} failed"
    return usage.ru_utime + usage.ru_stime


def output_of(program, work):
    printed = shell(work.line(program))
    written = Path("output").read_bytes() if "output" in work.arguments else b""
    return hashlib.sha256(printed + written).digest()


def count_builds(project, programs, names):
    outputs = {output_of(programs / each, project.held_out) for each in names}
    assert len(outputs) == 1, f"the builds in {programs} differ in their output"
    return {each: counts_of(programs / each, project.held_out) for each in names}


def count_cells(own, peer):
    return [
        f"{own.instructions / 1e6:.1f} ({own.instructions / peer.instructions - 1:+.1%})",
        f"{own.taken_branches / 1e6:.2f} ({own.taken_branches / peer.taken_branches - 1:+.1%})",
        f"{own.l1i_misses / 1e3:,.0f}",
    ]


def compare_builds(name):
    shuffler, seconds = random.Random(1), {each: [] for each in TITLES}
    with prepared(name, PROJECTS[name]) as (project, programs):
        build_with_counters(project, programs)
        counts = count_builds(project, programs, TITLES)
        for _ in range(ROUNDS):
            for each in shuffler.sample(list(TITLES), len(TITLES)):
                seconds[each].append(cpu_seconds(programs / each, project.timed))
    rows = []
    for each, title in TITLES.items():
        times = (compare(seconds[peer], seconds[each]) for peer in ("plain", "pgo"))
        cells = (f"{time.ratio:.2f} ({time.low:.2f} to {time.high:.2f})" for time in times)
        rows.append([name, title, *count_cells(counts[each], counts["pgo"]), *cells])
    print_table(["Program", "Build", *COUNTED, "Time, of -O2's", "Of PGO's"], rows)


def compare_releases():
    """Debian 12's Lua gives the profile, through the flags.mk that it left, for unstable's."""
    with prepared("lua", lua_project) as (_, programs):
        flags = programs.with_name("tree") / "postlink-out/flags.mk"
    newer = prepared("lua-unstable", lambda folder: lua_project(folder, "unstable"))
    with newer as (project, programs):
        if not (programs / "stale").exists():
            project.build += f" -f Makefile -f {flags} POSTLINK_LAYOUT=0"
            build(project, "", programs / "stale")
        counts = count_builds(project, programs, ("plain", "profiled", "stale"))
    plain, fresh, stale = counts.values()
    rows = []
    for field in ("instructions", "taken_branches"):
        none, new, old = (getattr(each, field) for each in (plain, fresh, stale))
        millions = (f"{each / 1e6:.2f}" for each in (none, new, old))
        rows.append([field.replace("_", " "), *millions, f"{(none - old) / (none - new):.0%}"])
    print_table(["Millions", "-O2", "Its own profile", "The older release's", "Gain kept"], rows)


def build_with_exact_counts(project, programs):
    counts, profile = programs / "exact.txt", programs / "exact.prof"
    if not counts.exists():
        counts.write_text(callgrind.exact_profile(programs / "first", project.training.arguments))
    with postlink.open(programs / "first") as binary:
        made = postlink.sample_profile(binary, (), unsymbolized=counts, offsets_from=None)
    postlink.write_sample_profile(made, profile, format="extbinary")
    recipe = Recipe(ProfileKind.PROBES, LayoutMethod.BLOCKS, Toolchain("clang-22", programs))
    flags = recipe.using(profile)
    build(project, " ".join(dict.fromkeys(flags.compile + flags.link)), programs / "exact")


def compare_exact_counts(name="gold"):
    """How much does sampling lose? Give the same recipe callgrind's counts of the training."""
    titles = {"pgo": TITLES["pgo"], "profiled": "Probes, by samples", "exact": "Probes, exact"}
    with prepared(name, PROJECTS[name]) as (project, programs):
        build_with_counters(project, programs)
        if not (programs / "exact").exists():
            build_with_exact_counts(project, programs)
        counts = count_builds(project, programs, titles)
    rows = [[title, *count_cells(counts[each], counts["pgo"])] for each, title in titles.items()]
    print_table([f"{name}, with no layout", *COUNTED], rows)


OTHERS = {"release": compare_releases, "exact": compare_exact_counts}


def main(names=(*PROJECTS, *OTHERS)):
    for name in names:
        if name in OTHERS:
            OTHERS[name]()
        else:
            compare_builds(name)


if __name__ == "__main__":
    main(*[sys.argv[1:]] if sys.argv[1:] else [])
