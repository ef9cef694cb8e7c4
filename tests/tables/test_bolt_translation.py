"""The note that `llvm-bolt -enable-bat` writes. tests/jobs/layout has BOLT judge a real one."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit.layout_files import BOLT_NOTE, with_bolt_note


def rows(folder, note):
    (folder / "app").write_bytes(with_bolt_note(note))
    with postlink.open(folder / "app") as binary:
        return [row[:6] for row in binary.table("bolt_translations")]


def test_hot_and_cold_fragments_are_read(tmp_path):
    assert rows(tmp_path, BOLT_NOTE) == [
        ("f", 0x1000, 0, False, False, 0),
        ("f", 0x1004, 4, True, False, None),
        ("f", 0x1006, 20, False, False, 2),
        ("f", 0x1020, 6, False, True, 1),
    ]


def test_a_cut_note_is_refused_with_its_place(tmp_path):
    with pytest.raises(postlink.CorruptError, match=r"\.note\.bolt_bat\+0x"):
        rows(tmp_path, BOLT_NOTE[:-3])


@given(st.integers(0, len(BOLT_NOTE)), st.binary(max_size=12))
def test_damage_gives_a_result_or_our_error(tmp_path_factory, at, put):
    note = BOLT_NOTE[:at] + put + BOLT_NOTE[at + 1 :]
    with contextlib.suppress(postlink.PostlinkError):
        assert len(rows(tmp_path_factory.getbasetemp(), note)) < len(note)
