"""The steps that instructions are translated to."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

# After a machine's own registers: two for temporary values, and where an indirect branch goes.
TEMPORARY, SPARE, DESTINATION = 32, 33, 34
#: The number of an `Op.NEARBY` whose value is no address yet, though it may happen to equal one.
HIGH_HALF = 1


class Op(IntEnum):
    """The order counts: those up to LOSE give their result a value, and no others do at once."""

    SET = 0  # result = number
    NEARBY = 1  # result = the value that `Effect.nearby` describes
    ADD = 2  # result = left + number
    SUM = 3  # result = left + right
    DIFFERENCE = 4  # result = left - right
    SHIFT = 5  # result = left << number, or to the right if the number is negative
    AND = 6  # result = left & number
    INSERT = 7  # result = left, with the 16 bits from bit `right` replaced by number
    LOAD = 8  # result = the pointer at left + number
    LOSE = 9  # result = something unknown
    STORE = 10  # the pointer at left + number = right
    TOUCH = 11  # memory at left + number is used
    REACH = 12  # memory somewhere around left + number may be used
    COMPARE = 13  # the stack pointer is compared with left
    OPAQUE = 14  # the instruction is not understood
    PADDING = 15
    # The walk passes over the rest. They detail a TOUCH or a LOSE for those who follow pointers.
    WRITE = 16  # `right` bytes at left + number = something unknown. Needed from a word's size up.
    PUT = 17  # as STORE
    GET = 18  # as LOAD, but the result is set when the instruction ends
    CHOOSE = 19  # result = left or right, likewise


class Step(NamedTuple):
    op: Op
    result: int = TEMPORARY
    left: int = TEMPORARY
    right: int = TEMPORARY
    number: int = 0


class Nearby(NamedTuple):
    """The instruction's address, rounded down and moved; with a width, the constant there."""

    offset: int = 0
    alignment: int = 1
    width: int = 0


class Registers(NamedTuple):
    """A machine's registers and its calling convention."""

    total: int
    stack: int
    #: This and `kept_by_calls` have a bit for each register.
    frame: int
    #: Holds the return address on entry. None if a call pushes that.
    link: int | None
    kept_by_calls: int
    red_zone: int = 0
    #: Those that hold a call's first integers and pointers, in order.
    arguments: tuple[int, ...] = ()
    #: Those that hold its result.
    results: tuple[int, ...] = (0, 1)
    #: The registers in the order that DWARF numbers them, if that is another.
    in_dwarf_order: tuple[int, ...] = ()


@dataclass(slots=True)
class Effect:
    steps: list[Step] = field(default_factory=list)
    nearby: Nearby | None = None
    #: Where an address is built in two instructions, the bits that this one may supply.
    low_half: int = -1
    high_half: int = -1
    uses_floating_point: bool = False
    #: Only its size and flow are known.
    is_unsupported: bool = False

    def add(
        self,
        op: Op,
        result: int = TEMPORARY,
        left: int = TEMPORARY,
        right: int = TEMPORARY,
        number: int = 0,
    ) -> None:
        self.steps.append(Step(op, result, left, right, signed(number, 64)))

    def move(self, result: int, source: int, offset: int = 0) -> None:
        self.add(Op.ADD, result, source, number=offset)

    def lose(self, *registers: int) -> None:
        self.steps += [Step(Op.LOSE, register) for register in registers]


def signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def register_set(*registers: int) -> int:
    return sum(1 << register for register in registers)
