"""A unit's line table, and the names of its source files."""

import posixpath
from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Indices
from postlink.core.names import decode
from postlink.dwarf._addresses import LineProgram, find_rows
from postlink.dwarf.layout import Attribute
from postlink.dwarf.sections import read_version
from postlink.dwarf.units import Unit

_PATH, _DIRECTORY = 1, 2  # What a field of a DWARF 5 file entry holds.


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
        self.rows = rows = LineProgram().run(cursor, step, line_base, line_range, operand_counts)

        starts, ends = rows.address[rows.first], rows.address[rows.last]
        code_start, code_end = unit.units.code
        live = np.flatnonzero((starts < ends) & (starts >= code_start) & (starts < code_end))
        self._sequences = live[np.argsort(ends[live], kind="stable")]
        #: The bounds of each run of code that the table describes, in the order of their ends.
        self.starts: Addresses = starts[self._sequences]
        self.ends: Addresses = ends[self._sequences]

    def rows_at(self, addresses: Addresses) -> Indices:
        """The row that describes each address, or -1."""
        places = np.searchsorted(self.ends, addresses, "right")
        inside = np.flatnonzero(places < len(self.ends))
        inside = inside[self.starts[places[inside]] <= addresses[inside]]
        sequences = self._sequences[places[inside]]
        found = np.full(len(addresses), -1, np.int32)
        firsts, lasts = self.rows.first[sequences], self.rows.last[sequences]
        found[inside] = find_rows(self.rows.address, firsts, lasts, addresses[inside])
        return found

    def file_name(self, number: int) -> str | None:
        directories, files = self._directories_and_files
        index = number if self._version >= 5 else number - 1
        if not 0 <= index < len(files):
            return None
        name, directory = files[index]
        # Directory 0 is the one in which the compiler ran, and the others are relative to it.
        outer = self._unit.text(Attribute.COMP_DIR) if directory or self._version < 5 else ""
        inner = directories[directory] if directory < len(directories) else ""
        return posixpath.join(outer or "", inner, name)

    @cached_property
    def _directories_and_files(self) -> tuple[list[str], list[tuple[str, int]]]:
        cursor = self._cursor
        cursor.seek(self._files_start)
        if self._version >= 5:
            return [path for path, _ in self._read_described_list()], self._read_described_list()
        directories = ["", *map(decode, iter(cursor.string, b""))]
        files = []
        for name in iter(cursor.string, b""):
            directory, _time, _size = cursor.uleb(), cursor.uleb(), cursor.uleb()
            files.append((decode(name), directory))
        return directories, files

    def _read_described_list(self) -> list[tuple[str, int]]:
        """DWARF 5 first lists the fields of an item, and then the items."""
        cursor, entries = self._cursor, self._unit.entries
        fields = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.uint8())]
        items = []
        for _ in range(cursor.fitting(cursor.uleb(), len(fields))):
            path, directory = None, 0
            for content, form in fields:
                value = entries.read_value(cursor, form, self._offset_size)
                if content == _PATH:
                    path = self._unit.string((entries.meaning, value), cursor)
                elif content == _DIRECTORY:
                    directory = value
            items.append((path or "", directory))
        return items
