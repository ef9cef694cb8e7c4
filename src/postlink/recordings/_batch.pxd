cimport cython
from postlink.core.native cimport u8, u32, u64
from postlink.core.vector cimport Vector


@cython.final
cdef class BatchBuilder:
    cdef Vector pid, time, ip, weight, flags, branch_count, access_count
    cdef Vector source, target, access_ip, access_address
    cdef Py_ssize_t first_branch, first_access

    cdef int add_access(self, u64 ip, u64 address) except -1
    cdef int end_sample(self, u32 pid, u64 time, u64 ip, u64 weight, u8 flags) except -1
