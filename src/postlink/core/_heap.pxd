cimport cython


@cython.final
cdef class Heap:
    cdef double[::1] keys
    cdef int[::1] items
    cdef Py_ssize_t length
    cdef double popped_key

    cdef int push(self, double key, int item) except -1
    cdef int pop(self) except -1
