"""COFF objects, big ones too, and PE images: sections and symbols. Relocations are not applied."""

import base64
import re
import struct
from functools import cached_property

import numpy as np

from postlink.core import limits
from postlink.core.cursor import Cursor
from postlink.core.errors import FileError
from postlink.core.names import StringTable, decode
from postlink.objfile.base import (
    NOBITS,
    PROGBITS,
    Machine,
    ObjectFile,
    Section,
    SectionFlag,
    room_when_placed,
)
from postlink.objfile.symbols import Symbols
from postlink.objfile.unsized import NULL_SECTION, sized_symbols

_MACHINES = {
    0x14C: Machine.I386,
    0x1C4: Machine.ARM,
    0x8664: Machine.X86_64,
    0xA641: Machine.AARCH64,  # Arm64EC.
    0xAA64: Machine.AARCH64,
}
_IMAGE_MAGIC = b"MZ"
_ANONYMOUS_MAGIC = b"\0\0\xff\xff"  # A big object, or an entry of an import library.
_BIG_OBJECT_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
_IMAGE_FILE_DLL = 0x2000
_IMAGE_SCN_CNT_UNINITIALIZED_DATA, _IMAGE_SCN_MEM_EXECUTE = 0x80, 0x20000000
_IMAGE_SCN_LNK_REMOVE, _IMAGE_SCN_MEM_DISCARDABLE = 0x800, 0x02000000
_NOT_LOADED = _IMAGE_SCN_LNK_REMOVE | _IMAGE_SCN_MEM_DISCARDABLE
_IMAGE_SYM_CLASS_EXTERNAL, _IMAGE_SYM_CLASS_STATIC = 2, 3
_E_LFANEW = slice(0x3C, 0x40)  # In the DOS header: where the PE header is.
_SECTION_HEADER = struct.Struct("<8s4I12xI")
_LONGEST_NAME = 4096  # Of a section. Any number of them may point into one long string.
_FIRST_PLACE = 1 << 16  # Where an object's sections are put, clear of null pointers.


def is_coff(data: memoryview) -> bool:
    if data[:2] == _IMAGE_MAGIC or data[:4] == _ANONYMOUS_MAGIC:
        return True
    # An object has no magic number, only a machine and an optional header of size 0.
    return int.from_bytes(data[:2], "little") in _MACHINES and not any(data[16:18])


class CoffFile(ObjectFile):
    format = "COFF"

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        super().__init__(data, name, member)
        self.is_relocatable = data[:2] != _IMAGE_MAGIC
        self._next_place = _FIRST_PLACE
        self._image_base = self._symbols_at = self._symbol_count = 0
        self._symbol_layout = struct.Struct("<8sIhHBB")
        cursor = Cursor(data, name, "COFF header")
        is_anonymous = data[:4] == _ANONYMOUS_MAGIC
        count = self._read_big_header(cursor) if is_anonymous else self._read_header(cursor)
        limits.SECTIONS.check(
            cursor.fitting(count, _SECTION_HEADER.size), f"a count of {count:,} sections", name
        )
        self.sections = [NULL_SECTION]
        for _ in range(count):
            self.sections.append(self._read_section(cursor))

    @cached_property
    def symbols(self) -> Symbols:
        cursor = Cursor(self.data, self.name, "symbol table")
        cursor.seek(self._symbols_at)
        entries = self._symbol_layout.iter_unpack(cursor.take(self.symbol_table_size))
        strings, rows = bytearray(self._strings + b"\0"), []
        for name, value, section, _, storage, auxiliaries in entries:
            for _ in range(auxiliaries):
                next(entries, None)
            # A static symbol with auxiliary records only describes its section.
            is_external = storage == _IMAGE_SYM_CLASS_EXTERNAL
            if section > 0 and (
                is_external or (storage == _IMAGE_SYM_CLASS_STATIC and not auxiliaries)
            ):
                offset = len(strings) if any(name[:4]) else int.from_bytes(name[4:], "little")
                strings += name + b"\0"
                rows.append((offset, value, section, is_external))
        offsets, values, sections, is_global = np.array(rows, np.int64).reshape(-1, 4).T
        address = values.astype(np.uint64) + self._section_starts.take(sections, mode="clip")
        names = StringTable(bytes(strings), offsets)
        return sized_symbols(self, names, address, sections, is_global == 1)

    @property
    def symbol_table_size(self) -> int:
        return self._symbol_count * self._symbol_layout.size

    @cached_property
    def _strings(self) -> bytes:
        """The string table, whose offsets count the size that it begins with."""
        if not self._symbols_at:
            return b""
        cursor = Cursor(self.data, self.name, "string table")
        cursor.seek(self._symbols_at + self.symbol_table_size)
        strings: bytes = bytes(4) + cursor.take(max(cursor.uint32() - 4, 0))
        return strings

    def _set_machine(self, number: int) -> None:
        self.machine = _MACHINES.get(number, Machine.NONE)
        self.address_size = 4 if self.machine in (Machine.I386, Machine.ARM) else 8

    def _read_header(self, cursor: Cursor) -> int:
        if not self.is_relocatable:
            start = int.from_bytes(self.data[_E_LFANEW], "little")
            if bytes(self.data[start : start + 4]) != b"PE\0\0":
                raise FileError("not an object file: it begins with MZ but is not PE", self.name)
            cursor.seek(start + 4)
        header = struct.unpack("<HH4xIIHH", cursor.take(20))
        machine, count, self._symbols_at, self._symbol_count, optional_size, flags = header
        self._set_machine(machine)
        optional = cursor.take(optional_size)
        if not self.is_relocatable:
            self.kind = "shared object" if flags & _IMAGE_FILE_DLL else "executable"
            self._image_base = int.from_bytes(optional[32 - self.address_size : 32], "little")
        return int(count)

    def _read_big_header(self, cursor: Cursor) -> int:
        version, machine = struct.unpack("<4xHH4x", cursor.take(12))
        self._set_machine(machine)
        if version == 0:
            self.kind = "import"
            return 0
        if cursor.take(16) != _BIG_OBJECT_CLASS:
            raise FileError("this COFF object holds no machine code (cl /GL)", self.name)
        self._symbol_layout = struct.Struct("<8sIiHBB")
        count, self._symbols_at, self._symbol_count = struct.unpack("<16xIII", cursor.take(28))
        return int(count)

    def _read_section(self, cursor: Cursor) -> Section:
        header = _SECTION_HEADER.unpack(cursor.take(_SECTION_HEADER.size))
        name, virtual_size, address, size, offset, characteristics = header
        kind = NOBITS if characteristics & _IMAGE_SCN_CNT_UNINITIALIZED_DATA else PROGBITS
        if self.is_relocatable:
            address = self._next_place
            self._next_place += room_when_placed(size)
        else:
            address += self._image_base
            # The file pads each section.
            size = virtual_size if kind == NOBITS else min(virtual_size, size)
        if (address + size) >> 64:
            raise cursor.corrupt("a section does not fit the address space")
        flags = 0 if characteristics & _NOT_LOADED else SectionFlag.ALLOC.value
        flags |= SectionFlag.EXECUTE.value if characteristics & _IMAGE_SCN_MEM_EXECUTE else 0
        name = self._section_name(name.rstrip(b"\0"), cursor)
        return Section(len(self.sections), name, kind, flags, address, offset, size)

    def _section_name(self, field: bytes, cursor: Cursor) -> str:
        """A name past 8 bytes is an offset in the string table: in decimal, or else in base 64."""
        if re.fullmatch(rb"/\d+", field):
            start = int(field[1:])
        elif re.fullmatch(rb"//[A-Za-z0-9+/]{6}", field):
            start = int.from_bytes(base64.b64decode(b"AA" + field[2:]))
        else:
            return decode(field)
        if start >= len(self._strings):
            raise cursor.corrupt("a section's name lies outside the string table")
        return decode(self._strings[start : start + _LONGEST_NAME].partition(b"\0")[0])
