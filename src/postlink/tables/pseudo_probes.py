"""Pseudo probes (`.pseudo_probe`), and their functions' checksums (`.pseudo_probe_desc`).

clang numbers the blocks and calls of each function before it optimizes, and records where each
such probe ends up. A function's code is a tree of bodies: its own, and one for each inlined call.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.core import limits
from postlink.core.arrays import Addresses, Array, Indices, Mask, distinct, find_rows, pick
from postlink.core.errors import AbsentError
from postlink.core.names import encode, readable
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.compilers import Advice
from postlink.tables._pseudo_probes import ProbeDecoder, decode_descriptors
from postlink.tables.reader import Reader, Reading, function_bytes, stale_warnings

SECTION_NAME, DESCRIPTORS_SECTION_NAME = ".pseudo_probe", ".pseudo_probe_desc"
#: The id of the probe in a function's first block.
ENTRY_PROBE = 1


class ProbeKind(IntEnum):
    BLOCK = 0
    INDIRECT_CALL = 1
    DIRECT_CALL = 2


class Descriptors(NamedTuple):
    """Every function that was compiled with probes, once, even if it was only inlined."""

    guid: Array
    #: Of its control flow graph. The compiler uses a profile only where that is the same.
    checksum: Array
    names: list[str]


class Bodies(NamedTuple):
    """A caller comes before the calls that were inlined into it."""

    #: -1 for the body of a function that has code of its own.
    parent: Indices
    #: The id of the call's probe, in the parent.
    call_site: Array
    #: A row of `Descriptors`, or -1.
    function: Indices


class Probes(NamedTuple):
    """In the order of the file, and so by body."""

    body: Indices
    id: Array
    kind: Array
    discriminator: Array
    address: Addresses
    #: False if the symbol that its address counts from is gone.
    is_placed: Mask


@dataclass(frozen=True, kw_only=True)
class PseudoProbes(Reading):
    file: ObjectFile
    descriptors: Descriptors
    bodies: Bodies
    probes: Probes

    @cached_property
    def by_address(self) -> Indices:
        """The rows of the probes that are placed, in address order."""
        rows = np.flatnonzero(self.probes.is_placed)
        return rows[np.argsort(self.probes.address[rows], kind="stable")]


def guids_of(names: Iterable[str]) -> Array:
    """What LLVM calls functions by: the first 8 bytes of the name's MD5."""
    import hashlib

    digests = (hashlib.md5(encode(name), usedforsecurity=False).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def read(file: ObjectFile) -> PseudoProbes | None:
    sections = file.sections_named(SECTION_NAME)
    if not sections:
        return None
    described = file.sections_named(DESCRIPTORS_SECTION_NAME)
    if not described:
        cause = f"it has {SECTION_NAME} without {DESCRIPTORS_SECTION_NAME}; keep both sections"
        raise AbsentError(cause, file.name)
    descriptors = _distinct(*decode_descriptors(map(file.cursor, described)))
    decoder = ProbeDecoder()
    for section in sections:
        decoder.read_section(file.cursor(section), limits.DWARF_DEPTH.value)
    parent, call_site, guid = decoder.bodies()
    bodies = Bodies(parent, call_site, find_rows(descriptors.guid, guid))
    anchors, anchor, offset = decoder.places()
    starts, is_placed = _place(file, anchors, distinct(anchor))
    body, probe_id, kind, discriminator = decoder.probes()
    probes = Probes(body, probe_id, kind, discriminator, starts[anchor] + offset, is_placed[anchor])

    warnings = stale_warnings(file, "the pseudo probe table")
    if file.is_stripped and not probes.is_placed.all():
        warnings.append("pseudo probes have no addresses without the symbols of their functions")
    return PseudoProbes(
        tables={
            "probes": _probe_table(file, descriptors, bodies, probes),
            "probe_functions": _function_table(descriptors),
        },
        size=sum(section.size for section in [*sections, *described]),
        covered_bytes=lambda: function_bytes(file, _holders(file, probes)),
        counts={"inlined_calls": int((parent >= 0).sum())},
        warnings=warnings,
        file=file,
        descriptors=descriptors,
        bodies=bodies,
        probes=probes,
    )


def _distinct(guids: Array, checksums: Array, names: list[str]) -> Descriptors:
    rows = np.sort(np.unique(guids, return_index=True)[1])
    return Descriptors(guids[rows], checksums[rows], [names[row] for row in rows.tolist()])


def _place(file: ObjectFile, anchors: Array, used: Indices) -> tuple[Addresses, Mask]:
    """Where each anchor's symbol is.

    Static functions may share a name. Linkers keep their records in the order of their code.
    """
    symbols, rows = file.symbols, np.flatnonzero(file.symbols.is_function)
    rows = rows[np.argsort(symbols.address[rows], kind="stable")[::-1]]
    unclaimed = defaultdict(list)
    guids = guids_of(symbols.names.take(rows)).tolist()
    for guid, address in zip(guids, symbols.address[rows].tolist(), strict=True):
        unclaimed[guid].append(address)
    starts, is_placed = np.zeros(len(anchors), np.uint64), anchors == 0
    for anchor, guid in zip(used.tolist(), anchors[used].tolist(), strict=True):
        if found := unclaimed.get(guid):
            starts[anchor] = found.pop() if len(found) > 1 else found[0]
            is_placed[anchor] = True
    return starts, is_placed


def _holders(file: ObjectFile, probes: Probes) -> Addresses:
    entries = distinct(file.functions.containing(probes.address[probes.is_placed]))
    return file.functions.address[entries[entries >= 0]]


def _function_table(descriptors: Descriptors) -> Table:
    return Table(
        {
            "function": Column(np.arange(len(descriptors.guid)), Kind.SYMBOL, descriptors.names),
            "guid": Column(descriptors.guid, Kind.HEX),
            "checksum": descriptors.checksum,
        }
    )


def _probe_table(file: ObjectFile, described: Descriptors, bodies: Bodies, probes: Probes) -> Table:
    def function() -> Column:
        entries = np.where(probes.is_placed, file.functions.containing(probes.address), -1)
        return file.functions.name_column(entries)

    def inlined_at() -> Column:
        chains = _call_chains(file, bodies, described.names)
        return Column.of_strings(chain or None for chain in chains).take(probes.body)

    kinds = [kind.name.lower().replace("_", " ") for kind in ProbeKind]
    columns: dict[str, ColumnSource] = {
        "function": function,
        "address": Column(probes.address, Kind.ADDRESS, present=probes.is_placed),
        "origin": lambda: Column(bodies.function[probes.body], Kind.SYMBOL, described.names),
        "id": probes.id,
        "kind": lambda: Column(probes.kind.astype(np.int32), Kind.TEXT, kinds),
        "discriminator": probes.discriminator,
        "inlined_at": inlined_at,
    }
    return Table(columns, len(probes.id))


def _call_chains(file: ObjectFile, bodies: Bodies, names: list[str]) -> list[str]:
    """For each body, the calls that it was inlined through, as LLVM spells them: `f:2 @ g:5`."""
    chains: list[str] = []
    size, most = 0, limits.most_expanded(len(file.data))
    callers = pick(bodies.function, bodies.parent, -1).tolist()
    rows = zip(bodies.parent.tolist(), callers, bodies.call_site.tolist(), strict=True)
    for parent, caller, site in rows:
        call = f"{names[caller] if caller >= 0 else '?'}:{site}"
        chains.append("" if parent < 0 else f"{chains[parent]} @ {call}".removeprefix(" @ "))
        if (size := size + len(chains[-1])) > most:
            limits.check_expansion(size, "inlined calls' names", len(file.data), file.name)
    return chains


def explain(reading: PseudoProbes, addresses: Addresses) -> Mapping[str, ColumnSource]:
    """The probes that lie last before each address, or at it, in the same function."""
    probes, rows, functions = reading.probes, reading.by_address, reading.file.functions
    places = probes.address[rows]
    stops = places.searchsorted(addresses, "right")
    nearest, holder = pick(places, stops - 1), functions.containing(addresses)
    found = (stops > 0) & (holder >= 0) & (functions.containing(nearest) == holder)
    names = [*reading.descriptors.names, "?"]

    def text(start: int, stop: int) -> str:
        here = rows[start:stop]
        pairs = zip(reading.bodies.function[probes.body[here]], probes.id[here], strict=True)
        return ", ".join(f"{readable(names[function])}:{number}" for function, number in pairs)

    spans = zip(places.searchsorted(nearest).tolist(), stops.tolist(), found.tolist(), strict=True)
    return {
        "probes": lambda: Column.of_strings(text(a, b) if any_ else None for a, b, any_ in spans),
        "probe_offset": Column(addresses - nearest, Kind.HEX, present=found),
    }


_ADVICE = Advice(
    clang="compile with clang -fpseudo-probe-for-profiling",
    gcc="GCC does not write it; compile with clang -fpseudo-probe-for-profiling",
    rustc="rustc does not write it",
)

READER = Reader(tables={"probes": _ADVICE, "probe_functions": _ADVICE}, read=read, explain=explain)
