"""Counted links between nodes: the edges inside functions, and the calls between them."""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, run_heads


class Edges(NamedTuple):
    source: Indices
    target: Indices
    counts: Array


class Calls(NamedTuple):
    """Tail calls too. The target is an entry node."""

    source: Indices
    target: Indices
    counts: Array
    site: Addresses


def merge_edges(*parts: Edges) -> Edges:
    """Each edge once, with the sum of its counts, in the order of source and target."""
    source, target, count = (np.concatenate(c).astype(np.int64) for c in zip(*parts, strict=True))
    order = np.argsort(source << 32 | target)
    source, target = source[order], target[order]
    heads = np.flatnonzero(run_heads(source, target))
    return Edges(source[heads], target[heads], np.add.reduceat(count[order], heads))


def signed(counts: Array) -> Array:
    """Sample counts as `int64`. No real count is near the cap, which keeps sums from wrapping."""
    result: Array = np.minimum(counts, 1 << 40).astype(np.int64)
    return result
