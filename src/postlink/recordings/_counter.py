"""Turns run-time samples into counts at link addresses."""

import collections
from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import (
    I32s,
    I32sOut,
    U8s,
    U32s,
    U32sOut,
    U64s,
    U64sOut,
    i32,
    u32,
    u64,
)
from cython.cimports.postlink.recordings._mappings import MappingTrees, Span

from postlink.core.arrays import Array
from postlink.recordings import _mappings, events
from postlink.recordings._mappings import Region

OUTSIDE = cython.declare(u64, (1 << 64) - 1)
NO_MAPPING = cython.declare(u32, Region.NO_MAPPING)
OWN = cython.declare(u32, Region.OWN)
NO_TARGET = cython.declare(u32, _mappings.NO_TARGET)
KERNEL = cython.declare(u32, Region.KERNEL)
ANOTHER_PROCESS = cython.declare(u32, Region.ANOTHER_PROCESS)
#: The upper half of the address space is the kernel's.
KERNEL_START = cython.declare(u64, 1 << 63)
IN_KERNEL = cython.declare(u32, events.IN_KERNEL)
FILTERED_BRANCHES = cython.declare(u32, events.FILTERED_BRANCHES)
#: The binaries at both ends of a branch share a word of its key.
BINARY_BITS = cython.declare(u64, 32)
# A target's tallies.
TRACES = cython.declare(u64, 0)
IPS = cython.declare(u64, 1)
ACCESSES = cython.declare(u64, 2)
TALLIES_A_TARGET = cython.declare(u64, 3)
#: In place of a root, for a process whose samples are not wanted.
UNWANTED = cython.declare(i32, -2)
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

    def add_numbered(self, rows: Array, is_tree: bool) -> Array:
        """Like `add_rows`, but gives each row's number here, after a 0 for "no row".

        In a tree, a key's first word is the number of an earlier row.
        """
        words: U64s = np.ascontiguousarray(rows, np.uint64).reshape(-1)
        result = np.zeros(len(rows) + 1, np.uint32)
        numbers: U32sOut = result
        i: cython.Py_ssize_t
        for i in range(len(rows)):
            first: u64 = numbers[words[4 * i]] if is_tree else words[4 * i]
            numbers[i + 1] = self.find_row(first, words[4 * i + 1], words[4 * i + 2])
            self.add(first, words[4 * i + 1], words[4 * i + 2], words[4 * i + 3])
        return result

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
    @cython.nogil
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
    @cython.nogil
    @cython.exceptval(check=False)
    def settle(self) -> cython.void:
        i: cython.Py_ssize_t
        for i in range(self.pending):
            self.words[4 * self.pending_rows[i] + 3] += self.pending_counts[i]
        self.pending = 0

    @cython.cfunc
    @cython.nogil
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
            with cython.gil:
                self.grow()
        return self.last_row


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
    branch_samples = cython.declare(u64, visibility="readonly")
    filtered_samples = cython.declare(u64, visibility="readonly")
    data_accesses = cython.declare(u64, visibility="readonly")
    zero_entries = cython.declare(u64, visibility="readonly")
    # These stay empty unless `count_contexts` is called.
    frames: Tally
    stack_entries: Tally
    #: Most samples repeat, so each is counted by a 128-bit digest, and placed only the first time.
    repeats: Tally
    #: For each row of that: its frame's row, and its packed entries.
    distinct: list  # type: ignore[type-arg]
    digest_a: u64
    digest_b: u64

    spaces: Any
    file_trees: MappingTrees
    target_trees: MappingTrees
    #: The number of targets, with `NO_TARGET`.
    width: u32
    region_has_code: U8s
    # The sample in hand: its process, the trees of that, and the kernel's.
    pid: u32
    files_root: i32
    targets_root: i32
    kernel_files_root: i32
    kernel_targets_root: i32
    #: For each target, the source of the last branch of the stack in hand that touched it.
    ends: U64sOut
    # The last answer of `locate`, which is usually the next one too. All hold throughout `span`.
    span: Span
    target: u32
    link_bias: u64
    # The answer before it: a call into another file is soon followed by the return.
    earlier_span: Span
    earlier_target: u32
    earlier_link_bias: u64

    def __init__(self, spaces: Any) -> None:
        self.spaces = spaces
        self.file_trees, self.target_trees = spaces.file_trees, spaces.target_trees
        self.width = len(spaces.sought) + 1
        self.traces = [Tally() for _ in range(self.width)]
        self.ips = [Tally() for _ in range(self.width)]
        self.accesses = [Tally() for _ in range(self.width)]
        tallies = zip(self.traces, self.ips, self.accesses, strict=True)
        self.tally_addresses = np.array(
            [id(each) for three in tallies for each in three], np.uint64
        )
        self.kernel_entries, self.ends = np.zeros((2, self.width), np.uint64)
        self.samples_by_cell, self.ranges_by_cell = np.zeros((2, 0), np.uint64)
        self.frames, self.stack_entries, self.repeats = Tally(), Tally(), Tally()
        self.distinct = []

    @cython.boundscheck(False)
    @cython.wraparound(False)
    def count(self, samples: events.Samples) -> None:
        roots: I32s = self.find_roots(samples)
        pids: U32s = samples.pid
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
                self.enter(pids[i], roots[2 * i], roots[2 * i + 1])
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

    def count_contexts(self, samples: events.Samples) -> None:
        """Count each sample at its innermost frame, and its branch stack with that frame."""
        roots: I32s = self.find_roots(samples)
        pids: U32s = samples.pid
        ips: U64s = samples.ip
        weights: U64s = samples.weight
        flags: U8s = samples.flags
        branch_counts: U32s = samples.branch_count
        sources: U64s = samples.source
        targets: U64s = samples.target
        frame_counts: U32s = samples.frame_count
        frames: U64s = samples.frame
        stack: U32sOut = np.empty(samples.branch_count.max(initial=1), np.uint32)

        branch: cython.Py_ssize_t = 0
        frame: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        for i in range(len(pids)):
            self.enter(pids[i], roots[2 * i], roots[2 * i + 1])
            depth: cython.Py_ssize_t = branch_counts[i]
            height: cython.Py_ssize_t = frame_counts[i]
            if self.span.region != ANOTHER_PROCESS:
                ip: u64 = ips[i] if ips[i] or not depth else targets[branch]
                leaf: u64 = frames[frame] if height else ip
                kept: cython.Py_ssize_t = 0 if flags[i] & FILTERED_BRANCHES else depth
                self.start_digest(leaf, kept)
                for j in range(frame + 1, frame + height):
                    self.digest(frames[j], 0)
                for j in range(branch, branch + kept):
                    self.digest(sources[j], targets[j])
                self.repeats.add(self.digest_a, self.digest_b, height, weights[i])
                if self.repeats.last_row > len(self.distinct):
                    row: u64 = 0
                    for j in range(frame + height - 1, frame, -1):
                        row = self.find_frame(row, frames[j])
                    for j in range(kept):
                        stack[j] = self.find_entry(sources[branch + j], targets[branch + j]) - 1
                    start = cython.cast(cython.p_char, cython.address(stack[0]))
                    packed: bytes = start[: kept * cython.sizeof(u32)]
                    self.distinct.append((self.find_frame(row, leaf) - 1, packed))
            branch += depth
            frame += height

    def contexts(self) -> tuple[Array, Array, collections.Counter[tuple[int, bytes]]]:
        """The parts of `Contexts`, once `count_contexts` has seen all samples."""
        frames, counts = self.frames.rows(), self.repeats.rows()[:, 3]
        np.add.at(frames[:, 3], np.array([row for row, _ in self.distinct], np.intp), counts)
        stacks: collections.Counter[tuple[int, bytes]] = collections.Counter()
        for sample, count in zip(self.distinct, counts.tolist(), strict=True):
            if sample[1]:
                stacks[sample] = stacks.get(sample, 0) + count
        return frames, self.stack_entries.rows(), stacks

    @cython.cfunc
    @cython.exceptval(check=False)
    def start_digest(self, leaf: u64, depth: u64) -> cython.void:
        """The same addresses mean the same only under the same mappings."""
        self.digest_a, self.digest_b = MIX_B, MIX_C
        self.digest(self.files_root, self.targets_root)
        self.digest(self.kernel_files_root, self.kernel_targets_root)
        self.digest(leaf, depth << 32 | self.pid)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def digest(self, first: u64, second: u64) -> cython.void:
        a: u64 = (self.digest_a ^ first) * MIX_A
        b: u64 = (self.digest_b ^ second) * MIX_B
        self.digest_b = (a ^ a >> 32) + b
        self.digest_a = b ^ b >> 29

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def find_frame(self, caller: u64, address: u64) -> u64:
        placed: u64 = self.locate(address)
        return self.frames.find_row(caller, self.binary(), placed)

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def find_entry(self, source: u64, target: u64) -> u64:
        source = self.locate(source)
        source_binary: u64 = self.binary()
        target = self.locate(target)
        return self.stack_entries.find_row(
            source_binary << BINARY_BITS | self.binary(), source, target
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def binary(self) -> u64:
        """Where the last address was, as an index into the targets followed by the regions."""
        return (self.target if self.target != NO_TARGET else self.width + self.span.region) - 1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def follow_spaces(self) -> cython.int:
        self.kernel_files_root, self.kernel_targets_root = self.spaces.kernel_roots
        self.files_root = UNWANTED - 1  # No sample has it, so the first forgets the last spans.
        added = (len(Region) + len(self.spaces.files)) * self.width - len(self.samples_by_cell)
        if added:
            zeros = np.zeros(added, np.uint64)
            self.samples_by_cell = np.concatenate([self.samples_by_cell, zeros])
            self.ranges_by_cell = np.concatenate([self.ranges_by_cell, zeros])
            has_code = [False] * len(Region) + [file.code_size > 0 for file in self.spaces.files]
            self.region_has_code = np.array(has_code, np.uint8)
        return 0

    @cython.cfunc
    def find_roots(self, samples: events.Samples) -> Array:
        """For each sample in turn, the roots of its process's files and targets at its time."""
        self.follow_spaces()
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
                roots[2 * i], roots[2 * i + 1], since, until = UNWANTED, UNWANTED, 0, OUTSIDE
        return result

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.exceptval(check=False)
    def enter(self, pid: u32, files_root: i32, targets_root: i32) -> cython.void:
        """Take up a process's mappings."""
        self.pid = pid
        if files_root == self.files_root and targets_root == self.targets_root:
            return
        self.files_root, self.targets_root, self.target = files_root, targets_root, NO_TARGET
        self.span = self.earlier_span = Span(1, 0, 0, NO_MAPPING, -1)
        if files_root == UNWANTED:
            self.span = Span(0, OUTSIDE, 0, ANOTHER_PROCESS, -1)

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
    @cython.exceptval(check=False)
    def locate(self, address: u64) -> u64:
        """The link address, if this leaves a `target`. Otherwise the address within its region."""
        if address < self.span.first or address > self.span.last:
            self.span, self.earlier_span = self.earlier_span, self.span
            self.target, self.earlier_target = self.earlier_target, self.target
            self.link_bias, self.earlier_link_bias = self.earlier_link_bias, self.link_bias
            if address < self.span.first or address > self.span.last:
                self.search(address)
        return address - (self.link_bias if self.target != NO_TARGET else self.span.bias)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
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
        self.target, self.link_bias = loaded.region, loaded.bias

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.exceptval(check=False)
    def narrow(self, first: u64, last: u64) -> cython.void:
        self.span.first, self.span.last = max(self.span.first, first), min(self.span.last, last)

    @cython.cfunc
    @cython.nogil
    @cython.inline
    @cython.boundscheck(False)
    @cython.wraparound(False)
    @cython.initializedcheck(False)
    @cython.exceptval(-1, check=False)
    def count_ip(self, ip: u64, in_kernel: cython.bint, weight: u64) -> cython.int:
        address: u64 = self.locate(ip)
        if self.target != NO_TARGET:
            cython.cast(Tally, self.tally(self.target, IPS)).add(address, 0, 0, weight)
        region: u64 = KERNEL if in_kernel and self.span.region == NO_MAPPING else self.span.region
        self.samples_by_cell[region * self.width + self.target] += weight
        return 0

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
        for i in range(self.width):
            self.ends[i] = OUTSIDE
        range_weight: u64 = 0  # No range follows the newest entry.
        i = start
        while i < stop:
            if self.span.first and self.span.first <= self.span.last:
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
        return cython.cast(u64, self.span.region) * self.width + self.target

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
        traces: cython.p_void = self.tally(self.target, TRACES)
        first: u64 = self.span.first
        size: u64 = self.span.last - first
        bias: u64 = self.link_bias
        end: u64 = self.ends[self.target]
        if self.target == NO_TARGET:
            while i < stop and sources[i] - first < size and targets[i] - first < size:
                i += 1
            return i
        while i < stop and sources[i] - first < size and targets[i] - first < size:
            cython.cast(Tally, traces).add(sources[i] - bias, targets[i] - bias, end, weight)
            end = sources[i] - bias
            i += 1
        self.ends[self.target] = end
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
        source: u64 = self.locate(run_time_source)
        left: u32 = self.target
        from_kernel: cython.bint = self.span.region == KERNEL or run_time_source >= KERNEL_START
        target: u64 = self.locate(run_time_target)
        entered: u32 = self.target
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
        link_ip: u64 = self.locate(ip)
        reader: u32 = self.target
        if reader != NO_TARGET:
            accesses: cython.p_void = self.tally(reader, ACCESSES)
            link_address: u64 = self.locate(address)
            if self.target == reader:
                cython.cast(Tally, accesses).add(link_ip, link_address, OWN, weight)
            # The heap's addresses would make the table grow with the recording.
            elif self.region_has_code[self.span.region]:
                cython.cast(Tally, accesses).add(
                    link_ip, address - self.span.bias, self.span.region, weight
                )
        return 0
