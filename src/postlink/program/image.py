"""One object file with its side tables, each decoded once and only when it is asked for."""

from functools import cache
from typing import Any, cast

import numpy as np

from postlink.core.arrays import Addresses, Indices, pick
from postlink.core.errors import AbsentError, PostlinkError, warn
from postlink.core.progress import step
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import NO_SECTIONS, ObjectFile
from postlink.objfile.data_file import ProfileFile
from postlink.objfile.symbols import how_to_unstrip
from postlink.tables import iter_readers, reader_of
from postlink.tables.reader import R, Reader


class Image:
    """What analyses work on. In a relocatable object, its addresses are the placed ones.

    `for_users` turns those into section offsets, and must be applied to what leaves postlink.
    """

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self._readings: dict[Reader[Any], Any] = {}
        self._readings_to_explain: dict[Reader[Any], Any] = {}
        self._warned: set[Reader[Any]] = set()

    def reading(self, reader: Reader[R], quiet: bool = False) -> R | None:
        """A reader's result. Its warnings are issued once, unless the caller is to show them."""
        if reader not in self._readings:
            with step(f"Reading {next(iter(reader.tables))}"):
                self._readings[reader] = reader.read(self.file)
        reading = cast("R | None", self._readings[reader])
        if not quiet:
            self._warn_once(reader, reading)
        return reading

    def required(self, reader: Reader[R]) -> R:
        """Like `reading`, but an absent table is an error that says how to get it."""
        reading = self.reading(reader)
        if reading is None:
            raise absent(next(iter(reader.tables)), self.file)
        return reading

    def find_table(self, name: str) -> Table | None:
        reading = self.reading(reader_of(name))
        return reading.tables.get(name) if reading else None

    def table(self, name: str) -> Table:
        table = self.find_table(name)
        if table is None:
            raise absent(name, self.file)
        return table

    def lookup(self, addresses: Addresses) -> Table:
        """What the symbols and the side tables say about each address."""
        from postlink.dwarf.columns import source_columns

        file = self.file
        if isinstance(file, ProfileFile):
            raise AbsentError(f"a {file.format} {file.kind} has no addresses", file.name)

        @cache
        def entries() -> Indices:
            return file.named_places.containing(addresses)

        def offset() -> Column:
            starts = pick(file.named_places.address, entries())
            return Column(addresses - starts, Kind.HEX, present=entries() >= 0)

        columns: dict[str, ColumnSource] = {
            "address": Column(addresses, Kind.ADDRESS),
            "section": lambda: file.section_column(file.section_at(addresses)),
            "symbol": lambda: file.named_places.name_column(entries()),
            "offset": offset,
            "function": lambda: file.functions.name_column(file.functions.containing(addresses)),
            "block": lambda: _missing(len(addresses), Kind.NUMBER),
            "block_offset": lambda: _missing(len(addresses), Kind.HEX),
        }
        for reader in iter_readers(to_explain=True):
            if reader.explain and (reading := self._reading_for_lookup(reader)):
                columns |= reader.explain(reading, addresses)
        return Table(columns | source_columns(file, addresses), len(addresses))

    def for_users(self, table: Table) -> Table:
        """In a relocatable object, make each address an offset and add its section's name."""
        if not self.file.is_relocatable:
            return table
        columns = {}
        for name in table.columns:
            column = table.column(name)
            if column.kind is Kind.ADDRESS:
                numbers, offsets = self.file.section_offsets(column.values)
                # An import has no section, so its offset counts from the symbol.
                places, outside = self.file.named_places, numbers < 0
                offsets[outside] -= pick(places.address, places.containing(offsets[outside]))
                columns[name] = Column(offsets, Kind.ADDRESS, present=column.present)
                columns[_section_column_name(name)] = self.file.section_column(numbers)
        return table.with_columns(columns)

    def _warn_once(self, reader: Reader[R], reading: R | None) -> None:
        if reading and reader not in self._warned:
            self._warned.add(reader)
            for message in reading.warnings:
                warn(f"{self.file.name}: {message}")

    def _reading_for_lookup(self, reader: Reader[R]) -> R | None:
        """The block map is part of the answer. Any other table only adds to it, if it can."""
        try:
            if reader.read_to_explain is None or reader in self._readings:
                return self.reading(reader)
            if reader not in self._readings_to_explain:
                self._readings_to_explain[reader] = reader.read_to_explain(self.file)
                self._warn_once(reader, self._readings_to_explain[reader])
            return cast("R | None", self._readings_to_explain[reader])
        except AbsentError:
            return None
        except PostlinkError as error:
            if reader is reader_of("blocks"):
                raise
            warn(f"{error}; this table is left out")
            return None


def absent(table: str, file: ObjectFile, name: str | None = None) -> AbsentError:
    """`name` is for the archive, when no member of it has the table."""
    reader = reader_of(table)
    cause = f"no {table} table; {reader.how_to_get(table, file)}"
    if isinstance(file, ProfileFile):
        cause = f"no {table} table; it is a {file.format} {file.kind}, whose tables inspect lists"
    elif file.format == "ELF" and not file.sections:
        cause = f"no {table} table; {NO_SECTIONS}"
    elif reader.wanted(file) and file.is_stripped and how_to_unstrip() not in cause:
        cause += "; or if stripping removed it, use the unstripped file or its debug file"
    return AbsentError(cause, name or file.name)


def _section_column_name(address_column: str) -> str:
    stem = address_column.removesuffix("address").removesuffix("_")
    return f"{stem}_section" if stem else "section"


def _missing(rows: int, kind: Kind) -> Column:
    return Column(np.zeros(rows, np.uint32), kind, present=np.zeros(rows, bool))
