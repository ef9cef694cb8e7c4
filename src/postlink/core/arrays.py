"""Names for NumPy array types, and small array routines that several layers need."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Addresses: TypeAlias = NDArray[np.uint64]
#: Row numbers, where -1 stands for "none".
Indices: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Buffer: TypeAlias = bytes | bytearray | memoryview
#: Also the mask with which sums of Python's integers wrap as a machine's do.
LARGEST_U64 = 2**64 - 1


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


def find_rows(keys: Array, wanted: Array) -> Indices:
    """Like `find_sorted`, for keys in any order."""
    order = np.argsort(keys, kind="stable")
    return pick(order, find_sorted(keys[order], wanted), -1)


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


def distinct(values: Array) -> Array:
    """`np.unique` for integers. That hashes them, which is slower, and first imports `numpy.ma`."""
    ordered = np.sort(values)
    result: Array = ordered[run_heads(ordered)]
    return result


def at_every_byte(data: Buffer, dtype: str) -> Array:
    """A view with the number that starts at each byte, for as long as a whole one fits."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def join_records(parts: Sequence[Array]) -> Array:
    """`np.concatenate` for structured arrays, which that copies field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def spread(starts: Array, counts: Array, stride: int = 1) -> Array:
    """From each start, `count` values `stride` apart."""
    firsts = group_starts(counts)
    result: Array = np.repeat(starts - (firsts[:-1] * stride).astype(starts.dtype), counts)
    result += np.arange(0, firsts[-1] * stride, stride, dtype=starts.dtype)
    return result


def cover(low: Indices, high: Indices, counts: Array | int, length: int) -> Array:
    """For each of `length` places, the sum of the counts of the half-open spans that hold it."""
    steps = np.zeros(length + 1, np.uint64)
    amounts = np.asarray(counts, np.uint64)
    np.add.at(steps, low, amounts)
    np.subtract.at(steps, np.maximum(low, high), amounts)
    return np.cumsum(steps[:-1])


def cover_inclusive(places: Array, firsts: Array, lasts: Array, counts: Array | int) -> Array:
    """For each of the ascending places, the sum of the counts of the closed ranges that hold it."""
    low, high = places.searchsorted(firsts), places.searchsorted(lasts, "right")
    return cover(low, high, counts, len(places))


def totals(groups: Indices, counts: Array, length: int) -> Array:
    """The sum of the counts in each group. A group of -1 is left out."""
    sums = np.zeros(length + 1, np.int64)
    np.add.at(sums, groups, counts)
    return sums[:-1]


def sum_by_key(keys: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """The distinct keys in order, and then the sums of the values for each."""
    order = np.lexsort(keys[::-1])
    keys = [key[order] for key in keys]
    heads = np.flatnonzero(run_heads(*keys))
    return [*(key[heads] for key in keys), *(np.add.reduceat(v[order], heads) for v in values)]


def share(counts: Array, chosen: Mask) -> float:
    """The chosen counts as a fraction of all."""
    return float(counts[chosen].sum(dtype=float) / max(counts.sum(dtype=float), 1))
