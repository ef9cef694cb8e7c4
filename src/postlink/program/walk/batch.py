"""Walks some of a survey's functions once: decodes them, runs the walker, and lists their exits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from postlink.arch.catalog import Extension
from postlink.arch.flow import Flow
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    distinct,
    find_sorted,
    group_starts,
    owners,
    pick,
    spread,
)
from postlink.program.control_flow import DIRECT
from postlink.program.walk._interpreter import Interpreter
from postlink.program.walk._walker import Walker
from postlink.program.walk.patches import is_feature_test
from postlink.program.walk.terms import (
    EXIT,
    FALL,
    HIGH_HALF,
    LOW_HALF,
    REFERENCE,
    Finding,
    Value,
    unpack,
)

if TYPE_CHECKING:
    from postlink.program.walk.survey import Survey

_WAY_OUT = FALL - 1
#: Smaller numbers are never addresses, though firmware has its vector table at 0.
_LOWEST_ADDRESS = 8


class Walked(NamedTuple):
    exits: Array
    references: list[Array]
    #: The places in code whose address is formed.
    formed: Addresses
    unsupported: Extension | None


class Batch:
    """Runs beside other batches, so it changes only what is known of its own functions."""

    def __init__(self, survey: Survey, functions: Indices) -> None:
        self._survey, self._functions = survey, functions
        ranges, counts, self._own = survey.ranges(functions)
        outlined = _outlined_for(survey, ranges)
        extents, everything = survey.functions, np.append(ranges, outlined)
        self._code = survey.catalog.translate(
            extents.address[everything], extents.size[everything], extents.is_sized[everything]
        )
        self._first_range = group_starts(counts)
        #: The function of each range of the code.
        self._owner = np.append(functions[owners(counts)], outlined)
        self._patches, self._patched = _patches_at(survey, self._code.instructions.address)
        self._cpu = Interpreter(
            self._code,
            survey.arch.registers,
            survey.file.address_size,
            max(min(s.address for s in survey.file.sections if s.is_loaded), _LOWEST_ADDRESS),
            survey.linkage.is_position_dependent and survey.arch.has_absolute_operands,
            survey.linkage.bounds,
        )
        self._walker = self._new_walker(len(ranges), outlined)

    def walk(self, traits: Array) -> Walked:
        survey, functions = self._survey, self._functions
        frames = self._walker.walk(self._first_range, self._own, traits)
        survey.depth[functions], survey.findings[functions] = frames
        exits = self._exits()
        if len(self._patches):
            # Such a test comes straight back, and the site's patches say to where.
            is_test = is_feature_test(survey.file, exits["number"])
            is_test &= exits["value"] == Value.CONSTANT
            exits = exits[~(is_test & np.isin(exits["address"], self._patches["site"]))]
            exits = np.append(exits, self._patched_exits())
        exits["callee"] = survey.functions.starting_at(exits["number"])
        exits["callee"][exits["value"] != Value.CONSTANT] = -1
        formers, values = self._cpu.references.finish().reshape(-1, 2).T
        whole = _references(functions[formers], *unpack(values))
        formed = whole["number"][whole["value"] == Value.CONSTANT]
        formed = distinct(formed[survey.file.is_code(formed)])
        return Walked(exits, [whole, *self._halves()], formed, self._code.unsupported)

    def constant_arguments(self, traits: Array, calls: Array) -> list[list[int | None]]:
        registers, rows = self._walker.keep_registers(), self._code.instructions
        self._walker.walk(self._first_range, self._own, traits)
        found = []
        for function, address in calls[["function", "address"]].tolist():
            row = np.argmax((rows.address == address) & (self._owner[rows.owner] == function))
            kinds, numbers = unpack(registers[row, list(self._survey.arch.registers.arguments)])
            found.append(np.where(kinds == Value.CONSTANT, numbers, np.array(None)).tolist())
        return found

    def _new_walker(self, first_outlined: int, outlined: Indices) -> Walker:
        rows, patches = self._code.instructions, self._patches
        branches = np.flatnonzero(rows.having(Flow.CALL, Flow.JUMP))
        callees = self._survey.functions.starting_at(rows.target[branches])
        never_returns, outlined_at = np.zeros(len(rows), np.uint8), np.full(len(rows), -1, np.int32)
        never_returns[branches] = pick(self._survey.is_noreturn, callees)
        starts = rows.first[first_outlined:-1]
        outlined_at[branches] = pick(starts, find_sorted(outlined, callees), -1)
        first_patch = np.zeros(len(rows) + 1, np.int64)
        if len(patches):
            first_patch = group_starts(np.bincount(self._patched, minlength=len(rows)))
        jumps = patches["target"] * (patches["flow"] == Flow.JUMP)
        return Walker(self._cpu, self._code, never_returns, outlined_at, first_patch, jumps)

    def _function_of(self, rows: Indices) -> Indices:
        return self._owner[np.searchsorted(self._code.instructions.first, rows, "right") - 1]

    def _exits(self) -> Array:
        rows, (kind, depth, value) = self._code.instructions, self._walker.exits()
        leaving, falling = np.flatnonzero(kind & _WAY_OUT > 0), np.flatnonzero(kind & FALL > 0)
        both = np.concatenate([leaving, falling])
        exits = np.zeros(len(both), EXIT)
        exits["function"], exits["address"] = self._function_of(both), rows.address[both]
        exits["depth"], exits["is_jump"] = depth[both], kind[both] & _WAY_OUT != Flow.CALL
        left, fell = exits[: len(leaving)], exits[len(leaving) :]
        left["value"], left["number"] = unpack(value[leaving])
        is_direct = np.isin(rows.flow[leaving], DIRECT)
        left["in_register"] = ~is_direct & (self._code.operand[leaving] == 0)
        inner_calls = np.flatnonzero(rows.having(Flow.CALL) & (kind[:-1] == 0))
        left["may_call"] = np.isin(left["function"], self._function_of(inner_calls))
        left["may_call"] |= rows.flow[leaving] == Flow.RETURN
        fell["value"], fell["is_jump"], fell["falls"] = Value.CONSTANT, True, True
        fell["number"] = rows.address[falling] + rows.size[falling]
        is_constant = exits["value"] == Value.CONSTANT
        targets = exits["number"][is_constant]
        exits["number"][is_constant] = self._survey.file.code_addresses(targets)
        return exits

    def _patched_exits(self) -> Array:
        """Add what patches do to their functions' frames, and return their ways out."""
        survey, patches, owner = self._survey, self._patches, self._function_of(self._patched)
        depth, followed = self._walker.patches()
        flow, is_reached = patches["flow"], depth >= 0
        depth = depth + patches["growth"]
        np.maximum.at(survey.depth, owner[is_reached], depth[is_reached])
        survey.findings[owner[is_reached & (flow == Flow.INVALID)]] |= np.uint8(Finding.ALLOCA)
        returns = np.isin(flow, (Flow.RETURN, Flow.INDIRECT_JUMP))
        survey.findings[owner[is_reached & returns]] |= np.uint8(Finding.RETURNS)
        is_direct = np.isin(flow, (Flow.CALL, Flow.JUMP))
        exits = np.zeros(len(patches), EXIT)
        exits["function"], exits["may_call"], exits["address"] = owner, True, patches["site"]
        exits["is_jump"] = np.isin(flow, (Flow.JUMP, Flow.INDIRECT_JUMP))
        exits["depth"] = np.maximum(depth - survey.arch.pushed_by_call * exits["is_jump"], 0)
        exits["value"] = np.where(is_direct, Value.CONSTANT, Value.UNKNOWN)
        exits["number"] = np.where(is_direct, patches["target"], patches["site"])
        leaves = is_direct | np.isin(flow, (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP))
        return np.array(exits[leaves & is_reached & ~followed])

    def _halves(self) -> list[Array]:
        code, shapes, found = self._code, self._survey.catalog.shapes, []
        for value, field in ((LOW_HALF, "low_half"), (HIGH_HALF, "high_half")):
            if (shapes[field] < 0).all():
                continue
            bits = shapes[field][code.shape]
            rows = np.flatnonzero(bits >= 0)
            numbers = bits[rows].astype(np.uint64) + code.operand[rows]  # adrp's is its operand.
            found.append(_references(self._owner[code.instructions.owner[rows]], value, numbers))
        return found


def _outlined_for(survey: Survey, ranges: Indices) -> Indices:
    """The outlined functions that these use, and that those use, in order."""
    functions, found = survey.functions, np.zeros(0, np.int64)
    while len(ranges) and survey.is_outlined.any():
        rows = survey.arch.decode(functions.address[ranges], functions.size[ranges])
        callees = functions.starting_at(rows.target[rows.having(Flow.CALL, Flow.JUMP)])
        ranges = np.setdiff1d(callees[pick(survey.is_outlined, callees)], found)
        found = np.union1d(found, ranges)
    return found


def _patches_at(survey: Survey, addresses: Addresses) -> tuple[Array, Indices]:
    """The patches at these instructions, in their order, and the row of each."""
    sites = survey.patches["site"]
    rows = np.flatnonzero(find_sorted(sites, addresses if len(sites) else sites) >= 0)
    begin, end = sites.searchsorted(addresses[rows]), sites.searchsorted(addresses[rows], "right")
    return survey.patches[spread(begin, end - begin)], rows[owners(end - begin)]


def _references(functions: Indices, values: Array | int, numbers: Array) -> Array:
    references = np.zeros(len(functions), REFERENCE)
    references["function"], references["value"], references["number"] = functions, values, numbers
    return references
