"""The tables of addresses and of range lists that a unit's entries point into."""

from collections.abc import Callable

import cython
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u8, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf import constants as dw


class RangeTables:
    """Each table comes as a function that opens its section, and where in that it starts.

    Ranges that start outside `code` were discarded at link time.
    """

    def __init__(
        self,
        addresses: tuple[Callable[[], Cursor], int],
        lists: tuple[Callable[[], Cursor], int],
        code: tuple[int, int],
        version: int,
        address_size: int,
        offset_size: int,
    ) -> None:
        self.open_addresses, self.addresses_base = addresses
        self.open_lists, self.lists_base = lists
        self.addresses: Cursor = None
        self.lists: Cursor = None
        self.code_start, self.code_end = code
        self.version, self.address_size, self.offset_size = version, address_size, offset_size
        self.base_address = 0

    def address_at(self, index: u64) -> u64:
        if self.addresses is None:
            self.addresses = self.open_addresses()
        self.addresses.seek(self.addresses_base + index * self.address_size)
        return self.addresses.unsigned(self.address_size)

    def add_list(self, starts: Vector, ends: Vector, place: u64, is_index: cython.bint) -> u64:
        """Add the ranges of the list at an offset or index, and return its size in bytes."""
        if self.lists is None:
            self.lists = self.open_lists()
        lists: Cursor = self.lists
        if is_index:
            lists.seek(self.lists_base + place * self.offset_size)
            place = self.lists_base + lists.unsigned(self.offset_size)
        elif self.version < 5:
            place += self.lists_base
        lists.seek(place)
        if self.version < 5:
            self.add_pairs(lists, starts, ends)
        else:
            self.add_entries(lists, starts, ends)
        return lists.position - place

    def add_pairs(self, lists: Cursor, starts: Vector, ends: Vector) -> cython.int:
        """A list in `.debug_ranges`, up to DWARF 4."""
        width: cython.int = self.address_size
        sets_base: u64 = ~cython.cast(u64, 0) >> (64 - 8 * width)
        base: u64 = self.base_address
        while True:
            start: u64 = lists.unsigned(width)
            end: u64 = lists.unsigned(width)
            if start == sets_base:
                base = end
            elif start or end:
                self.add(starts, ends, base + start, base + end)
            else:
                return 0

    def add_entries(self, lists: Cursor, starts: Vector, ends: Vector) -> cython.int:
        """A list in `.debug_rnglists`."""
        width: cython.int = self.address_size
        base: u64 = self.base_address
        start: u64
        while True:
            kind: u8 = lists.uint8()
            if kind == dw.DW_RLE_end_of_list:
                return 0
            if kind == dw.DW_RLE_base_addressx:
                base = self.address_at(lists.uleb())
            elif kind == dw.DW_RLE_startx_endx:
                start = self.address_at(lists.uleb())
                self.add(starts, ends, start, self.address_at(lists.uleb()))
            elif kind == dw.DW_RLE_startx_length:
                start = self.address_at(lists.uleb())
                self.add(starts, ends, start, start + lists.uleb())
            elif kind == dw.DW_RLE_offset_pair:
                start = base + lists.uleb()
                self.add(starts, ends, start, base + lists.uleb())
            elif kind == dw.DW_RLE_base_address:
                base = lists.unsigned(width)
            elif kind == dw.DW_RLE_start_end:
                start = lists.unsigned(width)
                self.add(starts, ends, start, lists.unsigned(width))
            elif kind == dw.DW_RLE_start_length:
                start = lists.unsigned(width)
                self.add(starts, ends, start, start + lists.uleb())
            else:
                raise lists.corrupt(f"unknown kind {kind} of range list entry")

    def add(self, starts: Vector, ends: Vector, start: u64, end: u64) -> cython.int:
        if start < end and self.code_start <= start < self.code_end:
            starts.push(start)
            ends.push(end)
        return 0
