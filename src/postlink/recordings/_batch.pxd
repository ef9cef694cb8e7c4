cimport cython
from postlink.core.native cimport u8, u32, u64
from postlink.core.vector cimport Vector

cdef enum:
    BRANCH_ENTRY = 24  # The bytes of one in perf.data: from, to, flags.


@cython.final
cdef class BatchBuilder:
    cdef Vector pid, time, ip, weight, flags, branch_count, access_count, frame_count
    cdef Vector source, target, access_ip, access_address, frame
    cdef Py_ssize_t branches, first_branch, first_access, first_frame

    cdef int reserve_branches(self, Py_ssize_t count) except -1 nogil
    cdef int add_access(self, u64 ip, u64 address) except -1
    cdef int end_sample(self, u32 pid, u64 time, u64 ip, u64 weight, u8 flags) except -1

    # Only after `reserve_branches`. Written here so that it is inlined into the decoders' loops.
    cdef inline void set_branch(self, Py_ssize_t row, u64 source, u64 target) noexcept:
        (<u64*>self.source.items)[row] = source
        (<u64*>self.target.items)[row] = target


cdef inline u64 load64(const u8* field) noexcept nogil:
    # Little-endian on any host. Compilers make it one load.
    return (
        <u64>field[0] | <u64>field[1] << 8 | <u64>field[2] << 16 | <u64>field[3] << 24
        | <u64>field[4] << 32 | <u64>field[5] << 40 | <u64>field[6] << 48 | <u64>field[7] << 56
    )
