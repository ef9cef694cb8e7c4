cimport cython
from postlink.core.native cimport U8sOut, i64, u8, u64


@cython.final
cdef class OutputBuffer:
    cdef object write
    cdef U8sOut storage
    cdef u8* start
    cdef Py_ssize_t length, capacity

    cpdef int flush(self) except -1
    cdef int make_room(self, Py_ssize_t size) except -1 nogil
    cdef int put(self, const char* text, Py_ssize_t size) except -1 nogil
    cdef int put_bytes(self, bytes text) except -1
    cdef int put_spaces(self, Py_ssize_t count) except -1 nogil
    cdef int put_decimal(self, u64 value, Py_ssize_t width) except -1 nogil
    cdef int put_signed(self, i64 value, Py_ssize_t width) except -1 nogil
    cdef int put_hex(self, u64 value, bint upper, Py_ssize_t width) except -1 nogil
    cdef int put_padded(self, const char* text, Py_ssize_t size, Py_ssize_t width) except -1 nogil

    # Where the caller must put the next `size` bytes. Written here so that it is inlined.
    cdef inline u8* room(self, Py_ssize_t size) except NULL nogil:
        if size > self.capacity - self.length:
            self.make_room(size)
        self.length += size
        return self.start + self.length - size
