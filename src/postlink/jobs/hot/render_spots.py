"""The tables of `postlink hot` that span binaries, lines and callers, for people."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np

from postlink.core.errors import AbsentError
from postlink.core.formats.text import align_right, top_and_rest, write_lines, write_paragraphs
from postlink.core.names import NO_SYMBOL, display, printable, short_paths, will_display
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.hot.spots import Hotspots
from postlink.recordings.measures import MEANINGS

_NO_CALL_STACKS = (
    "the recordings have no call stacks; use postlink record --call-stacks, or perf record -g"
)
_FIGURES = {"samples": ",", "percent": ".1f", "total": ",", "executions": ","}
#: Under each function, people see this many of its callers.
_MOST_CALLERS = 3

#: Gives the titles, and for each row the cells, that follow the counts.
_Describe = Callable[[Table], list[list[str]]]


def table_of(spots: Hotspots, by: str | None) -> Table:
    if by == "caller":
        if not spots.has_call_stacks:
            raise AbsentError(_NO_CALL_STACKS)
        return spots.callers
    if by not in ("line", "file"):
        return spots.functions
    table = spots.lines if by == "line" else spots.files
    if not table.column("file").has_value().any():
        cause = "no sampled code has source lines; compile with -g, or install its debug file"
        raise AbsentError(cause, table["binary"][0] if len(table) else None)
    return table


def write_hotspots(spots: Hotspots, by: str | None, top: int | None, stream: BinaryIO) -> None:
    table = table_of(spots, by)
    parts = [[counted(spots.samples, "sample"), MEANINGS[spots.measure]]]
    if by == "caller":
        parts.append(_calls(table, top))
    else:
        describe = {"line": _line_cells, "file": _file_cells}.get(by or "", _function_cells)
        parts.append(_section(table, top, describe))
    write_paragraphs(parts, stream)
    if by is None:
        write_callers(spots, top, stream)


def write_callers(spots: Hotspots, top: int | None, stream: BinaryIO) -> None:
    """With call stacks: the functions by their totals, each with who called it."""
    if not spots.has_call_stacks:
        return
    functions = spots.functions
    ranked = functions.take(np.argsort(~functions["total"], kind="stable"))
    if top and len(ranked) > top:
        # Those that pass all their samples on to one callee, as `_start` does, show as its caller.
        passed = {(*_caller(call), call.total) for call in spots.callers}
        is_kept = [
            (r.function, r.binary, r.address, r.total) not in passed or r.samples for r in ranked
        ]
        ranked = ranked.take(np.array(is_kept, bool))
    shown = ranked.take(slice(top))
    callers: dict[tuple[str, int | None], list[Any]] = {}
    for call in spots.callers:
        callers.setdefault((call.binary, call.address), []).append(call)
    name = _function_namer(functions, spots.callers)
    most = _MOST_CALLERS if top and len(shown) > 1 else None
    listed = (call for row in shown for call in callers.get((row.binary, row.address), [])[:most])
    will_display([*shown["function"], *(call.caller for call in listed)])
    rows = [["total", "percent", "function with its callees, and <- its callers"]]
    for row in shown:
        rows.append([*_total(row), name(row.function, row.binary, row.address)])
        calls = callers.get((row.binary, row.address), [])
        rows += [[*_total(call), f"  <- {name(*_caller(call))}"] for call in calls[:most]]
        if rest := len(calls) - len(calls[:most]):
            rows.append(["", "", f"  <- ({rest:,} more)"])
    if len(shown) < len(functions):
        rows.append(["", "", f"({len(functions) - len(shown):,} more)"])
    write_lines(["", *align_right(rows)], stream)


def _calls(calls: Table, top: int | None) -> list[str]:
    name, shown = _function_namer(calls), calls.take(slice(top))
    will_display([*shown["caller"], *shown["function"]])
    rows = [["total", "percent", "caller -> function"]]
    for call in shown:
        callee = name(call.function, call.binary, call.address)
        rows.append([*_total(call), f"{name(*_caller(call))} -> {callee}"])
    if len(shown) < len(calls):
        rows.append(["", "", f"({len(calls) - len(shown):,} more)"])
    return align_right(rows)


def _total(row: Any) -> list[str]:
    return [f"{row.total:,}", f"{row.total_percent:.1f}"]


def _caller(call: Any) -> tuple[str | None, str, int | None]:
    return call.caller, call.caller_binary, call.caller_address


def _function_namer(*tables: Table) -> Callable[[str | None, str, int | None], str]:
    """Adds the place to a name that several functions have."""
    known = {(row.function, row.binary, row.address) for table in tables for row in table}
    known.update(_caller(row) for table in tables if "caller" in table for row in table)
    uses = Counter(function for function, _, _ in known)
    binaries = short_paths(binary for _, binary, _ in known)

    def name(function: str | None, binary: str, address: int | None) -> str:
        if function is None:
            return f"{NO_SYMBOL} in {binaries[binary]}"
        return display(function) + f" ({binaries[binary]} {address:#x})" * (uses[function] > 1)

    return name


def _section(table: Table, top: int | None, describe: _Describe) -> list[str]:
    shown, rest = top_and_rest(table, top)
    figures = {
        column: spec
        for column, spec in _FIGURES.items()
        if column in table and table.column(column).has_value().any()
    }
    rows = [list(figures)]
    for row in shown:
        values = ((getattr(row, column), spec) for column, spec in figures.items())
        rows.append(["-" if value is None else format(value, spec) for value, spec in values])
    rows = [[*row, text] for row, text in zip(rows, _align_left(describe(shown)), strict=True)]
    if len(rest):
        sums = [f"{rest['samples'].sum():,}", f"{rest['percent'].sum():.1f}"]
        rows.append([*sums, *[""] * (len(figures) - 2), f"({len(rest):,} more)"])
    return align_right(rows)


def _align_left(rows: list[list[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _function_cells(table: Table) -> list[list[str]]:
    will_display(table["function"])
    binaries, uses = short_paths(table["binary"]), Counter((r.function, r.binary) for r in table)
    rows = [["binary", "function"]]
    for row in table:
        place = f" ({row.address:#x})" if uses[row.function, row.binary] > 1 else ""
        name = display(row.function) if row.function else NO_SYMBOL
        rows.append([binaries[row.binary], name + place])
    return rows


def _line_cells(table: Table) -> list[list[str]]:
    will_display(table["function"])
    paths = short_paths(row.file or row.binary for row in table)
    return [["line", "function"]] + [
        [f"{paths[row.file]}:{row.line or '?'}", display(row.function or "-")]
        if row.file
        else ["-", f"({paths[row.binary]}, not by line)"]
        for row in table
    ]


def _file_cells(table: Table) -> list[list[str]]:
    return [["file"]] + [[printable(row.file or f"({row.binary}, not by file)")] for row in table]
