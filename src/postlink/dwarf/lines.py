"""A unit's line table, and the names of its source files."""

import posixpath
from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Indices
from postlink.core.names import decode
from postlink.dwarf._addresses import LineProgram, find_line_rows
from postlink.dwarf.layout import Attribute
from postlink.dwarf.sections import read_version
from postlink.dwarf.units import Unit


class LineTable:
    def __init__(self, unit: Unit, offset: int) -> None:
        self._unit = unit
        cursor, self._offset_size = unit.units.sections.table_at("line", offset)
        self._cursor = cursor
        unit.units.budget.spend(cursor.size)
        self._version = read_version(cursor)
        cursor.skip(2 if self._version >= 5 else 0)  # The sizes of an address and of a segment.
        program_start = cursor.fitting(cursor.unsigned(self._offset_size), 1) + cursor.position
        step = cursor.uint8()
        cursor.skip(2 if self._version >= 4 else 1)  # For bundled instructions, and debuggers.
        line_base, line_range = int.from_bytes(cursor.take(1), signed=True), cursor.uint8()
        if line_range == 0:
            raise cursor.corrupt("the line range is 0")
        operand_counts = cursor.take(max(cursor.uint8() - 1, 0))
        self._files_start = cursor.position
        cursor.seek(program_start)
        self.rows = rows = LineProgram(cursor).run(step, line_base, line_range, operand_counts)

        starts, ends = rows.address[rows.first], rows.address[rows.last]
        code_start, code_end = unit.units.code
        live = np.flatnonzero((starts < ends) & (starts >= code_start) & (starts < code_end))
        self._sequences = live[np.argsort(ends[live], kind="stable")]
        #: The bounds of each run of code that the table describes, in the order of their ends.
        self.starts: Addresses = starts[self._sequences]
        self.ends: Addresses = ends[self._sequences]

    def rows_at(self, addresses: Addresses) -> Indices:
        """The row that describes each address, or -1."""
        sequences = self._sequences
        firsts, lasts = self.rows.first[sequences], self.rows.last[sequences]
        places = self.ends.searchsorted(addresses, "right")
        return find_line_rows(self.rows.address, firsts, lasts, places, addresses)

    def file_name(self, number: int) -> str | None:
        directories, names, directory_numbers = self._paths
        index = number if self._version >= 5 else number - 1
        if not 0 <= index < len(names):
            return None
        name, directory = names[index], directory_numbers[index]
        # Directory 0 is the one in which the compiler ran, and the others are relative to it.
        outer = self._unit.text(Attribute.COMP_DIR) if directory or self._version < 5 else ""
        inner = directories[directory] if directory < len(directories) else ""
        return posixpath.join(outer or "", inner, name)

    @cached_property
    def _paths(self) -> tuple[list[str], list[str], list[int]]:
        """The directories, the files, and the number of each file's directory."""
        cursor, unit = self._cursor, self._unit
        cursor.seek(self._files_start)
        if self._version >= 5:
            directories, _ = unit.entries.read_paths(cursor, self._offset_size, unit.strings)
            return directories, *unit.entries.read_paths(cursor, self._offset_size, unit.strings)
        directories = ["", *map(decode, iter(cursor.string, b""))]
        names, numbers = [], []
        for name in iter(cursor.string, b""):
            directory, _time, _size = cursor.uleb(), cursor.uleb(), cursor.uleb()
            names.append(decode(name))
            numbers.append(directory)
        return directories, names, numbers
