"""The decoder of `.eh_frame` and `.debug_frame`. It follows only the rule for the frame's base."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import i64, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Array

# The operands of the instructions from DW_CFA_nop on, where the frame's base is not concerned:
# u and s are LEB128 numbers, b is a block, and a digit is a number of bytes.
_OPERANDS = {0: "", 2: "1", 3: "2", 4: "4", 5: "uu", 6: "u", 7: "u", 8: "u", 9: "uu", 0x10: "ub"}
_OPERANDS |= {0x11: "us", 0x14: "uu", 0x15: "us", 0x16: "ub", 0x1D: "8", 0x2C: "", 0x2D: ""}
_OPERANDS |= {0x2E: "u", 0x2F: "uu"}
_SIZES = cython.declare(bytes, bytes([0, 0, 2, 4, 8, 0, 0, 0]))  # By a pointer encoding's low bits.
_OMITTED = cython.declare(cython.int, 0xFF)


@cython.final
@cython.cclass
class _Common:
    """A common information entry."""

    scale: i64
    pointer_encoding: cython.int
    handler_encoding: cython.int
    has_extras: cython.bint
    register: i64
    offset: i64


@cython.final
@cython.cclass
class Decoder:
    cursor: Cursor
    base: u64
    stack_register: i64
    commons: dict[int, _Common]
    fields: Vector
    # While instructions run. The register is -1 if an expression gives the base.
    register: i64
    offset: i64
    deepest: i64
    first_offset: i64
    is_fixed: cython.bint

    def __init__(self, stack_register: int) -> None:
        self.stack_register = stack_register
        self.fields = Vector(np.int64)

    def finish(self) -> Array:
        """A row an entry: start, size, first and greatest depth, and the three flags."""
        rows: Array = self.fields.finish().reshape(-1, 7)
        return rows

    def read_section(self, cursor: Cursor, base: u64, is_debug: cython.bint) -> None:
        self.cursor, self.base, self.commons = cursor, base, {}
        while cursor.remaining() >= 4:
            start: i64 = cursor.position
            length: u64 = cursor.uint32()
            is_wide: cython.bint = length == 0xFFFFFFFF
            length = cursor.fitting(cursor.uint64() if is_wide else length, 1)
            here: i64 = cursor.position
            if length:
                mark: i64 = cursor.uint64() if is_wide and is_debug else cursor.uint32()
                if mark in (-1, 0xFFFFFFFF) if is_debug else mark == 0:
                    self.commons[start] = self.read_common(here + length)
                else:
                    self.read_entry(mark if is_debug else here - mark, here + length)
            cursor.seek(here + length)

    @cython.cfunc
    def read_common(self, end: i64) -> _Common:
        cursor: Cursor = self.cursor
        common: _Common = _Common()
        version: cython.int = cursor.uint8()
        letters: bytes = cursor.string()
        if version not in (1, 3, 4) or letters[:1] not in (b"", b"z"):
            raise cursor.unsupported(f"version {version} with augmentation {letters[:20]!r}")
        cursor.skip(2 if version == 4 else 0)
        cursor.uleb()
        common.scale = cython.cast(cython.int, cursor.sleb())
        cursor.uint8() if version == 1 else cursor.uleb()
        common.has_extras, common.handler_encoding = len(letters) > 0, _OMITTED
        if common.has_extras:
            extras_end: i64 = cursor.fitting(cursor.uleb(), 1)
            extras_end += cursor.position
            for letter in letters:
                if letter == ord("R"):
                    common.pointer_encoding = cursor.uint8()
                elif letter == ord("L"):
                    common.handler_encoding = cursor.uint8()
                elif letter == ord("P"):
                    self.pointer(cursor.uint8())
            cursor.seek(extras_end)
        self.register, self.offset = -1, 0
        self.run(common, end)
        common.register, common.offset = self.register, self.offset
        return common

    @cython.cfunc
    def read_entry(self, common_at: i64, end: i64) -> cython.int:
        if common_at not in self.commons:
            raise self.cursor.corrupt("an entry refers to no common information entry")
        common: _Common = self.commons[common_at]
        self.fields.push(self.pointer(common.pointer_encoding))
        self.fields.push(self.pointer(common.pointer_encoding & 15))
        has_handler: cython.bint = False
        if common.has_extras:
            extras_end: i64 = self.cursor.fitting(self.cursor.uleb(), 1)
            extras_end += self.cursor.position
            if common.handler_encoding != _OMITTED:
                has_handler = self.pointer(common.handler_encoding & 15) != 0
            self.cursor.seek(extras_end)
        self.register, self.offset = common.register, common.offset
        self.run(common, end)
        self.fields.push(self.first_offset)
        self.fields.push(self.deepest)
        self.fields.push(self.is_fixed)
        self.fields.push(has_handler)
        self.fields.push(common.handler_encoding != _OMITTED)
        return 0

    @cython.cfunc
    def pointer(self, encoding: cython.int) -> u64:
        here: u64 = self.base + self.cursor.position
        size: cython.int = _SIZES[encoding & 7]
        value: u64
        if encoding & 7 == 1:
            value = self.cursor.sleb() if encoding & 8 else self.cursor.uleb()
        else:
            value = self.cursor.unsigned(size or self.cursor.address_size)
        if encoding & 8 and 0 < size < 8 and value >> 8 * size - 1:
            value -= cython.cast(u64, 1) << 8 * size
        return value + here if encoding & 0x70 == 0x10 else value

    @cython.cfunc
    def run(self, common: _Common, end: i64) -> cython.int:
        cursor: Cursor = self.cursor
        self.deepest, self.first_offset, self.is_fixed = 0, -2, True
        remembered = []
        while cursor.position < end:
            code: cython.int = cursor.uint8()
            if code >> 6 == 1 or 1 <= code <= 4:  # The location advances.
                self.note_row()
            if code >> 6 == 2:
                cursor.uleb()
            elif code >> 6 or code == 0:
                continue
            elif code == 1:
                self.pointer(common.pointer_encoding)
            elif code == 0x0A:
                remembered.append((self.register, self.offset))
            elif code == 0x0B and remembered:
                self.register, self.offset = remembered.pop()
            elif code == 0x0F:
                self.register = -1
                cursor.skip(cursor.uleb())
            elif code in (0x0C, 0x0D, 0x0E, 0x12, 0x13):
                if code in (0x0C, 0x0D, 0x12):
                    self.register = cursor.uleb32()
                if code in (0x0C, 0x0E):
                    self.offset = cython.cast(cython.int, cursor.uleb())
                elif code != 0x0D:
                    self.offset = cython.cast(cython.int, cursor.sleb()) * common.scale
            else:
                self.skip_operands(code)
        self.note_row()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def note_row(self) -> cython.void:
        on_stack: cython.bint = self.register == self.stack_register
        if self.first_offset == -2:
            self.first_offset = self.offset if on_stack else -1
        self.is_fixed &= on_stack
        if on_stack:
            self.deepest = max(self.deepest, self.offset)

    @cython.cfunc
    def skip_operands(self, code: cython.int) -> cython.int:
        if code not in _OPERANDS:
            raise self.cursor.corrupt(f"call-frame instruction {code:#x} is unknown or misplaced")
        for operand in _OPERANDS[code]:
            if operand.isdigit():
                self.cursor.skip(int(operand))
            elif operand == "b":
                self.cursor.skip(self.cursor.uleb())
            else:
                self.cursor.sleb()
        return 0
