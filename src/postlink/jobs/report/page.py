"""One self-contained HTML page about a binary."""

import base64
import gzip
import html
import json
import warnings
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template
from typing import Any

from postlink.core.errors import PostlinkWarning, UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.names import printable, shortening_names
from postlink.core.parallel import Workers
from postlink.core.user_input import Paths, as_list
from postlink.core.wording import option
from postlink.jobs.annotate.counts import annotate
from postlink.jobs.annotate.sources import Sources
from postlink.jobs.hot.heat import hot
from postlink.jobs.hot.spots import hotspots
from postlink.jobs.inspect.inspection import Inspection, inspect
from postlink.jobs.layout.plan import plan_layout
from postlink.jobs.report import advice_sections, file_sections, hot_sections, result_sections
from postlink.jobs.report.catalog import NameCatalog
from postlink.jobs.report.document import PageSection, Part, if_possible
from postlink.jobs.stack.depths import stack_depths
from postlink.jobs.stack.largest import largest_frames
from postlink.jobs.vtables.sites import virtual_calls
from postlink.profiles.flow.graphs import flow_graphs
from postlink.program.annotations.apply import check_early
from postlink.program.annotations.file import read_annotations
from postlink.program.binary import Binary, image_of, images_of
from postlink.program.calls.indirect import TypeIds
from postlink.recordings.reading import Recorded, Recordings, read_counts, with_call_stacks

_SCRIPTS = ("elements.js", "listing.js", "charts.js", "page.js")


def write_report(
    binary: Binary,
    path: PathLike,
    recordings: Recorded = (),
    *,
    source: bool = False,
    source_map: Mapping[str, PathLike] | None = None,
    roots: Iterable[str] = (),
    annotations: PathLike | None = None,
    stack_usage: Paths = (),
    budget: int | None = None,
    type_ids: TypeIds = "check",
    diff: PathLike | None = None,
    optimize: PathLike | None = None,
    pid: int | None = None,
    workers: Workers | None = None,
) -> None:
    """Write a page that works offline, and shows what the file and its recordings hold.

    It holds source code only with `source`. `roots` to `type_ids` are those of `stack_depths`.
    `diff` and `optimize` are files that those commands wrote with `--json`.
    """
    if not isinstance(recordings, Recordings):
        recordings = as_list(recordings)
    if source and not recordings:
        raise UsageError(f"{option('--source', 'source=True')} shows hot lines; give a recording")
    if source_map and not source:
        raise UsageError(f"{option('--source-map')} needs {option('--source', 'source=True')}")
    stack_usage = as_list(stack_usage)
    given = {"roots": as_list(roots), "annotations": annotations, "stack_usage": stack_usage}
    stack: dict[str, Any] = {name: value for name, value in given.items() if value}
    stack |= {} if budget is None else {"budget": budget}
    if "roots" in stack or annotations:
        check_early(image_of(binary).file, read_annotations(annotations), stack.get("roots", ()))

    found = inspect(binary)
    with warnings.catch_warnings(record=True) as caught, shortening_names():
        warnings.simplefilter("always", PostlinkWarning)
        for error in found.errors.values():
            warn(str(error))
        catalog = NameCatalog(images_of(binary))
        # These come first, so that a wrong file is refused before any long work.
        results = [result_sections.optimize_section(optimize)] if optimize else []
        results += [result_sections.diff_section(catalog, diff)] if diff else []
        sections: list[PageSection | None] = []
        details: list[Part] = []
        if recordings:
            read = with_call_stacks(image_of(binary).file, recordings, workers, pid)
            prefixes = (source_map or {}) if source else None
            sections, details = _recorded_sections(binary, catalog, read, prefixes)
        sections += [
            _stack_section(binary, catalog, found, type_ids, stack),
            if_possible("frames", lambda: _frame_section(binary, catalog, found, stack_usage)),
            if_possible("sizes", lambda: file_sections.size_section(catalog, found)),
            *results,
            file_sections.function_section(catalog, found),
            file_sections.kernel_section(catalog, found),
            file_sections.table_section(found),
        ]
        names = catalog.columns()
    notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    for note in notes:
        warn(note)
    document = {
        "names": names,
        "sections": [vars(section) for section in sections if section and section.parts],
        "details": details,
        "notes": [printable(note) for note in notes],
    }
    page = _render(found, document)
    with output_file(path) as stream:
        stream.write(page.encode())


def _recorded_sections(
    binary: Binary, catalog: NameCatalog, read: Recordings, prefixes: Mapping[str, PathLike] | None
) -> tuple[list[PageSection | None], list[Part]]:
    """And the parts that only the views of functions show. No `prefixes` means no source."""
    file = image_of(binary).file
    heat, spots = hot(binary, read), hotspots(read, binary)
    has_blocks = heat.blocks is not None
    flow = if_possible("drawings", lambda: flow_graphs(binary, read)) if has_blocks else None
    layout = if_possible("a layout", lambda: plan_layout(binary, read, move_blocks=has_blocks))
    types = if_possible("virtual calls", lambda: virtual_calls(binary, read))
    annotated = if_possible(
        "the lines of functions",
        lambda: annotate(
            binary,
            read,
            top=hot_sections.MOST_DETAILED,
            source_map=prefixes,
            read_sources=prefixes is not None,
        ),
    )
    sources = None if prefixes is None else Sources(file, prefixes)
    sections = [
        hot_sections.hot_section(catalog, spots, heat, read_counts(file, read).ips),
        if_possible("lines", lambda: hot_sections.line_section(catalog, spots, sources)),
        advice_sections.layout_section(layout) if layout else None,
        None if types is None else advice_sections.virtual_call_section(catalog, types),
    ]
    return sections, [
        *hot_sections.iter_annotations(catalog, annotated or []),
        *hot_sections.iter_calls(catalog, spots),
        *hot_sections.iter_blocks(catalog, heat, flow),
    ]


def _stack_section(
    binary: Binary,
    catalog: NameCatalog,
    found: Inspection,
    type_ids: TypeIds,
    asked: dict[str, Any],
) -> PageSection | None:
    """What was `asked` for must be shown, so there an error ends the report."""

    def work() -> PageSection | None:
        depths = stack_depths(binary, type_ids=type_ids, **asked)
        return advice_sections.stack_section(catalog, depths)

    if asked:
        return work()
    is_linked = not any(image.file.is_relocatable for image in catalog.images)
    is_wanted = is_linked and ("stack_sizes" in found.tables or found.firmware)
    return if_possible("stack depths", work) if is_wanted else None


def _frame_section(
    binary: Binary, catalog: NameCatalog, found: Inspection, stack_usage: Paths
) -> PageSection | None:
    """For firmware and kernels, whose stacks are small."""
    if catalog.images[0].file.is_relocatable or not (found.firmware or "orc" in found.tables):
        return None
    return advice_sections.frame_section(catalog, largest_frames(binary, stack_usage=stack_usage))


def _render(found: Inspection, document: dict[str, Any]) -> str:
    """Compressed, every list fits whole. And in base64 no name can be taken for markup."""
    files = resources.files(__package__)
    packed = gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 6, mtime=0)
    build_id = f" · build id {found.build_id}" if found.build_id else ""
    return Template(files.joinpath("page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(found.file)),
        subtitle=html.escape(f"{found.machine} {found.format} {found.kind}{build_id}"),
        style=files.joinpath("page.css").read_text("utf-8"),
        script="\n".join(files.joinpath(name).read_text("utf-8") for name in _SCRIPTS),
        data=base64.b64encode(packed).decode(),
    )
