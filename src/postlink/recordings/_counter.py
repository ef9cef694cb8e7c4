"""Turns run-time samples into counts at link addresses."""

from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32s, U8s, U32s, U64s, U64sOut, u32, u64
from cython.cimports.postlink.recordings._locator import KERNEL_START, Locator
from cython.cimports.postlink.recordings._tally import Tally

from postlink.recordings import _mappings, counts, events
from postlink.recordings._mappings import Region

OUTSIDE = cython.declare(u64, counts.OUTSIDE)
NO_MAPPING = cython.declare(u32, Region.NO_MAPPING)
OWN = cython.declare(u32, Region.OWN)
NO_TARGET = cython.declare(u32, _mappings.NO_TARGET)
KERNEL = cython.declare(u32, Region.KERNEL)
IN_KERNEL = cython.declare(u32, events.IN_KERNEL)
FILTERED_BRANCHES = cython.declare(u32, events.FILTERED_BRANCHES)
# A target's tallies.
TRACES = cython.declare(u64, 0)
IPS = cython.declare(u64, 1)
ACCESSES = cython.declare(u64, 2)
TALLIES_A_TARGET = cython.declare(u64, 3)


@cython.final
@cython.cclass
class SampleCounter:
    """Counts the samples of one recording, given its `AddressSpaces`.

    What is kept for each target is indexed by its number, so index `NO_TARGET` is spare.
    """

    #: For each target, a `Tally` by source, target, and the source of the next branch.
    traces = cython.declare(list, visibility="readonly")
    #: The same by address.
    ips = cython.declare(list, visibility="readonly")
    #: The same by ip, address and the address's region.
    accesses = cython.declare(list, visibility="readonly")
    #: Where those three of each target are in memory, since a list cannot be read without the GIL.
    tally_addresses: U64s
    kernel_entries = cython.declare(U64sOut, visibility="readonly")
    #: The samples, and the ranges, that start in each cell: a region and a target.
    samples_by_cell = cython.declare(U64sOut, visibility="readonly")
    ranges_by_cell = cython.declare(U64sOut, visibility="readonly")
    #: The sum of the squared sizes of the target's bursts, which are samples of one time.
    #: The spare index is for all samples.
    burst_squares = cython.declare(U64sOut, visibility="readonly")
    burst_time: U64sOut
    burst_size: U64sOut
    branch_samples = cython.declare(u64, visibility="readonly")
    filtered_samples = cython.declare(u64, visibility="readonly")
    data_accesses = cython.declare(u64, visibility="readonly")
    zero_entries = cython.declare(u64, visibility="readonly")

    spaces: Any
    locator: Locator
    region_has_code: U8s
    #: For each target, the source of the last branch of the stack in hand that touched it.
    ends: U64sOut

    def __init__(self, spaces: Any) -> None:
        self.spaces, self.locator = spaces, Locator(spaces)
        width = self.locator.width
        self.traces = [Tally() for _ in range(width)]
        self.ips = [Tally() for _ in range(width)]
        self.accesses = [Tally() for _ in range(width)]
        tallies = zip(self.traces, self.ips, self.accesses, strict=True)
        self.tally_addresses = np.array(
            [id(each) for three in tallies for each in three], np.uint64
        )
        self.kernel_entries, self.ends = np.zeros((2, width), np.uint64)
        self.burst_squares, self.burst_time, self.burst_size = np.zeros((3, width), np.uint64)
        self.samples_by_cell, self.ranges_by_cell = np.zeros((2, 0), np.uint64)

    @cython.boundscheck(False)
    @cython.wraparound(False)
    def count(self, samples: events.Samples) -> None:
        self.add_new_cells()
        roots: I32s = self.locator.find_roots(samples)
        pids: U32s = samples.pid
        times: U64s = samples.time
        ips: U64s = samples.ip
        weights: U64s = samples.weight
        flags: U8s = samples.flags
        branch_counts: U32s = samples.branch_count
        sources: U64s = samples.source
        targets: U64s = samples.target
        access_counts: U32s = samples.access_count
        access_ips: U64s = samples.access_ip
        access_addresses: U64s = samples.access_address
        samples.check_lengths()

        branch: cython.Py_ssize_t = 0
        access: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        with cython.nogil:
            for i in range(len(pids)):
                self.locator.enter(pids[i], roots[2 * i], roots[2 * i + 1])
                weight: u64 = weights[i]
                depth: cython.Py_ssize_t = branch_counts[i]
                # A text may leave out the ip, which is then near the newest branch's target.
                ip: u64 = ips[i] if ips[i] or not depth else targets[branch]
                self.count_ip(ip, flags[i] & IN_KERNEL, weight)
                self.count_burst(NO_TARGET, times[i], weight)
                if self.locator.target != NO_TARGET:
                    self.count_burst(self.locator.target, times[i], weight)
                if depth and flags[i] & FILTERED_BRANCHES:
                    self.filtered_samples += weight
                elif depth:
                    self.count_stack(sources, targets, branch, branch + depth, weight)
                branch += depth
                for _ in range(access_counts[i]):
                    self.count_access(access_ips[access], access_addresses[access], weight)
                    access += 1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_new_cells(self) -> cython.int:
        regions = len(Region) + len(self.spaces.files)
        added = regions * self.locator.width - len(self.samples_by_cell)
        if added:
            zeros = np.zeros(added, np.uint64)
            self.samples_by_cell = np.concatenate([self.samples_by_cell, zeros])
            self.ranges_by_cell = np.concatenate([self.ranges_by_cell, zeros])
            has_code = [False] * len(Region) + [file.code_size > 0 for file in self.spaces.files]
            self.region_has_code = np.array(has_code, np.uint8)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(check=False)
    def tally(self, target: u32, kind: u64) -> cython.p_void:
        return cython.cast(cython.p_void, self.tally_addresses[TALLIES_A_TARGET * target + kind])

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(-1, check=False)
    def count_ip(self, ip: u64, in_kernel: cython.bint, weight: u64) -> cython.int:
        address: u64 = self.locator.locate(ip)
        if self.locator.target != NO_TARGET:
            cython.cast(Tally, self.tally(self.locator.target, IPS)).add(address, 0, 0, weight)
        region: u64 = self.locator.span.region
        if in_kernel and region == NO_MAPPING:
            region = KERNEL
        self.samples_by_cell[region * self.locator.width + self.locator.target] += weight
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(check=False)
    def count_burst(self, target: u32, time: u64, weight: u64) -> cython.void:
        if time != self.burst_time[target]:
            self.burst_time[target], self.burst_size[target] = time, 0
        # One more sample adds 2n + 1 to a square. A text's repeats count as bursts of their own.
        self.burst_squares[target] += weight * (2 * self.burst_size[target] + 1)
        self.burst_size[target] += weight

    @cython.cfunc
    @cython.nogil
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(-1, check=False)
    def count_stack(
        self,
        sources: U64s,
        targets: U64s,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        weight: u64,
    ) -> cython.int:
        """From each branch's target, the program ran straight to the next branch's source."""
        i: cython.Py_ssize_t
        for i in range(self.locator.width):
            self.ends[i] = OUTSIDE
        range_weight: u64 = 0  # No range follows the newest entry.
        i = start
        while i < stop:
            if self.locator.span.first and self.locator.span.first <= self.locator.span.last:
                after: cython.Py_ssize_t = self.count_run(
                    cython.address(sources[0]), cython.address(targets[0]), i, stop, weight
                )
                if after > i:
                    ranges: u64 = range_weight + (after - i - 1) * weight
                    self.ranges_by_cell[self.cell()] += ranges
                    i, range_weight = after, weight
                    if i == stop:
                        break
            if sources[i] == 0 and targets[i] == 0:
                self.zero_entries += weight
            else:
                self.count_branch(sources[i], targets[i], weight)
                self.ranges_by_cell[self.cell()] += range_weight
                range_weight = weight
            i += 1
        self.branch_samples += range_weight
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.exceptval(check=False)
    def cell(self) -> u64:
        return cython.cast(u64, self.locator.span.region) * self.locator.width + self.locator.target

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(-1, check=False)
    def count_run(
        self,
        sources: cython.pointer[cython.const[u64]],
        targets: cython.pointer[cython.const[u64]],
        i: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        weight: u64,
    ) -> cython.Py_ssize_t:
        """Count the branches from `i` on that stay within `span`, as most do. Give the next."""
        traces: cython.p_void = self.tally(self.locator.target, TRACES)
        first: u64 = self.locator.span.first
        size: u64 = self.locator.span.last - first
        bias: u64 = self.locator.bias
        end: u64 = self.ends[self.locator.target]
        if self.locator.target == NO_TARGET:
            while i < stop and sources[i] - first < size and targets[i] - first < size:
                i += 1
            return i
        while i < stop and sources[i] - first < size and targets[i] - first < size:
            cython.cast(Tally, traces).add(sources[i] - bias, targets[i] - bias, end, weight)
            end = sources[i] - bias
            i += 1
        self.ends[self.locator.target] = end
        return i

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(-1, check=False)
    def count_branch(self, run_time_source: u64, run_time_target: u64, weight: u64) -> cython.int:
        """A branch from one target to another counts in both, with its other end OUTSIDE."""
        source: u64 = self.locator.locate(run_time_source)
        left: u32 = self.locator.target
        from_kernel: cython.bint = (
            self.locator.span.region == KERNEL or run_time_source >= KERNEL_START
        )
        target: u64 = self.locator.locate(run_time_target)
        entered: u32 = self.locator.target
        if left not in (entered, NO_TARGET):
            cython.cast(Tally, self.tally(left, TRACES)).add(source, OUTSIDE, OUTSIDE, weight)
            self.ends[left] = source
        if entered != NO_TARGET:
            if left != entered:
                source = OUTSIDE
                if from_kernel and run_time_target < KERNEL_START:
                    self.kernel_entries[entered] += weight
            cython.cast(Tally, self.tally(entered, TRACES)).add(
                source, target, self.ends[entered], weight
            )
            self.ends[entered] = source
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.boundscheck(False)
    @cython.exceptval(-1, check=False)
    def count_access(self, ip: u64, address: u64, weight: u64) -> cython.int:
        self.data_accesses += weight
        link_ip: u64 = self.locator.locate(ip)
        reader: u32 = self.locator.target
        if reader != NO_TARGET:
            accesses: cython.p_void = self.tally(reader, ACCESSES)
            link_address: u64 = self.locator.locate(address)
            if self.locator.target == reader:
                cython.cast(Tally, accesses).add(link_ip, link_address, OWN, weight)
            # The heap's addresses would make the table grow with the recording.
            elif self.region_has_code[self.locator.span.region]:
                cython.cast(Tally, accesses).add(
                    link_ip, address - self.locator.span.bias, self.locator.span.region, weight
                )
        return 0
