"""Compares `postlink stack` with the stack that random programs really use."""

import hashlib
import os
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import postlink
from benchmarks import corpus, painted_stack
from benchmarks.measure import print_table
from benchmarks.painted_stack import LEVELS, TARGETS, is_close
from benchmarks.random_programs import random_program
from postlink.jobs.stack.depths import stack_depths

SEEDS = range(int(os.environ.get("POSTLINK_STACK_SEEDS", "40")))


class Trial(NamedTuple):
    name: str
    depth: int
    bound: int
    bounded: bool
    #: Whether the program takes the deepest path of the graph that can be known from its build.
    takes_worst_path: bool

    @property
    def fault(self):
        if self.bounded and self.bound < self.depth:
            return "too low"
        if self.takes_worst_path and not (self.bounded and is_close(self.bound, self.depth)):
            return "too high" if self.bounded else "no bound"
        return None


def _digest(source):
    """For the names of kept programs, so that a change to their source builds them again."""
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def run_trial(folder, seed, target, level):
    source, pointer_types = random_program(seed)
    program = folder / f"{seed} {target} {level} {_digest(source)}"
    recorded = program.with_suffix(".depth")
    if not recorded.exists():
        painted_stack.build(source, target, [level], program)
        recorded.write_text(str(painted_stack.measured_depth(program, target)))
    with postlink.open(program) as binary:
        (root,) = stack_depths(binary, ["root"]).roots
        has_types = binary.has_table("indirect_calls") and len(binary.table("indirect_calls")) > 0
    # A call that the outliner moves loses its type id, and on Arm targets -Oz runs the outliner.
    has_types &= level != "-Oz" or not TARGETS[target].emulator
    # Without type ids, a call through a pointer is taken to reach the targets of all types.
    is_exact = has_types or pointer_types <= 1
    return Trial(program.name, int(recorded.read_text()), root.bytes, root.bounded, is_exact)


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
    name = f"painted-stacks/{_digest(painted_stack.HARNESS)}"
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
