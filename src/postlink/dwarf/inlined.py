"""Where the compiler put copies of a function."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import distinct
from postlink.core.names import encode
from postlink.dwarf.layout import Attribute
from postlink.dwarf.symbolizer import Symbolizer, file_keys
from postlink.dwarf.units import Unit


class Copy(NamedTuple):
    #: The start of each run of its code. Some may lie in a cold part.
    starts: list[int]
    call_file: str | None
    call_line: int


def iter_inlined_copies(symbolizer: Symbolizer, name: str) -> Iterator[Copy]:
    units = symbolizer.all_units()
    if not units:
        return
    text = encode(name) + b"\0"
    strings = units[0].units.sections.cursor("str")
    offsets = [match.start() for match in re.finditer(re.escape(text), strings.take(strings.size))]
    for number, unit in enumerate(units):
        if not _may_name(unit, text, offsets):
            continue
        rows = unit.scopes
        entries = distinct(rows.entry[rows.parent >= 0]).tolist()
        named = [entry for entry in entries if name in unit.declaration(entry)[:2]]
        for scope in np.flatnonzero(np.isin(rows.entry, named) & (rows.parent >= 0)).tolist():
            file = symbolizer.file_name(int(file_keys(number, rows.call_file[scope])))
            starts = rows.range_start[rows.range_scope == scope].tolist()
            yield Copy(starts, file, int(rows.call_line[scope]))


def _may_name(unit: Unit, text: bytes, offsets: list[int]) -> bool:
    """Searching the bytes is much faster than decoding. It tells only in a unit as GCC writes it,
    which has each name or its offset, and with link-time optimization not even there.
    """
    is_plain = "GNU C" in (unit.text(Attribute.PRODUCER) or "")
    if not is_plain or unit.split_id is not None or unit.units.sections.file.big_endian:
        return True
    unit.info.seek(0)
    content = unit.info.take(unit.info.size)
    return any(each in content for each in (text, *(n.to_bytes(4, "little") for n in offsets)))
