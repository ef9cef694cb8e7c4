"""What `optimize` and `diff` found, from the JSON that they wrote."""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from postlink.core.errors import UsageError, warn
from postlink.core.files import PathLike, map_file
from postlink.jobs.diff.budgets import Check
from postlink.jobs.diff.render_memory import describe
from postlink.jobs.optimize.loop import Optimization
from postlink.jobs.optimize.render import summary_rows
from postlink.jobs.optimize.timing import Timing
from postlink.jobs.report.catalog import NameCatalog
from postlink.jobs.report.document import (
    CellKind,
    PageSection,
    Part,
    column,
    heading,
    listing,
    text,
)


def optimize_section(path: PathLike) -> PageSection:
    return _from_json(path, "optimize", _optimize_section)


def diff_section(catalog: NameCatalog, path: PathLike) -> PageSection:
    return _from_json(path, "diff OLD NEW", lambda found: _diff_section(catalog, found))


def _from_json(path: PathLike, command: str, build: Callable[[Any], PageSection]) -> PageSection:
    data = bytes(map_file(path))
    try:
        return build(json.loads(data))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise UsageError(f"it is not what `postlink {command} --json` writes", str(path)) from error


def _filled(kind: Any, document: dict[str, Any]) -> Any:
    return kind(**{f.name: document[f.name] for f in fields(kind) if f.name in document})


def _optimize_section(found: dict[str, Any]) -> PageSection:
    timing = found["timing"] and _filled(Timing, found["timing"])
    result = _filled(Optimization, found | {"timing": timing})
    rows = summary_rows(result)
    columns = [
        column("step", "text", (label for label, _ in rows)),
        column("finding", "text", (finding for _, finding in rows)),
    ]
    parts = [listing("optimize", "Optimize", columns, ordered=True)]
    if result.failure:
        return PageSection("optimize", "What optimize found", parts, [("failed", "optimize")])
    cards = [(f"{timing.ratio - 1:+.1%}", f"time: {timing.verdict}")] if timing else []
    return PageSection("optimize", "What optimize found", parts, cards)


def _diff_section(catalog: NameCatalog, found: dict[str, Any]) -> PageSection:
    name, memory = catalog.images[0].file.name, found["memory"]
    if not name.partition("(")[0].endswith(Path(found["new"]).name):
        warn(f"{name}: the diff is of another file, {found['new']}")
    parts = [text(f"From {found['old']} to {found['new']}, matched by name.", "hint")]
    cards = []
    totals = {f"functions: {name}": total for name, total in found["totals"].items()}
    totals |= {f"sites: {name}": total for name, total in found["site_totals"].items()}
    if memory:
        totals = {f"bytes: {name}": total for name, total in memory["totals"].items()} | totals
        cards = [(f"{memory['totals']['total']['difference']:+,}", "bytes since the old build")]
        for limit in memory["limits"]:
            check = Check(*(limit[field] for field in Check._fields))
            parts.append(text(describe(check), "warning" if check.is_exceeded else "plain"))
    columns = [column("total", "text", totals), *_change_columns(list(totals.values()), "number")]
    parts.append(listing("diff-totals", "Totals", columns, ordered=True))
    if memory and (rows := memory["changes"]):
        columns = [*_name_columns(catalog, rows), *_change_columns([row["size"] for row in rows])]
        title = f"Bytes that changed, by {memory['by']}"
        parts += [heading(title), listing("diff-bytes", title, columns)]
    if (rows := found["functions"]) and (not memory or list(found["totals"]) != ["size"]):
        columns = _name_columns(catalog, rows) + [
            column(measure, "change", (int(row[measure]["difference"]) for row in rows))
            for measure in found["totals"]
        ]
        title = "Functions that changed"
        parts += [heading(title), listing("diff-functions", title, columns)]
    if rows := found["sites"]:
        columns = [
            column("key", "name", catalog.only_function_named(row["key"] for row in rows)),
            column("table", "text", (row["table"] for row in rows)),
            *_change_columns(rows),
        ]
        parts += [heading("Sites that changed"), listing("diff-sites", "Changed sites", columns)]
    return PageSection("diff", "What diff found", parts, cards)


def _name_columns(catalog: NameCatalog, rows: list[dict[str, Any]]) -> list[Part]:
    return [
        column("name", "name", catalog.only_function_named(row["name"] for row in rows)),
        column("status", "text", (row["status"] for row in rows)),
    ]


def _change_columns(changes: list[dict[str, Any]], kind: CellKind = "count") -> list[Part]:
    def values(key: str) -> list[int | None]:
        return [None if change[key] is None else int(change[key]) for change in changes]

    return [
        column("old", kind, values("old")),
        column("new", kind, values("new")),
        column("difference", "change", values("difference")),
    ]
