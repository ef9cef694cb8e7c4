"""Cuts stacks out of a stretch, and packs them as perf.data's sample records."""

from typing import Any

import cython
from cython.cimports.postlink.arch.x86_64.emulator import stretch as column
from cython.cimports.postlink.arch.x86_64.emulator.stretch import ROW
from cython.cimports.postlink.core.native import U64s, u64

from postlink.recordings import perf_layout as perf

#: Branches in a stack, as in recent hardware.
DEPTH = 32
FIELDS = (
    perf.SampleField.IP
    | perf.SampleField.TID
    | perf.SampleField.TIME
    | perf.SampleField.PERIOD
    | perf.SampleField.RAW
    | perf.SampleField.BRANCH_STACK
)

HEADER = cython.declare(u64, perf.Record.SAMPLE | perf.MISC_USER << 32)
PREDICTED = cython.declare(u64, perf.BRANCH_PREDICTED)
MAGIC = cython.declare(u64, int.from_bytes(perf.VTABLE_LOADS_MAGIC, "little"))
USER_FRAMES = cython.declare(u64, perf.CONTEXT_USER)
#: The words of a record before its call chain: header, ip, pid and tid, time, period.
FIXED_WORDS = cython.declare(cython.Py_ssize_t, 5)
MOST_LOAD_WORDS = cython.declare(cython.Py_ssize_t, 506)
MOST_CALLERS = cython.declare(cython.Py_ssize_t, 1000)


def pack_samples(
    stretch: Any,
    callers: list[tuple[int, int]] | None,
    phase: cython.double,
    spacing: cython.double,
    process: Any,
    tid: u64,
    time: u64,
    period: u64,
) -> list[bytes]:
    """A record for each stack. One ends every `spacing` branches, the first at `phase` of that.

    A load is taken to read a vtable if it finds a pointer to code in a program's own data. That
    includes the loads whose result is only compared, as after indirect-call promotion.

    `callers` are those at the start of the stretch, as `StackUnwinder` gives them, and are used up.
    """
    branches: U64s = stretch.branches.ravel()
    loads: U64s = stretch.loads.ravel()
    file_bounds: U64s = process.file_bounds
    code_bounds: U64s = process.code_bounds
    count: cython.Py_ssize_t = len(branches) // ROW
    depth: cython.Py_ssize_t = DEPTH
    words = cython.declare(u64[2048])
    words[2], words[3], words[4] = tid << 32 | process.pid, time, period

    records: list[bytes] = []
    row: cython.Py_ssize_t
    followed: cython.Py_ssize_t = 0
    # Stacks may hang over either end, or the branches near the ends would be rarer.
    position: cython.double = 1 + phase * spacing
    while count and position < count + depth:
        end: cython.Py_ssize_t = cython.cast(cython.Py_ssize_t, position)
        start: cython.Py_ssize_t = max(end - depth, 0)
        end = min(end, count)
        position += spacing

        size: cython.Py_ssize_t = FIXED_WORDS
        words[1] = branches[ROW * (end - 1) + column.TARGET]
        if callers is not None:
            _follow_calls(callers, branches, followed, end)
            followed = end
            shown: cython.Py_ssize_t = min(len(callers), MOST_CALLERS)
            words[size], words[size + 1], words[size + 2] = 2 + shown, USER_FRAMES, words[1]
            for row in range(shown):
                words[size + 3 + row] = callers[-1 - row][1]
            size += 3 + shown
        raw: cython.Py_ssize_t = size
        size += 1
        for row in range(_count_below(loads, ROW, start), _count_below(loads, ROW, end)):
            address: u64 = loads[ROW * row + column.ADDRESS]
            value: u64 = loads[ROW * row + column.VALUE]
            is_slot = _is_within(file_bounds, address) and _is_within(code_bounds, value)
            if is_slot and size - raw <= MOST_LOAD_WORDS:
                words[size], words[size + 1] = loads[ROW * row + column.INSTRUCTION], address
                size += 2
        words[raw] = MAGIC << 32 | (8 * (size - raw) - 4)
        words[size] = end - start
        size += 1
        for row in range(end - 1, start - 1, -1):
            words[size] = branches[ROW * row + column.SOURCE]
            words[size + 1] = branches[ROW * row + column.TARGET]
            words[size + 2] = PREDICTED
            size += 3
        words[0] = HEADER | cython.cast(u64, 8 * size) << 48
        records.append(cython.cast(cython.p_char, words)[: 8 * size])
    return records


@cython.cfunc
def _follow_calls(
    callers: list[tuple[int, int]], branches: U64s, start: cython.Py_ssize_t, end: cython.Py_ssize_t
) -> cython.int:
    """A frame is over once the stack pointer has passed it, as also after a `longjmp` or throw."""
    row: cython.Py_ssize_t
    for row in range(start, end):
        pointer: u64 = branches[ROW * row + column.STACK_POINTER]
        return_address: u64 = branches[ROW * row + column.RETURN_ADDRESS]
        while callers and cython.cast(u64, callers[-1][0]) < pointer + (return_address != 0):
            callers.pop()
        if return_address:
            callers.append((pointer, return_address))
    return 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_within(bounds: U64s, address: u64) -> cython.bint:
    return _count_below(bounds, 1, address + 1) % 2


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
@cython.boundscheck(False)
@cython.wraparound(False)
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
