# cython: initializedcheck=False, wraparound=False, show_performance_hints=False
"""Splits x86-64 code into instructions.

The one- and two-byte opcodes, which are nearly all that compilers write, are measured here from
two tables, which is far faster than a call to iced-x86. That library gets all the others.
"""

import sys
from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import GOLDEN_RATIO, I64s, U64sOut, i64, u8, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.arch.flow import Flow
from postlink.arch.x86_64 import opcodes as op
from postlink.core.arrays import Array

# What follows each opcode, sixteen opcodes to a word:
#   .  nothing          m  a ModRM operand       b  one byte        B  ModRM and one byte
#   z  2 or 4 bytes     Z  ModRM and 2 or 4      v  2, 4 or 8       g  depends on the ModRM byte
#   j  a short branch   J  a near branch         p  it is a prefix  ?  left to iced-x86
_OPERAND_TABLE = cython.declare(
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
_OPERANDS = cython.declare(cython.p_const_char, _OPERAND_TABLE)
_LONGEST = cython.declare(cython.int, 15)
# Enough for the longest run of prefixes and then the longest instruction.
_WINDOW = cython.declare(cython.int, 32)
_MASK_TABLE = cython.declare(bytes, b"\xff" * 16 + bytes(16))
_MASKS = cython.declare(cython.p_const_char, _MASK_TABLE)
_LAST_BYTE = cython.declare(u64, int.from_bytes(bytes(7) + b"\1", sys.byteorder))
# A table of recent shapes has an entry for about this many bytes of code, within these bounds.
_BYTES_AN_ENTRY, _FEWEST_BITS, _MOST_BITS = 64, 6, 22
# The bytes that stand for a displacement and for an immediate in a template. They make negative
# numbers, so that an effect shows whether they are sign-extended, and none that it has of its own.
_ANY_DISPLACEMENT = cython.declare(cython.int, 0x95)
_ANY_IMMEDIATE = cython.declare(cython.int, 0xA7)

# Opcodes, with 0x100 added to those that follow the escape.
_TWO_BYTES = cython.declare(cython.int, 0x100)
_ESCAPE = cython.declare(cython.int, op.ESCAPE)
_OPERAND_SIZE = cython.declare(cython.int, ord(op.OPERAND_SIZE))
_CALL_OPCODE = cython.declare(cython.int, ord(op.CALL))
_JMP = cython.declare(cython.int, ord(op.JMP))
_SHORT_JMP = cython.declare(cython.int, ord(op.SHORT_JMP))
_RET = cython.declare(cython.int, ord(op.RET))
_INT3 = cython.declare(cython.int, ord(op.INT3))
_ENDBR64 = cython.declare(i64, int.from_bytes(op.ENDBR64, "little", signed=True))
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

    With `numbers_shapes`, instructions of the same bytes mostly get the same shape, and others
    never do. Distances from the instruction do not count there, and the address of a RIP-relative
    operand becomes the target. Shapes in turn share a template if they differ only in their
    displacement and their immediate.
    """

    decode_one: object
    numbers_shapes: cython.bint
    addresses: Vector
    sizes: Vector
    flows: Vector
    targets: Vector
    words: Vector
    counts: Vector
    shapes: Vector
    templates: Vector
    # Two tables of recent keys, each key with its number: for shapes, and for templates.
    recent: U64sOut
    recent_bits: cython.int
    shape_count: i64
    # Of the instruction that was measured last.
    flow: u8
    target: u64
    distance_at: cython.int
    distance_width: cython.int
    displacement_width: cython.int
    immediate_width: cython.int

    def __init__(
        self,
        decode_one: Callable[[bytes, int], tuple[int, int, int]],
        numbers_shapes: bool,
        code_size: int,
    ) -> None:
        self.decode_one, self.numbers_shapes = decode_one, numbers_shapes
        expected = code_size // 3
        self.addresses, self.targets = Vector(np.uint64, expected), Vector(np.uint64, expected)
        self.sizes, self.flows = Vector(np.uint8, expected), Vector(np.uint8, expected)
        self.words, self.counts = Vector(np.uint32, expected), Vector(np.int64)
        self.shapes, self.templates = Vector(np.int64, expected), Vector(np.uint64, expected // 8)
        bits = min(max((code_size // _BYTES_AN_ENTRY).bit_length(), _FEWEST_BITS), _MOST_BITS)
        self.recent, self.recent_bits = np.zeros(6 * numbers_shapes << bits, np.uint64), bits

    def add(self, cursor: Cursor, base: u64, begin: I64s, end: I64s) -> None:
        """Decode these spans of a section that is loaded at `base`."""
        span: cython.Py_ssize_t
        with cython.nogil:
            for span in range(len(begin)):
                before: cython.Py_ssize_t = self.sizes.length
                offset: i64 = self.add_common(cursor, base, begin[span], end[span])
                if offset < end[span]:
                    # Rare instructions come in flocks, so the GIL is taken once for the rest.
                    with cython.gil:
                        while offset < end[span]:
                            offset += self.add_rare(cursor, base, offset)
                            offset = self.add_common(cursor, base, offset, end[span])
                self.counts.push(self.sizes.length - before)

    def finish(self) -> list[Array]:
        """Addresses, sizes, flows, targets and shapes; then the rows in each span."""
        columns = (self.addresses, self.sizes, self.flows, self.targets, self.words, self.counts)
        return [column.finish() for column in columns]

    def finish_shapes(self) -> tuple[Array, list[bytes]]:
        """A row for each shape, and the bytes of each template.

        A row has the template; the displacement and what the template has for it; and the same
        for the immediate. Both are 0 where there is none.
        """
        keys: bytes = self.templates.finish().tobytes()
        templates = [keys[at : at + keys[at + _LONGEST]] for at in range(0, len(keys), 16)]
        return self.shapes.finish().reshape(-1, 5), templates

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_common(self, cursor: Cursor, base: u64, offset: i64, end: i64) -> i64:
        """Go on until the tables do not do, or the section nearly ends. Returns the offset."""
        while offset < end and cursor.size - offset >= _WINDOW:
            cursor.seek(offset)
            code: cython.p_const_uchar = cursor.claim(_WINDOW)
            size: cython.int = self.measure(code)
            if size == 0 or size > _LONGEST:
                break
            self.add_measured(code, size, base + offset)
            offset += size
        return offset

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def add_rare(self, cursor: Cursor, base: u64, offset: i64) -> cython.int:
        cursor.seek(offset)
        padded: bytes = cursor.take(min(cursor.size - offset, _WINDOW)).ljust(_WINDOW, b"\0")
        room: cython.int = min(cursor.size - offset, _LONGEST)
        size: cython.int = self.measure(padded)
        if size == 0 or size > room:
            self.distance_at = self.distance_width = 0
            self.displacement_width = self.immediate_width = 0
            size, self.flow, self.target = self.decode_one(padded[:room], base + offset)  # type: ignore[operator]
        self.add_measured(padded, size, base + offset)
        return size

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_measured(
        self, code: cython.p_const_uchar, size: cython.int, address: u64
    ) -> cython.int:
        if self.distance_width:
            self.target = address + size + _signed(code + self.distance_at, self.distance_width)
        self.addresses.push(address)
        self.sizes.push(size)
        self.flows.push(self.flow)
        self.targets.push(self.target)
        if self.numbers_shapes:
            self.words.push(self.shape(code, size))
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def shape(self, code: cython.p_const_uchar, size: cython.int) -> i64:
        key = cython.declare(u64[2])
        # The masks are read from runs of ones and zeros, so that no copy has a varying length.
        kept = cython.declare(u64[2])
        before = cython.declare(u64[2])
        through = cython.declare(u64[2])
        memcpy(key, code, 16)
        memcpy(kept, _MASKS + 16 - size, 16)
        memcpy(before, _MASKS + 16 - self.distance_at, 16)
        memcpy(through, _MASKS + 16 - self.distance_at - self.distance_width, 16)
        key[0] &= kept[0] ^ before[0] ^ through[0]
        key[1] = key[1] & (kept[1] ^ before[1] ^ through[1]) | size * _LAST_BYTE
        number: i64 = self.number(0, key, self.shape_count)
        if number == self.shape_count:
            self.add_shape(key, code, size)
        return number

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_shape(
        self, key: cython.pointer[u64], code: cython.p_const_uchar, size: cython.int
    ) -> cython.int:
        text: cython.p_uchar = cython.cast(cython.p_uchar, key)
        immediate: cython.int = size - self.immediate_width
        displacement: cython.int = immediate - self.displacement_width
        memset(text + displacement, _ANY_DISPLACEMENT, self.displacement_width)
        memset(text + immediate, _ANY_IMMEDIATE, self.immediate_width)
        template: i64 = self.number(1, key, self.templates.length // 2)
        if template == self.templates.length // 2:
            self.templates.push(key[0])
            self.templates.push(key[1])
        self.shapes.push(template)
        self.shapes.push(_signed(code + displacement, self.displacement_width))
        self.shapes.push(_signed(text + displacement, self.displacement_width))
        self.shapes.push(_signed(code + immediate, self.immediate_width))
        self.shapes.push(_signed(text + immediate, self.immediate_width))
        self.shape_count += 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def number(self, table: u64, key: cython.pointer[u64], new: i64) -> i64:
        """The number that a key had lately, or else `new`, which it keeps from now on."""
        scattered: u64 = (key[0] ^ key[1] >> 7) * GOLDEN_RATIO >> 64 - self.recent_bits
        slot: u64 = 3 * (table << self.recent_bits | scattered)
        if self.recent[slot] != key[0] or self.recent[slot + 1] != key[1]:
            self.recent[slot], self.recent[slot + 1], self.recent[slot + 2] = key[0], key[1], new
        return self.recent[slot + 2]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def modrm(self, code: cython.p_const_uchar, at: cython.int) -> cython.int:
        """Where the ModRM byte at `at` ends, with its SIB byte and displacement."""
        mode: cython.int = code[at] >> 6
        if mode == 3:
            return at + 1
        has_sib: cython.int = code[at] & 7 == 4
        no_base: cython.bint = mode == 0 and code[at + has_sib] & 7 == 5
        width: cython.int = 4 if mode == 2 or no_base else mode
        if no_base and not has_sib and self.numbers_shapes:
            self.distance_at, self.distance_width = at + 1, width
        else:
            self.displacement_width = width
        return at + 1 + has_sib + width

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def measure(self, code: cython.p_const_uchar) -> cython.int:
        """The size of an instruction, or 0 if the tables do not cover it."""
        at: cython.int = 0
        word: cython.int = 4  # The size of a "z" immediate.
        wide: cython.bint = False
        while at < _LONGEST and _OPERANDS[code[at]] == ord("p"):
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
        self.displacement_width = self.immediate_width = 0

        form: cython.char = _OPERANDS[opcode]
        if form == ord("m"):
            return self.modrm(code, at)
        if form == ord("."):
            return at
        if form == ord("B") or form == ord("Z"):
            self.immediate_width = 1 if form == ord("B") else word
            return self.modrm(code, at) + self.immediate_width
        if form == ord("b"):  # It stays in the template: only with 0 does `mov` align the stack.
            return at + 1
        if form == ord("z") or form == ord("v"):
            self.immediate_width = 8 if form == ord("v") and wide else word
            return at + self.immediate_width
        if form == ord("j") or (form == ord("J") and word == 4):
            self.distance_at, self.distance_width = at, 1 if form == ord("j") else 4
            jump: u8 = _JUMP if opcode in (_JMP, _SHORT_JMP) else _CONDITIONAL_JUMP
            self.flow = _CALL if opcode == _CALL_OPCODE else jump
            return at + self.distance_width
        if form == ord("g"):
            self.immediate_width = self.group(opcode, code[at] >> 3 & 7, word)
            return self.modrm(code, at) + self.immediate_width if self.immediate_width >= 0 else 0
        return 4 if _signed(code, 4) == _ENDBR64 else 0  # It opens most functions of some systems.

    @cython.cfunc
    @cython.nogil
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
@cython.nogil
@cython.exceptval(check=False)
def _signed(code: cython.p_const_uchar, width: cython.int) -> i64:
    value: i64 = cython.cast(cython.schar, code[width - 1]) if width else 0
    i: cython.int
    for i in range(width - 2, -1, -1):
        value = value * 256 + code[i]
    return value
