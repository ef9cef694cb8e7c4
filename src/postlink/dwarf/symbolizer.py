"""Source locations for many addresses at once. Only the units that hold one are decoded."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, owners, pick, run_heads
from postlink.core.ranges import RangeIndex
from postlink.dwarf._addresses import with_ancestors
from postlink.dwarf.files import SplitUnits, find_dwarf, open_supplement
from postlink.dwarf.layout import Attribute, Declaration
from postlink.dwarf.lines import LineTable
from postlink.dwarf.sections import Sections
from postlink.dwarf.units import Unit, Units
from postlink.objfile.base import ObjectFile

NO_FILE = -1


class Scope(NamedTuple):
    """A function, or one inlined call of it."""

    #: The scope that it was inlined into, or -1.
    parent: int
    declaration: Declaration
    #: Where the parent calls it.
    call_file: int
    call_line: int
    call_column: int
    call_discriminator: int


@dataclass(frozen=True)
class Locations:
    """A row for each address: its innermost scope (or -1), and its place in the source."""

    scope: Indices
    file: Indices
    line: Array
    column: Array
    discriminator: Array
    #: The scopes of these addresses and all around them. A parent precedes its children.
    scopes: list[Scope]

    @staticmethod
    def unknown(count: int) -> "Locations":
        line, column, discriminator = np.zeros((3, count), np.uint32)
        scope, file = np.full(count, -1, np.int32), np.full(count, NO_FILE, np.int64)
        return Locations(scope, file, line, column, discriminator, [])


class FunctionRanges(NamedTuple):
    """A row for each run of a function's code, in the order of the debug information."""

    start: Addresses
    end: Addresses
    name: list[str]


class Symbolizer:
    def __init__(
        self, program: ObjectFile, debug_file: ObjectFile, package: str | None = None
    ) -> None:
        self.debug_file = debug_file
        #: The split units that were needed and not found, by file name.
        self.missing: list[str] = []
        supplement = partial(open_supplement, debug_file)
        self._units = Units(Sections(debug_file), program.code_span, supplement)
        self._split_units = SplitUnits(program, debug_file, package)
        self._full_units: dict[int, Unit] = {}
        self._line_tables: dict[int, LineTable] = {}

    @staticmethod
    def find(program: ObjectFile, package: str | None = None) -> "Symbolizer | None":
        """None if the program has no debug information, inside it or beside it."""
        found = find_dwarf(program)
        return Symbolizer(program, found, package) if found else None

    def locate(self, addresses: Addresses) -> Locations:
        result = Locations.unknown(len(addresses))
        for number, rows in self._by_unit(addresses):
            innermost = self.full_unit(number).scopes_at(addresses[rows])
            result.scope[rows] = self._gather_scopes(number, innermost, result.scopes)
            if table := self._line_table(number):
                found = table.rows_at(addresses[rows])
                rows, found = rows[found >= 0], found[found >= 0]
                result.file[rows] = file_keys(number, table.rows.file[found])
                result.line[rows] = table.rows.line[found]
                result.column[rows] = table.rows.column[found]
                result.discriminator[rows] = table.rows.discriminator[found]
        return result

    def file_name(self, file: int) -> str | None:
        table = None if file == NO_FILE else self._line_table(file >> 32)
        return table.file_name(file & 0xFFFFFFFF) if table else None

    def units_at(self, addresses: Addresses) -> Indices:
        """The number of the unit that describes each address, or -1."""
        index, numbers = self._unit_index
        return pick(numbers, index.find(addresses), -1)

    def functions_in(self, units: Indices) -> FunctionRanges:
        starts, ends, names = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)], []
        for unit in map(self.full_unit, sorted(set(units.tolist()) - {-1})):
            rows = unit.scopes
            outermost = rows.parent[rows.range_scope] < 0
            starts.append(rows.range_start[outermost])
            ends.append(rows.range_end[outermost])
            entries = rows.entry[rows.range_scope[outermost]].tolist()
            names += [unit.declaration(entry).name for entry in entries]
        return FunctionRanges(np.concatenate(starts), np.concatenate(ends), names)

    def all_units(self) -> list[Unit]:
        """By their numbers."""
        return [self.full_unit(number) for number in range(len(self._units.offsets))]

    def full_unit(self, number: int) -> Unit:
        """The unit with the functions: for a skeleton its split unit, if that can be found."""
        if number not in self._full_units:
            unit = self._unit(number)
            if (name := unit.text(Attribute.DWO_NAME)) is not None:
                if split := self._split_units.find(unit):
                    unit = split
                else:
                    self.missing.append(name)
            self._full_units[number] = unit
        return self._full_units[number]

    def describe_missing(self) -> str:
        more = f" and {len(self.missing) - 1:,} more" if len(self.missing) > 1 else ""
        return f"the split debug information in {self.missing[0]}{more} is missing or stale"

    def _unit(self, number: int) -> Unit:
        return self._units.at(self._units.offsets[number])

    def _line_table(self, number: int) -> LineTable | None:
        unit = self._unit(number)
        offset = unit.number(Attribute.STMT_LIST)
        if offset is None:
            return None
        if offset not in self._line_tables:
            self._line_tables[offset] = LineTable(unit, offset)
        return self._line_tables[offset]

    def _by_unit(self, addresses: Addresses) -> Iterator[tuple[int, Indices]]:
        units = self.units_at(addresses)
        order = np.argsort(units, kind="stable")
        heads = np.flatnonzero(run_heads(units[order]))
        bounds = pairwise([*heads.tolist(), len(order)])
        for number, (start, end) in zip(units[order[heads]].tolist(), bounds, strict=True):
            if number >= 0:
                yield number, order[start:end]

    def _gather_scopes(self, number: int, innermost: Indices, scopes: list[Scope]) -> Indices:
        """Append these scopes of a unit, and those around them; return where each one went."""
        unit = self.full_unit(number)
        rows = unit.scopes
        needed = with_ancestors(rows.parent, innermost)
        new_number = np.empty(len(rows.parent) + 1, np.int32)
        new_number[needed], new_number[-1] = np.arange(len(scopes), len(scopes) + len(needed)), -1
        columns = (
            new_number[rows.parent[needed]].tolist(),
            map(unit.declaration, rows.entry[needed].tolist()),
            file_keys(number, rows.call_file[needed]).tolist(),
            *(c[needed].tolist() for c in (rows.call_line, rows.call_column)),
            rows.call_discriminator[needed].tolist(),
        )
        scopes += map(Scope, *columns)
        return new_number.take(innermost)

    @cached_property
    def _unit_index(self) -> tuple[RangeIndex, Indices]:
        ranges = [self._unit_ranges(number) for number in range(len(self._units.offsets))]
        none = np.zeros(0, np.uint64)
        starts = np.concatenate([none, *(pair[0] for pair in ranges)])
        ends = np.concatenate([none, *(pair[1] for pair in ranges)])
        numbers = owners(np.array([len(pair[0]) for pair in ranges]))
        # Several units may claim one inline function. The linker kept the copy of the first.
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        return RangeIndex(starts, ends - starts), numbers[order]

    def _unit_ranges(self, number: int) -> tuple[Addresses, Addresses]:
        unit = self._unit(number)
        if unit.has_code:
            if ranges := unit.ranges():
                return ranges
            # Strict DWARF 2 has no way to give a unit several ranges.
            if table := self._line_table(number):
                return table.starts, table.ends
        return np.zeros(0, np.uint64), np.zeros(0, np.uint64)


def file_keys(unit: int, files: Array) -> Indices:
    """Each unit numbers its source files anew, so a file is known by both numbers."""
    return files.astype(np.int64) | unit << 32
