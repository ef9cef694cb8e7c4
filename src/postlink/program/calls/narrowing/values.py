"""Arithmetic on origins, and what a variable's declaration adds to them."""

from collections.abc import Iterator

from postlink.arch.steps import Op, signed
from postlink.dwarf.types import Type
from postlink.program.calls.narrowing.memory import is_same
from postlink.program.calls.narrowing.origins import (
    ANYTHING,
    UNKNOWN,
    From,
    Origin,
    Origins,
    Spread,
    exactly,
    only,
)
from postlink.program.calls.narrowing.world import World

_INTO_OBJECTS = (From.FRAME, From.OBJECT, From.VTABLE)
_MOVABLE = (From.NUMBER, *_INTO_OBJECTS)
_HALF = 0xFFFF
_LARGEST_OFFSET = 0xFFFF


class Arithmetic:
    """An operand that goes into a result that is not known has escaped."""

    def __init__(self, world: World) -> None:
        self._world, self._flows, self._bits = world, world.flows, 8 * world.word
        self._mask = (1 << self._bits) - 1
        self._has_absolute_operands = world.survey.arch.has_absolute_operands

    def number(self, number: int) -> Origins:
        return only(From.NUMBER, None, number & self._mask)

    def moved(self, value: Origins, distance: int, row: int | None = None) -> Origins:
        """`row`: that of the instruction, if the result stays in a register."""
        if not distance:
            return value
        if self._has_absolute_operands and distance > _LARGEST_OFFSET:
            return self.sum(value, self.number(distance), row)
        return frozenset(self._moved(origin, distance, row) for origin in value)

    def _moved(self, origin: Origin, distance: int, row: int | None) -> Origin:
        kind, what, offset, spread, via = origin
        if kind not in _MOVABLE:
            return self._lost(origin)
        if row in via:
            return Origin(kind, what, offset, max(spread, Spread.STEPPED), via)
        offset += signed(distance, self._bits)
        if kind == From.NUMBER:
            offset &= self._mask
        return Origin(kind, what, offset, spread, via if row is None else via | {row})

    def sum(self, left: Origins, right: Origins, row: int | None) -> Origins:
        for one, other in ((left, right), (right, left)):
            if (number := exactly(other, From.NUMBER)) is not None:
                if exactly(one, From.NUMBER) is None or not self._is_base(next(iter(one))):
                    return frozenset(self._plus(origin, number, row) for origin in one)
                return frozenset(self._moved(origin, number, row) for origin in one)
        bases = [v for v in (left, right) if any(o.kind in _INTO_OBJECTS for o in v)]
        bases = bases or [v for v in (left, right) if any(map(self._is_base, v))]
        if len(bases) == 1:
            return self.indexed(bases[0])
        self._flows.escape(left | right)
        return ANYTHING

    def _plus(self, origin: Origin, number: int, row: int | None) -> Origin:
        """The number may be a table, and the origin an index."""
        table = Origin(From.NUMBER, None, number, Spread.INDEXED)
        is_counter = origin.kind == From.NUMBER and origin.spread and not self._is_base(origin)
        if (is_counter or origin.kind not in _MOVABLE) and self._is_base(table):
            self._lost(origin)
            return table
        return self._moved(origin, number, row)

    def difference(self, left: Origins, right: Origins, row: int | None) -> Origins:
        if (number := exactly(right, From.NUMBER)) is not None:
            return frozenset(self._moved(origin, -number, row) for origin in left)
        self._flows.escape(left)
        return ANYTHING

    def indexed(self, value: Origins) -> Origins:
        return frozenset(
            Origin(*origin[:3], Spread.INDEXED, origin.via)
            if origin.kind in _INTO_OBJECTS or self._is_base(origin)
            else self._lost(origin)
            for origin in value
        )

    def change_bits(self, op: int, value: Origins, position: int, number: int) -> Origins:
        if op == Op.INSERT and all(o.kind == From.NUMBER and not o.spread for o in value):
            kept = (origin.offset & ~(_HALF << position) for origin in value)
            return frozenset(Origin(From.NUMBER, None, k | number << position) for k in kept)
        self._flows.escape(value)
        if op == Op.INSERT or (bits := exactly(value, From.NUMBER)) is None:
            return ANYTHING
        if op == Op.AND:
            return self.number(bits & number)
        return self.number(bits << number if number >= 0 else bits >> -number)

    def declared(self, value: Origins, declared: Type) -> Origins:
        """The value, given that a variable of this type has it."""
        typed = self._world.of_type(declared)
        if typed.kind == From.TYPED:
            return frozenset(self._as_function(origin, typed) for origin in value)
        return frozenset(new for origin in value for new in self._iter_as_object(origin, typed))

    def _as_function(self, origin: Origin, typed: Origin) -> Origin:
        if origin.kind in (From.UNKNOWN, From.OBJECT):
            return typed
        if origin.kind != From.HELD or origin.what.type:
            # It stays as it is, but its functions are now known to be called as this type too.
            self._flows.add(self._flows.holder(From.TYPED, "", typed.what), [origin])
            return origin
        holder = self._flows.holder(origin.what, origin.what.name, typed.what)
        self._flows.add(holder, [origin])
        return Origin(From.HELD, holder)

    def _iter_as_object(self, origin: Origin, typed: Origin) -> Iterator[Origin]:
        target = typed.what
        if origin.kind == From.UNKNOWN:
            yield typed
        elif origin.kind == From.HELD and not origin.what.type:
            self._flows.convert([origin], target)
            yield typed
        elif origin.kind == From.OBJECT and not self._flows.is_view(origin, target):
            self._flows.convert([origin], target)
            yield from (origin, typed)
        elif origin.kind == From.OBJECT and not origin.spread:
            parts = self._world.layouts.objects_at(origin.what, origin.offset)
            is_known = any(is_same(t, target) and not t.is_declaration for t in parts)
            yield origin if is_known or target.is_declaration else typed
        elif origin.kind == From.NUMBER and origin.spread and not self._is_base(origin):
            yield typed
        else:
            yield origin

    def _is_base(self, origin: Origin) -> bool:
        return origin.kind == From.NUMBER and bool(self._world.variables.global_at(origin.offset))

    def _lost(self, origin: Origin) -> Origin:
        if origin.kind != From.UNKNOWN:
            self._flows.escape([origin])
        return UNKNOWN
