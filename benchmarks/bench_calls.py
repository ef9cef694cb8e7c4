"""`postlink calls` beside llvm-objdump and `inspect`, and on Debian's Chromium."""

import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import postlink
from benchmarks.measure import bounds_of, floor, measure, print_costs, print_table, side_by_side
from kit import POSTLINK, corpus
from postlink.program.binary import image_of
from postlink.program.calls.build import build_graph, build_near_graph

LIBLLVM = Path("/usr/lib/x86_64-linux-gnu/libLLVM.so.22.1")
CHROMIUM = Path("/usr/lib/chromium/chromium")
DIRECT, THROUGH_A_POINTER = "LLVMContextCreate", "LLVMParseIRInContext"
SAMPLE = 100


def whole_graph(output):
    program = corpus.gtest_copies(100)
    tree, cycles = ([*POSTLINK, "calls", program, *flags] for flags in ([], ["--cycles"]))
    measure(tree, output)
    commands = {
        "llvm-objdump -d": ["llvm-objdump-22", "-d", program],
        "calls --cycles": cycles,
        "calls": tree,
        **bounds_of(tree, [program], output.stat().st_size, output),
    }
    print_costs(side_by_side(commands, stdout=output), "llvm-objdump -d")


def one_function(output):
    calls = [*POSTLINK, "calls", LIBLLVM]
    commands = {
        "inspect": [*POSTLINK, "inspect", LIBLLVM],
        f"calls {DIRECT}": [*calls, DIRECT],
        **bounds_of([*calls, DIRECT], [LIBLLVM]),
    }
    costs = side_by_side(commands, rounds=7, stdout=output)
    costs[f"calls {THROUGH_A_POINTER}"] = measure([*calls, THROUGH_A_POINTER], output)
    print_costs(costs, "inspect")


def share_of_quick_answers():
    """Each must also be what the whole graph says."""
    warnings.simplefilter("ignore", postlink.PostlinkWarning)
    image = image_of(postlink.open(LIBLLVM))
    whole, quick, with_pointers = build_graph(image), 0, 0
    for address in random.Random(1).sample(image.file.functions.address.tolist(), SAMPLE):
        start = np.array([address], np.uint64)
        (node,) = whole.starting_at(start)
        with_pointers += node in whole.pointer_calls["function"]
        if near := build_near_graph(image, start):
            quick += 1
            if _callees(near, node) != _callees(whole, node):
                sys.exit(f"the callees of {whole.names[node]} differ from the whole graph's")
    header = ["Functions drawn", "Answered from the code near them", "Call through a pointer"]
    print_table(header, [[SAMPLE, quick, with_pointers]])


def _callees(graph, node):
    edges = graph.edges[graph.edges["caller"] == node]
    return [(graph.names[edge["callee"]], edge["is_tail"], edge["source"]) for edge in edges]


def largest(output):
    costs = {
        "calls --callers malloc": measure(
            [*POSTLINK, "calls", CHROMIUM, "--callers", "malloc"], output
        )
    }
    costs["floor"] = measure(floor([CHROMIUM], output.stat().st_size, output))
    print_costs(costs)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        whole_graph(output)
        one_function(output)
        share_of_quick_answers()
        largest(output)
