"""The files of profiles and layouts as tables, for `inspect`, `dump`, `sql` and `diff`.

The formats are imported only for such a file, as every `inspect` asks these readers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from postlink.core import limits
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.data_file import ProfileFormat
from postlink.profiles.model import (
    LARGEST_COUNT,
    FunctionProfile,
    SampleProfile,
    by_count,
    location_text,
)
from postlink.tables.reader import Reader, Reading

#: The columns that are not plain numbers.
_KINDS = {
    **dict.fromkeys(("function", "outermost", "target", "vtable"), Kind.SYMBOL),
    **dict.fromkeys(("context", "source_file", "aliases"), Kind.TEXT),
    **dict.fromkeys(("checksum", "hash"), Kind.HEX),
}
_IN_FUNCTION = ("function", "outermost", "context")
_AT_LOCATION = (*_IN_FUNCTION, "offset", "discriminator")
_SAMPLE_COLUMNS = {
    "profile_functions": (*_IN_FUNCTION, "depth", "total", "head", "checksum", "attributes"),
    "profile_lines": (*_AT_LOCATION, "count"),
    "profile_calls": (*_AT_LOCATION, "target", "count"),
    "profile_vtables": (*_AT_LOCATION, "vtable", "count"),
}
_CLUSTER_COLUMNS = {
    "cluster_functions": ("function", "aliases", "source_file", "clusters", "blocks"),
    "cluster_blocks": ("function", "block", "clone", "cluster", "position", "count", "hash"),
    "cluster_edges": ("function", "block", "clone", "successor", "successor_clone", "count"),
}


@dataclass(frozen=True, kw_only=True)
class ProfileReading(Reading):
    profile: SampleProfile


def _read_samples(file: ObjectFile) -> ProfileReading | None:
    if file.format not in (ProfileFormat.TEXT, ProfileFormat.EXTBINARY, ProfileFormat.GCC):
        return None
    from postlink.profiles.files import parse_sample_profile

    profile = parse_sample_profile(file.data, file.name)
    functions, lines, calls, vtables = rows = tuple[list[Any], ...]([] for _ in _SAMPLE_COLUMNS)
    for key, depth, function in _iter_instances(profile, file):
        head = None if depth else function.head
        checksum = function.checksum if profile.probe_based else None
        functions.append((*key, depth, function.total, head, checksum, function.attributes))
        lines += ((*key, *at, count) for at, count in sorted(function.lines.items()))
        for found, targets in ((calls, function.calls), (vtables, function.vtables)):
            found += (
                (*key, *at, *pair) for at in sorted(targets) for pair in by_count(targets[at])
            )
    versions = [profile.kind, *["hashed names"] * profile.hashed_names]
    versions += ["partial"] * profile.inferred
    tables = _tables(_SAMPLE_COLUMNS, rows)
    return ProfileReading(tables=tables, size=len(file.data), versions=versions, profile=profile)


def _iter_instances(
    profile: SampleProfile, file: ObjectFile
) -> Iterator[tuple[tuple[str, str, str], int, FunctionProfile]]:
    """Each function, followed by its inlined calls: the cells of `_IN_FUNCTION`, and the depth."""
    spelled, most = 0, limits.most_expanded(len(file.data))
    for outermost in profile.hottest_first():
        pending = [(outermost.context, 0, outermost)]
        while pending:
            context, depth, function = pending.pop()
            yield (function.name, outermost.name, context), depth, function
            for location, callee in reversed(function.inlined_in_order()):
                inner = f"{context}:{location_text(location)} @ {callee.name}"
                pending.append((inner, depth + 1, callee))
                if (spelled := spelled + len(inner)) > most:
                    limits.check_expansion(spelled, "contexts", len(file.data), file.name)


def _read_fdata(file: ObjectFile) -> Reading | None:
    if file.format != ProfileFormat.FDATA:
        return None
    from postlink.profiles.formats.fdata import read_fdata

    fdata = read_fdata(file.data, file.name)
    versions = ["branches" if "target" in fdata.counts else "no_lbr"]
    versions += ["boltedcollection"] * fdata.is_translated
    tables = {"bolt_counts": fdata.counts, "bolt_accesses": fdata.accesses}
    return Reading(tables=tables, size=len(file.data), versions=versions)


def _read_clusters(file: ObjectFile) -> Reading | None:
    if file.format != ProfileFormat.CLUSTERS:
        return None
    from postlink.profiles.formats.clusters import BlockId, read_clusters

    functions, blocks, edges = rows = tuple[list[Any], ...]([] for _ in _CLUSTER_COLUMNS)
    for listed in read_clusters(file.data, file.name):
        name, *aliases = listed.names
        places = {
            block: (number, position)
            for number, cluster in enumerate(listed.clusters)
            for position, block in enumerate(cluster)
        }
        known_as = " ".join(aliases) or None
        functions.append((name, known_as, listed.source_file, len(listed.clusters), len(places)))
        for block in dict.fromkeys([*places, *listed.counts, *map(BlockId, listed.hashes)]):
            figures = listed.counts.get(block), listed.hashes.get(block.id)
            blocks.append((name, *block, *places.get(block, (None, None)), *figures))
        edges += ((name, *block, *to, count) for (block, to), count in listed.edges.items())
    return Reading(tables=_tables(_CLUSTER_COLUMNS, rows), size=len(file.data))


def _tables(columns: Mapping[str, Sequence[str]], rows: Sequence[list[Any]]) -> dict[str, Table]:
    return {
        table: Table({name: _column(name, [row[n] for row in own]) for n, name in enumerate(names)})
        for (table, names), own in zip(columns.items(), rows, strict=True)
    }


def _column(name: str, cells: list[Any]) -> Column:
    kind = _KINDS.get(name, Kind.NUMBER)
    if kind in (Kind.SYMBOL, Kind.TEXT):
        return Column.of_strings(cells, kind)
    return Column.of_numbers((cell and min(cell, LARGEST_COUNT) for cell in cells), kind)


SAMPLES = Reader(
    tables=dict.fromkeys(_SAMPLE_COLUMNS, "give a sample profile, such as profgen writes"),
    read=_read_samples,
)
FDATA = Reader(
    tables=dict.fromkeys(("bolt_counts", "bolt_accesses"), "give a file of layout --bolt"),
    read=_read_fdata,
)
CLUSTERS = Reader(
    tables=dict.fromkeys(_CLUSTER_COLUMNS, "give a file of layout --clusters"), read=_read_clusters
)
READERS: list[Reader[Any]] = [SAMPLES, FDATA, CLUSTERS]
