"""Reading the compiler's tables, beside llvm-readobj."""

import filecmp
import sys
import tempfile
from pathlib import Path

import numpy as np

import postlink
from benchmarks.measure import bounds_of, measure, print_costs, side_by_side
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


def printers(program):
    return [*PEER.split(), program], [*POSTLINK, "readobj", "--bb-addr-map", program]


def commands(program):
    lookups = [sys.executable, "-c", LOOKUPS, program, random_addresses(program)]
    theirs, ours = printers(program)
    return {
        PEER: theirs,
        "postlink readobj --bb-addr-map": ours,
        **bounds_of(ours, [program], same_output_bytes(program)),
        "postlink inspect": [*POSTLINK, "inspect", program],
        "postlink lookup, one address": [*POSTLINK, "lookup", program, "0x2000000"],
        "1,000,000 lookups, reading block ids": [*lookups, "block"],
        "the same, and function names": [*lookups, "block", "function"],
    }


def same_output_bytes(program):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("theirs", "ours")]
        for command, output in zip(printers(program), outputs, strict=True):
            measure(command, stdout=output)
        if not filecmp.cmp(*outputs, shallow=False):
            sys.exit("postlink readobj and llvm-readobj print different bytes")
        return outputs[0].stat().st_size


def main():
    print_costs(side_by_side(commands(corpus.gtest_copies(100)), rounds=5), PEER)
