"""Counts samples by their call stacks and whole branch stacks."""

import collections
from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import I32s, U8s, U32s, U32sOut, U64s, u32, u64
from cython.cimports.postlink.recordings._locator import Locator
from cython.cimports.postlink.recordings._tally import Tally, mixed

from postlink.core.arrays import Array
from postlink.recordings import _mappings, events
from postlink.recordings._mappings import Region

NO_TARGET = cython.declare(u32, _mappings.NO_TARGET)
ANOTHER_PROCESS = cython.declare(u32, Region.ANOTHER_PROCESS)
FILTERED_BRANCHES = cython.declare(u32, events.FILTERED_BRANCHES)
#: The binaries at both ends of a branch share a word of its key.
BINARY_BITS = cython.declare(u64, 32)


@cython.final
@cython.cclass
class ContextCounter:
    """Counts each sample at its innermost frame, and its branch stack with that frame."""

    locator: Locator
    frames: Tally
    stack_entries: Tally
    #: Most samples repeat, so each is counted by a 128-bit digest, and placed only the first time.
    repeats: Tally
    #: For each row of that: its frame's row, and its packed entries.
    distinct: list  # type: ignore[type-arg]

    def __init__(self, spaces: Any) -> None:
        self.locator = Locator(spaces)
        self.frames, self.stack_entries, self.repeats = Tally(), Tally(), Tally()
        self.distinct = []

    @cython.boundscheck(False)
    @cython.wraparound(False)
    def count(self, samples: events.Samples) -> None:
        roots: I32s = self.locator.find_roots(samples)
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
        samples.check_lengths()

        digest = cython.declare(u64[2])
        branch: cython.Py_ssize_t = 0
        frame: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        j: cython.Py_ssize_t
        for i in range(len(pids)):
            self.locator.enter(pids[i], roots[2 * i], roots[2 * i + 1])
            depth: cython.Py_ssize_t = branch_counts[i]
            height: cython.Py_ssize_t = frame_counts[i]
            if self.locator.span.region != ANOTHER_PROCESS:
                ip: u64 = ips[i] if ips[i] or not depth else targets[branch]
                leaf: u64 = frames[frame] if height else ip
                kept: cython.Py_ssize_t = 0 if flags[i] & FILTERED_BRANCHES else depth
                self.start_digest(digest, leaf, kept)
                for j in range(frame + 1, frame + height):
                    _stir(digest, frames[j], 0)
                for j in range(branch, branch + kept):
                    _stir(digest, sources[j], targets[j])
                self.repeats.add(digest[0], digest[1], height, weights[i])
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
        """The parts of `Contexts`, once `count` has seen all samples."""
        frames, counts = self.frames.rows(), self.repeats.rows()[:, -1]
        np.add.at(frames[:, -1], np.array([row for row, _ in self.distinct], np.intp), counts)
        stacks: collections.Counter[tuple[int, bytes]] = collections.Counter()
        for sample, count in zip(self.distinct, counts.tolist(), strict=True):
            if sample[1]:
                stacks[sample] = stacks.get(sample, 0) + count
        return frames, self.stack_entries.rows(), stacks

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def start_digest(self, digest: cython.pointer[u64], leaf: u64, depth: u64) -> cython.void:
        """The same addresses mean the same only under the same mappings."""
        at = self.locator
        digest[0], digest[1] = mixed(0, 1, 0), mixed(0, 0, 1)
        _stir(digest, at.files_root, at.targets_root)
        _stir(digest, at.kernel_files_root, at.kernel_targets_root)
        _stir(digest, leaf, depth << 32 | at.pid)

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def find_frame(self, caller: u64, address: u64) -> u64:
        placed: u64 = self.locator.locate(address)
        return self.frames.find_row(caller, self.binary(), placed)

    @cython.cfunc
    @cython.exceptval(0, check=False)
    def find_entry(self, source: u64, target: u64) -> u64:
        source = self.locator.locate(source)
        source_binary: u64 = self.binary()
        target = self.locator.locate(target)
        return self.stack_entries.find_row(
            source_binary << BINARY_BITS | self.binary(), source, target
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def binary(self) -> u64:
        """Where the last address was, as an index into the targets followed by the regions."""
        at = self.locator
        return (at.target if at.target != NO_TARGET else at.width + at.span.region) - 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _stir(digest: cython.pointer[u64], first: u64, second: u64) -> cython.void:
    a: u64 = mixed(digest[0] ^ first, 0, 0)
    b: u64 = mixed(0, digest[1] ^ second, 0)
    digest[0], digest[1] = b ^ b >> 29, (a ^ a >> 32) + b
