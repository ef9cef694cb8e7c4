"""What is in a file: its tables, how much they cover, and what it lacks."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from postlink.core.errors import AbsentError, PostlinkError
from postlink.objfile.base import NO_SECTIONS
from postlink.objfile.debug_files import Rejoined, debug_link
from postlink.program.binary import Binary, images_of
from postlink.program.firmware import firmware_interrupts
from postlink.program.image import Image
from postlink.program.walk.extents import name_functions
from postlink.tables import iter_readers, sizes, table_names
from postlink.tables.reader import Reader, Reading


@dataclass
class TableSummary:
    """Of several tables from one section, only the first has more than `rows`."""

    rows: int = 0
    bytes: int | None = None
    versions: list[int | str] = field(default_factory=list)
    covered_bytes: int | None = None
    counts: Counter[str] = field(default_factory=Counter)


@dataclass
class Firmware:
    """What a microcontroller's program takes of its chip."""

    flash: int
    ram: int
    #: Where the vector table is; None if none was found.
    vector_table: int | None
    #: How many vectors lead to each handler, the reset handler first.
    handlers: dict[str, int]


@dataclass
class Inspection:
    """For an archive, the sums over its members."""

    file: str
    format: str
    kind: str
    machine: str
    build_id: str | None = None
    producers: list[str] = field(default_factory=list)
    code_bytes: int = 0
    tables: dict[str, TableSummary] = field(default_factory=dict)
    #: Tables that a user would want, and how to get each.
    absent: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    #: The first error of each table that could not be read.
    errors: dict[str, PostlinkError] = field(default_factory=dict)
    members: list["Inspection"] = field(default_factory=list)
    #: The separate file that gave symbols, and any tables that stripping removed.
    debug_binary: str | None = None
    firmware: Firmware | None = None

    def coverage(self, table: str) -> float | None:
        """The share of the code that a table describes, from 0 to 1."""
        covered = self.tables[table].covered_bytes
        if covered is None or self.code_bytes == 0:
            return None
        return min(covered / self.code_bytes, 1.0)


def inspect(binary: Binary) -> Inspection:
    """Decode every table. One that is corrupt is listed in `errors`, and hides no other."""
    images = images_of(binary)
    members = [_inspect_image(image) for image in images]
    return members[0] if images[0].file.member is None else _sum(binary.path, members)


def _inspect_image(image: Image) -> Inspection:
    file = image.file
    result = Inspection(file.name, file.format, file.kind, file.machine_name)
    result.code_bytes = file.code_size
    result.debug_binary = file.debug_file.name if isinstance(file, Rejoined) else None
    if file.format == "ELF" and not file.sections:
        result.warnings.append(NO_SECTIONS)
    try:
        result.build_id = file.build_id.hex() if file.build_id else None
        result.producers = file.producers
        if not result.debug_binary and (link := debug_link(file)):
            result.warnings.append(f"its debug file {link.name} was not found")
    except PostlinkError as error:
        result.errors["notes"] = error
    try:
        result.firmware = _describe_firmware(image)
    except PostlinkError as error:
        result.errors["firmware"] = error
    for reader in iter_readers():
        if reader is sizes.READER and not result.firmware:
            continue  # Every ELF file has these, so they would tell nothing of this one.
        main_table = next(iter(reader.tables))
        try:
            _add_reading(result, reader, image.reading(reader, quiet=True), image)
        except AbsentError as error:
            result.absent[main_table] = error.cause
        except PostlinkError as error:
            result.errors[main_table] = error
    return result


def _describe_firmware(image: Image) -> Firmware | None:
    if (interrupts := firmware_interrupts(image.file)) is None:
        return None
    if (memory := image.find_table("memory")) is None:
        return None
    totals = {row.name: row.size for row in memory}
    vectors = interrupts.find_vectors()
    used = np.append(vectors.handlers[vectors.handlers != 0], vectors.outside)
    handlers = Counter(name_functions(image.file, used))
    table = vectors.address if vectors.size else None
    return Firmware(totals["flash"], totals["ram"], table, handlers)


def _add_reading(
    result: Inspection, reader: Reader[Any], reading: Reading | None, image: Image
) -> None:
    present = [name for name in reader.tables if reading and name in reading.tables]
    if reader.wanted(image.file):
        # Without the side table itself, advice on its optional parts would be noise.
        lacking = [name for name in reader.tables if name not in present]
        for name in lacking[: None if reading else 1]:
            result.absent[name] = reader.how_to_get(name, image.file)
    if reading is None:
        return
    summaries = {name: TableSummary(len(reading.tables[name])) for name in present}
    main = summaries[present[0]]
    main.bytes, main.versions = reading.size, list(reading.versions)
    main.counts.update(reading.counts)
    main.covered_bytes = reading.covered_bytes() if reading.covered_bytes else None
    result.tables |= summaries
    result.warnings += reading.warnings


def _sum(path: str, members: list[Inspection]) -> Inspection:
    formats = ", ".join(dict.fromkeys(member.format for member in members))
    machines = ", ".join(dict.fromkeys(member.machine for member in members))
    total = Inspection(path, formats, "archive", machines, members=members)
    for member in members:
        total.code_bytes += member.code_bytes
        total.producers = list(dict.fromkeys(total.producers + member.producers))
        total.warnings += [f"{member.file}: {warning}" for warning in member.warnings]
        total.absent |= member.absent
        total.errors = member.errors | total.errors
    for name in table_names():
        if parts := [member.tables[name] for member in members if name in member.tables]:
            total.tables[name] = _sum_tables(parts)
            total.absent.pop(name, None)
    return total


def _sum_tables(parts: list[TableSummary]) -> TableSummary:
    total = TableSummary()
    for part in parts:
        total.rows += part.rows
        total.versions = list(dict.fromkeys(total.versions + part.versions))
        total.counts.update(part.counts)
        if part.bytes is not None:
            total.bytes = (total.bytes or 0) + part.bytes
        if part.covered_bytes is not None:
            total.covered_bytes = (total.covered_bytes or 0) + part.covered_bytes
    return total
