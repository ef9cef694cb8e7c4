"""ELF files of either word size and byte order."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from postlink.core import limits
from postlink.core.arrays import Addresses, Array, Indices, pick
from postlink.core.compression import Codec, inflate
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.names import StringTable, decode
from postlink.core.suffixes import whole_of_part
from postlink.objfile import _relocations
from postlink.objfile import elf_layout as elf
from postlink.objfile.abi import abi_of
from postlink.objfile.base import (
    NOBITS,
    Machine,
    ObjectFile,
    Section,
    SectionFlag,
    room_when_placed,
)
from postlink.objfile.elf_layout import SectionType, Segment
from postlink.objfile.relocations import Relocations
from postlink.objfile.symbols import NO_SECTION, UNDEFINED, Symbols, SymbolType

_CODECS: dict[int, Codec] = {elf.ELFCOMPRESS_ZLIB: "zlib", elf.ELFCOMPRESS_ZSTD: "zstd"}
RELOCATION_TYPES = frozenset({SectionType.REL, SectionType.RELA, SectionType.CREL})
_NOTE_HEADER_SIZE = 12

# Where a relocatable object is placed. All of it stays below 2 GiB, within reach of 32-bit fields,
# and clear of 0, so that null pointers stay null.
_IMPORTS_START = 1 << 16
_SECTIONS_START = 1 << 29
_MOST_ROOM_AN_IMPORT = 1 << 16


class ElfFile(ObjectFile):
    format = "ELF"

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        super().__init__(data, name, member)
        ident = self._array(np.dtype(np.uint8), 0, elf.IDENT_SIZE, "ELF header")
        word_size, byte_order = ident[[elf.EI_CLASS, elf.EI_DATA]].tolist()
        if word_size not in elf.ADDRESS_SIZES or byte_order not in elf.BYTE_ORDERS:
            raise CorruptError("unknown word size or byte order", name, "ELF header", elf.EI_CLASS)
        self.address_size = elf.ADDRESS_SIZES[word_size]
        self.big_endian = byte_order == elf.ELFDATA2MSB
        self.layout = elf.layout(self.address_size, self.big_endian)
        self.header = self._array(self.layout.header, elf.IDENT_SIZE, 1, "ELF header")[0]
        self.machine = int(self.header["machine"])
        self.entry = int(self.header["entry"])
        self.file_type = int(self.header["type"])
        self.is_relocatable = self.file_type == elf.RELOCATABLE
        self.sections = self._read_sections()
        self.kind = self._describe_kind()
        self._contents: dict[int, memoryview] = {}

    @cached_property
    def segments(self) -> list[Segment]:
        count = int(self.header["segment_count"])
        if count == elf.PN_XNUM and self.sections:
            count = self.sections[0].info
        rows = self._array(
            self.layout.segment, self.header["segments_at"], count, "program headers"
        )
        return [Segment(*row) for row in rows[list(Segment._fields)].tolist()]

    def content(self, section: Section) -> memoryview:
        if section.number not in self._contents:
            content = self.inflated(section)
            # A linked file may keep its relocations, but they have been applied already.
            if self.is_relocatable and section.number in self._relocation_sections:
                content = self._relocated(section, content)
            self._contents[section.number] = content
        return self._contents[section.number]

    def relocations_of(self, section: Section) -> list[Relocations]:
        """The relocations that apply, or were applied, to a section."""
        return [self.read_relocations(s) for s in self._relocation_sections.get(section.number, [])]

    def require_relocations(self, section: Section) -> None:
        if self.is_relocatable and section.size and section.number not in self._relocation_sections:
            cause = "its relocation section is missing, so the addresses in it are unknown"
            raise CorruptError(cause, self.name, section.name)

    def read_relocations(self, source: Section) -> Relocations:
        """The entries of a REL, RELA or CREL section."""
        cursor = self._cursor_over(self.inflated(source), source.name)
        if source.type == SectionType.CREL:
            return _relocations.decode_compact(cursor)
        mips64 = self.machine == Machine.MIPS and self.address_size == 8
        return _relocations.decode_fixed(cursor, source.type == SectionType.RELA, mips64)

    def code_addresses(self, pointers: Addresses) -> Addresses:
        descriptors = self.section_named(".opd") if self.machine == Machine.POWERPC64 else None
        if descriptors is None or descriptors.type == NOBITS:
            return super().code_addresses(pointers)
        # In PowerPC64's first ABI a function pointer names a descriptor that points to the code.
        code, found = self.read_integers(pointers, 8)
        return np.where(found & (self.section_at(pointers) == descriptors.number), code, pointers)

    def dynamic_values(self, tag: int) -> list[int]:
        """The values that the dynamic section holds under a tag."""
        values = []
        word = self.layout.header["entry"]
        for section in self.sections_of_type(SectionType.DYNAMIC):
            stored = self.data[section.file_offset : section.file_offset + section.size]
            pairs = np.frombuffer(stored, word, len(stored) // (2 * word.itemsize) * 2)
            values += pairs[1::2][pairs[::2] == tag].tolist()
        return values

    @cached_property
    def soname(self) -> str | None:
        for offset in self.dynamic_values(elf.DT_SONAME):
            dynamic = self.sections_of_type(SectionType.DYNAMIC)[0]
            return self._strings(dynamic.link, np.array([offset], np.uint64), dynamic.name)[0]
        return None

    def iter_notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and body of each note."""
        for section in self.sections_of_type(SectionType.NOTE):
            cursor = self.cursor(section)
            alignment = 8 if section.alignment == 8 else 4
            while cursor.remaining() >= _NOTE_HEADER_SIZE:
                owner_size, body_size, kind = cursor.uint32(), cursor.uint32(), cursor.uint32()
                if owner_size + body_size > cursor.remaining():
                    break  # Tools put other things in note sections, BOLT among them.
                owner = cursor.take(owner_size).rstrip(b"\0")
                cursor.skip(min(-cursor.position % alignment, cursor.remaining()))
                yield owner, kind, cursor.take(min(body_size, cursor.remaining()))
                cursor.skip(min(-cursor.position % alignment, cursor.remaining()))

    @cached_property
    def build_id(self) -> bytes | None:
        notes = self.iter_notes()
        return next((body for *key, body in notes if key == [b"GNU", elf.NT_GNU_BUILD_ID]), None)

    @cached_property
    def producers(self) -> list[str]:
        comments = b"\0".join(self.content(section) for section in self.sections_named(".comment"))
        return list(dict.fromkeys(decode(text) for text in comments.split(b"\0") if text))

    @cached_property
    def symbols(self) -> Symbols:
        """The full symbol table, or in a stripped file the dynamic one."""
        section = self.symbol_section
        return Symbols.none() if section is None else self.read_symbols(section)

    @cached_property
    def is_stripped(self) -> bool:
        return not self.sections_of_type(SectionType.SYMTAB)

    @cached_property
    def symbol_section(self) -> Section | None:
        full, dynamic = (self.sections_of_type(t) for t in (SectionType.SYMTAB, SectionType.DYNSYM))
        return next(iter(full + dynamic), None)

    @property
    def symbol_table_size(self) -> int:
        return self.symbol_section.size if self.symbol_section else 0

    def read_symbols(self, section: Section) -> Symbols:
        entries = self._symbol_entries(section)
        numbers = self._symbol_section_numbers(section, entries)
        bindings, types = np.divmod(entries["info"], 1 << elf.SYMBOL_TYPE_BITS)
        address, size = self._symbol_values(entries, numbers), entries["size"].astype(np.uint64)
        if self.is_relocatable:  # So that an import with an addend is still found by address.
            imports = np.flatnonzero(numbers == UNDEFINED)[1:]
            size[imports] = _room_an_import(len(imports))
        code = (types == SymbolType.FUNCTION) | (types == SymbolType.INDIRECT_FUNCTION)
        address[code] = self.code_addresses(address[code])
        names = self._strings(section.link, entries["name"].astype(np.uint32), section.name)
        labels = np.flatnonzero((types == SymbolType.NONE) & (size > 0) & (numbers > 0))
        is_part = [whole_of_part(name) is not None for name in names.take(labels)]
        types[labels[is_part]] = SymbolType.FUNCTION_PART
        return Symbols(names, address, size, types, bindings, numbers)

    def _array(self, dtype: np.dtype[np.generic], offset: int, count: int, what: str) -> Array:
        offset = int(offset)
        if count and offset + count * dtype.itemsize > len(self.data):
            cause = (
                f"truncated: {count * dtype.itemsize} bytes are needed at file offset "
                f"{offset:#x}, but the file has {len(self.data)}"
            )
            raise CorruptError(cause, self.name, what)
        return np.frombuffer(self.data, dtype, count, offset if count else 0)

    def _read_sections(self) -> list[Section]:
        dtype, offset = self.layout.section, int(self.header["sections_at"])
        if offset == 0:
            return []
        if self.header["section_size"] != dtype.itemsize:
            cause = f"entries of {self.header['section_size']} bytes, not {dtype.itemsize}"
            raise CorruptError(cause, self.name, "section headers", 0)
        # Values too large for the file header are kept in the first section header.
        first = self._array(dtype, offset, 1, "section headers")[0]
        count = int(self.header["section_count"] or first["size"])
        names_section = int(self.header["names_section"])
        if names_section == elf.SHN_XINDEX:
            names_section = int(first["link"])

        headers = self._array(dtype, offset, count, "section headers")
        limits.SECTIONS.check(count, f"a count of {count:,} sections", self.name)
        sections = [Section(n, "", *row[1:]) for n, row in enumerate(headers.tolist())]
        if names_section:
            self.sections = sections
            names = self._strings(names_section, headers["name"], "section headers")
            sections = [Section(s[0], n, *s[2:]) for s, n in zip(sections, names, strict=True)]
        if self.is_relocatable:
            return self._placed(sections)
        for section in sections:
            if section.is_loaded and section.address + section.size > 2**64:
                cause = f"{section.size} bytes at {section.address:#x} do not fit the address space"
                raise CorruptError(cause, self.name, section.name)
        return sections

    def _placed(self, sections: list[Section]) -> list[Section]:
        """Give loaded sections distinct addresses."""
        address = _SECTIONS_START
        placed = []
        for section in sections:
            placed.append(section._replace(address=address if section.is_loaded else 0))
            if section.is_loaded:
                address += room_when_placed(section.size)
            if address >> 8 * self.address_size:
                cause = f"a size of {section.size} bytes does not fit the address space"
                raise CorruptError(cause, self.name, section.name)
        return placed

    def _describe_kind(self) -> str:
        if self.file_type == elf.SHARED:
            return "PIE executable" if self._is_pie() else "shared object"
        kinds = {elf.RELOCATABLE: "object", elf.EXECUTABLE: "executable", elf.CORE: "core dump"}
        return kinds.get(self.file_type, "file")

    def _is_pie(self) -> bool:
        """A static PIE names no interpreter and libc does, so the linker's own flag decides."""
        if not self.sections_of_type(SectionType.DYNAMIC):
            return any(segment.type == elf.PT_INTERP for segment in self.segments)
        return any(flags & elf.DF_1_PIE for flags in self.dynamic_values(elf.DT_FLAGS_1))

    def _strings(self, number: int, offsets: Array, user: str) -> StringTable:
        if number >= len(self.sections):
            raise CorruptError(f"its string table, section {number}, is missing", self.name, user)
        # Copied, so that names outlive the file.
        data = bytes(self.inflated(self.sections[number]))
        if len(offsets) and offsets.max() > max(len(data) - 1, 0):
            cause = f"the name of entry {offsets.argmax()} lies outside the string table"
            raise CorruptError(cause, self.name, user)
        names = StringTable(data, offsets)
        names.check_size(len(self.data), self.name)
        return names

    def inflated(self, section: Section) -> memoryview:
        """A section's content before any relocation."""
        stored = self.stored_bytes(section)
        if not section.flags & SectionFlag.COMPRESSED.value:
            return stored
        dtype, place = self.layout.compression, (self.name, section.name)
        if len(stored) < dtype.itemsize:
            raise CorruptError("truncated: no room for the compression header", *place, 0)
        header = np.frombuffer(stored, dtype, 1)[0]
        if int(header["type"]) not in _CODECS:
            raise UnsupportedError(f"unknown compression type {header['type']}", *place, 0)
        size, size_offset = int(header["size"]), self.address_size
        what = f"the declared size of {size:,} bytes"
        limits.INFLATED_SECTION.check(size, what, *place, size_offset)
        limits.check_expansion(self._declared_bytes, "inflated sections", len(self.data), self.name)
        stream = stored[dtype.itemsize :]
        content = inflate(_CODECS[int(header["type"])], stream, size, *place, dtype.itemsize)
        if len(content) != size:
            real = "more" if len(content) > size else len(content)
            cause = f"the compressed section declares {size} bytes but holds {real}"
            raise CorruptError(cause, *place, size_offset)
        return memoryview(content).toreadonly()

    @cached_property
    def _declared_bytes(self) -> int:
        """Of all compressed sections. One that is refused by itself does not count."""
        dtype, most = self.layout.compression, limits.INFLATED_SECTION.value
        places = (s.file_offset for s in self.sections if s.flags & SectionFlag.COMPRESSED.value)
        sizes = (
            int(np.frombuffer(self.data, dtype, 1, place)[0]["size"])
            for place in places
            if place + dtype.itemsize <= len(self.data)
        )
        return sum(size for size in sizes if size <= most)

    @cached_property
    def _relocation_sections(self) -> dict[int, list[Section]]:
        by_target = defaultdict(list)
        for section in self.sections:
            if section.type in RELOCATION_TYPES:
                by_target[section.info].append(section)
        return dict(by_target)

    def _relocated(self, section: Section, content: memoryview) -> memoryview:
        result = bytearray(content)
        cursor = self._cursor_over(content, section.name)
        rules = abi_of(self).relocations
        # Code has many kinds of relocation that no reader needs.
        strict = not section.is_code
        for relocations in self.relocations_of(section):
            values = self._relocation_values
            _relocations.apply(cursor, result, section.address, relocations, values, rules, strict)
        return memoryview(result).toreadonly()

    @cached_property
    def _relocation_values(self) -> Addresses:
        if self.symbol_section is None:
            return np.zeros(1, np.uint64)
        entries = self._symbol_entries(self.symbol_section)
        numbers = self._symbol_section_numbers(self.symbol_section, entries)
        return self._symbol_values(entries, numbers)

    def _symbol_entries(self, section: Section) -> Array:
        content, dtype = self.inflated(section), self.layout.symbol
        if extra := len(content) % dtype.itemsize:
            cause = f"truncated: the last symbol has {extra} of its {dtype.itemsize} bytes"
            raise CorruptError(cause, self.name, section.name, len(content) - extra)
        return np.frombuffer(content, dtype)

    def _symbol_section_numbers(self, section: Section, entries: Array) -> Indices:
        numbers: Indices = entries["section"].astype(np.int64)
        escaped = np.flatnonzero(numbers == elf.SHN_XINDEX)
        numbers[numbers >= elf.SHN_LORESERVE] = NO_SECTION
        if len(escaped):
            tables = self.sections_of_type(SectionType.SYMTAB_SHNDX)
            content = next((self.inflated(s) for s in tables if s.link == section.number), b"")
            if len(content) != 4 * len(entries):
                cause = "its table of extended section indices is missing or of the wrong size"
                raise CorruptError(cause, self.name, section.name)
            numbers[escaped] = np.frombuffer(content, self.layout.section["link"])[escaped]
        if len(numbers) and numbers.max() >= len(self.sections):
            row = int(numbers.argmax())
            cause = f"symbol {row} is in section {numbers[row]}, which does not exist"
            raise CorruptError(cause, self.name, section.name, row * entries.itemsize)
        return numbers

    def _symbol_values(self, entries: Array, numbers: Indices) -> Addresses:
        values: Addresses = entries["value"].astype(np.uint64)
        if self.is_relocatable:
            values += pick(self._section_starts, numbers)
            imports = np.flatnonzero(numbers == UNDEFINED)[1:]  # Symbol 0 is the null symbol.
            room = _room_an_import(len(imports))
            values[imports] = _IMPORTS_START + room * np.arange(len(imports))
        return values


def _room_an_import(count: int) -> int:
    return min(_MOST_ROOM_AN_IMPORT, (_SECTIONS_START - _IMPORTS_START) // (count + 1) & ~15)
