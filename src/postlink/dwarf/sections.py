"""The DWARF sections of one file, and the framing that their tables share."""

from dataclasses import dataclass, field, replace
from typing import Self

from postlink.core import limits
from postlink.core.arrays import Buffer
from postlink.core.compression import inflate
from postlink.core.cursor import Cursor
from postlink.objfile.base import NOBITS, ObjectFile, Section, SectionFlag

#: In an object that has code, these are never without relocations.
_RELOCATED = ("info", "line", "addr", "str_offsets")
_LONG_FORMAT = 0xFFFFFFFF


def has_dwarf(file: ObjectFile) -> bool:
    return any(s.type != NOBITS and s.size for s in file.sections_named(*_names("info", "")))


def _names(kind: str, suffix: str) -> tuple[str, str]:
    return f".debug_{kind}{suffix}", f".zdebug_{kind}{suffix}"


@dataclass(frozen=True)
class Sections:
    """Sections by kind, such as "line". Each is found and inflated when it is first used."""

    file: ObjectFile
    #: ".dwo" for the sections of split units.
    suffix: str = ""
    #: In a package of split units, one unit's offset and size in each section.
    shares: dict[str, tuple[int, int]] = field(default_factory=dict)
    _contents: dict[str, tuple[str, memoryview]] = field(default_factory=dict)

    def cursor(self, kind: str, position: int = 0) -> Cursor:
        """A new cursor. A missing section is empty, so that any read from it is an error."""
        start, size = self.shares.get(kind, (0, len(self._content(kind)[1])))
        cursor = self._cursor_over(kind, start, size)
        cursor.seek(position)
        return cursor

    def table_at(self, kind: str, offset: int) -> tuple[Cursor, int]:
        """A cursor over just the table at `offset`, past its length; and the size of an offset."""
        section = self.cursor(kind, offset)
        length, offset_size = read_length(section)
        header = section.position - offset
        table = self._cursor_over(kind, section.origin + offset, header + length)
        table.seek(header)
        return table, offset_size

    def restricted(self, shares: dict[str, tuple[int, int]]) -> Self:
        return replace(self, shares=shares)

    def _cursor_over(self, kind: str, start: int, size: int) -> Cursor:
        name, content = self._content(kind)
        file = self.file
        part = content[start : start + size]
        return Cursor(part, file.name, name, file.big_endian, file.address_size, start)

    def _content(self, kind: str) -> tuple[str, memoryview]:
        if kind not in self._contents:
            names = _names(kind, self.suffix)
            # One that is in a group describes only one type.
            found = [s for s in self.file.sections_named(*names) if not s.flags & SectionFlag.GROUP]
            if found and kind in _RELOCATED and self.file.code_size and not self.suffix:
                self.file.require_relocations(found[-1])
            # A split unit's types may have sections of the same name, which come first.
            content = self._inflated(found[-1]) if found else b""
            self._contents[kind] = (found[-1].name if found else names[0], memoryview(content))
        return self._contents[kind]

    def _inflated(self, section: Section) -> Buffer:
        content = self.file.content(section)
        if not section.name.startswith(".z") or bytes(content[:4]) != b"ZLIB":
            return content
        # GNU's way from before ELF had a flag for it: "ZLIB", the size, and the stream.
        size, place = int.from_bytes(content[4:12], "big"), (self.file.name, section.name)
        limits.INFLATED_SECTION.check(size, f"the declared size of {size:,} bytes", *place, 4)
        limits.check_expansion(size, "inflated sections", len(self.file.data), self.file.name)
        return inflate("zlib", content[12:], size, *place, 12)


def read_length(cursor: Cursor) -> tuple[int, int]:
    """The length that opens a table, and the size of the offsets in that table."""
    length, offset_size = cursor.uint32(), 4
    if length == _LONG_FORMAT:
        length, offset_size = cursor.uint64(), 8
    return cursor.fitting(length, 1), offset_size


def read_version(cursor: Cursor) -> int:
    version: int = cursor.uint16()
    if not 2 <= version <= 5:
        raise cursor.unsupported(f"DWARF version {version} is not among those read, 2 to 5")
    return version
