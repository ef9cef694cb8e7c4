"""The counts of one recording for one binary, and the sum of several."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from postlink.core.arrays import Array
from postlink.core.errors import warn
from postlink.recordings._counter import Counter, Tally
from postlink.recordings._mappings import Region
from postlink.recordings.address_spaces import AddressSpaces
from postlink.recordings.formats import open_recording
from postlink.recordings.perf_text import SCRIPT_COMMAND
from postlink.recordings.target import MappedFile, Target

#: A `Region`, or another file.
Place = Region | MappedFile


class Total(Enum):
    RECORDINGS = auto()
    BRANCH_SAMPLES = auto()
    FILTERED_SAMPLES = auto()
    DATA_ACCESSES = auto()
    ZERO_ENTRIES = auto()
    KERNEL_ENTRIES = auto()
    # Numbers of recordings.
    WITH_CALL_STACKS = auto()
    #: Texts with call stacks, of which some start at no mapped address.
    WITH_UNPLACED_FRAMES = auto()
    WITH_SEVERAL_EVENTS = auto()
    HIDING_THE_KERNEL = auto()
    WITHOUT_MAPPINGS = auto()
    MAPPING_THE_TARGET = auto()


def _no_rows() -> Array:
    return np.zeros((0, 4), np.uint64)


@dataclass
class Tallies:
    """The arrays are rows of a `Tally`: three words of key and a count, in no particular order."""

    traces: Array = field(default_factory=_no_rows)
    ips: Array = field(default_factory=_no_rows)
    #: By where the data is.
    accesses: dict[Place, Array] = field(default_factory=dict)
    samples: collections.Counter[Place] = field(default_factory=collections.Counter)
    ranges: collections.Counter[Place] = field(default_factory=collections.Counter)
    totals: collections.Counter[Total] = field(default_factory=collections.Counter)
    #: For each other build of the binary, how many recordings were left out, and the first one.
    left_out: dict[bytes, tuple[int, str]] = field(default_factory=dict)
    #: The first `Recording.lack`, and the path of the recording that has it.
    lack: tuple[str, str] | None = None


def count_recording(target: Target, pid: int | None, path: str) -> Tallies:
    with open_recording(path, target) as recording:
        spaces = AddressSpaces(target, pid, recording.is_text)
        counter = Counter(spaces)
        is_first = True
        for changes, samples in recording.iter_batches():
            for change in changes:
                spaces.apply(change)
            if is_first and len(samples.ip):
                is_first = False
                if recording.is_text and not spaces.has_mappings:
                    spaces.assume_link_addresses()
            counter.count(samples)
    if spaces.other_builds and not spaces.maps_target:
        return Tallies(left_out={min(spaces.other_builds): (1, path)})
    if spaces.is_ambiguous:
        warn(
            f"{path}: another program ran at the binary's addresses, and the text does not say "
            f"whose each sample is; print it with: {SCRIPT_COMMAND}"
        )
    counts = _gather(counter, [*Region, *spaces.files])
    counts.totals[Total.WITH_CALL_STACKS] = int(recording.has_call_stacks)
    has_frames = recording.is_text and recording.has_call_stacks and spaces.has_mappings
    # A sample with a branch stack can do without its frames.
    needs_frames = has_frames and counter.branch_samples < counts.samples.total()
    is_unplaced = needs_frames and counts.samples[Region.NO_MAPPING] > 0
    counts.totals[Total.WITH_UNPLACED_FRAMES] = int(is_unplaced)
    counts.totals[Total.HIDING_THE_KERNEL] = int(spaces.hides_kernel)
    counts.lack = (recording.lack, path) if recording.lack else None
    counts.totals[Total.WITH_SEVERAL_EVENTS] = int(recording.has_several_events)
    counts.totals[Total.WITHOUT_MAPPINGS] = int(recording.is_text and not spaces.has_mappings)
    counts.totals[Total.MAPPING_THE_TARGET] = int(spaces.maps_target)
    return counts


def _gather(counter: Counter, places: list[Place]) -> Tallies:
    counts = Tallies(counter.traces.rows(), counter.ips.rows())
    for place, samples, ranges in zip(places, *counter.by_region(), strict=False):
        if samples or ranges:
            counts.samples[place], counts.ranges[place] = samples, ranges
    accesses = counter.accesses.rows()
    regions = accesses[:, 2].copy()
    accesses[:, 2] = 0
    for region in set(regions.tolist()):
        counts.accesses[places[region]] = accesses[regions == region]
    counts.totals.update(
        {
            Total.RECORDINGS: 1,
            Total.BRANCH_SAMPLES: counter.branch_samples,
            Total.FILTERED_SAMPLES: counter.filtered_samples,
            Total.DATA_ACCESSES: counter.data_accesses,
            Total.ZERO_ENTRIES: counter.zero_entries,
            Total.KERNEL_ENTRIES: counter.kernel_entries,
        }
    )
    return counts


def add_up(parts: Iterable[Tallies]) -> Tallies:
    result = Tallies()
    traces, ips = Tally(), Tally()
    accesses: dict[Place, Tally] = collections.defaultdict(Tally)
    for part in parts:
        traces.add_rows(part.traces)
        ips.add_rows(part.ips)
        for place, rows in part.accesses.items():
            accesses[place].add_rows(rows)
        result.samples.update(part.samples)
        result.ranges.update(part.ranges)
        result.totals.update(part.totals)
        result.lack = result.lack or part.lack
        for build_id, (count, path) in part.left_out.items():
            earlier, first_path = result.left_out.get(build_id, (0, path))
            result.left_out[build_id] = (earlier + count, first_path)
    result.traces, result.ips = traces.rows(), ips.rows()
    result.accesses = {place: tally.rows() for place, tally in accesses.items()}
    return result
