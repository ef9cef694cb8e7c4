import pickle

import numpy as np
import pytest

from postlink.core.table import Column, Kind, Table, concatenate

BIG = 2**64 - 1


@pytest.fixture
def table():
    return Table(
        {
            "name": Column(np.array([1, -1, 1]), Kind.SYMBOL, ["unused", "f"]),
            "address": Column(np.array([BIG, 2, 3], np.uint64), Kind.ADDRESS),
            "count": lambda: Column.sparse(np.array([7]), np.array([False, True, False])),
        }
    )


def test_rows_hold_python_values(table):
    assert list(table) == [("f", BIG, None), (None, 2, 7), ("f", 3, None)]
    assert next(iter(table)).address == BIG
    assert list(pickle.loads(pickle.dumps(table))) == list(table)


def test_columns_are_arrays_that_cannot_change_the_table(table):
    assert table["address"].dtype == np.uint64
    assert table["name"].tolist() == ["f", None, "f"]
    assert table["count"].sum() == 7
    with pytest.raises(ValueError, match="read-only"):
        table["address"][0] = 0
    with pytest.raises(KeyError, match="name, address, count"):
        table["nope"]


def test_concatenation_fills_what_a_part_lacks(table):
    other = Table({"name": Column.of_strings(["g"], Kind.SYMBOL), "extra": np.array([True])})
    rows = list(concatenate([table.take(slice(1)), other]))
    assert rows == [("f", BIG, None, None), ("g", None, None, True)]
