"""Text for people: lines, paragraphs, and lists that are cut short."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from postlink.core.table import Table


def write_lines(lines: Iterable[str], stream: BinaryIO) -> None:
    stream.writelines(f"{line}\n".encode() for line in lines)


def write_paragraphs(paragraphs: Iterable[Iterable[str]], stream: BinaryIO) -> None:
    """Each is some lines, and an empty line goes between them."""
    write_lines(["\n\n".join(map("\n".join, paragraphs))], stream)


def top_and_rest(table: Table, top: int | None) -> tuple[Table, Table]:
    """With a `top` of None, there is no rest."""
    shown = table.take(slice(top))
    return shown, table.take(slice(len(shown), None))


def align_right(rows: Sequence[Sequence[str]]) -> list[str]:
    """Every cell to the right, but for the last of a row, which is a name."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
