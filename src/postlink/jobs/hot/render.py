"""The report of `postlink hot`, for people."""

from collections.abc import Callable
from typing import Any, BinaryIO

from postlink.core.formats.text import align_right, top_and_rest, write_paragraphs
from postlink.core.names import display, printable, will_display
from postlink.core.table import Table
from postlink.core.wording import counted
from postlink.jobs.hot.heat import Heat
from postlink.program.binary import Binary, image_of
from postlink.recordings.measures import MEANINGS
from postlink.tables import block_map

# The cells of a row that come after its samples and percent. The last is a name.
_Cells = Callable[[Any], list[str]]


def write_heat(heat: Heat, by: str | None, top: int | None, stream: BinaryIO) -> None:
    """Write the `top` rows by function, by block or else of both, and then the remainders."""
    inputs = f" in {heat.recordings:,} recordings" if heat.recordings > 1 else ""
    ranges = f", with {heat.ranges:,} ranges between branches" if heat.ranges else ""
    parts = [[f"{counted(heat.samples, 'sample')}{inputs}{ranges}", MEANINGS[heat.measure]]]
    if by != "block":
        titles = ["ranges", "address", "function"]
        parts.append(_section(heat, heat.functions, top, titles, _function_cells))
    if by != "function" and heat.blocks is not None:
        titles = ["executions", "address", "size", "block", "function"]
        parts.append(_section(heat, heat.blocks, top, titles, _block_cells))
    if len(heat.remainders):
        titles = ["ranges", "elsewhere"]
        parts.append(_section(heat, heat.remainders, top, titles, _remainder_cells))
    write_paragraphs(parts, stream)


def note_on_blocks(binary: Binary) -> str | None:
    """How to get blocks, if the file has no map."""
    image, reader = image_of(binary), block_map.READER
    if image.reading(reader):
        return None
    return f"blocks need a block map; {reader.how_to_get('blocks', image.file)}"


def note_on_rows(kind: str, shown: Table, rows: Table) -> str | None:
    """What a table of edges or calls leaves unsaid."""
    if len(shown) < len(rows):
        return f"{len(rows) - len(shown):,} more; --top 0 shows all"
    return None if len(rows) else f"no {kind} was sampled"


def _function_cells(row: Any) -> list[str]:
    return [f"{row.ranges:,}", hex(row.address), display(row.function or "-")]


def _block_cells(row: Any) -> list[str]:
    name = display(row.function or "-")
    if row.id is None:
        return ["-", "-", "-", "-", name]
    return [f"{row.executions:,}", hex(row.address), str(row.size), str(row.id), name]


def _remainder_cells(row: Any) -> list[str]:
    return [f"{row.ranges:,}", printable(f"{row.reason}: {row.file}" if row.file else row.reason)]


def _section(
    heat: Heat, table: Table, top: int | None, titles: list[str], cells: _Cells
) -> list[str]:
    shown, rest = top_and_rest(table, top)
    if "function" in shown:
        will_display(shown["function"])
    rows = [["samples", "percent", *titles]]
    rows += [[f"{row.samples:,}", f"{row.percent:.1f}", *cells(row)] for row in shown]
    if len(rest):
        sums = [f"{rest['samples'].sum():,}", f"{rest['percent'].sum():.1f}"]
        sums.append(f"{rest.column(titles[0]).values.sum():,}")
        rows.append([*sums, *[""] * (len(titles) - 2), f"({len(rest):,} more)"])
    if not heat.ranges:  # Timer samples say nothing about ranges and executions.
        rows = [row[:2] + row[3:] for row in rows]
    return align_right(rows)
