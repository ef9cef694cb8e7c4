"""Jump labels: each site is a nop or a jump to its target, as its static key decides."""

import numpy as np

from postlink.core.table import Column, Kind
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    RELATIVE64,
    EntryFormat,
    KernelReading,
    made_by,
    points_to_code,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reader

_BOUNDS = Bounds(
    "__jump_table", "__start___jump_table", "__stop___jump_table", X86_AND_ARM, needs_symbols=True
)
_LAYOUT = EntryFormat(
    {"site": RELATIVE32, "target": RELATIVE32, "key": RELATIVE64},
    code=("site", "target"),
    fits=points_to_code,
)
# The low bits of a key's address. The second is a request to objtool, and means nothing after it.
_LIKELY, _FLAGS = 1, 3


def read(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _BOUNDS, _LAYOUT)
    if entries is None:
        return None
    flagged = entries.addresses("key")
    keys = flagged & ~np.uint64(_FLAGS)
    names, offsets = places_of(file, keys)
    enabled, known = file.read_integers(keys, 4)
    columns = {
        "target": Column(entries.addresses("target"), Kind.ADDRESS),
        "key": names,
        "key_offset": Column(offsets, Kind.HEX, present=names.has_value()),
        "likely": Column(flagged & _LIKELY != 0, Kind.FLAG),
        "initially_enabled": Column(enabled != 0, Kind.FLAG, present=known),
        "key_address": Column(keys, Kind.ADDRESS),
    }
    return reading_of(file, "jump_labels", entries, columns)


READER = Reader(tables={"jump_labels": made_by("CONFIG_JUMP_LABEL")}, read=read)
