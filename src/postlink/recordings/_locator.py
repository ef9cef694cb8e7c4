"""Says which binary a run-time address is in, and where, for the process and time of a sample."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdint import UINT64_MAX
from cython.cimports.postlink.core.native import I32sOut, U32s, U64s, i32, u32, u64
from cython.cimports.postlink.recordings._locator import KERNEL_START
from cython.cimports.postlink.recordings._mappings import Span

from postlink.core.arrays import Array
from postlink.recordings import _mappings, events
from postlink.recordings._mappings import Region

NO_MAPPING = cython.declare(u32, Region.NO_MAPPING)
NO_TARGET = cython.declare(u32, _mappings.NO_TARGET)
KERNEL = cython.declare(u32, Region.KERNEL)
ANOTHER_PROCESS = cython.declare(u32, Region.ANOTHER_PROCESS)
#: In place of a root, for a process whose samples are not wanted.
UNWANTED = cython.declare(i32, -2)


class Locator:
    """Call `find_roots` for a batch, `enter` for each of its samples, and then `locate`."""

    def __init__(self, spaces: Any) -> None:
        """`spaces` is the recording's `AddressSpaces`."""
        self.spaces = spaces
        self.file_trees, self.target_trees = spaces.file_trees, spaces.target_trees
        self.width, self.targets_root = len(spaces.sought) + 1, UNWANTED

    def find_roots(self, samples: events.Samples) -> Array:
        """For each sample in turn, the roots of its process's files and targets at its time."""
        self.kernel_files_root, self.kernel_targets_root = self.spaces.kernel_roots
        self.files_root = UNWANTED - 1  # No sample has it, so the first forgets the last spans.
        pids: U32s = samples.pid
        times: U64s = samples.time
        result = np.empty(2 * len(pids), np.int32)
        roots: I32sOut = result
        since: u64 = 1
        until: u64 = 0
        i: cython.Py_ssize_t
        for i in range(len(pids)):
            if since <= times[i] <= until and pids[i] == pids[i - 1]:
                roots[2 * i], roots[2 * i + 1] = roots[2 * i - 2], roots[2 * i - 1]
            elif found := self.spaces.find(pids[i], times[i]):
                (roots[2 * i], roots[2 * i + 1]), since, until = found
            else:
                roots[2 * i], roots[2 * i + 1], since, until = UNWANTED, UNWANTED, 0, UINT64_MAX
        return result

    def enter(self, pid: u32, files_root: i32, targets_root: i32) -> cython.void:
        """Take up a process's mappings."""
        self.pid = pid
        if files_root == self.files_root and targets_root == self.targets_root:
            return
        self.files_root, self.targets_root, self.target = files_root, targets_root, NO_TARGET
        self.bias = 0
        self.span = self.earlier_span = Span(1, 0, 0, NO_MAPPING, -1)
        if files_root == UNWANTED:
            self.span = Span(0, UINT64_MAX, 0, ANOTHER_PROCESS, -1)

    def search(self, address: u64) -> cython.void:
        self.span = self.file_trees.find(self.files_root, address, self.pid)
        loaded: Span = self.target_trees.find(self.targets_root, address, self.pid)
        self.narrow(loaded.first, loaded.last)
        # Only where the process has nothing do the kernel's mappings hold.
        if self.span.region == NO_MAPPING:
            kernel: Span = self.file_trees.find(self.kernel_files_root, address, 0)
            self.narrow(kernel.first, kernel.last)
            self.narrow(address & KERNEL_START, address | KERNEL_START - 1)
            is_unnamed: cython.bint = kernel.region == NO_MAPPING and address >= KERNEL_START
            self.span.region = KERNEL if is_unnamed else kernel.region
            if loaded.region == NO_TARGET:
                loaded = self.target_trees.find(self.kernel_targets_root, address, 0)
                self.narrow(loaded.first, loaded.last)
        self.target = loaded.region
        self.bias = loaded.bias if self.target != NO_TARGET else self.span.bias

    def narrow(self, first: u64, last: u64) -> cython.void:
        self.span.first, self.span.last = max(self.span.first, first), min(self.span.last, last)
