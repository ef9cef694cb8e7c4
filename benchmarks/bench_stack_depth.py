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
from kit.stack_trials import digest, run_trial

SEEDS = range(int(os.environ.get("POSTLINK_STACK_SEEDS", "40")))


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


def main():
    warnings.simplefilter("ignore", postlink.PostlinkWarning)
    name = f"painted-stacks/{digest(painted_stack.HARNESS)}"
    with corpus.kept(name) as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder.mkdir(exist_ok=True)

        def trials_of(target):
            return [run_trial(folder, seed, target, level) for seed in SEEDS for level in LEVELS]

        results = dict(zip(TARGETS, pool.map(trials_of, TARGETS), strict=True))
    everything = [trial for trials in results.values() for trial in trials]
    header = ["Target", "Builds", "Bounded", "Too low", "Take the worst path"]
    header += ["Within 10% or 160 bytes", "Excess bytes: least / median / most", "Most excess"]
    print_table(header, [_row(*item) for item in {**results, "All": everything}.items()])
    if faults := [f"{trial.fault}: {trial}" for trial in everything if trial.fault]:
        sys.exit("\n".join(faults))
