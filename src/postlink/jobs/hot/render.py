"""The report of `postlink hot`, for people."""

from collections.abc import Callable
from typing import Any, BinaryIO

from postlink.core.formats.tables import align_right
from postlink.core.names import display, printable
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.hot.heat import Heat

# The cells of a row that come after its samples and percent. The last is a name.
_Cells = Callable[[Any], list[str]]


def write_heat(
    heat: Heat, functions: Table | None, blocks: Table | None, top: int | None, stream: BinaryIO
) -> None:
    """Write the `top` rows of each table that is given, and then the remainders."""
    inputs = f" in {heat.recordings:,} recordings" if heat.recordings > 1 else ""
    ranges = f", with {heat.ranges:,} ranges between branches" if heat.ranges else ""
    parts = [f"{counted(heat.samples, 'sample')}{inputs}{ranges}"]
    if functions is not None:
        titles = ["ranges", "address", "function"]
        parts.append(_section(heat, functions, top, titles, _function_cells))
    if blocks is not None:
        titles = ["executions", "address", "size", "block", "function"]
        parts.append(_section(heat, blocks, top, titles, _block_cells))
    if len(heat.remainders):
        titles = ["ranges", "elsewhere"]
        parts.append(_section(heat, heat.remainders, top, titles, _remainder_cells))
    stream.write(("\n\n".join(parts) + "\n").encode())


def _function_cells(row: Any) -> list[str]:
    return [f"{row.ranges:,}", hex(row.address), display(row.function or "-")]


def _block_cells(row: Any) -> list[str]:
    name = display(row.function or "-")
    if row.id is None:
        return ["-", "-", "-", "-", name]
    return [f"{row.executions:,}", hex(row.address), str(row.size), str(row.id), name]


def _remainder_cells(row: Any) -> list[str]:
    return [f"{row.ranges:,}", printable(f"{row.reason}: {row.file}" if row.file else row.reason)]


def _section(heat: Heat, table: Table, top: int | None, titles: list[str], cells: _Cells) -> str:
    shown = table.take(slice(top))
    rest = table.take(slice(len(shown), None))
    rows = [["samples", "percent", *titles]]
    rows += [[f"{row.samples:,}", f"{row.percent:.1f}", *cells(row)] for row in shown]
    if len(rest):
        sums = [f"{rest['samples'].sum():,}", f"{rest['percent'].sum():.1f}"]
        sums.append(f"{rest.column(titles[0]).values.sum():,}")
        rows.append([*sums, *[""] * (len(titles) - 2), f"({len(rest):,} more)"])
    if not heat.ranges:  # Timer samples say nothing about ranges and executions.
        rows = [row[:2] + row[3:] for row in rows]
    return "\n".join(align_right(rows))
