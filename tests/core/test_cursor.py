import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.elf import uleb
from postlink import CorruptError
from postlink.core.cursor import Cursor


@given(st.integers(0, 2**64 - 1), st.integers(0, 12))
def test_uleb_with_padding(value, padding):
    data = uleb(value)
    if padding:
        data = data[:-1] + bytes([data[-1] | 0x80]) + b"\x80" * (padding - 1) + b"\0"
    cursor = Cursor(data)
    assert (cursor.uleb(), cursor.at_end()) == (value, True)


@pytest.mark.parametrize(
    ("data", "value"),
    [("7f", -1), ("3f", 63), ("c000", 64), ("807f", -128), ("80" * 9 + "7f", -(2**63))],
)
def test_sleb(data, value):
    assert Cursor(bytes.fromhex(data)).sleb() == value


@given(st.binary(min_size=15, max_size=15), st.sampled_from(["little", "big"]))
def test_fixed_widths(data, order):
    cursor = Cursor(data, big_endian=order == "big")
    values = [cursor.uint8(), cursor.uint16(), cursor.uint32(), cursor.uint64()]
    fields = [data[:1], data[1:3], data[3:7], data[7:]]
    assert values == [int.from_bytes(field, order) for field in fields]


@pytest.mark.parametrize(
    ("data", "read", "cause"),
    [
        (b"\1\2\3", Cursor.uint32, "truncated: 4 bytes needed, 3 left"),
        (b"\x80", Cursor.uleb, "runs past the end"),
        (b"\x80", Cursor.sleb, "runs past the end"),
        (uleb(2**64), Cursor.uleb, "does not fit 64 bits"),
        (uleb(2**32), Cursor.uleb32, "does not fit a 32-bit field"),
        (b"abc", Cursor.string, "no terminating NUL"),
        (b"\5abcd", lambda cursor: cursor.fitting(cursor.uint8(), 1), "a count of 5 cannot fit"),
        (b"", lambda cursor: cursor.take(2**64 - 1), "truncated"),
    ],
)
def test_an_error_points_at_its_field(data, read, cause):
    cursor = Cursor(b"\0\0" + data, "app", ".table", origin=0x10)
    cursor.skip(2)
    with pytest.raises(CorruptError, match=cause) as caught:
        read(cursor)
    assert str(caught.value).startswith("app: .table+0x12: ")
    assert (caught.value.file, caught.value.section, caught.value.offset) == ("app", ".table", 0x12)
