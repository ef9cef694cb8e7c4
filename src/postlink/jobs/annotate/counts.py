"""What the recordings say of each instruction of a function."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import Addresses, Array, cover_inclusive, find_sorted, totals
from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.parallel import Workers
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Kind, Table
from postlink.jobs.annotate.lines import line_table
from postlink.jobs.annotate.sources import Sources
from postlink.objfile.base import ObjectFile
from postlink.objfile.compilers import DEBUG_INFORMATION
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.call_stacks import Module
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import read_checked_counts, read_once
from postlink.profiles.vtable_reads import read_vtables, type_name
from postlink.program.binary import Binary, image_of
from postlink.program.functions import Functions
from postlink.program.lookup_names import find_symbols
from postlink.recordings.counts import OUTSIDE, Counts
from postlink.recordings.measures import Measure
from postlink.recordings.reading import Recorded, measure_of


@dataclass(frozen=True)
class Annotation:
    """One function, with its cold parts. Without branch stacks, only `samples` are counted."""

    function: str
    address: int
    samples: int
    #: Of all the samples in the recordings.
    percent: float
    measure: Measure
    #: In source order, each line followed by those of the calls inlined in it. Empty without DWARF.
    lines: Table
    instructions: Table
    #: Where each indirect call or jump went, and the types whose vtables an instruction read.
    targets: Table


class _Target(NamedTuple):
    site: int
    kind: str
    times: int
    name: str | None
    address: int | None


def annotate(
    binary: Binary,
    recordings: Recorded,
    functions: str | Iterable[str] | None = None,
    *,
    top: int | None = None,
    source_map: Mapping[str, PathLike] | None = None,
    read_sources: bool = True,
    pid: int | None = None,
    workers: Workers | None = None,
) -> list[Annotation]:
    """The `top` hottest of the sampled `functions`; by default all those named, or else one.

    `source_map` gives, for a prefix of the paths in the debug information, where it is now.
    """
    image = image_of(binary)
    file, architecture = image.file, architecture_of(image.file)
    wanted = [functions] if isinstance(functions, str) else functions and list(functions)
    named = [file.symbols.address[find_symbols(file, name)] for name in wanted or ()]
    recordings = read_once(image, recordings, workers, pid)
    counts = read_checked_counts(image, recordings, workers, pid)
    model, module = Functions(file), Module(file.name, file.build_id, file)
    owners = _owners_of_parts(model)
    ranking = _hottest_first(file, owners, counts)
    if wanted is not None:
        starts = {owners.get(start, start) for each in named for start in each.tolist()}
        ranking = [start for start in ranking if start in starts]
        if wanted and not ranking:
            raise AbsentError(f"{', '.join(wanted)} has no samples", file.name)
    elif not ranking:
        raise UsageError(f"no sample is in a known function; {how_to_unstrip()}", file.name)
    if module.symbolizer is None:
        warn(f"{file.name}: no debug information, so no source lines; {DEBUG_INFORMATION(file)}")
    sources = Sources(file, source_map or {}) if read_sources else None
    types = _types_read(file, counts)

    annotations = []
    for start in ranking[: top or (1 if wanted is None else None)]:
        parts = sorted([start, *(part for part, whole in owners.items() if whole == start)])
        starts_of_parts = np.array(parts, np.uint64)
        sizes = model.size[model.address.searchsorted(starts_of_parts)]
        code = architecture.decode(starts_of_parts, sizes)
        chains = module.frames_at(code.address)
        instructions = _instruction_table(file, code, counts)
        lines, rows = line_table(instructions, chains, sources)
        instructions = instructions.with_columns(
            {name: lines.column(name).pick(rows) for name in ("file", "line", "inlined")}
            | {"line_row": Column(np.maximum(rows, 0), present=rows >= 0)}
        )
        samples = int(instructions["samples"].sum())
        name = model.names[int(model.address.searchsorted(np.uint64(start)))]
        targets = _target_table(file, code, counts, types)
        share, measure = 100 * samples / counts.samples, measure_of(recordings)
        annotations.append(
            Annotation(name, start, samples, share, measure, lines, instructions, targets)
        )
    return annotations


def _owners_of_parts(model: Functions) -> dict[int, int]:
    """Where static functions share a name, a cold part's owner is unknown: it stands alone."""
    pairs = set(zip(*(column.tolist() for column in model.parts), strict=True))
    claims = Counter(part for _, part in pairs)
    return {part: whole for whole, part in pairs if claims[part] == 1}


def _hottest_first(file: ObjectFile, owners: Mapping[int, int], counts: Counts) -> list[int]:
    """The starts of the functions that have a sample, or else a range."""
    samples: Counter[int] = Counter()
    ranges: Counter[int] = Counter()
    functions = file.functions
    for sums, (address, *_, times) in ((samples, counts.ips), (ranges, counts.ranges)):
        hits = totals(functions.containing(address), times, len(functions.address))
        for start, count in zip(functions.address[hits > 0].tolist(), hits[hits > 0], strict=True):
            sums[owners.get(start, start)] += int(count)
    return sorted(samples | ranges, key=lambda start: (-samples[start], -ranges[start], start))


def _instruction_table(file: ObjectFile, code: Instructions, counts: Counts) -> Table:
    address, (first, last, times) = code.address, counts.ranges

    def sums_at(places: Addresses, amounts: Array) -> Array:
        return totals(find_sorted(address, places), amounts, len(code)).astype(np.uint64)

    # A sample that missed an instruction's start still counts in the function.
    hit = RangeIndex(address, code.size.astype(np.uint64)).find(counts.ips.address)
    runs = cover_inclusive(address, first, last, times)
    # A range ends where a branch was taken, so a branch's share is that of the ranges over it.
    taken = sums_at(last, times) / np.maximum(runs, 1)
    is_direct = code.having(Flow.CALL, Flow.JUMP)
    callees = np.where(is_direct, file.functions.starting_at(code.target), -1)
    disassemble = architecture_of(file).disassemble
    content = file.read_bytes(address, int(code.size.max(initial=0)))
    pieces = zip(content, code.size.tolist(), address.tolist(), strict=True)
    return Table(
        {
            "address": Column(address, Kind.ADDRESS),
            "samples": totals(hit, counts.ips.counts, len(code)).astype(np.uint64),
            "executions": Column(runs, present=np.full(len(code), len(times) > 0)),
            "taken": Column(taken, present=code.having(Flow.CONDITIONAL_JUMP) & (runs > 0)),
            "instruction": Column.of_strings(
                disassemble(bytes(row[:n]), at) for row, n, at in pieces
            ),
            "callee": file.functions.name_column(callees),
        }
    )


def _types_read(file: ObjectFile, counts: Counts) -> Counter[tuple[int, str]]:
    """By instruction and vtable."""
    types: Counter[tuple[int, str]] = Counter()
    if counts.data_accesses:
        for (ip, vtable, _), count in read_vtables(ProfiledProgram(file), counts).items():
            if vtable:
                types[ip, vtable] += count
    return types


def _target_table(
    file: ObjectFile, code: Instructions, counts: Counts, types: Counter[tuple[int, str]]
) -> Table:
    indirect = code.address[code.having(Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP)]
    chosen = np.isin(counts.branches.source, indirect)
    source, target, times = (column[chosen] for column in counts.branches)
    names = file.functions.name_column(file.functions.starting_at(target)).to_numpy()
    rows = [
        _Target(site, "target", count, name, None if to == OUTSIDE else to)
        for site, to, count, name in zip(
            source.tolist(), target.tolist(), times.tolist(), names, strict=True
        )
    ]
    own = set(code.address.tolist())
    rows += [
        _Target(site, "type", count, type_name(vtable), None)
        for (site, vtable), count in types.items()
        if site in own
    ]
    rows.sort(key=lambda row: (row.site, row.kind, -row.times))
    sums: Counter[tuple[int, str]] = Counter()
    for row in rows:
        sums[row.site, row.kind] += row.times
    return Table(
        {
            "site": Column.of_numbers((row.site for row in rows), Kind.ADDRESS),
            "kind": Column.of_strings(row.kind for row in rows),
            "name": Column.of_strings((row.name for row in rows), Kind.SYMBOL),
            "address": Column.of_numbers((row.address for row in rows), Kind.ADDRESS),
            "count": Column.of_numbers(row.times for row in rows),
            "share": np.array([row.times / sums[row.site, row.kind] for row in rows], float),
        }
    )
