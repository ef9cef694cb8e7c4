# The columns of a `Stretch`, for compiled code. Both of its arrays have rows of four words.
cdef enum:  # A taken branch. The stack pointer is that after it, and only a call has an address.
    SOURCE, TARGET, STACK_POINTER, RETURN_ADDRESS, ROW

cdef enum:  # An 8-byte load through a pointer.
    BRANCHES_BEFORE, INSTRUCTION, ADDRESS, VALUE
