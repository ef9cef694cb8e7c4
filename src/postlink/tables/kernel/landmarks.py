"""Finds the symbols by which a kernel marks its tables, thunks and keys."""

from weakref import WeakKeyDictionary

import numpy as np

from postlink.core.arrays import Addresses, Indices
from postlink.core.names import encode
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import UNDEFINED

_HEAD = 8  # How many bytes of every name are compared in one step.
_heads: WeakKeyDictionary[ObjectFile, Addresses] = WeakKeyDictionary()


def rows_with_prefix(file: ObjectFile, prefix: str) -> Indices:
    """The symbols whose names begin so, a module's imports among them.

    Every file is asked for some thirty such names, so none is decoded or searched for as text.
    """
    symbols, wanted = file.symbols, encode(prefix)
    mask = np.uint64((1 << 8 * min(len(wanted), _HEAD)) - 1)
    head = np.uint64(int.from_bytes(wanted[:_HEAD], "little"))
    rows = np.flatnonzero(_name_heads(file) & mask == head)
    text = np.frombuffer(symbols.names.data, np.uint8)
    for position in range(_HEAD, len(wanted)):
        if len(rows):
            rows = rows[text[symbols.names.offsets[rows] + position] == wanted[position]]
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


def _name_heads(file: ObjectFile) -> Addresses:
    if file not in _heads:
        names = file.symbols.names
        data = names.data.ljust(_HEAD, b"\0")
        at_every_byte = np.ndarray((len(data) - _HEAD + 1,), "<u8", data, strides=(1,))
        # A name near the end is read from a little earlier, and shifted into place.
        starts = np.minimum(names.offsets, len(at_every_byte) - 1)
        _heads[file] = at_every_byte[starts] >> (8 * (names.offsets - starts)).astype(np.uint64)
    return _heads[file]
