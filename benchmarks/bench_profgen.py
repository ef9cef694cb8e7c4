"""`postlink profgen` beside llvm-profgen, on branch samples of GNU as."""

import math
import shlex
import sys
import tempfile
from pathlib import Path

import postlink
from benchmarks.measure import print_costs, side_by_side
from kit import POSTLINK, gnu_as, resampling
from kit.corpus import kept
from kit.probes import as_text

PEER = "llvm-profgen-22"
FREQUENCY = 10_000
SIZES = {"small": 20_000, "large": 300_000}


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
    commands = {
        f"{PEER} {flag}": [PEER, *common, folder / "theirs"],
        f"postlink profgen {flag}": [*POSTLINK, "profgen", *common, folder / "ours"],
    }
    costs = side_by_side(commands, cwd=folder)
    if (folder / "ours").read_bytes() != (folder / "theirs").read_bytes():
        sys.exit(f"the profiles of {recording} differ")
    print_costs(costs, peer=f"{PEER} {flag}")


def main():
    program = gnu_as.baseline()
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in SIZES.items():
            data, script = recorded(program, size)
            with script.open("rb") as lines:
                samples = sum(b"PERF_RECORD" not in line for line in lines)
            print(f"A {name} job: {samples:,} samples.\n")
            compare(program, "--perfscript", script, Path(scratch))
            compare(program, "--perfdata", data, Path(scratch))
        ours = [*POSTLINK, "profgen", "--binary", program, "-o", Path(scratch, "ours")]
        growing = {f"{n * samples:,} samples, to extbinary": ours + n * [data] for n in (1, 10)}
        print_costs(side_by_side(growing))
