cimport cython
from postlink.core.native cimport i32, u32, u64


cdef struct Span:
    # The addresses from `first` to `last` are in `region`, and were loaded `bias` higher.
    u64 first, last, bias
    u32 region
    # In a mapping, the next older one. In a cached answer, the list that it is for.
    i32 link


@cython.final
cdef class MappingLists:
    cdef Span* mappings
    cdef i32 count, capacity
    cdef Span* cache

    cdef bint is_in_force(self, i32 head, Span wanted) noexcept
    cdef Span find(self, i32 head, u64 address, u32 pid) noexcept
