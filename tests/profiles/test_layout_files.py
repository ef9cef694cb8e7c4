"""The readers of fdata, cluster and symbol-order files."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit.layout_files import CLUSTERS, FDATA, SYMBOL_ORDER
from postlink.profiles.formats import clusters, fdata
from postlink.profiles.formats.clusters import BlockId, Cluster, Placement

READERS = [
    (clusters.read_clusters, CLUSTERS),
    (lambda *file: list(fdata.read_fdata(*file).counts), FDATA),
    (clusters.read_symbol_order, SYMBOL_ORDER),
]


def test_every_kind_of_cluster_line_is_read():
    first, second = clusters.read_clusters(CLUSTERS, "c")
    assert (first.names, first.source_file, second.source_file) == (("f", "g"), "a/b.c", None)
    assert first.clusters == [[(0, 0), (3, 1)], [(2, 0)]]
    assert first.counts == {(0, 0): 10, (2, 0): 3}
    assert first.edges == {((0, 0), (3, 1)): 7, ((0, 0), (2, 0)): 3}
    assert first.hashes == {0: 0xAB, 2: 0xCD}


def test_every_kind_of_fdata_line_is_read():
    read = fdata.read_fdata(FDATA, "p")
    assert read.is_translated
    assert list(read.counts) == [("a b/1", 0x1F, None, 0, 2, 30)]
    assert list(read.accesses) == [("f", 8, None, 0x7FF0, 5)]
    assert list(fdata.read_fdata(b"no_lbr cycles:u:\n1 f a 3\n", "p").counts) == [("f", 10, 3)]


@pytest.mark.parametrize(("read", "data"), READERS)
def test_a_file_from_windows_reads_like_a_clean_one(read, data):
    assert read(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), "x") == read(data, "x")


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (clusters.read_clusters, b"f f\nc 0\n", "line 1: expected 'v1'"),
        (clusters.read_clusters, b"v2\n", "line 1: v2 is newer"),
        (clusters.read_clusters, b"v1\nc 0\n", "line 2: expected 'm FILE' or 'f"),
        (clusters.read_clusters, b"v1\nf f\nc 0 1\n\nc 1\n", "line 5: a block is listed twice"),
        (clusters.read_clusters, b"v1\nf f\ng 0:1,2\n", "line 3: expected 'g BLOCK:COUNT"),
        (fdata.read_fdata, b"1 f 0 1 f 4 0 1\n1 f 4 1 f\n", "line 2: expected '1 SYMBOL"),
        (fdata.read_fdata, b"1 f 0 1 f 4 0 1", "line 1: truncated"),
        (clusters.read_symbol_order, b"f\n\x7fELF\x02\n", "line 2: expected a symbol"),
    ],
)
def test_a_fault_has_its_line(read, data, message):
    with pytest.raises(postlink.PostlinkError, match=f"^x: {message}"):
        read(data, "x")


@given(st.sampled_from(READERS), st.integers(0, 99), st.integers(0, 9), st.binary(max_size=4))
def test_damage_gives_a_result_or_our_error(case, at, length, put):
    read, data = case
    with contextlib.suppress(postlink.PostlinkError):
        assert isinstance(read(data[:at] + put + data[at + length :], "x"), list)


@given(st.lists(st.lists(st.integers(1, 999), unique=True), max_size=4), st.booleans())
def test_what_is_written_is_read(orders, old_syntax):
    listed = [Cluster((f"f{n}", f"g{n}"), None, (0, *ids)) for n, ids in enumerate(orders)]
    layout = Placement(listed, ["f0", "g0"], ["f0.cold"], old_syntax)
    read = clusters.read_clusters(clusters.format_clusters(layout), "x")
    assert [(f.names, f.clusters) for f in read] == [
        (cluster.names, [list(map(BlockId, cluster.blocks))]) for cluster in listed
    ]
    order = clusters.format_symbol_order(layout)
    assert clusters.read_symbol_order(order, "x") == ["f0", "g0", "f0.cold"]
