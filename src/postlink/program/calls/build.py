"""Puts the call graph together from the tables and the code."""

from collections import Counter
from copy import deepcopy
from functools import cache, partial
from typing import TypeVar, get_args

import numpy as np

from postlink.arch import architecture_of, why_unsupported
from postlink.arch.interrupts import Vectors
from postlink.core.arrays import Addresses, Array, Mask, find_sorted, join_records
from postlink.core.errors import AbsentError, UnsupportedError, UsageError, warn
from postlink.core.progress import step
from postlink.core.table import Table
from postlink.dwarf.frame_info import read_frame_info
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import SectionType
from postlink.objfile.kernel_module import module_name
from postlink.objfile.symbols import UNDEFINED, how_to_unstrip
from postlink.program.calls.graph import (
    DIRECT_SOURCES,
    EDGE,
    POINTER_CALL,
    WHOLE_FRAME,
    EdgeSource,
    Externals,
    Graph,
    Program,
    Role,
    bypassed,
    edges_between,
    merged,
    pair_keys,
)
from postlink.program.calls.indirect import (
    CallEvidence,
    TypeIds,
    TypeIdTable,
    indirect_edges,
    read_debug_info,
)
from postlink.program.calls.orc_frames import read_orc_frames
from postlink.program.calls.patched import read_patches
from postlink.program.calls.sites import Sites, functions_referenced, nodes_at, sort_sites
from postlink.program.calls.taken import address_taken
from postlink.program.image import Image
from postlink.program.walk.extents import name_functions
from postlink.program.walk.near import NearSurvey
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import EXIT
from postlink.tables.call_graph_layout import TargetKind
from postlink.tables.reader import is_rewritten

S = TypeVar("S", bound=Survey)

_ANDROID_RELOCATIONS = (SectionType.ANDROID_REL, SectionType.ANDROID_RELA)


def build_graph(image: Image, type_ids: TypeIds = "check") -> Graph:
    return connect(find_calls(image), type_ids)


@step("Finding the calls")
def find_calls(image: Image, fixed_frames: Addresses | None = None) -> CallEvidence:
    """`fixed_frames`: more functions than `.stack_sizes` has, whose frames are of fixed size."""
    file, records = image.file, fresh_table(image, "call_graph")
    fixed = np.append(
        _addresses(fresh_table(image, "stack_sizes")),
        _addresses(None) if fixed_frames is None else fixed_frames,
    )
    if reason := why_unchecked(file):
        if records is None:
            raise UnsupportedError(
                f"{reason}, and it has no call graph section to go by", file.name
            )
        program = _from_tables_alone(image, reason, _addresses(records))
    else:
        program = _from_code(image, fixed, _addresses(records))

    externals = Externals(len(program.address))
    kinds, types = _read_types(image, program, records)
    if survey := program.survey:
        sites = sort_sites(program, externals, survey, np.isin(program.address, fixed))
        taken = address_taken(program, externals, survey, kinds == TargetKind.NOT_A_TARGET)
        to_main, private = _start_main(program, survey, sites)
        taken, found = taken[~np.isin(taken, private)], join_records([sites.edges, to_main])
    else:
        sites = Sites(np.zeros(0, EDGE), np.zeros(0, EXIT), np.zeros(0, bool))
        is_marked = np.isin(kinds, (TargetKind.KNOWN_TYPE, TargetKind.UNKNOWN_TYPE))
        taken, found = np.flatnonzero(is_marked), sites.edges
    listed = found[:0] if records is None else _table_edges(image, program, externals)
    narrowed = cache(partial(read_debug_info, program, sites, types, taken))
    return CallEvidence(program, externals, sites, types, taken, found, listed, narrowed)


def build_near_graph(image: Image, starts: Addresses) -> Graph | None:
    """A graph in which only the functions at `starts` have edges, the same as in the whole.

    None if that cannot be known without the whole, as of a call through a pointer. Of the functions
    whose address is taken, it has only the exported ones.
    """
    file, records = image.file, fresh_table(image, "call_graph")
    if why_unchecked(file) or file.is_relocatable or architecture_of(file).interrupts:
        return None
    fixed = _addresses(fresh_table(image, "stack_sizes"))
    survey = _begin_survey(NearSurvey, image, fixed, _addresses(records), Vectors())
    functions, imports = survey.functions, survey.linkage.symbols
    asked = functions.starting_at(starts)
    if (asked < 0).any() or not survey.walk_near(asked) or survey.file.entry in starts:
        return None
    program = Program(file, survey.frames, functions.address, functions.names, survey)
    externals = Externals(len(functions))
    sites = sort_sites(program, externals, survey, np.isin(program.address, fixed))
    typed_callers = _read_types(image, program, records)[1].caller
    if np.isin(asked, np.append(sites.indirect["function"], typed_callers)).any():
        return None
    listed = sites.edges[:0] if records is None else _table_edges(image, program, externals)
    roles = np.append(_roles(program), externals.roles).astype(np.uint8)
    edges = _united(sites.edges, listed[np.isin(listed["caller"], asked)], roles == Role.HIDDEN)
    edges = edges[np.isin(edges["caller"], asked)]
    names = [*program.names, *externals.numbers]
    # Two versions of an import are one node, whose number depends on which is called elsewhere.
    uses = Counter(imports.names.take(imports.section == UNDEFINED))
    if not (
        np.isin(edges["source"], (EdgeSource.CODE, DIRECT_SOURCES)).all()
        and np.isin(roles[edges["callee"]], (Role.FUNCTION, Role.LIBRARY)).all()
        and all(uses[names[callee]] < 2 for callee in edges["callee"].tolist())
        and not survey.unsupported
    ):
        return None
    exported = program.starting_at(imports.address[imports.is_function])
    return Graph.of(program, externals, roles=roles, edges=edges, taken=exported[exported >= 0])


def check_type_ids(type_ids: TypeIds) -> None:
    if type_ids not in get_args(TypeIds):
        raise UsageError(f"type_ids must be check, trust or ignore, not {type_ids!r}")


@step("Joining the calls")
def connect(calls: CallEvidence, type_ids: TypeIds) -> Graph:
    """The graph, in which indirect calls lead as far as `type_ids` lets them."""
    check_type_ids(type_ids)
    program, externals = calls.program, deepcopy(calls.externals)
    indirect, entry_points, targets = indirect_edges(calls._replace(externals=externals), type_ids)
    rom_handlers = nodes_at(program, externals, program.vectors.outside)
    roles = np.append(_roles(program), externals.roles).astype(np.uint8)
    edges = _united(join_records([calls.found, indirect]), calls.listed, roles == Role.HIDDEN)
    roles[edges["callee"][roles[edges["callee"]] == Role.HIDDEN]] = Role.FUNCTION
    roles.flags.writeable = edges.flags.writeable = False
    return Graph.of(
        program,
        externals,
        roles=roles,
        edges=edges,
        taken=calls.taken,
        entry_points=entry_points,
        pointer_calls=_pointer_calls(calls.sites, targets),
        rom_handlers=rom_handlers.tolist(),
    )


def _pointer_calls(sites: Sites, targets: Array) -> Array:
    exits = sites.indirect[sites.is_open]
    calls = np.zeros(len(exits), POINTER_CALL)
    calls["function"], calls["address"] = exits["function"], exits["address"]
    calls["targets"] = targets
    return calls.take(np.lexsort((calls["targets"], calls["address"], calls["function"])))


def fresh_table(image: Image, name: str) -> Table | None:
    """A compiler's table, unless BOLT has since moved the code. Reading it warns of that."""
    table = image.find_table(name)
    return None if is_rewritten(image.file) else table


def _addresses(table: Table | None) -> Addresses:
    return np.zeros(0, np.uint64) if table is None else table["address"]


def why_unchecked(file: ObjectFile) -> str:
    if file.format != "ELF":
        return f"its code cannot be followed: it is {file.format}, not ELF"
    if reason := why_unsupported(file):
        return f"its code cannot be followed: {reason}"
    if module_name(file) and file.machine != Machine.X86_64:
        return f"its code cannot be followed: it is a module for {file.machine_name}, not x86-64"
    if file.is_relocatable and not module_name(file):
        return "its code cannot be followed until it is linked"
    if isinstance(file, ElfFile) and file.sections_of_type(*_ANDROID_RELOCATIONS):
        return "its code cannot be followed: its relocations are packed in Android's format"
    if not file.holds_code:
        return "it has no section of code"
    if reason := architecture_of(file).why_ambiguous:
        return f"its code cannot be followed: {reason}"
    return ""


def _from_tables_alone(image: Image, reason: str, recorded: Addresses) -> Program:
    address = np.union1d(image.file.functions.address, recorded)
    names = name_functions(image.file, address)
    return Program(image.file, read_frame_info(image.file), address, names, unchecked=reason)


def _from_code(image: Image, fixed: Addresses, recorded: Addresses) -> Program:
    file = image.file
    interrupts = architecture_of(file).interrupts
    vectors = interrupts.find_vectors() if interrupts else Vectors()
    survey = _begin_survey(Survey, image, fixed, recorded, vectors)
    survey.walk()
    if extension := survey.unsupported:
        warn(
            f"{file.name}: {extension.name} instructions, as at {extension.address:#x}, are not "
            "supported; frames and calls through pointers are incomplete. "
            f"Build without {extension.name}"
        )
    functions = survey.functions
    if len(functions) == 0:
        raise AbsentError(f"no function was found; {how_to_unstrip()}", file.name)
    orc = read_orc_frames(image, functions.address, functions.size)
    return Program(
        file, survey.frames, functions.address, functions.names, survey, "", vectors, orc
    )


def _begin_survey(
    kind: type[S], image: Image, fixed: Addresses, recorded: Addresses, vectors: Vectors
) -> S:
    file = image.file
    assert isinstance(file, ElfFile)
    starts = np.append(file.code_addresses(np.array([file.entry], np.uint64)), vectors.handlers)
    starts = np.append(starts[starts != 0], recorded)
    return kind(file, read_frame_info(file), fixed, starts, *read_patches(image))


def _roles(program: Program) -> Array:
    if not (survey := program.survey):
        return np.full(len(program.address), Role.FUNCTION)
    is_fragment = ~survey.is_walked & survey.functions.is_fragment
    return np.where(
        is_fragment | survey.linkage.in_plt(program.address), Role.HIDDEN, Role.FUNCTION
    )


def _read_types(image: Image, program: Program, records: Table | None) -> tuple[Array, TypeIdTable]:
    """Each function's `TargetKind`, and the type ids."""
    kinds = np.full(len(program.address), TargetKind.NO_INFORMATION)
    own_type = np.zeros(len(program.address), np.uint64)
    if records is None:
        return kinds, TypeIdTable(own_type, np.zeros(0, np.int64), own_type[:0])
    nodes, calls = program.starting_at(records["address"]), image.table("indirect_calls")
    kinds[nodes[nodes >= 0]] = records.column("kind").values[nodes >= 0]
    own_type[nodes[nodes >= 0]] = records["type_id"][nodes >= 0]
    callers = program.starting_at(calls["caller_address"])
    return kinds, TypeIdTable(own_type, callers[callers >= 0], calls["type_id"][callers >= 0])


def _table_edges(image: Image, program: Program, externals: Externals) -> Array:
    calls = image.table("calls")
    callers, addresses = program.starting_at(calls["caller_address"]), calls["callee_address"]
    if program.survey:  # The code names the callees that the linker set to 0.
        callees = program.starting_at(addresses)
        callees[addresses == 0] = -1
        known = (callees < 0) & (addresses != 0)
        callees[known] = nodes_at(program, externals, addresses[known])
        callees[np.isin(addresses, program.survey.catalog.thunks)] = -1
    else:
        callees = program.starting_at(addresses)
        names = calls.column("callee").take(callees < 0).to_numpy()
        callees[callees < 0] = [
            externals.node(name) if name else externals.placeholder("(another library)")
            for name in names
        ]
    kept = (callers >= 0) & (callees >= 0)
    return edges_between(callers[kept], callees[kept], EdgeSource.TABLE, WHOLE_FRAME)


def _start_main(program: Program, survey: Survey, sites: Sites) -> tuple[Array, list[int]]:
    """The C library's call of `main` through a pointer; and `main`, if nothing else has that."""
    file, formed = survey.file, survey.formed()
    starts = np.array([file.symbols.address_of("main") or 0, file.entry], np.uint64)
    main, entry = program.pointed_to(starts).tolist()
    if entry < 0 or b"__libc_start_main" not in file.symbols.names.data:
        return sites.edges[:0], []
    if main < 0:  # Without its name, it is what the entry point has the address of.
        passed = functions_referenced(program, survey, entry)
        return edges_between(entry, passed, EdgeSource.ADDRESS_TAKEN, WHOLE_FRAME), []
    pointer = program.address[main] | np.uint64(survey.arch.pointer_tag)
    formers = formed["function"][formed["number"] == pointer]
    places = survey.pointers.place[survey.pointers.value == pointer]
    places = places[~survey.linkage.in_got(places)]
    users = np.append(formers, survey.functions.containing(places))
    private = [main] if (users == entry).all() else []
    is_start = [("libc_start" in program.names[f]) for f in sites.indirect["function"].tolist()]
    starters = sites.indirect[np.array(is_start, bool)]
    callers, depth = (
        (starters["function"], starters["depth"]) if len(starters) else (entry, WHOLE_FRAME)
    )
    return edges_between(callers, main, EdgeSource.ADDRESS_TAKEN, depth), private


def _united(found: Array, listed: Array, hidden: Mask) -> Array:
    """All edges, led past PLT stubs. One of the table's that the code has too is merged with it."""
    through = merged(found[hidden[found["caller"]]])
    # A stub that leads nowhere that is known stays, so that it is not mistaken for a leaf.
    is_stub = np.bincount(through["caller"], minlength=len(hidden)) > 0
    found = found.compress(~is_stub[found["caller"]])
    for _ in range(2):  # A Thumb stub may lead to an Arm one.
        found, listed = bypassed(found, through, is_stub), bypassed(listed, through, is_stub)
    found = merged(found)
    keys, listed_keys = pair_keys(found), np.sort(pair_keys(listed))
    found["source"][find_sorted(listed_keys, keys) >= 0] |= np.uint8(EdgeSource.TABLE)
    edges = merged(join_records([found, listed[find_sorted(keys, pair_keys(listed)) < 0]]))
    if len(called := edges["callee"][hidden[edges["callee"]]]):  # These are shown after all.
        edges = merged(np.append(edges, through[np.isin(through["caller"], called)]))
    return edges
