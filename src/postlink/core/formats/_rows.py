"""Joins the cells of a table into lines of text."""

from collections.abc import Sequence

import cython
from cython.cimports.postlink.core.native import I32s, I64s, U8s, U64s
from cython.cimports.postlink.core.output_buffer import OutputBuffer

from postlink.core.arrays import Array, Mask


@cython.cclass
class Cells:
    """One column. Each cell is `prefix` and then the value, or `missing`."""

    prefix: bytes
    missing: bytes

    @cython.cfunc
    @cython.exceptval(-1)
    def put(self, out: OutputBuffer, row: cython.Py_ssize_t) -> cython.int:
        raise NotImplementedError


@cython.final
@cython.cclass
class Texts(Cells):
    """Indices into texts that are already escaped and padded; -1 is missing."""

    codes: I32s
    texts: list[bytes]

    def __init__(self, prefix: bytes, missing: bytes, codes: Array, texts: list[bytes]) -> None:
        self.prefix, self.missing, self.codes, self.texts = prefix, missing, codes, texts

    @cython.cfunc
    @cython.exceptval(-1)
    def put(self, out: OutputBuffer, row: cython.Py_ssize_t) -> cython.int:
        code: cython.int = self.codes[row]
        return out.put_bytes(self.missing if code < 0 else self.texts[code])


@cython.final
@cython.cclass
class Numbers(Cells):
    """`uint64` values in decimal or hex, or `int64` values in decimal."""

    unsigned: U64s
    signed: I64s
    present: U8s
    is_signed: cython.bint
    is_hex: cython.bint
    width: cython.Py_ssize_t

    def __init__(
        self, prefix: bytes, missing: bytes, values: Array, present: Mask, is_hex: bool, width: int
    ) -> None:
        self.prefix, self.missing, self.is_hex, self.width = prefix, missing, is_hex, width
        self.is_signed = values.dtype.kind == "i"
        self.unsigned = values.view("uint64")
        self.signed = values.view("int64")
        self.present = present.view("uint8")

    @cython.cfunc
    @cython.exceptval(-1)
    def put(self, out: OutputBuffer, row: cython.Py_ssize_t) -> cython.int:
        if not self.present[row]:
            return out.put_bytes(self.missing)
        if self.is_hex:
            return out.put_hex(self.unsigned[row], False, self.width)
        if self.is_signed:
            return out.put_signed(self.signed[row], self.width)
        return out.put_decimal(self.unsigned[row], self.width)


def write_rows(
    out: OutputBuffer, columns: Sequence[Cells], rows: cython.Py_ssize_t, line_end: bytes
) -> None:
    all_cells: list[Cells] = list(columns)
    cells: Cells
    row: cython.Py_ssize_t
    for row in range(rows):
        for cells in all_cells:
            out.put_bytes(cells.prefix)
            cells.put(out, row)
        out.put_bytes(line_end)
    out.flush()
