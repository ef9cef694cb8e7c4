"""What lies where in an object, by its declared type."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from postlink.core.errors import CorruptError
from postlink.dwarf.types import ENDLESS, Type, TypeKind

_DEEPEST_NESTING = 64
_NUMBERS = (TypeKind.INTEGER, TypeKind.FLOAT)


class Field(NamedTuple):
    """A part of an object that has no parts of its own."""

    type: Type
    #: The struct and member that it is, or is an element of. Empty if it is in no struct.
    name: str
    #: Whether other fields lie in the same bytes.
    is_shared: bool = False

    @property
    def is_vtable_pointer(self) -> bool:
        return "._vptr" in self.name


class _Part(NamedTuple):
    field: Field
    offset: int
    in_array: bool


class Layouts:
    """None among fields stands for bytes that the type does not account for."""

    def __init__(self, file_name: str, word: int) -> None:
        self._file_name, self._word = file_name, word
        self.at, self.anywhere = cache(self._at), cache(self._anywhere)
        self.objects_at = cache(self._objects_at)

    def _at(self, whole: Type, offset: int) -> list[Field | None]:
        """The fields that start at an offset: several in a union."""
        parts = [p for p in self._iter_parts(whole, offset, offset + 1) if _is_leaf(p.field.type)]
        return [part.field if part.offset == offset else None for part in parts] or [None]

    def within(self, whole: Type, offset: int, size: int) -> list[Field]:
        """The pointers that these bytes overlap."""
        parts = self._iter_parts(whole, offset, offset + size)
        return [part.field for part in parts if part.field.type.kind is TypeKind.POINTER]

    def _anywhere(self, whole: Type) -> list[Field]:
        """The fields that a pointer may be read from with an index. Each array is taken once."""
        return [
            field
            for field, _, in_array in self._iter_parts(whole, 0, ENDLESS)
            if field.type.kind is TypeKind.OPAQUE
            or (field.type.kind is TypeKind.POINTER and field.type.target.kind not in _NUMBERS)
            or (in_array and field.type.kind is TypeKind.INTEGER and field.type.size == self._word)
        ]

    def _objects_at(self, whole: Type, offset: int) -> list[Type]:
        """The types of all that starts at an offset, from the outside in."""
        parts = self._iter_parts(whole, offset, offset + 1)
        return [part.field.type for part in parts if part.offset == offset]

    def is_first_element(self, whole: Type, offset: int) -> bool:
        """Whether the offset is in an array, and in the first element of each that it is in."""
        parts = self._iter_parts(whole, offset, offset + 1)
        arrays = [part for part in parts if part.field.type.kind is TypeKind.ARRAY]
        return bool(arrays) and all(offset - a.offset < a.field.type.target.size for a in arrays)

    def _iter_parts(self, whole: Type, begin: int, end: int) -> Iterator[_Part]:
        """All that overlaps these bytes, from the outside in."""
        pending = [(_Part(Field(whole, ""), 0, False), begin, end, 0)]
        while pending:
            part, low, high, depth = pending.pop()
            (outer, name, is_shared), start = part.field, part.offset
            if high <= start or (start + outer.size <= low and outer.size):
                continue
            if depth > _DEEPEST_NESTING:
                raise CorruptError(f"the type {outer.name} contains itself", self._file_name)
            yield part
            if outer.kind is TypeKind.ARRAY and (step := outer.target.size):
                first = start + max(low - start, 0) // step * step
                element = _Part(Field(outer.target, name, is_shared), first, True)
                span = (low, high) if high <= first + step else (first, first + step)
                pending.append((element, *span, depth + 1))
            is_shared |= outer.kind is TypeKind.UNION
            for member in outer.members:
                if member.offset is not None:
                    field = Field(member.type, f"{outer.name}.{member.name}", is_shared)
                    in_array = part.in_array and outer.kind is TypeKind.UNION
                    pending.append(
                        (_Part(field, start + member.offset, in_array), low, high, depth + 1)
                    )


def _is_leaf(part: Type) -> bool:
    return part.kind is not TypeKind.ARRAY and (not part.is_record or part.is_declaration)


def is_same(one: Type, other: Type) -> bool:
    """Whether they may be one type, as two units describe it."""
    if one.is_record and other.is_record:
        names = ([member.name for member in record.members] for record in (one, other))
        return one.name == other.name and bool(one.name or next(names) == next(names))
    return one.spelling == other.spelling
