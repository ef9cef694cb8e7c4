"""Estimates how often each block ran from where a timer found the program.

A sample says that time was spent, not how often code ran: a block of twenty instructions draws
about ten times the samples of one with two. So a block's count is its samples per instruction,
and every instruction in it gets that count, whichever of them the samples fell on. Short blocks
often draw no sample at all, and slow ones too many, so neighbours then correct each other.
"""

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, Indices, run_heads
from postlink.profiles.lines.program import Program
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import decoded_blocks, direct_edges
from postlink.recordings.counts import OUTSIDE, Branches, Counts, Ranges, summed
from postlink.tables.block_map import Blocks

# One sample stands for this many instructions, about as many as one branch stack covers.
_INSTRUCTIONS_A_SAMPLE = 256
# What the blocks on one side say about a block weighs as much as this many of its instructions.
_NEIGHBOUR_WEIGHT = 32
_ROUNDS = 100


def infer(program: Program, blocks: Blocks | None, ips: Addresses, hits: Array) -> Counts:
    code = SampledCode.around(program.file, ips)
    instructions = code.instructions
    rows = code.rows_at(ips)
    code.check_samples_fit(ips, hits)

    # The map knows the targets of jump tables and exceptions.
    mapped = blocks.index.find(code.address) if blocks is not None else rows[:0]
    found, by_block = decoded_blocks(instructions, np.flatnonzero(run_heads(mapped)))
    block, first_row, length = by_block.owner, by_block.first[:-1], np.diff(by_block.first)
    samples = np.bincount(block[rows[rows >= 0]], hits[rows >= 0], len(first_row))
    last_row = first_row + length - 1
    source, target, _ = direct_edges(found, by_block)
    # Padding falls into the code after it, but nothing leads there and it draws no samples.
    live = np.isin(source, target) | np.isin(first_row[source], instructions.first)
    live |= samples[source] > 0
    estimate = _balance(samples * _INSTRUCTIONS_A_SAMPLE, length, source[live], target[live])
    runs = np.maximum(np.rint(estimate), samples > 0).astype(np.uint64)
    ran = runs > 0
    ranges = Ranges(code.address[first_row[ran]], code.address[last_row[ran]], runs[ran])

    # A direct call is made as often as its block runs. Callers that drew no sample, or that call
    # through a pointer, show only in the count of the callee's first block.
    calls = instructions.having(Flow.CALL, Flow.JUMP) & ran[block]
    branches = Branches(code.address[calls], instructions.target[calls], runs[block[calls]])
    target_rows = code.rows_at(branches.target)
    known = np.bincount(target_rows + 1, branches.counts, len(block) + 1)[1:].astype(np.uint64)
    entries = np.unique(instructions.first[instructions.first < len(block)])
    unexplained = entries[runs[block[entries]] > known[entries]]
    outside = np.full(len(unexplained), OUTSIDE, np.uint64)
    rest = (outside, code.address[unexplained], runs[block[unexplained]] - known[unexplained])
    columns = summed(*map(np.concatenate, zip(branches, rest, strict=True)))
    return Counts(ranges, Branches(*columns), inferred=True)


def _balance(executed: Array, length: Array, source: Indices, target: Indices) -> Array:
    """Block counts that stay near `executed / length`, and near what flows in and out of each.

    In each round a block shares its count among its edges out, as the flows stood, and likewise
    among its edges in. Its new count is a weighted mean of its own samples and of what its
    predecessors and successors hand to it.
    """
    size = len(length)
    sides = np.isin(np.arange(size), source).astype(int) + np.isin(np.arange(size), target)
    counts = executed / length
    flow = np.ones(len(source))
    for _ in range(_ROUNDS):
        sent = counts[source] * flow / np.bincount(source, flow, size)[source]
        drawn = counts[target] * flow / np.bincount(target, flow, size)[target]
        handed = np.bincount(target, sent, size) + np.bincount(source, drawn, size)
        counts = (executed + _NEIGHBOUR_WEIGHT * handed) / (length + _NEIGHBOUR_WEIGHT * sides)
        flow = (sent + drawn) / 2 + 1e-9
    result: Array = counts
    return result
