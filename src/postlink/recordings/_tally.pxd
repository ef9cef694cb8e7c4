cimport cython
from postlink.core.native cimport GOLDEN_RATIO, u32, u64


cdef enum:
    MOST_PENDING = 256
    # A row has three words of key, and then its count.
    ROW = 4, COUNT = 3


@cython.final
cdef class Tally:
    cdef object table, index
    cdef u64* words
    cdef u32* slots
    cdef u64 mask, last_row
    cdef u64 pending_rows[MOST_PENDING]
    cdef u64 pending_counts[MOST_PENDING]
    cdef Py_ssize_t pending

    cdef int grow(self) except -1
    cdef void settle(self) noexcept nogil
    cdef u64 new_row(self, u64 slot, u64 a, u64 b, u64 c) except 0 nogil

    # These two are written here, and not in _tally.py, so that they are inlined into the loops.
    cdef inline u64 find_row(self, u64 a, u64 b, u64 c) except 0 nogil:
        # The number of a key's row, which is made if there is none.
        cdef u64 slot = mixed(a, b, c) >> 32 & self.mask
        cdef u64* row
        while self.slots[slot]:
            row = self.words + ROW * <u64>self.slots[slot]
            if (row[0] ^ a) | (row[1] ^ b) | (row[2] ^ c) == 0:
                return self.slots[slot]
            slot = slot + 1 & self.mask
        return self.new_row(slot, a, b, c)

    cdef inline int add(self, u64 a, u64 b, u64 c, u64 count) except -1 nogil:
        # Searches overlap better when no store to a row comes between them.
        cdef u64 row = self.find_row(a, b, c)
        self.pending_rows[self.pending], self.pending_counts[self.pending] = row, count
        self.pending += 1
        if self.pending == MOST_PENDING:
            self.settle()
        return 0


cdef inline u64 mixed(u64 a, u64 b, u64 c) noexcept nogil:
    # Odd numbers with well-mixed bits, one for each word.
    return a * GOLDEN_RATIO + b * 0xC2B2AE3D27D4EB4FULL + c * 0xD6E8FEB86659FD93ULL
