cimport cython
from postlink.core.native cimport U8s, i64, u8, u16, u32, u64


@cython.final
cdef class Cursor:
    cdef U8s view
    cdef const u8* start
    cdef readonly Py_ssize_t size, position, last, origin
    cdef readonly bint big_endian
    cdef public int address_size
    cdef readonly str file, section

    cdef int reject(self, const char* cause, u64 first, u64 second) except -1 nogil
    cpdef Py_ssize_t remaining(self) noexcept nogil
    cpdef bint at_end(self) noexcept nogil
    cpdef int seek(self, u64 position) except -1 nogil
    cpdef int skip(self, u64 length) except -1 nogil
    cdef const u8* claim(self, u64 length) except NULL nogil
    cpdef u64 unsigned(self, int width) except? 0xBAD nogil
    cpdef u8 uint8(self) except? 0xBA nogil
    cpdef u16 uint16(self) except? 0xBAD nogil
    cpdef u32 uint32(self) except? 0xBAD nogil
    cpdef u64 uint64(self) except? 0xBAD nogil
    cpdef u64 address(self) except? 0xBAD nogil
    cpdef u64 uleb(self) except? 0xBAD nogil
    cdef u64 uleb_by_bytes(self) except? 0xBAD nogil
    cpdef u32 uleb32(self) except? 0xBAD nogil
    cpdef i64 sleb(self) except? 0xBAD nogil
    cpdef Py_ssize_t fitting(self, u64 count, u64 bytes_each) except -1 nogil
    cpdef bytes take(self, u64 length)
    cpdef bytes string(self)
    cpdef int skip_string(self) except -1 nogil

    # `uleb32` for the hottest loops. Written here, and not in cursor.py, so that it is inlined.
    cdef inline u32 quick_uleb32(self) except? 0xBAD nogil:
        if self.position < self.size and self.start[self.position] < 0x80:
            self.last = self.position
            self.position += 1
            return self.start[self.last]
        return self.uleb32()
