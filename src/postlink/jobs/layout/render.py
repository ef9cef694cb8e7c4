"""The files of a layout, and its figures for people and as JSON."""

import contextlib
from dataclasses import asdict
from typing import BinaryIO

from postlink.core.files import output_file
from postlink.core.formats.json import write_json
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.layout.plan import CodeLayout
from postlink.profiles.formats.clusters import format_clusters, format_symbol_order
from postlink.profiles.formats.fdata import format_bolt_profile


def write_files(
    layout: CodeLayout | None,
    profile: Table | None,
    clusters: str | None,
    symbol_order: str | None,
    bolt: str | None,
) -> None:
    """No file is replaced unless all are written, since the two halves of a layout must match."""
    contents = {}
    if layout is not None:
        wanted = ((clusters, format_clusters), (symbol_order, format_symbol_order))
        contents = {path: as_bytes(layout) for path, as_bytes in wanted if path is not None}
    if profile is not None and bolt is not None:
        contents[bolt] = format_bolt_profile(profile)
    with contextlib.ExitStack() as files:
        for path, content in contents.items():
            stream = files.enter_context(output_file(path))
            stream.write(content)
            stream.flush()


def write_as_json(layout: CodeLayout, stream: BinaryIO) -> None:
    document = {
        "samples": layout.samples,
        "functions": layout.functions,
        "hot_blocks": layout.hot_blocks,
        "cold_blocks": layout.cold_blocks,
        "before": asdict(layout.before),
        "after": asdict(layout.after),
    }
    write_json(document, stream)


def write_for_people(layout: CodeLayout, stream: BinaryIO) -> None:
    stream.write(format_summary(layout).encode())


def format_summary(layout: CodeLayout) -> str:
    ran = f"{counted(layout.functions, 'function')} ran"
    if layout.hot_blocks:
        blocks = f"{layout.hot_blocks:,} blocks ran and {layout.cold_blocks:,} did not"
        ran = f"in {layout.functions:,} functions, {blocks}"
    lines = [
        f"{layout.samples:,} samples; {ran}",
        f"{'':16}{'before':>14}{'after':>14}{'change':>10}",
    ]
    labels = {
        "score": "Ext-TSP score",
        "taken_branches": "taken branches",
        "hot_bytes": "hot code, bytes",
        "hot_pages": "hot 4 KiB pages",
    }
    if not layout.hot_blocks:  # Without a block map, nothing is known of jumps.
        del labels["score"], labels["taken_branches"]
    for field, label in labels.items():
        before, after = getattr(layout.before, field), getattr(layout.after, field)
        change = f"{after / before - 1:+.1%}" if before else "-"
        lines.append(f"{label:16}{before:>14,.0f}{after:>14,.0f}{change:>10}")
    if layout.has_probes and layout.clusters:
        lines.append("No function is split, since clang cannot split code with pseudo probes.")
    return "".join(f"{line}\n" for line in lines)
