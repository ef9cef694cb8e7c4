"""Where the program runs: the flame graph, the map of the code, lines, and blocks."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import numpy as np

from postlink.core.arrays import Addresses, Array
from postlink.core.names import short_paths, will_display
from postlink.core.table import Table
from postlink.core.wording import counted, format_bytes
from postlink.jobs.annotate.counts import Annotation
from postlink.jobs.annotate.render import source_rows
from postlink.jobs.annotate.sources import Sources
from postlink.jobs.hot.drawing import draw_flow_graph
from postlink.jobs.hot.heat import Heat
from postlink.jobs.hot.spots import Hotspots, stacks_of
from postlink.jobs.report.catalog import NameCatalog
from postlink.jobs.report.document import (
    PageSection,
    Part,
    addresses,
    column,
    heading,
    listing,
    numbers,
    text,
    values_of,
)
from postlink.profiles.call_stacks import SampledFunction
from postlink.profiles.flow.graphs import FlowGraphs
from postlink.recordings._mappings import Region
from postlink.recordings.diagnosis import REASONS
from postlink.recordings.measures import MEANINGS

#: How many of the hottest functions are annotated and drawn.
MOST_DETAILED = 100
#: Of all drawings together, before they are compressed about tenfold.
_DRAWING_BYTES = 4_000_000
_MOST_CELLS, _SMALLEST_CELL = 4096, 16


def hot_section(
    catalog: NameCatalog, spots: Hotspots, heat: Heat, ips: tuple[Addresses, Array]
) -> PageSection:
    table = spots.functions
    columns = [
        column("function", "name", catalog.sampled(table)),
        column("binary", "choice", (PurePath(path).name for path in table["binary"])),
        *_sample_columns(table),
    ]
    if spots.has_call_stacks:
        how = "Each function is as wide as its samples, with its callees below it."
    else:
        how = "The recording has no call stacks, so this shows no callers: add `--call-stacks`."
    parts = [
        text(f"{MEANINGS[spots.measure]} {how} Click to zoom.", "hint"),
        _flame_graph(catalog, spots),
        listing("hot", "Samples", columns),
    ]
    others = (row for row in heat.remainders if row.reason == REASONS[Region.ANOTHER_PROCESS])
    if left_out := sum(row.samples for row in others):
        parts.append(text(f"Left out: {counted(left_out, 'sample')} of another process.", "hint"))
    if cells := _code_map(catalog, *ips):
        how = f"{cells['cell']} to a cell, read like text. A cell leads to its hottest function."
        parts += [heading("The code in address order"), text(how, "hint"), cells]
    return PageSection("hot", "What is hot", parts, [(f"{spots.samples:,}", "samples")])


def _sample_columns(table: Table) -> list[Part]:
    return [
        numbers(table, "samples"),
        numbers(table, "percent", "percent", "share"),
        numbers(table, "total", "number", "with callees"),
    ]


def _flame_graph(catalog: NameCatalog, spots: Hotspots) -> Part:
    tree = spots.stacks
    return {
        "type": "flame",
        "name": catalog.sampled(tree),
        "parent": values_of(tree, "parent"),
        "total": tree["total"].tolist(),
    }


def _code_map(catalog: NameCatalog, ips: Addresses, counts: Array) -> Part | None:
    """The code sections, back to back, cut into cells of equal size."""
    (image,) = catalog.images
    file = image.file
    sections = sorted((s for s in file.sections if s.is_code and s.size), key=lambda s: s.address)
    in_code = file.is_code(ips)
    ips, counts = ips[in_code], counts[in_code]
    if len(ips) == 0:
        return None
    size = max(_SMALLEST_CELL, 1 << (file.code_size // _MOST_CELLS).bit_length())
    starts = np.concatenate(
        [np.uint64(s.address) + np.arange(0, s.size, size, dtype=np.uint64) for s in sections]
    )
    cells = (np.searchsorted(starts, ips, "right") - 1).tolist()
    shares: Counter[tuple[int, int | None]] = Counter()
    hits = zip(cells, catalog.holding(image, ips), counts.tolist(), strict=True)
    for cell, function, count in hits:
        shares[cell, function] += count
    names, samples = catalog.holding(image, starts), [0] * len(starts)
    for (cell, function), count in reversed(shares.most_common()):
        names[cell] = function
        samples[cell] += count
    return {
        "type": "map",
        "cell": format_bytes(size),
        "address": [hex(start) for start in starts.tolist()],
        "name": names,
        "samples": samples,
    }


def line_section(
    catalog: NameCatalog, spots: Hotspots, sources: Sources | None
) -> PageSection | None:
    table = spots.lines
    places = list(zip(values_of(table, "file"), values_of(table, "line"), strict=True))
    if not any(file for file, _ in places):
        return None
    homes, paths = _homes_of_lines(spots), short_paths(file for file, _ in places if file)
    names = values_of(table, "function")
    will_display(name for name, place in zip(names, places, strict=True) if place not in homes)
    functions = [
        catalog.in_binary(home.module.path, home.address, home.name)
        if (home := homes.get(place))
        else catalog.only_function_named([name])[0]
        for place, name in zip(places, names, strict=True)
    ]
    labels = (
        _place(paths, *place) or f"{PurePath(binary).name} (no line)"
        for place, binary in zip(places, table["binary"], strict=True)
    )
    columns = [
        column("line", "text", labels) | {"more": [file for file, _ in places]},
        column("mostly in", "name", functions),
        column("source", "code", (_source(sources, *place) for place in places)),
        *_sample_columns(table),
        numbers(table, "executions", "number"),
    ]
    how = (
        "Inlined code counts at its own line. A function's view has its lines in order, with their "
        "branches and inlined calls."
    )
    if sources is None:
        how += " The page holds no source code; `--source` adds it."
    lines = listing("lines", "Lines that are mostly here, as counted in all functions", columns)
    return PageSection("lines", "Which lines", [text(how, "hint"), lines])


def _source(sources: Sources | None, file: str | None, line: int | None) -> str | None:
    code = sources.text(file, line) if sources else None
    return code and code.strip().expandtabs(4)


def _homes_of_lines(spots: Hotspots) -> dict[tuple[str | None, int | None], SampledFunction]:
    """For each line the function, of all that it was compiled into, with the most samples."""
    stacks = stacks_of(spots)
    own: Counter[int] = Counter()
    for stack, count in stacks.stacks.items():
        own[stack[0]] += count
    homes = defaultdict[tuple[str | None, int | None], Counter[SampledFunction]](Counter)
    for row, (location, frames) in enumerate(zip(stacks.locations, stacks.frames, strict=True)):
        for frame in frames:
            homes[frame.file, frame.line][location.owner] += own[row]
    return {place: counts.most_common(1)[0][0] for place, counts in homes.items()}


def _place(paths: Mapping[str, str], file: str | None, line: int | None) -> str | None:
    return file and (f"{paths[file]}:{line}" if line else f"{paths[file]} (no line)")


def iter_annotations(catalog: NameCatalog, annotations: list[Annotation]) -> Iterator[Part]:
    for annotation in annotations:
        if rows := source_rows(annotation):
            yield {
                "type": "source",
                "of": catalog.at([annotation.address], [annotation.function])[0],
                "title": "Annotated lines",
                "samples": annotation.samples,
                "rows": rows,
            }


def iter_calls(catalog: NameCatalog, spots: Hotspots) -> Iterator[Part]:
    table = spots.callers
    columns = [
        column("caller", "name", catalog.sampled(table, "caller_")),
        column("callee", "name", catalog.sampled(table)),
        numbers(table, "total", "number", "samples"),
        numbers(table, "total_percent", "percent", "share"),
    ]
    yield listing("calls", "Callers and callees", columns)


def iter_blocks(catalog: NameCatalog, heat: Heat, flow: FlowGraphs | None) -> Iterator[Part]:
    if (table := heat.blocks) is None:
        return
    repaired = {(row.address, row.id): row.count for row in flow.blocks} if flow else {}
    columns = [
        column("function", "name", catalog.holding(catalog.images[0], table["function_address"])),
        addresses("block at", values_of(table, "address")),
        numbers(table, "id", "number"),
        numbers(table, "size"),
        numbers(table, "samples"),
        numbers(table, "executions", "number"),
        column("repaired", "number", (repaired.get((row.address, row.id)) for row in table)),
    ]
    how = (
        "`executions` are as recorded, and as `postlink hot --by block` shows them. `repaired` "
        "counts are adjusted so that what enters a block also leaves it."
    )
    yield listing("blocks", "Blocks", columns) | {"hint": how}
    if flow:
        yield from _iter_drawings(catalog, heat, flow)


def _iter_drawings(catalog: NameCatalog, heat: Heat, flow: FlowGraphs) -> Iterator[Part]:
    """Of the hottest functions. One that is too large for what is left is skipped."""
    drawable = set(flow.blocks["function_address"][flow.blocks["count"] > 0].tolist())
    budget = _DRAWING_BYTES
    for row in [row for row in heat.functions if row.address in drawable][:MOST_DETAILED]:
        svg = io.BytesIO()
        draw_flow_graph(flow, row.address, svg)
        if svg.tell() <= budget:
            budget -= svg.tell()
            yield {
                "type": "drawing",
                "of": catalog.at([row.address], [row.function])[0],
                "title": "Control flow",
                "hint": "Blocks in memory order, with repaired counts. Forward jumps run down "
                "the right, and backward jumps up the left.",
                "svg": svg.getvalue().decode(),
            }
