"""The tables that say how a unit's entries are laid out."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u8, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf._abbreviations import Abbreviation
from cython.cimports.postlink.dwarf.quick import quick_uint8, quick_uleb

from postlink.core import limits
from postlink.dwarf import layout
from postlink.dwarf.layout import Storage, Tag

IMPLICIT_CONST = cython.declare(u64, layout.FORM_IMPLICIT_CONST)
# An attribute may take no room in an entry, so without a bound one byte could cost any time.
MOST_ATTRIBUTES = cython.declare(cython.int, 256)
DW_TAG_subprogram = cython.declare(u64, Tag.SUBPROGRAM)
DW_TAG_inlined_subroutine = cython.declare(u64, Tag.INLINED_SUBROUTINE)

OFFSET = cython.declare(u8, Storage.OFFSET)
ADDRESS = cython.declare(u8, Storage.ADDRESS)
STANDARD_FORMS = cython.declare(u64, layout.STANDARD_FORMS)
FORM_STORAGE = cython.declare(u8[64])
FORM_STORAGE[:] = layout.FORM_STORAGE
FORM_STORAGE[layout.FORM_REF_ADDR] = Storage.UNKNOWN  # Its size depends on the unit's version.


class Budget:
    """Tables are found by offset, so a small file could have one decoded again without end."""

    def __init__(self, file: str, file_size: int) -> None:
        self.file, self.file_size = file, max(file_size, 1)
        self.spent = 0

    def spend(self, size: u64) -> cython.int:
        """Count `size` more bytes as decoded."""
        passes: u64 = self.spent // self.file_size
        self.spent += size
        if self.spent // self.file_size > passes:
            what = "the overlap of its DWARF tables"
            limits.DWARF_PASSES.check(self.spent // self.file_size, what, str(self.file))
        return 0


class Abbreviations:
    """One table of entry layouts, indexed only as far as it is used."""

    def __init__(self, cursor: Cursor, budget: Budget, address_size: int, offset_size: int) -> None:
        self.cursor = cursor
        self.budget = budget
        self.address_size, self.offset_size = address_size, offset_size
        self.indexed_to = cursor.position
        self.storage = Vector(np.uint8)
        self.in_order = 0
        self.rows: dict[int, int] = {}

    def find(self, code: u64) -> cython.pointer[Abbreviation]:
        """Null if there is none. What it points to lasts until the next search."""
        while code > self.in_order:
            if self.rows and code in self.rows:
                return self.at(self.rows[code])  # type: ignore[attr-defined]
            if not self.index_next():
                return cython.NULL
        return self.at(code - 1)  # type: ignore[attr-defined]

    def index_next(self) -> cython.int:
        """False at the end of the table. Of two with one code, the first holds."""
        self.cursor.seek(self.indexed_to)
        code: u64 = 0 if self.cursor.at_end() else self.cursor.uleb()
        if code == 0:
            return False
        abbreviation: Abbreviation = self.read()
        self.budget.spend(self.cursor.position - self.indexed_to)
        self.indexed_to = self.cursor.position
        row: u64 = self.storage.length // cython.sizeof(Abbreviation)
        if self.storage.length + cython.sizeof(Abbreviation) > self.storage.capacity:
            self.storage.reserve(4 * self.storage.capacity)
        self.storage.length += cython.sizeof(Abbreviation)
        self.at(row)[0] = abbreviation  # type: ignore[attr-defined]
        if row == self.in_order == code - 1:
            self.in_order = code
        else:
            self.rows.setdefault(code, row)
        return True

    def read(self) -> Abbreviation:
        cursor: Cursor = self.cursor
        found: Abbreviation = Abbreviation(cursor.position, 0, True, False, False)
        tag: u64 = quick_uleb(cursor)
        found.has_children = quick_uint8(cursor) != 0
        found.is_scopeless = tag not in (0, DW_TAG_subprogram, DW_TAG_inlined_subroutine)
        for _ in range(MOST_ATTRIBUTES):
            attribute: u64 = quick_uleb(cursor)
            form: u64 = quick_uleb(cursor)
            storage: u8 = FORM_STORAGE[form if form < STANDARD_FORMS else 0]
            if form == IMPLICIT_CONST:
                cursor.sleb()
            elif attribute == 0 and form == 0:
                return found
            elif storage <= 8:
                found.size += storage
            elif storage in (OFFSET, ADDRESS):
                found.size += self.offset_size if storage == OFFSET else self.address_size
            else:
                found.has_fixed_size = False
        raise cursor.corrupt(f"an abbreviation has over {MOST_ATTRIBUTES} attributes")
