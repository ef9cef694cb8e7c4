"""What the recordings say of one binary, at its link addresses."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, sum_by_key
from postlink.recordings.target import MappedFile

#: In place of an address that is not in the binary.
OUTSIDE = (1 << 64) - 1

ANOTHER_BINARY, BAD_RANGE = "another binary", "bad range"

_NO_ROWS = np.zeros(0, np.uint64)


class Traces(NamedTuple):
    """A taken branch, and the source of the next one, which is OUTSIDE if it is not known."""

    source: Addresses
    target: Addresses
    end: Addresses
    counts: Array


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
    has_call_stacks: bool = False
    #: How many times a recorded sample counts in all of the above, on average.
    mean_weight: float = 1


def summed(*columns: Array) -> list[Array]:
    """Columns of keys and then one of counts, with each key once and in order."""
    return sum_by_key(columns[:-1], columns[-1:])
