"""Turns run-time samples into counts at link addresses."""

from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import U8s, U32s, U32sOut, U64s, U64sOut, i32, u32, u64
from cython.cimports.postlink.recordings._mappings import MappingTrees, Span

from postlink.core.arrays import Array
from postlink.recordings import events
from postlink.recordings._mappings import Region

OUTSIDE = cython.declare(u64, (1 << 64) - 1)
NO_MAPPING = cython.declare(u32, Region.NO_MAPPING)
TARGET = cython.declare(u32, Region.TARGET)
KERNEL = cython.declare(u32, Region.KERNEL)
ANOTHER_PROCESS = cython.declare(u32, Region.ANOTHER_PROCESS)
IN_KERNEL = cython.declare(u32, events.IN_KERNEL)
FILTERED_BRANCHES = cython.declare(u32, events.FILTERED_BRANCHES)
SLOTS_A_ROW = cython.declare(u64, 4)
MOST_PENDING = cython.declare(cython.Py_ssize_t, 256)
# Odd numbers with well-mixed bits, one for each word of a key.
MIX_A = cython.declare(u64, 0x9E3779B97F4A7C15)
MIX_B = cython.declare(u64, 0xC2B2AE3D27D4EB4F)
MIX_C = cython.declare(u64, 0xD6E8FEB86659FD93)


@cython.final
@cython.cclass
class Tally:
    """A hash table that sums counts by a key of three words. A row is the key and its count.

    Rows lie side by side, so that they stay in the cache. Each slot has a row's number, or 0.
    """

    table: Any
    index: Any
    words: cython.pointer[u64]
    slots: cython.pointer[u32]
    mask: u64
    last_row: u64
    pending_rows: u64[256]
    pending_counts: u64[256]
    pending: cython.Py_ssize_t

    def __init__(self) -> None:
        self.table = np.zeros((128, 4), np.uint64)
        self.grow()

    def add_rows(self, rows: Array) -> None:
        words: U64s = np.ascontiguousarray(rows, np.uint64).reshape(-1)
        i: cython.Py_ssize_t
        for i in range(0, len(words), 4):
            self.add(words[i], words[i + 1], words[i + 2], words[i + 3])

    def rows(self) -> Array:
        self.settle()
        rows: Array = self.table[1 : self.last_row + 1]
        return rows

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def grow(self) -> cython.int:
        rows = self.rows()
        self.table = np.empty((2 * len(self.table), 4), np.uint64)
        self.index = np.zeros(SLOTS_A_ROW * len(self.table), np.uint32)
        words: U64sOut = self.table.reshape(-1)
        slots: U32sOut = self.index
        self.words, self.slots = cython.address(words[0]), cython.address(slots[0])
        self.mask, self.last_row = len(slots) - 1, 0
        self.add_rows(rows)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def add(self, a: u64, b: u64, c: u64, count: u64) -> cython.int:
        # Searches overlap better when no store to a row comes between them.
        row: u64 = self.find_row(a, b, c)
        self.pending_rows[self.pending], self.pending_counts[self.pending] = row, count
        self.pending += 1
        if self.pending == MOST_PENDING:
            self.settle()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def settle(self) -> cython.void:
        i: cython.Py_ssize_t
        for i in range(self.pending):
            self.words[4 * self.pending_rows[i] + 3] += self.pending_counts[i]
        self.pending = 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0, check=False)
    def find_row(self, a: u64, b: u64, c: u64) -> u64:
        """The number of a key's row, which is made if there is none."""
        slot: u64 = (a * MIX_A + b * MIX_B + c * MIX_C) >> 32 & self.mask
        row: cython.pointer[u64]
        while self.slots[slot]:
            row = self.words + 4 * cython.cast(u64, self.slots[slot])
            if (row[0] ^ a) | (row[1] ^ b) | (row[2] ^ c) == 0:
                return self.slots[slot]
            slot = slot + 1 & self.mask
        self.last_row += 1
        self.slots[slot] = self.last_row
        row = self.words + 4 * self.last_row
        row[0], row[1], row[2], row[3] = a, b, c, 0
        if SLOTS_A_ROW * (self.last_row + 1) > self.mask:
            self.grow()
        return self.last_row


@cython.final
@cython.cclass
class Counter:
    """Counts the samples of one recording, given its `AddressSpaces`."""

    #: By source, target, and the source of the next branch.
    traces = cython.declare(Tally, visibility="readonly")
    #: By address.
    ips = cython.declare(Tally, visibility="readonly")
    #: By ip, address and the address's region.
    accesses = cython.declare(Tally, visibility="readonly")
    branch_samples = cython.declare(u64, visibility="readonly")
    filtered_samples = cython.declare(u64, visibility="readonly")
    data_accesses = cython.declare(u64, visibility="readonly")
    zero_entries = cython.declare(u64, visibility="readonly")
    kernel_entries = cython.declare(u64, visibility="readonly")

    spaces: Any
    trees: MappingTrees
    samples_by_region: U64sOut
    ranges_by_region: U64sOut
    region_has_code: U8s
    # The sample in hand: its process, and the mappings of that and of the kernel.
    pid: u32
    root: i32
    kernel_root: i32
    #: The last answer of `locate`, which is usually the next one too.
    span: Span

    def __init__(self, spaces: Any) -> None:
        self.spaces, self.trees = spaces, spaces.trees
        self.traces, self.ips, self.accesses = Tally(), Tally(), Tally()
        self.samples_by_region = np.zeros(0, np.uint64)
        self.ranges_by_region = np.zeros(0, np.uint64)

    def by_region(self) -> tuple[list[int], list[int]]:
        """The samples, and the ranges, that start in each region."""
        return list(self.samples_by_region), list(self.ranges_by_region)

    def count(self, samples: events.Samples) -> None:
        self.follow_spaces()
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

        since: u64 = 1
        until: u64 = 0
        branch: cython.Py_ssize_t = 0
        access: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        for i in range(len(pids)):
            if pids[i] != self.pid or not since <= times[i] <= until:
                since, until = self.enter_process(pids[i], times[i])
            weight: u64 = weights[i]
            depth: cython.Py_ssize_t = branch_counts[i]
            # A text may leave out the ip, which is then near the newest branch's target.
            ip: u64 = ips[i] if ips[i] or not depth else targets[branch]
            self.count_ip(ip, flags[i] & IN_KERNEL, weight)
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
    def follow_spaces(self) -> cython.int:
        self.kernel_root = self.spaces.kernel_root
        added = len(Region) + len(self.spaces.files) - len(self.samples_by_region)
        if added:
            zeros = np.zeros(added, np.uint64)
            self.samples_by_region = np.concatenate([self.samples_by_region, zeros])
            self.ranges_by_region = np.concatenate([self.ranges_by_region, zeros])
            has_code = [region == Region.TARGET for region in Region]
            has_code += [file.code_size > 0 for file in self.spaces.files]
            self.region_has_code = np.array(has_code, np.uint8)
        return 0

    @cython.cfunc
    def enter_process(self, pid: u32, time: u64) -> tuple[u64, u64]:
        """Take up a process's mappings, and return the first and last time that they hold."""
        found = self.spaces.find(pid, time)
        self.pid = pid
        if found is None:
            self.span = Span(0, OUTSIDE, 0, ANOTHER_PROCESS, -1)
            return 0, OUTSIDE
        self.root = found[0]
        self.span = Span(1, 0, 0, NO_MAPPING, -1)
        return found[1], found[2]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def locate(self, address: u64) -> u64:
        """The link address, or OUTSIDE. It leaves the address's region in `span`."""
        if address < self.span.first or address > self.span.last:
            self.search(address)
        return address - self.span.bias if self.span.region == TARGET else OUTSIDE

    @cython.cfunc
    @cython.exceptval(check=False)
    def search(self, address: u64) -> cython.void:
        self.span = self.trees.find(self.root, address, self.pid)
        if self.span.region == NO_MAPPING:
            gap: Span = self.span
            self.span = self.trees.find(self.kernel_root, address, 0)
            # Only where the process has nothing does the kernel's mapping hold.
            self.span.first = max(self.span.first, gap.first)
            self.span.last = min(self.span.last, gap.last)
            if self.span.region == NO_MAPPING:
                self.span = Span(address, address, 0, KERNEL if address >> 63 else NO_MAPPING, -1)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def count_ip(self, ip: u64, in_kernel: cython.bint, weight: u64) -> cython.int:
        address: u64 = self.locate(ip)
        if self.span.region == TARGET:
            self.ips.add(address, 0, 0, weight)
        is_lost: cython.bint = in_kernel and self.span.region == NO_MAPPING
        self.samples_by_region[KERNEL if is_lost else self.span.region] += weight
        return 0

    @cython.cfunc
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
        if stop > len(sources) or stop > len(targets):
            raise IndexError("a branch stack ends past its columns")
        traces: Tally = self.traces
        end: u64 = OUTSIDE
        range_weight: u64 = 0  # No range follows the newest entry.
        own_ranges: u64 = 0
        first: u64 = self.span.first
        bias: u64 = self.span.bias
        size: u64 = self.span.last - first if self.span.region == TARGET and first else 0
        i: cython.Py_ssize_t
        for i in range(start, stop):
            # Most branches stay within the mapping of the binary that the last one was in.
            if sources[i] - first < size and targets[i] - first < size:
                traces.add(sources[i] - bias, targets[i] - bias, end, weight)
                end = sources[i] - bias
                own_ranges += range_weight
                range_weight = weight
                continue
            if sources[i] == 0 and targets[i] == 0:
                self.zero_entries += weight
                continue
            source: u64 = self.locate(sources[i])
            from_kernel: cython.bint = self.span.region == KERNEL
            target: u64 = self.locate(targets[i])
            self.ranges_by_region[self.span.region] += range_weight
            range_weight = weight
            if source != OUTSIDE or target != OUTSIDE:
                if from_kernel and not targets[i] >> 63:
                    self.kernel_entries += weight
                traces.add(source, target, end if target != OUTSIDE else OUTSIDE, weight)
                end = source
            if self.span.region == TARGET and self.span.first:
                first, bias = self.span.first, self.span.bias
                size = self.span.last - first
        self.ranges_by_region[TARGET] += own_ranges
        self.branch_samples += range_weight
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def count_access(self, ip: u64, address: u64, weight: u64) -> cython.int:
        self.data_accesses += weight
        link_ip: u64 = self.locate(ip)
        if link_ip != OUTSIDE:
            self.locate(address)
            # The heap's addresses would make the table grow with the recording.
            if self.region_has_code[self.span.region]:
                self.accesses.add(link_ip, address - self.span.bias, self.span.region, weight)
        return 0
