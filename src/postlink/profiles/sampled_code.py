"""The sampled parts of a program's code, and the check of a recording against them.

Hardware records branches that never ran. Intel's LBR may repeat its newest entry, and if that is
a loop's back edge, the whole loop seems to have run straight through, jumps and all:

    top:  je join    <--.     recorded:   back -> top, back -> top
          jmp join      |     the range:  top .. back, which passes the jmp
    dead: ...           |
    back: jne top    ---'

A recording of another build is made of little else.
"""

from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from postlink.arch import architecture_of, find_architecture
from postlink.arch.flow import Flow
from postlink.core.arrays import (
    LARGEST_U64,
    Addresses,
    Array,
    Indices,
    Mask,
    cover,
    cover_inclusive,
    distinct,
    find_sorted,
    group_starts,
    pick,
    share,
)
from postlink.core.errors import UsageError, warn
from postlink.core.parallel import Workers
from postlink.core.ranges import RangeIndex
from postlink.objfile.base import ObjectFile
from postlink.profiles.patched_code import as_it_runs, at_file_instructions, patched_code
from postlink.profiles.sample_size import warn_if_clustered
from postlink.program.control_flow import ALWAYS_TAKEN, BRANCHES, DIRECT, DIRECT_JUMPS
from postlink.program.image import Image
from postlink.recordings.counts import (
    BAD_RANGE,
    OUTSIDE,
    Counts,
    Remainder,
    Traces,
    summed,
)
from postlink.recordings.reading import Recorded, Recordings, read_counts
from postlink.recordings.target import Target

# Hardware records a few impossible branches, but in another binary nearly all are.
_MISFITS_TO_WARN, _MISFITS_TO_FAIL = 0.05, 0.5
#: In another binary, a good part of the samples fall on an instruction's start by chance.
_MISPLACED_TO_FAIL = 0.25
_ANOTHER_BUILD = "give the very binary that was recorded"

#: So that the jobs which share one reading of the recordings also share its check.
_checked: WeakKeyDictionary[Recordings, dict[tuple[int, bool], Counts]] = WeakKeyDictionary()


class SampledCode:
    """Decodes, from symbol to symbol, all code that the inclusive address ranges touch.

    The PLT counts as outside the program, as it does for llvm-profgen.
    """

    def __init__(self, file: ObjectFile, firsts: Addresses, lasts: Addresses) -> None:
        symbols = file.symbols
        sections = [s for s in file.sections if s.is_code and s.name != ".plt"]
        numbers = [section.number for section in sections]
        edges = [
            min(edge, LARGEST_U64) for s in sections for edge in (s.address, s.address + s.size)
        ]
        labels = symbols.address[(symbols.section > 0) & file.is_code(symbols.address)]
        bounds = distinct(np.concatenate([labels, np.array(edges, np.uint64)]))
        # Piece n lies between bounds n - 1 and n.
        low, high = (np.searchsorted(bounds, ends, "right") for ends in (firsts, lasts))
        pieces = np.flatnonzero(cover(low, high + 1, 1, len(bounds) + 1)[1:-1])
        pieces = pieces[np.isin(file.section_at(bounds[pieces]), numbers)]
        self.file = file
        self._starts, self._sizes = bounds[pieces], bounds[pieces + 1] - bounds[pieces]
        self._patched = patched_code(file)
        self.instructions = as_it_runs(
            file, architecture_of(file).decode(self._starts, self._sizes)
        )
        self.address = self.instructions.address

    @staticmethod
    def around(file: ObjectFile, *addresses: Addresses) -> "SampledCode":
        places = np.concatenate(addresses)
        return SampledCode(file, places, places)

    def rows_at(self, addresses: Addresses) -> Indices:
        """The instruction that starts at each address, or -1."""
        return find_sorted(self.address, addresses)

    def has_at(self, addresses: Addresses, *flows: Flow) -> Mask:
        return pick(self.instructions.having(*flows), self.rows_at(addresses))

    def add_up(self, firsts: Addresses, lasts: Addresses, counts: Array | int) -> Array:
        """For each instruction, the sum of the counts of the inclusive ranges that hold it."""
        return cover_inclusive(self.address, firsts, lasts, counts)

    def falls_through(self, firsts: Addresses, lasts: Addresses, stops: Mask | None = None) -> Mask:
        """Whether control can get from one instruction to a later one with no branch taken."""
        first_rows, last_rows = self.rows_at(firsts), self.rows_at(lasts)
        stops = self._always_taken if stops is None else stops
        if self._patched:
            stops = stops & ~self._patched.may_be_passed(self.instructions)
        stops_before = group_starts(stops)
        straight = stops_before[first_rows] == stops_before[last_rows]
        result: Mask = (first_rows >= 0) & (last_rows >= first_rows) & straight
        return result

    def rules_out_ranges(self, firsts: Addresses, lasts: Addresses) -> Mask:
        return self._is_sure(firsts) & self._is_sure(lasts) & ~self.falls_through(firsts, lasts)

    def rules_out_branches(self, sources: Addresses, targets: Addresses) -> Mask:
        """An interrupt can leave from any instruction, so a branch to outside is never wrong."""
        encoded = pick(self.instructions.target, self.rows_at(sources))
        goes_elsewhere = self.has_at(sources, *DIRECT) & (encoded != targets)
        bad_source = self._is_sure(sources) & (goes_elsewhere | ~self.has_at(sources, *BRANCHES))
        bad_target = self._is_sure(targets) & (self.rows_at(targets) < 0)
        result: Mask = (bad_source | bad_target) & (targets != OUTSIDE)
        return result

    def check_branches_fit(
        self, sources: Addresses, targets: Addresses, counts: Array, refuse: bool = True
    ) -> None:
        """Without a build id on both sides, only the code can show that it is another build."""
        inside = self._is_sure(sources) & (targets != OUTSIDE)  # Not interrupts or system calls.
        misfits = share(counts[inside], ~self.has_at(sources[inside], *BRANCHES))
        finding = f"{misfits:.0%} of the recorded branches start where it has no branch instruction"
        if misfits > _MISFITS_TO_FAIL:
            self._report_another_build(finding, refuse)
        elif misfits > _MISFITS_TO_WARN:
            warn(f"{self.file.name}: {finding}; some recordings may be of another build")

    def check_samples_fit(self, ips: Addresses, counts: Array, refuse: bool = True) -> None:
        """The same for a recording that has no branches."""
        misfits = share(counts, self._is_sure(ips) & (self.rows_at(ips) < 0))
        if misfits > _MISPLACED_TO_FAIL:
            finding = f"{misfits:.0%} of the samples fall in the middle of an instruction"
            self._report_another_build(finding, refuse)

    def report_dropped_ranges(self, dropped: float) -> None:
        if dropped > _MISFITS_TO_WARN:
            warn(f"{self.file.name}: {dropped:.0%} of the ranges cannot have run and are left out")

    def _report_another_build(self, finding: str, refuse: bool) -> None:
        if refuse:
            raise UsageError(f"{finding}; {_ANOTHER_BUILD}", self.file.name)
        warn(f"{self.file.name}: {finding}; {_ANOTHER_BUILD}")

    @cached_property
    def _always_taken(self) -> Mask:
        result: Mask = self.instructions.having(*ALWAYS_TAKEN) & (self.instructions.condition == 0)
        return result

    def _is_sure(self, addresses: Addresses) -> Mask:
        is_sure = self._sure_pieces.find(addresses) >= 0
        return is_sure & ~self._patched.may_branch_anywhere(addresses) if self._patched else is_sure

    @cached_property
    def _sure_pieces(self) -> RangeIndex:
        """The pieces that decode in one way only. Elsewhere the recording is believed.

        A sweep loses its step at data or an unknown instruction, and code may jump past a prefix.
        """
        code = self.instructions
        is_sure = np.diff(code.first) > 0
        is_sure[code.owner[code.having(Flow.INVALID)]] = False
        jumps = np.flatnonzero(code.having(*DIRECT_JUMPS))
        owner, target = code.owner[jumps], code.target[jumps]
        is_local = target - self._starts[owner] < self._sizes[owner]
        is_sure[owner[is_local & (self.rows_at(target) < 0)]] = False
        return RangeIndex(self._starts[is_sure], self._sizes[is_sure])


def read_once(
    image: Image, recordings: Recorded, workers: Workers | None, pid: int | None
) -> Recordings:
    """For a job that runs several others: one pass, unless its own caller has made that."""
    if not isinstance(recordings, Recordings):
        return Recordings([image.file], recordings, workers, pid)
    read_counts(image.file, recordings, pid=pid)  # Refuses those of another binary or process.
    return recordings


def read_checked_counts(
    image: Image,
    recordings: Recorded,
    workers: Workers | None,
    pid: int | None,
    refuse: bool = False,
) -> Counts:
    """Like `read_counts`, less the branches and ranges that the code rules out.

    Recordings that seem to be of another build get a warning, or with `refuse` an error.
    """
    counts = read_counts(image.file, recordings, workers, pid)
    done = _checked.setdefault(recordings, {}) if isinstance(recordings, Recordings) else {}
    key = id(counts), refuse  # The recordings keep each binary's counts alive.
    if key not in done:
        done[key] = _check(image.file, counts, refuse)
        warn_if_clustered(image.file.name, counts.bursts)
    return done[key]


def _check(file: ObjectFile, counts: Counts, refuse: bool) -> Counts:
    if find_architecture(file) is None:
        return counts
    counts = at_file_instructions(file, counts)
    if not len(counts.branches.counts):
        SampledCode.around(file, counts.ips.address).check_samples_fit(*counts.ips, refuse)
        return counts
    # Interrupts, kprobes and live patches lead from anywhere in a kernel to elsewhere in it.
    if Target.of(file).is_in_kernel:
        return counts
    source, target, end, times = counts.traces
    is_range = counts.traces.is_range
    places = np.concatenate([source, target])
    code = SampledCode(file, places, np.concatenate([source, np.where(is_range, end, target)]))
    code.check_branches_fit(source, target, times, refuse)

    kept = ~code.rules_out_branches(source, target)
    ran = is_range & kept & ~code.rules_out_ranges(target, end)
    dropped = is_range & ~ran
    code.report_dropped_ranges(share(times[is_range], dropped[is_range]))
    bad = counts.remainders.get((BAD_RANGE, ""), Remainder(0, 0)).ranges + int(times[dropped].sum())
    end = np.where(dropped, np.uint64(OUTSIDE), end)
    traces = Traces(*summed(source[kept], target[kept], end[kept], times[kept]))
    return replace(
        counts,
        traces=traces,
        branches=traces.branches(),
        ranges=traces.ranges(),
        remainders=counts.remainders | ({(BAD_RANGE, ""): Remainder(0, bad)} if bad else {}),
    )
