"""Any number of recordings, summed into counts at one binary's link addresses."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, sum_by_key
from postlink.core.errors import AbsentError, FileError, UsageError, warn
from postlink.core.parallel import Workers, map_and_merge
from postlink.core.typed import Paths, expand_inputs
from postlink.objfile.base import ObjectFile
from postlink.program.image import Image
from postlink.recordings._mappings import Region
from postlink.recordings.counts import Counts, Place, Total, add_up, count_recording
from postlink.recordings.perf_text import SCRIPT_COMMAND
from postlink.recordings.target import MappedFile as MappedFile
from postlink.recordings.target import Target

#: In place of an address that is not in the binary.
OUTSIDE = (1 << 64) - 1

ANOTHER_BINARY, BAD_RANGE = "another binary", "bad range"
_REASONS = {
    Region.KERNEL: "kernel",
    Region.NO_MAPPING: "no mapping",
    Region.ANOTHER_PROCESS: "another process",
}
_UNPLACED_FRAMES = (
    "some call stacks of the text start at no mapped address, as when perf prints offsets in files "
    f"that it does not name; print it with: {SCRIPT_COMMAND}"
)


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
class SampleCounts:
    """Each group of columns has one row a key, in key order."""

    traces: Traces
    branches: Branches
    ranges: Ranges
    ips: Ips
    accesses: Accesses
    #: Accesses to other files' data. `MappedFile.link_addresses` completes their addresses.
    foreign_accesses: dict[MappedFile, Accesses]
    #: What is not in `ips` and `ranges`, by reason and, for another binary, by its path.
    remainders: dict[tuple[str, str], Remainder]
    recordings: int
    samples: int
    branch_samples: int
    data_accesses: int
    has_call_stacks: bool


def read_counts(
    image: Image,
    paths: Paths,
    workers: Workers | None = None,
    pid: int | None = None,
) -> SampleCounts:
    """Sum files, directories and `@lists` of recordings. With `pid`, only that process counts.

    It is an error if nothing at all falls in the binary.
    """
    files = expand_inputs(paths)
    if not files:
        raise UsageError("no recording was given")
    read = functools.partial(count_recording, Target.of(image.file), pid)
    counts = map_and_merge(files, read, add_up, workers)
    _report_other_builds(image.file, counts)
    if not (len(counts.ips) or len(counts.traces) or counts.accesses):
        inputs = files[0] if len(files) == 1 else f"{len(files):,} recordings"
        raise AbsentError(_why_empty(image.file, counts, pid), inputs)
    result = _as_columns(counts)
    _report_oddities(result.traces, counts)
    return result


def _as_columns(counts: Counts) -> SampleCounts:
    traces = Traces(*_summed(*counts.traces.T))
    is_range = (traces.target <= traces.end) & (traces.end != OUTSIDE)
    ranges = Ranges(*_summed(*(column[is_range] for column in traces[1:])))
    accesses = {
        place: Accesses(*_summed(*rows.T[[0, 1, 3]])) for place, rows in counts.accesses.items()
    }
    own_accesses = accesses.get(Region.TARGET, Accesses(*np.zeros((3, 0), np.uint64)))
    files = sorted((place for place in accesses if isinstance(place, MappedFile)), key=repr)
    return SampleCounts(
        traces=traces,
        branches=Branches(*_summed(traces.source, traces.target, traces.counts)),
        ranges=ranges,
        ips=Ips(*_summed(*counts.ips.T[[0, 3]])),
        accesses=own_accesses,
        foreign_accesses={file: accesses[file] for file in files},
        remainders=_remainders(counts, int(ranges.counts.sum())),
        recordings=counts.totals[Total.RECORDINGS],
        samples=counts.samples.total(),
        branch_samples=counts.totals[Total.BRANCH_SAMPLES],
        data_accesses=counts.totals[Total.DATA_ACCESSES],
        has_call_stacks=counts.totals[Total.WITH_CALL_STACKS] > 0,
    )


def _summed(*columns: Array) -> list[Array]:
    return sum_by_key(columns[:-1], columns[-1:])


def _remainders(counts: Counts, good_ranges: int) -> dict[tuple[str, str], Remainder]:
    found = {(BAD_RANGE, ""): Remainder(0, counts.ranges[Region.TARGET] - good_ranges)}
    for place in counts.samples.keys() - {Region.TARGET}:
        key = (
            (ANOTHER_BINARY, place.path) if isinstance(place, MappedFile) else (_REASONS[place], "")
        )
        samples, ranges = found.get(key, (0, 0))
        found[key] = Remainder(samples + counts.samples[place], ranges + counts.ranges[place])
    return {key: found[key] for key in sorted(found) if any(found[key])}


def _report_other_builds(file: ObjectFile, counts: Counts) -> None:
    if not counts.left_out:
        return
    left_out = sum(count for count, _ in counts.left_out.values())
    build_id, (_, path) = next(iter(counts.left_out.items()))
    ids = f"build id {build_id.hex()}, but {file.name} has {(file.build_id or b'').hex()}"
    if used := counts.totals[Total.RECORDINGS]:
        warn(
            f"left out {left_out:,} of {left_out + used:,} recordings, which are of another build; "
            f"the first, {path}, has {ids}"
        )
        return
    what = "the recording is" if left_out == 1 else f"all {left_out:,} recordings are"
    cause = f"{what} of another build: this one has {ids}; use the binary that was recorded"
    raise FileError(cause, path)


def _why_empty(file: ObjectFile, counts: Counts, pid: int | None) -> str:
    total = counts.samples.total()
    if not counts.totals[Total.RECORDINGS]:
        return "nothing could be read"
    if total == 0:
        return _lack(counts) or (
            "no samples were recorded; record a longer run, or at a higher frequency"
        )
    none_is = "the one sample is not" if total == 1 else f"none of the {total:,} samples is"
    none = f"{none_is} in {file.name}"
    if counts.samples[Region.ANOTHER_PROCESS] == total:
        return f"{none_is} of process {pid}"
    if pid is not None:
        none = f"no sample of process {pid} is in {file.name}"
    if counts.totals[Total.HIDING_THE_KERNEL]:
        return (
            f"{none}: the recording does not say where the kernel's _text was, or the file lacks "
            "that symbol; record as root with kernel.kptr_restrict below 2, and give the symbols"
        )
    if lack := _lack(counts):
        return f"{none}: {lack}"
    if counts.totals[Total.WITHOUT_MAPPINGS]:
        return f"{none}: the text shows no mappings; print it with: {SCRIPT_COMMAND}"
    places = counts.samples.keys() - {Region.ANOTHER_PROCESS}
    busiest = max(places, key=lambda place: (counts.samples[place], repr(place)))
    if busiest == Region.NO_MAPPING and counts.totals[Total.WITH_UNPLACED_FRAMES]:
        return f"{none}: {_UNPLACED_FRAMES}"
    verb = "is" if counts.samples[busiest] == 1 else "are"
    most = f"{counts.samples[busiest]:,} {verb} in {_describe(busiest)}"
    if counts.totals[Total.MAPPING_THE_TARGET]:
        return f"{none}, though it was loaded; {most}; record a run that spends time in it"
    identity = (
        f"of that name or with its build id {file.build_id.hex()}"
        if file.build_id
        else "of that name"
    )
    return (
        f"{none}: no file {identity} was loaded; {most}; "
        "use the binary that was recorded, under the name that it had"
    )


def _lack(counts: Counts) -> str | None:
    if not counts.lack:
        return None
    lack, path = counts.lack
    return lack if counts.totals[Total.RECORDINGS] == 1 else f"as for {path}, {lack}"


def _describe(place: Place) -> str:
    if isinstance(place, MappedFile):
        return f"{place.path} (build id {place.build_id.hex()})" if place.build_id else place.path
    return "the kernel" if place == Region.KERNEL else _REASONS[place]


def _report_oddities(traces: Traces, counts: Counts) -> None:
    """One line for all the branch entries that no program can have produced."""
    is_backward = (traces.end < traces.target) & (traces.target != OUTSIDE)
    # An entry that repeats is a loop if it jumps back, and otherwise the hardware's mistake.
    is_repeat = is_backward & (traces.end == traces.source)
    oddities = {
        "zero": counts.totals[Total.ZERO_ENTRIES],
        "duplicated": int(traces.counts[is_repeat].sum()),
        "backward": int(traces.counts[is_backward & ~is_repeat].sum()),
        "kernel-to-user": counts.totals[Total.KERNEL_ENTRIES],
    }
    if listed := ", ".join(f"{count:,} {reason}" for reason, count in oddities.items() if count):
        entries = counts.ranges.total() + counts.totals[Total.BRANCH_SAMPLES] + oddities["zero"]
        warn(f"some of the {entries:,} branch entries are irregular: {listed}")
    if filtered := counts.totals[Total.FILTERED_SAMPLES]:
        warn(
            f"the branch stacks of {filtered:,} samples hold only some kinds of branch, "
            "and are not used; record with perf record -b, without -j or --call-graph lbr"
        )
    if counts.totals[Total.WITH_UNPLACED_FRAMES]:
        warn(_UNPLACED_FRAMES)
    if counts.totals[Total.WITH_SEVERAL_EVENTS]:
        warn("the samples of several events are added together")
    if counts.totals[Total.WITHOUT_MAPPINGS]:
        warn("the text shows no mappings, so its addresses are taken as link addresses")
