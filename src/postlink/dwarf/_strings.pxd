cimport cython

from postlink.core.cursor cimport Cursor
from postlink.core.native cimport u8, u64
from postlink.dwarf._abbreviations cimport Budget


@cython.final
cdef class Strings:
    cdef object units
    cdef Budget budget
    cdef dict cursors
    cdef u64 base
    cdef int offset_size

    cpdef str text(self, u8 meaning, u64 value, Cursor source)
    cdef Cursor section(self, str kind)
