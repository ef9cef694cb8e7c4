"""Splits x86-64 code into instructions.

The one- and two-byte opcodes, which are nearly all that compilers write, are measured here from
two tables, some thirty times faster than a call to iced-x86. That library gets all the others.
"""

from collections.abc import Callable, Iterable

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import i64, u8, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.code.flow import Flow
from postlink.core.arrays import Array

# What follows each opcode, sixteen opcodes to a word:
#   .  nothing          m  a ModRM operand       b  one byte        B  ModRM and one byte
#   z  2 or 4 bytes     Z  ModRM and 2 or 4      v  2, 4 or 8       g  depends on the ModRM byte
#   j  a short branch   J  a near branch         p  it is a prefix  ?  left to iced-x86
_OPERANDS = cython.declare(
    bytes,
    b"mmmmbz??mmmmbz?? mmmmbz??mmmmbz?? mmmmbzp?mmmmbzp? mmmmbzp?mmmmbzp? "
    b"???????????????? ................ ???mppp?zZbB.... jjjjjjjjjjjjjjjj "
    b"BZ?Bmmmmmmmm?m?? ..........?..... ????....bz...... bbbbbbbbvvvvvvvv "
    b"BB?.??gg?.??.??? mmmm???.???????? jjjjbbbbJJ?j.... ??pp..gg......gg "
    # After 0F.
    b"?????.?????.???? mm??mm???????m?m ????????mmm?mmmm ???????????????? "
    b"mmmmmmmmmmmmmmmm ?m??mmmmmmmmmmmm mmmmmmmmmmmmmmmm B???mmm???????mm "
    b"JJJJJJJJJJJJJJJJ mmmmmmmmmmmmmmmm ???mBm?????mBm?m mm?m??mm???mmmmm "
    b"mmB???B?........ ?mmmmmm?mmmmmmmm mmmmmmm?mmmmmmmm ?mmmmmm?mmmmmmm?".replace(b" ", b""),
)
_LONGEST = cython.declare(cython.int, 15)
# Enough for the longest run of prefixes and then the longest instruction.
_WINDOW = cython.declare(cython.int, 32)

_PLAIN = cython.declare(u8, Flow.PLAIN)
_CALL = cython.declare(u8, Flow.CALL)
_INDIRECT_CALL = cython.declare(u8, Flow.INDIRECT_CALL)
_JUMP = cython.declare(u8, Flow.JUMP)
_CONDITIONAL_JUMP = cython.declare(u8, Flow.CONDITIONAL_JUMP)
_INDIRECT_JUMP = cython.declare(u8, Flow.INDIRECT_JUMP)
_RETURN = cython.declare(u8, Flow.RETURN)
_TRAP = cython.declare(u8, Flow.TRAP)


@cython.final
@cython.cclass
class Splitter:
    """`decode_one(bytes, address)` gives the size, flow and target of any other instruction."""

    decode_one: object
    addresses: Vector
    sizes: Vector
    flows: Vector
    targets: Vector
    counts: Vector
    # Of the instruction that was measured last.
    flow: u8
    target: u64

    def __init__(
        self, decode_one: Callable[[bytes, int], tuple[int, int, int]], expected: int
    ) -> None:
        self.decode_one = decode_one
        self.addresses, self.targets = Vector(np.uint64, expected), Vector(np.uint64, expected)
        self.sizes, self.flows = Vector(np.uint8, expected), Vector(np.uint8, expected)
        self.counts = Vector(np.int64)

    def add(self, cursor: Cursor, base: u64, spans: Iterable[tuple[int, int]]) -> None:
        """Decode the spans, as pairs of offsets, of a section that is loaded at `base`."""
        offset: u64
        end: u64
        size: cython.int
        for offset, end in spans:
            before: cython.Py_ssize_t = self.sizes.length
            while offset < end:
                cursor.seek(offset)
                size = 0
                if cursor.size - cursor.position >= _WINDOW:
                    size = self.measure(cursor.claim(_WINDOW), base + offset)
                if size == 0 or size > _LONGEST:
                    cursor.seek(offset)
                    code = cursor.take(min(_LONGEST, cursor.remaining()))
                    size, self.flow, self.target = self.decode_one(code, base + offset)  # type: ignore[operator]
                self.addresses.push(base + offset)
                self.sizes.push(size)
                self.flows.push(self.flow)
                self.targets.push(self.target)
                offset += size
            self.counts.push(self.sizes.length - before)

    def finish(self) -> tuple[Array, ...]:
        """Addresses, sizes, flows and targets; then the number of instructions in each span."""
        columns = (self.addresses, self.sizes, self.flows, self.targets, self.counts)
        return tuple([column.finish() for column in columns])

    @cython.cfunc
    @cython.exceptval(check=False)
    def measure(self, code: cython.p_const_uchar, address: u64) -> cython.int:
        """The size of an instruction, or 0 if the tables do not cover it."""
        operands: cython.p_const_char = _OPERANDS
        at: cython.int = 0
        word: cython.int = 4  # The size of a "z" immediate.
        wide: cython.bint = False
        while at < _LONGEST and operands[code[at]] == ord("p"):
            word = 2 if code[at] == 0x66 else word
            at += 1
        if code[at] & 0xF0 == 0x40:  # REX.
            wide = code[at] & 8
            word = 4 if wide else word
            at += 1
        opcode: cython.int = code[at]
        if opcode == 0x0F:
            at += 1
            opcode = 0x100 | code[at]
        at += 1
        self.flow = _RETURN if opcode == 0xC3 else _TRAP if opcode in (0xCC, 0x10B) else _PLAIN
        self.target = 0

        form: cython.char = operands[opcode]
        if form == ord("m"):
            return at + _modrm_size(code + at)
        if form == ord("."):
            return at
        if form == ord("B") or form == ord("Z"):
            return at + _modrm_size(code + at) + (1 if form == ord("B") else word)
        if form == ord("b") or form == ord("z") or form == ord("v"):
            return at + (1 if form == ord("b") else 8 if form == ord("v") and wide else word)
        if form == ord("j") or (form == ord("J") and word == 4):
            width: cython.int = 1 if form == ord("j") else 4
            self.target = address + at + width + _signed(code + at, width)
            jump: u8 = _JUMP if opcode in (0xE9, 0xEB) else _CONDITIONAL_JUMP
            self.flow = _CALL if opcode == 0xE8 else jump
            return at + width
        if form == ord("g"):
            immediate: cython.int = self.group(opcode, code[at] >> 3 & 7, word)
            return at + _modrm_size(code + at) + immediate if immediate >= 0 else 0
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def group(self, opcode: cython.int, member: cython.int, word: cython.int) -> cython.int:
        """The size of the immediate, or -1, where ModRM's register field extends the opcode."""
        immediate: cython.int = word if opcode & 1 else 1
        if opcode in (0xC6, 0xC7):  # mov
            return immediate if member == 0 else -1
        if opcode in (0xF6, 0xF7):  # Only test has one.
            return immediate if member < 2 else 0
        if opcode == 0xFF and member in (2, 4, 6):  # call, jmp, push
            self.flow = _INDIRECT_CALL if member == 2 else _INDIRECT_JUMP if member == 4 else _PLAIN
            return 0
        return 0 if member < 2 else -1  # inc, dec


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _modrm_size(code: cython.p_const_uchar) -> cython.int:
    """The size of a ModRM byte with its SIB byte and displacement."""
    mode: cython.int = code[0] >> 6
    if mode == 3:
        return 1
    has_sib: cython.int = code[0] & 7 == 4
    no_base: cython.bint = mode == 0 and code[has_sib] & 7 == 5
    return 1 + has_sib + (4 if mode == 2 or no_base else mode)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _signed(code: cython.p_const_uchar, width: cython.int) -> i64:
    value: i64 = cython.cast(cython.schar, code[width - 1])
    i: cython.int
    for i in range(width - 2, -1, -1):
        value = value * 256 + code[i]
    return value
