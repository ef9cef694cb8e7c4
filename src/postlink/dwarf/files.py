"""Finds debug information that is not in the program: separate files, split units, packages."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from postlink.core.errors import AbsentError, FileError
from postlink.core.names import decode
from postlink.dwarf.layout import Attribute
from postlink.dwarf.sections import Sections, has_dwarf
from postlink.dwarf.units import Unit, Units
from postlink.objfile.base import ObjectFile
from postlink.objfile.debug_files import Rejoined, folder_of, is_file, open_elf, path_by_build_id

# The kinds of section in a package's index. Before DWARF 5, number 8 was for macros.
_PACKAGED = {1: "info", 3: "abbrev", 5: "loclists", 6: "str_offsets", 8: "rnglists"}


def find_dwarf(program: ObjectFile) -> ObjectFile | None:
    """The file with the program's DWARF: its debug file, or else itself."""
    joined = [program.debug_file] if isinstance(program, Rejoined) else []
    return next(filter(has_dwarf, [*joined, program]), None)


def open_supplement(file: ObjectFile) -> Units:
    """The file that dwz names in `.gnu_debugaltlink`, or in DWARF 5's `.debug_sup`."""
    if section := file.section_named(".gnu_debugaltlink"):
        cursor = file.cursor(section)
        name = decode(cursor.string())
        build_id = cursor.take(cursor.remaining())
    else:
        name, build_id = decode(Sections(file).cursor("sup", 3).string()), None
    for path in (folder_of(file) / name, path_by_build_id(build_id or b"")):
        if is_file(path) and (found := open_elf(path)) and build_id in (None, found.build_id):
            return Units(Sections(found), (0, 0))
    raise AbsentError(f"part of its debug information is in {name}, which is missing", file.name)


class SplitUnits:
    """Finds the other half of a skeleton unit (-gsplit-dwarf), in a package or its own file."""

    def __init__(self, program: ObjectFile, debug_file: ObjectFile, package: str | None) -> None:
        self._folder = folder_of(program)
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
