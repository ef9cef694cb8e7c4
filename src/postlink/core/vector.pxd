cimport cython
from postlink.core.native cimport u8, u16, u32, u64


@cython.final
cdef class Vector:
    cdef object storage
    cdef u8* items
    cdef int width
    cdef Py_ssize_t capacity
    cdef readonly Py_ssize_t length

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil

    # Written here, and not in vector.py, so that it is inlined into the decoders' loops.
    cdef inline int push(self, u64 value) except -1 nogil:
        if self.length == self.capacity:
            self.reserve(2 * self.capacity)
        if self.width == 4:
            (<u32*>self.items)[self.length] = <u32>value
        elif self.width == 8:
            (<u64*>self.items)[self.length] = value
        elif self.width == 1:
            self.items[self.length] = <u8>value
        else:
            (<u16*>self.items)[self.length] = <u16>value
        self.length += 1
        return 0
