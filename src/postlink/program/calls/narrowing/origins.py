"""What a register may hold: a set of origins, one for each way that the value may have come."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from postlink.dwarf.types import Signature, Type


class From(IntEnum):
    UNKNOWN = 0
    #: The offset is the value. It may be the address of a function or of a global.
    NUMBER = 1
    #: The offset counts from the caller's stack pointer.
    FRAME = 2
    #: It points into an object of the `Type` in `what`.
    OBJECT = 3
    #: Whatever a `Holder` may have.
    HELD = 4
    #: Any function that a pointer of the function's `Type` in `what` may lead to.
    TYPED = 5
    #: Likewise, but only one whose address has gone where it cannot be followed.
    ESCAPED = 6
    #: One of the functions in the constant `Global` in `what`.
    TABLE = 7
    #: It points into the vtable of an object of the class in `what`; or it was loaded from there.
    VTABLE = 8
    VIRTUAL = 9


class Spread(IntEnum):
    """How far the offset of an address can be trusted."""

    EXACT = 0
    #: A loop moves it on, within the same object.
    STEPPED = 1
    #: Something unknown was added.
    INDEXED = 2


class Origin(NamedTuple):
    kind: From
    what: Any = None
    offset: int = 0
    spread: Spread = Spread.EXACT
    #: The rows that have added to it. One that does so again is in a loop.
    via: frozenset[int] = frozenset()


@dataclass(eq=False)
class Holder:
    """A parameter, a variable, or one field of all the structs of a name."""

    name: str
    #: That of the functions that it is declared to point to.
    type: Type | None = None

    @property
    def signature(self) -> Signature | None:
        return self.type.signature if self.type else None


Origins: TypeAlias = frozenset[Origin]

UNKNOWN = Origin(From.UNKNOWN)
ANYTHING: Origins = frozenset({UNKNOWN})
#: Where there were too many origins to keep. No more are added to it.
TOO_MANY: Origins = frozenset({Origin(From.UNKNOWN, offset=1)})
MOST_ORIGINS = 32


def only(kind: From, what: object = None, offset: int = 0) -> Origins:
    return frozenset({Origin(kind, what, offset)})


def exactly(value: Origins, kind: From) -> int | None:
    """The offset, if the value is one number or one place in the frame."""
    offsets = {o.offset if o.kind == kind and not o.spread else None for o in value}
    return offsets.pop() if len(offsets) == 1 else None
