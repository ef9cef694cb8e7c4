cimport cython

from postlink.core.native cimport u64
from postlink.core.output_buffer cimport OutputBuffer


@cython.final
cdef class Printer:
    cdef OutputBuffer out
    cdef bint json, indent_json, is_empty
    cdef int depth
    # One bit for each open scope, the innermost lowest. The nesting is fixed, and far below 64.
    cdef u64 lists, wrapped

    cpdef int begin_object(self, bytes key) except -1
    cpdef int begin_list(self, bytes key) except -1
    cpdef int end(self) except -1
    cpdef int verbatim(self, bytes key, bytes value) except -1
    cpdef int plain_text(self, bytes key, bytes text) except -1
    cpdef int number(self, bytes key, u64 value) except -1
    cpdef int hex(self, bytes key, u64 value) except -1
    cpdef int flag(self, bytes key, bint value) except -1
    cdef int begin_templated_item(self) except -1
    cdef int put_hex(self, u64 value) except -1
    cdef int _begin(self, bytes key, bint is_list) except -1
    cdef int _open(self, bint is_list, bint is_wrapped) except -1
    cdef int _key(self, bytes key) except -1
    cdef int _start_line(self, bytes key, bytes after) except -1
    cdef int _end_value(self) except -1
    cdef int _break_json_line(self) except -1
