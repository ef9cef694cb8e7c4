"""Splits x86-64 code into instructions.

The one- and two-byte opcodes, which are nearly all that compilers write, are measured here from
two tables, which is far faster than a call to iced-x86. That library gets all the others.
"""

import sys
from collections.abc import Callable, Iterable

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U64sOut, i64, u8, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.arch.flow import Flow
from postlink.arch.x86_64 import opcodes as op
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
_MASKS = cython.declare(bytes, b"\xff" * 16 + bytes(16))
_LAST_BYTE = cython.declare(u64, int.from_bytes(bytes(7) + b"\1", sys.byteorder))
_CACHE_BITS = cython.declare(cython.int, 15)
_SCATTER = cython.declare(u64, 0x9E3779B97F4A7C15)

# Opcodes, with 0x100 added to those that follow the escape.
_TWO_BYTES = cython.declare(cython.int, 0x100)
_ESCAPE = cython.declare(cython.int, op.ESCAPE)
_OPERAND_SIZE = cython.declare(cython.int, ord(op.OPERAND_SIZE))
_CALL_OPCODE = cython.declare(cython.int, ord(op.CALL))
_JMP = cython.declare(cython.int, ord(op.JMP))
_SHORT_JMP = cython.declare(cython.int, ord(op.SHORT_JMP))
_RET = cython.declare(cython.int, ord(op.RET))
_INT3 = cython.declare(cython.int, ord(op.INT3))
_UD2 = cython.declare(cython.int, _TWO_BYTES | op.UD2[1])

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
    """`decode_one(bytes, address)` gives the size, flow and target of any other instruction.

    With `shapes`, each instruction also gets the number of its bytes in that dictionary, which
    grows as needed. Distances from the instruction are zeroed there, so that few shapes differ,
    and the address of a RIP-relative operand becomes the target.
    """

    decode_one: object
    shapes: dict[bytes, int] | None
    words: Vector
    recent: U64sOut
    addresses: Vector
    sizes: Vector
    flows: Vector
    targets: Vector
    counts: Vector
    # Of the instruction that was measured last.
    flow: u8
    target: u64
    distance_at: cython.int
    distance_width: cython.int

    def __init__(
        self,
        decode_one: Callable[[bytes, int], tuple[int, int, int]],
        shapes: dict[bytes, int] | None,
        expected: int,
    ) -> None:
        self.decode_one, self.shapes = decode_one, shapes
        self.addresses, self.targets = Vector(np.uint64, expected), Vector(np.uint64, expected)
        self.sizes, self.flows = Vector(np.uint8, expected), Vector(np.uint8, expected)
        self.words, self.counts = Vector(np.uint32, expected), Vector(np.int64)
        self.recent = np.zeros(0 if shapes is None else 3 << _CACHE_BITS, np.uint64)

    def add(self, cursor: Cursor, base: u64, spans: Iterable[tuple[int, int]]) -> None:
        """Decode the spans, as pairs of offsets, of a section that is loaded at `base`."""
        offset: u64
        end: u64
        code: cython.p_const_uchar
        for offset, end in spans:
            before: cython.Py_ssize_t = self.sizes.length
            while offset < end:
                cursor.seek(offset)
                left: cython.Py_ssize_t = cursor.size - cursor.position
                if left >= _WINDOW:
                    code = cursor.claim(_WINDOW)
                else:
                    padded: bytes = cursor.take(left).ljust(_WINDOW, b"\0")
                    code = padded
                offset += self.add_one(code, min(left, _LONGEST), base + offset)
            self.counts.push(self.sizes.length - before)

    def finish(self) -> list[Array]:
        """Addresses, sizes, flows, targets and shapes; then the rows in each span."""
        columns = (self.addresses, self.sizes, self.flows, self.targets, self.words, self.counts)
        return [column.finish() for column in columns]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_one(self, code: cython.p_const_uchar, room: cython.int, address: u64) -> cython.int:
        size: cython.int = self.measure(code)
        if size == 0 or size > room:
            self.distance_at = self.distance_width = 0
            size, self.flow, self.target = self.decode_one(code[:room], address)  # type: ignore[operator]
        elif self.distance_width:
            self.target = address + size + _signed(code + self.distance_at, self.distance_width)
        self.addresses.push(address)
        self.sizes.push(size)
        self.flows.push(self.flow)
        self.targets.push(self.target)
        if self.shapes is not None:
            self.words.push(self.shape(code, size))
        return size

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def shape(self, code: cython.p_const_uchar, size: cython.int) -> i64:
        """A small table of recent shapes spares most look-ups in the dictionary."""
        key = cython.declare(u64[2])
        text: cython.p_uchar = cython.cast(cython.p_uchar, key)
        # The masks are read from runs of ones and zeros, so that no copy has a varying length.
        kept = cython.declare(u64[2])
        before = cython.declare(u64[2])
        through = cython.declare(u64[2])
        masks: cython.p_const_char = _MASKS
        memcpy(key, code, 16)
        memcpy(kept, masks + 16 - size, 16)
        memcpy(before, masks + 16 - self.distance_at, 16)
        memcpy(through, masks + 16 - self.distance_at - self.distance_width, 16)
        key[0] &= kept[0] ^ before[0] ^ through[0]
        key[1] = key[1] & (kept[1] ^ before[1] ^ through[1]) | size * _LAST_BYTE
        slot: u64 = 3 * ((key[0] ^ key[1] >> 7) * _SCATTER >> 64 - _CACHE_BITS)
        if self.recent[slot] != key[0] or self.recent[slot + 1] != key[1]:
            assert self.shapes is not None
            self.recent[slot], self.recent[slot + 1] = key[0], key[1]
            self.recent[slot + 2] = self.shapes.setdefault(text[:size], len(self.shapes))
        return self.recent[slot + 2]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def modrm(self, code: cython.p_const_uchar, at: cython.int) -> cython.int:
        """Where the ModRM byte at `at` ends, with its SIB byte and displacement."""
        mode: cython.int = code[at] >> 6
        if mode == 3:
            return at + 1
        has_sib: cython.int = code[at] & 7 == 4
        no_base: cython.bint = mode == 0 and code[at + has_sib] & 7 == 5
        if no_base and not has_sib and self.shapes is not None:
            self.distance_at, self.distance_width = at + 1, 4
        return at + 1 + has_sib + (4 if mode == 2 or no_base else mode)

    @cython.cfunc
    @cython.exceptval(check=False)
    def measure(self, code: cython.p_const_uchar) -> cython.int:
        """The size of an instruction, or 0 if the tables do not cover it."""
        operands: cython.p_const_char = _OPERANDS
        at: cython.int = 0
        word: cython.int = 4  # The size of a "z" immediate.
        wide: cython.bint = False
        while at < _LONGEST and operands[code[at]] == ord("p"):
            word = 2 if code[at] == _OPERAND_SIZE else word
            at += 1
        if code[at] & 0xF0 == 0x40:  # REX.
            wide = code[at] & 8
            word = 4 if wide else word
            at += 1
        opcode: cython.int = code[at]
        if opcode == _ESCAPE:
            at += 1
            opcode = _TWO_BYTES | code[at]
        at += 1
        self.flow = _RETURN if opcode == _RET else _TRAP if opcode in (_INT3, _UD2) else _PLAIN
        self.target = self.distance_at = self.distance_width = 0

        form: cython.char = operands[opcode]
        if form == ord("m"):
            return self.modrm(code, at)
        if form == ord("."):
            return at
        if form == ord("B") or form == ord("Z"):
            return self.modrm(code, at) + (1 if form == ord("B") else word)
        if form == ord("b") or form == ord("z") or form == ord("v"):
            return at + (1 if form == ord("b") else 8 if form == ord("v") and wide else word)
        if form == ord("j") or (form == ord("J") and word == 4):
            self.distance_at, self.distance_width = at, 1 if form == ord("j") else 4
            jump: u8 = _JUMP if opcode in (_JMP, _SHORT_JMP) else _CONDITIONAL_JUMP
            self.flow = _CALL if opcode == _CALL_OPCODE else jump
            return at + self.distance_width
        if form == ord("g"):
            immediate: cython.int = self.group(opcode, code[at] >> 3 & 7, word)
            return self.modrm(code, at) + immediate if immediate >= 0 else 0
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
def _signed(code: cython.p_const_uchar, width: cython.int) -> i64:
    value: i64 = cython.cast(cython.schar, code[width - 1])
    i: cython.int
    for i in range(width - 2, -1, -1):
        value = value * 256 + code[i]
    return value
