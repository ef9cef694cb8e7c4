"""Reads what the entries of a table point to."""

import numpy as np

from postlink.core.arrays import Addresses, Indices, pick
from postlink.core.names import decode
from postlink.core.table import Column
from postlink.objfile.base import ObjectFile

_LONGEST_STRING = 4096


def strings_at(file: ObjectFile, addresses: Addresses) -> Column:
    """The C string at each address; missing where there is none, or where it is in code."""
    distinct, which = np.unique(addresses, return_inverse=True)
    numbers = np.where(file.is_code(distinct), -1, file.section_at(distinct))
    places = zip(distinct.tolist(), numbers.tolist(), strict=True)
    return Column.of_strings(_string_at(file, *place) for place in places).take(which)


def _string_at(file: ObjectFile, address: int, number: int) -> str | None:
    if number < 0:
        return None
    start = address - file.sections[number].address
    window = file.content(file.sections[number])[start : start + _LONGEST_STRING]
    text, end, _ = bytes(window).partition(b"\0")
    return decode(text) if end else None


def places_of(file: ObjectFile, addresses: Addresses) -> tuple[Column, Addresses]:
    """The name of the function, label or object that holds each address, and the offset in it."""
    places = file.named_places
    # Per-CPU data is linked at 0, where it would give a name to a null pointer.
    entries: Indices = np.where(addresses == 0, -1, places.containing(addresses))
    return places.name_column(entries), addresses - pick(places.address, entries)


def places_before(file: ObjectFile, addresses: Addresses) -> tuple[Column, Addresses]:
    """Like `places_of`, but the padding after a function counts as that function's.

    That is where a stale entry points once a rewriter has made the function shorter.
    """
    places = file.named_places
    entries = places.containing(addresses)
    before = np.searchsorted(places.address, addresses, "right") - 1
    follows = file.section_at(pick(places.address, before)) == file.section_at(addresses)
    entries = np.where((entries < 0) & follows, before, entries)
    entries[~file.is_code(addresses)] = -1
    return places.name_column(entries), addresses - pick(places.address, entries)


def describe_place(file: ObjectFile, address: int) -> str:
    """An address as `symbol+0x10`, or failing that as a number."""
    addresses = np.array([address], np.uint64)
    names, offsets = places_of(file, addresses)
    name = names.names[names.values[0]] if names.values[0] >= 0 else None
    if name is None and file.is_relocatable:
        numbers, offsets = file.section_offsets(addresses)
        name = file.sections[numbers[0]].name if numbers[0] >= 0 else None
    if name is None:
        return f"{address:#x}"
    return f"{name}+{offsets[0]:#x}" if offsets[0] else name
