"""`postlink profgen` beside llvm-profgen, on branch samples of GoogleTest and of GNU as."""

import math
import shlex
import sys
import tempfile
from pathlib import Path

import postlink
from benchmarks.measure import bounds_of, measure, print_costs, side_by_side
from kit import POSTLINK, corpus, gnu_as, resampling
from kit.corpus import kept
from kit.probes import as_text

PEER = "llvm-profgen-22"
FREQUENCY = 10_000
SMALL, LARGE = 20_000, 340_000


def recorded(name, command, samples):
    """perf.data and its text, with at least this many samples and not many more."""
    with kept(f"profgen/{name}-{samples}.script") as script:
        data = script.with_suffix(".data")
        if not script.exists() or script.stat().st_mtime < command[0].stat().st_mtime:
            runs = 1
            while (taken := record(command, data, runs)) < samples:
                runs = math.ceil(runs * 1.1 * samples / taken)
            parts = resampling.split(data)
            resampling.write_with_samples(parts, data, parts[2][:samples])
            as_text(data, script.with_suffix(".partial")).rename(script)
    return data, script


def record(command, data, runs):
    once = f"{shlex.join(map(str, command))} > /dev/null"
    return postlink.record(["sh", "-c", ";".join([once] * runs)], data, frequency=FREQUENCY).samples


def compare(program, flag, recording, folder):
    common = ["--binary", program, flag, recording, "--format=text", "-o"]
    ours = [*POSTLINK, "profgen", *common, folder / "ours"]
    measure(ours, cwd=folder)
    commands = {
        f"{PEER} {flag}": [PEER, *common, folder / "theirs"],
        f"postlink profgen {flag}": ours,
        **bounds_of(ours, [program, recording], (folder / "ours").stat().st_size, folder / "floor"),
    }
    costs = side_by_side(commands, rounds=5, cwd=folder)
    if (folder / "ours").read_bytes() != (folder / "theirs").read_bytes():
        sys.exit(f"the profiles of {recording} differ")
    print_costs(costs, peer=f"{PEER} {flag}")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        gtest = [corpus.gtest(), "--gtest_repeat=2000"]
        assembler = [gnu_as.baseline(), *gnu_as.arguments(gnu_as.training_input(), folder / "o")]
        for name, command, samples in (
            ("GoogleTest", gtest, LARGE),
            ("as", assembler, SMALL),
            ("as", assembler, LARGE),
        ):
            data, script = recorded(name, command, samples)
            print(f"{name}, {samples:,} samples.\n")
            compare(command[0], "--perfscript", script, folder)
        compare(command[0], "--perfdata", data, folder)
        ours = [*POSTLINK, "profgen", "--binary", command[0], "-o", folder / "ours"]
        growing = {f"{n * samples:,} samples, to extbinary": ours + n * [data] for n in (1, 10)}
        print_costs(side_by_side(growing))
