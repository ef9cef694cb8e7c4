"""Probe and context profiles by `postlink profgen` beside llvm-profgen, on samples of Lua."""

import tempfile
from pathlib import Path

import postlink
from benchmarks.bench_profgen import compare
from kit import lua, resampling
from kit.corpus import kept
from kit.probes import PROBE_FLAGS, as_text, as_text_with_stacks

SAMPLES = 300_000
FREQUENCY = 10_000


def record(program, data, rounds):
    command = [str(word) for word in (program, lua.WORKLOAD, 1, rounds)]
    return postlink.record(command, data, frequency=FREQUENCY, call_stacks=True).samples


def recorded(program):
    """The text of the first `SAMPLES` samples of one run, without call stacks and with them."""
    with kept("lua/probes/with-stacks.script") as stacks:
        data, flat = stacks.with_name("large.data"), stacks.with_name("flat.script")
        if not stacks.exists() or stacks.stat().st_mtime < program.stat().st_mtime:
            rounds = 20
            while (samples := record(program, data, rounds)) < SAMPLES:
                rounds = int(rounds * min(1.1 * SAMPLES / samples, 10))
            parts = resampling.split(data)
            resampling.write_with_samples(parts, data, parts[2][:SAMPLES])
            partial = stacks.with_suffix(".partial")
            as_text_with_stacks(data, program, partial, as_text(data, flat)).rename(stacks)
    return flat, stacks


def main():
    program = lua.variant("probes", flags=PROBE_FLAGS)
    flat, stacks = recorded(program)
    with flat.open("rb") as lines, tempfile.TemporaryDirectory() as scratch:
        print(f"By probes, {sum(b'PERF_RECORD' not in line for line in lines):,} samples.\n")
        compare(program, "--perfscript", flat, Path(scratch))
        print("By contexts, with the pre-inliner.\n")
        compare(program, "--perfscript", stacks, Path(scratch))
