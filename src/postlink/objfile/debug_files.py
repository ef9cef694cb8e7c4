"""Gives a stripped program back its symbols and side tables, from its separate debug file."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from postlink.core.arrays import pick
from postlink.core.cursor import Cursor
from postlink.core.errors import FileError, PostlinkError, UsageError, warn
from postlink.core.files import PathLike, map_file
from postlink.core.names import decode
from postlink.objfile.base import NOBITS, ObjectFile, Section
from postlink.objfile.elf import RELOCATION_TYPES, ElfFile
from postlink.objfile.elf_layout import MAGIC, SectionType
from postlink.objfile.symbols import NO_SECTION, Symbols

DEBUG_ROOT = Path("/usr/lib/debug")
# These number the debug file's own sections and symbols, so they mean nothing in another file.
_NOT_LENT = RELOCATION_TYPES | {SectionType.SYMTAB, SectionType.SYMTAB_SHNDX, NOBITS}


class Rejoined(ElfFile):
    """A linked program, with the symbols and the unloaded sections of its debug file.

    DWARF stays in `debug_file`, since it names further files relative to that one.
    """

    def __init__(self, program: ObjectFile, debug_file: ElfFile) -> None:
        self._originals: dict[int, Section] = {}
        super().__init__(program.data, program.name, program.member)
        self.debug_file = debug_file
        here = {(s.name, s.address): s.number for s in reversed(self.sections)}
        #: Our number for each of the debug file's sections.
        self._numbers = np.array(
            [here.get((s.name, s.address), NO_SECTION) for s in debug_file.sections], np.int64
        )
        for section in debug_file.sections:
            if self._numbers[section.number] == NO_SECTION and _can_be_lent(section):
                self._borrow(section)

    def _borrow(self, original: Section) -> None:
        number = len(self.sections)
        is_linked = original.link < len(self._numbers)
        link = max(int(self._numbers[original.link]), 0) if is_linked else 0
        self._originals[number] = original
        # No flags: the debug file hands the bytes over inflated.
        self.sections.append(original._replace(number=number, link=link, flags=0, file_offset=0))

    def stored_bytes(self, section: Section) -> memoryview:
        original = self._originals.get(section.number)
        return self.debug_file.content(original) if original else super().stored_bytes(section)

    def cursor(self, section: Section) -> Cursor:
        """An error names the file that holds the faulty bytes."""
        original = self._originals.get(section.number)
        return self.debug_file.cursor(original) if original else super().cursor(section)

    @cached_property
    def symbols(self) -> Symbols:
        if self.debug_file.is_stripped:
            return super().symbols
        theirs = self.debug_file.symbols
        # PowerPC64's function descriptors are data, which only the program has.
        address = np.where(theirs.is_function, self.code_addresses(theirs.address), theirs.address)
        section = pick(self._numbers, theirs.section, NO_SECTION)
        return replace(theirs, address=address, section=section)

    @cached_property
    def is_stripped(self) -> bool:
        return self.debug_file.is_stripped and not self.sections_of_type(SectionType.SYMTAB)

    @property
    def symbol_table_size(self) -> int:
        return max(super().symbol_table_size, self.debug_file.symbol_table_size)


def _can_be_lent(section: Section) -> bool:
    is_dwarf = section.name.startswith((".debug_", ".zdebug_"))
    return not (section.is_loaded or is_dwarf or section.type in _NOT_LENT)


def with_debug_file(program: ObjectFile, given: PathLike | None = None) -> ObjectFile:
    """`program` joined to the given debug file or, if it is stripped, to one that it points to."""
    is_linked = isinstance(program, ElfFile) and not program.is_relocatable
    if given is not None:
        if not is_linked:
            raise UsageError("only a linked ELF file has a separate debug file", program.name)
        return Rejoined(program, _open_debug_file(program, os.fspath(given)))
    if is_linked and program.is_stripped:
        try:
            if found := next(iter_debug_files(program), None):
                return Rejoined(program, found)
        except PostlinkError as error:
            warn(f"{error}; going on without a debug file")
    return program


def _open_debug_file(program: ObjectFile, path: str) -> ElfFile:
    file = open_elf(path)
    if file.build_id and program.build_id:
        is_same_build = file.build_id == program.build_id
    else:
        is_same_build = _code_ranges(file) == _code_ranges(program)
    if file.is_relocatable or not is_same_build:
        raise UsageError(f"this is the debug file of another build than {program.name}", path)
    return file


def _code_ranges(file: ObjectFile) -> list[tuple[int, int]]:
    return [(section.address, section.size) for section in file.sections if section.is_code]


def iter_debug_files(program: ObjectFile) -> Iterator[ElfFile]:
    """Looks where GDB does: by build id, and then by the name in `.gnu_debuglink`."""
    if program.build_id and is_file(path := path_by_build_id(program.build_id)):
        yield open_elf(path)
    if section := program.section_named(".gnu_debuglink"):
        cursor = program.cursor(section)
        name = decode(cursor.string())
        cursor.skip(-cursor.position % 4)
        checksum = cursor.uint32()
        folder = folder_of(program)
        for place in (folder, folder / ".debug", Path(f"{DEBUG_ROOT}{folder}")):
            if is_file(place / name) and zlib.crc32(map_file(place / name)) == checksum:
                yield open_elf(place / name)


def open_elf(path: str | Path) -> ElfFile:
    data = map_file(path)
    if data[:4] != MAGIC:
        raise FileError("not an ELF file", os.fspath(path))
    return ElfFile(data, os.fspath(path))


def path_by_build_id(build_id: bytes) -> Path:
    return DEBUG_ROOT / ".build-id" / build_id[:1].hex() / f"{build_id[1:].hex()}.debug"


def folder_of(file: ObjectFile) -> Path:
    return Path(os.path.realpath(file.name)).parent


def is_file(path: str | Path) -> bool:
    """Unlike `Path.is_file`, false also for a name that is too long or out of reach."""
    return os.path.isfile(path)  # noqa: PTH113
