# The numbers of ../flow.py, effects/steps.py and terms.py, for compiled code. A test compares them.
cdef enum:  # Flow
    PLAIN, CALL, INDIRECT_CALL, JUMP, CONDITIONAL_JUMP, INDIRECT_JUMP, RETURN, TRAP, INVALID, DATA

cdef enum:  # Op
    SET, NEARBY, ADD, SUM, DIFFERENCE, SHIFT, AND, INSERT, LOAD, LOSE
    STORE, TOUCH, REACH, COMPARE, OPAQUE, PADDING

cdef enum:  # Value
    UNKNOWN, CONSTANT, STACK, MOVING, INDEXED, SLOT, ELEMENT, SHIFTED

cdef enum:  # The fields of a Step
    OP, RESULT, LEFT, RIGHT, NUMBER

cdef enum:  # Trait
    SIZED = 1, FIXED = 2, CATCHES = 4, DESCRIBED = 8

cdef enum:  # Finding
    RETURNS = 1, INEXACT = 2, ALLOCA = 4, SWITCHES_STACK = 8, UNBALANCED = 16, UNDECODED = 32
    DISPATCHES = 64
    REDIRECTS = 128

cdef enum:  # The walk's own.
    DESTINATION = 34
    # Beside CALL or JUMP as a row's exit: control runs off the end of the function.
    FALL = 8
    RETURN_ADDRESS = 8
    MOST_DEEPENINGS = 6
    LARGEST_FRAME = 0x7FFFFFFF
    NO_SLOT = -0x7FFFFFFF
    UNREACHED = -0x7FFFFFFF
