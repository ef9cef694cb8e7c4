"""Moves counts from addresses to source locations, by the rules of llvm-profgen."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, Mask, pick, run_heads
from postlink.core.errors import AbsentError, LimitError, warn
from postlink.core.suffixes import sample_profile_name
from postlink.core.wording import option
from postlink.dwarf.symbolizer import NO_FILE, Locations, Scope
from postlink.objfile.compilers import DEBUG_INFORMATION, Advice
from postlink.profiles.lines import discriminators
from postlink.profiles.model import (
    LINE_OFFSET_MASK,
    Frame,
    FunctionProfile,
    Location,
    SampleProfile,
    add_target,
)
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sample_size import NO_SAMPLES
from postlink.profiles.sampled_code import SampledCode
from postlink.profiles.shaping import add_inlined_to_totals, raise_lines_to_calls
from postlink.profiles.vtable_reads import VtableReads
from postlink.program.functions import DwarfFunctions, Functions
from postlink.recordings.counts import Branches, Counts

_UNDESCRIBED_TO_WARN = 0.1
#: Leaves room in 64 bits for a size or a duplication factor.
_MOST_RUNS = 2**50
# Any clang code of this many instructions has a line with two blocks.
_SURELY_DISCRIMINATED = 1000
_FOR_DISCRIMINATORS = Advice(
    clang="compile with -fdebug-info-for-profiling",
    gcc="compile with -g, and with binutils' assembler",
    rustc="compile with -Zdebug-info-for-profiling, on nightly",
)


class LocatedRuns(NamedTuple):
    """How often each instruction of the sampled functions ran, and where it is in the source."""

    address: Addresses
    size: Array
    runs: Array
    locations: Locations
    code: SampledCode
    functions: DwarfFunctions


def locate_runs(
    program: ProfiledProgram, named: Functions, counts: Counts, fill_all: bool
) -> LocatedRuns:
    symbolizer = program.require_symbolizer()
    ranges, branches = counts.ranges, counts.branches
    if ranges.counts.sum(dtype=float) >= _MOST_RUNS:
        raise LimitError("the counts are too large for a profile's 64 bits", program.file.name)
    hot = named.symbol_address if fill_all else ranges.start
    functions = DwarfFunctions(named, symbolizer, np.concatenate([hot, branches.target]))

    # Code that never ran in a function that did gets a count of 0, which says that it is cold.
    zero_firsts, zero_lasts = functions.all_ranges_of(hot)
    firsts = np.concatenate([ranges.start, zero_firsts])
    lasts = np.concatenate([ranges.end, zero_lasts])
    code = SampledCode(program.file, firsts, lasts)
    listed = code.add_up(firsts, lasts, 1) > 0
    runs = code.add_up(*ranges)[listed]
    address = code.address[listed]
    locations = symbolizer.locate(address)
    check_described(program, locations, runs)
    return LocatedRuns(address, code.instructions.size[listed], runs, locations, code, functions)


def correlate(
    program: ProfiledProgram, counts: Counts, reads: VtableReads | None, fill_all: bool = False
) -> SampleProfile:
    """With `fill_all`, functions that have no samples are listed too, with counts of 0."""
    located = locate_runs(program, Functions(program.file), counts, fill_all)
    builder = _Builder(program)
    builder.add_lines(located.locations, located.runs, located.size)
    builder.add_calls(counts.branches, located.functions.entered_at(counts.branches.target))
    if reads is not None:
        builder.add_vtables(reads)
    builder.profile.inferred = counts.inferred
    raise_lines_to_calls(builder.profile.functions.values())
    add_inlined_to_totals(builder.profile)
    return builder.profile


def line_offset(line: int, scope: Scope) -> int:
    return line - (scope.declaration.line or 0) & LINE_OFFSET_MASK


def inline_stacks(scopes: list[Scope]) -> list[tuple[str, tuple[Frame, ...]]]:
    """Each scope's name, or "", and the calls inlined on the way, with whole discriminators."""
    stacks: list[tuple[str, tuple[Frame, ...]]] = []
    for scope in scopes:
        name = sample_profile_name(scope.declaration.name)
        if scope.parent < 0:
            stacks.append((name, ()))
        else:
            caller, calls = stacks[scope.parent]
            site = line_offset(scope.call_line, scopes[scope.parent]), scope.call_discriminator
            stacks.append((caller and name, (*calls, (caller, site))))
    return stacks


class _Builder:
    def __init__(self, program: ProfiledProgram) -> None:
        self.profile = SampleProfile(flow_sensitive=program.is_flow_sensitive)
        self._symbolizer = program.require_symbolizer()
        self._unpack = cache(discriminators.unpacker(self.profile.flow_sensitive))
        self._canonical = cache(lambda declaration: sample_profile_name(declaration.name))

    def add_lines(self, locations: Locations, runs: Array, sizes: Array) -> None:
        """A location counts as its most frequent instruction; a total is in executed bytes."""
        order = np.lexsort((locations.discriminator, locations.line, locations.scope))
        keys = [c[order] for c in (locations.scope, locations.line, locations.discriminator)]
        heads = np.flatnonzero(run_heads(*keys))
        most = np.maximum.reduceat(runs[order], heads).tolist()
        executed = np.add.reduceat((runs * sizes)[order], heads).tolist()
        places = self._iter_places(locations, order[heads])
        for place, count, size in zip(places, most, executed, strict=True):
            if place:
                profile, location, factor = place
                profile.total += size
                profile.lines[location] = max(count * factor, profile.lines.get(location, 0))

    def add_calls(self, branches: Branches, callees: list[str | None]) -> None:
        is_call = np.array([callee is not None for callee in callees], bool)
        places = self._places_of(branches.source[is_call])
        counts = branches.counts[is_call].tolist()
        for place, callee, count in zip(places, filter(None, callees), counts, strict=True):
            self._function(callee).head += count
            if place:
                profile, location, _ = place
                profile.lines.setdefault(location, 0)
                add_target(profile.calls, location, callee, count)

    def add_vtables(self, reads: VtableReads) -> None:
        named = [(ip, name, count) for (ip, name, _), count in reads.items() if name]
        places = self._places_of(np.array([ip for ip, _, _ in named], np.uint64))
        for place, (_, name, count) in zip(places, named, strict=True):
            if place:
                profile, location, _ = place
                add_target(profile.vtables, location, name, count)

    def _places_of(
        self, addresses: Addresses
    ) -> Iterator[tuple[FunctionProfile, Location, int] | None]:
        return self._iter_places(self._symbolizer.locate(addresses), np.arange(len(addresses)))

    def _iter_places(
        self, locations: Locations, rows: Indices
    ) -> Iterator[tuple[FunctionProfile, Location, int] | None]:
        """For each row: the profile that it counts in, where, and its duplication factor."""
        scopes, unpack = locations.scopes, self._unpack
        # Both end with an item for a scope of -1.
        declared = [*(scope.declaration.line or 0 for scope in scopes), 0]
        profiles = [*self._profiles_of(scopes, declared), None]
        numbers = locations.scope[rows]
        offsets = locations.line[rows] - np.array(declared)[numbers] & LINE_OFFSET_MASK
        columns = (numbers, offsets, locations.discriminator[rows])
        for scope, offset, bits in zip(*(column.tolist() for column in columns), strict=True):
            if profile := profiles[scope]:
                base, factor = unpack(bits)
                yield profile, (offset, base), factor
            else:
                yield None

    def _profiles_of(
        self, scopes: list[Scope], declared: list[int]
    ) -> list[FunctionProfile | None]:
        profiles: list[FunctionProfile | None] = []
        canonical, unpack = self._canonical, self._unpack
        for parent, declaration, _, call_line, _, bits in scopes:
            name = canonical(declaration)
            profile = None
            if name and parent < 0:
                profile = self._function(name)
            elif name and (caller := profiles[parent]):
                key = ((call_line - declared[parent] & LINE_OFFSET_MASK, unpack(bits)[0]), name)
                profile = caller.inlined.get(key)
                if profile is None:
                    profile = caller.inlined[key] = FunctionProfile(name)
            profiles.append(profile)
        return profiles

    def _function(self, name: str) -> FunctionProfile:
        if name not in self.profile.functions:
            self.profile.functions[name] = FunctionProfile(name)
        return self.profile.functions[name]


def check_described(program: ProfiledProgram, locations: Locations, runs: Array) -> None:
    """Fail if the debug information is of no use for the code that ran; warn if for much of it."""
    symbolizer, name = program.require_symbolizer(), program.file.name
    if not runs.any():
        raise AbsentError(NO_SAMPLES, name)
    declared = np.array([scope.declaration.line is not None for scope in locations.scopes], bool)
    described: Mask = pick(declared, locations.scope)
    has_lines = locations.file != NO_FILE
    rebuild = f"{DEBUG_INFORMATION(program.file)} and record again"
    if symbolizer.missing:
        cure = (
            f"{symbolizer.describe_missing()}; restore it, or give its package as {option('--dwp')}"
        )
    elif runs[has_lines & ~described].sum() >= runs[~has_lines].sum():
        cure = f"it is assembly, or its functions have no declared line; {rebuild}"
    else:
        cure = f"it has no debug information; {rebuild}"

    if not runs[described].any():
        raise AbsentError(f"none of the code that ran can be profiled: {cure}", name)
    lost = runs[~described].sum(dtype=float) / runs.sum(dtype=float)
    if lost > _UNDESCRIBED_TO_WARN or symbolizer.missing:
        warn(f"{name}: {lost:.0%} of the code that ran cannot be profiled: {cure}")
    elif described.sum() >= _SURELY_DISCRIMINATED and not locations.discriminator.any():
        warn(
            f"{name}: its lines have no discriminators, so the branches within a line cannot be "
            f"told apart; {_FOR_DISCRIMINATORS(program.file)}"
        )
