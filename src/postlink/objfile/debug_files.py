"""Gives a stripped program back its symbols and side tables, from its separate debug file."""

import os
import zlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import pick
from postlink.core.cursor import Cursor
from postlink.core.errors import FileError, PostlinkError, UsageError, warn
from postlink.core.files import PathLike, map_file
from postlink.core.names import decode
from postlink.objfile.base import NO_SECTIONS, NOBITS, ObjectFile, Section
from postlink.objfile.elf import RELOCATION_TYPES, ElfFile
from postlink.objfile.elf_layout import MAGIC, SectionType
from postlink.objfile.relocations import Relocations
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

    def relocations_of(self, section: Section) -> list[Relocations]:
        """They number symbols, so they must come from the same file as those."""
        if self.debug_file.is_stripped:
            return super().relocations_of(section)
        theirs = self.debug_file.section_named(section.name)
        return self.debug_file.relocations_of(theirs) if theirs else []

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


class DebugLink(NamedTuple):
    name: str
    checksum: int


def debug_link(program: ObjectFile) -> DebugLink | None:
    section = program.section_named(".gnu_debuglink")
    if section is None:
        return None
    cursor = program.cursor(section)
    name = decode(cursor.string())
    cursor.skip(-cursor.position % 4)
    return DebugLink(name, cursor.uint32())


def with_debug_file(program: ObjectFile, given: PathLike | None = None) -> ObjectFile:
    """`program` joined to the given debug file, or else to one that it points to."""
    is_linked = isinstance(program, ElfFile) and not program.is_relocatable
    if given is not None:
        if not is_linked:
            raise UsageError("only a linked ELF file has a separate debug file", program.name)
        return Rejoined(program, _open_given(program, os.fspath(given)))
    if is_linked and _may_have_been_split(program):
        try:
            if found := _find_debug_file(program):
                return Rejoined(program, found)
        except PostlinkError as error:
            warn(f"{error}; going on without a debug file")
    return program


def _may_have_been_split(program: ObjectFile) -> bool:
    """Stripping may take only the DWARF, or with it only some symbols, such as the local ones."""
    has_link = program.section_named(".gnu_debuglink") is not None
    return program.is_stripped or has_link or not program.section_named(".debug_info")


def _open_given(program: ObjectFile, path: str) -> ElfFile:
    file = open_elf(path)
    if not program.sections:
        raise UsageError(NO_SECTIONS, program.name)
    if file.holds_code and not program.holds_code:
        raise UsageError(
            "it holds no code; give the program first, and this as its debug file", program.name
        )
    if file.is_stripped and not file.section_named(".debug_info"):
        raise UsageError("not a debug file: it has neither symbols nor debug information", path)
    is_same = _is_same_build(program, file)
    if is_same is None:
        cause = f"cannot check that it belongs to {program.name}"
        warn(f"{path}: {cause}; link with --build-id, or use objcopy --add-gnu-debuglink")
    elif not is_same:
        raise UsageError(f"this is the debug file of another build than {program.name}", path)
    return file


def _is_same_build(program: ObjectFile, file: ElfFile) -> bool | None:
    """None if nothing can tell. Two builds often have code sections of the same size."""
    ours, theirs = ([s for s in each.sections if s.is_code] for each in (program, file))
    if file.build_id and program.build_id:
        return file.build_id == program.build_id
    if file.is_relocatable or _places(ours) != _places(theirs):
        return False
    if file.holds_code:
        pairs = zip(ours, theirs, strict=True)
        return all(program.content(our) == file.content(their) for our, their in pairs)
    link = debug_link(program)
    return link and link.checksum == zlib.crc32(file.data)


def _places(sections: list[Section]) -> list[tuple[int, int]]:
    return [(section.address, section.size) for section in sections]


def _find_debug_file(program: ObjectFile) -> ElfFile | None:
    """Looks where GDB does: by build id, and then by the name in `.gnu_debuglink`."""
    paths = [path_by_build_id(program.build_id)] if program.build_id else []
    if link := debug_link(program):
        folder = folder_of(program)
        places = (folder, folder / ".debug", Path(f"{DEBUG_ROOT}{folder}"))
        paths += [place / link.name for place in places]
    for path in filter(is_file, paths):
        if os.path.realpath(path) == os.path.realpath(program.name):
            continue  # The debug file may have the program's name, in another folder.
        if _is_same_build(program, file := open_elf(path)):
            return file
        warn(f"{path}: left out, as it is the debug file of another build than {program.name}")
    return None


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
