"""The call graph section: `.llvm.callgraph`, and its draft `.callgraph`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    find_rows,
    owners,
    pick,
    run_heads,
)
from postlink.core.cursor import Cursor
from postlink.core.errors import PostlinkError
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.compilers import Advice
from postlink.objfile.elf import ElfFile
from postlink.tables._call_graph import CallGraphDecoder
from postlink.tables.call_graph_layout import (
    DRAFT_SECTION_NAME,
    SECTION_NAME,
    SECTION_TYPE,
    Records,
    Revision,
    TargetKind,
)
from postlink.tables.reader import (
    Reader,
    Reading,
    described_functions,
    function_bytes,
    has_elf_code,
    stale_warnings,
)


@dataclass(frozen=True, kw_only=True)
class CallGraphReading(Reading):
    #: As stored, before records of one address are united; addresses have no Thumb bit.
    records: Records
    #: The name of each of `records.callee`.
    callee_names: Column
    #: Each section, and how many records it holds.
    sections: Sequence[tuple[Section, int]]


def read(file: ObjectFile) -> CallGraphReading | None:
    sections = sections_of(file)
    for section in sections:
        file.require_relocations(section)
    return read_sections(file, sections) if sections else None


def sections_of(file: ObjectFile) -> list[Section]:
    names = (SECTION_NAME, DRAFT_SECTION_NAME)
    return [s for s in file.sections if s.type == SECTION_TYPE or s.name in names]


def read_sections(file: ObjectFile, sections: Sequence[Section]) -> CallGraphReading:
    records, counts, revisions = _decode(file, sections)
    callee_names = _name_callees(file, sections, records)

    addresses, function_of_record = np.unique(records.address, return_inverse=True)
    function_names = file.function_names(addresses)
    kind, type_id = _unite_targets(records, function_of_record, len(addresses))

    def callers(rows: Indices) -> tuple[Column, Column]:
        return function_names.take(rows), Column(addresses[rows], Kind.ADDRESS)

    caller = function_of_record[owners(records.callee_count)]
    direct = _first_of_each(caller, _identities(records.callee, callee_names))
    caller_name, caller_address = callers(caller[direct])
    calls = {
        "caller": caller_name,
        "callee": callee_names.take(direct),
        "caller_address": caller_address,
        "callee_address": Column(records.callee[direct], Kind.ADDRESS),
    }

    indirect_caller = function_of_record[owners(records.called_type_count)]
    indirect = _first_of_each(indirect_caller, _numbered(records.called_type, records.site))
    caller_name, caller_address = callers(indirect_caller[indirect])
    indirect_calls = {
        "caller": caller_name,
        "type_id": Column(records.called_type[indirect], Kind.HEX),
        "caller_address": caller_address,
        "site": Column(records.site, Kind.ADDRESS, present=records.site != 0).take(indirect),
    }

    functions: dict[str, ColumnSource] = {
        "function": function_names,
        "address": Column(addresses, Kind.ADDRESS),
        "type_id": Column(type_id, Kind.HEX),
        "kind": Column(kind, Kind.TEXT, [member.name.lower() for member in TargetKind]),
        "calls": np.bincount(caller[direct], minlength=len(addresses)),
        "indirect_calls": np.bincount(indirect_caller[indirect], minlength=len(addresses)),
    }
    unlisted = int((~described_functions(file, addresses)).sum())
    return CallGraphReading(
        tables={
            "call_graph": Table(functions),
            "calls": Table(calls),
            "indirect_calls": Table(indirect_calls),
        },
        size=sum(section.size for section in sections),
        versions=[revision.value for revision in Revision if revision in revisions],
        covered_bytes=lambda: function_bytes(file, addresses),
        counts={
            "functions_without_information": unlisted + _count(kind, TargetKind.NO_INFORMATION),
            "functions_of_unknown_type": _count(kind, TargetKind.UNKNOWN_TYPE),
            "callees_without_a_name": int((~callee_names.has_value()[direct]).sum()),
        },
        warnings=stale_warnings(file, "the call graph"),
        records=records,
        callee_names=callee_names,
        sections=list(zip(sections, counts, strict=True)),
    )


def _count(kinds: Array, kind: TargetKind) -> int:
    return int((kinds == kind).sum())


def _decode(
    file: ObjectFile, sections: Sequence[Section]
) -> tuple[Records, list[int], set[Revision]]:
    decoder = CallGraphDecoder(sum(len(file.content(section)) for section in sections))
    counts, revisions = [], set()
    for section in sections:
        cursor = file.cursor(section)
        is_draft = section.name == DRAFT_SECTION_NAME and section.type != SECTION_TYPE
        revision = _draft_revision(cursor) if is_draft else Revision.RELEASED
        cursor.seek(0)
        counts.append(decoder.read_section(cursor, revision))
        revisions.add(revision)
    records = decoder.finish()
    address, callee = file.code_addresses(records.address), file.code_addresses(records.callee)
    return records._replace(address=address, callee=callee), counts, revisions


def _draft_revision(cursor: Cursor) -> Revision:
    """The first revision that takes the section exactly, since the name covered several."""
    errors = []
    for revision in Revision:
        cursor.seek(0)
        try:
            CallGraphDecoder().read_section(cursor, revision)
        except PostlinkError as error:
            errors.append(error)
        else:
            return revision
    raise errors[0]


def _name_callees(file: ObjectFile, sections: Sequence[Section], records: Records) -> Column:
    rows = file.function_names(records.callee).values
    nameless = np.flatnonzero((rows < 0) & (records.callee != 0))
    if len(nameless):
        places = file.named_places
        rows[nameless] = places.name_column(places.starting_at(records.callee[nameless])).values
    # After --emit-relocs, relocations still name the callees that are in other libraries.
    if isinstance(file, ElfFile) and not file.is_relocatable and len(sections) == 1:
        for relocations in file.relocations_of(sections[0]):
            nameless = np.flatnonzero(rows < 0)
            found = find_rows(relocations.offset, records.callee_field[nameless])
            symbols = pick(relocations.symbol.astype(np.int64), found)
            rows[nameless] = np.where((symbols > 0) & (symbols < len(file.symbols)), symbols, -1)
    return file.symbols.name_column(rows)


def _unite_targets(records: Records, function: Indices, count: int) -> tuple[Array, Addresses]:
    """Each function's kind and type id, such that it matches every call that a record matches.

    An overridden weak function, and gold's code folding, leave two records at one address.
    """

    def any_record_is(kind: TargetKind) -> Array:
        return np.bincount(function[records.kind == kind], minlength=count) > 0

    known = records.kind == TargetKind.KNOWN_TYPE
    type_id = np.zeros(count, np.uint64)
    type_id[function] = records.type_id
    type_id[function[known]] = records.type_id[known]
    unknown = any_record_is(TargetKind.UNKNOWN_TYPE)
    unknown[function[known & (records.type_id != type_id[function])]] = True
    type_id[unknown] = 0

    kind = np.full(count, TargetKind.NO_INFORMATION)
    kind[any_record_is(TargetKind.NOT_A_TARGET)] = TargetKind.NOT_A_TARGET
    kind[any_record_is(TargetKind.KNOWN_TYPE)] = TargetKind.KNOWN_TYPE
    kind[unknown] = TargetKind.UNKNOWN_TYPE
    return kind, type_id


def _identities(addresses: Addresses, names: Column) -> Array:
    """A number for each callee: its symbol's if it has one, or else one for its address."""
    numbers = names.values.astype(np.int64)
    nameless = np.flatnonzero((numbers < 0) & (addresses != 0))
    numbers[nameless] = len(names.names) + _numbered(addresses[nameless])
    # Callees in other libraries are all at address 0, so each gets a number of its own.
    lost = np.flatnonzero(numbers < 0)
    numbers[lost] = len(names.names) + len(nameless) + np.arange(len(lost))
    return numbers


def _numbered(*keys: Array) -> Array:
    """For each row, a small number that only rows with the same keys share."""
    order = np.lexsort(keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(run_heads(*(key[order] for key in keys))) - 1
    return numbers


def _first_of_each(function: Indices, number: Array) -> Indices:
    """The first row of each function and number, by function and then in file order."""
    key = function.astype(np.int64) << 32 | number
    order = np.argsort(key, kind="stable")
    is_first = np.zeros(len(key), bool)
    is_first[order] = run_heads(key[order])
    rows = np.flatnonzero(is_first)
    return rows[np.argsort(function[rows], kind="stable")]


_ADVICE = Advice(
    clang="compile with -fexperimental-call-graph-section in clang 22 or later; "
    "with LTO, link with it too",
    gcc="GCC does not write it, but postlink calls finds the calls in the code",
    rustc="rustc does not write it, but postlink calls finds the calls in the code",
)

READER = Reader(
    tables={"call_graph": _ADVICE, "calls": _ADVICE, "indirect_calls": _ADVICE},
    read=read,
    wanted=has_elf_code,
)
