"""The dynamic types that each virtual call site sees."""

from collections import Counter, defaultdict

import numpy as np

from postlink.core.arrays import Addresses, pick
from postlink.core.errors import AbsentError, warn
from postlink.core.files import PathLike
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.dwarf.columns import location_columns
from postlink.dwarf.symbolizer import Locations
from postlink.objfile.compilers import DEBUG_INFORMATION
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sample_size import warn_if_clustered
from postlink.profiles.vtable_reads import VtableReads, read_vtables, type_name
from postlink.program.binary import Binary, image_of
from postlink.recordings.counts import Counts
from postlink.recordings.reading import Recorded, read_counts

#: A site is as good as monomorphic if one type has this share of at least so many samples.
MONOMORPHIC_SHARE, MONOMORPHIC_SAMPLES = 0.95, 20


def virtual_calls(
    binary: Binary,
    recordings: Recorded,
    *,
    debug_binary: PathLike | None = None,
    dwp: PathLike | None = None,
    pid: int | None = None,
    workers: Workers | None = None,
) -> Table:
    """A row for each type at each site: the busiest site first, and in it the commonest type."""
    program = ProfiledProgram(image_of(binary, debug_binary).file, dwp)
    counts = read_counts(program.file, recordings, workers, pid)
    warn_if_clustered(program.file.name, counts.bursts)
    return site_table(program, counts)


def site_table(program: ProfiledProgram, samples: Counts) -> Table:
    reads = _at_virtual_calls(program, read_vtables(program, samples))
    ips = np.array(sorted({ip for ip, _, _ in reads}), np.uint64)
    locations = _locate(program, ips)
    site_of = dict(zip(ips.tolist(), _first_copies(locations), strict=True))
    types: dict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    for (ip, vtable, library), count in reads.items():
        types[site_of[ip]][vtable or "", library or ""] += count
    totals = {site: counts.total() for site, counts in types.items()}
    rows = sorted(
        (-totals[site], site, -count, *where)
        for site, counts in types.items()
        for where, count in counts.items()
    )

    site = np.array([row[1] for row in rows])
    seen = np.array([-row[2] for row in rows], np.uint64)
    total = np.array([-row[0] for row in rows], np.uint64)
    vtables = Column.of_strings((row[3] or None for row in rows), Kind.SYMBOL)
    dominant = (seen / total >= MONOMORPHIC_SHARE) & vtables.has_value()
    functions = program.file.functions
    source = location_columns(program.symbolizer, locations)
    return Table(
        {
            "site": Column(ips[site], Kind.ADDRESS),
            "function": functions.name_column(pick(functions.containing(ips), site)),
            **{name: source[name].take(site) for name in ("inlined", "file", "line", "column")},
            "type": Column(vtables.values, Kind.TEXT, [type_name(n) for n in vtables.names]),
            "vtable": vtables,
            "library": Column.of_strings(row[4] or None for row in rows),
            "samples": seen,
            "share": seen / total,
            "site_samples": total,
            "monomorphic": np.isin(site, site[dominant & (total >= MONOMORPHIC_SAMPLES)]),
        }
    )


def _at_virtual_calls(program: ProfiledProgram, reads: VtableReads) -> VtableReads:
    """An instruction that reads a vtable does so always, also where no symbol says so."""
    sites = {ip for ip, vtable, _ in reads if vtable}
    if not sites:
        cause = "no sampled instruction read a vtable; record a run that makes virtual calls"
        if program.file.is_stripped:
            cause = f"it is stripped, so its vtables have no names; {how_to_unstrip()}"
        raise AbsentError(cause, program.file.name)
    # A function's first instruction has no vtable pointer yet. Such a sample was taken late.
    late = sites.intersection(program.file.functions.address.tolist())
    if late:
        count = sum(count for key, count in reads.items() if key[0] in late)
        cause = f"{count:,} samples name the function that was called, and not the call"
        if late == sites:
            cause += "; record with postlink record, or with a precise event"
            raise AbsentError(cause, program.file.name)
        warn(f"{program.file.name}: {cause}; they are left out")
        sites -= late
    return Counter({key: count for key, count in reads.items() if key[0] in sites})


def _locate(program: ProfiledProgram, ips: Addresses) -> Locations:
    if program.symbolizer is None:
        cure = DEBUG_INFORMATION(program.file)
        warn(f"{program.file.name}: no debug information, so no source lines; {cure}")
        return Locations.unknown(len(ips))
    locations = program.symbolizer.locate(ips)
    if program.symbolizer.missing:
        warn(f"{program.file.name}: {program.symbolizer.describe_missing()}: no inline frames")
    return locations


def _first_copies(locations: Locations) -> list[int]:
    """For each row, the first at the same place in the source: unrolling makes copies of a call."""
    columns = (locations.scope, locations.file, locations.line, locations.column)
    first: dict[tuple[int, ...], int] = {}
    places = zip(*(column.tolist() for column in columns), strict=True)
    return [
        first.setdefault(place, row) if place[0] >= 0 and place[2] > 0 else row
        for row, place in enumerate(places)
    ]
