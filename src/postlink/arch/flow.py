"""Where control goes after an instruction."""

from enum import IntEnum


class Flow(IntEnum):
    PLAIN = 0
    CALL = 1
    INDIRECT_CALL = 2
    JUMP = 3
    CONDITIONAL_JUMP = 4
    INDIRECT_JUMP = 5
    RETURN = 6
    #: Raises an exception on purpose: `ud2`, `int3`, `brk`, `udf`.
    TRAP = 7
    #: No instruction. On x86 the row is one byte long.
    INVALID = 8
    #: Constants among Arm code, which a `$d` symbol marks.
    DATA = 9
