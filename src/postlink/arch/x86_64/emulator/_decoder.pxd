cimport cython
from postlink.core.native cimport u8, u32
from postlink.arch.x86_64.emulator.operation cimport Operation


@cython.final
cdef class Decoder:
    cdef object arena, stubs, storage
    cdef dict numbers
    cdef Operation* operations

    cdef u32 find(self, const u8* code, int available) except? 0
    cdef int describe(self, Operation* operation, object instruction) except -1
    cdef int describe_native(self, Operation* operation, object instruction) except -1
