cimport cython

from postlink.core.native cimport u64
from postlink.core.output_buffer cimport OutputBuffer


cdef enum:
    # Text is copied this many bytes at a time, which the C compiler does without a call.
    STRIDE = 32


@cython.final
cdef class Printer:
    cdef readonly OutputBuffer out
    cdef bint json, indent_json
    # Whether the innermost scope has no item yet.
    cdef public bint is_empty
    cdef int depth
    # One bit for each open scope, the innermost lowest. The nesting is fixed, and far below 64.
    cdef u64 lists, wrapped

    cpdef int begin_object(self, const char* key) except -1 nogil
    cpdef int begin_list(self, const char* key) except -1 nogil
    cpdef int end(self) except -1 nogil
    cpdef int verbatim(self, const char* key, bytes value) except -1
    cpdef int plain_text(self, const char* key, bytes text) except -1
    cpdef int number(self, const char* key, u64 value) except -1 nogil
    cpdef int hex(self, const char* key, u64 value) except -1 nogil
    cpdef int flag(self, const char* key, bint value) except -1
    cdef int string(self, const char* key, const char* value) except -1 nogil
    cdef int _begin(self, const char* key, bint is_list) except -1 nogil
    cdef int _open(self, bint is_list, bint is_wrapped) except -1 nogil
    cdef int _key(self, const char* key) except -1 nogil
    cdef int _start_line(self, const char* key, const char* after) except -1 nogil
    cdef int _end_value(self) except -1 nogil
    cdef int _break_json_line(self) except -1 nogil
