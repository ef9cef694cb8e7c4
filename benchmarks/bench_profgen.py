"""`postlink profgen` beside llvm-profgen, on branch samples of GNU as."""

import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_costs, side_by_side
from kit import POSTLINK, gnu_as
from kit.corpus import call, kept

PEER = "llvm-profgen-22"
SIZES = {"small": 20_000, "large": 300_000}


def recorded(program, samples):
    """perf.data and its text, with at least this many samples and not many more."""
    with kept(f"gnu-as/profgen/{samples}.script") as script:
        data = script.with_suffix(".data")
        if not script.exists() or script.stat().st_mtime < program.stat().st_mtime:
            first = record(program, data, 1, 1000)
            runs = -(-samples // (3 * first))
            frequency = 1000 * samples // (runs * first)
            while not 1 <= (ratio := record(program, data, runs, frequency) / samples) <= 1.2:
                frequency = int(frequency * 1.1 / ratio)
            with script.with_suffix(".partial").open("w") as text:
                fields = ("--show-mmap-events", "-F", "ip,brstack")
                call("perf", "script", "-i", data, *fields, stdout=text)
            script.with_suffix(".partial").rename(script)
    return data, script


def record(program, data, runs, frequency):
    from postlink.recordings.sampler.record import record

    output = data.with_name("out.o")
    once = shlex.join(map(str, [program, *gnu_as.arguments(gnu_as.training_input(), output)]))
    return record(["sh", "-c", ";".join([once] * runs)], data, frequency=frequency).samples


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
