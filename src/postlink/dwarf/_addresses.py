"""The two maps of a unit from addresses: to rows of the line table, and to scopes."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import (
    I32s,
    I32sOut,
    I64s,
    U64s,
    U64sOut,
    i32,
    u8,
    u32,
    u64,
)
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf import constants as dw
from cython.cimports.postlink.dwarf.quick import quick_uint8, quick_uleb

from postlink.core.arrays import Addresses, Indices
from postlink.dwarf.layout import LineRows

_USUAL_BYTES_A_ROW = 3


@cython.final
@cython.cclass
class LineProgram:
    """DWARF's line-number state machine."""

    cursor: Cursor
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

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        expected = cursor.remaining() // _USUAL_BYTES_A_ROW
        self.addresses = Vector(np.uint64, expected)
        self.files = Vector(np.uint32, expected)
        self.lines = Vector(np.uint32, expected)
        self.columns = Vector(np.uint32, expected)
        self.discriminators = Vector(np.uint32, expected)
        self.firsts = Vector(np.int32)
        self.lasts = Vector(np.int32)
        self._start_sequence()

    def run(
        self,
        step: u8,
        line_base: i32,
        line_range: u8,
        standard_opcode_lengths: bytes,
    ) -> LineRows:
        """`step` is the least length of an instruction. `line_range` must not be 0."""
        opcode_base: cython.int = len(standard_opcode_lengths) + 1
        cursor: Cursor = self.cursor
        while cursor.position < cursor.size:
            opcode: u8 = quick_uint8(cursor)
            if opcode >= opcode_base:
                self.address += (opcode - opcode_base) // line_range * step
                self.line += line_base + (opcode - opcode_base) % line_range
                self._add_row()
            elif opcode == dw.DW_LNS_extended_op:
                self._run_extended(cursor)
            elif opcode == dw.DW_LNS_copy:
                self._add_row()
            elif opcode == dw.DW_LNS_advance_pc:
                self.address += quick_uleb(cursor) * step
            elif opcode == dw.DW_LNS_advance_line:
                self.line += cursor.sleb()
            elif opcode == dw.DW_LNS_set_file:
                self.file = quick_uleb(cursor)
            elif opcode == dw.DW_LNS_set_column:
                self.column = quick_uleb(cursor)
            elif opcode == dw.DW_LNS_const_add_pc:
                self.address += (255 - opcode_base) // line_range * step
            elif opcode == dw.DW_LNS_fixed_advance_pc:
                self.address += cursor.uint16()
            else:
                operands: u8 = standard_opcode_lengths[opcode - 1]
                for _ in range(operands):
                    quick_uleb(cursor)
        rows = (self.addresses, self.files, self.lines, self.columns, self.discriminators)
        return LineRows(*[vector.finish() for vector in (*rows, self.firsts, self.lasts)])

    @cython.cfunc
    def _run_extended(self, cursor: Cursor) -> cython.int:
        length: cython.Py_ssize_t = cursor.fitting(quick_uleb(cursor), 1)
        end: cython.Py_ssize_t = cursor.position + length
        opcode: u8 = quick_uint8(cursor) if length else 0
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
            self.discriminator = quick_uleb(cursor)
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


def find_line_rows(
    row_addresses: U64s, firsts: I32s, lasts: I32s, sequences: I64s, addresses: U64s
) -> Indices:
    """For each address, the last row at or before it in its sequence; -1 if there is no such."""
    result = np.full(len(addresses), -1, np.int32)
    rows: I32sOut = result
    i: cython.Py_ssize_t
    for i in range(len(addresses)):
        if sequences[i] < len(firsts):
            first: i32 = firsts[sequences[i]]
            if row_addresses[first] <= addresses[i]:
                rows[i] = _after(row_addresses, first + 1, lasts[sequences[i]], addresses[i]) - 1
    return result


def find_pieces(starts: U64s, ends: U64s, scopes: I32s, addresses: U64s) -> Indices:
    """The scope of the piece that holds each address, or -1."""
    result = np.empty(len(addresses), np.int32)
    found: I32sOut = result
    i: cython.Py_ssize_t
    for i in range(len(addresses)):
        piece: i32 = _after(starts, 0, len(starts), addresses[i]) - 1
        found[i] = scopes[piece] if piece >= 0 and addresses[i] < ends[piece] else -1
    return result


@cython.cfunc
@cython.inline
@cython.exceptval(-1, check=False)
def _after(values: U64s, low: i32, high: i32, wanted: u64) -> i32:
    """The first row from `low` up to `high` whose value is greater."""
    while low < high:
        middle: i32 = low + (high - low) // 2
        if values[middle] <= wanted:
            low = middle + 1
        else:
            high = middle
    return low


def flatten(
    starts: Addresses, ends: Addresses, scopes: I32s
) -> tuple[Addresses, Addresses, Indices]:
    """Cut nested ranges into pieces that belong to the innermost.

    Each range in turn splits the piece in which it starts. For ranges that do not nest, which
    GCC writes now and then, this gives the same answers as llvm-symbolizer.

        parent   AAAAAAAAAA
        child       BBB
        pieces   AAABBBAAAA

    Returns, in order, each piece's start, end and scope.
    """
    places, all_ranks = _ranked(np.concatenate([starts, ends]))
    ranks: I32s = all_ranks
    # By the rank of a piece's start. Where none starts, the end is 0.
    all_ends, all_scopes = np.zeros((2, len(places)), np.int32)
    piece_end: I32sOut = all_ends
    piece_scope: I32sOut = all_scopes
    marks: I32sOut = np.full(len(places) + 1, -1, np.int32)
    i: cython.Py_ssize_t
    for i in range(len(scopes)):
        start: i32 = ranks[i]
        end: i32 = ranks[len(scopes) + i]
        outer: i32 = _last_mark(marks, start)
        if outer >= 0 and start < piece_end[outer]:
            if end < piece_end[outer]:
                piece_end[end], piece_scope[end] = piece_end[outer], piece_scope[outer]
                _mark(marks, end)
            piece_end[outer] = start
        piece_end[start], piece_scope[start] = end, scopes[i]
        _mark(marks, start)
    (used,) = all_ends.nonzero()
    return places[used], places[all_ends[used]], all_scopes[used]


def _ranked(values: Addresses) -> tuple[Addresses, Indices]:
    """As `np.unique` with `return_inverse`, whose own overhead is most of a small unit's time."""
    given: U64s = values
    order: I64s = values.argsort()
    all_distinct, all_ranks = np.empty_like(values), np.empty(len(values), np.int32)
    distinct: U64sOut = all_distinct
    ranks: I32sOut = all_ranks
    count: cython.Py_ssize_t = 0
    i: cython.Py_ssize_t
    for i in range(len(order)):
        if count == 0 or given[order[i]] != distinct[count - 1]:
            distinct[count] = given[order[i]]
            count += 1
        ranks[order[i]] = count - 1
    return all_distinct[:count], all_ranks


def with_ancestors(parents: I32s, rows: I32s) -> Indices:
    """These scopes and all around them, each once and in order. -1 is no scope."""
    marked = np.zeros(len(parents), np.int32)
    is_marked: I32sOut = marked
    i: cython.Py_ssize_t
    for i in range(len(rows)):
        row: i32 = rows[i]
        while row >= 0 and not is_marked[row]:
            is_marked[row] = True
            row = parents[row]
    return marked.nonzero()[0]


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
