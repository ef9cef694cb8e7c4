"""How the time of `postlink stack` grows with the program."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import corpus
from benchmarks.measure import POSTLINK, print_costs, side_by_side

CHAIN = 100_000


def chain(path, length):
    """A program in which each function has a frame of 16 bytes and calls the next."""
    lines = [".globl _start", "_start:"]
    for i in range(length):
        call = f"call f{i + 1}" if i + 1 < length else "nop"
        lines.append(f".type f{i}, @function; f{i}: push %rax; {call}; pop %rax; ret")
        lines.append(f".size f{i}, . - f{i}")
    assemble = ["clang-22", "-nostdlib", "-static", "-fuse-ld=lld", "-xassembler", "-", "-o", path]
    corpus.call(*assemble, input="\n".join(lines).encode())
    return path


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
