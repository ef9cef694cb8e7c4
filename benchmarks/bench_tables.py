"""Reading the compiler's tables, beside llvm-readobj."""

import filecmp
import sys
import tempfile
from pathlib import Path

import numpy as np

import postlink
from benchmarks.measure import measure, print_costs, print_table, side_by_side
from kit import POSTLINK, corpus

# The whole process counts: start-up, decoding, and reading columns of the result.
LOOKUPS = """
import sys, numpy, postlink
with postlink.open(sys.argv[1]) as binary:
    found = binary.lookup(numpy.load(sys.argv[2]))
    for column in sys.argv[3:]:
        assert found[column][:100].any()
"""
PEER = "llvm-readobj-22 --bb-addr-map"


def random_addresses(program):
    """A file of a million addresses, spread evenly over the program's code and not sorted."""
    with corpus.kept(f"lookups/{program.name}.npy") as path:
        starts = postlink.open(program).table("functions")["address"]
        np.save(path, np.random.default_rng(1).integers(starts[0], starts[-1], 10**6, np.uint64))
    return path


def commands(program):
    lookups = [sys.executable, "-c", LOOKUPS, program, random_addresses(program)]
    return {
        PEER: [*PEER.split(), program],
        "postlink readobj --bb-addr-map": [*POSTLINK, "readobj", "--bb-addr-map", program],
        "postlink inspect": [*POSTLINK, "inspect", program],
        "1,000,000 lookups, reading block ids": [*lookups, "block"],
        "the same, and function names": [*lookups, "block", "function"],
    }


def check_same_output(program):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("theirs", "ours")]
        for command, output in zip(commands(program).values(), outputs, strict=False):
            measure(command, stdout=output)
        if not filecmp.cmp(*outputs, shallow=False):
            sys.exit("postlink readobj and llvm-readobj print different bytes")


def main():
    small, large = corpus.gtest_copies(10), corpus.gtest_copies(100)
    check_same_output(large)
    costs = side_by_side(commands(large), rounds=5)
    print_costs(costs, PEER)
    before = side_by_side(commands(small))
    growth = [[name, f"{costs[name].seconds / before[name].seconds:.1f}x"] for name in costs]
    print_table(["Command", "Time from gtest-x10 to gtest-x100"], growth)
