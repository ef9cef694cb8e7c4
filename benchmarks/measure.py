"""Times whole processes, and prints the results as Markdown tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    #: Peak resident memory of the largest process, mapped files included.
    megabytes: float


def measure(command, stdout=os.devnull, complaint="", **options):
    """Run a command once. It must succeed, or else have `complaint` in its diagnostics."""
    with tempfile.NamedTemporaryFile("r") as usage, open(stdout, "wb") as output:  # noqa: PTH123
        # GNU time, because a child that Python starts inherits Python's own peak memory.
        timed = ["/usr/bin/time", "-qf", "%U %S %M", "-o", usage.name, *map(str, command)]
        start = time.perf_counter()
        result = subprocess.run(timed, stdout=output, stderr=subprocess.PIPE, **options)
        seconds = time.perf_counter() - start
        if complaint.encode() not in result.stderr if complaint else result.returncode:
            sys.exit(f"{command} failed:\n{result.stderr.decode(errors='replace')[-2000:]}")
        user, system, kibibytes = map(float, usage.read().split())
    return Cost(seconds, user + system, kibibytes * 1024 / 1e6)


def side_by_side(commands, rounds=3, **options):
    """The median cost of each named command. They take turns, so that noise hits all alike."""
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(measure(command, **options))
    return {
        name: Cost(*map(statistics.median, zip(*costs, strict=True)))
        for name, costs in runs.items()
    }


def on_one_core(command):
    """The same command, held to one core."""
    return ["taskset", "--cpu-list", min(os.sched_getaffinity(0)), *command]


def floor(inputs, output_bytes=0, output=os.devnull):
    """A command that only reads `inputs` and writes as many bytes: no tool could do less."""
    script = 'to=$1 size=$2; shift 2; cat "$@" >/dev/null && dd if=/dev/zero of="$to" '
    script += 'bs=256K count="$size" iflag=count_bytes status=none'
    return ["sh", "-c", script, "floor", output, output_bytes, *inputs]


def bounds_of(command, inputs, output_bytes=0, output=os.devnull):
    """The two rows that go under a command's: on one core, and the floor."""
    return {
        "the same, on one core": on_one_core(command),
        "floor": floor(inputs, output_bytes, output),
    }


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def print_costs(costs, peer=None):
    """A row a command; with `peer`, the name of one of them, also the ratios to that one."""
    header = ["Command", "Seconds", "CPU seconds", "Peak MB"]
    rows = []
    for name, cost in costs.items():
        rows.append(
            [name, f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.megabytes:.0f}"]
        )
        if peer:
            speed, memory = (
                costs[peer].seconds / cost.seconds,
                cost.megabytes / costs[peer].megabytes,
            )
            rows[-1] += [f"{speed:.1f}x", f"{memory:.2f}x"]
    print_table([*header, "Speed", "Memory"] if peer else header, rows)
