"""Static calls: direct calls that the kernel retargets by patching them.

Each has a key, `__SCK__<name>`, that begins with a pointer to the target, and a trampoline,
`__SCT__<name>`. In the file every site calls its trampoline.
"""

import numpy as np

from postlink.core.arrays import Addresses, Indices, find_rows, pick
from postlink.core.table import Column, Kind
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    EntryFormat,
    KernelReading,
    made_by,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.landmarks import rows_with_prefix
from postlink.tables.kernel.locate import Bounds
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reader

KEY_PREFIX, TRAMPOLINE_PREFIX = "__SCK__", "__SCT__"
_TAIL, _INIT = 1, 2  # The low bits of a key's address.

_LAYOUT = EntryFormat({"site": RELATIVE32, "key": RELATIVE32})
_SITES = Bounds(
    ".static_call_sites",
    "__start_static_call_sites",
    "__stop_static_call_sites",
    needs_symbols=True,
)
_TRAMPOLINE_KEYS = Bounds(
    ".static_call_tramp_key",
    "__start_static_call_tramp_key",
    "__stop_static_call_tramp_key",
    needs_symbols=True,
)


def read_sites(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _SITES, _LAYOUT)
    if entries is None:
        return None
    flagged = entries.addresses("key")
    keys = flagged & ~np.uint64(_TAIL | _INIT)
    # A module names the trampoline in place of a key that is not exported.
    targets, known = file.read_integers(keys, 8)
    known &= ~file.is_code(keys)
    columns = {
        "key": _key_names(file, keys),
        "tail": Column(flagged & _TAIL != 0, Kind.FLAG),
        "init": Column(flagged & _INIT != 0, Kind.FLAG),
        "initial_target": places_of(file, targets * known)[0],
        "key_address": Column(keys, Kind.ADDRESS),
        "initial_target_address": Column(targets, Kind.ADDRESS, present=known),
    }
    return reading_of(file, "static_calls", entries, columns)


def read_trampoline_keys(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _TRAMPOLINE_KEYS, _LAYOUT)
    if entries is None:
        return None
    keys = entries.addresses("key")
    columns = {"key": _key_names(file, keys), "key_address": Column(keys, Kind.ADDRESS)}
    return reading_of(file, "trampoline_keys", entries, columns)


def _key_names(file: ObjectFile, keys: Addresses) -> Column:
    distinct, which = np.unique(keys, return_inverse=True)
    # Other symbols can share the address of a key or trampoline, so theirs are tried first.
    rows = np.concatenate([rows_with_prefix(file, p) for p in (KEY_PREFIX, TRAMPOLINE_PREFIX)])
    found: Indices = pick(rows, find_rows(file.symbols.address[rows], distinct), -1)
    others, offsets = places_of(file, distinct)
    found = np.where((found < 0) & (offsets == 0), others.values, found)
    names = (
        file.symbols.names[row].removeprefix(KEY_PREFIX).removeprefix(TRAMPOLINE_PREFIX)
        if row >= 0
        else None
        for row in found.tolist()
    )
    return Column.of_strings(names).take(which)


_HOW = made_by("CONFIG_HAVE_STATIC_CALL_INLINE (x86-64, from 5.10)")
READERS = (
    Reader(tables={"static_calls": _HOW}, read=read_sites),
    Reader(tables={"trampoline_keys": _HOW}, read=read_trampoline_keys),
)
