"""Writes small ELF files. It shares no code with the reader that it tests."""

import struct
from dataclasses import dataclass, field

PROGBITS, SYMTAB, STRTAB, RELA, NOTE, NOBITS, REL = 1, 2, 3, 4, 7, 8, 9
WRITE, ALLOC, EXECUTE, COMPRESSED = 0x1, 0x2, 0x4, 0x800
NOTYPE, OBJECT, FUNC, SECTION = 0, 1, 2, 3
LOCAL, GLOBAL, WEAK = 0, 1, 2
RELOCATABLE, EXECUTABLE, SHARED = 1, 2, 3


def uleb(value):
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


@dataclass
class Section:
    name: str
    data: bytes = b""
    type: int = PROGBITS
    flags: int = 0
    address: int = 0
    link: int = 0
    info: int = 0
    entry_size: int = 0


@dataclass
class Elf:
    """Add sections and symbols, and then `write`. Local symbols should be added first."""

    bits: int = 64
    big_endian: bool = False
    machine: int = 62
    type: int = EXECUTABLE
    entry: int = 0
    sections: list = field(default_factory=list)
    symbols: list = field(default_factory=list)
    relocations: dict = field(default_factory=dict)

    def pack(self, layout, *values):
        """Like `struct.pack` in this file's byte order; `A` is a field as wide as an address."""
        layout = layout.replace("A", "Q" if self.bits == 64 else "I")
        return struct.pack((">" if self.big_endian else "<") + layout, *values)

    def section(self, name, data=b"", **fields):
        """Add a section and return its number."""
        self.sections.append(Section(name, bytes(data), **fields))
        return len(self.sections)

    def code(self, data, address=0x1000, name=".text"):
        return self.section(name, data, flags=ALLOC | EXECUTE, address=address)

    def symbol(self, name, value=0, size=0, section=1, type=FUNC, binding=GLOBAL):
        """Add a symbol, whose name may be bytes, and return its number."""
        self.symbols.append((name, value, size, section, binding << 4 | type))
        return len(self.symbols)

    def relocate(self, section, offset, type, symbol, addend=0):
        info = symbol << (32 if self.bits == 64 else 8) | type
        entry = self.pack("AAA", offset, info, addend % (1 << self.bits))
        self.relocations.setdefault(section, []).append(entry)

    def write(self, path):
        path.write_bytes(self.build())
        return path

    def build(self):
        sections = [*self.sections, *self._symbol_sections(), Section(".shstrtab", type=STRTAB)]
        sections[-1].data, name_offsets = _strings(section.name for section in sections)
        header_size, entry_size = (64, 64) if self.bits == 64 else (52, 40)
        loaded = [s for s in sections if s.flags & ALLOC and self.type != RELOCATABLE]
        segment_size = 56 if self.bits == 64 else 32
        body, headers, segments = bytearray(), [bytes(entry_size)], []
        start = header_size + segment_size * len(loaded)
        for s, name in zip(sections, name_offsets, strict=True):
            offset = start + len(body)
            place = (s.address, offset, len(s.data))
            links = (s.link, s.info, 1, s.entry_size)
            headers.append(self.pack("IIAAAAIIAA", name, s.type, s.flags, *place, *links))
            if s.flags & ALLOC and self.type != RELOCATABLE:
                segments.append(self._segment(s, offset))
            body += b"" if s.type == NOBITS else s.data
            body += bytes(-(start + len(body)) % 8)
        ident = b"\x7fELF" + bytes([self.bits // 32, 1 + self.big_endian, 1]) + bytes(9)
        places = (self.entry, header_size if loaded else 0, start + len(body))
        sizes = (header_size, segment_size, len(loaded), entry_size, len(headers), len(sections))
        header = ident + self.pack("HHIAAAI6H", self.type, self.machine, 1, *places, 0, *sizes)
        return b"".join([header, *segments, body, *headers])

    def _segment(self, section, offset):
        flags = 4 | bool(section.flags & EXECUTE) | 2 * bool(section.flags & WRITE)
        stored = 0 if section.type == NOBITS else len(section.data)
        place = (offset, section.address, section.address, stored, len(section.data))
        if self.bits == 64:
            return self.pack("II6Q", 1, flags, *place, 1)
        return self.pack("8I", 1, *place, flags, 1)

    def _symbol_sections(self):
        if not self.symbols:
            return []
        names, offsets = _strings(symbol[0] for symbol in self.symbols)
        entries = [bytes(24 if self.bits == 64 else 16)]
        for name, (_, value, size, section, info) in zip(offsets, self.symbols, strict=True):
            if self.bits == 64:
                entries.append(self.pack("IBBHQQ", name, info, 0, section, value, size))
            else:
                entries.append(self.pack("IIIBBH", name, value, size, info, 0, section))
        number = len(self.sections) + 1
        first_global = 1 + sum(symbol[4] >> 4 == LOCAL for symbol in self.symbols)
        links = {"link": number + 1, "info": first_global, "entry_size": len(entries[0])}
        sections = [Section(".symtab", b"".join(entries), SYMTAB, **links)]
        sections.append(Section(".strtab", names, STRTAB))
        for target, rows in self.relocations.items():
            name = ".rela" + self.sections[target - 1].name
            links = {"link": number, "info": target, "entry_size": len(rows[0])}
            sections.append(Section(name, b"".join(rows), RELA, **links))
        return sections


def _strings(names):
    table, offsets = bytearray(1), []
    for name in names:
        offsets.append(len(table))
        table += (name if isinstance(name, bytes) else name.encode()) + b"\0"
    return bytes(table), offsets
