"""The tables that say how a unit's entries are laid out."""

import cython
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u64

from postlink.core import limits
from postlink.dwarf import layout

IMPLICIT_CONST = cython.declare(u64, layout.FORM_IMPLICIT_CONST)
# An attribute may take no room in an entry, so without a bound one byte could cost any time.
MOST_ATTRIBUTES = cython.declare(cython.int, 256)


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

    def __init__(self, cursor: Cursor, budget: Budget) -> None:
        self.cursor = cursor
        self.budget = budget
        self.positions: dict[int, int] = {}
        self.indexed_to = cursor.position

    def find(self, code: u64) -> cython.int:
        """Put the cursor on the tag of this abbreviation, if there is one."""
        cursor: Cursor = self.cursor
        while (position := self.positions.get(code)) is None:
            cursor.seek(self.indexed_to)
            found: u64 = 0 if cursor.at_end() else cursor.uleb()
            if found == 0:
                return False
            self.positions.setdefault(found, cursor.position)
            cursor.uleb()
            cursor.skip(1)
            for _ in range(MOST_ATTRIBUTES):
                attribute: u64 = cursor.uleb()
                form: u64 = cursor.uleb()
                if form == IMPLICIT_CONST:
                    cursor.sleb()
                elif attribute == 0 and form == 0:
                    break
            else:
                self.positions.clear()
                raise cursor.corrupt(f"an abbreviation has over {MOST_ATTRIBUTES} attributes")
            self.budget.spend(cursor.position - self.indexed_to)
            self.indexed_to = cursor.position
        cursor.seek(position)
        return True
