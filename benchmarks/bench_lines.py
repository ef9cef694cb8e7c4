"""`postlink lookup` with source lines, beside llvm-symbolizer."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import postlink
from benchmarks.measure import bounds_of, measure, print_costs, side_by_side
from kit import POSTLINK, corpus, gnu_as, kernels

PEER = "llvm-symbolizer-22"
ADDRESSES = 5000


def write_addresses(program, path):
    """Spread evenly over the bytes of the functions, and not sorted."""
    functions, chance = postlink.open(program).table("functions"), np.random.default_rng(1)
    sizes = functions["size"]
    rows = chance.choice(len(sizes), ADDRESSES, p=sizes / sizes.sum())
    addresses = functions["address"][rows] + chance.integers(0, sizes[rows], dtype=np.uint64)
    path.write_text("".join(f"{address:#x}\n" for address in addresses.tolist()))


def answers(command, output):
    measure(command, output)
    return [json.loads(line) for line in output.read_text().splitlines()]


def compare(program, folder):
    listed, output = folder / "addresses", folder / "output"
    write_addresses(program, listed)
    symbolize = [PEER, "--output-style=JSON", "--no-demangle", "--no-debuginfod", "-e", program]
    theirs = ["sh", "-c", 'exec "$@" < "$0"', listed, *symbolize]
    ours = [*POSTLINK, "lookup", program, f"@{listed}", "--format=jsonl"]
    expected = [answer["Symbol"][0]["Line"] for answer in answers(theirs, output)]
    if [answer["line"] or 0 for answer in answers(ours, output)] != expected:
        sys.exit(f"the lines of {program} differ")
    commands = {PEER: theirs, "postlink lookup": ours}
    commands |= bounds_of(ours, [program], output.stat().st_size, output)
    print_costs(side_by_side(commands, rounds=7, stdout=output), PEER)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for program in (corpus.gtest(), gnu_as.baseline(), kernels.debian("6.12").vmlinux):
            print(f"{program.name}, {program.stat().st_size / 1e6:.0f} MB.\n")
            compare(program, Path(scratch))
