"""Mach-O files, thin and universal: their sections and symbols. Relocations are not applied."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from postlink.core import limits
from postlink.core.cursor import Cursor
from postlink.core.names import StringTable, decode
from postlink.objfile.base import NOBITS, PROGBITS, Machine, ObjectFile, Section, SectionFlag
from postlink.objfile.symbols import Symbols
from postlink.objfile.unsized import NULL_SECTION, sized_symbols

#: Each magic number's address size, and whether it is big-endian.
MAGICS = {
    b"\xce\xfa\xed\xfe": (4, False),
    b"\xcf\xfa\xed\xfe": (8, False),
    b"\xfe\xed\xfa\xce": (4, True),
    b"\xfe\xed\xfa\xcf": (8, True),
}
_UNIVERSAL_MAGICS = {b"\xca\xfe\xba\xbe": 4, b"\xca\xfe\xba\xbf": 8}
_FIRST_JAVA_VERSION = 43  # A class file has the same magic, and its version where the count is.

_CPUS = {
    0x7: ("i386", Machine.I386),
    0xC: ("arm", Machine.ARM),
    0x12: ("ppc", Machine.POWERPC),
    0x1000007: ("x86_64", Machine.X86_64),
    0x100000C: ("arm64", Machine.AARCH64),
    0x1000012: ("ppc64", Machine.POWERPC64),
    0x200000C: ("arm64_32", Machine.AARCH64),
}
_VARIANTS = {
    (0xC, 9): "armv7",
    (0xC, 11): "armv7s",
    (0xC, 12): "armv7k",
    (0x1000007, 8): "x86_64h",
    (0x100000C, 2): "arm64e",
}
_KINDS = {1: "object", 2: "executable", 6: "shared object", 8: "bundle"}
_LC_SEGMENT, _LC_SYMTAB, _LC_SEGMENT_64, _LC_UUID = 0x1, 0x2, 0x19, 0x1B
_CPU_SUBTYPE_MASK, _SECTION_TYPE = 0xFF000000, 0xFF
_S_ZEROFILL, _S_GB_ZEROFILL, _S_THREAD_LOCAL_ZEROFILL = 0x1, 0xC, 0x12
_ZERO_FILLED = (_S_ZEROFILL, _S_GB_ZEROFILL, _S_THREAD_LOCAL_ZEROFILL)
_S_ATTR_PURE_INSTRUCTIONS, _S_ATTR_SOME_INSTRUCTIONS, _S_ATTR_DEBUG = 0x80000000, 0x400, 0x02000000
_HAS_INSTRUCTIONS = _S_ATTR_PURE_INSTRUCTIONS | _S_ATTR_SOME_INSTRUCTIONS
_N_STAB, _N_TYPE, _N_SECT, _N_EXT = 0xE0, 0x0E, 0x0E, 0x01
_SECTION_32_SIZE = 68


def is_universal(data: memoryview) -> bool:
    count = int.from_bytes(data[4:8])
    return bytes(data[:4]) in _UNIVERSAL_MAGICS and count < _FIRST_JAVA_VERSION


def iter_slices(data: memoryview, name: str) -> Iterator[tuple[str, memoryview]]:
    """The architecture and bytes of each part of a universal file."""
    width = _UNIVERSAL_MAGICS[bytes(data[:4])]
    cursor = Cursor(data, name, "universal header", True, width)
    cursor.skip(4)
    for _ in range(cursor.uint32()):
        architecture = _architecture(cursor.uint32(), cursor.uint32())
        start, size = cursor.address(), cursor.address()
        if start + size > len(data):
            raise cursor.corrupt(f"truncated: the {architecture} part ends past the file")
        cursor.skip(width)
        yield architecture, data[start : start + size]


def _architecture(cpu: int, subtype: int) -> str:
    family = _CPUS[cpu][0] if cpu in _CPUS else f"cpu {cpu:#x}"
    return _VARIANTS.get((cpu, subtype & ~_CPU_SUBTYPE_MASK), family)


class MachOFile(ObjectFile):
    format = "Mach-O"

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        super().__init__(data, name, member)
        self.address_size, self.big_endian = MAGICS[bytes(data[:4])]
        cursor = self._cursor_at(4, "Mach-O header")
        cpu, subtype, file_type, command_count = (cursor.uint32() for _ in range(4))
        cursor.skip(4 + self.address_size)
        #: As Apple's tools spell it.
        self.architecture = _architecture(cpu, subtype)
        self.machine = _CPUS[cpu][1] if cpu in _CPUS else Machine.NONE
        self.kind = _KINDS.get(file_type, "file")
        self.is_relocatable = self.kind == "object"
        self.sections = [NULL_SECTION]
        self._symbol_table = (0, 0, 0, 0)
        for _ in range(command_count):
            self._read_command(cursor)

    @cached_property
    def symbols(self) -> Symbols:
        offset, count, strings_offset, strings_size = self._symbol_table
        order = ">" if self.big_endian else "<"
        fields = [("name", "u4"), ("type", "u1"), ("section", "u1"), ("description", "u2")]
        fields.append(("value", f"u{self.address_size}"))
        dtype = np.dtype([(name, order + code) for name, code in fields])
        stored = self._cursor_at(offset, "symbol table").take(count * dtype.itemsize)
        strings = self._cursor_at(strings_offset, "string table").take(strings_size)
        entries = np.frombuffer(stored, dtype)
        entries = entries[entries["type"] & (_N_STAB | _N_TYPE) == _N_SECT]
        # The assembler labels the start of each section for its own use.
        entries = entries[[not strings.startswith(b"ltmp", n) for n in entries["name"].tolist()]]
        return sized_symbols(
            self,
            StringTable(strings, entries["name"].astype(np.uint32)),
            entries["value"].astype(np.uint64),
            entries["section"].astype(np.int32),
            entries["type"] & _N_EXT != 0,
        )

    @property
    def symbol_table_size(self) -> int:
        return self._symbol_table[1] * (8 + self.address_size)

    def _cursor_at(self, offset: int, what: str) -> Cursor:
        cursor = self._cursor_over(self.data, what)
        cursor.seek(offset)
        return cursor

    def _read_command(self, cursor: Cursor) -> None:
        start = cursor.position
        kind, size = cursor.uint32(), cursor.uint32()
        if kind in (_LC_SEGMENT, _LC_SEGMENT_64):
            cursor.skip(24 + 4 * self.address_size)  # From segname to initprot.
            count = cursor.fitting(cursor.uint32(), _SECTION_32_SIZE)
            total = len(self.sections) + count
            limits.SECTIONS.check(total, f"a count of {total:,} sections", self.name)
            cursor.skip(4)
            for _ in range(count):
                self.sections.append(self._read_section(cursor))
        elif kind == _LC_SYMTAB:
            self._symbol_table = cursor.uint32(), cursor.uint32(), cursor.uint32(), cursor.uint32()
        elif kind == _LC_UUID:
            self.build_id = cursor.take(16)
        if cursor.position > start + size:
            raise cursor.corrupt(f"a load command is longer than its declared {size} bytes")
        cursor.skip(start + size - cursor.position)

    def _read_section(self, cursor: Cursor) -> Section:
        name = decode(cursor.take(32)[:16].partition(b"\0")[0])
        address, size, offset = cursor.address(), cursor.address(), cursor.uint32()
        if (address + size) >> 64:
            raise cursor.corrupt(f"section {name} does not fit the address space")
        cursor.skip(12)  # align, reloff, nreloc
        attributes = cursor.uint32()
        cursor.skip(4 + self.address_size)
        flags = 0 if attributes & _S_ATTR_DEBUG else SectionFlag.ALLOC.value
        flags |= SectionFlag.EXECUTE.value if attributes & _HAS_INSTRUCTIONS else 0
        kind = NOBITS if attributes & _SECTION_TYPE in _ZERO_FILLED else PROGBITS
        return Section(len(self.sections), name, kind, flags, address, offset, size)
