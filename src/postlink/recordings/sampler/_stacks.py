"""Packs one stack of a stretch as the last two fields of a perf.data sample."""

import cython
from cython.cimports.postlink.core.native import U64s, u64

from postlink.recordings import perf_layout as perf

PREDICTED = cython.declare(u64, perf.BRANCH_PREDICTED)
MAGIC = cython.declare(u64, int.from_bytes(perf.VTABLE_LOADS_MAGIC, "little"))
MOST_BRANCHES = cython.declare(cython.Py_ssize_t, 128)
MOST_LOADS = cython.declare(cython.Py_ssize_t, 256)


def pack_stack(
    branches: U64s,
    loads: U64s,
    start: cython.Py_ssize_t,
    end: cython.Py_ssize_t,
    file_bounds: U64s,
    code_bounds: U64s,
) -> bytes:
    """RAW and BRANCH_STACK for these rows of `branches`. The first two arrays come flattened.

    A load is taken to read a vtable if it finds a pointer to code in memory that a file backs.
    That includes the loads whose result is only compared, as after indirect-call promotion.
    """
    assert end - start <= MOST_BRANCHES
    words = cython.declare(u64[1024])
    size: cython.Py_ssize_t = 1
    row: cython.Py_ssize_t
    for row in range(_count_below(loads, 4, start), _count_below(loads, 4, end)):
        address: u64 = loads[4 * row + 2]
        is_slot = _is_within(file_bounds, address) and _is_within(code_bounds, loads[4 * row + 3])
        if is_slot and size < 2 * MOST_LOADS:
            words[size], words[size + 1] = loads[4 * row + 1], address
            size += 2
    words[0] = MAGIC << 32 | (8 * size - 4)
    words[size] = end - start
    size += 1
    for row in range(end - 1, start - 1, -1):
        words[size], words[size + 1] = branches[2 * row], branches[2 * row + 1]
        words[size + 2] = PREDICTED
        size += 3
    packed: bytes = cython.cast(cython.p_char, words)[: 8 * size]
    return packed


@cython.cfunc
def _is_within(bounds: U64s, address: u64) -> cython.bint:
    return _count_below(bounds, 1, address + 1) % 2


@cython.cfunc
def _count_below(rows: U64s, width: cython.Py_ssize_t, limit: u64) -> cython.Py_ssize_t:
    """How many of the ascending rows start with a value under `limit`."""
    low: cython.Py_ssize_t = 0
    high: cython.Py_ssize_t = len(rows) // width
    while low < high:
        middle: cython.Py_ssize_t = (low + high) // 2
        if rows[width * middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low
