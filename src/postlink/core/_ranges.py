"""The search loop of `RangeIndex`."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32sOut, U64s, i64, u64

from postlink.core.arrays import Indices


@cython.boundscheck(False)
@cython.wraparound(False)
def last_at_or_before(starts: U64s, addresses: U64s) -> Indices:
    """For each address, the last of the ascending `starts` that is not above it, or -1.

    A plain binary search misses the cache at most of its steps. A directory of equal slices of
    the address space first narrows it to a few neighbouring entries.
    """
    result = np.full(len(addresses), -1, np.int32)
    if len(starts) == 0:
        return result
    rows: I32sOut = result
    first: u64 = starts[0]
    span: u64 = starts[len(starts) - 1] - first
    wanted_slices: u64 = min(len(starts), len(addresses)) // 4 + 1
    shift: cython.int = 0
    while span >> shift > wanted_slices:
        shift += 1
    last_slice: u64 = span >> shift
    directory: I32sOut = _directory(starts, shift, last_slice + 1)

    i: cython.Py_ssize_t
    for i in range(len(addresses)):
        address: u64 = addresses[i]
        if address >= first:
            piece: u64 = min((address - first) >> shift, last_slice)
            rows[i] = _count_up_to(starts, address, directory[piece], directory[piece + 1]) - 1
    return result


@cython.cfunc
@cython.boundscheck(False)
@cython.wraparound(False)
def _directory(starts: U64s, shift: cython.int, slices: u64) -> I32sOut:
    """Entry n is how many starts lie before slice n."""
    directory: I32sOut = np.zeros(slices + 1, np.int32)
    piece: u64
    for piece in range(1, slices):
        low: i64 = directory[piece - 1]
        limit: u64 = starts[0] + (piece << shift) - 1
        step: i64 = 8
        while low + step < len(starts) and starts[low + step] <= limit:
            step *= 2
        directory[piece] = _count_up_to(starts, limit, low, min(low + step, len(starts)))
    directory[slices] = len(starts)
    return directory


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
@cython.boundscheck(False)
@cython.wraparound(False)
def _count_up_to(starts: U64s, address: u64, low: i64, high: i64) -> i64:
    while low < high:
        middle: i64 = (low + high) >> 1
        if starts[middle] <= address:
            low = middle + 1
        else:
            high = middle
    return low
