"""The columns of `Samples`, while a decoder fills them."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import u8, u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.recordings.events import Samples


class BatchBuilder:
    """Set a sample's branches and raise `branches` past them, add the rest, and end it."""

    def __init__(self, expected_branches: int) -> None:
        self.pid = Vector(np.uint32)
        self.time = Vector(np.uint64)
        self.ip = Vector(np.uint64)
        self.weight = Vector(np.uint64)
        self.flags = Vector(np.uint8)
        self.branch_count = Vector(np.uint32)
        self.source = Vector(np.uint64, expected_branches)
        self.target = Vector(np.uint64, expected_branches)
        self.access_count = Vector(np.uint32)
        self.access_ip = Vector(np.uint64)
        self.access_address = Vector(np.uint64)
        self.frame_count = Vector(np.uint32)
        self.frame = Vector(np.uint64)
        self.clear()

    def clear(self) -> None:
        """Start the next batch in the memory of the last, whose `Samples` are then void."""
        self.pid.length = self.time.length = self.ip.length = self.weight.length = 0
        self.flags.length = self.branch_count.length = self.source.length = self.target.length = 0
        self.access_count.length = self.access_ip.length = self.access_address.length = 0
        self.frame_count.length = self.frame.length = 0
        self.branches = self.first_branch = self.first_access = self.first_frame = 0

    def reserve_branches(self, count: cython.Py_ssize_t) -> cython.int:
        """Make room for this many more."""
        if self.branches + count > self.source.capacity:
            self.source.length = self.target.length = self.branches
            self.source.reserve(2 * (self.branches + count))
            self.target.reserve(2 * (self.branches + count))
        return 0

    def add_access(self, ip: u64, address: u64) -> cython.int:
        self.access_ip.push(ip)
        self.access_address.push(address)
        return 0

    def end_sample(self, pid: u32, time: u64, ip: u64, weight: u64, flags: u8) -> cython.int:
        self.pid.push(pid)
        self.time.push(time)
        self.ip.push(ip)
        self.weight.push(weight)
        self.flags.push(flags)
        self.branch_count.push(self.branches - self.first_branch)
        self.access_count.push(self.access_ip.length - self.first_access)
        self.frame_count.push(self.frame.length - self.first_frame)
        self.first_frame = self.frame.length
        self.first_branch = self.branches
        self.first_access = self.access_ip.length
        return 0

    def finish(self) -> Samples:
        self.source.length = self.target.length = self.branches
        return Samples(
            self.pid.finish(),
            self.time.finish(),
            self.ip.finish(),
            self.weight.finish(),
            self.flags.finish(),
            self.branch_count.finish(),
            self.source.finish(),
            self.target.finish(),
            self.access_count.finish(),
            self.access_ip.finish(),
            self.access_address.finish(),
            self.frame_count.finish(),
            self.frame.finish(),
        )
