"""Each command on a binary of over 4 GiB, and on a recording of 50 GB. Both are checked.

It needs some 55 GB of disk, and 18 GB of memory to link the binary.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, print_costs
from kit import POSTLINK, corpus, gnu_as
from kit.resampling import recording, split, write_with_samples

COPIES = 1450
RECORDING_BYTES = 50 * 10**9
OVER_THE_BINARY = [
    "inspect FILE",
    "lookup FILE 0x2000000",
    "dump blocks FILE --format parquet -o OUT",
    "readobj --bb-addr-map FILE",
    "stack FILE",
    "report FILE -o OUT",
]
OVER_THE_RECORDING = [
    "hot PROGRAM FILE",
    "profgen --binary PROGRAM FILE -o OUT",
    "layout PROGRAM FILE --clusters OUT",
]


def answer(*arguments):
    return json.loads(corpus.call(*POSTLINK, *arguments, "--json", capture_output=True).stdout)


def time_each(commands, **words):
    print(f"{words['FILE'].name}: {words['FILE'].stat().st_size / 1e9:.1f} GB\n")
    lines = {line: [words.get(word, word) for word in line.split()] for line in commands}
    print_costs({f"`{line}`": measure([*POSTLINK, *words]) for line, words in lines.items()})


def large_binary(scratch):
    def rows(count):
        tables = answer("inspect", corpus.gtest_copies(count))[0]["tables"]
        return {name: table["rows"] / count for name, table in tables.items()}

    if rows(COPIES) != rows(10):
        sys.exit("the tables of the copies do not add up")
    time_each(OVER_THE_BINARY, FILE=corpus.gtest_copies(COPIES), OUT=scratch / "out")


def large_recording(scratch):
    def samples(path):
        return [row["samples"] for row in answer("hot", program, path, "--by=block")]

    program, original = gnu_as.baseline(), recording()
    if shutil.disk_usage(scratch).free < RECORDING_BYTES * 1.02:
        sys.exit(f"there is no room for the recording in {scratch}; set TMPDIR")
    parts = split(original)
    times = -(-RECORDING_BYTES // sum(map(len, parts[2])))
    large = write_with_samples(parts, scratch / "perf.data", parts[2], times)
    if samples(large) != [count * times for count in samples(original)]:
        sys.exit("the samples of the repeats do not add up")
    time_each(OVER_THE_RECORDING, FILE=large, PROGRAM=program, OUT=scratch / "out")


def main():
    for benchmark in (large_binary, large_recording):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
