"""`postlink optimize` from samples alone, on real programs, beside -O2 and instrumented PGO.

Usage: python -m benchmarks.bench_optimize [lua|rust|redis|as|gold|release|exact...]
Each build is kept in the corpus, under optimize/, so a second run goes on where the first ended.
"""

import contextlib
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import postlink
from benchmarks.measure import measure, print_table
from kit import callgrind, gold
from kit.corpus import call, kept
from kit.own_builds import PROJECTS, lua_project
from postlink.jobs.optimize.timing import compare

ROUNDS = 10
#: The builds, by the name of the file in which each is kept.
TITLES = {
    "plain": "-O2",
    "pgo": "Instrumented PGO",
    "profiled": "`optimize`, before its layout",
    "optimized": "`optimize`",
}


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
    steps = {"plain": "plain", "profiled": "{} profiled", "optimized": "{} laid-out"}
    for name, step in steps.items():
        copies = result.builds[step.format(result.recipe)].values()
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


def counts_of(program, work):
    client = work.client and subprocess.Popen(map(str, work.client), stdout=subprocess.DEVNULL)
    with client or contextlib.nullcontext():
        return callgrind.count(program, work.arguments)


def output_of(program, work):
    printed = shell(work.line(program))
    written = Path("output").read_bytes() if "output" in work.arguments else b""
    return hashlib.sha256(printed + written).digest()


def compare_builds(name):
    with prepared(name, PROJECTS[name]) as (project, programs):
        if not (programs / "pgo").exists():
            build_with_counters(project, programs)
        outputs = {output_of(programs / each, project.held_out) for each in TITLES}
        assert len(outputs) == 1, f"the builds of {name} differ in their output"
        counts = {each: counts_of(programs / each, project.held_out) for each in TITLES}
        seconds = {each: [] for each in TITLES}
        for _ in range(ROUNDS):
            for each, times in seconds.items():
                times.append(measure(["sh", "-c", project.timed.line(programs / each)]).cpu_seconds)
    rows = []
    for each, title in TITLES.items():
        own, peer, time = counts[each], counts["pgo"], compare(seconds["plain"], seconds[each])
        rows.append(
            [
                *(name, title),
                f"{own.instructions / 1e6:.1f} ({own.instructions / peer.instructions - 1:+.1%})",
                f"{own.taken_branches / 1e6:.2f} "
                f"({own.taken_branches / peer.taken_branches - 1:+.1%})",
                f"{own.l1i_misses / 1e3:,.0f}",
                f"{time.ratio:.2f} ({time.low:.2f} to {time.high:.2f})",
            ]
        )
    header = ["Instructions, M (against PGO)", "Taken branches, M", "L1i misses, k", "CPU time"]
    print_table(["Program", "Build", *header], rows)


def compare_releases():
    """Debian 12's Lua gives the profile, through the flags.mk that it left, for unstable's."""
    with prepared("lua", lua_project) as (_, programs):
        flags = programs.with_name("tree") / "postlink-out/flags.mk"
    newer = prepared("lua-unstable", lambda folder: lua_project(folder, "unstable"))
    with newer as (project, programs):
        if not (programs / "stale").exists():
            project.build += f" -f Makefile -f {flags} POSTLINK_LAYOUT=0"
            build(project, "", programs / "stale")
        names = ("plain", "profiled", "stale")
        assert len({output_of(programs / name, project.held_out) for name in names}) == 1
        plain, fresh, stale = (counts_of(programs / name, project.held_out) for name in names)
    rows = []
    for field in ("instructions", "taken_branches"):
        none, new, old = (getattr(each, field) for each in (plain, fresh, stale))
        millions = (f"{each / 1e6:.2f}" for each in (none, new, old))
        rows.append([field.replace("_", " "), *millions, f"{(none - old) / (none - new):.0%}"])
    print_table(["Millions", "-O2", "Its own profile", "The older release's", "Gain kept"], rows)


def compare_exact_counts():
    """Is it the sampling that gold loses by? Give profgen callgrind's counts instead."""
    baseline = gold.baseline()
    with kept("optimize/exact") as folder:
        folder.mkdir(exist_ok=True)
        counts, profile, program = folder / "counts.txt", folder / "exact.prof", folder / "gold"
        training = gold.arguments(gold.training_input(), folder / "output")
        if not counts.exists():
            counts.write_text(callgrind.exact_profile(baseline, training))
        if not program.exists():
            with postlink.open(baseline) as binary:
                made = postlink.sample_profile(binary, (), unsymbolized=counts, offsets_from=None)
            postlink.write_sample_profile(made, profile)
            gold.build(program, [f"-fprofile-sample-use={profile}"])
        found = callgrind.count(program, gold.arguments(gold.held_out_input(), folder / "output"))
    row = ["gold", f"{found.instructions / 1e6:.2f}", f"{found.taken_branches / 1e6:.2f}"]
    print_table(["By lines, from exact counts", "Instructions, M", "Taken branches, M"], [row])


OTHERS = {"release": compare_releases, "exact": compare_exact_counts}


def main(names=(*PROJECTS, *OTHERS)):
    for name in names:
        if name in OTHERS:
            OTHERS[name]()
        else:
            compare_builds(name)


if __name__ == "__main__":
    main(*[sys.argv[1:]] if sys.argv[1:] else [])
