"""A unit's entries as a tree, for readers that go from entry to entry. Attributes are read late."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.dwarf.layout import MOST_LINKS, Attribute, DataAttribute, Meaning, Tag
from postlink.dwarf.units import Unit

_REFERENCES = (Meaning.ENTRY_IN_UNIT, Meaning.ENTRY_IN_SECTION, Meaning.ENTRY_IN_SUPPLEMENT)
# DW_LANG_C89, C, C99, C11, C17 and C23; and DW_LANG_C_plus_plus, with those of 2003 to 2023.
_C = (0x01, 0x02, 0x0C, 0x1D, 0x2C, 0x3E)
_CXX = (0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A)


class Forest(dict[Unit, "UnitTree"]):
    """Each unit's tree, read when it is first asked for."""

    def __missing__(self, unit: Unit) -> UnitTree:
        self[unit] = UnitTree(self, unit)
        return self[unit]


class UnitTree:
    def __init__(self, forest: Forest, unit: Unit) -> None:
        self.forest, self.unit, self.rows = forest, unit, unit.read_tree()
        if not len(self.rows.tag):
            raise unit.info.corrupt("a unit has no entries")
        # Single items are read faster from these than from arrays.
        self.position, self.tag, self.parent, self.end = (column.data for column in self.rows[:4])
        language = Entry(self, 0).number(DataAttribute.LANGUAGE)
        self.is_c, self.is_cxx = language in _C, language in _CXX

    def at(self, position: int) -> Entry:
        row = bisect_left(self.position, position)
        if row == len(self.position) or self.position[row] != position:
            raise self.unit.info.corrupt(f"no entry starts at offset {position:#x} of its unit")
        return Entry(self, row)

    def having(self, *tags: Tag) -> list[Entry]:
        return [Entry(self, row) for row in np.flatnonzero(np.isin(self.rows.tag, tags)).tolist()]

    @cached_property
    def has_types(self) -> bool:
        """With `-g1` it has none, and every function looks like `void f()`."""
        tags = (Tag.BASE_TYPE, Tag.POINTER_TYPE, Tag.STRUCTURE_TYPE, Tag.CLASS_TYPE)
        return bool(np.isin(self.rows.tag, tags).any())


class Entry(NamedTuple):
    tree: UnitTree
    row: int

    @property
    def tag(self) -> int:
        return self.tree.tag[self.row]

    @property
    def parent(self) -> Entry | None:
        return Entry(self.tree, self.tree.parent[self.row]) if self.row else None

    @property
    def name(self) -> str:
        owner = self.having(Attribute.NAME) or self
        return owner.tree.unit.string(owner.get(Attribute.NAME)) or ""

    def iter_children(self) -> Iterator[Entry]:
        row, end = self.row + 1, self.tree.end
        while row < end[self.row]:
            yield Entry(self.tree, row)
            row = end[row]

    def get(self, attribute: int) -> tuple[int, int] | None:
        """The meaning and value of an attribute. The entry stays the current one of its unit."""
        entries = self.tree.unit.entries
        entries.read_at(self.tree.position[self.row])
        found: tuple[int, int] | None = entries.attribute(attribute)
        return found

    def number(self, attribute: int) -> int | None:
        found = self.get(attribute)
        return found[1] if found and found[0] == Meaning.CONSTANT else None

    def ranges(self) -> list[tuple[int, int]]:
        self.get(Attribute.LOW_PC)
        starts, ends = self.tree.unit.entries.ranges()
        return list(zip(starts.tolist(), ends.tolist(), strict=True))

    def follow(self, attribute: int) -> Entry | None:
        """The entry that an attribute refers to. None also if that is in a type unit."""
        found = self.get(attribute)
        if found is None or found[0] not in _REFERENCES:
            return None
        unit, position = self.tree.unit.follow(*found)
        return self.tree.forest[unit].at(position)

    def iter_origins(self) -> Iterator[Entry]:
        """Itself, and then the entries that it is an instance or the definition of."""
        entry: Entry | None = self
        for _ in range(MOST_LINKS):
            if entry is None:
                return
            yield entry
            entry = entry.follow(Attribute.ABSTRACT_ORIGIN) or entry.follow(Attribute.SPECIFICATION)
        raise self.tree.unit.info.corrupt("entries point to each other in a circle")

    def having(self, attribute: int) -> Entry | None:
        """The first of its origins that has the attribute."""
        return next((entry for entry in self.iter_origins() if entry.get(attribute)), None)
