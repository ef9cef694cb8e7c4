"""Machine code as columns: where each instruction is, and where control goes after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from postlink.arch.flow import Flow
from postlink.core import limits
from postlink.core.arrays import Addresses, Array, Indices, Mask, owners, run_heads
from postlink.objfile.base import ObjectFile, Section

_BYTES_A_BATCH = 1 << 20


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
    #: Not 0 if a condition may skip the instruction: on Arm, one more than its code.
    condition: Array
    #: The instruction's bits and its `mapping_symbols.Encoding`. For x86, see `sweep_shapes`.
    word: Array
    encoding: Array

    def __len__(self) -> int:
        return len(self.address)

    @cached_property
    def owner(self) -> Indices:
        """The range that each row is in."""
        return owners(np.diff(self.first))

    def having(self, *flows: Flow) -> Mask:
        return np.array(np.logical_or.reduce([self.flow == int(flow) for flow in flows]))


def check_overlap(file: ObjectFile, sizes: Addresses) -> None:
    """Any number of functions may claim the same code, which would be decoded for each."""
    total = int(np.minimum(sizes, np.uint64(len(file.data))).sum())
    limits.check_expansion(total, "overlapping functions", len(file.data), file.name)


def iter_batches(sizes: Array) -> Iterator[slice]:
    """Consecutive ranges that are worth decoding at once, and take little memory then."""
    batches = np.cumsum(sizes) // _BYTES_A_BATCH
    return starmap(slice, pairwise([*np.flatnonzero(run_heads(batches)).tolist(), len(sizes)]))


def iter_runs(
    file: ObjectFile, starts: Addresses, sizes: Array
) -> Iterator[tuple[slice, Section, Array, Array]]:
    """Consecutive ranges that share a section, with their first and last offsets in it."""
    starts, sizes = np.asarray(starts, np.uint64), np.asarray(sizes, np.uint64)
    check_overlap(file, sizes)
    numbers = file.section_at(starts)
    for low, high in pairwise([*np.flatnonzero(run_heads(numbers)).tolist(), len(starts)]):
        if numbers[low] >= 0:
            section = file.sections[numbers[low]]
            stored = np.uint64(len(file.content(section)))
            begin = np.minimum(starts[low:high] - np.uint64(section.address), stored)
            end = begin + np.minimum(sizes[low:high], stored - begin)
            yield slice(low, high), section, begin.astype(np.int64), end.astype(np.int64)
