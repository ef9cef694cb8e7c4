"""Stepping out of a frame, by rules that may be anything."""

import contextlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postlink import PostlinkError
from postlink.core.cursor import Cursor
from postlink.dwarf._frame_info import FrameDecoder
from postlink.dwarf.unwind import Row, UnwindState

RBP, RSP, RIP = 6, 7, 16
START, STACK = 0x1000, 0x8000
#: As on x86-64: the CFA is rsp + 8, and the return address lies just under it.
CIE = bytes.fromhex("ffffffff 01 00 01 78 10 0c0708 9001")


def row_at(instructions, offset):
    fde = struct.pack("<IQQ", 0, START, 0x100) + instructions
    decoder = FrameDecoder(RSP)
    section = b"".join(struct.pack("<I", len(entry)) + entry for entry in (CIE, fde))
    decoder.read_section(Cursor(section), 0, True)
    return Row(*decoder.rules_at(decoder.finish()[0, -1], START + offset))


def caller(row, rip=START):
    registers = {RBP: STACK + 16, RSP: STACK, RIP: rip}
    UnwindState(registers, STACK, struct.pack("<4Q", 100, 101, 102, 103)).step_out(row, RSP)
    return registers[RIP], registers[RSP] - STACK, registers[RBP]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        (0, (100, 8, STACK + 16)),
        (1, (101, 16, 100)),
        (4, (103, 32, 102)),
        (9, (100, 8, STACK + 16)),
    ],
)
def test_a_prologue_and_an_epilogue(offset, expected):
    # push rbp; mov rbp, rsp; ...; pop rbp
    assert caller(row_at(bytes.fromhex("41 0e10 8602 43 0d06 45 0c0708 c6"), offset)) == expected


@pytest.mark.parametrize(("rip", "expected"), [(START + 6, 100), (START + 11, 101)])
def test_the_expression_of_a_plt(rip, expected):
    assert caller(row_at(bytes.fromhex("0f0b 7708 8000 3f1a 3b2a 3324 22"), 0), rip)[0] == expected


@given(st.binary(max_size=24), st.integers(0, 255))
def test_any_instructions_give_a_frame_or_a_known_error(instructions, offset):
    with contextlib.suppress(PostlinkError, LookupError):
        assert len(caller(row_at(instructions, offset))) == 3
