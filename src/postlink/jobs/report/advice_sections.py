"""What to do about it: lay the code out, devirtualize a call, or mind a stack."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from postlink.core.names import display
from postlink.core.table import Table
from postlink.core.wording import counted, format_bytes
from postlink.jobs.layout.plan import CodeLayout
from postlink.jobs.layout.render import figure_labels
from postlink.jobs.report.catalog import NameCatalog
from postlink.jobs.report.document import (
    PageSection,
    Part,
    column,
    heading,
    listing,
    numbers,
    text,
    values_of,
)
from postlink.jobs.stack.render import broken_budgets, describe_depth
from postlink.jobs.stack.results import Gap, RootDepth, StackDepths, keeps_budget

_VIA = {"root": "", "tail": "tail call", "indirect": "indirect call"}


def layout_section(layout: CodeLayout) -> PageSection:
    labels = figure_labels(layout)
    pairs = [(getattr(layout.before, name), getattr(layout.after, name)) for name in labels]
    columns = [
        column("figure", "text", labels.values()),
        column("now", "number", (round(now) for now, _ in pairs)),
        column("laid out", "number", (round(then) for _, then in pairs)),
        column(
            "change", "growth", (100 * (then / now - 1) if now else None for now, then in pairs)
        ),
    ]
    flags = "--clusters --symbol-order" if layout.hot_blocks else "--symbol-order"
    how = (
        f"What `postlink layout {flags}` would change, for this recording. It is an estimate, and "
        "not time: `postlink optimize` builds the program and measures it."
    )
    parts = [text(how, "hint"), listing("layout", "Layout", columns, ordered=True)]
    name = "taken_branches" if layout.hot_blocks else "hot_pages"
    now, then = getattr(layout.before, name), getattr(layout.after, name)
    cards = [(f"{then / now - 1:+.0%}", f"{labels[name]}, if laid out")] if now else []
    return PageSection("layout", "Layout gain", parts, cards)


def virtual_call_section(catalog: NameCatalog, table: Table) -> PageSection:
    sites = {row.site: row.monomorphic for row in table}
    single = sum(sites.values())
    finding = f"Of {counted(len(sites), 'site')}, {single:,} nearly always saw one type."
    if single:
        finding += (
            " Mark such a class or method `final`, or give clang the profile of `postlink profgen`,"
            " so that the call can be made directly and inlined."
        )
    columns = [
        column("function", "name", catalog.at(table["site"].tolist(), table["function"])),
        column("call", "text", map(_call_site, table)) | {"more": values_of(table, "file")},
        column("type", "name", catalog.named(name or "(unknown)" for name in table["type"])),
        numbers(table, "samples"),
        column("share", "percent", (100 * table["share"]).tolist()),
        column("verdict", "choice", ("one type" if m else None for m in table["monomorphic"])),
    ]
    parts = [text(finding), listing("virtual-calls", "Virtual calls", columns)]
    cards = [(f"{single:,} of {len(sites):,}", "virtual calls have one type")]
    return PageSection("virtual-calls", "Virtual calls", parts, cards)


def _call_site(row: Any) -> str:
    """Many calls share a line, and those that the compiler merged have none."""
    line = f"{PurePath(row.file).name}:{row.line} at " if row.file and row.line else ""
    return f"{line}{row.site:#x}"


def stack_section(catalog: NameCatalog, depths: StackDepths) -> PageSection | None:
    if not depths.roots:
        return None
    roots = sorted(depths.roots, key=lambda r: (not _is_at_risk(r), r.bounded, -r.bytes))
    parts = [text(sentence, "warning") for sentence in broken_budgets(depths)]
    parts += [
        text(f"Task {root.task} may overflow its {root.allotted:,} bytes.", "warning")
        for root in roots
        if _may_overflow(root)
    ]
    if (nested := depths.with_interrupts) and keeps_budget(nested):
        parts.append(text(f"With interrupts: {describe_depth(nested)}."))
    columns = [
        column("root", "name", (_root_entry(catalog, root) for root in roots)),
        column("task", "text", (root.task for root in roots)),
        column("bytes", "number", (root.bytes for root in roots)),
        column("allotted", "number", (root.allotted for root in roots)),
        column("verdict", "text", map(describe_depth, roots)),
    ]
    parts += [listing("roots", "Stack from here", columns), heading("Deepest paths")]
    parts += _iter_paths(catalog, roots)
    gaps = [(_root_entry(catalog, root), gap) for root in roots for gap in root.gaps]
    if gaps := gaps + [(None, gap) for gap in depths.gaps]:
        cure = "`postlink stack --suggest` writes the annotations to fill in, for `--annotations`."
        parts += [heading("Why there is no bound"), text(cure, "hint"), _gaps(catalog, gaps)]
    most = max(nested.bytes if nested else 0, *(root.bytes for root in roots))
    is_bounded = not gaps and all(each.bounded for each in (*roots, nested) if each)
    cards = [(format_bytes(most) if is_bounded else "no bound", "deepest stack")]
    return PageSection("stack", "Stack", parts, cards)


def frame_section(catalog: NameCatalog, table: Table) -> PageSection:
    columns = [
        column("function", "name", catalog.at(table["address"].tolist(), table["function"])),
        numbers(table, "bytes", "number"),
        column("known from", "choice", (each.replace("_", " ") for each in table["source"])),
        column("may be more, for", "choice", (g and g.replace("_", " ") for g in table["gap"])),
    ]
    frames = listing("frames", "Frame", columns) | {"sortedBy": "bytes"}
    return PageSection("frames", "Largest frames", [frames] if len(table) else [])


def _may_overflow(root: RootDepth) -> bool:
    return root.allotted is not None and root.bounded and root.bytes > root.allotted


def _is_at_risk(root: RootDepth) -> bool:
    return _may_overflow(root) or not keeps_budget(root)


def _root_entry(catalog: NameCatalog, root: RootDepth) -> int | None:
    address = next((frame.address for frame in root.path if frame.function == root.name), None)
    return catalog.at([address], [root.name])[0]


def _iter_paths(catalog: NameCatalog, roots: list[RootDepth]) -> Iterator[Part]:
    for root in roots:
        path = root.path
        names = catalog.at((f.address for f in path), (f.function for f in path))
        calls = [_VIA.get(f.via, f.via) + (f", {f.times:,} deep" * (f.times > 1)) for f in path]
        sizes = [frame.bytes * frame.times for frame in path]
        if root.exception_frame:
            names = catalog.named(["(exception frame)"]) + names
            calls, sizes = ["", *calls], [root.exception_frame, *sizes]
        columns = [
            column("function", "name", names),
            column("reached by", "text", calls),
            column("bytes", "count", sizes),
        ]
        title = f"Deepest path from {root.task or display(root.name)}: {describe_depth(root)}"
        yield listing("path", title, columns, ordered=True) | {"folded": root is not roots[0]}


def _gaps(catalog: NameCatalog, gaps: list[tuple[int | None, Gap]]) -> Part:
    columns = [
        column("function", "name", catalog.only_function_named(gap.function for _, gap in gaps)),
        column("cause", "choice", (gap.cause.replace("_", " ") for _, gap in gaps)),
        column("detail", "text", (gap.detail for _, gap in gaps)),
        column("root", "name", (root for root, _ in gaps)) | {"unlinked": True},
    ]
    return listing("gaps", "Why a stack has no bound", columns)
