"""Compares `postlink stack` with the stack that random programs really use."""

import os
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import postlink
from benchmarks.measure import print_table
from kit import corpus, painted_stack
from kit.painted_stack import LEVELS, TARGETS, is_close
from kit.random_programs import random_program
from kit.stack_trials import VIEWS, digest, run_trials

_FIRST = int(os.environ.get("POSTLINK_STACK_FIRST_SEED", "1000000"))
SEEDS = range(_FIRST, _FIRST + int(os.environ.get("POSTLINK_STACK_SEEDS", "165")))


def _row(name, trials):
    exact = [trial for trial in trials if trial.takes_worst_path and trial.bounded]
    excess = [trial.bound - trial.depth for trial in exact]
    return [
        name,
        len(trials),
        sum(trial.bounded for trial in trials),
        sum(trial.fault == "too low" for trial in trials),
        sum(trial.takes_worst_path for trial in trials),
        sum(is_close(trial.bound, trial.depth) for trial in exact),
        f"{min(excess)} / {statistics.median(excess):.0f} / {max(excess)}",
        f"{max(trial.bound / trial.depth - 1 for trial in exact):.1%}",
    ]


def _builds(seed):
    """A program is built at each level, each time for the next target."""
    names = list(TARGETS)
    return [
        (seed, names[(len(LEVELS) * seed + i) % len(names)], level)
        for i, level in enumerate(LEVELS)
    ]


def main():
    warnings.simplefilter("ignore", postlink.PostlinkWarning)
    name = f"painted-stacks/{digest(painted_stack.HARNESS)}"
    builds = [build for seed in SEEDS for build in _builds(seed)]
    with corpus.kept(name) as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder.mkdir(exist_ok=True)

        def trials_of(target):
            return [run_trials(folder, *build) for build in builds if build[1] == target]

        results = dict(zip(TARGETS, pool.map(trials_of, TARGETS), strict=True))
    programs = {random_program(seed) for seed in SEEDS}
    in_cxx = sum(program.language == "c++" for program in programs)
    print(f"{len(programs)} distinct programs, {in_cxx} of them C++, in {len(builds)} builds\n")
    everything = [views for each in results.values() for views in each]
    rows = {
        target: [t for views in each for t in views.values()] for target, each in results.items()
    }
    rows |= {f"All, {view}": [v[view] for v in everything if view in v] for view in VIEWS}
    rows["All"] = [trial for views in everything for trial in views.values()]
    header = ["Target", "Trials", "Bounded", "Too low", "Take the worst path"]
    header += ["Within 10% or 160 bytes", "Excess bytes: least / median / most", "Most excess"]
    print_table(header, [_row(*item) for item in rows.items()])
    if faults := [f"{trial.fault}: {trial}" for trial in rows["All"] if trial.fault]:
        sys.exit("\n".join(faults))
