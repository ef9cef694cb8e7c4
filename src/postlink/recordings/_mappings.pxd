cimport cython

from postlink.core.native cimport i32, u32, u64


cdef struct Node:
    # From `start` up to the next node's, addresses are in `region`, and were loaded `bias` higher.
    u64 start, bias
    u32 region
    i32 left, right


cdef struct Span:
    # The same for the addresses from `first` to `last`, in the tree with this root.
    u64 first, last, bias
    u32 region
    i32 root


@cython.final
cdef class MappingTrees:
    cdef Node* nodes
    cdef i32 count, capacity
    # No finished tree has a node from here on, so those may still be changed.
    cdef i32 first_new
    cdef u64 seed
    cdef Span* cache

    cdef Span find(self, i32 root, u64 address, u32 pid) noexcept nogil
    cdef i32 add(self, Node node) except -2
    cdef i32 with_children(self, i32 root, i32 left, i32 right) except -2
    cdef i32 below(self, i32 root, u64 address) except -2
    cdef i32 above(self, i32 root, u64 address) except -2
    cdef i32 join(self, i32 low, i32 high) except -2
    cdef u64 priority(self, i32 node) noexcept
