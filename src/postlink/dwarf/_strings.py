"""The sections in which a unit's names are stored."""

from typing import Any

import cython
from cython.cimports.cpython.unicode import PyUnicode_DecodeUTF8
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u8, u64

from postlink.dwarf.layout import Meaning

STRING_HERE = cython.declare(u8, Meaning.STRING_HERE)
STRING_INDEX = cython.declare(u8, Meaning.STRING_INDEX)
STRING_OFFSET = cython.declare(u8, Meaning.STRING_OFFSET)
LINE_STRING_OFFSET = cython.declare(u8, Meaning.LINE_STRING_OFFSET)
SUPPLEMENT_STRING_OFFSET = cython.declare(u8, Meaning.SUPPLEMENT_STRING_OFFSET)


class Strings:
    """`base` is where the unit's part of `.debug_str_offsets` starts."""

    def __init__(self, units: Any, base: int, offset_size: int) -> None:
        self.units, self.budget = units, units.budget
        self.base, self.offset_size = base, offset_size
        self.cursors: dict[str, Cursor] = {}

    def text(self, meaning: u8, value: u64, source: Cursor) -> str:
        """The text of a value that was read from `source`."""
        if meaning == STRING_INDEX:
            offsets: Cursor = self.section("str_offsets")
            size: u64 = offsets.size
            is_inside: cython.bint = self.base < size and value < size
            offsets.seek(min(self.base + value * self.offset_size, size) if is_inside else size)
            meaning, value = STRING_OFFSET, offsets.unsigned(self.offset_size)
        if meaning == STRING_OFFSET:
            source = self.section("str")
        elif meaning == LINE_STRING_OFFSET:
            source = self.section("line_str")
        elif meaning == SUPPLEMENT_STRING_OFFSET:
            source = self.units.supplement.sections.cursor("str")
        elif meaning != STRING_HERE:
            raise source.corrupt("a name is not stored as a string")
        resume: cython.Py_ssize_t = source.position
        source.seek(value)
        source.skip_string()
        start = cython.cast(cython.p_const_char, source.start + value)
        text: str = PyUnicode_DecodeUTF8(start, source.position - 1 - value, "surrogateescape")
        source.seek(resume)
        self.budget.spend(len(text))
        return text

    def section(self, kind: str) -> Cursor:
        if kind not in self.cursors:
            self.cursors[kind] = self.units.sections.cursor(kind)
        return self.cursors[kind]
