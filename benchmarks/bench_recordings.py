"""Reading branch stacks, against `perf script`, and memory at ten times the samples."""

import collections
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import postlink
from benchmarks.measure import measure, print_costs, side_by_side
from kit import POSTLINK, gnu_as
from kit.corpus import output_of
from kit.resampling import recording, split, write_with_samples
from postlink.program.binary import image_of
from postlink.recordings.counts import OUTSIDE
from postlink.recordings.reading import read_counts

SMALL_BYTES = 210_000_000
PEER = "perf script -F ip,brstack"


def check_against_perf(program, path):
    """Our taken branches must be those that `perf script` prints."""
    script = ["perf", "script", "-f", "-i", path, "-F", "brstackoff,dso"]
    text = output_of(*script)
    theirs = collections.Counter(
        tuple(entry.split("/")[0].split("(")[0] for entry in word.split(f"({program})/")[:2])
        for word in text.split()
        if word.count(f"({program})") == 2
    )
    with postlink.open(program) as binary:
        source, target, counts = read_counts(image_of(binary).file, path).branches
    ours = counts[(source != OUTSIDE) & (target != OUTSIDE)].tolist()
    if not ours or sorted(ours) != sorted(theirs.values()):
        sys.exit("postlink and perf script disagree about the taken branches")


def main():
    program, original = gnu_as.baseline(), recording()
    check_against_perf(program, original)
    parts = split(original)
    hot = [*POSTLINK, "hot", program, "--by", "block", "--format", "csv"]
    script = ["perf", "script", "-f", "-F", "ip,brstack", "-i"]
    times = -(-SMALL_BYTES // original.stat().st_size)
    with tempfile.TemporaryDirectory() as scratch:
        data, text = Path(scratch, "perf.data"), Path(scratch, "perf.txt")
        for factor, rounds in ((1, 5), (10, 1)):
            write_with_samples(parts, data, parts[2], factor * times)
            samples, size = factor * times * len(parts[2]), data.stat().st_size
            print(f"GNU as: {samples:,} samples, {size / 1e6:,.0f} MB\n")
            commands = {PEER: [*script, data], "postlink hot": [*hot, data]}
            if factor == 1:
                measure([*script, data, "--show-mmap-events"], stdout=text)
                if len({subprocess.check_output([*hot, path]) for path in (data, text)}) != 1:
                    sys.exit("perf.data and its text give different results")
                commands[f"postlink hot, {text.stat().st_size / 1e6:.0f} MB of text"] = [*hot, text]
            costs = side_by_side(commands, rounds)
            print_costs(costs, peer=PEER)
            seconds = seconds_to_read(program, data)
            print(
                f"Without start-up and output, reading and counting take {seconds:.2f} s: "
                f"{costs[PEER].seconds / seconds:.1f}x\n"
            )


def seconds_to_read(program, path):
    with postlink.open(program) as binary:
        runs = timeit.repeat(lambda: read_counts(image_of(binary).file, path), number=1, repeat=3)
    return statistics.median(runs)
