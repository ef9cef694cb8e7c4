"""The column table that every reader returns and every writer takes."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from postlink.core import arrow
from postlink.core.arrays import Array
from postlink.core.column import Column as Column
from postlink.core.column import Kind as Kind

_ROWS_A_BATCH = 1 << 16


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
        return arrow.to_arrow(self._all_columns())

    def to_pandas(self) -> Any:
        return arrow.to_pandas(self._all_columns())

    def to_polars(self) -> Any:
        return arrow.to_polars(self._all_columns())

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

    def _all_columns(self) -> dict[str, Column]:
        return {name: self.column(name) for name in self.columns}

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
