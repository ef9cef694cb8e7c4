"""The lists of mappings that `AddressSpaces` builds, and the search through them."""

from enum import IntEnum

import cython
from cython.cimports.cpython.mem import PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cython.cimports.postlink.core.native import i32, u32, u64
from cython.cimports.postlink.recordings._mappings import Span

#: The head of a list with no mapping.
EMPTY = -1


class Region(IntEnum):
    NO_MAPPING = 0
    TARGET = 1
    KERNEL = 2
    ANOTHER_PROCESS = 3


_CACHE_SLOTS = cython.declare(u64, 2048)
# How far back to look for an equal mapping.
_RECENT = cython.declare(cython.int, 128)


class MappingLists:
    def __init__(self) -> None:
        self.mappings = cython.NULL
        self.count = self.capacity = 0
        self.cache = cython.cast(
            cython.pointer[Span], PyMem_Calloc(_CACHE_SLOTS, cython.sizeof(Span))
        )
        if not self.cache:
            raise MemoryError
        for slot in range(_CACHE_SLOTS):
            self.cache[slot].link = -1

    def __dealloc__(self) -> None:
        PyMem_Free(self.mappings)
        PyMem_Free(self.cache)

    def push(self, head: i32, first: u64, last: u64, bias: u64, region: u32) -> int:
        """Put a mapping in front of a list, and return the new list's head."""
        if self.is_in_force(head, Span(first, last, bias, region, head)):
            return int(head)
        if self.count == self.capacity:
            capacity: i32 = int(self.capacity) * 2 + 64
            larger = PyMem_Realloc(self.mappings, capacity * cython.sizeof(Span))
            if not larger:
                raise MemoryError
            self.mappings = cython.cast(cython.pointer[Span], larger)
            self.capacity = capacity
        self.mappings[self.count] = Span(first, last, bias, region, head)
        self.count += 1
        return int(self.count - 1)

    def is_in_force(self, head: i32, wanted: Span) -> cython.bint:
        """Whether a mapping only repeats a recent one, as `postlink record`'s often do."""
        for _ in range(_RECENT):
            if head < 0:
                break
            old: Span = self.mappings[head]
            if old.first <= wanted.last and wanted.first <= old.last:
                covers: cython.bint = old.first <= wanted.first and wanted.last <= old.last
                return covers and old.bias == wanted.bias and old.region == wanted.region
            head = old.link
        return False

    def find(self, head: i32, address: u64, pid: u32) -> Span:
        """What holds `address`, with the bounds within which the answer is the same.

        An answer for an older state of the list ends the search early, so a process that keeps
        mapping costs only what is new.
        """
        slot: u64 = ((address >> 14) + pid * 613) % _CACHE_SLOTS
        known: Span = self.cache[slot]
        known_head: i32 = known.link if known.first <= address <= known.last else -1
        found: Span = Span(0, ~cython.cast(u64, 0), 0, 0, head)
        while head >= 0:
            mapping: Span = known if head == known_head else self.mappings[head]
            if mapping.last < address:
                found.first = max(found.first, mapping.last + 1)
            elif address < mapping.first:
                found.last = min(found.last, mapping.first - 1)
            else:
                found.first = max(found.first, mapping.first)
                found.last = min(found.last, mapping.last)
                found.bias, found.region = mapping.bias, mapping.region
                break
            head = mapping.link
        self.cache[slot] = found
        return found
