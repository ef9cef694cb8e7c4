# What the decoder makes of an instruction, for the emulator to carry out.
from postlink.core.native cimport u8, u32, u64

cdef enum Kind:
    UNKNOWN  # Only the real thread can run this one.
    SYSTEM_CALL
    NOTHING
    NATIVE  # Run `stub`.
    DIVIDE  # The same, unless it would fault.
    SIGNED_DIVIDE
    SET  # slot = source
    STORE  # memory = slot
    PUSH
    POP
    POP_TO_MEMORY
    LEAVE
    PUSH_FLAGS
    POP_FLAGS
    LOAD_MXCSR
    SAVE_VECTORS  # Kept aside, in place of the area that the instruction names.
    RESTORE_VECTORS
    COPY_STRING
    FILL_STRING
    SCAN_STRING  # `repne scas`. Its `stub` compares one element.
    # Those from here on are branches.
    BRANCH_IF
    BRANCH_IF_NO_COUNT
    JUMP
    CALL
    RETURN

ctypedef void (*Stub)(void* state) noexcept nogil

# An operation does not depend on where its instruction lies.
#
# Its address is segment + base + (index << scale) + displacement. Its source is the `size` bytes
# at that address or, if `size` is 0, the address itself: so a register or a constant is just an
# address with fewer parts. Registers are given by their place in the state's list of them.
cdef struct Operation:
    u64 code[2]  # The instruction's bytes, padded with zeros.
    u64 displacement
    Stub stub
    u32 condition  # A bit for each combination of flags with which a BRANCH_IF is taken.
    u8 length, kind
    u8 segment, base, index, scale, size
    u8 slot  # The register that is written or stored, or that holds the divisor.
    u8 width  # The bytes of the result, of the divisor, or of one element of a string.
    u8 writes_memory, repeats
