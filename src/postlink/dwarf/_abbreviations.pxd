cimport cython

from postlink.core.cursor cimport Cursor
from postlink.core.native cimport u64


@cython.final
cdef class Budget:
    cdef object file
    cdef u64 file_size, spent

    cpdef int spend(self, u64 size) except -1


@cython.final
cdef class Abbreviations:
    cdef Cursor cursor
    cdef dict positions
    cdef Py_ssize_t indexed_to
    cdef Budget budget

    cdef int find(self, u64 code) except -1
