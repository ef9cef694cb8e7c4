"""One pass over any number of recordings, which serves several binaries and several jobs."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.parallel import Workers, map_and_merge
from postlink.core.user_input import Paths
from postlink.core.weights import expand_weighted
from postlink.objfile.base import ObjectFile
from postlink.recordings import diagnosis
from postlink.recordings._mappings import Region
from postlink.recordings.contexts import Contexts
from postlink.recordings.counts import (
    ANOTHER_BINARY,
    BAD_RANGE,
    Accesses,
    Bursts,
    Counts,
    Ips,
    Remainder,
    Traces,
    summed,
)
from postlink.recordings.diagnosis import REASONS
from postlink.recordings.measures import Measure
from postlink.recordings.tallies import Statistic, Sums, Tallies, WithContexts, add_up
from postlink.recordings.target import MappedFile, Target
from postlink.recordings.weighting import count_weighted


class Recordings:
    """Recordings that have been read for some binaries. It serves wherever their paths do."""

    def __init__(
        self,
        files: Sequence[ObjectFile],
        paths: Paths,
        workers: Workers | None = None,
        pid: int | None = None,
        with_contexts: WithContexts = False,
    ) -> None:
        self._paths, self._pid = expand_weighted(paths), pid
        self._workers = workers
        if not self._paths:
            raise UsageError("no recording was given")
        self._targets = list(dict.fromkeys(map(Target.of, files)))
        read = functools.partial(count_weighted, self._targets, pid, with_contexts)
        merge = functools.partial(add_up, len(self._targets))
        self._sums: Sums = map_and_merge(self._paths, read, merge, workers)
        self._counts: dict[int, Counts] = {}

    def __repr__(self) -> str:
        return f"<Recordings: {len(self._paths):,} read for {len(self._targets):,} binaries>"

    def _counts_of(self, file: ObjectFile, pid: int | None) -> Counts:
        """What is wrong for one binary is said here, once, so that it does not stop the others."""
        if pid not in (None, self._pid):
            raise UsageError(f"the recordings were not read for process {pid} alone")
        target = Target.of(file)
        if target not in self._targets:
            raise UsageError("the recordings were not read for this binary", file.name)
        number = self._targets.index(target)
        if number not in self._counts:
            tallies, paths = self._sums.by_target[number], self._paths
            diagnosis.report_other_builds(file, tallies)
            if not (len(tallies.ips) or len(tallies.traces) or tallies.accesses):
                inputs = paths[0] if len(paths) == 1 else f"{len(paths):,} recordings"
                raise AbsentError(diagnosis.why_empty(file, tallies, self._pid), inputs)
            self._counts[number] = _as_counts(tallies)
            diagnosis.report_oddities(self._counts[number].traces, tallies)
        return self._counts[number]


#: What a `recordings` argument takes: files, directories and `@lists`, or those already read.
Recorded: TypeAlias = Paths | Recordings


def read_counts(
    file: ObjectFile, recordings: Recorded, workers: Workers | None = None, pid: int | None = None
) -> Counts:
    """The sum of the recordings for one binary. With `pid`, only that process counts.

    It is an error if nothing at all falls in the binary.
    """
    if not isinstance(recordings, Recordings):
        recordings = Recordings([file], recordings, workers, pid)
    return recordings._counts_of(file, pid)


def measure_of(recordings: Recordings) -> Measure:
    return recordings._sums.measure


def bursts_of(recordings: Recordings) -> Bursts:
    return recordings._sums.bursts


def namesake_of(file: ObjectFile, recordings: Recordings) -> str | None:
    """The path of another build of the file, if that ran in its place in every recording."""
    tallies = recordings._sums.by_target[recordings._targets.index(Target.of(file))]
    paths = (each.mapped_path for each in tallies.left_out.values())
    return None if tallies.totals[Statistic.RECORDINGS] else next(paths, None)


def paths_of(recordings: Recordings) -> Sequence[str]:
    return recordings._paths


def also_read_for(recordings: Recordings, files: Sequence[ObjectFile]) -> Recordings | None:
    """Branch counts for files that only the first pass revealed. None if there are none to get."""
    if not recordings._sums.has_branch_stacks:
        return None
    if all(Target.of(file) in recordings._targets for file in files):
        return recordings
    if not all(Path(path).is_file() for path in recordings._paths):
        warn("a pipe cannot be read twice, so executions are left out; name the binary")
        return None
    return Recordings(files, _as_given(recordings), recordings._workers, recordings._pid)


def with_call_stacks(
    file: ObjectFile, recordings: Recorded, workers: Workers | None, pid: int | None
) -> Recordings:
    """One pass, unless the caller has made that and kept the call stacks."""
    if not isinstance(recordings, Recordings):
        return Recordings([file], recordings, workers, pid, "any")
    read_counts(file, recordings, pid=pid)  # Refuses those of another binary or process.
    if has_contexts(recordings):
        return recordings
    return Recordings([file], _as_given(recordings), recordings._workers, recordings._pid, "any")


def _as_given(recordings: Recordings) -> list[str]:
    return [f"{path.weight},{path}" if path.weight > 1 else path for path in recordings._paths]


def has_contexts(recordings: Recordings) -> bool:
    return recordings._sums.contexts is not None


def contexts_of(recordings: Recordings) -> Contexts:
    if recordings._sums.contexts is None:
        raise UsageError("the recordings were read without call_stacks=True")
    return recordings._sums.contexts


def _as_counts(tallies: Tallies) -> Counts:
    traces = Traces(*summed(*tallies.traces.T))
    ranges = traces.ranges()
    accesses = {
        place: Accesses(*summed(*rows.T[[0, 1, 3]])) for place, rows in tallies.accesses.items()
    }
    own_accesses = accesses.get(Region.OWN, Accesses(*np.zeros((3, 0), np.uint64)))
    samples = tallies.samples.total()
    files = sorted((place for place in accesses if isinstance(place, MappedFile)), key=repr)
    return Counts(
        traces=traces,
        branches=traces.branches(),
        ranges=ranges,
        ips=Ips(*summed(*tallies.ips.T[[0, 3]])),
        accesses=own_accesses,
        foreign_accesses={file: accesses[file] for file in files},
        remainders=_remainders(tallies, int(ranges.counts.sum())),
        recordings=tallies.totals[Statistic.RECORDINGS],
        samples=samples,
        branch_samples=tallies.totals[Statistic.BRANCH_SAMPLES],
        data_accesses=tallies.totals[Statistic.DATA_ACCESSES],
        mean_weight=samples / max(samples - tallies.totals[Statistic.ADDED_BY_WEIGHTS], 1) or 1,
        with_call_stacks=tallies.totals[Statistic.WITH_CALL_STACKS],
        bursts=tallies.bursts,
    )


def _remainders(tallies: Tallies, good_ranges: int) -> dict[tuple[str, str], Remainder]:
    found = {(BAD_RANGE, ""): Remainder(0, tallies.ranges[Region.OWN] - good_ranges)}
    for place in tallies.samples.keys() - {Region.OWN}:
        key = (
            (ANOTHER_BINARY, place.path) if isinstance(place, MappedFile) else (REASONS[place], "")
        )
        samples, ranges = found.get(key, (0, 0))
        found[key] = Remainder(samples + tallies.samples[place], ranges + tallies.ranges[place])
    return {key: found[key] for key in sorted(found) if any(found[key])}
