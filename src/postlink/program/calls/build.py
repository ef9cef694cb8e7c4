"""Puts the call graph together from the tables and the code."""

import numpy as np

from postlink.arch.arm.cortex_m import find_vectors, is_cortex_m
from postlink.arch.instructions import MACHINES
from postlink.core.arrays import Addresses, Array, find_sorted
from postlink.core.errors import AbsentError, UnsupportedError, UsageError, warn
from postlink.core.table import Table
from postlink.dwarf.frame_info import read_frame_info
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.symbols import how_to_unstrip
from postlink.program.calls.graph import (
    WHOLE_FRAME,
    Graph,
    Role,
    Source,
    bypassed,
    edges_between,
    merged,
    pair_keys,
)
from postlink.program.calls.indirect import TypeIds, Types, indirect_edges
from postlink.program.calls.patched import read_patches
from postlink.program.calls.sites import Sites, functions_referenced, nodes_at, sort_sites
from postlink.program.calls.taken import address_taken
from postlink.program.image import Image
from postlink.program.walk.extents import name_functions
from postlink.program.walk.survey import EXIT, Survey
from postlink.program.walk.terms import Value
from postlink.tables import reader_of
from postlink.tables.call_graph_layout import TargetKind

# SHT_ANDROID_REL and SHT_ANDROID_RELA.
_ANDROID_RELOCATIONS = (0x60000001, 0x60000002)


def build_graph(
    image: Image, type_ids: TypeIds = "check", fixed_frames: Addresses | None = None
) -> Graph:
    """`fixed_frames`: more functions than `.stack_sizes` has, whose frames are of fixed size."""
    if type_ids not in ("check", "trust", "ignore"):
        raise UsageError(f"type_ids must be check, trust or ignore, not {type_ids!r}")
    file, records = image.file, fresh_table(image, "call_graph")
    fixed = np.append(
        _addresses(fresh_table(image, "stack_sizes")),
        _addresses(None) if fixed_frames is None else fixed_frames,
    )
    if reason := _why_unchecked(file):
        if records is None:
            raise UnsupportedError(
                f"{reason}, and it has no call graph section to go by", file.name
            )
        graph = _from_tables_alone(image, reason, _addresses(records))
    else:
        graph = _from_code(image, fixed, _addresses(records))

    kinds, types = _read_types(image, graph, records)
    if survey := graph.survey:
        sites = sort_sites(graph, survey, np.isin(graph.address, fixed))
        graph.taken = address_taken(graph, survey, kinds == TargetKind.NOT_A_TARGET)
        found = np.append(sites.edges, _start_main(graph, survey, sites))
    else:
        sites = Sites(graph.edges, np.zeros(0, EXIT), np.zeros(0, bool))
        is_marked = np.isin(kinds, (TargetKind.KNOWN_TYPE, TargetKind.UNKNOWN_TYPE))
        graph.taken, found = np.flatnonzero(is_marked), graph.edges
    listed = found[:0] if records is None else _table_edges(image, graph)
    indirect = indirect_edges(graph, types, sites, np.append(found, listed), type_ids)
    graph.edges = _united(graph, np.append(found, indirect), listed)
    return graph


def fresh_table(image: Image, name: str) -> Table | None:
    """A compiler's table, unless BOLT has since moved the code."""
    reading = image.reading(reader_of(name))
    return reading.tables[name] if reading and not reading.warnings else None


def _addresses(table: Table | None) -> Addresses:
    return np.zeros(0, np.uint64) if table is None else table["address"]


def _why_unchecked(file: ObjectFile) -> str:
    if file.format != "ELF":
        return f"its code cannot be followed: it is {file.format}, not ELF"
    if file.machine not in MACHINES or (file.machine != Machine.ARM and file.address_size == 4):
        machine = f"{8 * file.address_size}-bit {file.machine_name}"
        return f"its code cannot be followed: it is {machine}, not x86-64, AArch64 or Arm"
    if file.is_relocatable:
        return "its code cannot be followed until it is linked"
    if isinstance(file, ElfFile) and file.sections_of_type(*_ANDROID_RELOCATIONS):
        return "its code cannot be followed: its relocations are packed in Android's format"
    if not file.holds_code:
        return "it has no section of code"
    if file.machine == Machine.ARM and file.is_stripped and not is_cortex_m(file):
        return "its code cannot be followed: without symbols, Arm and Thumb cannot be told apart"
    return ""


def _from_tables_alone(image: Image, reason: str, recorded: Addresses) -> Graph:
    address = np.union1d(image.file.functions.address, recorded)
    names = name_functions(image.file, address)
    roles = [Role.FUNCTION] * len(address)
    return Graph(image.file, read_frame_info(image.file), address, names, roles, unchecked=reason)


def _from_code(image: Image, fixed: Addresses, recorded: Addresses) -> Graph:
    file = image.file
    assert isinstance(file, ElfFile)
    frames, vectors = read_frame_info(file), find_vectors(file)
    starts = np.append(file.code_addresses(np.array([file.entry], np.uint64)), vectors.handlers)
    starts = np.append(starts[starts != 0], recorded)
    survey = Survey(file, frames, fixed, starts, *read_patches(image))
    if survey.apx_address is not None:
        warn(
            f"{file.name}: APX instructions, as at {survey.apx_address:#x}, are not supported; "
            "frames and calls through pointers are incomplete. Build without APX"
        )
    functions = survey.functions
    if len(functions) == 0:
        raise AbsentError(f"no function was found; {how_to_unstrip()}", file.name)
    is_hidden = ~survey.is_walked & functions.is_fragment | survey.linkage.in_stubs(
        functions.address
    )
    roles = [Role.HIDDEN if hidden else Role.FUNCTION for hidden in is_hidden.tolist()]
    return Graph(file, frames, functions.address, list(functions.names), roles, survey, "", vectors)


def _read_types(image: Image, graph: Graph, records: Table | None) -> tuple[Array, Types]:
    """Each function's `TargetKind`, and the type ids."""
    kinds = np.full(len(graph.address), TargetKind.NO_INFORMATION)
    own_type = np.zeros(len(graph.address), np.uint64)
    if records is None:
        return kinds, Types(own_type, np.zeros(0, np.int64), own_type[:0])
    nodes, calls = graph.starting_at(records["address"]), image.table("indirect_calls")
    kinds[nodes[nodes >= 0]] = records.column("kind").values[nodes >= 0]
    own_type[nodes[nodes >= 0]] = records["type_id"][nodes >= 0]
    callers = graph.starting_at(calls["caller_address"])
    return kinds, Types(own_type, callers[callers >= 0], calls["type_id"][callers >= 0])


def _table_edges(image: Image, graph: Graph) -> Array:
    calls = image.table("calls")
    callers, addresses = graph.starting_at(calls["caller_address"]), calls["callee_address"]
    if graph.survey:  # The code names the callees that the linker set to 0.
        callees = graph.starting_at(addresses)
        callees[addresses == 0] = -1
        known = (callees < 0) & (addresses != 0)
        callees[known] = nodes_at(graph, addresses[known])
        callees[np.isin(addresses, graph.survey.thunks.used)] = -1
    else:
        callees = graph.starting_at(addresses)
        names = calls.column("callee").take(callees < 0).to_numpy()
        callees[callees < 0] = [
            graph.node(name or "(another library)", Role.LIBRARY) for name in names
        ]
    kept = (callers >= 0) & (callees >= 0)
    return edges_between(callers[kept], callees[kept], Source.TABLE, WHOLE_FRAME)


def _start_main(graph: Graph, survey: Survey, sites: Sites) -> Array:
    """The C library calls `main` through a pointer that no other indirect call can have."""
    file, references = survey.file, survey.references
    starts = np.array([file.symbols.address_of("main") or 0, file.entry], np.uint64)
    main, entry = graph.starting_at(file.code_addresses(starts)).tolist()
    if entry < 0 or b"__libc_start_main" not in file.symbols.names.data:
        return sites.edges[:0]
    if main < 0:  # Without its name, it is what the entry point has the address of.
        passed = functions_referenced(graph, survey, entry)
        return edges_between(entry, passed, Source.ADDRESS_TAKEN, WHOLE_FRAME)
    pointer = graph.address[main] | np.uint64(file.machine == Machine.ARM)
    is_formed = (references["value"] == Value.CONSTANT) & (references["number"] == pointer)
    places = survey.pointers.place[survey.pointers.value == pointer]
    places = places[~survey.linkage.in_offset_table(places)]
    users = np.append(references["function"][is_formed], survey.functions.containing(places))
    if (users == entry).all():
        graph.taken = graph.taken[graph.taken != main]
    is_start = [("libc_start" in graph.names[f]) for f in sites.indirect["function"].tolist()]
    if len(starters := sites.indirect[np.array(is_start, bool)]):
        return edges_between(starters["function"], main, Source.ADDRESS_TAKEN, starters["depth"])
    return edges_between(entry, main, Source.ADDRESS_TAKEN, WHOLE_FRAME)


def _united(graph: Graph, found: Array, listed: Array) -> Array:
    """All edges, led past PLT stubs. One of the table's that the code has too is merged with it."""
    is_stub = graph.having(Role.HIDDEN)
    through = merged(found[is_stub[found["caller"]]])
    # A stub that leads nowhere that is known stays, so that it is not mistaken for a leaf.
    is_stub &= np.bincount(through["caller"], minlength=len(graph)) > 0
    found = found[~is_stub[found["caller"]]]
    for _ in range(2):  # A Thumb stub may lead to an Arm one.
        found, listed = bypassed(found, through, is_stub), bypassed(listed, through, is_stub)
    found = merged(found)
    keys, listed_keys = pair_keys(found), np.sort(pair_keys(listed))
    found["source"][find_sorted(listed_keys, keys) >= 0] |= np.uint8(Source.TABLE)
    edges = merged(np.concatenate([found, listed[find_sorted(keys, pair_keys(listed)) < 0]]))
    hidden = graph.having(Role.HIDDEN)
    for node in np.unique(edges["callee"][hidden[edges["callee"]]]).tolist():
        graph.roles[node] = Role.FUNCTION
        edges = merged(np.append(edges, through[through["caller"] == node]))
    return edges
