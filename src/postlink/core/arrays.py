"""Names for NumPy array types, and small array routines that several layers need."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Addresses: TypeAlias = NDArray[np.uint64]
#: Row numbers, where -1 stands for "none".
Indices: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Buffer: TypeAlias = bytes | bytearray | memoryview


def pick(values: Array, rows: Indices, default: int = 0) -> Array:
    """`values[rows]`, with `default` where a row is -1."""
    if len(values) == 0:
        return np.full(len(rows), default, values.dtype)
    picked: Array = values.take(rows)
    picked[rows < 0] = default
    return picked


def find_sorted(keys: Array, wanted: Array) -> Indices:
    """The first position of each wanted value in the ascending `keys`, or -1."""
    if len(keys) == 0:
        return np.full(len(wanted), -1, np.intp)
    rows = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[rows] == wanted, rows, -1)


def owners(counts: Array) -> Indices:
    """For consecutive groups of the given sizes, the group of each member: [2, 1] -> [0, 0, 1]."""
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts.astype(np.intp))


def group_starts(counts: Array) -> Indices:
    """Where consecutive groups of the given sizes begin, then their end: [2, 1] -> [0, 2, 3]."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def run_heads(*keys: Array) -> Mask:
    """Which rows differ from the row before in any key: the first of each run, in sorted rows."""
    heads = np.zeros(len(keys[0]), bool)
    heads[:1] = True
    for key in keys:
        heads[1:] |= key[1:] != key[:-1]
    return heads
