import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from postlink.core.ranges import RangeIndex

NEAR = st.integers(0, 300)
ADDRESSES = NEAR | NEAR.map(lambda n: 2**64 - 400 + n) | NEAR.map(lambda n: 2**40 + n)


@settings(max_examples=300)
@given(st.lists(st.tuples(ADDRESSES, st.integers(0, 60)), max_size=40), st.lists(ADDRESSES))
def test_agrees_with_a_plain_search(ranges, addresses):
    starts, sizes = np.array(ranges, np.uint64).reshape(-1, 2).T
    index = RangeIndex(starts, sizes)
    for address, row in zip(addresses, index.find(np.array(addresses, np.uint64)), strict=True):
        holders = [n for n, (start, size) in enumerate(ranges) if start <= address < start + size]
        assert row in (holders or [-1])
    assert index.covered_bytes() == len({a for s, size in ranges for a in range(s, s + size)})


def test_many_ranges():
    random = np.random.default_rng(1)
    starts = np.cumsum(random.integers(2, 40, 50_000)).astype(np.uint64)
    addresses = random.integers(0, starts[-1] + 50, 50_000).astype(np.uint64)
    before = np.searchsorted(starts, addresses, "right") - 1
    expected = np.where(addresses - starts[before] < 2, before, -1)
    assert (RangeIndex(starts, np.full(len(starts), 2)).find(addresses) == expected).all()


def test_the_innermost_range_is_preferred():
    index = RangeIndex(np.array([0, 10], np.uint64), np.array([100, 5]))
    assert index.find(np.array([9, 10, 15, 100], np.uint64)).tolist() == [0, 1, 0, -1]
