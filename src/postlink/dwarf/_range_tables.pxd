cimport cython

from postlink.core.cursor cimport Cursor
from postlink.core.native cimport u64
from postlink.core.vector cimport Vector


@cython.final
cdef class RangeTables:
    cdef object open_addresses, open_lists
    cdef Cursor addresses, lists
    cdef u64 addresses_base, lists_base, code_start, code_end
    cdef int version, address_size, offset_size
    # What the offsets in a list count from.
    cdef public u64 base_address

    cdef u64 address_at(self, u64 index) except? 0xBAD
    cdef u64 add_list(self, Vector starts, Vector ends, u64 place, bint is_index) except? 0xBAD
    cdef int add_pairs(self, Cursor lists, Vector starts, Vector ends) except -1
    cdef int add_entries(self, Cursor lists, Vector starts, Vector ends) except -1
    cdef int add(self, Vector starts, Vector ends, u64 start, u64 end) except -1
