"""Sorts the ways out of each function: known callees, switches, and calls through pointers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    distinct,
    find_sorted,
    join_records,
    owners,
    spread,
)
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import NO_SECTION, UNDEFINED, WEAK, SymbolIndex
from postlink.program.calls.graph import (
    ANY_TARGET,
    UNKNOWN_TARGET,
    EdgeSource,
    Externals,
    Program,
    Role,
    edges_between,
    merged,
)
from postlink.program.calls.patched import through_keys
from postlink.program.walk.extents import name_functions
from postlink.program.walk.linkage import MARKERS, Holds
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import EXIT, Finding, Value

_LOADER = "(dynamic linker)"
_FOREIGN = "(a pointer read from outside the file)"
_COMPUTED = "(an address computed at run time)"
_EXITS_AT_ONCE = 1 << 16


class Sites(NamedTuple):
    edges: Array
    #: The exits that the compiler sees as indirect calls, and which of them may go anywhere.
    indirect: Array
    is_open: Mask


def sort_sites(
    program: Program, externals: Externals, survey: Survey, has_fixed_frame: Mask
) -> Sites:
    exits, linkage = survey.exits, survey.linkage
    is_switch = _is_switch(survey, has_fixed_frame)
    # A case of a switch may be entered with other values in its registers than the walk saw.
    switches = survey.findings & Finding.DISPATCHES > 0
    switches[exits["function"][exits["is_jump"] & (exits["value"] != Value.CONSTANT)]] = False
    switches[exits["function"][is_switch]] = True
    exits = exits.compress(~is_switch)
    if len(redirections := _redirections(survey)):
        exits = join_records([exits, redirections])
    exits = _lift_from_outlined(survey, through_keys(survey.file, exits))
    is_doubtful = exits["in_register"] & switches[exits["function"]]

    is_direct, is_slot = exits["value"] == Value.CONSTANT, exits["value"] == Value.SLOT
    is_linked, is_settled = is_direct.copy(), is_direct.copy()
    is_linked[is_slot] = linkage.in_got(exits["number"][is_slot])
    is_settled[is_slot] = linkage.is_constant(exits["number"][is_slot])
    edges = [
        *_direct_edges(program, externals, exits, is_direct),
        *_through_slots(program, externals, survey, exits[is_slot]),
        *_to_the_unseen(program, externals, survey, exits),
    ]
    # Nothing else calls through the vector table, so its handlers are not among the targets.
    dispatched = exits[(exits["value"] == Value.ELEMENT) & program.vectors.holds(exits["number"])]
    for handler in set(program.starting_at(program.vectors.handlers[2:]).tolist()):
        edges.append(_edges(dispatched, handler))
    is_indirect = ~is_linked | is_doubtful
    found = join_records(edges)
    return Sites(
        found.compress(found["callee"] >= 0),
        exits[is_indirect],
        (~is_settled | is_doubtful)[is_indirect],
    )


def _direct_edges(
    program: Program, externals: Externals, exits: Array, is_direct: Mask
) -> Iterator[Array]:
    """A piece at a time, and merged, since most calls repeat another of their function's."""
    callees = np.full(len(exits), -1, np.int32)
    callees[is_direct] = nodes_at(program, externals, exits["number"][is_direct])
    for start in range(0, len(exits), _EXITS_AT_ONCE):
        rows = start + np.flatnonzero(callees[start : start + _EXITS_AT_ONCE] >= 0)
        yield merged(_edges(exits.take(rows), callees[rows]))


def _redirections(survey: Survey) -> Array:
    """A function that overwrites a return address goes wherever that then leads."""
    functions = np.flatnonzero(survey.findings & Finding.REDIRECTS)
    exits = np.zeros(len(functions), EXIT)
    exits["function"], exits["is_jump"] = functions, True
    exits["address"] = survey.functions.address[functions]
    exits["depth"] = np.maximum(survey.depth[functions] - survey.file.address_size, 0)
    return exits


def _to_the_unseen(
    program: Program, externals: Externals, survey: Survey, exits: Array
) -> list[Array]:
    """Calls whose targets need not be among the functions whose address is taken."""
    exits = exits.compress(exits["value"] != Value.CONSTANT)
    value, number = exits["value"], exits["number"]
    is_foreign = np.isin(value, (Value.SLOT, Value.ELEMENT)) & survey.linkage.is_outside(number)
    # A place in the code plus something unknown. With data for a base, it is a table of distances.
    is_computed = (value == Value.INDEXED) & survey.linkage.is_outside(number)
    is_computed |= (value == Value.INDEXED) & (program.pointed_to(number) >= 0)
    edges = []
    for name, chosen in ((_FOREIGN, is_foreign), (_COMPUTED, is_computed)):
        if chosen.any():
            edges.append(_edges(exits[chosen], externals.placeholder(name)))
            edges[-1]["source"] = EdgeSource.ADDRESS_TAKEN
    return edges


def _lift_from_outlined(survey: Survey, exits: Array) -> Array:
    """Give an outlined function's indirect calls to its callers, whose records have their types."""
    for _ in range(3):  # Outlined functions may use others.
        is_inner = survey.is_outlined[exits["function"]] & (exits["value"] != Value.CONSTANT)
        is_inner[is_inner] = ~survey.linkage.in_got(exits["number"][is_inner])
        if not is_inner.any():
            break
        inner = np.sort(exits[is_inner], order="function")
        direct = exits[exits["value"] == Value.CONSTANT]
        callees = survey.functions.starting_at(direct["number"])
        begin, end = np.searchsorted(inner["function"], [callees, callees + 1])
        lifted, inner = direct[owners(end - begin)], inner[spread(begin, end - begin)]
        lifted["depth"] += inner["depth"]
        lifted["is_jump"] &= inner["is_jump"]
        lifted["value"], lifted["number"] = Value.UNKNOWN, np.arange(len(lifted))
        is_read = np.isin(inner["value"], (Value.SLOT, Value.ELEMENT))
        is_foreign = is_read & survey.linkage.is_outside(inner["number"])
        lifted["value"][is_foreign] = Value.ELEMENT
        lifted["number"][is_foreign] = inner["number"][is_foreign]
        exits = np.append(exits[~is_inner], lifted)
    return exits


def nodes_at(program: Program, externals: Externals, addresses: Addresses) -> Indices:
    """The function at each address, which may be outside the file. -1 for a null pointer."""
    nodes = program.starting_at(addresses)
    symbols = program.file.symbols
    is_unresolved = (symbols.section == UNDEFINED) & (symbols.binding != WEAK)
    # A weak function that nothing defines is at 0, and is not called. One that the linker was
    # told to leave unresolved is there too.
    imports = len(program.survey.linkage.symbols) if program.survey else 0
    imports += program.file.is_relocatable  # A module's have addresses.
    missing = (nodes < 0) & ((addresses != 0) | (is_unresolved[1:].any() and not imports))
    if len(places := distinct(addresses[missing])):
        inverse = find_sorted(places, addresses[missing])
        names = name_functions(program.file, places, _absolute_symbols(program.file))
        nodes[missing] = np.array([externals.node(name) for name in names])[inverse]
    return nodes


def _absolute_symbols(file: ObjectFile) -> SymbolIndex:
    """How a linker script names the routines in a ROM, and a module those of the kernel.

    They have no type, but may have a Thumb bit.
    """
    symbols = replace(file.symbols, address=file.code_addresses(file.symbols.address))
    is_outside = symbols.section == (UNDEFINED if file.is_relocatable else NO_SECTION)
    return SymbolIndex(symbols, is_outside & (symbols.address != 0))


def imported_nodes(externals: Externals, survey: Survey, rows: Array) -> Indices:
    """The nodes of these dynamic symbols."""
    used, inverse = np.unique(rows, return_inverse=True)
    names = survey.linkage.symbols.names
    nodes = [externals.node(names[row]) for row in used.tolist()]
    return np.array(nodes, np.int64)[inverse]


def _edges(exits: Array, callees: Indices | int) -> Array:
    return edges_between(
        exits["function"], callees, EdgeSource.CODE, exits["depth"], exits["is_jump"]
    )


def _through_slots(
    program: Program, externals: Externals, survey: Survey, exits: Array
) -> list[Array]:
    """Edges to what the slots hold when the program starts."""
    holds, values = survey.linkage.read(exits["number"])
    addresses = program.file.code_addresses(values)
    here, imported = holds == Holds.ADDRESS, holds == Holds.IMPORT
    is_constant = survey.linkage.is_constant(exits["number"])
    # A variable may start out as the address of a routine in a ROM.
    is_routine = survey.linkage.is_outside(addresses) & (values + MARKERS > 2 * MARKERS)
    here &= is_constant | is_routine | (program.starting_at(addresses) >= 0)
    edges = [
        _edges(exits[here], nodes_at(program, externals, addresses[here])),
        _edges(exits[imported], imported_nodes(externals, survey, values[imported])),
    ]
    for found, rows in zip(edges, (here, imported), strict=True):
        found["source"][~is_constant[rows]] = EdgeSource.ADDRESS_TAKEN
    loaded = (holds == Holds.LOADER) | (survey.linkage.is_lazy_slot(exits["number"]) & ~imported)
    if loaded.any():
        edges.append(_edges(exits[loaded], externals.placeholder(_LOADER)))
    if (unread := is_constant & (holds == Holds.NOTHING)).any():
        edges.append(_edges(exits[unread], externals.node(UNKNOWN_TARGET, Role.UNKNOWN)))
    for resolver in np.unique(addresses[holds == Holds.CHOICE]).tolist():
        chosen = exits[(holds == Holds.CHOICE) & (addresses == resolver)]
        edges += [_edges(chosen, node) for node in _choices(program, externals, survey, resolver)]
    return edges


def functions_referenced(program: Program, survey: Survey, function: int) -> Indices:
    """The functions whose addresses this one forms or loads."""
    references = survey.references[survey.references["function"] == function]
    formed = references["number"][references["value"] == Value.CONSTANT]
    loaded = survey.linkage.read(references["number"][references["value"] == Value.SLOT])[1]
    nodes = program.pointed_to(np.append(formed, loaded))
    return np.unique(nodes[nodes >= 0])


def _choices(program: Program, externals: Externals, survey: Survey, resolver: int) -> list[int]:
    """What an ifunc may be: what its resolver refers to, unless that calls others to choose."""
    function = int(program.starting_at(np.array([resolver], np.uint64))[0])
    nodes = functions_referenced(program, survey, function).tolist()
    delegates = (survey.exits["function"] == function).any()
    return [externals.node(ANY_TARGET, Role.SET)] if delegates or not nodes else list(nodes)


def _is_switch(survey: Survey, has_fixed_frame: Mask) -> Mask:
    """Which exits are indirect jumps that stay in their function."""
    exits = survey.exits
    rows = np.flatnonzero(exits["is_jump"] & (exits["value"] != Value.CONSTANT))
    jumps = exits[rows]
    function, table = jumps["function"], jumps["number"]
    distances = survey.file.read_integers(table, 4)[0].astype(np.int32).astype(np.uint64)
    first_pointer = survey.file.code_addresses(survey.linkage.read(table)[1])
    is_indexed, is_element = jumps["value"] == Value.INDEXED, jumps["value"] == Value.ELEMENT
    # A compiler takes its frame down before a tail call.
    is_exact = survey.findings[function] & Finding.INEXACT == 0
    is_inside = partial(_is_inside, survey, function)
    result = np.zeros(len(exits), bool)
    result[rows] = (
        (is_indexed & (is_inside(table) | is_inside(table + distances)))
        # RV64's pointers to cases may be as narrow as distances.
        | (is_element & (is_inside(first_pointer) | is_inside(distances)))
        | (has_fixed_frame[function] & is_exact & (jumps["depth"] > 0) & ~jumps["may_call"])
    )
    return result


def _is_inside(survey: Survey, functions: Indices, addresses: Addresses) -> Mask:
    """Whether each address is past the entry of its function, or in another of its pieces."""
    starts, sizes = survey.functions.address, survey.functions.size
    offsets = addresses - starts[functions]
    inside: Mask = (offsets > 0) & (offsets < sizes[functions])
    for row, function in zip(
        np.flatnonzero(~inside).tolist(), functions[~inside].tolist(), strict=True
    ):
        if pieces := survey.pieces(function)[1:]:
            inside[row] = (addresses[row] - starts[pieces] < sizes[pieces]).any()
    return inside
