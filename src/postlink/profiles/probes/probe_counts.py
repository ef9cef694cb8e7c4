"""Moves counts from addresses to pseudo probes, by the rules of llvm-profgen."""

from collections.abc import Iterator

import numpy as np

from postlink.core.arrays import Array, Indices, cover_inclusive, share
from postlink.core.errors import AbsentError, warn
from postlink.profiles.model import FunctionProfile, Location, SampleProfile, add_target
from postlink.profiles.probes.program import ProbedProgram
from postlink.profiles.sample_size import NO_SAMPLES
from postlink.profiles.shaping import add_inlined_to_totals, raise_lines_to_calls
from postlink.profiles.vtable_reads import VtableReads
from postlink.recordings.counts import Branches, Counts, Ranges
from postlink.tables.pseudo_probes import ENTRY_PROBE

_UNPROBED_TO_WARN = 0.1


def correlate(program: ProbedProgram, counts: Counts, reads: VtableReads | None) -> SampleProfile:
    """A probe counts as the sum of its copies, and a total is the sum of the probes."""
    ranges, branches = counts.ranges, counts.branches
    check_probed(program, ranges)
    rows = program.probes_in(np.concatenate([ranges.start, *branches[:2]]))
    places = program.probes.address[rows]
    # Code that never ran in a function that did gets a count of 0, which says that it is cold.
    firsts, lasts = program.all_ranges_of(ranges.start)
    runs = cover_inclusive(places, *ranges)
    listed = (runs > 0) | (cover_inclusive(places, firsts, lasts, 1) > 0)

    builder = _Builder(program)
    builder.add_probes(rows[listed], runs[listed])
    builder.add_calls(branches)
    if reads is not None:
        builder.add_vtables(reads)
    builder.profile.inferred = counts.inferred
    raise_lines_to_calls(builder.profile.functions.values())
    add_inlined_to_totals(builder.profile)
    return builder.profile


def check_probed(program: ProbedProgram, ranges: Ranges) -> None:
    """Fail if none of the code that ran has probes; warn if much of it has none."""
    name = program.program.file.name
    if not len(ranges.counts):
        raise AbsentError(NO_SAMPLES, name)
    functions = program.functions_at(ranges.start)
    unprobed = (functions < 0) | (functions >= len(program.table.descriptors.names))
    cure = "compile all of it with -fpseudo-probe-for-profiling and record again"
    if unprobed.all():
        raise AbsentError(f"none of the code that ran has pseudo probes; {cure}", name)
    if (lost := share(ranges.counts, unprobed)) > _UNPROBED_TO_WARN:
        warn(f"{name}: {lost:.0%} of the code that ran has no pseudo probes; {cure}")


class _Builder:
    def __init__(self, program: ProbedProgram) -> None:
        flow_sensitive = program.program.is_flow_sensitive
        self.profile = SampleProfile(probe_based=True, flow_sensitive=flow_sensitive)
        self._program = program
        self._of_body: dict[int, FunctionProfile] = {}

    def add_probes(self, rows: Indices, runs: Array) -> None:
        for (profile, location), count in zip(self._places(rows), runs.tolist(), strict=True):
            profile.add_line(location, count)
        for function in self.profile.functions.values():
            function.head = sum(n for at, n in function.lines.items() if at[0] == ENTRY_PROBE)

    def add_calls(self, branches: Branches) -> None:
        probes = self._program.calls_at(branches.source)
        rows = np.flatnonzero(probes >= 0)
        callees = self._program.entered_at(branches.target[rows])
        rows = rows[np.array([callee is not None for callee in callees], bool)]
        places, counts = self._places(probes[rows]), branches.counts[rows].tolist()
        for place, callee, count in zip(places, filter(None, callees), counts, strict=True):
            profile, (probe, _) = place
            profile.lines.setdefault((probe, 0), 0)
            add_target(profile.calls, (probe, 0), callee, count)

    def add_vtables(self, reads: VtableReads) -> None:
        """A load has no probe, so its counts go to the call that it is for."""
        named = [(ip, name, count) for (ip, name, _), count in reads.items() if name]
        probes = self._program.virtual_calls_after(np.array([row[0] for row in named], np.uint64))
        used = (row for row, probe in zip(named, probes, strict=True) if probe >= 0)
        places = self._places(probes[probes >= 0])
        for (profile, (probe, _)), (_, name, count) in zip(places, used, strict=True):
            add_target(profile.vtables, (probe, 0), name, count)

    def _places(self, rows: Indices) -> Iterator[tuple[FunctionProfile, Location]]:
        profiles = map(self._profile_of, self._program.probes.body[rows].tolist())
        return zip(profiles, self._program.locations(rows), strict=True)

    def _profile_of(self, body: int) -> FunctionProfile:
        bodies, missing, outer = self._program.bodies, [], body
        while outer >= 0 and outer not in self._of_body:
            missing.append(outer)
            outer = int(self._program.caller[outer])
        for inner in reversed(missing):
            new = self._program.new_profile(inner)
            if outer < 0:
                self._of_body[inner] = self.profile.functions.setdefault(new.name, new)
            else:
                key = (int(bodies.call_site[inner]), 0), new.name
                self._of_body[inner] = self._of_body[outer].inlined.setdefault(key, new)
            outer = inner
        return self._of_body[body]
