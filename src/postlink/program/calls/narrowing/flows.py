"""Where the addresses of functions go in the whole program.

A value flows into holders. If it goes anywhere else it escapes: a function that has escaped may
be in any holder of its type. Where the address of an object escapes, code that cannot be followed
may read and write it, so its holders are opened: they may have any function of their type, and
what they have escapes.
"""

from collections import defaultdict
from collections.abc import Iterable

from postlink.dwarf.types import Type, TypeKind
from postlink.dwarf.variables import Variables
from postlink.program.calls.narrowing.memory import Field, Layouts, is_same
from postlink.program.calls.narrowing.origins import UNKNOWN, From, Holder, Origin, Spread

_OBJECTS = (From.OBJECT, From.NUMBER)


class Flows:
    def __init__(self, variables: Variables, layouts: Layouts, word: int) -> None:
        self._variables, self._layouts, self._word = variables, layouts, word
        self.escaped = Holder("")
        self.contents: dict[Holder, set[Origin]] = defaultdict(set)
        self._holders: dict[object, Holder] = {}
        self._followers: dict[Holder, set[Holder]] = defaultdict(set)
        #: The holders that stand for a conversion to a pointer to this type.
        self._conversions: dict[Holder, Type] = {}
        self._pending: list[tuple[Holder, Origin]] = []
        self._opened: set[object] = set()

    def holder(self, key: object, name: str = "", called: Type | None = None) -> Holder:
        full_key = (key, called and called.signature)
        if full_key not in self._holders:
            self._holders[full_key] = Holder(name, called)
        return self._holders[full_key]

    def of_field(self, field: Field, variable: str = "") -> Holder:
        """For a pointer to a function, in a struct or else in the global of this name."""
        name = field.name or variable
        holder = self.holder(name, name.lstrip("."), field.type.target)
        if holder not in self.contents:
            self.add(holder, [Origin(From.ESCAPED, holder.type)])
        if field.is_shared or not name:
            self.open(holder)
        return holder

    def add(self, holder: Holder, value: Iterable[Origin]) -> None:
        contents = self.contents[holder]
        for origin in value:
            if origin.kind == From.HELD:
                if holder not in (followers := self._followers[origin.what]):
                    followers.add(holder)
                    self.add(holder, list(self.contents[origin.what]))
                continue
            if origin.kind in (From.UNKNOWN, From.FRAME, From.VTABLE):
                origin = Origin(From.TYPED, holder.type) if holder.type else UNKNOWN
            elif origin.via:
                origin = Origin(*origin[:-1])
            if origin not in contents:
                contents.add(origin)
                self._pending.append((holder, origin))

    def escape(self, value: Iterable[Origin]) -> None:
        self.add(self.escaped, value)

    def open(self, holder: Holder) -> None:
        if holder not in self._opened:
            self._opened.add(holder)
            self.add(holder, [UNKNOWN])
            self.escape([Origin(From.HELD, holder)])

    def store(self, field: Field | None, value: Iterable[Origin], variable: str = "") -> None:
        if field and field.type.is_function_pointer:
            self.add(self.of_field(field, variable), value)
        elif field and field.type.kind is TypeKind.POINTER:
            self.convert(value, field.type.target)
        else:
            self.escape(value)

    def convert(self, value: Iterable[Origin], target: Type) -> None:
        """The value becomes a pointer to this type."""
        holder = self.holder(target)
        self._conversions[holder] = target
        self.add(holder, value)

    def settle(self) -> None:
        while self._pending:
            holder, origin = self._pending.pop()
            for follower in list(self._followers[holder]):
                self.add(follower, [origin])
            if holder is self.escaped and origin.kind in _OBJECTS:
                self._expose(origin)
            elif holder in self._conversions:
                self._check_conversion(origin, self._conversions[holder])

    def is_view(self, origin: Origin, target: Type) -> bool:
        """Whether an object has a part of this type at the offset, or is a part of one."""
        whole, offset = origin.what, origin.offset
        if origin.spread and is_same(whole, target):
            return True
        inner = self._layouts.objects_at(whole, offset)
        outer = self._layouts.objects_at(target, -offset)
        return any(is_same(t, target) for t in inner) or any(is_same(t, whole) for t in outer)

    def _as_object(self, origin: Origin) -> tuple[Origin, str] | None:
        if origin.kind == From.OBJECT:
            return origin, ""
        if origin.kind == From.NUMBER and (found := self._variables.global_at(origin.offset)):
            offset = origin.offset - found.address
            return Origin(From.OBJECT, found.type, offset, origin.spread), found.name
        return None

    def _check_conversion(self, origin: Origin, target: Type) -> None:
        if not (found := self._as_object(origin)) or not (
            found[0].what.is_record or found[0].what.kind is TypeKind.ARRAY
        ):
            self.escape([origin])
        elif not self.is_view(found[0], target):
            self.escape([origin, Origin(From.OBJECT, target)])
            self._overlay(found[0], target)
        elif not target.is_record:
            self.escape([origin])  # What is stored through it has no field to go by.

    def _overlay(self, origin: Origin, target: Type) -> None:
        """After a cast, or where a compiler has merged two functions, two fields are one place."""
        if not (target.is_record and self._layouts.anywhere(target)):
            return
        for offset in range(0, min(target.size, origin.what.size - origin.offset), self._word):
            fields = self._layouts.at(target, offset)
            fields = fields + self._layouts.at(origin.what, origin.offset + offset)
            holders = [self.of_field(f) for f in fields if f and f.type.is_function_pointer]
            for holder in holders:
                self.add(holder, [Origin(From.HELD, other) for other in holders])

    def _expose(self, origin: Origin) -> None:
        if not (found := self._as_object(origin)):
            return
        (_, whole, offset, spread, _), variable = found
        is_whole = spread != Spread.EXACT or not 0 < offset < whole.size
        pending = [
            (t, variable)
            for t in ([whole] if is_whole else self._layouts.objects_at(whole, offset))
        ]
        for field in () if is_whole else self._layouts.at(whole, offset):
            if field and field.type.is_function_pointer:
                self.open(self.of_field(field, variable))
        while pending:
            if (item := pending.pop()) in self._opened:
                continue
            self._opened.add(item)
            exposed, name = item
            if exposed.is_record and exposed.is_declaration:
                pending += [(t, "") for t in self._variables.types.records_named(exposed.name)]
            pending += [(m.type, "") for m in exposed.members if m.offset is None]
            for field in self._layouts.anywhere(exposed):
                if field.type.is_function_pointer:
                    self.open(self.of_field(field, name))
                elif field.type.kind is TypeKind.POINTER:
                    pending.append((field.type.target, ""))
