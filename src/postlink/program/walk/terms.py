"""What the walk through a function's code is told, and what it finds."""

from enum import IntEnum, IntFlag

import numpy as np

from postlink.core.arrays import Array

KIND_BITS = 3


class Value(IntEnum):
    """What is known of a register. It is packed with a number, which lies above it."""

    UNKNOWN = 0  # The number tells apart where values came from.
    CONSTANT = 1
    STACK = 2  # At most this many bytes below the caller's stack pointer.
    MOVING = 3  # On the stack, at a distance known only at run time.
    INDEXED = 4  # This address, plus something unknown.
    SLOT = 5  # Loaded from this address.
    ELEMENT = 6  # Loaded from this address plus something unknown.
    SHIFTED = 7  # A STACK value shifted right, which is how Thumb-1 begins to align it.


def unpack(values: Array) -> tuple[Array, Array]:
    """The `Value` and the number of each."""
    return values & (1 << KIND_BITS) - 1, values >> KIND_BITS


class Trait(IntFlag):
    """What is known of a function beforehand."""

    #: A symbol or call-frame information says where it ends.
    SIZED = 1
    #: A compiler says that its frame is of fixed size: each instruction has only one depth.
    FIXED = 2
    #: It may have landing pads, which no jump leads to.
    CATCHES = 4
    #: A compiler's table has it, so a call at its very end does not return.
    DESCRIBED = 8


class Finding(IntFlag):
    RETURNS = 1
    #: Paths met with different depths, and the larger was kept.
    INEXACT = 2
    ALLOCA = 4
    #: The stack pointer is set to something unknown.
    SWITCHES_STACK = 8
    #: It returns with more on the stack than it found.
    UNBALANCED = 16
    UNDECODED = 32
    #: It has an indirect jump that may stay within it.
    DISPATCHES = 64
    #: It overwrites a return address, as a thunk does.
    REDIRECTS = 128


#: An exit is `Flow.CALL` or `Flow.JUMP`. This bit is set where control runs off the end.
FALL = 8

#: A call, or a jump out of a function. `depth` is how much of the caller's frame stays in use.
#: `value` and `number` are what is known of the target; a register may have held it.
#: `may_call` marks a jump that a return address may have been put in place for.
#: `address` is that of the instruction. `callee` is the function at a constant target, or -1; only
#: the survey keeps it up to date.
EXIT = np.dtype(
    [
        ("function", np.int32),
        ("is_jump", bool),
        ("falls", bool),
        ("in_register", bool),
        ("may_call", bool),
        ("value", np.uint8),
        ("callee", np.int32),
        ("depth", np.int64),
        ("number", np.uint64),
        ("address", np.uint64),
    ],
    align=True,
)
#: An address that a function forms, or a slot that it loads; or a half of an address.
REFERENCE = np.dtype(
    [("function", np.int32), ("value", np.uint8), ("number", np.uint64)], align=True
)
#: Such a half has one of these for its `value`.
LOW_HALF, HIGH_HALF = len(Value), len(Value) + 1
