"""Chooses what to read and follow, and gives each narrowed call its set in the graph."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from postlink.core.arrays import Array, Indices, Mask
from postlink.core.errors import PostlinkError, warn
from postlink.dwarf.symbolizer import Symbolizer
from postlink.dwarf.types import Signature
from postlink.program.calls.graph import Program
from postlink.program.calls.narrowing.blocks import iter_bodies
from postlink.program.calls.narrowing.linking import FlowJoiner
from postlink.program.calls.narrowing.targets import Pool, Reach, Targets
from postlink.program.calls.narrowing.tracker import Tracked, Tracker
from postlink.program.calls.narrowing.world import World
from postlink.program.calls.taken import hidden_pointers
from postlink.program.walk.survey import Survey

#: In bytes of described code. Past the first, only the functions with such calls are run; and of
#: those, past the second, none.
WHOLE_PROGRAM, MOST_TRACKED = 256 << 10, 512 << 10


@dataclass
class Narrowed:
    targets: Targets
    #: By the row of each open call that could be narrowed.
    reach: dict[int, Reach]

    @cached_property
    def uncalled(self) -> Indices:
        """The escaped functions of a type that no call is seen to have."""
        called = {p.signature.parts for r in self.reach.values() for p in r.pools if p.signature}
        signatures = ((f, self.targets.signature[f]) for f in sorted(self.targets.escaped))
        return np.array([f for f, own in signatures if own and own.parts not in called], np.int64)

    def members(self, checks: bool, entry_points: set[int]) -> dict[int, frozenset[int]]:
        """Each call's functions. `entry_points` are those of `uncalled` that no cast explains."""
        targets = self.targets
        reached = set().union(*(r.functions for r in self.reach.values() if not r.pools))
        strays = set(self.uncalled.tolist()) - targets.vouched - entry_points - reached

        def in_doubt(signature: Signature) -> set[int]:
            if targets.is_generic(signature) and (checks or not targets.is_whole):
                return targets.escaped - entry_points
            return targets.alike(signature) | (strays if checks else set())

        @cache
        def of_pool(pool: Pool) -> set[int]:
            return targets.members(pool, in_doubt)

        @cache
        def of_call(reach: Reach) -> frozenset[int]:
            found = reach.functions.union(*map(of_pool, reach.pools))
            if not found:  # Then something is not as it seems.
                found = found.union(*(of_pool(Pool(p.signature, False)) for p in reach.pools))
            return (
                found
                if found or not reach.may_leave
                else frozenset(targets.escaped - entry_points or targets.taken)
            )

        return {row: of_call(reach) for row, reach in self.reach.items()}


def narrow(program: Program, calls: Array, taken: Indices, is_folded: Mask) -> Narrowed | None:
    """For these `EXIT` rows. None if there is no debug information to go by."""
    survey = program.survey
    if not (survey and len(calls) and survey.arch.registers.arguments) or survey.is_patched:
        return None
    try:
        if not (symbolizer := Symbolizer.find(program.file)):
            return None
        own = taken[taken < len(program.address)]
        narrowed = _narrow(program, survey, symbolizer, calls, own, is_folded)
    except PostlinkError as error:
        warn(f"{error}; calls through pointers are not narrowed by debug information")
        return None
    if symbolizer.missing:
        warn(f"{program.file.name}: {symbolizer.describe_missing()}: calls may reach more targets")
    return narrowed


def _narrow(
    program: Program,
    survey: Survey,
    symbolizer: Symbolizer,
    calls: Array,
    taken: Indices,
    is_folded: Mask,
) -> Narrowed | None:
    is_described = (symbolizer.units_at(program.address) >= 0) & survey.is_walked
    is_described &= ~survey.is_outlined
    sizes = survey.functions.size
    # Another file's code may do anything to this one's data.
    is_whole = sizes[is_described].sum() <= WHOLE_PROGRAM and not survey.linkage.receives_pointers
    callers = np.unique(calls["function"][is_described[calls["function"]]])
    if not len(callers):
        return None
    if sizes[callers].sum() > MOST_TRACKED:
        cause = f"over {MOST_TRACKED >> 10} KiB of its functions call through pointers"
        warn(f"{program.file.name}: {cause}, too many to narrow by debug information")
        return None
    world = World(survey, symbolizer, set(np.flatnonzero(is_folded).tolist()))
    world.variables.read_units(None if is_whole else program.address[np.append(callers, taken)])
    chosen = np.flatnonzero(is_described) if is_whole else callers
    typed = [f for f in chosen.tolist() if world.variables.is_typed(world.addresses[f])]
    if not np.isin(callers, typed).any():
        return None
    found = _track(world, np.array(typed))
    if is_whole:
        entered = {*taken.tolist(), *program.starting_at(program.vectors.handlers).tolist()}
        FlowJoiner(world, found).link(entered, hidden_pointers(program, survey))
    values = {
        row: call.target
        for row, (function, address) in enumerate(calls[["function", "address"]].tolist())
        if function in found and (call := found[function].calls.get(address))
    }
    targets = Targets(world, set(taken.tolist()), bool(is_whole))
    return Narrowed(targets, targets.reach(values))


def _track(world: World, functions: Indices) -> dict[int, Tracked]:
    bodies = zip(functions.tolist(), iter_bodies(world.survey, functions), strict=True)
    return {f: Tracker(world, f, body).run() for f, body in bodies if body.row_at}
