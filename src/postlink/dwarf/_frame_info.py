"""The decoder of `.eh_frame` and `.debug_frame`.

Over a whole section it follows only the rule for the CFA. That, the canonical frame address, is the
caller's stack pointer. For one address at a time, it also says where registers are saved.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import i64, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf import constants as dw

from postlink.core.arrays import Array

# The operands of the instructions that leave the CFA alone: u and s are LEB128 numbers, b is a
# block, and a digit is a number of bytes.
_OPERANDS = {
    dw.DW_CFA_advance_loc1: "1",
    dw.DW_CFA_advance_loc2: "2",
    dw.DW_CFA_advance_loc4: "4",
    dw.DW_CFA_offset_extended: "uu",
    dw.DW_CFA_restore_extended: "u",
    dw.DW_CFA_undefined: "u",
    dw.DW_CFA_same_value: "u",
    dw.DW_CFA_register: "uu",
    dw.DW_CFA_expression: "ub",
    dw.DW_CFA_offset_extended_sf: "us",
    dw.DW_CFA_val_offset: "uu",
    dw.DW_CFA_val_offset_sf: "us",
    dw.DW_CFA_val_expression: "ub",
    dw.DW_CFA_MIPS_advance_loc8: "8",
    dw.DW_CFA_AARCH64_negate_ra_state_with_pc: "",
    dw.DW_CFA_GNU_window_save: "",
    dw.DW_CFA_GNU_args_size: "u",
    dw.DW_CFA_GNU_negative_offset_extended: "uu",
}
_NAMING_A_REGISTER = frozenset(
    {
        *(dw.DW_CFA_offset_extended, dw.DW_CFA_offset_extended_sf, dw.DW_CFA_restore_extended),
        *(dw.DW_CFA_expression, dw.DW_CFA_register, dw.DW_CFA_undefined, dw.DW_CFA_same_value),
    }
)
_SIZES = cython.declare(bytes, bytes([0, 0, 2, 4, 8, 0, 0, 0]))  # By DW_EH_PE_WIDTH.
FDE_COLUMNS = 8
_NO_REGISTER = cython.declare(i64, -1)
_NO_ROW_YET = cython.declare(i64, -2)


@cython.final
@cython.cclass
class _CommonInformationEntry:
    code_alignment_factor: u64
    data_alignment_factor: i64
    is_signal_frame: cython.bint
    instructions: i64
    end: i64
    pointer_encoding: cython.int
    lsda_encoding: cython.int
    has_augmentation_data: cython.bint
    register: i64
    offset: i64


@cython.final
@cython.cclass
class FrameDecoder:
    cursor: Cursor
    base: u64
    stack_register: i64
    cies: dict[int, _CommonInformationEntry]
    fields: Vector
    # While instructions run. The register is `_NO_REGISTER` if an expression gives the CFA.
    register: i64
    offset: i64
    deepest: i64
    first_offset: i64
    is_fixed: cython.bint
    is_debug: cython.bint
    # Only within `rules_at`.
    saved: dict[int, Any] | None
    initially_saved: dict[int, Any]
    expression: bytes
    location: u64
    wanted: u64

    def __init__(self, stack_register: int) -> None:
        self.stack_register = stack_register
        self.fields = Vector(np.int64)

    def finish(self) -> Array:
        """A row an FDE: start, size, first and greatest depth, three flags, and its offset."""
        rows: Array = self.fields.finish().reshape(-1, FDE_COLUMNS)
        return rows

    def read_section(self, cursor: Cursor, base: u64, is_debug: cython.bint) -> None:
        self.cursor, self.base, self.cies, self.is_debug = cursor, base, {}, is_debug
        while cursor.remaining() >= 4:
            start: i64 = cursor.position
            length: u64 = cursor.uint32()
            is_dwarf64: cython.bint = length == 0xFFFFFFFF
            length = cursor.fitting(cursor.uint64() if is_dwarf64 else length, 1)
            here: i64 = cursor.position
            if length:
                cie_id: i64 = cursor.uint64() if is_dwarf64 and is_debug else cursor.uint32()
                if cie_id in (-1, 0xFFFFFFFF) if is_debug else cie_id == 0:
                    self.cies[start] = self.read_cie(here + length)
                else:
                    self.read_fde(cie_id if is_debug else here - cie_id, here + length)
                    self.fields.push(start)
            cursor.seek(here + length)

    def rules_at(self, fde_offset: i64, address: u64) -> tuple[Any, ...]:
        """The fields of an `unwind.Row`, by an FDE of the section that was read last."""
        cursor: Cursor = self.cursor
        cursor.seek(fde_offset)
        length: u64 = cursor.uint32()
        is_dwarf64: cython.bint = length == 0xFFFFFFFF
        length = cursor.uint64() if is_dwarf64 else length
        here: i64 = cursor.position
        cie_id: i64 = cursor.uint64() if is_dwarf64 and self.is_debug else cursor.uint32()
        cie: _CommonInformationEntry = self.cies[cie_id if self.is_debug else here - cie_id]
        self.location, self.wanted = self.pointer(cie.pointer_encoding), address
        self.pointer(cie.pointer_encoding & dw.DW_EH_PE_FORMAT)
        cursor.skip(cursor.uleb() if cie.has_augmentation_data else 0)
        instructions: i64 = cursor.position
        self.saved, self.initially_saved, self.expression = {}, {}, b""
        self.register, self.offset = _NO_REGISTER, 0
        try:
            cursor.seek(cie.instructions)
            self.run(cie, cie.end)
            self.initially_saved = dict(self.saved)
            cursor.seek(instructions)
            self.run(cie, here + length)
            cfa = self.expression if self.register == _NO_REGISTER else self.register
            return cfa, self.offset, self.saved, cie.is_signal_frame
        finally:
            self.saved = None

    @cython.cfunc
    def read_cie(self, end: i64) -> _CommonInformationEntry:
        cursor: Cursor = self.cursor
        cie: _CommonInformationEntry = _CommonInformationEntry()
        version: cython.int = cursor.uint8()
        augmentation: bytes = cursor.string()
        if version not in (1, 3, 4) or augmentation[:1] not in (b"", b"z"):
            raise cursor.unsupported(f"version {version} with augmentation {augmentation[:20]!r}")
        cursor.skip(2 if version == 4 else 0)  # The sizes of an address and a segment.
        cie.code_alignment_factor = cursor.uleb()
        cie.data_alignment_factor = cython.cast(cython.int, cursor.sleb())
        cursor.uint8() if version == 1 else cursor.uleb()  # The return address register.
        cie.has_augmentation_data, cie.lsda_encoding = len(augmentation) > 0, dw.DW_EH_PE_omit
        if cie.has_augmentation_data:
            data_end: i64 = cursor.fitting(cursor.uleb(), 1)
            data_end += cursor.position
            for letter in augmentation:
                if letter == ord("R"):
                    cie.pointer_encoding = cursor.uint8()
                elif letter == ord("L"):
                    cie.lsda_encoding = cursor.uint8()
                elif letter == ord("P"):
                    self.pointer(cursor.uint8())
            cursor.seek(data_end)
        cie.is_signal_frame, cie.instructions, cie.end = b"S" in augmentation, cursor.position, end
        self.register, self.offset = _NO_REGISTER, 0
        self.run(cie, end)
        cie.register, cie.offset = self.register, self.offset
        return cie

    @cython.cfunc
    def read_fde(self, cie_pointer: i64, end: i64) -> cython.int:
        if cie_pointer not in self.cies:
            raise self.cursor.corrupt("an entry refers to no common information entry")
        cie: _CommonInformationEntry = self.cies[cie_pointer]
        self.fields.push(self.pointer(cie.pointer_encoding))
        self.fields.push(self.pointer(cie.pointer_encoding & dw.DW_EH_PE_FORMAT))
        has_lsda: cython.bint = False
        if cie.has_augmentation_data:
            data_end: i64 = self.cursor.fitting(self.cursor.uleb(), 1)
            data_end += self.cursor.position
            if cie.lsda_encoding != dw.DW_EH_PE_omit:
                has_lsda = self.pointer(cie.lsda_encoding & dw.DW_EH_PE_FORMAT) != 0
            self.cursor.seek(data_end)
        self.register, self.offset = cie.register, cie.offset
        self.run(cie, end)
        self.fields.push(self.first_offset)
        self.fields.push(self.deepest)
        self.fields.push(self.is_fixed)
        self.fields.push(has_lsda)
        self.fields.push(cie.lsda_encoding != dw.DW_EH_PE_omit)
        return 0

    @cython.cfunc
    def pointer(self, encoding: cython.int) -> u64:
        here: u64 = self.base + self.cursor.position
        size: cython.int = _SIZES[encoding & dw.DW_EH_PE_WIDTH]
        value: u64
        if encoding & dw.DW_EH_PE_WIDTH == dw.DW_EH_PE_uleb128:
            value = self.cursor.sleb() if encoding & dw.DW_EH_PE_signed else self.cursor.uleb()
        else:
            value = self.cursor.unsigned(size or self.cursor.address_size)
        if encoding & dw.DW_EH_PE_signed and 0 < size < 8 and value >> 8 * size - 1:
            value -= cython.cast(u64, 1) << 8 * size
        return value + here if encoding & dw.DW_EH_PE_APPLICATION == dw.DW_EH_PE_pcrel else value

    @cython.cfunc
    def run(self, cie: _CommonInformationEntry, end: i64) -> cython.int:
        cursor: Cursor = self.cursor
        self.deepest, self.first_offset, self.is_fixed = 0, _NO_ROW_YET, True
        remembered = []
        while cursor.position < end:
            code: cython.int = cursor.uint8()
            low_bits: cython.int = code & ~dw.DW_CFA_HIGH_BITS
            if code & dw.DW_CFA_HIGH_BITS:
                code &= dw.DW_CFA_HIGH_BITS
            if code == dw.DW_CFA_advance_loc or dw.DW_CFA_set_loc <= code <= dw.DW_CFA_advance_loc4:
                self.note_row()
                if self.saved is not None:
                    self.advance(cie, code, low_bits)
                    if self.location > self.wanted:
                        break
                    continue
            if self.saved is not None and self.follow_register(cie, code, low_bits):
                continue
            if code == dw.DW_CFA_offset:
                cursor.uleb()
            elif code in (dw.DW_CFA_nop, dw.DW_CFA_advance_loc, dw.DW_CFA_restore):
                continue
            elif code == dw.DW_CFA_set_loc:
                self.pointer(cie.pointer_encoding)
            elif code == dw.DW_CFA_remember_state:
                saved = None if self.saved is None else dict(self.saved)
                remembered.append((self.register, self.offset, self.expression, saved))
            elif code == dw.DW_CFA_restore_state and remembered:
                self.register, self.offset, self.expression, self.saved = remembered.pop()
            elif code == dw.DW_CFA_def_cfa_expression:
                self.register = _NO_REGISTER
                self.expression = cursor.take(cursor.uleb())
            elif code == dw.DW_CFA_def_cfa_register:
                self.register = cursor.uleb32()
            elif code in (dw.DW_CFA_def_cfa, dw.DW_CFA_def_cfa_offset):
                if code == dw.DW_CFA_def_cfa:
                    self.register = cursor.uleb32()
                self.offset = cython.cast(cython.int, cursor.uleb())
            elif code in (dw.DW_CFA_def_cfa_sf, dw.DW_CFA_def_cfa_offset_sf):
                if code == dw.DW_CFA_def_cfa_sf:
                    self.register = cursor.uleb32()
                self.offset = cython.cast(cython.int, cursor.sleb()) * cie.data_alignment_factor
            else:
                self.skip_operands(code)
        self.note_row()
        return 0

    @cython.cfunc
    def advance(self, cie: _CommonInformationEntry, code: cython.int, delta: u64) -> cython.int:
        if code == dw.DW_CFA_set_loc:
            self.location = self.pointer(cie.pointer_encoding)
            return 0
        if code != dw.DW_CFA_advance_loc:
            delta = self.cursor.unsigned(1 << code - dw.DW_CFA_advance_loc1)
        self.location += delta * cie.code_alignment_factor
        return 0

    @cython.cfunc
    def follow_register(
        self, cie: _CommonInformationEntry, code: cython.int, register: cython.int
    ) -> cython.bint:
        """Carry out an instruction that says where a register is saved. False for any other."""
        cursor: Cursor = self.cursor
        saved: Any = self.saved
        if code in _NAMING_A_REGISTER:
            register = cursor.uleb32()
        if code in (dw.DW_CFA_offset, dw.DW_CFA_offset_extended):
            saved[register] = cython.cast(i64, cursor.uleb()) * cie.data_alignment_factor
        elif code == dw.DW_CFA_offset_extended_sf:
            saved[register] = cursor.sleb() * cie.data_alignment_factor
        elif code == dw.DW_CFA_expression:
            saved[register] = cursor.take(cursor.uleb())
        elif code == dw.DW_CFA_register:
            saved[register] = (cursor.uleb32(),)
        elif code == dw.DW_CFA_undefined:
            saved[register] = None
        elif code in (dw.DW_CFA_restore, dw.DW_CFA_restore_extended, dw.DW_CFA_same_value):
            saved.pop(register, None)
            if code != dw.DW_CFA_same_value and register in self.initially_saved:
                saved[register] = self.initially_saved[register]
        else:
            return False
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def note_row(self) -> cython.void:
        on_stack: cython.bint = self.register == self.stack_register
        if self.first_offset == _NO_ROW_YET:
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
