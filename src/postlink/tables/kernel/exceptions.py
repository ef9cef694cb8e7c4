"""The exception table: instructions that may fault, and where to go on when they do."""

from collections.abc import Mapping

import numpy as np

from postlink.core.arrays import Addresses, Mask, find_rows
from postlink.core.table import Column, ColumnSource, Kind
from postlink.objfile.base import Machine, ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    points_to_code,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reader

_BOUNDS = Bounds("__ex_table", "__start___ex_table", "__stop___ex_table", X86_AND_ARM)
_TYPE_LIMIT = 32  # Kernels define about twenty types of fixup, and renumber them at times.


def _has_type(file: ObjectFile, entries: Entries) -> Mask:
    return points_to_code(file, entries) & (entries["type"] < _TYPE_LIMIT)


def _has_handler(file: ObjectFile, entries: Entries) -> Mask:
    handlers = entries.addresses("handler")
    if len(file.symbols) == 0:
        return points_to_code(file, entries)
    is_function = file.named_places.starting_at(handlers) >= 0
    is_function &= file.is_code(handlers) | (file.section_at(handlers) < 0)  # Or an import.
    sites, fixups = entries.addresses("site"), entries.addresses("fixup")
    return is_function & file.is_code(sites) & file.is_code(fixups)


_PLACES = {"site": RELATIVE32, "fixup": RELATIVE32}
_X86 = EntryFormat(
    {**_PLACES, "type": "u1", "register_and_flags": "u1", "immediate": "<i2"},
    tuple(_PLACES),
    _has_type,
)
_X86_BEFORE_5_16 = EntryFormat(
    {**_PLACES, "handler": RELATIVE32}, (*_PLACES, "handler"), _has_handler, "with handler"
)
_ARM64 = EntryFormat({**_PLACES, "type": "<u2", "data": "<u2"}, tuple(_PLACES), _has_type)


def read(file: ObjectFile) -> KernelReading | None:
    layouts = [_ARM64] if file.machine == Machine.AARCH64 else [_X86_BEFORE_5_16, _X86]
    entries = read_entries(file, _BOUNDS, *layouts)
    if entries is None:
        return None
    columns: dict[str, ColumnSource] = {"fixup": Column(entries.addresses("fixup"), Kind.ADDRESS)}
    if "handler" in entries:
        columns["handler"] = places_of(file, entries.addresses("handler"))[0]
    else:
        columns["type"] = entries["type"].astype(np.uint16)
    if "data" in entries:
        columns["data"] = Column(entries["data"].copy(), Kind.HEX)
    if "immediate" in entries:
        columns["register"] = entries["register_and_flags"] & 0xF
        columns["flags"] = Column(entries["register_and_flags"] >> 4, Kind.HEX)
        columns["immediate"] = entries["immediate"].copy()
    return reading_of(file, "exceptions", entries, columns)


def explain(reading: KernelReading, addresses: Addresses) -> Mapping[str, ColumnSource]:
    return {
        "fixup": lambda: reading.table.column("fixup").pick(find_rows(reading.sites, addresses))
    }


READER = Reader(
    tables={"exceptions": "it is in Linux kernels, and in modules that touch user memory"},
    read=read,
    explain=explain,
)
