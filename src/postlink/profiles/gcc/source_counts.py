"""Moves counts from addresses to the source as GCC sees it when it reads a profile.

That is before it clones or splits any function, so what it made of one function is put together:

    f.cold                 is described as part of f, and needs nothing
    f.isra.0               a clone: its counts, and its calls, are added to f's
    f.part.0               the rest of f, after a head that may have been inlined: its counts go to
                           each copy of that head, in the measure that the copy called it
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, find_sorted
from postlink.core.suffixes import PARTIAL_INLINING_MARKER, split_from
from postlink.dwarf.symbolizer import Locations, Scope
from postlink.profiles.formats.gcc import VERSIONS
from postlink.profiles.gcc import releases
from postlink.profiles.lines.source_counts import line_offset, locate_runs
from postlink.profiles.model import FunctionProfile, Location, SampleProfile, add_target
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import SampledCode
from postlink.profiles.shaping import total_from_lines
from postlink.program.control_flow import CALLS
from postlink.program.functions import Functions
from postlink.recordings.counts import Branches, Counts

#: What one sample counts in a version 2 file.
_RESOLUTION = 1024


@dataclass(eq=False)
class _Body:
    """The code of one symbol, with its cold part."""

    profile: FunctionProfile
    is_part: bool = False
    #: For a part: how often each copy of its function's head called it.
    heads: Counter[FunctionProfile] = field(default_factory=Counter)


class _Place(NamedTuple):
    body: _Body
    profile: FunctionProfile
    location: Location
    discriminator: releases.Discriminator


def correlate(
    program: ProfiledProgram, counts: Counts, gcov_version: int | None, fill_all: bool = False
) -> SampleProfile:
    release, version = releases.choose(program, counts.ranges.start, gcov_version)
    named = Functions(program.file)
    located = locate_runs(program, named, counts, fill_all)
    builder = _Builder(release, located.locations, located.address)
    builder.add_lines(located.runs)
    builder.add_calls(counts.branches, named, located.code)
    if version == VERSIONS[0]:
        builder.omit_zeros_near_jump_tables(counts.branches, located.code)
    profile = SampleProfile(builder.functions(), inferred=counts.inferred, gcov_version=version)
    if version == VERSIONS[0]:
        profile.functions = {name: _for_old_gcc(f) for name, f in profile.functions.items()}
    total_from_lines(profile.functions.values())
    for function in profile.functions.values():
        # A long-running function is seldom seen to start. With no entry, GCC takes it for dead.
        function.head = max(function.head, min(function.total, 1))
    return profile


def _for_old_gcc(function: FunctionProfile) -> FunctionProfile:
    """Before 16, GCC takes samples for exact counts, and rounds them as it inlines and scales."""
    scaled = FunctionProfile(function.name)
    scaled.add(function, _RESOLUTION)
    hottest = max((n for each in scaled.iter_nested() for n in each.lines.values()), default=0)
    # It scales a whole function by its head count, over the count of its first block's lines.
    scaled.head = scaled.head or hottest
    if hottest:
        # A count of 1 is cold, where 0 would claim that the line can never run.
        for each in scaled.iter_nested():
            each.lines = {location: count or 1 for location, count in each.lines.items()}
    return scaled


class _Builder:
    def __init__(self, release: int, locations: Locations, addresses: Addresses) -> None:
        self._release = release
        self._addresses = addresses
        self._bodies: list[_Body] = []
        owners = self._owners_of(locations.scopes)
        #: For each instruction.
        self._places: list[_Place | None] = []
        columns = (locations.scope, locations.line, locations.discriminator)
        for scope, line, bits in zip(*(column.tolist() for column in columns), strict=True):
            place = None
            if scope >= 0 and (owner := owners[scope]):
                place = _Place(
                    owner[0], owner[1], *self._locate(locations.scopes[scope], line, bits)
                )
            self._places.append(place)

    def _locate(
        self, scope: Scope, line: int, bits: int
    ) -> tuple[Location, releases.Discriminator]:
        discriminator = releases.unpack(self._release, bits)
        return (line_offset(line, scope), discriminator.base), discriminator

    def _owners_of(self, scopes: list[Scope]) -> list[tuple[_Body, FunctionProfile] | None]:
        owners: list[tuple[_Body, FunctionProfile] | None] = []
        for scope in scopes:
            name, owner = scope.declaration.name, None
            if name and scope.parent < 0:
                self._bodies.append(body := _Body(FunctionProfile(name)))
                owner = body, body.profile
            elif name and (owner := owners[scope.parent]) and name != owner[1].name:
                # One that has its caller's name is a part or a recursion, and counts as the caller.
                at, _ = self._locate(
                    scopes[scope.parent], scope.call_line, scope.call_discriminator
                )
                owner = owner[0], owner[1].inlined_at(at, name)
            owners.append(owner if name else None)
        return owners

    def add_lines(self, runs: Array) -> None:
        """Each copy of a location counts as its most frequent instruction. The copies add up."""
        copies: defaultdict[tuple[FunctionProfile, Location, int], int] = defaultdict(int)
        for place, count in zip(self._places, runs.tolist(), strict=True):
            if place:
                key = place.profile, place.location, place.discriminator.copy
                copies[key] = max(copies[key], count * place.discriminator.multiplicity)
        for (profile, location, _), count in copies.items():
            profile.lines[location] = profile.lines.get(location, 0) + count

    def add_calls(self, branches: Branches, named: Functions, code: SampledCode) -> None:
        """Only indirect calls list their targets, so that GCC promotes none to a neighbour's."""
        symbols = zip(named.symbol_address.tolist(), named.symbol_names, strict=True)
        entries = {address: name for address, name in symbols if not split_from(name)}
        is_call = code.has_at(branches.source, *CALLS)
        is_indirect = code.has_at(branches.source, Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP)
        sources, targets = (find_sorted(self._addresses, ends) for ends in branches[:2])
        for row in np.flatnonzero(np.isin(branches.target, np.array([*entries], np.uint64))):
            caller, callee = self._place_at(sources[row]), self._place_at(targets[row])
            if not callee or (caller and caller.body is callee.body and not is_call[row]):
                continue  # A loop may begin at the entry.
            body, count = callee.body, int(branches.counts[row])
            body.profile.head += count
            body.is_part = PARTIAL_INLINING_MARKER in entries[int(branches.target[row])]
            if caller and body.is_part and caller.profile.name == body.profile.name:
                body.heads[caller.profile] += count
            elif caller and is_indirect[row]:
                add_target(caller.profile.calls, caller.location, body.profile.name, count)

    def omit_zeros_near_jump_tables(self, branches: Branches, code: SampledCode) -> None:
        """GCC merges the like tails of cases, and what is left has the line of just one of them.

        So the counts of such a function do not add up. Before 16, GCC balances them better if it
        may guess for the lines that were not seen.
        """
        jumps = code.has_at(branches.source, Flow.INDIRECT_JUMP)
        rows = (find_sorted(self._addresses, ends[jumps]).tolist() for ends in branches[:2])
        bodies = set()
        for source, target in zip(*rows, strict=True):
            jump, case = self._place_at(source), self._place_at(target)
            if jump and case and jump.body is case.body:
                bodies.add(jump.body)
        for body in bodies:
            body.profile.lines = {at: count for at, count in body.profile.lines.items() if count}

    def _place_at(self, row: int) -> _Place | None:
        return self._places[row] if row >= 0 else None

    def functions(self) -> dict[str, FunctionProfile]:
        functions: dict[str, FunctionProfile] = {}
        shares = {}
        for body in self._bodies:
            calls = body.profile.head
            own = set(body.profile.iter_nested())
            heads = Counter({head: n for head, n in body.heads.items() if head not in own})
            body.profile.head = 0  # A call of the part is no new call of the function.
            for head, count in heads.items():
                head.add(body.profile, count / calls)
            body.profile.head = calls
            # Where GCC saw that the head does nothing, it calls the part directly.
            shares[body] = 1 - heads.total() / calls if heads else 1
        for body, share in shares.items():
            if share:
                name = body.profile.name
                functions.setdefault(name, FunctionProfile(name)).add(body.profile, share)
        return functions
