"""Finds the symbols by which a kernel marks its tables, thunks and keys."""

from postlink.core.arrays import Addresses, Indices
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import UNDEFINED


def rows_with_prefix(file: ObjectFile, prefix: str) -> Indices:
    """The symbols whose names begin so, a module's imports among them."""
    symbols, rows = file.symbols, file.symbols.rows_with_prefix(prefix)
    return rows if file.is_relocatable else rows[symbols.section[rows] != UNDEFINED]


def addresses_with_prefix(file: ObjectFile, prefix: str) -> Addresses:
    return file.symbols.address[rows_with_prefix(file, prefix)]


def addresses_named(file: ObjectFile, name: str) -> Addresses:
    return addresses_with_prefix(file, f"{name}\0")


def landmark(file: ObjectFile, name: str) -> int | None:
    addresses = addresses_named(file, name)
    return int(addresses[-1]) if len(addresses) else None  # Global symbols come last.


def is_module(file: ObjectFile) -> bool:
    return file.is_relocatable and file.section_named(".modinfo") is not None


def is_stripped_kernel(file: ObjectFile) -> bool:
    if file.is_relocatable:
        return False
    marks = file.sections_named("__ksymtab", "__ex_table", "__bug_table", ".orc_unwind")
    return bool(marks) and len(file.symbols) == 0
