"""The search loop of `RangeIndex`."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32s, I32sOut, U64s, i64, prefetch, u64

from postlink.core.arrays import Indices

_LOOK_AHEAD = cython.declare(cython.Py_ssize_t, 12)
# With more starts a slice than this, a search for each slice is quicker than a pass over them all.
_SPARSE = cython.declare(cython.Py_ssize_t, 64)


@cython.boundscheck(False)
@cython.wraparound(False)
def find(starts: U64s, ends: U64s, farthest: I32s, addresses: U64s) -> Indices:
    """For each address, a range that holds it, or -1. `starts` ascend.

    `farthest` is empty if `ends` ascend too, and otherwise gives for each range the one up to it
    that ends last. A plain binary search misses the cache at most of its steps, so a directory of
    equal slices of the address space first narrows it to a few neighbouring entries.
    """
    result = np.full(len(addresses), -1, np.int32)
    if len(starts) == 0:
        return result
    rows: I32sOut = result
    first: u64 = starts[0]
    span: u64 = starts[len(starts) - 1] - first
    wanted_slices: u64 = min(len(starts), len(addresses)) + 1
    shift: cython.int = 0
    while span >> shift > wanted_slices:
        shift += 1
    last_slice: u64 = span >> shift
    directory: I32sOut = _directory(starts, shift, last_slice + 1)

    i: cython.Py_ssize_t
    with cython.nogil:
        for i in range(len(addresses)):
            soon: u64 = addresses[min(i + _LOOK_AHEAD, len(addresses) - 1)]
            row: i64 = directory[min((soon - first) >> shift, last_slice)]
            prefetch(cython.address(starts[row]))
            prefetch(cython.address(ends[row]))
            later: u64 = addresses[min(i + 2 * _LOOK_AHEAD, len(addresses) - 1)]
            prefetch(cython.address(directory[min((later - first) >> shift, last_slice)]))

            address: u64 = addresses[i]
            if address >= first:
                piece: u64 = min((address - first) >> shift, last_slice)
                row = _count_up_to(starts, address, directory[piece], directory[piece + 1]) - 1
                if address >= ends[row] and len(farthest):
                    row = farthest[row]
                rows[i] = row if address < ends[row] else -1
    return result


@cython.boundscheck(False)
@cython.wraparound(False)
def covered_bytes(starts: U64s, ends: U64s) -> int:
    total: u64 = 0
    reach: u64 = 0
    i: cython.Py_ssize_t
    for i in range(len(starts)):
        if ends[i] > reach:
            total += ends[i] - max(starts[i], reach)
            reach = ends[i]
    return int(total)


@cython.cfunc
@cython.boundscheck(False)
@cython.wraparound(False)
def _directory(starts: U64s, shift: cython.int, slices: u64) -> I32sOut:
    """Entry n is how many starts lie before slice n."""
    directory: I32sOut = np.zeros(slices + 1, np.int32)
    if slices <= len(starts) // _SPARSE:
        for few in range(1, slices):
            limit: u64 = starts[0] + (cython.cast(u64, few) << shift) - 1
            directory[few] = _count_up_to(starts, limit, 0, len(starts))
        directory[slices] = len(starts)
        return directory
    piece: u64
    i: cython.Py_ssize_t
    for i in range(len(starts)):
        directory[((starts[i] - starts[0]) >> shift) + 1] = i + 1
    for piece in range(slices):
        directory[piece + 1] = max(directory[piece], directory[piece + 1])
    return directory


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.boundscheck(False)
@cython.wraparound(False)
def _count_up_to(starts: U64s, address: u64, low: i64, high: i64) -> i64:
    while low < high:
        middle: i64 = (low + high) >> 1
        is_before: i64 = -cython.cast(i64, starts[middle] <= address)  # A mask, not a branch.
        low += (middle + 1 - low) & is_before
        high = middle + ((high - middle) & is_before)
    return low
