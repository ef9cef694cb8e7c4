"""How the time of `postlink stack` grows with the program."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_costs, side_by_side
from kit import POSTLINK, corpus
from kit.corpus import chain

CHAIN = 100_000


def main():
    with corpus.kept(f"programs/chain-{CHAIN}") as deep:
        if not deep.exists():
            chain(deep, CHAIN)
    programs = [corpus.gtest(), corpus.gtest_copies(10), corpus.gtest_copies(100), deep]
    with tempfile.TemporaryDirectory() as scratch:
        outputs = {program: Path(scratch, program.name) for program in programs}
        costs = side_by_side(
            {
                f"stack {program.name}": [*POSTLINK, "stack", program, "--json", "-o", output]
                for program, output in outputs.items()
            }
        )
        (root,) = json.loads(outputs[deep].read_text())["roots"]
    if (root["bytes"], root["bounded"], len(root["path"])) != (16 * CHAIN, True, CHAIN):
        sys.exit(f"the chain's depth is wrong: {root['bytes']}")
    print_costs(costs)
    small, large = costs["stack gtest-x10"], costs["stack gtest-x100"]
    print(
        f"gtest-x100 takes {large.seconds / small.seconds:.1f} times as long as gtest-x10 "
        f"({large.cpu_seconds / small.cpu_seconds:.1f} times the CPU); the target is at most 12."
    )
