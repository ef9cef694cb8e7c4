"""The column table that every reader returns and every writer takes."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, pick
from postlink.core.names import StringTable

_ROWS_A_BATCH = 1 << 16


class Kind(Enum):
    """What a column means, which decides how it prints."""

    NUMBER = auto()  #: An integer, or a float if the values are.
    ADDRESS = auto()  #: A place in the binary: hex, and relative to its section in an object file.
    HEX = auto()  #: Any other number that people read in hex, such as a hash.
    FLAG = auto()
    SYMBOL = auto()  #: A linkage name, demangled for people.
    TEXT = auto()


@dataclass(frozen=True)
class Column:
    """An array and its meaning.

    A SYMBOL or TEXT column holds indices into `names`, with -1 for a missing value. Any other
    marks its missing values as false in `present`.
    """

    values: Array
    kind: Kind = Kind.NUMBER
    names: Sequence[str] = ()
    present: Mask | None = None

    @staticmethod
    def of_strings(strings: Iterable[str | None], kind: Kind = Kind.TEXT) -> Column:
        index: dict[str, int] = {}
        codes = [-1 if text is None else index.setdefault(text, len(index)) for text in strings]
        return Column(np.array(codes, np.int32), kind, list(index))

    @staticmethod
    def sparse(values: Array, present: Mask, kind: Kind = Kind.NUMBER) -> Column:
        """A column from the values of only those rows that have one."""
        if len(values) == len(present):
            return Column(values, kind)
        spread = np.zeros(len(present), values.dtype)
        spread[present] = values
        return Column(spread, kind, present=present)

    @property
    def holds_names(self) -> bool:
        return self.kind in (Kind.SYMBOL, Kind.TEXT)

    def has_value(self) -> Mask:
        if self.holds_names:
            return self.values >= 0
        return np.ones(len(self.values), bool) if self.present is None else self.present

    def take(self, rows: Array | slice) -> Column:
        present = None if self.present is None else self.present[rows]
        return replace(self, values=self.values[rows], present=present)

    def pick(self, rows: Indices) -> Column:
        """Like `take`, but a row of -1 gives a missing value."""
        if self.holds_names:
            return replace(self, values=pick(self.values, rows, -1))
        present = rows >= 0 if self.present is None else pick(self.present, rows)
        return replace(self, values=pick(self.values, rows), present=present)

    def compact(self) -> Column:
        """The same column with only the names that it uses, as a list."""
        if not self.holds_names:
            return self
        used = np.zeros(len(self.names) + 1, bool)
        used[self.values] = True
        used[-1] = False
        codes = np.cumsum(used, dtype=np.int32) - 1
        codes[-1] = -1
        rows = np.flatnonzero(used)
        if isinstance(self.names, StringTable):
            return Column(codes.take(self.values), self.kind, self.names.take(rows))
        return Column(codes.take(self.values), self.kind, [self.names[n] for n in rows.tolist()])

    def to_numpy(self) -> Array:
        if self.holds_names:
            compact = self.compact()
            return np.array([*compact.names, None], object).take(compact.values, mode="wrap")
        if self.present is None or self.present.all():
            # Tables are cached and share arrays, so a caller must not write to one.
            view = self.values.view()
            view.flags.writeable = False
            return view
        return np.ma.MaskedArray(self.values, ~self.present, copy=True)


#: A plain array is a NUMBER or FLAG column. A function is called when its column is first used.
ColumnSource: TypeAlias = Column | Array | Callable[[], Column | Array]


class Table:
    """Named columns of equal length.

    `table["size"]` is a NumPy array: of `str` objects for names, and masked if a number is
    missing. Iteration gives named tuples, in which a missing value is None.
    """

    def __init__(self, columns: Mapping[str, ColumnSource], rows: int | None = None) -> None:
        self._columns = dict(columns)
        self._rows = len(self.column(self.columns[0]).values) if rows is None else rows

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Array:
        return self.column(name).to_numpy()

    def __iter__(self) -> Iterator[Any]:
        row_type: Any = namedtuple("Row", self.columns, rename=True)  # type: ignore[misc]
        for batch in self.batches():
            yield from map(
                row_type._make, zip(*(batch[n].tolist() for n in batch.columns), strict=True)
            )

    def __repr__(self) -> str:
        return f"<Table of {self._rows:,} rows: {', '.join(self.columns)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, ({name: self.column(name).compact() for name in self.columns}, self._rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's protocol, by which DuckDB and other libraries take a table as it is."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`. Like the two below, it keeps `uint64` and missing values intact."""
        from postlink.core.arrow import to_arrow

        return to_arrow(self)

    def to_pandas(self) -> Any:
        from postlink.core.arrow import to_pandas

        return to_pandas(self)

    def to_polars(self) -> Any:
        from postlink.core.arrow import to_polars

        return to_polars(self)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            raise KeyError(f"no column {name!r}; there are: {', '.join(self.columns)}")
        source = self._columns[name]
        if callable(source):
            source = source()
        if not isinstance(source, Column):
            source = Column(source, Kind.FLAG if source.dtype == bool else Kind.NUMBER)
        self._columns[name] = source
        return source

    def take(self, rows: Array | slice) -> Table:
        """The rows at these positions, or where this mask is true."""
        return Table({name: self.column(name).take(rows) for name in self.columns})

    def batches(self) -> Iterator[Table]:
        for start in range(0, self._rows, _ROWS_A_BATCH):
            yield self.take(slice(start, start + _ROWS_A_BATCH))

    def with_columns(self, columns: Mapping[str, ColumnSource]) -> Table:
        """This table with columns added or replaced."""
        return Table({**self._columns, **columns}, self._rows)


def concatenate(tables: Sequence[Table]) -> Table:
    """The rows of all the tables. Where one lacks a column, its values are missing."""
    examples = {name: table.column(name) for table in tables for name in table.columns}
    columns = {}
    for name, example in examples.items():
        parts = [t.column(name) if name in t else example.pick(np.full(len(t), -1)) for t in tables]
        columns[name] = _concatenate_columns(parts)
    return Table(columns)


def _concatenate_columns(parts: Sequence[Column]) -> Column:
    kind = parts[0].kind
    if not parts[0].holds_names:
        present = np.concatenate([part.has_value() for part in parts])
        return Column(np.concatenate([part.values for part in parts]), kind, present=present)
    names: list[str] = []
    codes = []
    for part in map(Column.compact, parts):
        codes.append(np.where(part.values < 0, -1, part.values + len(names)))
        names += part.names
    return Column(np.concatenate(codes), kind, names)
