"""The result of `diff`, for people and as JSON."""

from collections import Counter
from typing import BinaryIO

import numpy as np

from postlink.core.formats.json import write_json
from postlink.core.formats.text import align_right, top_and_rest, write_paragraphs
from postlink.core.names import display, will_display
from postlink.core.table import Column, Table
from postlink.jobs.diff import render_memory
from postlink.jobs.diff.cells import cells, change, old_and_new, total_lines, with_sign
from postlink.jobs.diff.compare import Diff


def write_as_json(result: Diff, old: str, new: str, stream: BinaryIO) -> None:
    functions = [
        {"name": row.name, "status": row.status}
        | {measure: change(*old_and_new(row, measure)) for measure in result.totals}
        for row in result.functions
    ]
    document = {
        "old": old,
        "new": new,
        "counts": result.counts,
        "totals": {name: change(*total) for name, total in result.totals.items()},
        "functions": functions,
        "site_totals": {name: change(*total) for name, total in result.site_totals.items()},
        "sites": result.sites,
        "memory": result.memory and render_memory.as_json(result.memory),
    }
    write_json(document, stream)


def write_for_people(result: Diff, top: int | None, stream: BinaryIO) -> None:
    """Of each list, the `top` rows and a remainder; None shows all."""
    memory = result.memory
    parts = render_memory.paragraphs(memory, top) if memory else []
    # Where functions have only their size to show, the lists above have said it all.
    if result.totals and not (memory and list(result.totals) == ["size"]):
        functions = _with_renames(result)
        statuses = Counter(functions["status"]) + Counter(unchanged=result.counts["unchanged"])
        shown = [*result.counts, *(["renamed"] if statuses["renamed"] else [])]
        counts = ", ".join(f"{statuses[status]:,} {status}" for status in shown)
        parts += [[f"Functions: {counts}"], total_lines("total", result.totals)]
        if len(functions):
            parts.append(_function_lines(result, functions, top))
    if result.site_totals:
        parts.append(total_lines("sites", result.site_totals))
    if len(result.sites):
        parts.append(_site_lines(result.sites, top))
    if memory and memory.limits:
        parts.append([render_memory.describe(check) for check in memory.limits])
    write_paragraphs(parts, stream)


def _with_renames(result: Diff) -> Table:
    """`functions` has a renamed one as removed and added. For people, that is one row."""
    table = result.functions
    changes = result.memory.changes if result.memory else ()
    earlier = {row.name: row.old_name for row in changes if row.old_name and row.kind == "function"}
    removed = {row.name: number for number, row in enumerate(table) if row.status == "removed"}
    own = np.arange(len(table))
    old_rows = np.array([removed.get(earlier.get(r.name), n) for n, r in enumerate(table)], int)
    is_renamed = old_rows != own
    columns = {"status": Column.of_strings(np.where(is_renamed, "renamed", table["status"]))}
    for measure in result.totals:
        old = columns[f"old_{measure}"] = table.column(f"old_{measure}").take(old_rows)
        columns[f"{measure}_difference"] = Column(
            table.column(f"new_{measure}").values - old.values
        )
    table = table.with_columns(columns).take(~np.isin(own, old_rows[is_renamed]))
    return table.take(np.lexsort([-abs(table[f"{m}_difference"]) for m in reversed(result.totals)]))


def _function_lines(result: Diff, functions: Table, top: int | None) -> list[str]:
    shown, rest = top_and_rest(functions, top)
    will_display(shown["name"])
    titles = [title for measure in result.totals for title in ("", measure)]
    rows = [[*titles, "status", "function"]]
    for row in shown:
        figures = [cell for measure in result.totals for cell in cells(*old_and_new(row, measure))]
        rows.append([*figures, row.status, display(row.name)])
    if len(rest):
        sums = (int(rest[f"{measure}_difference"].sum()) for measure in result.totals)
        rows.append([*(c for n in sums for c in ("", with_sign(n))), "", f"({len(rest):,} more)"])
    return align_right(rows)


def _site_lines(sites: Table, top: int | None) -> list[str]:
    shown, rest = top_and_rest(sites, top)
    rows = [["", "sites", "table", "key or function"]]
    rows += [[*cells(row.old, row.new), row.table, display(row.key)] for row in shown]
    if len(rest):
        rows.append(["", with_sign(int(rest["difference"].sum())), "", f"({len(rest):,} more)"])
    return align_right(rows)
