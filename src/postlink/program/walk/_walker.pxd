cimport cython
from postlink.program.walk._interpreter cimport Interpreter
from postlink.core.native cimport I32s, I32sOut, I64s, I64sOut, U8s, U8sOut, U64s, i64, u64
from postlink.program.walk.constants cimport MOST_REGISTERS


@cython.final
cdef class Walker:
    cdef Interpreter cpu
    cdef U64s address, operand
    cdef U8s size, flow, condition, never_returns
    # For each `Flow`.
    cdef U8s stops, is_direct, is_call
    cdef I32s outlined_at
    cdef I64s first_row

    # For each row: the row that it jumps to and the block that it starts, or -1; and its exit.
    cdef I32sOut jumps_to, block_at
    cdef U8sOut is_seed, exit_kind
    cdef I64sOut exit_depth, exit_value
    # If they are kept, the registers at each row's exit.
    cdef I64sOut exit_registers
    cdef bint keeps_registers

    # Each row's patches. For each of those: where it jumps to, that row or -1, and the depth.
    cdef I64s first_patch
    cdef U64s patch_target
    cdef I32sOut patch_row
    cdef I64sOut patch_depth

    # For each block of the current function. Two more, `at_jumps` and `at_calls`, gather the
    # states at its indirect jumps and at its calls.
    cdef I64sOut states
    cdef I32sOut block_row
    cdef U8sOut pending, deepenings
    cdef int blocks, at_jumps, at_calls, next_block

    # The registers that unreached code starts with, and those before a conditional instruction.
    cdef i64 seed[MOST_REGISTERS]
    cdef i64 skipped[MOST_REGISTERS]

    cdef int low_range, high_range
    cdef bint has_subroutines

    cdef int reserve(self, int blocks) except -1
    cdef int walk_function(self, int own_end) except -1 nogil
    cdef int mark_starts(self, int low, int high) except -1 nogil
    cdef int number_blocks(self, int low, int high) except -1 nogil
    cdef int row_at(self, u64 address) except -2 nogil
    cdef i64* state(self, int block) except NULL nogil
    cdef i64 depth_at(self, int block) except? -1 nogil
    cdef int arrive(self, int block, i64* values) except -1 nogil
    cdef int settle(self) except -1 nogil
    cdef int visit_the_unreached(self, int end) except -1 nogil
    cdef int find_seed(self, i64* seed) except -1 nogil
    cdef int gather(self, int block) except -1 nogil
    cdef int run_block(self, int block) except -1 nogil
    cdef int fall_through(self, int row) except -1 nogil
    cdef int leave(self, int row, int kind, i64 value, i64 stack) except -1 nogil
    cdef bint run_instruction(self, int row) except -1 nogil
    cdef bint run_outlined(self, int row, int level) except -1 nogil
    cdef bint call(self, int row) except -1 nogil
    cdef bint jump(self, int row) except -1 nogil
    cdef int jump_indirectly(self, int row) except -1 nogil
