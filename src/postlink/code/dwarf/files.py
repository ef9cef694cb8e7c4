"""Finds debug information that is not in the program: separate files, split units, packages."""

import os
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from postlink.code.dwarf.layout import Attribute
from postlink.code.dwarf.sections import Sections, has_dwarf
from postlink.code.dwarf.units import Unit, Units
from postlink.core.errors import AbsentError, FileError, UsageError
from postlink.core.files import map_file
from postlink.core.names import decode
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import MAGIC

DEBUG_ROOT = Path("/usr/lib/debug")

# The kinds of section in a package's index. Before DWARF 5, number 8 was for macros.
_PACKAGED = {1: "info", 3: "abbrev", 6: "str_offsets", 8: "rnglists"}


def open_elf(path: str | Path) -> ElfFile:
    data = map_file(path)
    if data[:4] != MAGIC:
        raise FileError("not an ELF file", os.fspath(path))
    return ElfFile(data, os.fspath(path))


def find_debug_file(program: ObjectFile, given: str | None = None) -> ObjectFile | None:
    """The file with the program's DWARF: the given one, itself, or one that it points to."""
    if given is not None:
        file = open_elf(given)
        if not _describes(file, program):
            raise UsageError(f"this is the debug file of another build than {program.name}", given)
        return file if has_dwarf(file) else None
    if has_dwarf(program):
        return program
    return next(filter(has_dwarf, _iter_separate_files(program)), None)


def _describes(file: ObjectFile, program: ObjectFile) -> bool:
    if file.build_id and program.build_id:
        return file.build_id == program.build_id
    ours, theirs = ([(s.address, s.size) for s in f.sections if s.is_code] for f in (file, program))
    return ours == theirs


def _iter_separate_files(program: ObjectFile) -> Iterator[ObjectFile]:
    """Looks where GDB does: by build id, and then by the name in `.gnu_debuglink`."""
    if program.build_id and is_file(path := _path_by_build_id(program.build_id)):
        yield open_elf(path)
    if section := program.section_named(".gnu_debuglink"):
        cursor = program.cursor(section)
        name = decode(cursor.string())
        cursor.skip(-cursor.position % 4)
        checksum = cursor.uint32()
        folder = _folder_of(program)
        for place in (folder, folder / ".debug", Path(f"{DEBUG_ROOT}{folder}")):
            if is_file(place / name) and zlib.crc32(map_file(place / name)) == checksum:
                yield open_elf(place / name)


def open_supplement(file: ObjectFile) -> Units:
    """The file that dwz names in `.gnu_debugaltlink`, or in DWARF 5's `.debug_sup`."""
    if section := file.section_named(".gnu_debugaltlink"):
        cursor = file.cursor(section)
        name = decode(cursor.string())
        build_id = cursor.take(cursor.remaining())
    else:
        name, build_id = decode(Sections(file).cursor("sup", 3).string()), None
    for path in (_folder_of(file) / name, _path_by_build_id(build_id or b"")):
        if is_file(path) and (found := open_elf(path)) and build_id in (None, found.build_id):
            return Units(Sections(found), (0, 0))
    raise AbsentError(f"part of its debug information is in {name}, which is missing", file.name)


class SplitUnits:
    """Finds the other half of a skeleton unit (-gsplit-dwarf), in a package or its own file."""

    def __init__(self, program: ObjectFile, debug_file: ObjectFile, package: str | None) -> None:
        self._folder = _folder_of(program)
        beside = (f"{file.name}.dwp" for file in (program, debug_file))
        path = package or next(filter(is_file, beside), None)
        self._package = Sections(open_elf(path), ".dwo") if path else None
        if self._package and not self._package.file.section_named(".debug_cu_index"):
            raise FileError("not a DWARF package: it has no .debug_cu_index", path)

    def find(self, skeleton: Unit) -> Unit | None:
        for sections in self._iter_places(skeleton):
            units = Units(sections, skeleton.units.code)
            for unit in map(units.at, units.offsets):
                if unit.split_id == skeleton.split_id:
                    unit.link(skeleton)
                    return unit
        return None

    def _iter_places(self, skeleton: Unit) -> Iterator[Sections]:
        if self._package and skeleton.split_id in self._index:
            yield self._package.restricted(self._index[skeleton.split_id])
        name = Path(skeleton.text(Attribute.DWO_NAME) or "")
        compiled_in = Path(skeleton.text(Attribute.COMP_DIR) or "")
        for path in (compiled_in / name, self._folder / name, self._folder / name.name):
            if is_file(path):
                yield Sections(open_elf(path), ".dwo")

    @cached_property
    def _index(self) -> dict[int | None, dict[str, tuple[int, int]]]:
        """For each unit's id, its share of each of the package's sections."""
        assert self._package is not None
        cursor = Sections(self._package.file).cursor("cu_index", 4)
        kind_count, unit_count = cursor.fitting(cursor.uint32(), 4), cursor.uint32()
        cursor.fitting(unit_count, 8 * kind_count)
        slots = range(cursor.fitting(cursor.uint32(), 12))
        ids = [cursor.uint64() for _ in slots]
        id_of_row = {cursor.uint32(): unit_id for unit_id in ids}
        kinds = [_PACKAGED.get(cursor.uint32(), "") for _ in range(kind_count)]
        offsets = [[cursor.uint32() for _ in kinds] for _ in range(unit_count)]
        return {
            id_of_row.get(row): {
                kind: (start, cursor.uint32()) for kind, start in zip(kinds, starts, strict=True)
            }
            for row, starts in enumerate(offsets, 1)
        }


def _path_by_build_id(build_id: bytes) -> Path:
    return DEBUG_ROOT / ".build-id" / build_id[:1].hex() / f"{build_id[1:].hex()}.debug"


def _folder_of(file: ObjectFile) -> Path:
    return Path(os.path.realpath(file.name)).parent


def is_file(path: str | Path) -> bool:
    """Unlike `Path.is_file`, false also for a name that is too long or out of reach."""
    return os.path.isfile(path)  # noqa: PTH113
