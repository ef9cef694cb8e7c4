"""Compilation units: their headers, their functions and the names of those."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from postlink.core.arrays import Addresses, Indices
from postlink.core.cursor import Cursor
from postlink.dwarf._abbreviations import Abbreviations, Budget
from postlink.dwarf._addresses import find_pieces, flatten
from postlink.dwarf._entries import EntryReader
from postlink.dwarf._range_tables import RangeTables
from postlink.dwarf._strings import Strings
from postlink.dwarf.layout import (
    BLOCK_SIZE_SHIFT,
    MOST_LINKS,
    Attribute,
    Declaration,
    Meaning,
    ScopeRows,
    Tag,
    TreeRows,
    UnitType,
)
from postlink.dwarf.sections import Sections, read_length, read_version


class Units:
    """The units in one file's `.debug_info`."""

    def __init__(
        self,
        sections: Sections,
        code: tuple[int, int],
        find_supplement: Callable[[], Units] | None = None,
    ) -> None:
        self.sections = sections
        #: The bounds of the program's code. A linker moves what it discards outside them.
        self.code = code
        self.budget = Budget(sections.file.name, len(sections.file.data))
        self._find_supplement = find_supplement
        self._units: dict[int, Unit] = {}
        self._abbreviations: dict[tuple[int, int, int], Abbreviations] = {}

    @cached_property
    def offsets(self) -> list[int]:
        cursor, offsets = self.sections.cursor("info"), []
        while not cursor.at_end():
            offset = cursor.position
            if length := read_length(cursor)[0]:  # Zeros are padding.
                offsets.append(offset)
                cursor.skip(length)
        return offsets

    def at(self, offset: int) -> Unit:
        if offset not in self._units:
            self._units[offset] = Unit(self, offset)
        return self._units[offset]

    def entry_at(self, offset: int) -> tuple[Unit, int]:
        """The unit that holds an offset in the section, and the offset in that unit."""
        before = bisect_right(self.offsets, offset)
        if not before:
            raise self.sections.cursor("info").corrupt(f"no unit holds offset {offset:#x}")
        return self.at(self.offsets[before - 1]), offset - self.offsets[before - 1]

    def abbreviations(self, offset: int, address_size: int, offset_size: int) -> Abbreviations:
        key = offset, address_size, offset_size
        if key not in self._abbreviations:
            cursor = self.sections.cursor("abbrev", offset)
            self._abbreviations[key] = Abbreviations(cursor, self.budget, address_size, offset_size)
        return self._abbreviations[key]

    @cached_property
    def supplement(self) -> Units:
        """The file into which dwz moved what several programs share."""
        if self._find_supplement is None:
            raise self.sections.cursor("info").corrupt("it refers to a supplementary file")
        return self._find_supplement()


class Unit:
    """Opening a unit reads its header and its first entry, and no more."""

    def __init__(self, units: Units, offset: int) -> None:
        self.units = units
        self.info, self.offset_size = units.sections.table_at("info", offset)
        self.version = read_version(self.info)
        abbreviations, self.split_id = self._read_header(self.info)
        self._first_entry: int = self.info.position
        table = units.abbreviations(abbreviations, self.info.address_size, self.offset_size)
        self.entries = EntryReader(self.info, table, self.version, self.offset_size)
        tag = self.entries.read_at(self._first_entry)
        self.has_code = tag in (Tag.COMPILE_UNIT, Tag.SKELETON_UNIT)
        self._root = self.entries.attributes()
        if self.split_id is None:
            self.split_id = self.number(Attribute.GNU_DWO_ID)
        self._declarations: dict[int, Declaration] = {}

        # A split unit has no bases: its tables start right after their headers.
        length_size = 4 if self.offset_size == 4 else 12
        is_split = bool(units.sections.suffix)
        strings_base = length_size + 4 if is_split and self.version >= 5 else 0
        strings_base = self.number(Attribute.STR_OFFSETS_BASE) or strings_base
        self.strings = Strings(units, strings_base, self.offset_size)
        self._lists_base = self.number(Attribute.RNGLISTS_BASE) or length_size + 8
        self.base_address = 0
        if not is_split:
            self.link(self)

    def link(self, skeleton: Unit) -> None:
        """Take addresses from the tables of the unit in the program, which may be this one."""
        linked = skeleton.units.sections
        if self.version >= 5:
            lists, base = partial(self.units.sections.cursor, "rnglists"), self._lists_base
        else:
            lists = partial(linked.cursor, "ranges")
            base = 0 if skeleton is self else skeleton.number(Attribute.GNU_RANGES_BASE) or 0
        addresses = partial(linked.cursor, "addr"), skeleton.number(Attribute.ADDR_BASE) or 0
        shape = self.version, self.info.address_size, self.offset_size
        self.entries.tables = RangeTables(addresses, (lists, base), self.units.code, *shape)
        self.base_address = (
            self.entries.low_address() if skeleton is self else skeleton.base_address
        )
        self.entries.tables.base_address = self.base_address

    def number(self, attribute: Attribute) -> int | None:
        """A number among the attributes of the unit itself."""
        return self._root[attribute][1] if attribute in self._root else None

    def text(self, attribute: Attribute) -> str | None:
        """A string among the attributes of the unit itself."""
        return self.string(self._root.get(attribute))

    def ranges(self) -> tuple[Addresses, Addresses] | None:
        """The starts and ends of the unit's code; None if it does not say."""
        if Attribute.RANGES not in self._root and Attribute.HIGH_PC not in self._root:
            return None
        self.entries.read_at(self._first_entry)
        return self.entries.ranges()

    @cached_property
    def scopes(self) -> ScopeRows:
        return self.entries.read_scopes(self._first_entry)

    def iter_global_variables(self) -> Iterator[str]:
        """The names of the variables that the unit defines for all of the program."""
        position, attribute = self._first_entry, self.entries.attribute
        while position < self.info.size:
            tag = self.entries.read_at(position)
            entry, position = position, self.info.position
            is_defined = tag == Tag.VARIABLE and not attribute(Attribute.DECLARATION)
            if is_defined and (attribute(Attribute.EXTERNAL) or attribute(Attribute.SPECIFICATION)):
                yield self.declaration(entry).name

    def read_tree(self) -> TreeRows:
        return self.entries.read_tree(self._first_entry)

    def block(self, value: int) -> tuple[Cursor, int]:
        """A cursor at the start of an attribute's block, and where the block ends."""
        size, start = divmod(value, 1 << BLOCK_SIZE_SHIFT)
        self.info.seek(start)
        return self.info, start + size

    def scopes_at(self, addresses: Addresses) -> Indices:
        """The innermost scope at each address, or -1."""
        return find_pieces(*self._pieces, addresses)

    def declaration(self, position: int, links_left: int = MOST_LINKS) -> Declaration:
        """What an entry says about its function, completed from those that it points to."""
        if position in self._declarations:
            return self._declarations[position]
        result: Declaration
        result, link = self.entries.read_declaration(position, self.strings)
        if link:
            if not links_left:
                raise self.info.corrupt("entries point to each other in a circle")
            unit, target = self.follow(*link)
            linkage_name, short_name, line = result
            other = unit.declaration(target, links_left - 1)
            result = Declaration(
                other.linkage_name if linkage_name is None else linkage_name,
                other.short_name if short_name is None else short_name,
                other.line if line is None else line,
            )
        self._declarations[position] = result
        return result

    def string(self, attribute: tuple[int, int] | None) -> str | None:
        """The text of an attribute of one of the unit's entries."""
        return self.strings.text(*attribute, self.info) if attribute else None

    def _read_header(self, info: Cursor) -> tuple[int, int | None]:
        """The offset of the abbreviations, and the id that pairs a split unit with its skeleton."""
        if self.version >= 5:
            kind, address_size = info.uint8(), info.uint8()
            abbreviations = info.unsigned(self.offset_size)
        else:
            abbreviations = info.unsigned(self.offset_size)
            kind, address_size = UnitType.COMPILE, info.uint8()
        if address_size not in (2, 4, 8):
            raise info.corrupt(f"addresses of {address_size} bytes")
        info.address_size = address_size
        if kind in (UnitType.TYPE, UnitType.SPLIT_TYPE):
            info.skip(8 + self.offset_size)
        is_paired = kind in (UnitType.SKELETON, UnitType.SPLIT_COMPILE)
        return abbreviations, info.uint64() if is_paired else None

    def follow(self, meaning: int, value: int) -> tuple[Unit, int]:
        if meaning == Meaning.ENTRY_IN_UNIT:
            return self, value
        if meaning == Meaning.ENTRY_IN_SECTION:
            return self.units.entry_at(value)
        if meaning == Meaning.ENTRY_IN_SUPPLEMENT:
            return self.units.supplement.entry_at(value)
        raise self.info.unsupported("a function is declared by something other than an entry")

    @cached_property
    def _pieces(self) -> tuple[Addresses, Addresses, Indices]:
        rows = self.scopes
        return flatten(rows.range_start, rows.range_end, rows.range_scope)
