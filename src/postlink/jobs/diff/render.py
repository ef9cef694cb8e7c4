"""The result of `diff`, for people and as JSON."""

from typing import Any, BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.tables import align_right
from postlink.core.names import display
from postlink.core.table import Table
from postlink.jobs.diff.compare import Diff, Total


def write_as_json(result: Diff, old: str, new: str, stream: BinaryIO) -> None:
    functions = [
        {"name": row.name, "status": row.status}
        | {measure: _change(*_measure(row, measure)) for measure in result.totals}
        for row in result.functions
    ]
    document = {
        "old": old,
        "new": new,
        "counts": result.counts,
        "totals": {name: _change(*total) for name, total in result.totals.items()},
        "functions": functions,
        "site_totals": {name: _change(*total) for name, total in result.site_totals.items()},
        "sites": [row._asdict() for row in result.sites],
    }
    write_json(document, stream)


def _measure(row: Any, measure: str) -> tuple[int | None, int | None]:
    return getattr(row, f"old_{measure}"), getattr(row, f"new_{measure}")


def _change(old: int | None, new: int | None) -> dict[str, int | None]:
    return {"old": old, "new": new, "difference": (new or 0) - (old or 0)}


def write_for_people(result: Diff, top: int | None, stream: BinaryIO) -> None:
    """Of each list, the `top` rows and a remainder; None shows all."""
    parts = []
    if result.totals:
        counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items())
        parts += [[f"Functions: {counts}"], _total_lines("total", result.totals)]
    if len(result.functions):
        parts.append(_function_lines(result, top))
    if result.site_totals:
        parts.append(_total_lines("sites", result.site_totals))
    if len(result.sites):
        parts.append(_site_lines(result.sites, top))
    stream.write("\n\n".join("\n".join(lines) for lines in parts).encode() + b"\n")


def _total_lines(title: str, totals: dict[str, Total]) -> list[str]:
    rows = [["old", "new", "difference", "", title]]
    for name, total in totals.items():
        share = f"{total.difference / total.old:+.1%}" if total.old and total.difference else ""
        rows.append([f"{total.old:,}", f"{total.new:,}", _signed(total.difference), share, name])
    return align_right(rows)


def _function_lines(result: Diff, top: int | None) -> list[str]:
    shown, rest = _split(result.functions, top)
    titles = [title for measure in result.totals for title in ("", measure)]
    rows = [[*titles, "status", "function"]]
    for row in shown:
        cells = [cell for measure in result.totals for cell in _cells(*_measure(row, measure))]
        rows.append([*cells, row.status, display(row.name)])
    if len(rest):
        sums = (int(rest[f"{measure}_difference"].sum()) for measure in result.totals)
        rows.append([*(c for n in sums for c in ("", _signed(n))), "", f"({len(rest):,} more)"])
    return align_right(rows)


def _site_lines(sites: Table, top: int | None) -> list[str]:
    shown, rest = _split(sites, top)
    rows = [["", "sites", "table", "key or function"]]
    rows += [[*_cells(row.old, row.new), row.table, display(row.key)] for row in shown]
    if len(rest):
        rows.append(["", _signed(int(rest["difference"].sum())), "", f"({len(rest):,} more)"])
    return align_right(rows)


def _split(table: Table, top: int | None) -> tuple[Table, Table]:
    cut = len(table) if top is None else top
    return table.take(slice(cut)), table.take(slice(cut, None))


def _cells(old: int | None, new: int | None) -> tuple[str, str]:
    if old == new:
        return "", "0"
    before, after = ("-" if value is None else f"{value:,}" for value in (old, new))
    return f"{before} > {after}", _signed((new or 0) - (old or 0))


def _signed(value: int) -> str:
    return f"{value:+,}" if value else "0"
