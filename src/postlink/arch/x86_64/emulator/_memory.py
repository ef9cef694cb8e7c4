"""A private copy of a thread's memory. Each page is fetched when a burst first touches it."""

from typing import TYPE_CHECKING, Any

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.arch.x86_64.emulator._memory import (
    CACHE_LINE,
    MOST_PAGES,
    PAGE_SIZE,
    PLACES,
    REMEMBERED_PAGES,
    FileReader,
    Reader,
    Span,
)
from cython.cimports.postlink.core.native import U8sOut, u64

#: In an entry of /proc/PID/pagemap.
PRESENT_BIT = cython.declare(cython.int, 63)


class Memory:
    if TYPE_CHECKING:  # These are in _memory.pxd.
        pages: Any
        used: Any
        history: Any
        page_at: Any

    def __init__(self, process_vm_readv: cython.size_t, pread: cython.size_t) -> None:
        """The system calls come as addresses, so that this module builds on every system."""
        self.reader = cython.cast(Reader, process_vm_readv)
        self.pread = cython.cast(FileReader, pread)
        self.storage = np.zeros(MOST_PAGES * PAGE_SIZE, np.uint8)
        view: U8sOut = self.storage
        self.pool = cython.address(view[0])
        self.page_count = 0

    def reset(self, tid: Any, pagemap: Any, read_absent: Any) -> None:
        """Forget every page and what was written to it, except for which lines were touched."""
        i: cython.int
        for i in range(self.page_count):
            page = cython.address(self.pages[self.used[i]])
            trace = cython.address(self.history[page.number % REMEMBERED_PAGES])
            trace.number, trace.lines = page.number, page.touched | page.familiar
            page.number = 0
        self.tid, self.pagemap, self.read_absent = tid, pagemap, read_absent
        self.page_count = self.missed_lines = self.streamed_lines = 0

    def fetch(self, number: Any) -> Any:
        """The page with this number, or NULL if there is no room for another."""
        place: cython.int = number % PLACES
        while self.pages[place].number not in (0, number):
            place = (place + 1) % PLACES
        page = cython.address(self.pages[place])
        if page.number == number:
            return page
        if self.page_count == MOST_PAGES:
            return cython.NULL
        page.number, page.touched, page.fingerprint = number, 0, 0
        trace = cython.address(self.history[number % REMEMBERED_PAGES])
        page.familiar = trace.lines if trace.number == number else 0
        page.data = self.pool + self.page_count * PAGE_SIZE
        self.used[self.page_count] = place
        self.page_count += 1
        if not self.read_page((number - 1) * PAGE_SIZE, page.data):
            page.data = cython.NULL
        return page

    def read_page(self, address: Any, data: Any) -> Any:
        """To read a page that is not present could wait for the very thread that is stopped."""
        entry: u64 = 0
        self.pread(self.pagemap, cython.address(entry), 8, address // PAGE_SIZE * 8)
        if not entry >> PRESENT_BIT:
            content: bytes = self.read_absent(address)
            if len(content) == PAGE_SIZE:
                memcpy(data, cython.cast(cython.p_char, content), PAGE_SIZE)
            return len(content) == PAGE_SIZE
        here: Span = Span(data, PAGE_SIZE)
        there: Span = Span(cython.cast(cython.p_void, address), PAGE_SIZE)
        size = self.reader(self.tid, cython.address(here), 1, cython.address(there), 1, 0)
        return size == PAGE_SIZE

    def note_new_line(self, page: Any, address: Any) -> None:
        """A line that no recent burst touched either is probably not in the CPU's cache."""
        line: u64 = cython.cast(u64, 1) << (address % PAGE_SIZE // CACHE_LINE)
        if not page.familiar & line:
            rising: u64 = page.touched << 1 & page.touched << 2 & page.touched << 3
            falling: u64 = page.touched >> 1 & page.touched >> 2 & page.touched >> 3
            if (rising | falling) & line:  # It continues a run, so a prefetcher has it ready.
                self.streamed_lines += 1
            else:
                self.missed_lines += 1
        page.touched |= line

    def copy(self, address: Any, buffer: Any, size: Any, store: Any) -> Any:
        """Load or store bytes that may span pages. False if one of those cannot be read."""
        while size:
            page = self.page_at(address)
            if page == cython.NULL:
                return False
            offset: u64 = address % PAGE_SIZE
            part: u64 = min(size, PAGE_SIZE - offset)
            if store:
                memcpy(page.data + offset, buffer, part)
            else:
                memcpy(buffer, page.data + offset, part)
            address, buffer, size = address + part, buffer + part, size - part
        return True
