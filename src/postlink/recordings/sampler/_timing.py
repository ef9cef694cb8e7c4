"""Estimates how long the CPU would take over a stretch, in the time of one simple instruction."""

import cython
import numpy as np
from cython.cimports.postlink.arch.x86_64.emulator.stretch import (
    RETURN_ADDRESS,
    ROW,
    SOURCE,
    TARGET,
)
from cython.cimports.postlink.core.native import GOLDEN_RATIO, U32sOut, U64s, u32, u64

from postlink.arch.x86_64.emulator._emulator import End, Stretch

# Fitted to the programs that benchmarks/bench_sampler.py lists as tuned on.
_MISSED_LINE = 80
#: Lines met in a run are mostly of fresh pages.
_STREAMED_LINE = 160
_MISPREDICTION = 52
#: With its return, and the trips through memory of what it passes and saves.
_CALL = 72
#: What a timer finds of it in user mode, since interrupts wait while the kernel is left.
_SYSTEM_CALL = 500

_TABLE_BITS = cython.declare(cython.int, 16)
#: Each branch shifts the history by so many bits, so that it holds about this many.
_HISTORY_SHIFT = cython.declare(cython.int, 5)
_HISTORY_LENGTH = cython.declare(cython.Py_ssize_t, 12)
#: What is the same of an address wherever its file is loaded.
_PAGE_OFFSET = cython.declare(u64, 0xFFF)


class CostModel:
    """Has a branch predictor, which expects the taken branch that last followed the same path."""

    def __init__(self) -> None:
        self._predictions = np.zeros(1 << _TABLE_BITS, np.uint32)

    def duration(self, stretch: Stretch) -> int:
        branches: U64s = stretch.branches.ravel()
        predictions: U32sOut = self._predictions
        history: u64 = 0
        calls: cython.Py_ssize_t = 0
        mispredictions: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        for row in range(len(branches) // ROW):
            source: u64 = branches[ROW * row + SOURCE] & _PAGE_OFFSET
            branch: u32 = source << 12 | branches[ROW * row + TARGET] & _PAGE_OFFSET
            if row >= _HISTORY_LENGTH:
                place: u64 = history * GOLDEN_RATIO >> 64 - _TABLE_BITS
                mispredictions += predictions[place] != branch
                predictions[place] = branch
            history = history << _HISTORY_SHIFT ^ branch * GOLDEN_RATIO >> 48
            calls += branches[ROW * row + RETURN_ADDRESS] != 0
        return int(
            stretch.instructions
            + stretch.missed_lines * _MISSED_LINE
            + stretch.streamed_lines * _STREAMED_LINE
            + mispredictions * _MISPREDICTION
            + calls * _CALL
            + (stretch.end is End.SYSTEM_CALL) * _SYSTEM_CALL
        )
