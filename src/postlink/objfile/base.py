"""What every kind of object file offers to the table readers."""

import re
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import (
    LARGEST_U64,
    Addresses,
    Array,
    Buffer,
    Indices,
    Mask,
    at_every_byte,
    distinct,
    pick,
)
from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Kind
from postlink.objfile.symbols import UNDEFINED, SymbolIndex, Symbols, SymbolType

PROGBITS = 1
NOBITS = 8  # The type of a section that takes no room in the file.
_PLACED_ALIGNMENT = 16
NO_SECTIONS = "it has no section headers, so nothing in it can be found; use the unstripped file"


class Machine(IntEnum):
    """ELF's numbers, which the other formats are translated to."""

    NONE = 0
    SPARC = 2
    I386 = 3
    MIPS = 8
    POWERPC = 20
    POWERPC64 = 21
    S390 = 22
    ARM = 40
    SPARC64 = 43
    X86_64 = 62
    HEXAGON = 164
    AARCH64 = 183
    RISCV = 243
    BPF = 247
    LOONGARCH = 258


_MACHINE_NAMES: dict[int, str] = {
    **{machine: machine.name.lower() for machine in Machine},
    Machine.X86_64: "x86-64",
}


class SectionFlag(IntFlag):
    WRITE = 0x1
    ALLOC = 0x2
    EXECUTE = 0x4
    GROUP = 0x200
    THREAD_LOCAL = 0x400
    COMPRESSED = 0x800


class Section(NamedTuple):
    number: int
    name: str
    type: int
    flags: int
    address: int
    file_offset: int
    #: Bytes in the file, which for a compressed section is less than its content.
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0

    @property
    def is_loaded(self) -> bool:
        """Whether the section has addresses of its own. Thread-local zeros have none."""
        thread_zeros = self.type == NOBITS and self.flags & SectionFlag.THREAD_LOCAL.value
        return bool(self.flags & SectionFlag.ALLOC.value) and not thread_zeros

    @property
    def is_code(self) -> bool:
        return self.is_loaded and bool(self.flags & SectionFlag.EXECUTE.value)

    @property
    def is_writable_code(self) -> bool:
        return self.is_code and bool(self.flags & SectionFlag.WRITE.value)


def room_when_placed(size: int) -> int:
    """For a section of a relocatable object: aligned, and so that no end is another's start."""
    return (size + 2 * _PLACED_ALIGNMENT) & -_PLACED_ALIGNMENT


class ObjectFile:
    """One executable, shared object or relocatable object.

    A relocatable object has no addresses yet. Its sections and undefined symbols are given
    distinct ones, as a linker would, and `content` applies its relocations. So readers see one
    address space in every kind of file, and `section_offsets` undoes that for display.
    """

    format = "unknown"
    kind = "object"
    machine: int = Machine.NONE
    address_size = 8
    big_endian = False
    is_relocatable = False

    def __init__(self, data: memoryview, name: str, member: str | None = None) -> None:
        self.data = data
        #: For messages: the path, or `archive(member)`.
        self.name = name
        self.member = member
        self.sections: list[Section] = []

    @property
    def machine_name(self) -> str:
        return _MACHINE_NAMES.get(self.machine, f"machine {self.machine}")

    @cached_property
    def build_id(self) -> bytes | None:
        return None

    @cached_property
    def producers(self) -> list[str]:
        """The compilers and linkers that the file names."""
        return []

    @property
    def clang_releases(self) -> list[int]:
        """The major versions of clang among the `producers`."""
        return [int(n) for n in re.findall(r"clang version (\d{1,9})", " ".join(self.producers))]

    @cached_property
    def is_stripped(self) -> bool:
        """Whether the full symbol table is gone. Exported symbols may be left."""
        return len(self.symbols) == 0

    @cached_property
    def symbols(self) -> Symbols:
        """May be assigned before its first use, to bring symbols from another file."""
        return Symbols.none()

    @property
    def symbol_table_size(self) -> int:
        return 0

    def sections_named(self, *names: str) -> list[Section]:
        return [section for section in self.sections if section.name in names]

    def sections_of_type(self, *types: int) -> list[Section]:
        return [section for section in self.sections if section.type in types]

    def section_named(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def stored_bytes(self, section: Section) -> memoryview:
        """A section's bytes as they lie in the file."""
        if section.type == NOBITS:
            return memoryview(b"")
        if section.file_offset + section.size > len(self.data):
            cause = (
                f"truncated: the section's {section.size} bytes at file offset "
                f"{section.file_offset:#x} end past the file's {len(self.data)}"
            )
            raise CorruptError(cause, self.name, section.name, 0)
        return self.data[section.file_offset : section.file_offset + section.size]

    def content(self, section: Section) -> memoryview:
        """A section's bytes, inflated and relocated where that applies."""
        return self.stored_bytes(section)

    def cursor(self, section: Section) -> Cursor:
        return self._cursor_over(self.content(section), section.name)

    def _cursor_over(self, content: Buffer, place: str) -> Cursor:
        return Cursor(content, self.name, place, self.big_endian, self.address_size)

    def require_relocations(self, section: Section) -> None:
        """Refuse a section of addresses that has lost the relocations that give them."""

    def section_at(self, addresses: Addresses) -> Indices:
        """The number of the loaded section that holds each address, or -1."""
        return self._section_ranges.find(addresses)

    def room_after(self, addresses: Addresses) -> Addresses:
        """The bytes from each address to the end of its section."""
        return pick(self.section_ends, self.section_at(addresses)) - addresses

    def section_column(self, numbers: Indices) -> Column:
        return Column(numbers, Kind.TEXT, self._section_names)

    def is_code(self, addresses: Addresses) -> Mask:
        """Whether each address is in an executable section, and not in a variable there.

        A little code makes a whole section of data executable, as kexec's does in Linux 7.
        """
        executable = np.array([section.is_code for section in self.sections], bool)
        code: Mask = pick(executable, self.section_at(addresses))
        if self._variables_among_code is not None:
            code &= self._variables_among_code.find(addresses) < 0
        return code

    def read_integers(self, addresses: Addresses, width: int) -> tuple[Addresses, Mask]:
        """The unsigned integer of `width` bytes at each address, and whether it is in the file."""
        values = np.zeros(len(addresses), np.uint64)
        found = np.zeros(len(addresses), bool)
        numbers = self.section_at(addresses)
        dtype = f"{'>' if self.big_endian else '<'}u{width}"
        for number in distinct(numbers[numbers >= 0]).tolist():
            section = self.sections[number]
            rows = np.flatnonzero(numbers == number)
            offsets = addresses[rows] - np.uint64(section.address)
            if section.type == NOBITS:  # Zeros, unless this file holds only debug information.
                found[rows] = bool(section.flags & SectionFlag.WRITE)
                continue
            stored = at_every_byte(self.content(section), dtype)
            inside = offsets < len(stored)
            values[rows[inside]], found[rows[inside]] = stored[offsets[inside]], True
        return values, found

    def read_bytes(self, addresses: Addresses, count: int) -> Array:
        """A row of `count` bytes for each address. What the file does not hold reads as 0."""
        result = np.zeros((len(addresses), count), np.uint8)
        numbers = self.section_at(addresses)
        for number in distinct(numbers[numbers >= 0]).tolist():
            section = self.sections[number]
            content = np.frombuffer(self.content(section), np.uint8)
            rows = np.flatnonzero(numbers == number)
            offsets = addresses[rows] - np.uint64(section.address)
            for position in range(count):
                inside = offsets < max(len(content) - position, 0)
                result[rows[inside], position] = content[offsets[inside] + np.uint64(position)]
        return result

    def code_addresses(self, pointers: Addresses) -> Addresses:
        """Where the code of each function starts. On Arm and MIPS, bit 0 picks the encoding."""
        return pointers & ~np.uint64(self.machine in (Machine.ARM, Machine.MIPS))

    def section_offsets(self, addresses: Addresses) -> tuple[Indices, Addresses]:
        """Each address as a section number and an offset; a section's very end counts as in it."""
        numbers = self._section_ranges_with_ends.find(addresses)
        return numbers, addresses - pick(self._section_starts, numbers)

    @cached_property
    def section_ends(self) -> Addresses:
        return np.array([min(s.address + s.size, LARGEST_U64) for s in self.sections], np.uint64)

    @cached_property
    def code_size(self) -> int:
        return sum(section.size for section in self.sections if section.is_code)

    @property
    def code_span(self) -> tuple[int, int]:
        """From the lowest address of code to the end of the highest."""
        code = [section for section in self.sections if section.is_code and section.size]
        end = max((int(self.section_ends[section.number]) for section in code), default=0)
        return min((section.address for section in code), default=0), end

    @property
    def holds_code(self) -> bool:
        """False for a separate debug file, which has only the headers of the sections of code."""
        return any(section.is_code and section.type != NOBITS for section in self.sections)

    @cached_property
    def functions(self) -> SymbolIndex:
        """The functions defined here."""
        return SymbolIndex(self.symbols, self.symbols.is_function)

    @cached_property
    def named_places(self) -> SymbolIndex:
        """Functions, data and sized labels, and in a relocatable object undefined symbols."""
        symbols = self.symbols
        label = (symbols.type == SymbolType.NONE) & (symbols.size > 0)
        defined = ((symbols.type == SymbolType.DATA) | label) & (symbols.section > 0)
        # Only in a relocatable object, or for a PLT entry, has an undefined symbol an address.
        imported = (symbols.section == UNDEFINED) & (symbols.address != 0)
        return SymbolIndex(symbols, symbols.is_function | defined | imported)

    def function_names(self, starts: Addresses) -> Column:
        """The name of the function that starts at each address."""
        return self.functions.name_column(self.functions.starting_at(starts))

    @cached_property
    def _variables_among_code(self) -> RangeIndex | None:
        mixed = [section.number for section in self.sections if section.is_writable_code]
        if not mixed:
            return None
        symbols = self.symbols
        chosen = (symbols.type == SymbolType.DATA) & np.isin(symbols.section, mixed)
        return RangeIndex(symbols.address[chosen], symbols.size[chosen])

    @cached_property
    def _section_names(self) -> list[str]:
        return [section.name for section in self.sections]

    @cached_property
    def _section_starts(self) -> Addresses:
        return np.array([section.address for section in self.sections], np.uint64)

    @cached_property
    def _section_ranges(self) -> RangeIndex:
        sizes = [section.size if section.is_loaded else 0 for section in self.sections]
        return RangeIndex(self._section_starts, np.array(sizes, np.uint64))

    @cached_property
    def _section_ranges_with_ends(self) -> RangeIndex:
        sizes = np.array([section.size for section in self.sections], np.uint64) + np.uint64(1)
        loaded = np.array([section.is_loaded for section in self.sections], bool)
        return RangeIndex(self._section_starts, sizes * loaded)
