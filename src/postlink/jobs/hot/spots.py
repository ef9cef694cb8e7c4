"""Where samples fall across a program and its libraries: by function, line, file and caller."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.jobs.hot.executions import count_executions
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.call_stacks import (
    CallStacks,
    Module,
    SampledFunction,
    SourceFrame,
    name_stacks,
)
from postlink.profiles.formats import pprof
from postlink.profiles.sample_size import warn_if_clustered
from postlink.program.binary import Binary, image_of, one_or_more
from postlink.program.lookup_names import Spellings, as_address
from postlink.recordings.measures import MEANINGS, Measure
from postlink.recordings.reading import (
    Recorded,
    Recordings,
    bursts_of,
    contexts_of,
    measure_of,
    paths_of,
    read_counts,
)

Key = TypeVar("Key", bound=Hashable)


class _Line(NamedTuple):
    """A line is one row whichever binaries it is in. Code without any has a row for its module."""

    file: str | None
    line: int | None
    module: Module | None


@dataclass(frozen=True)
class Hotspots:
    """Each table is made when it is first asked for, with the hottest row first.

    `samples` fell in the row itself, and add up. `total` adds those of its callees, counting a
    sample once however deep a recursion is; it is missing without call stacks.
    """

    samples: int
    #: What the samples measure: "time", "branches", "events", "mixed" or "unknown".
    measure: Measure
    has_call_stacks: bool
    _stacks: CallStacks
    _recordings: Recordings
    _chosen: frozenset[SampledFunction] | None = None
    _only: ObjectFile | None = None

    @cached_property
    def functions(self) -> Table:
        """A row with no `function` is all of a binary's code that has no symbol."""
        own, total = self._sums([(each.owner,) for each in self._stacks.locations])
        keys = sorted(total, key=lambda key: (-own[key], -total[key], *_order(key)))
        keys = [key for key in keys if self._is_chosen(key)]
        return Table(_function_columns(keys) | self._count_columns(keys, own, total))

    @cached_property
    def lines(self) -> Table:
        """Inlined code counts at its own line, and in the `total` of the lines that call it."""
        places = self._source_keys(lambda frame: frame.line)
        own, total = self._sums(places)
        executions, names = count_executions(self._stacks, self._recordings, self._is_chosen)
        homes = self._homes(places)
        for (file, line), home in names.items():
            homes.setdefault(_Line(file, line, None), home)
        runs = {key: executions.get((key.file, key.line), 0) for key in homes}
        keys = [key for key in homes if own[key] or runs[key] or self.has_call_stacks]
        keys.sort(
            key=lambda key: (-own[key], -runs[key], -total[key], key.file or "", key.line or 0)
        )
        # A line with samples ran, even if every range ended before it, as at a system call.
        known = (executions and key.line and (runs[key] or not own[key]) for key in keys)
        is_counted = np.array(list(map(bool, known)), bool)
        return Table(
            {
                "file": Column.of_strings(key.file for key in keys),
                "line": Column.of_numbers(key.line for key in keys),
                "function": Column.of_strings((homes[key][0] for key in keys), Kind.SYMBOL),
                "binary": Column.of_strings(homes[key][1].path for key in keys),
                **self._count_columns(keys, own, total),
                "executions": replace(Column.of_numbers(map(runs.get, keys)), present=is_counted),
            }
        )

    @cached_property
    def files(self) -> Table:
        places = self._source_keys(lambda frame: None)
        own, total = self._sums(places)
        homes = self._homes(places)
        keys = [key for key in homes if own[key] or self.has_call_stacks]
        keys.sort(key=lambda key: (-own[key], -total[key], key.file or ""))
        return Table(
            {
                "file": Column.of_strings(key.file for key in keys),
                "binary": Column.of_strings(homes[key][1].path for key in keys),
                **self._count_columns(keys, own, total),
            }
        )

    @cached_property
    def callers(self) -> Table:
        """The samples in each function and its callees, by the function that called it."""
        counts: Counter[tuple[SampledFunction, SampledFunction]] = Counter()
        for stack, count in self._stacks.by_function.items():
            for pair in set(pairwise(stack)):
                counts[pair] += count
        pairs = [pair for pair in counts if any(map(self._is_chosen, pair))]
        pairs.sort(key=lambda pair: (-counts[pair], *_order(pair[0]), *_order(pair[1])))
        samples = np.array([counts[pair] for pair in pairs], np.uint64)
        callers = _function_columns([caller for _, caller in pairs])
        return Table(
            _function_columns([callee for callee, _ in pairs])
            | {f"caller_{name}".removesuffix("_function"): c for name, c in callers.items()}
            | {"total": Column(samples), "total_percent": self._percent(samples)}
        )

    @cached_property
    def stacks(self) -> Table:
        """The call tree, as a flame graph draws it. `parent` is an earlier row, or missing."""
        rows: dict[tuple[int | None, SampledFunction], int] = {}
        own: Counter[int] = Counter()
        total: Counter[int] = Counter()
        for stack, count in self._stacks.by_function.most_common():
            if any(map(self._is_chosen, stack)):
                row = None
                for function in reversed(stack):
                    row = rows.setdefault((row, function), len(rows))
                    total[row] += count
                own[row or 0] += count
        counts = self._count_columns(range(len(rows)), own, total, has_totals=True)
        parents = Column.of_numbers(parent for parent, _ in rows)
        return Table({"parent": parents} | _function_columns([f for _, f in rows]) | counts)

    def of_binary(self, binary: Binary) -> "Hotspots":
        """Only one of the given binaries. By line and by file, each other keeps a single row."""
        return replace(self, _only=image_of(binary).file)

    def of_function(self, wanted: str) -> "Hotspots":
        """Only the rows of the functions that `wanted` names. Percentages stay those of all."""
        owners = dict.fromkeys(each.owner for each in self._stacks.locations)
        functions = list(filter(self._is_chosen, owners))
        named = [(row, function.name) for row, function in enumerate(functions) if function.name]
        files = [function.module.file for function in functions if function.module.file]
        if not files:
            raise AbsentError("no sampled binary was found, so no function has a name")
        spellings = Spellings(min(files, key=lambda file: file.is_stripped), named)
        chosen = {functions[row] for row in spellings.matching(wanted)}
        chosen.update(function for function in functions if _holds(function, wanted))
        if not chosen:
            raise UsageError(spellings.no_match(wanted, "sampled function"))
        return replace(self, _chosen=frozenset(chosen))

    def write_pprof(self, path: PathLike | None, *, full_names: bool = False) -> None:
        """A profile for `pprof`, with inlined frames and lines. None is standard output."""
        with output_file(path) as stream:
            if stream.isatty():
                raise UsageError("a pprof profile is not for a terminal; name a file")
            pprof.write_pprof(self._chosen_stacks(), stream, full_names, MEANINGS[self.measure])

    def write_folded(self, path: PathLike | None, *, full_names: bool = False) -> None:
        """Stacks of functions, for flame-graph tools. None is standard output."""
        with output_file(path) as stream:
            pprof.write_folded(self._chosen_stacks(), stream, full_names)

    def _chosen_stacks(self) -> CallStacks:
        """Those that pass through a chosen function."""
        is_chosen = [self._is_chosen(location.owner) for location in self._stacks.locations]
        pairs = self._stacks.stacks.items()
        kept = {stack: count for stack, count in pairs if any(is_chosen[row] for row in stack)}
        return replace(self._stacks, stacks=Counter(kept))

    def _is_chosen(self, function: SampledFunction) -> bool:
        is_here = self._only is None or function.module.file is self._only
        return is_here and (self._chosen is None or function in self._chosen)

    def _source_keys(self, line_of: Callable[[SourceFrame], int | None]) -> list[tuple[_Line, ...]]:
        """For each location, the row of each of its frames; none if its function is not chosen."""
        keys = []
        for location, frames in zip(self._stacks.locations, self._stacks.frames, strict=True):
            lines = tuple(_Line(frame.file, line_of(frame), None) for frame in frames if frame.file)
            whole = (_Line(None, None, location.module),)
            if self._is_chosen(location.owner):
                keys.append(lines or whole)
            else:
                keys.append(whole if self._chosen is None else ())
        return keys

    def _sums(self, keys: Sequence[tuple[Key, ...]]) -> tuple[Counter[Key], Counter[Key]]:
        own: Counter[Key] = Counter()
        total: Counter[Key] = Counter()
        for stack, count in self._stacks.stacks.items():
            for key in keys[stack[0]][:1]:
                own[key] += count
            for key in {key for row in stack for key in keys[row]}:
                total[key] += count
        return own, total

    def _homes(self, keys: Sequence[tuple[_Line, ...]]) -> dict[_Line, tuple[str | None, Module]]:
        """The function and the module in which each line has the most samples."""
        weights = defaultdict[int, int](int)
        for stack, count in self._stacks.stacks.items():
            weights[stack[0]] += count
        homes = defaultdict[_Line, Counter[tuple[str | None, Module]]](Counter)
        for row, location in enumerate(self._stacks.locations):
            names = [f.function or location.function for f in self._stacks.frames[row] if f.file]
            for key, name in zip(keys[row], names or [None], strict=False):
                homes[key][name if key.file else None, location.module] += weights[row]
        return {key: counts.most_common(1)[0][0] for key, counts in homes.items()}

    def _count_columns(
        self,
        keys: Sequence[Key],
        own: Mapping[Key, int],
        total: Mapping[Key, int],
        has_totals: bool = False,
    ) -> dict[str, Column]:
        samples, totals = (
            np.array([sums[key] for key in keys], np.uint64) for sums in (own, total)
        )
        present = np.full(len(keys), has_totals or self.has_call_stacks)
        return {
            "samples": Column(samples),
            "percent": self._percent(samples),
            "total": Column(totals, present=present),
            "total_percent": replace(self._percent(totals), present=present),
        }

    def _percent(self, samples: Any) -> Column:
        return Column(samples * 100.0 / self.samples)


def hotspots(
    recordings: Recorded,
    binaries: Binary | Iterable[Binary] = (),
    *,
    pid: int | None = None,
    workers: Workers | None = None,
) -> Hotspots:
    """Sum recordings over all the binaries that ran, which are found by path and build id.

    Give as `binaries` those that are elsewhere now, or that need a debug file.
    """
    files = [image_of(binary).file for binary in one_or_more(binaries)]
    if not isinstance(recordings, Recordings):
        recordings = Recordings(files, recordings, workers, pid, "any")
    for file in files:  # This also refuses a binary that did not run.
        warn_if_clustered(file.name, read_counts(file, recordings, pid=pid).bursts)
    paths = paths_of(recordings)
    folders = list(dict.fromkeys([*(Path(path).parent for path in paths), Path()]))
    stacks = name_stacks(contexts_of(recordings), measure_of(recordings), files, folders)
    inputs = paths[0] if len(paths) == 1 else f"{len(paths):,} recordings"
    if not stacks.stacks:
        whose = "no samples" if pid is None else f"no samples of process {pid}"
        has_others = bursts_of(recordings).samples > 0
        cure = "all are of other processes" if has_others else "record a longer run"
        raise AbsentError(f"there are {whose}; {cure}", inputs)
    if not files:
        warn_if_clustered(inputs, bursts_of(recordings))
    _warn_of_stripped_programs(stacks)
    has_callers = any(len(stack) > 1 for stack in stacks.stacks)
    return Hotspots(stacks.stacks.total(), stacks.measure, has_callers, stacks, recordings)


def stacks_of(spots: Hotspots) -> CallStacks:
    return spots._stacks


def _warn_of_stripped_programs(stacks: CallStacks) -> None:
    """A stripped library with a few samples is usual, and its row says so."""
    unnamed: Counter[Module] = Counter()
    for stack, count in stacks.by_function.items():
        if stack[0].name is None:
            unnamed[stack[0].module] += count
    for module, count in unnamed.items():
        if module.file and module.file.is_stripped and 2 * count > stacks.stacks.total():
            warn(f"{module.path}: most samples are here, but it is stripped; {how_to_unstrip()}")


def _holds(function: SampledFunction, wanted: str) -> bool:
    file = function.module.file
    if file is None or (address := as_address(file, wanted)) is None:
        return False
    row = file.functions.containing(address)[0]
    return bool(row >= 0 and file.functions.address[row] == function.address)


def _order(function: SampledFunction) -> tuple[str, int]:
    return function.module.path, function.address or 0


def _function_columns(functions: Sequence[SampledFunction]) -> dict[str, Column]:
    return {
        "function": Column.of_strings((each.name for each in functions), Kind.SYMBOL),
        "address": Column.of_numbers((each.address for each in functions), Kind.ADDRESS),
        "binary": Column.of_strings(each.module.path for each in functions),
    }
