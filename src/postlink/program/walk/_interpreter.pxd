cimport cython
from postlink.core.native cimport GOLDEN_RATIO, I64s, U8s, U32s, U64s, i64, u64
from postlink.core.vector cimport Vector
from postlink.program.walk.constants cimport ELEMENT, INDEXED, KIND_BITS, MOST_REGISTERS, UNKNOWN


@cython.final
cdef class Interpreter:
    # The code, and the steps of each shape of instruction.
    cdef U8s flow, padding
    cdef U64s operand
    cdef U32s shape
    cdef I64s first_step, steps

    cdef int count, state_bytes, sp, link
    cdef u64 frame_registers, kept_by_calls, lowest_address
    cdef i64 word, pushed_by_call, red_zone
    cdef bint absolute
    cdef U64s bounds
    cdef readonly Vector references

    # Of the current function.
    cdef int function, traits, findings
    cdef i64 deepest, around_stack
    # Where it keeps its return address, and its caller's stack pointer.
    cdef i64 link_slot, base_slot
    # Where the last call to a subroutine of its own put the return address.
    cdef i64 subroutine_slot
    cdef bint below_stack

    # Of the current place in it.
    cdef i64 now[MOST_REGISTERS]
    cdef i64 stored_slot, stored_value, compared

    cdef void enter(self, int function, int traits) noexcept nogil
    cdef i64 depth(self) noexcept nogil
    cdef void pop(self, i64 size) noexcept nogil
    cdef void forget(self, int row, bint keeps_convention) noexcept nogil
    cdef bint merge(self, i64* known, i64* values, i64 place) noexcept nogil
    cdef bint loads_stack_pointer(self, int row) except -1 nogil
    cdef int run(self, int row) except -1 nogil
    cdef int run_step(self, int row, const i64* step) except -1 nogil
    cdef int assign(self, int row, const i64* step, i64 value) except -1 nogil
    cdef int set_stack_pointer(self, i64 value, int source) except -1 nogil
    cdef int observe(self, int row, const i64* step) except -1 nogil
    cdef int refer_to(self, i64 value) except -1 nogil
    cdef void touch(self, i64 depth) noexcept nogil
    cdef void reach(self, i64 value) noexcept nogil
    cdef bint is_foreign(self, i64 value) noexcept nogil
    cdef i64 constant(self, u64 number) noexcept nogil
    cdef i64 moved(self, i64 value, i64 distance) noexcept nogil
    cdef i64 load(self, i64 address, bint is_return) noexcept nogil
    cdef i64 combine(self, i64 left, i64 right, i64 sign, i64 unknown) noexcept nogil
    cdef i64 change_bits(self, const i64* step, i64 unknown) noexcept nogil


cdef inline i64 pack(u64 kind, u64 number) noexcept nogil:
    return <i64>(number << KIND_BITS | kind)

cdef inline int kind_of(i64 value) noexcept nogil:
    return value & (1 << KIND_BITS) - 1

cdef inline i64 number_of(i64 value) noexcept nogil:
    return value >> KIND_BITS

cdef inline i64 deeper(i64 stack, i64 size) noexcept nogil:
    return stack + pack(0, size)

cdef inline bint uses_table(i64 value) noexcept nogil:
    return kind_of(value) == INDEXED or kind_of(value) == ELEMENT

# An unknown value, which equals another only if both arose in the same way.
cdef inline i64 fresh(u64 place, u64 detail) noexcept nogil:
    cdef u64 mixed = (place * GOLDEN_RATIO + detail + 77) * GOLDEN_RATIO
    return pack(UNKNOWN, mixed ^ mixed >> 29)
