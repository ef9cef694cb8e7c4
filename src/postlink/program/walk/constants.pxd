# The numbers of arch/flow.py, arch/steps.py and terms.py, for compiled code. A test compares them.
# (A `cpdef enum` would state them once, but type checkers cannot see it and it is no IntFlag.)
cdef enum:  # Flow
    PLAIN, CALL, INDIRECT_CALL, JUMP, CONDITIONAL_JUMP, INDIRECT_JUMP, RETURN, TRAP, INVALID, DATA

cdef enum:  # Op
    SET, NEARBY, ADD, SUM, DIFFERENCE, SHIFT, AND, INSERT, LOAD, LOSE
    STORE, TOUCH, REACH, COMPARE, OPAQUE, PADDING
    WRITE, PUT, GET, CHOOSE

cdef enum:  # Value
    UNKNOWN, CONSTANT, STACK, MOVING, INDEXED, SLOT, ELEMENT, SHIFTED

cdef enum:  # The fields of a Step
    OP, RESULT, LEFT, RIGHT, NUMBER, STEP_FIELDS

cdef enum:  # Trait
    SIZED = 1, FIXED = 2, CATCHES = 4, DESCRIBED = 8

cdef enum:  # Finding
    RETURNS = 1, INEXACT = 2, ALLOCA = 4, SWITCHES_STACK = 8, UNBALANCED = 16, UNDECODED = 32
    DISPATCHES = 64
    REDIRECTS = 128

cdef enum:  # The walk's own.
    DESTINATION = 34, MOST_REGISTERS = 40
    KIND_BITS = 3
    # A SHIFTED value's number is the depth, and below it the count of the shift.
    SHIFT_BITS = 6, SHIFT_MASK = 63
    LARGEST_OFFSET = 0xFFFF
    # In instructions.
    LONGEST_PADDING = 16, LONGEST_PROBE_LOOP = 4, LONGEST_OUTLINED = 4096
    DEEPEST_OUTLINING = 2
    # Beside CALL or JUMP as a row's exit: control runs off the end of the function.
    FALL = 8
    # A packed UNKNOWN value, told by its number.
    RETURN_ADDRESS = 8
    MOST_DEEPENINGS = 6
    LARGEST_FRAME = 0x7FFFFFFF
    NO_SLOT = -0x7FFFFFFF
    UNREACHED = -0x7FFFFFFF
