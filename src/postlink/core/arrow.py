"""A table's columns to and from Apache Arrow, and through it to data frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from postlink.core.column import Column, Kind
from postlink.core.extras import require
from postlink.core.names import as_unicode


def to_arrow(columns: Mapping[str, Column]) -> Any:
    pyarrow = require("pyarrow", extra="sql")
    return pyarrow.table({name: _to_array(pyarrow, column) for name, column in columns.items()})


def _to_array(pyarrow: Any, column: Column) -> Any:
    missing = ~column.has_value()
    if not column.holds_names:
        return pyarrow.array(column.values, mask=missing if missing.any() else None)
    # Static functions can share a name, and pandas wants each entry of a dictionary only once.
    compact = column.compact()
    distinct = Column.of_strings(map(as_unicode, compact.names))
    indices = pyarrow.array(distinct.pick(compact.values).values, pyarrow.int32(), mask=missing)
    return pyarrow.DictionaryArray.from_arrays(indices, pyarrow.array(distinct.names, "string"))


def to_pandas(columns: Mapping[str, Column]) -> Any:
    """pandas would make floats of integers with gaps, so those get its nullable types."""
    pandas = require("pandas")
    arrow = to_arrow(columns)
    frame = arrow.to_pandas()
    for name, column in columns.items():
        if not column.holds_names and arrow[name].null_count:
            frame[name] = pandas.array(column.values)
            frame.loc[~column.has_value(), name] = pandas.NA
    return frame


def to_polars(columns: Mapping[str, Column]) -> Any:
    polars = require("polars")
    return polars.from_arrow(to_arrow(columns)).cast({polars.Categorical: polars.String})


def from_arrow(arrow: Any, kinds: Mapping[str, Kind]) -> dict[str, Column]:
    """Takes integers, floats, booleans and strings. `kinds` says what a column's name suggests."""
    columns = {}
    for name, array in zip(arrow.column_names, arrow.columns, strict=True):
        columns[name] = _from_array(array.combine_chunks(), kinds.get(name))
    return columns


def _from_array(array: Any, suggested: Kind | None) -> Column:
    pyarrow = require("pyarrow", extra="sql")
    if pyarrow.types.is_decimal(array.type):
        array = _narrowed(pyarrow, array)
    if pyarrow.types.is_string(array.type) or pyarrow.types.is_large_string(array.type):
        encoded = array.dictionary_encode()
        kind = Kind.SYMBOL if suggested is Kind.SYMBOL else Kind.TEXT
        codes = encoded.indices.fill_null(-1).to_numpy()
        return Column(codes, kind, encoded.dictionary.to_pylist())
    is_flag = pyarrow.types.is_boolean(array.type)
    values = array.fill_null(False if is_flag else 0).to_numpy(zero_copy_only=False)
    kind = Kind.FLAG if is_flag else Kind.NUMBER
    if suggested in (Kind.ADDRESS, Kind.HEX) and values.dtype.kind == "u":
        kind = suggested
    return Column(values, kind, present=np.asarray(array.is_valid()))


def _narrowed(pyarrow: Any, decimals: Any) -> Any:
    """A sum has 128 bits. One that fits no 64-bit type becomes text, so that no digit is lost."""
    for narrow in ("float64",) if decimals.type.scale else ("uint64", "int64"):
        try:
            return decimals.cast(narrow)
        except pyarrow.ArrowInvalid:
            continue
    return decimals.cast("string")
