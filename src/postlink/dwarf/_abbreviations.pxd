cimport cython

from postlink.core.cursor cimport Cursor
from postlink.core.native cimport u8, u16, u64
from postlink.core.vector cimport Vector


@cython.final
cdef class Budget:
    cdef object file
    cdef u64 file_size, spent

    cpdef int spend(self, u64 size) except -1


cdef struct Abbreviation:
    # Of its tag, in the section.
    Py_ssize_t position
    # The bytes of an entry's values, if `has_fixed_size`.
    u16 size
    u8 has_fixed_size
    u8 has_children
    # Whether its entries are neither functions nor inlined calls, nor end a list of children.
    u8 is_scopeless


@cython.final
cdef class Abbreviations:
    cdef Cursor cursor
    cdef Budget budget
    cdef int address_size, offset_size
    cdef Py_ssize_t indexed_to
    cdef Vector storage
    # The codes from 1 to `in_order` are the first rows. Any other's row is in `rows`.
    cdef u64 in_order
    cdef dict rows

    cdef Abbreviation* find(self, u64 code) except? NULL
    cdef int index_next(self) except -1
    cdef Abbreviation read(self) except *

    cdef inline Abbreviation* at(self, u64 row) noexcept:
        return <Abbreviation*>self.storage.items + row
