"""`postlink profgen` beside llvm-profgen, on branch samples of GoogleTest and of GNU as."""

import math
import re
import shlex
import sys
import tempfile
from pathlib import Path

import postlink
from benchmarks.measure import bounds_of, measure, print_costs, side_by_side
from kit import POSTLINK, corpus, gnu_as
from kit.corpus import kept
from kit.probes import as_text

PEER = "llvm-profgen-22"
FREQUENCY = 10_000
SMALL, LARGE = 20_000, 340_000
#: A function with no samples. The peer puts a call from a library in one that the linker discarded.
DISCARDED = re.compile(rb"^\S+:0:0\n(?: .*\n)*", re.M)


def recorded(name, command, samples):
    """perf.data with somewhat more samples than that, and the text of exactly that many."""
    with kept(f"profgen/{name}-{samples}.script") as script:
        data = script.with_suffix(".data")
        if not script.exists() or script.stat().st_mtime < command[0].stat().st_mtime:
            runs = 1
            while (taken := record(command, data, runs)) < samples:
                runs = math.ceil(runs * 1.1 * samples / taken)
            cut(as_text(data, script.with_suffix(".partial")), samples).rename(script)
    return data, script


def cut(text, samples):
    with text.open("r+b") as lines:
        while samples:
            samples -= b"PERF_RECORD" not in lines.readline()
        lines.truncate()
    return text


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
    expected = (folder / "theirs").read_bytes()
    if (folder / "ours").read_bytes() not in (expected, DISCARDED.sub(b"", expected)):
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
        print(f"The same as perf.data, of {data.stat().st_size / 1e6:.0f} MB.\n")
        compare(command[0], "--perfdata", data, folder)
        ours = [*POSTLINK, "profgen", "--binary", command[0], "-o", folder / "ours"]
        growing = {f"{n} of those, to extbinary": ours + n * [data] for n in (1, 10)}
        print_costs(side_by_side(growing))
