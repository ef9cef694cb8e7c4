"""The files of a layout, and its figures for people and as JSON."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from postlink.core.errors import UsageError
from postlink.core.files import output_file
from postlink.core.formats.json import write_json
from postlink.core.names import printable
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.layout.plan import CodeLayout
from postlink.profiles.formats.clusters import format_clusters, format_symbol_order
from postlink.profiles.formats.fdata import format_bolt_profile


class Files(NamedTuple):
    """Where to write. None is for a file that was not asked for."""

    clusters: str | None
    symbol_order: str | None
    bolt: str | None

    def for_each(self, binaries: Sequence[str]) -> list["Files"]:
        """With several binaries, each file's name gets that of its binary in front."""
        if len(binaries) == 1:
            return [self]
        if "-" in self:
            raise UsageError("several binaries need files of their own", "standard output")
        names = [Path(binary).name for binary in binaries]
        if len(set(names)) < len(names):
            raise UsageError(f"two binaries are called {max(names, key=names.count)}")
        return [
            Files(*(f and str(Path(f).parent / f"{name}.{Path(f).name}") for f in self))
            for name in names
        ]


class Result(NamedTuple):
    binary: str
    layout: CodeLayout | None
    bolt_profile: Table | None
    files: Files


def write_files(results: Sequence[Result]) -> None:
    """No file is replaced unless all are written, since the two halves of a layout must match."""
    contents: dict[str, bytes] = {}
    for _, layout, profile, files in results:
        if layout is not None:
            wanted = ((files.clusters, format_clusters), (files.symbol_order, format_symbol_order))
            contents |= {path: as_bytes(layout) for path, as_bytes in wanted if path is not None}
        if profile is not None and files.bolt is not None:
            contents[files.bolt] = format_bolt_profile(profile)
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            stream = stack.enter_context(output_file(path))
            stream.write(content)
            stream.flush()


def write_as_json(results: Sequence[Result], named: bool, stream: BinaryIO) -> None:
    each = [{"binary": r.binary, "files": r.files._asdict(), **_figures(r.layout)} for r in results]
    write_json({"binaries": each} if named else _figures(results[0].layout), stream)


def _figures(layout: CodeLayout | None) -> dict[str, object]:
    assert layout is not None
    return {
        "samples": layout.samples,
        "functions": layout.functions,
        "hot_blocks": layout.hot_blocks,
        "cold_blocks": layout.cold_blocks,
        "before": layout.before,
        "after": layout.after,
    }


def write_for_people(results: Sequence[Result], named: bool, stream: BinaryIO) -> None:
    stream.write(format_summaries(results, named).encode())


def format_summaries(results: Sequence[Result], named: bool) -> str:
    texts = []
    for binary, layout, _, files in results:
        written = ", ".join(filter(None, files))
        title = printable(f"{binary}: {written}" if written else binary) + "\n" if named else ""
        texts.append(title + (format_summary(layout) if layout else ""))
    return "\n".join(texts)


def format_summary(layout: CodeLayout) -> str:
    ran = f"{counted(layout.functions, 'function')} ran"
    if layout.hot_blocks:
        blocks = f"{layout.hot_blocks:,} blocks ran and {layout.cold_blocks:,} did not"
        ran = f"in {layout.functions:,} functions, {blocks}"
    lines = [
        f"{layout.samples:,} samples; {ran}",
        f"{'':16}{'before':>14}{'after':>14}{'change':>10}",
    ]
    for field, label in figure_labels(layout).items():
        before, after = getattr(layout.before, field), getattr(layout.after, field)
        change = f"{after / before - 1:+.1%}" if before else "-"
        lines.append(f"{label:16}{before:>14,.0f}{after:>14,.0f}{change:>10}")
    if layout.has_probes and layout.clusters:
        lines.append("No function is split, since clang cannot split code with pseudo probes.")
    return "".join(f"{line}\n" for line in lines)


def figure_labels(layout: CodeLayout) -> dict[str, str]:
    """For each field of the figures that says something of this layout."""
    labels = {
        "score": "Ext-TSP score",
        "taken_branches": "taken branches",
        "hot_bytes": "hot code, bytes",
        "hot_pages": "hot 4 KiB pages",
    }
    if not layout.hot_blocks:  # Without a block map, nothing is known of jumps.
        del labels["score"], labels["taken_branches"]
    return labels
