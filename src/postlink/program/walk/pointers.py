"""Finds where a program keeps or forms the addresses of its code."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import (
    LARGEST_U64,
    Addresses,
    Array,
    Mask,
    distinct,
    find_sorted,
    owners,
    spread,
)
from postlink.core.threads import ordered_map
from postlink.objfile.base import PROGBITS, ObjectFile, Section, SectionFlag
from postlink.objfile.elf_layout import INIT_ARRAY_TYPES, SectionType
from postlink.program.walk._scan import scan
from postlink.program.walk.linkage import Holds, Linkage

# Tables about code, through which nothing is called.
_DESCRIPTIONS = (
    *(".eh_frame", ".gcc_except_table", ".ARM.ex", ".sframe", ".got.plt", ".igot.plt"),
    *("__patchable_function_entries", "__mcount_loc", "xray_", ".interp"),
    # A kernel's.
    *(".orc_", ".BTF", ".call_sites", ".return_sites", ".retpoline_sites", ".ibt_endbr_seal"),
    *(".altinstructions", ".smp_locks", ".static_call_sites", "__bug_table", "__ex_table"),
)
_WORDS_A_BATCH = 1 << 22
_SIEVE_BYTES_A_START = 16
_NO_SIEVE = np.array([0xFF], np.uint8)
_LONGEST_TABLE = 1 << 16
_MOST_NULLS = 16


class Pointers(NamedTuple):
    place: Addresses
    #: As stored, with any Thumb bit.
    value: Addresses


def stored_pointers(file: ObjectFile, linkage: Linkage) -> Pointers:
    """Whatever in the file's data may be the address of code. Some are so only by chance."""
    relocated = (linkage.holds == Holds.ADDRESS) & ~linkage.is_lazy
    # A packed structure may hold a pointer anywhere, and code may have data among it.
    sections = [
        section
        for section in _iter_data(file)
        if linkage.is_position_dependent or section.flags & SectionFlag.WRITE
    ]
    found = [
        (linkage.slot[relocated], linkage.value[relocated]),
        *_scan(file, sections, file.address_size, False, file.code_span),
    ]
    pointers = Pointers(*map(np.concatenate, zip(*found, strict=True)))
    kept = file.is_code(pointers.value) & ~_in_ftrace_list(file, pointers.place)
    return Pointers(pointers.place[kept], pointers.value[kept])


def _in_ftrace_list(file: ObjectFile, places: Addresses) -> Mask:
    """A kernel's link puts `__mcount_loc` among its other data."""
    start, stop = (file.symbols.address_of(f"__{end}_mcount_loc") or 0 for end in ("start", "stop"))
    return (places >= start) & (places < stop)


def in_init_arrays(file: ObjectFile, places: Addresses) -> Mask:
    numbers = [section.number for section in file.sections_of_type(*INIT_ARRAY_TYPES)]
    return np.isin(file.section_at(places), numbers)


def in_kallsyms(file: ObjectFile, places: Addresses) -> Mask:
    """Linux 7 lists every symbol by its distance, in order to print names."""
    start, count = (file.symbols.address_of(f"kallsyms_{n}") for n in ("offsets", "num_syms"))
    if start is None or count is None:
        return np.zeros(len(places), bool)
    size = 4 * file.read_integers(np.array([count], np.uint64), 4)[0]
    return np.array(places - np.uint64(start) < size)


def narrow_pointers(file: ObjectFile, linkage: Linkage, starts: Addresses) -> Iterator[Pointers]:
    """Where 64-bit code that lies low has one of the ascending `starts` in 32 bits."""
    if file.address_size == 8 and linkage.is_position_dependent and starts[0] < 2**32:
        yield from _scan_for(file, starts, are_distances=False)


def self_relative_pointers(file: ObjectFile, starts: Addresses) -> Iterator[Pointers]:
    """The 32-bit distances that lead from their own place to one of the ascending `starts`."""
    return _scan_for(file, starts, are_distances=True)


def table_relative_pointers(
    file: ObjectFile, linkage: Linkage, starts: Addresses, formed: Addresses
) -> Iterator[Pointers]:
    """The same for distances from the start of their table, as in relative vtables.

    A table starts at an address that code has `formed`, or with a distance that leads to code.
    """
    found = [formed[file.section_at(formed) >= 0]]
    sections = [s for s in _iter_data(file) if s.is_writable_code or not s.is_code]
    if file.address_size == 8:
        for places, targets in _scan(file, sections, 4, True, file.code_span):
            is_distance = (places % 4 == 0) & (targets != places)
            found.append(places[is_distance][file.is_code(targets[is_distance])])
    tables = distinct(np.concatenate(found))
    nulls = np.zeros(len(tables), np.int64)
    for offset in range(0, _LONGEST_TABLE, 4):
        places = tables + np.uint64(offset)
        stored, is_stored = file.read_integers(places, 4)
        targets = _wrapped(file, tables + stored.astype(np.int32).astype(np.uint64))
        is_null = is_stored & (stored == 0)
        is_start = (find_sorted(starts, targets) >= 0) & is_stored & ~is_null
        yield Pointers(places[is_start], targets[is_start])
        nulls = (nulls + 1) * is_null
        goes_on = np.where(is_null, nulls <= _MOST_NULLS, is_start | linkage.in_plt(targets))
        tables, nulls = tables[goes_on], nulls[goes_on]
        if len(tables) == 0:
            break


def _wrapped(file: ObjectFile, addresses: Addresses) -> Addresses:
    return addresses & np.uint64(0xFFFFFFFF) if file.address_size == 4 else addresses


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
    begin[begin > end] = 0  # Its span starts below 0.
    candidates, high_owner = spread(begin, end - begin), highs.function[owners(end - begin)]
    low = (starts[candidates] - highs.bits[owners(end - begin)]).astype(np.int64)
    known = lows.bits.astype(np.int64)
    matched = (
        np.isin(high_owner * span + low, lows.function * span + known)
        | np.isin(low, known[is_shared[lows.function]])
        | (is_shared[high_owner] & np.isin(low, known))
    )
    return np.bincount(candidates[matched], minlength=len(starts)) > 0


def describes_code(section: Section) -> bool:
    return section.name.startswith(_DESCRIPTIONS)


def _iter_data(file: ObjectFile) -> Iterator[Section]:
    for section in file.sections_of_type(PROGBITS, SectionType.NOTE, *INIT_ARRAY_TYPES):
        if section.is_loaded and not describes_code(section):
            yield section


def _scan_for(file: ObjectFile, starts: Addresses, are_distances: bool) -> Iterator[Pointers]:
    """The 32-bit numbers that give one of the ascending `starts`."""
    span = int(starts[0]), min(int(starts[-1]) + 1, LARGEST_U64)
    sieve = np.zeros(1 << (_SIEVE_BYTES_A_START * len(starts)).bit_length(), np.uint8)
    np.bitwise_or.at(sieve, (starts >> 3) % len(sieve), (1 << (starts & 7)).astype(np.uint8))
    for places, values in _scan(file, _iter_data(file), 4, are_distances, span, sieve):
        kept = find_sorted(starts, values) >= 0
        yield Pointers(places[kept], values[kept])


def _scan(
    file: ObjectFile,
    sections: Iterable[Section],
    width: int,
    are_distances: bool,
    span: tuple[int, int],
    sieve: Array = _NO_SIEVE,
) -> Iterator[tuple[Addresses, Addresses]]:
    """See `scan`."""

    def scan_batch(batch: tuple[Section, range]) -> tuple[Addresses, Addresses]:
        section, offsets = batch
        cursor, place = file.cursor(section), (section.address + offsets.start) % 2**64
        cursor.seek(offsets.start)
        return scan(cursor, place, len(offsets), width, are_distances, *span, sieve)

    whole = [(section, range(len(file.content(section)) - width + 1)) for section in sections]
    batches = [
        (section, offsets[first : first + _WORDS_A_BATCH])
        for section, offsets in whole
        for first in offsets[::_WORDS_A_BATCH]
    ]
    is_small = sum(len(offsets) for _, offsets in whole) < _WORDS_A_BATCH
    return map(scan_batch, batches) if is_small else ordered_map(scan_batch, batches)
