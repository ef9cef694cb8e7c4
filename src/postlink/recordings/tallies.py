"""The running sums of a pass: those of one recording, and those of several added up."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from postlink.core.arrays import Array
from postlink.core.errors import UsageError, warn
from postlink.recordings._context_counter import ContextCounter
from postlink.recordings._counter import SampleCounter
from postlink.recordings._mappings import NO_TARGET, Region
from postlink.recordings._tally import Tally
from postlink.recordings.address_spaces import AddressSpaces, Sought
from postlink.recordings.contexts import Contexts, ContextSum
from postlink.recordings.counts import Bursts
from postlink.recordings.events import FILTERED_BRANCHES, Recording
from postlink.recordings.formats import open_recording
from postlink.recordings.measures import Measure, combined
from postlink.recordings.perf_text import SCRIPT_COMMAND, STACKS_SCRIPT_COMMAND
from postlink.recordings.target import MappedFile, Target

#: Where an address is, as one binary sees it.
Where = Region | MappedFile
#: Whether to count calling contexts. True counts the samples that have no call stack too.
#: So does "any", but without a warning, and without their branch stacks.
WithContexts = bool | Literal["if recorded", "any"]
#: The share of samples that may be in libraries whose mappings a text for one binary omits.
_MOST_UNPLACED = 0.9


class Statistic(Enum):
    RECORDINGS = auto()
    BRANCH_SAMPLES = auto()
    FILTERED_SAMPLES = auto()
    DATA_ACCESSES = auto()
    ZERO_ENTRIES = auto()
    KERNEL_ENTRIES = auto()
    #: The samples that were not recorded, but stand for the weight of those that were.
    ADDED_BY_WEIGHTS = auto()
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


class LeftOut(NamedTuple):
    recordings: int
    #: The first of them, and where the other build was in that.
    path: str
    mapped_path: str


@dataclass
class Tallies:
    """Those of one binary. Arrays are rows of a `Tally`: three words of key, and a count."""

    traces: Array = field(default_factory=_no_rows)
    ips: Array = field(default_factory=_no_rows)
    #: By where the data is.
    accesses: dict[Where, Array] = field(default_factory=dict)
    samples: collections.Counter[Where] = field(default_factory=collections.Counter)
    ranges: collections.Counter[Where] = field(default_factory=collections.Counter)
    totals: collections.Counter[Statistic] = field(default_factory=collections.Counter)
    bursts: Bursts = field(default=Bursts())
    #: By the build id of each other build of the binary.
    left_out: dict[bytes, LeftOut] = field(default_factory=dict)
    #: The first `Recording.lack`, and the path of the recording that has it.
    lack: tuple[str, str] | None = None


class Sums(NamedTuple):
    by_target: list[Tallies]
    contexts: Contexts | None = None
    measure: Measure = "unknown"
    has_branch_stacks: bool = False
    #: Of all samples.
    bursts: Bursts = Bursts()


def count_recording(
    targets: Sequence[Target], pid: int | None, with_contexts: WithContexts, path: str
) -> Sums:
    is_alone = len(targets) == 1
    with open_recording(path, targets[0] if is_alone else None) as recording:
        spaces = AddressSpaces(targets, pid, recording.is_text)
        counter, by_context = SampleCounter(spaces), ContextCounter(spaces)
        is_first = True
        for changes, samples in recording.iter_batches(bool(with_contexts)):
            for change in changes:
                spaces.apply(change)
            wants_contexts = with_contexts is True or len(samples.frame) > 0
            if is_first and len(samples.ip):
                is_first = False
                if recording.is_text and not spaces.has_mappings:
                    if not is_alone:
                        return _count_one_by_one(targets, pid, wants_contexts, path)
                    spaces.assume_link_addresses()
            counter.count(samples)
            if wants_contexts:
                by_context.count(samples)
            elif with_contexts == "any":
                by_context.count(samples._replace(flags=samples.flags | FILTERED_BRANCHES))
    by_target = [_gather(counter, spaces, each, recording, path) for each in spaces.sought]
    if spaces.is_ambiguous and not all(tallies.left_out for tallies in by_target):
        warn(
            f"{path}: another program ran at the binary's addresses, and the text does not say "
            f"whose each sample is; print it with: {SCRIPT_COMMAND}"
        )
    bursts = Bursts(int(np.sum(counter.samples_by_cell)), counter.burst_squares[NO_TARGET])
    sums = Sums(by_target, None, recording.measure, counter.branch_samples > 0, bursts)
    if not with_contexts or (with_contexts == "if recorded" and not recording.has_call_stacks):
        return sums
    contexts = Contexts([*targets, *Region, *spaces.files], *by_context.contexts())
    if with_contexts is True or recording.has_call_stacks:
        _check_frames(contexts, recording, path, 0 if with_contexts is True else _MOST_UNPLACED)
    return sums._replace(contexts=contexts)


def _count_one_by_one(
    targets: Sequence[Target], pid: int | None, with_contexts: bool, path: str
) -> Sums:
    """A text with no mappings has no address space that the binaries could share."""
    if with_contexts or not targets or not Path(path).is_file():
        cause = "the text shows no mappings, to tell binaries apart by; print it with"
        raise UsageError(f"{cause}: {STACKS_SCRIPT_COMMAND}", path)
    parts = [count_recording([each], pid, False, path) for each in targets]
    return parts[0]._replace(by_target=[part.by_target[0] for part in parts])


def _check_frames(contexts: Contexts, recording: Recording, path: str, allowed: float) -> None:
    trie, nowhere = contexts.trie, contexts.binaries.index(Region.NO_MAPPING)
    printing = f"print it with: {STACKS_SCRIPT_COMMAND}"
    if not recording.has_call_stacks:
        cure = f"record with -g, and {printing}" if recording.is_text else "record with -g"
        warn(f"{path}: it has no call stacks, so its samples have no callers; {cure}")
    elif (
        recording.is_text
        and trie.counts[trie.binary == nowhere].sum() > allowed * trie.counts.sum()
    ):
        warn(f"{path}: some of its frames are at no mapped address; {printing}")


def _gather(
    counter: SampleCounter, spaces: AddressSpaces, sought: Sought, recording: Recording, path: str
) -> Tallies:
    if sought.other_builds and not sought.is_mapped:
        build_id, mapped_path = min(sought.other_builds.items())
        return Tallies(left_out={build_id: LeftOut(1, path, mapped_path)})
    number = sought.number
    regions: list[Where] = [*Region, *spaces.files]
    tallies = Tallies(counter.traces[number].rows(), counter.ips[number].rows())
    cells = np.array([counter.samples_by_cell, counter.ranges_by_cell])
    cells = cells.reshape(2, -1, len(spaces.sought) + 1)
    by_region = cells.sum(axis=2) - cells[:, :, number]
    by_region[:, Region.OWN : Region.OWN + 1] = cells[:, :, number].sum(axis=1, keepdims=True)
    if not sought.target.is_in_kernel:  # To a program, the modules are a part of the kernel.
        modules = [region for region in spaces.modules if region < by_region.shape[1]]
        by_region[:, Region.KERNEL : Region.KERNEL + 1] += by_region[:, modules].sum(1)[:, None]
        by_region[:, modules] = 0
    for where, samples, ranges in zip(regions, *by_region.tolist(), strict=False):
        if samples or ranges:
            tallies.samples[where], tallies.ranges[where] = samples, ranges
    tallies.bursts = Bursts(tallies.samples[Region.OWN], counter.burst_squares[number])
    accesses = counter.accesses[number].rows()
    accessed = accesses[:, 2].copy()
    accesses[:, 2] = 0
    for region in set(accessed.tolist()):
        tallies.accesses[regions[region]] = accesses[accessed == region]

    has_frames = recording.is_text and recording.has_call_stacks and spaces.has_mappings
    # A sample with a branch stack can do without its frames.
    needs_frames = has_frames and counter.branch_samples < tallies.samples.total()
    totals = {
        Statistic.RECORDINGS: 1,
        Statistic.BRANCH_SAMPLES: counter.branch_samples,
        Statistic.FILTERED_SAMPLES: counter.filtered_samples,
        Statistic.DATA_ACCESSES: counter.data_accesses,
        Statistic.ZERO_ENTRIES: counter.zero_entries,
        Statistic.KERNEL_ENTRIES: counter.kernel_entries[number],
        Statistic.WITH_CALL_STACKS: recording.has_call_stacks,
        Statistic.WITH_UNPLACED_FRAMES: needs_frames and tallies.samples[Region.NO_MAPPING] > 0,
        Statistic.WITH_SEVERAL_EVENTS: recording.has_several_events,
        Statistic.HIDING_THE_KERNEL: sought.is_hidden,
        Statistic.WITHOUT_MAPPINGS: recording.is_text and not spaces.has_mappings,
        Statistic.MAPPING_THE_TARGET: sought.is_mapped,
    }
    tallies.totals.update({total: int(count) for total, count in totals.items()})
    tallies.lack = (recording.lack, path) if recording.lack else None
    return tallies


def add_up(target_count: int, parts: Iterable[Sums]) -> Sums:
    sums, contexts = [_TalliesSum() for _ in range(target_count)], None
    measures, has_branch_stacks, bursts = set(), False, Bursts()
    for part in parts:
        measures.add(part.measure)
        has_branch_stacks |= part.has_branch_stacks
        bursts = bursts.plus(part.bursts)
        for running, tallies in zip(sums, part.by_target, strict=True):
            running.add(tallies)
        if part.contexts:
            contexts = contexts or ContextSum()
            contexts.add(part.contexts)
    by_target = [running.total() for running in sums]
    total = contexts.total() if contexts else None
    return Sums(by_target, total, combined(measures), has_branch_stacks, bursts)


class _TalliesSum:
    def __init__(self) -> None:
        self._result = Tallies()
        self._traces, self._ips = Tally(), Tally()
        self._accesses: dict[Where, Tally] = collections.defaultdict(Tally)

    def add(self, part: Tallies) -> None:
        result = self._result
        self._traces.add_rows(part.traces)
        self._ips.add_rows(part.ips)
        for where, rows in part.accesses.items():
            self._accesses[where].add_rows(rows)
        result.samples.update(part.samples)
        result.ranges.update(part.ranges)
        result.totals.update(part.totals)
        result.lack = result.lack or part.lack
        result.bursts = result.bursts.plus(part.bursts)
        for build_id, more in part.left_out.items():
            first = result.left_out.get(build_id, more._replace(recordings=0))
            result.left_out[build_id] = first._replace(
                recordings=first.recordings + more.recordings
            )

    def total(self) -> Tallies:
        result = self._result
        result.traces, result.ips = self._traces.rows(), self._ips.rows()
        result.accesses = {where: tally.rows() for where, tally in self._accesses.items()}
        return result
