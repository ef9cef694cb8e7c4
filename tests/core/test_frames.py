import duckdb
import numpy as np
import polars
import pytest

from postlink.core.formats.tables import write_parquet
from postlink.core.table import Column, Kind, Table

BIG = 2**64 - 1
ROWS = [("f", BIG, None, None), (None, 2**53 + 1, BIG - 1, True), ("f", 3, None, None)]
ROWS += [("bad\\xff", 4, None, None)]


@pytest.fixture
def table():
    second = np.array([False, True, False, False])
    return Table(
        {
            "name": Column(np.array([0, -1, 1, 2]), Kind.SYMBOL, ["f", "f", "bad\udcff"]),
            "address": Column(np.array([row[1] for row in ROWS], np.uint64), Kind.ADDRESS),
            "count": Column.sparse(np.array([BIG - 1], np.uint64), second),
            "flag": Column.sparse(np.array([True]), second, Kind.FLAG),
        }
    )


def test_polars(table):
    frame = table.to_polars()
    assert frame.rows() == ROWS
    assert frame.dtypes == [polars.String, polars.UInt64, polars.UInt64, polars.Boolean]


def test_pandas(table):
    frame = table.to_pandas()
    assert frame["address"].dtype == np.uint64
    plain = frame.astype(object).where(frame.notna(), None)
    assert list(plain.itertuples(index=False, name=None)) == ROWS


def test_duckdb(table):
    assert duckdb.from_arrow(table).fetchall() == ROWS


def test_parquet(table, tmp_path):
    with (tmp_path / "t.parquet").open("wb") as stream:
        write_parquet(table, stream)
    assert duckdb.read_parquet(str(tmp_path / "t.parquet")).fetchall() == ROWS
    assert polars.read_parquet(tmp_path / "t.parquet").rows() == ROWS
