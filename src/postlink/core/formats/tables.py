"""Any table as aligned text, CSV, JSON, JSON Lines or Parquet."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from postlink.core.extras import require
from postlink.core.formats._rows import Cells, Numbers, Texts, write_rows
from postlink.core.formats.json import hex_addresses
from postlink.core.names import as_unicode, display, printable, will_display
from postlink.core.output_buffer import OutputBuffer
from postlink.core.table import Column, Kind, Table

# One very long name should not push every row off the screen. It is still shown whole.
_WIDEST_PADDING = 72


@dataclass(frozen=True)
class _Style:
    symbol: Callable[[str], str]
    text: Callable[[str], str]
    real: Callable[[float], str]
    flags: tuple[str, str]
    missing: str
    uses_hex: bool


def _csv_text(text: str) -> str:
    text = printable(text)
    if text.startswith(("=", "+", "-", "@")):  # A spreadsheet would run it as a formula.
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if '"' in text or "," in text else text


def _json_text(text: str) -> str:
    return json.dumps(as_unicode(text))


def _json_real(value: float) -> str:
    return repr(value) if np.isfinite(value) else "null"


_PEOPLE = _Style(display, printable, "{:.4f}".format, ("no", "yes"), "-", uses_hex=True)
_CSV = _Style(_csv_text, _csv_text, repr, ("false", "true"), "", uses_hex=True)
_JSON = _Style(_json_text, _json_text, _json_real, ("false", "true"), "null", uses_hex=False)


class _Formatted:
    """A column in one style: numbers as they are, anything else as indices into its texts."""

    def __init__(self, column: Column, style: _Style) -> None:
        self.style = style
        self.present = np.ascontiguousarray(column.has_value())
        self.is_hex = style.uses_hex and column.kind in (Kind.ADDRESS, Kind.HEX)
        self.left_aligned = column.holds_names or column.kind is Kind.FLAG
        self.texts: list[str] | None = None
        self.values = column.values
        if column.holds_names:
            compact = column.compact()
            escape = style.symbol if column.kind is Kind.SYMBOL else style.text
            self.values, self.texts = compact.values, [escape(name) for name in compact.names]
        elif column.kind is Kind.FLAG:
            self.texts = list(style.flags)
        elif style is _JSON and hex_addresses.get() and column.kind in (Kind.ADDRESS, Kind.HEX):
            distinct, self.values = np.unique(column.values, return_inverse=True)
            self.texts = [f'"{value:#x}"' for value in distinct.tolist()]
        elif column.values.dtype.kind == "f":
            distinct, self.values = np.unique(column.values, return_inverse=True)
            self.texts = [style.real(value) for value in distinct.tolist()]

    def width(self) -> int:
        if self.texts is not None:
            return min(max(map(len, self.texts), default=1), _WIDEST_PADDING)
        shown = self.values[self.present]
        extremes = (int(shown.min()), int(shown.max())) if len(shown) else (0,)
        return max(len(format(value, "#x" if self.is_hex else "d")) for value in extremes)

    def pad(self, text: str, width: int) -> str:
        return text.ljust(width) if self.left_aligned else text.rjust(width)

    def cells(self, rows: slice, prefix: str, width: int, texts: list[bytes]) -> Cells:
        missing = self.pad(self.style.missing, width).encode()
        values, present = self.values[rows], self.present[rows]
        if self.texts is not None:
            codes = np.where(present, values.astype(np.int32), np.int32(-1))
            return Texts(prefix.encode(), missing, codes, texts)
        wide = values.astype(np.int64 if values.dtype.kind == "i" else np.uint64)
        return Numbers(prefix.encode(), missing, wide, present, self.is_hex, width)


def _write_lines(
    stream: BinaryIO, rows: int, columns: list[tuple[str, _Formatted, int]], line_end: bytes
) -> None:
    """Each column comes with the text that goes before its cells, and their width."""
    out = OutputBuffer(stream.write)
    texts = [[c.pad(text, width).encode() for text in c.texts or ()] for _, c, width in columns]
    step = 1 << 16
    for start in range(0, rows, step):
        batch = slice(start, start + step)
        cells = [c.cells(batch, p, w, t) for (p, c, w), t in zip(columns, texts, strict=True)]
        write_rows(out, cells, min(step, rows - start), line_end)


def write_csv(table: Table, stream: BinaryIO) -> None:
    stream.write((",".join(map(_csv_text, table.columns)) + "\n").encode())
    columns = [
        ("," if position else "", _Formatted(table.column(name), _CSV), 0)
        for position, name in enumerate(table.columns)
    ]
    _write_lines(stream, len(table), columns, b"\n")


def write_json_rows(table: Table, stream: BinaryIO) -> None:
    """A list of objects, each on a line."""
    stream.write(b"[\n")
    write_jsonl(table.take(slice(-1)), stream, line_end=b",\n")
    write_jsonl(table.take(slice(-1, None)), stream)
    stream.write(b"]\n")


def write_jsonl(table: Table, stream: BinaryIO, line_end: bytes = b"\n") -> None:
    columns = [
        (f"{',' if position else '{'}{_json_text(name)}:", _Formatted(table.column(name), _JSON), 0)
        for position, name in enumerate(table.columns)
    ]
    _write_lines(stream, len(table), columns, b"}" + line_end)


def write_aligned(table: Table, stream: BinaryIO, keep_order: bool = False) -> None:
    """For people. Unless `keep_order`, empty columns are left out and long symbols go last."""
    names = list(table.columns)
    if not keep_order:
        names = [name for name in names if table.column(name).has_value().any()] or names
        names.sort(key=lambda name: table.column(name).kind is Kind.SYMBOL)
    symbols = (table.column(name) for name in names if table.column(name).kind is Kind.SYMBOL)
    will_display(symbol for column in symbols for symbol in column.compact().names)
    columns: list[tuple[str, _Formatted, int]] = []
    titles = []
    for name in names:
        column, title = _Formatted(table.column(name), _PEOPLE), printable(name)
        needs_padding = name != names[-1] or not column.left_aligned
        width = max(column.width(), len(title)) if needs_padding else 0
        columns.append(("  " if columns else "", column, width))
        titles.append(column.pad(title, width))
    stream.write(("  ".join(titles) + "\n").encode())
    _write_lines(stream, len(table), columns, b"\n")


def write_parquet(table: Table, stream: BinaryIO) -> None:
    parquet = require("pyarrow.parquet", extra="sql")
    # Without Arrow's own schema, every reader takes the names as plain strings.
    parquet.write_table(table.to_arrow(), stream, compression="zstd", store_schema=False)


FORMATS: dict[str, Callable[[Table, BinaryIO], None]] = {
    "table": write_aligned,
    "csv": write_csv,
    "json": write_json_rows,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
}
