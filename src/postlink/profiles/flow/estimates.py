"""How often each block ran, estimated from where a timer found the program.

A sample says that time was spent, not how often code ran: a block of twenty instructions draws
about ten times the samples of one with two. So a block's count is its samples over its length.
Short blocks often draw no sample at all, and slow ones too many, so neighbours must correct each
other. There are two ways to do that, for two needs:

- A layout takes counts of edges, which must add up exactly. It hands `runs_by_size` to `repair`,
  which relies on the block map for every way in and out, and needs no decoder.
- A profile by lines takes counts of blocks only, mostly of code with no map, where the edges of
  jump tables and exceptions are missing. An exact balance would erase the blocks behind those, so
  `smoothed_runs` only draws each count towards its neighbours'.
"""

import numpy as np

from postlink.core.arrays import Array, Indices, Mask
from postlink.program.control_flow import Edges

# One sample stands for this much code, in instructions about as much as one branch stack covers.
_LENGTH_A_SAMPLE = 256
# What the blocks on one side say about a block weighs as much as this many of its instructions.
_NEIGHBOUR_WEIGHT = 32
_ROUNDS = 100


def runs_by_size(samples: Array, size: Array) -> Array:
    """From each block's own samples and bytes. It is rounded up, so a sampled block has run."""
    result: Array = -(-samples * _LENGTH_A_SAMPLE // np.maximum(size, 1))
    return result


def smoothed_runs(samples: Array, length: Array, edges: Edges, is_entry: Mask) -> Array:
    """From the samples and the number of instructions of each block, and of its neighbours."""
    source, target, _ = edges
    # Padding falls into the code after it, but nothing leads there and it draws no samples.
    live = np.isin(source, target) | is_entry[source] | (samples[source] > 0)
    estimate = _smooth(samples * _LENGTH_A_SAMPLE, length, source[live], target[live])
    result: Array = np.maximum(np.rint(estimate), samples > 0).astype(np.uint64)
    return result


def _smooth(executed: Array, length: Array, source: Indices, target: Indices) -> Array:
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
