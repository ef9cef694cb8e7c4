"""The two maps of a unit from addresses: to rows of the line table, and to scopes."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import I32s, I32sOut, U64s, i32, u8, u32, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf import constants as dw

from postlink.core.arrays import Indices
from postlink.dwarf.layout import LineRows


@cython.final
@cython.cclass
class LineProgram:
    """DWARF's line-number state machine."""

    address: u64
    file: u32
    line: u32
    column: u32
    discriminator: u32
    sequence_start: cython.Py_ssize_t

    addresses: Vector
    files: Vector
    lines: Vector
    columns: Vector
    discriminators: Vector
    firsts: Vector
    lasts: Vector

    def __init__(self) -> None:
        self.addresses = Vector(np.uint64)
        self.files = Vector(np.uint32)
        self.lines = Vector(np.uint32)
        self.columns = Vector(np.uint32)
        self.discriminators = Vector(np.uint32)
        self.firsts = Vector(np.int32)
        self.lasts = Vector(np.int32)
        self._start_sequence()

    def run(
        self,
        cursor: Cursor,
        step: u8,
        line_base: i32,
        line_range: u8,
        standard_opcode_lengths: bytes,
    ) -> LineRows:
        """`step` is the least length of an instruction. `line_range` must not be 0."""
        opcode_base: cython.int = len(standard_opcode_lengths) + 1
        while not cursor.at_end():
            opcode: u8 = cursor.uint8()
            if opcode >= opcode_base:
                self.address += (opcode - opcode_base) // line_range * step
                self.line += line_base + (opcode - opcode_base) % line_range
                self._add_row()
            elif opcode == dw.DW_LNS_extended_op:
                self._run_extended(cursor)
            elif opcode == dw.DW_LNS_copy:
                self._add_row()
            elif opcode == dw.DW_LNS_advance_pc:
                self.address += cursor.uleb() * step
            elif opcode == dw.DW_LNS_advance_line:
                self.line += cursor.sleb()
            elif opcode == dw.DW_LNS_set_file:
                self.file = cursor.uleb()
            elif opcode == dw.DW_LNS_set_column:
                self.column = cursor.uleb()
            elif opcode == dw.DW_LNS_const_add_pc:
                self.address += (255 - opcode_base) // line_range * step
            elif opcode == dw.DW_LNS_fixed_advance_pc:
                self.address += cursor.uint16()
            else:
                operands: u8 = standard_opcode_lengths[opcode - 1]
                for _ in range(operands):
                    cursor.uleb()
        rows = (self.addresses, self.files, self.lines, self.columns, self.discriminators)
        return LineRows(*[vector.finish() for vector in (*rows, self.firsts, self.lasts)])

    @cython.cfunc
    def _run_extended(self, cursor: Cursor) -> cython.int:
        length: cython.Py_ssize_t = cursor.fitting(cursor.uleb(), 1)
        end: cython.Py_ssize_t = cursor.position + length
        opcode: u8 = cursor.uint8() if length else 0
        if opcode == dw.DW_LNE_end_sequence:
            self.firsts.push(self.sequence_start)
            self.lasts.push(self.addresses.length)
            self._add_row()
            self._start_sequence()
        elif opcode == dw.DW_LNE_set_address:
            if length > 9:
                raise cursor.corrupt(f"an address of {length - 1} bytes")
            self.address = cursor.unsigned(length - 1)
        elif opcode == dw.DW_LNE_set_discriminator:
            self.discriminator = cursor.uleb()
        return cursor.seek(end)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_row(self) -> cython.int:
        self.addresses.push(self.address)
        self.files.push(self.file)
        self.lines.push(self.line)
        self.columns.push(self.column)
        self.discriminators.push(self.discriminator)
        self.discriminator = 0
        return 0

    @cython.cfunc
    def _start_sequence(self) -> cython.int:
        self.address, self.file, self.line, self.column = 0, 1, 1, 0
        self.sequence_start = self.addresses.length
        return 0


def find_rows(row_addresses: U64s, firsts: I32s, lasts: I32s, addresses: U64s) -> Indices:
    """For each address, the last row at or before it from its `firsts` up to its `lasts`."""
    result = np.empty(len(addresses), np.int32)
    rows: I32sOut = result
    i: cython.Py_ssize_t
    for i in range(len(addresses)):
        low: i32 = firsts[i] + 1
        high: i32 = lasts[i]
        while low < high:
            middle: i32 = low + (high - low) // 2
            if row_addresses[middle] <= addresses[i]:
                low = middle + 1
            else:
                high = middle
        rows[i] = low - 1
    return result


def flatten(starts: I32s, ends: I32s, scopes: I32s, places: i32) -> tuple[Indices, Indices]:
    """Cut nested ranges into pieces that belong to the innermost. Bounds are ranks below `places`.

    Each range in turn splits the piece in which it starts. For ranges that do not nest, which
    GCC writes now and then, this gives the same answers as llvm-symbolizer.

        parent   AAAAAAAAAA
        child       BBB
        pieces   AAABBBAAAA

    Returns, by start, each piece's end (0 where none starts) and scope.
    """
    all_ends, all_scopes = np.zeros(places, np.int32), np.zeros(places, np.int32)
    piece_end: I32sOut = all_ends
    piece_scope: I32sOut = all_scopes
    marks: I32sOut = np.full(places + 1, -1, np.int32)
    i: cython.Py_ssize_t
    for i in range(len(starts)):
        start: i32 = starts[i]
        end: i32 = ends[i]
        outer: i32 = _last_mark(marks, start)
        if outer >= 0 and start < piece_end[outer]:
            if end < piece_end[outer]:
                piece_end[end], piece_scope[end] = piece_end[outer], piece_scope[outer]
                _mark(marks, end)
            piece_end[outer] = start
        piece_end[start], piece_scope[start] = end, scopes[i]
        _mark(marks, start)
    return all_ends, all_scopes


@cython.cfunc
def _mark(marks: I32sOut, place: i32) -> cython.int:
    """`marks` is a Fenwick tree of maxima."""
    node: cython.Py_ssize_t = place + 1
    while node < len(marks) and marks[node] < place:
        marks[node] = place
        node += node & -node
    return 0


@cython.cfunc
def _last_mark(marks: I32sOut, place: i32) -> i32:
    """The last marked place that is not after this one, or -1."""
    node: cython.Py_ssize_t = place + 1
    while node and marks[node] < 0:
        node -= node & -node
    return marks[node]
