"""Machine code as columns: where each instruction is, and where control goes after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from postlink.arch.arm import decoding as arm
from postlink.arch.flow import Flow
from postlink.arch.x86_64 import _splitter as _x86
from postlink.arch.x86_64 import decoding as x86
from postlink.core import limits
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    group_starts,
    owners,
    run_heads,
    spread,
)
from postlink.core.errors import UnsupportedError
from postlink.objfile.base import Machine, ObjectFile, Section

__all__ = ["MACHINES", "Flow", "Instructions", "check_overlap", "decode"]

MACHINES = (Machine.X86_64, Machine.AARCH64, Machine.ARM)


@dataclass(frozen=True)
class Instructions:
    """One row an instruction, range after range in the order that they were asked for."""

    address: Addresses
    size: Array
    #: Values of `Flow`.
    flow: Array
    #: Where a direct call or jump goes; otherwise 0.
    target: Addresses
    #: Range `i` has the rows from `first[i]` up to `first[i + 1]`.
    first: Indices
    #: Not 0 if an Arm or Thumb condition may skip the instruction. See `arm.conditions`.
    condition: Array
    #: On Arm targets, each instruction's bits and its `arm.Encoding`. For x86, see `decode`.
    word: Array
    encoding: Array

    def __len__(self) -> int:
        return len(self.address)

    @cached_property
    def owner(self) -> Indices:
        """The range that each row is in."""
        return owners(np.diff(self.first))

    def having(self, *flows: Flow) -> Mask:
        return np.isin(np.arange(len(Flow)), flows)[self.flow]


def decode(
    file: ObjectFile, starts: Addresses, sizes: Array, shapes: dict[bytes, int] | None = None
) -> Instructions:
    """Sweep each range from its start. The last instruction may end past the range.

    A range is cut at the end of its section, and has no rows if its bytes are not in the file.
    On x86, `shapes` collects the distinct instructions and `word` numbers them; `target` then
    also has the addresses of RIP-relative operands.
    """
    if file.machine not in MACHINES:
        cause = f"cannot decode {file.machine_name} code, only x86-64, AArch64 and Arm"
        raise UnsupportedError(cause, file.name)
    starts, sizes = np.asarray(starts, np.uint64), np.asarray(sizes, np.uint64)
    check_overlap(file, sizes)
    if file.machine == Machine.X86_64:
        return _sweep_x86(file, starts, sizes, shapes)
    return _sweep_arm(file, starts, sizes)


def check_overlap(file: ObjectFile, sizes: Addresses) -> None:
    """Any number of functions may claim the same code, which would be decoded for each."""
    total = int(np.minimum(sizes, np.uint64(len(file.data))).sum())
    limits.check_expansion(total, "overlapping functions", len(file.data), file.name)


def _iter_runs(
    file: ObjectFile, starts: Addresses, sizes: Addresses
) -> Iterator[tuple[slice, Section, Array, Array]]:
    """Consecutive ranges that share a section, with their first and last offsets in it."""
    numbers = file.section_at(starts)
    for low, high in pairwise([*np.flatnonzero(run_heads(numbers)).tolist(), len(starts)]):
        if numbers[low] >= 0:
            section = file.sections[numbers[low]]
            stored = np.uint64(len(file.content(section)))
            begin = np.minimum(starts[low:high] - np.uint64(section.address), stored)
            end = begin + np.minimum(sizes[low:high], stored - begin)
            yield slice(low, high), section, begin.astype(np.int64), end.astype(np.int64)


def _sweep_x86(
    file: ObjectFile, starts: Addresses, sizes: Addresses, shapes: dict[bytes, int] | None
) -> Instructions:
    splitter = _x86.Splitter(x86.decode_one, shapes, min(int(sizes.sum()), len(file.data)) // 3)
    present = np.zeros(len(starts), bool)
    for rows, section, begin, end in _iter_runs(file, starts, sizes):
        spans = zip(begin.tolist(), end.tolist(), strict=True)
        splitter.add(file.cursor(section), section.address, spans)
        present[rows] = True
    counts = np.zeros(len(starts), np.int64)
    address, size, flow, target, word, counts[present] = splitter.finish()
    zeros = np.zeros(len(size), np.uint8)
    return Instructions(address, size, flow, target, group_starts(counts), zeros, word, zeros)


def _sweep_arm(file: ObjectFile, starts: Addresses, sizes: Addresses) -> Instructions:
    # Code is little-endian even where data is not.
    width = 4 if file.machine == Machine.AARCH64 else 2
    counts, pieces = np.zeros(len(starts), np.int64), [np.zeros(0, np.uint32)]
    for rows, section, begin, end in _iter_runs(file, starts, sizes):
        content = file.content(section)
        counts[rows] = np.minimum(end - begin + width - 1, len(content) - begin) // width
        if len(content) >= width:
            at_every_byte = np.ndarray((len(content) - width + 1,), f"<u{width}", content, 0, (1,))
            pieces.append(at_every_byte[spread(begin, counts[rows], width)])
    word, first = np.concatenate(pieces), group_starts(counts)
    address = spread(starts, counts, width)
    encoding = arm.encodings(file, address)
    size = np.full(len(word), 4, np.uint8)
    if width == 2:
        kept, word, size = _join_halfwords(word, encoding, first)
        address, encoding, first = address[kept], encoding[kept], group_starts(kept)[first]
    flow, target = arm.classify(address, word, encoding)
    flow[arm.links_by_hand(word, encoding) & (flow == Flow.INDIRECT_JUMP)] = Flow.INDIRECT_CALL
    condition = arm.conditions(word, encoding)
    flow[(condition > 0) & (flow == Flow.JUMP)] = Flow.CONDITIONAL_JUMP
    return Instructions(address, size, flow, target, first, condition, word, encoding)


def _join_halfwords(halves: Array, encoding: Array, first: Indices) -> tuple[Mask, Array, Array]:
    """Which halfwords start an instruction or a halfword of data; and its bits and size."""
    restarts = run_heads(encoding)
    restarts[first[first < len(halves)]] = True
    is_thumb, is_arm = encoding == arm.Encoding.THUMB, encoding == arm.Encoding.ARM
    starts, long = arm.thumb_starts(np.where(is_thumb, halves, is_arm * 0xFFFF), restarts)
    following = np.roll(halves, -1)
    joined = np.where(is_arm, following << 16 | halves, halves << 16 | following)
    return starts, np.where(long, joined, halves)[starts], np.where(long, 4, 2).astype("u1")[starts]
