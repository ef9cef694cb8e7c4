"""Finds where a program keeps or forms the addresses of its code."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from postlink.code.walk.linkage import Holds, Linkage
from postlink.core.arrays import Addresses, Array, Mask, find_sorted, owners, spread
from postlink.objfile.base import PROGBITS, Machine, ObjectFile, Section, SectionFlag

#: The types of `.init_array`, `.fini_array` and `.preinit_array`.
START_UP_TYPES = (14, 15, 16)
# Tables about code, through which nothing is called.
_DESCRIPTIONS = (
    *(".eh_frame", ".gcc_except_table", ".ARM.ex", ".sframe", ".got.plt", ".igot.plt"),
    *("__patchable_function_entries", "__mcount_loc", "xray_", ".interp"),
)
_WORDS_A_BATCH = 1 << 20
_LONGEST_TABLE = 1 << 16


class Pointers(NamedTuple):
    place: Addresses
    #: As stored, with any Thumb bit.
    value: Addresses


def stored_pointers(file: ObjectFile, linkage: Linkage) -> Pointers:
    """Whatever in the file's data may be the address of code. Some are so only by chance."""
    code = [section for section in file.sections if section.is_code]
    low = min((section.address for section in code), default=0)
    size = max((section.address + section.size for section in code), default=0) - low
    relocated = (linkage.holds == Holds.ADDRESS) & ~linkage.is_lazy
    places, values = [linkage.slot[relocated]], [linkage.value[relocated]]
    for section in _iter_data(file):
        is_written = section.flags & SectionFlag.WRITE
        # A packed structure may hold a pointer anywhere, and Arm's code has data among it.
        stride = file.address_size if section.is_code and file.machine != Machine.ARM else 1
        if linkage.is_position_dependent or is_written:
            for place, value in _iter_words(file, section, f"u{file.address_size}", stride):
                rows = np.flatnonzero(value - np.uint64(low) < size)
                places.append(np.uint64(place) + (rows * stride).astype(np.uint64))
                values.append(value[rows])
    pointers = Pointers(np.concatenate(places), np.concatenate(values))
    kept = file.is_code(pointers.value)
    return Pointers(pointers.place[kept], pointers.value[kept])


def relatively_referenced(file: ObjectFile, linkage: Linkage, starts: Addresses) -> Mask:
    """Which of the ascending `starts` are in tables of 32-bit distances, such as relative vtables.

    A distance counts from its own place or from its table's start, so the first does both.
    """
    found = np.zeros(len(starts), bool)
    for section in _iter_data(file) if file.address_size == 8 else ():
        for first, distances in () if section.is_code else _iter_words(file, section, "i4", 4):
            places = np.uint64(first) + 4 * np.arange(len(distances), dtype=np.uint64)
            tables = places[file.is_code(places + distances)]
            for offset in range(0, _LONGEST_TABLE, 4):
                stored = file.read_integers(tables + np.uint64(offset), 4)[0]
                targets = tables + stored.astype(np.int32).astype(np.uint64)
                rows = find_sorted(starts, targets)
                found[rows[rows >= 0]] = True
                if len(tables := tables[(rows >= 0) | linkage.in_stubs(targets)]) == 0:
                    break
    return found


class Halves(NamedTuple):
    """Parts of addresses, each with the function that has it among its instructions."""

    function: Array
    bits: Addresses


def formed_from_halves(
    starts: Addresses, highs: Halves, lows: Halves, span: int, is_shared: Mask
) -> Mask:
    """Which of the ascending `starts` some function has both halves of.

    This finds addresses whose two instructions lie far apart. The compiler may also have moved
    one of them into an outlined function, which `is_shared` marks.
    """
    begin, end = np.searchsorted(starts, [highs.bits, highs.bits + np.uint64(span)])
    candidates, high_owner = spread(begin, end - begin), highs.function[owners(end - begin)]
    low = (starts[candidates] % np.uint64(span)).astype(np.int64)
    known = lows.bits.astype(np.int64)
    matched = (
        np.isin(high_owner * span + low, lows.function * span + known)
        | np.isin(low, known[is_shared[lows.function]])
        | (is_shared[high_owner] & np.isin(low, known))
    )
    return np.bincount(candidates[matched], minlength=len(starts)) > 0


def _iter_data(file: ObjectFile) -> Iterator[Section]:
    for section in file.sections_of_type(PROGBITS, *START_UP_TYPES):
        if section.is_loaded and not section.name.startswith(_DESCRIPTIONS):
            yield section


def _iter_words(
    file: ObjectFile, section: Section, kind: str, stride: int
) -> Iterator[tuple[int, Addresses]]:
    """Batches of the integers that start every `stride` bytes, with the address of the first."""
    content, dtype = file.content(section), np.dtype((">" if file.big_endian else "<") + kind)
    skipped = -section.address % stride
    count = (len(content) - skipped - dtype.itemsize) // stride + 1
    for first in range(0, count, _WORDS_A_BATCH):
        offset = skipped + first * stride
        words = np.ndarray((min(count - first, _WORDS_A_BATCH),), dtype, content, offset, (stride,))
        yield (section.address + offset) % 2**64, words.astype(np.uint64)
