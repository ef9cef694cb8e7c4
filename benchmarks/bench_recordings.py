"""Reading branch stacks, against `perf script`, and memory at ten times the samples."""

import collections
import statistics
import struct
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import postlink
from benchmarks import gnu_as
from benchmarks.corpus import call, kept
from benchmarks.measure import POSTLINK, measure, print_costs, side_by_side
from postlink.program.binary import image_of
from postlink.recordings.samples import OUTSIDE, read_counts

SAMPLE = 9
SMALL_BYTES = 210_000_000
PEER = "perf script -F ip,brstack"


def recording():
    """A real recording of GNU as."""
    program = gnu_as.baseline()
    with kept("recordings/as.data") as path, tempfile.TemporaryDirectory() as scratch:
        if not path.exists() or path.stat().st_mtime < program.stat().st_mtime:
            arguments = gnu_as.arguments(gnu_as.training_input(), Path(scratch, "out.o"))
            call(*POSTLINK, "record", "-o", path, "--", program, *arguments)
    return path


def split(path):
    """A recording's header, its records other than samples, its samples, and its features."""
    data = path.read_bytes()
    start, size = struct.unpack_from("<QQ", data, 40)
    others, samples = [], []
    position = start
    while position < start + size:
        kind, _, length = struct.unpack_from("<IHH", data, position)
        (samples if kind == SAMPLE else others).append(data[position : position + length])
        position += length
    return data[:start], others, samples, data[position:]


def write_with_samples(parts, path, samples, times=1):
    """Write a recording that was split, with these samples in place of its own."""
    header, others, original, features = parts
    body = b"".join(samples)
    growth = times * len(body) - sum(map(len, original))
    header, features = bytearray(header), bytearray(features)
    feature_count = int.from_bytes(header[72:104], "little").bit_count()
    for block, offset in [(header, 48), *((features, 16 * n) for n in range(feature_count))]:
        struct.pack_into("<Q", block, offset, struct.unpack_from("<Q", block, offset)[0] + growth)
    with path.open("wb") as file:
        file.writelines([header, *others, *[body] * times, features])
    return path


def check_against_perf(program, path):
    """Our taken branches must be those that `perf script` prints."""
    script = ["perf", "script", "-f", "-i", path, "-F", "brstackoff,dso"]
    text = call(*script, capture_output=True, text=True).stdout
    theirs = collections.Counter(
        tuple(entry.split("/")[0].split("(")[0] for entry in word.split(f"({program})/")[:2])
        for word in text.split()
        if word.count(f"({program})") == 2
    )
    with postlink.open(program) as binary:
        source, target, counts = read_counts(image_of(binary), path).branches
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
        runs = timeit.repeat(lambda: read_counts(image_of(binary), path), number=1, repeat=3)
    return statistics.median(runs)
