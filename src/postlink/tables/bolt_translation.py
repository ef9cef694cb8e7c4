"""BOLT's address translation (`.note.bolt_bat`): where the code that it moved came from.

The note lists the hot fragments of functions, and then the cold ones. Each has an entry for every
block, and for every branch and call. Addresses are stored as distances from the one before.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import LARGEST_U64, Addresses, Indices, Mask, distinct, find_rows, pick
from postlink.core.cursor import Cursor
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.tables.reader import Reader, Reading, function_bytes

_NOTE_NAME, _NOTE_TYPE = b"BOLT", 1
#: The lowest bit of a stored input offset.
_IS_BRANCH = 1


class BoltEntries(NamedTuple):
    """In address order. A block that BOLT deleted shares the address of the next."""

    address: Addresses
    #: Where the fragment that holds it starts, and where its function's hot fragment does.
    fragment: Addresses
    function: Addresses
    #: In the function, as it was before BOLT.
    input_offset: Addresses
    is_branch: Addresses
    #: Of a block: the hash by which BOLT matches a stale profile, and its place in the input.
    hash: Addresses
    input_index: Addresses


@dataclass(frozen=True, kw_only=True)
class BoltTranslation(Reading):
    file: ObjectFile
    entries: BoltEntries

    def starts_of(self, addresses: Addresses) -> Addresses:
        """Where the symbol that holds each address starts; 0 outside any."""
        return pick(self.file.functions.address, self.file.functions.containing(addresses))

    def covers(self, addresses: Addresses) -> Mask:
        return np.isin(self.starts_of(addresses), self.entries.fragment)

    def rows_before(self, addresses: Addresses) -> Indices:
        """The last entry at or before each address, in the same fragment; or -1."""
        rows = self.entries.address.searchsorted(addresses, "right") - 1
        return np.where(pick(self.entries.fragment, rows) == self.starts_of(addresses), rows, -1)

    def translate(self, addresses: Addresses, exact: bool = True) -> tuple[Addresses, Addresses]:
        """The present start of each address's function, and its offset in the original.

        Unless `exact`, the offset is that of its entry, as BOLT may have added instructions since.
        """
        entries, starts, rows = self.entries, self.starts_of(addresses), self.rows_before(addresses)
        offsets = pick(entries.input_offset, rows)
        if exact:
            offsets = offsets + (addresses - pick(entries.address, rows))
        fragments = find_rows(entries.fragment, starts)
        functions = np.where(fragments >= 0, pick(entries.function, fragments), starts)
        return functions, np.where(rows >= 0, offsets, addresses - starts)


def read(file: ObjectFile) -> BoltTranslation | None:
    section = file.section_named(".note.bolt_bat")
    if section is None:
        return None
    cursor = file.cursor(section)
    name_size, _, note_type = cursor.uint32(), cursor.uint32(), cursor.uint32()
    if note_type != _NOTE_TYPE or not cursor.take(name_size + -name_size % 4).startswith(
        _NOTE_NAME
    ):
        raise cursor.corrupt("it is not BOLT's note")
    rows = np.fromiter(_Decoder(cursor).iter_entries(), (np.uint64, len(BoltEntries._fields)))
    if cursor.remaining() >= 4:  # More than padding.
        raise cursor.unsupported("bytes are left over; this release reads the note of BOLT 22")
    entries = BoltEntries(*rows[np.argsort(rows[:, 0], kind="stable")].T)
    is_block = entries.is_branch == 0
    columns: dict[str, ColumnSource] = {
        "function": lambda: file.function_names(entries.function),
        "address": Column(entries.address, Kind.ADDRESS),
        "input_offset": Column(entries.input_offset, Kind.HEX),
        "is_branch": ~is_block,
        "is_cold": entries.fragment != entries.function,
        "input_block": Column(entries.input_index, present=is_block),
        "hash": Column(entries.hash, Kind.HEX, present=is_block),
        "function_address": Column(entries.function, Kind.ADDRESS),
    }
    return BoltTranslation(
        tables={"bolt_translations": Table(columns, len(rows))},
        size=section.size,
        covered_bytes=lambda: function_bytes(file, distinct(entries.fragment)),
        file=file,
        entries=entries,
    )


class _Decoder:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._address = cursor, 0

    def iter_entries(self) -> Iterator[tuple[int, ...]]:
        cursor, functions = self._cursor, []
        for _ in range(cursor.uleb()):
            functions.append(start := self._next_address())
            cursor.uint64(), cursor.uleb()  # The function's hash, and its number of blocks.
            other_entry_points = cursor.uleb()
            yield from self._iter_fragment(start, start, 0)
            for _ in range(other_entry_points):
                cursor.uleb()
        number = 0
        for _ in range(cursor.uleb()):
            start = self._next_address()
            number += cursor.uleb()
            if number >= len(functions):
                raise cursor.corrupt(f"a cold fragment of function {number}, of {len(functions)}")
            yield from self._iter_fragment(start, functions[number], cursor.uleb())

    def _next_address(self) -> int:
        self._address = self._address + self._cursor.uleb() & LARGEST_U64
        return self._address

    def _iter_fragment(self, start: int, function: int, skew: int) -> Iterator[tuple[int, ...]]:
        """The first entries have moved only by `skew`, so their input offsets are not stored."""
        cursor = self._cursor
        count, unmoved = cursor.uleb(), cursor.uleb32()
        branch_bits = cursor.take((unmoved + 7) // 8)
        stored = index = 0
        for n in range(count):
            address = self._next_address()
            if n < unmoved:
                stored = (address - start + skew) << 1 | branch_bits[n // 8] >> n % 8 & _IS_BRANCH
            else:
                stored += cursor.sleb()
            block_hash = 0
            if not stored & _IS_BRANCH:
                block_hash, index = cursor.uint64(), index + cursor.uleb() & LARGEST_U64
            offset = (stored & 0xFFFFFFFF) >> 1
            yield address, start, function, offset, stored & _IS_BRANCH, block_hash, index


def explain(reading: BoltTranslation, addresses: Addresses) -> Mapping[str, ColumnSource]:
    _, offsets = reading.translate(addresses)
    return {"offset_before_bolt": Column(offsets, Kind.HEX, present=reading.covers(addresses))}


READER = Reader(
    tables={"bolt_translations": "run llvm-bolt with -enable-bat"}, read=read, explain=explain
)
