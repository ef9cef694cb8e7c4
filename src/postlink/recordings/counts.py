"""What the recordings say of one binary, at its link addresses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import LARGEST_U64, Addresses, Array, Indices, Mask, distinct, sum_by_key
from postlink.recordings.target import MappedFile

#: In place of an address that is not in the binary.
OUTSIDE = LARGEST_U64

ANOTHER_BINARY, BAD_RANGE = "another binary", "bad range"

_NO_ROWS = np.zeros(0, np.uint64)


class Traces(NamedTuple):
    """A taken branch, and the source of the next one, which is OUTSIDE if it is not known."""

    source: Addresses
    target: Addresses
    end: Addresses
    counts: Array

    @property
    def is_range(self) -> Mask:
        """Whether the code from the target up to the next branch can have run."""
        result: Mask = (self.target <= self.end) & (self.end != OUTSIDE)
        return result

    def branches(self) -> "Branches":
        return Branches(*summed(self.source, self.target, self.counts))

    def ranges(self) -> "Ranges":
        kept = self.is_range
        return Ranges(*summed(self.target[kept], self.end[kept], self.counts[kept]))


class Branches(NamedTuple):
    """Taken branches. One end may be OUTSIDE."""

    source: Addresses
    target: Addresses
    counts: Array


class Ranges(NamedTuple):
    """The program ran straight from `start` up to and including the instruction at `end`."""

    start: Addresses
    end: Addresses
    counts: Array


class Ips(NamedTuple):
    address: Addresses
    counts: Array


class Accesses(NamedTuple):
    """The instruction at `ip` used the data at `address`."""

    ip: Addresses
    address: Addresses
    counts: Array


class Remainder(NamedTuple):
    samples: int
    ranges: int


class Bursts(NamedTuple):
    """`postlink record` takes many samples at one interrupt, and those are not independent."""

    samples: int = 0
    #: The sum of the squares of the samples that each burst has.
    squares: int = 0

    @property
    def effective(self) -> float:
        """Kish's effective sample size: how many bursts of equal size would be as good."""
        return self.samples**2 / max(self.squares, 1)

    def plus(self, other: "Bursts") -> "Bursts":
        return Bursts(self.samples + other.samples, self.squares + other.squares)

    def weighted(self, weight: int) -> "Bursts":
        return Bursts(self.samples * weight, self.squares * weight**2)


@dataclass(frozen=True)
class Counts:
    """Each group of columns has one row a key, in key order. `summed` makes it so."""

    ranges: Ranges
    branches: Branches
    #: Whether those two are estimates from timer samples, and not from branch records.
    inferred: bool = False

    # The rest is known only of counts that were read from recordings.
    traces: Traces = field(default=Traces(_NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS))
    ips: Ips = field(default=Ips(_NO_ROWS, _NO_ROWS))
    accesses: Accesses = field(default=Accesses(_NO_ROWS, _NO_ROWS, _NO_ROWS))
    #: Accesses to other files' data. `MappedFile.link_addresses` completes their addresses.
    foreign_accesses: dict[MappedFile, Accesses] = field(default_factory=dict)
    #: What is not in `ips` and `ranges`, by reason and, for another binary, by its path.
    remainders: dict[tuple[str, str], Remainder] = field(default_factory=dict)
    recordings: int = 0
    samples: int = 0
    branch_samples: int = 0
    data_accesses: int = 0
    #: How many times a recorded sample counts in all of the above, on average.
    mean_weight: float = 1
    #: How many of the recordings have call stacks.
    with_call_stacks: int = 0
    #: Of the samples in `ips`.
    bursts: Bursts = field(default=Bursts())

    @property
    def has_call_stacks(self) -> bool:
        return self.with_call_stacks > 0


class ByStack(NamedTuple):
    """Ranges, or branches, each with the call stack that it ran under."""

    #: A row of `StackCounts.stacks`.
    stack: Indices
    #: A range's start and end, or a branch's source and target.
    first: Array
    second: Array
    counts: Array


class StackCounts(NamedTuple):
    #: The addresses of calls, outermost first.
    stacks: list[tuple[int, ...]]
    ranges: ByStack
    branches: ByStack

    def regrouped(self, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> "StackCounts":
        """With each stack changed, and then those that are equal taken as one."""
        numbers: dict[tuple[int, ...], int] = {}
        renumbered = np.zeros(len(self.stacks), np.intp)
        for old in distinct(np.append(self.ranges.stack, self.branches.stack)).tolist():
            renumbered[old] = numbers.setdefault(change(self.stacks[old]), len(numbers))
        ranges, branches = (
            ByStack(*summed(renumbered[rows.stack], *rows[1:]))
            for rows in (self.ranges, self.branches)
        )
        return StackCounts(list(numbers), ranges, branches)

    def without_stacks(self) -> Counts:
        return Counts(Ranges(*summed(*self.ranges[1:])), Branches(*summed(*self.branches[1:])))


def summed(*columns: Array) -> list[Array]:
    """Columns of keys and then one of counts, with each key once and in order."""
    return sum_by_key(columns[:-1], columns[-1:])
