"""The types of C and C++, less their typedefs and qualifiers. Each part is read on first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import NamedTuple

from postlink.dwarf.layout import MOST_LINKS, Attribute, DataAttribute, DwOp, Meaning, Tag
from postlink.dwarf.tree import Entry, Forest, UnitTree


class TypeKind(Enum):
    VOID = auto()
    INTEGER = auto()
    FLOAT = auto()
    POINTER = auto()
    STRUCT = auto()
    UNION = auto()
    ARRAY = auto()
    FUNCTION = auto()
    #: Any other, such as a pointer to a member; or one whose description is not at hand.
    OPAQUE = auto()


_KINDS: dict[int, TypeKind] = {
    **dict.fromkeys((Tag.BASE_TYPE, Tag.ENUMERATION_TYPE), TypeKind.INTEGER),
    **dict.fromkeys(
        (Tag.POINTER_TYPE, Tag.REFERENCE_TYPE, Tag.RVALUE_REFERENCE_TYPE), TypeKind.POINTER
    ),
    **dict.fromkeys((Tag.STRUCTURE_TYPE, Tag.CLASS_TYPE), TypeKind.STRUCT),
    Tag.UNION_TYPE: TypeKind.UNION,
    Tag.ARRAY_TYPE: TypeKind.ARRAY,
    Tag.SUBROUTINE_TYPE: TypeKind.FUNCTION,
}
_RECORDS = (Tag.STRUCTURE_TYPE, Tag.CLASS_TYPE, Tag.UNION_TYPE)
_ALIASES = (Tag.TYPEDEF, Tag.CONST_TYPE, Tag.VOLATILE_TYPE, Tag.RESTRICT_TYPE, Tag.ATOMIC_TYPE)
_FLOATS = (3, 4)  # DW_ATE_complex_float and DW_ATE_float.
#: The size of an array whose length is not stated.
ENDLESS = 1 << 48


class Member(NamedTuple):
    name: str
    #: None for a virtual base class.
    offset: int | None
    type: Type
    is_base: bool


class Signature(NamedTuple):
    """The result and then the parameters, spelled so that compatible types are equal."""

    parts: tuple[str, ...]
    #: The same, with all pointers alike.
    general: tuple[str, ...]
    #: No more than this many words of arguments are passed. None if any number may be.
    words: int | None


class Type:
    def __init__(self, types: Types, entry: Entry | None, kind: TypeKind) -> None:
        self._types, self.entry, self.kind = types, entry, kind

    @cached_property
    def name(self) -> str:
        """Without its scope and its template arguments, which compilers spell differently."""
        return self.entry.name.partition("<")[0] if self.entry else ""

    @property
    def is_record(self) -> bool:
        return self.kind in (TypeKind.STRUCT, TypeKind.UNION)

    @cached_property
    def is_declaration(self) -> bool:
        return bool(self.entry and self.entry.get(Attribute.DECLARATION))

    @cached_property
    def target(self) -> Type:
        """What it points to, is an array of, or returns."""
        return self._types.of(self.entry) if self.entry else self

    @cached_property
    def size(self) -> int:
        """0 if it is not known."""
        if self.entry is None:
            return 0
        if self.kind is TypeKind.ARRAY:
            counts = [_length(child) for child in self.entry.iter_children()]
            return min(prod(counts) * self.target.size, ENDLESS)
        is_pointer = self.kind is TypeKind.POINTER
        return self.entry.number(DataAttribute.BYTE_SIZE) or self._types.word * is_pointer

    @cached_property
    def members(self) -> list[Member]:
        """Its data and its base classes, but no bit fields."""
        return [
            Member(child.name, _offset(child), self._types.of(child), child.tag == Tag.INHERITANCE)
            for child in (self.entry.iter_children() if self.entry and self.is_record else ())
            if child.tag in (Tag.MEMBER, Tag.INHERITANCE)
            and not (child.get(Attribute.DECLARATION) or child.get(DataAttribute.BIT_SIZE))
        ]

    @cached_property
    def signature(self) -> Signature | None:
        """Of a function; None if it has no prototype."""
        return self._types.signature(self.entry) if self.entry else None

    @cached_property
    def parameters(self) -> list[Type]:
        *_, declared = self.entry.iter_origins() if self.entry else [None]
        listed = _iter_parameters(declared) if declared else ()
        return [self._types.of(entry) for entry in listed if entry.tag == Tag.FORMAL_PARAMETER]

    @property
    def is_function_pointer(self) -> bool:
        return self.kind is TypeKind.POINTER and self.target.kind is TypeKind.FUNCTION

    @cached_property
    def spelling(self) -> str:
        if self.kind is TypeKind.POINTER:
            target = self.target
            return f"{target.name if target.is_record else target.kind.name}*"
        return f"{self.kind.name}{'' if self.is_record else self.size}"


class Types:
    def __init__(self, forest: Forest, word: int) -> None:
        self.word, self._forest = word, forest
        self._types: dict[Entry, Type] = {}
        self._void = Type(self, None, TypeKind.VOID)
        self._opaque = Type(self, None, TypeKind.OPAQUE)
        self._records: dict[str, list[Entry]] = defaultdict(list)
        self._indexed: set[UnitTree] = set()

    def of(self, entry: Entry) -> Type:
        """The type of a variable or a member, or that which a type or a function is made from."""
        owner = entry.having(DataAttribute.TYPE)
        for _ in range(MOST_LINKS):
            if owner is None or not owner.get(DataAttribute.TYPE):
                return self._void
            if (owner := owner.follow(DataAttribute.TYPE)) is None:
                return self._opaque
            if owner.tag not in _ALIASES:
                return self._completed(self._described_by(owner))
        raise entry.tree.unit.info.corrupt("types are made of each other in a circle")

    def signature(self, function: Entry) -> Signature | None:
        """Of a function or a function's type. None unless C or C++ states all of it."""
        *_, declared = origins = list(function.iter_origins())
        tree = declared.tree
        has_prototype = function.having(DataAttribute.PROTOTYPED)
        if not (tree.has_types and (tree.is_cxx or (tree.is_c and has_prototype))):
            return None
        listed = list(_iter_parameters(declared))
        if any(sum(1 for _ in _iter_parameters(other)) > len(listed) for other in origins):
            return None  # Such as a constructor with a hidden parameter.
        parameters = [self.of(p) for p in listed if p.tag == Tag.FORMAL_PARAMETER]
        parts = [self.of(function), *parameters]
        if any(part.kind is TypeKind.OPAQUE for part in parts):
            return None
        more = ("...",) * (len(listed) > len(parameters))
        general = ("*" if part.kind is TypeKind.POINTER else part.spelling for part in parts)
        return Signature(
            (*(part.spelling for part in parts), *more),
            (*general, *more),
            None if more else self._words(*parts),
        )

    def records_named(self, name: str) -> list[Type]:
        """The definitions in the units that have been read."""
        for tree in [tree for tree in self._forest.values() if tree not in self._indexed]:
            self._indexed.add(tree)
            for entry in tree.having(*_RECORDS):
                if not entry.get(Attribute.DECLARATION):
                    self._records[entry.name.partition("<")[0]].append(entry)
        return [self._described_by(entry) for entry in self._records.get(name, ())]

    def _words(self, result: Type, *parameters: Type) -> int | None:
        if any(not parameter.size for parameter in parameters):
            return None
        # A result may be passed by its address, and a long parameter may have to be aligned.
        words = (-(-parameter.size // self.word) for parameter in parameters)
        return (result.is_record or result.size > self.word) + sum(n + (n > 1) for n in words)

    def _described_by(self, entry: Entry) -> Type:
        if entry not in self._types:
            kind = _KINDS.get(entry.tag, TypeKind.OPAQUE)
            if kind is TypeKind.INTEGER and entry.number(DataAttribute.ENCODING) in _FLOATS:
                kind = TypeKind.FLOAT
            self._types[entry] = Type(self, entry, kind)
        return self._types[entry]

    def _completed(self, found: Type) -> Type:
        """A C++ class is often defined only in the unit that has its vtable or its constructor."""
        entry = found.entry
        if not (entry and entry.tree.is_cxx and found.is_record and found.is_declaration):
            return found
        name = _scoped_name(entry)
        same = (t for t in self.records_named(found.name) if t.entry and t.entry.tree.is_cxx)
        self._types[entry] = next(
            (t for t in same if t.entry and all(name) and _scoped_name(t.entry) == name), found
        )
        return self._types[entry]


def _scoped_name(entry: Entry) -> list[str]:
    names = []
    scope: Entry | None = entry
    while scope and scope.row:
        names.append(scope.name)
        scope = scope.parent
    return names


def _iter_parameters(function: Entry) -> Iterator[Entry]:
    for child in function.iter_children():
        if child.tag == Tag.GNU_FORMAL_PARAMETER_PACK:
            yield from child.iter_children()
        elif child.tag in (Tag.FORMAL_PARAMETER, Tag.UNSPECIFIED_PARAMETERS):
            yield child


def _length(subrange: Entry) -> int:
    last = subrange.number(DataAttribute.UPPER_BOUND)
    return subrange.number(DataAttribute.COUNT) or (ENDLESS if last is None else last + 1)


def _offset(member: Entry) -> int | None:
    meaning, value = member.get(DataAttribute.DATA_MEMBER_LOCATION) or (Meaning.CONSTANT, 0)
    if meaning != Meaning.BLOCK:
        return value
    cursor, end = member.tree.unit.block(value)  # DWARF 2 has only expressions.
    if cursor.uint8() != DwOp.PLUS_UCONST:
        return None
    offset: int = cursor.uleb()
    return offset if cursor.position == end else None
