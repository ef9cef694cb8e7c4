"""What every kind of recording is read into: batches of samples, and changes to address spaces."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeAlias

from postlink.core.arrays import Addresses, Array
from postlink.recordings.measures import Measure
from postlink.recordings.perf_layout import DATA_SUFFIX, DELETED_SUFFIX

#: In place of a pid, where a recording does not say which process a sample is from.
UNKNOWN_PID = 0xFFFFFFFE

# The bits of `Samples.flags`.
IN_KERNEL = 1
#: The branch stack holds only some kinds of branch, so its entries are not neighbours.
FILTERED_BRANCHES = 2


class Mapping(NamedTuple):
    time: int
    pid: int
    start: int
    size: int
    file_offset: int
    is_code: bool
    path: str
    build_id: bytes | None = None

    @property
    def file_path(self) -> str:
        """The path without the remarks that may follow it."""
        return self.path.removesuffix(DATA_SUFFIX).removesuffix(DELETED_SUFFIX)


class Fork(NamedTuple):
    """A new process, or if `pid` is `parent_pid` a new thread."""

    time: int
    pid: int
    tid: int
    parent_pid: int


class Exec(NamedTuple):
    time: int
    pid: int


Change: TypeAlias = Mapping | Fork | Exec


class Samples(NamedTuple):
    """A batch of samples in columns, with run-time addresses."""

    pid: Array
    #: Only its order against the times of changes has meaning.
    time: Array
    ip: Addresses
    #: How many times the sample counts.
    weight: Array
    flags: Array
    #: How many rows of `source` and `target` each sample has. Its newest branch comes first.
    branch_count: Array
    source: Addresses
    target: Addresses
    #: How many rows of `access_ip` and `access_address` each sample has.
    access_count: Array
    access_ip: Addresses
    access_address: Addresses
    #: How many rows of `frame` each sample has, innermost first. 0 unless they were asked for.
    frame_count: Array
    frame: Addresses

    def check_lengths(self) -> None:
        """For a loop that does not check each row."""
        lengths = [
            (len(self.pid), [self.time, self.ip, self.weight, self.flags]),
            (len(self.pid), [self.branch_count, self.access_count, self.frame_count]),
            (self.frame_count.sum(), [self.frame]),
            (self.branch_count.sum(), [self.source, self.target]),
            (self.access_count.sum(), [self.access_ip, self.access_address]),
        ]
        if any(len(column) < rows for rows, columns in lengths for column in columns):
            raise IndexError("a batch's samples end past its columns")


class Recording(Protocol):
    #: Text may lack pids, forks and mappings, which perf.data always has.
    is_text: bool
    #: Known once all batches have been read.
    has_several_events: bool

    @property
    def measure(self) -> Measure:
        """Known once all batches have been read."""
        ...

    @property
    def lack(self) -> str | None:
        """What would explain a result with no samples, and its cure. Known at the end."""
        ...

    @property
    def has_call_stacks(self) -> bool:
        """Known once all batches have been read."""
        ...

    def iter_batches(self, with_frames: bool = False) -> Iterator[tuple[list[Change], Samples]]:
        """Samples, each batch with any changes that it needs and that have not come yet.

        Changes come in time order. Samples need not. The next batch may reuse their columns.
        """
        ...
