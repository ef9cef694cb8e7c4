"""The bug table: the trap behind each `BUG()` and `WARN()`, and its place in the source."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from postlink.core.arrays import Addresses, Mask, find_rows, pick
from postlink.core.table import Column, ColumnSource, Kind
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    described,
    made_by,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.kernel.memory import strings_at
from postlink.tables.reader import Reader

_BOUNDS = Bounds("__bug_table", "__start___bug_table", "__stop___bug_table", X86_AND_ARM)
_WARNING, _ONCE, _TAINT_SHIFT = 1, 2, 8
#: The site is no trap: it passes the entry to a static call, which traps.
HAS_ARGUMENTS = 16
_SOURCE_FILE = re.compile(r"[^%\n]*\.\w+")


def is_source_file(paths: Column) -> Mask:
    is_path = np.array([bool(_SOURCE_FILE.fullmatch(path)) for path in paths.names], bool)
    return pick(is_path, paths.values)


def _fits(file: ObjectFile, entries: Entries) -> Mask:
    fits = file.is_code(entries.addresses("site"))
    if "file" in entries:
        fits &= is_source_file(strings_at(file, entries.addresses("file")))
    if "format" in entries:
        fits &= (entries["format"] == 0) | strings_at(file, entries.addresses("format")).has_value()
    if "padding" in entries:
        fits &= entries["padding"] == 0
    removed: Mask = entries["site"] == 0
    return fits | removed if fits.any() else fits


_SITE, _FORMAT = {"site": RELATIVE32}, {"format": RELATIVE32}
_SOURCE = {"file": RELATIVE32, "line": "<u2", "flags": "<u2"}
_NO_SOURCE = {"flags": "<u2", "padding": "<u2"}  # Without CONFIG_DEBUG_BUGVERBOSE.
_LAYOUTS = (
    EntryFormat(_SITE | _SOURCE, fits=_fits),
    EntryFormat(_SITE | _FORMAT | _SOURCE, fits=_fits),
    EntryFormat(_SITE | _NO_SOURCE, fits=_fits),
    EntryFormat(_SITE | _FORMAT | _NO_SOURCE, fits=_fits, note="with format"),
)


def read(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _BOUNDS, *_LAYOUTS)
    if entries is None:
        return None
    entries = entries.only(entries["site"] != 0)  # BOLT clears the entries of code that it drops.
    flags, nowhere = entries["flags"], np.full(len(entries), -1)
    has_source = "file" in entries
    columns: dict[str, ColumnSource] = {
        "file": strings_at(file, entries.addresses("file"))
        if has_source
        else Column(nowhere, Kind.TEXT),
        "line": entries["line"] if has_source else Column(flags).pick(nowhere),
        "warning": flags & _WARNING != 0,
        "once": flags & _ONCE != 0,
        "taint": flags >> _TAINT_SHIFT,
    }
    if "format" in entries:
        formats = strings_at(file, entries.addresses("format"))
        columns["format"] = formats.pick(
            np.where(entries["format"] != 0, np.arange(len(entries)), -1)
        )
    return reading_of(file, "bugs", entries, columns)


def describe_bug(bug: Any) -> str:
    kind = ("WARN_ONCE" if bug.once else "WARN") if bug.warning else "BUG"
    return f"{kind} at {bug.file}:{bug.line}" if bug.file else kind


def explain(reading: KernelReading, addresses: Addresses) -> Mapping[str, ColumnSource]:
    def bugs() -> Column:
        return described(find_rows(reading.sites, addresses), reading.table, describe_bug)

    return {"bug": bugs}


READER = Reader(tables={"bugs": made_by("CONFIG_GENERIC_BUG")}, read=read, explain=explain)
