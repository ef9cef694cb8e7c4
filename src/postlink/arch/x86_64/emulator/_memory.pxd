cimport cython
from postlink.core.native cimport u8, u64

cdef enum:
    PAGE_SIZE = 4096
    CACHE_LINE = 64
    MOST_PAGES = 512
    PLACES = 2048  # In the hash table of pages.
    REMEMBERED_PAGES = 1024

cdef struct Page:
    u64 number  # The address divided by the page size, plus 1; 0 while the place is free.
    u8* data  # NULL if the page cannot be read.
    u64 touched  # A bit for each cache line.
    u64 familiar  # The lines that earlier bursts touched.
    u64 fingerprint  # 0 until code on this page is run.

# The lines of a page that bursts have touched.
cdef struct Trace:
    u64 number, lines

cdef struct Span:
    void* start
    size_t length

ctypedef Py_ssize_t (*Reader)(int, Span*, size_t, Span*, size_t, size_t) noexcept nogil
ctypedef Py_ssize_t (*FileReader)(int, void*, size_t, u64) noexcept nogil


@cython.final
cdef class Memory:
    cdef Reader reader
    cdef FileReader pread
    cdef object storage, read_absent
    cdef u8* pool
    cdef Page pages[PLACES]
    cdef int used[MOST_PAGES]
    cdef Trace history[REMEMBERED_PAGES]
    cdef int tid, pagemap, page_count
    cdef Py_ssize_t missed_lines, streamed_lines

    cdef void reset(self, int tid, int pagemap, object read_absent) noexcept
    cdef bint read_page(self, u64 address, u8* data) noexcept
    cdef Page* fetch(self, u64 number) noexcept
    cdef void note_new_line(self, Page* page, u64 address) noexcept
    cdef bint copy(self, u64 address, u8* buffer, u64 size, bint store) noexcept

    # Written here so that it is inlined into the emulator's loop.
    cdef inline Page* page_at(self, u64 address) noexcept:
        cdef u64 number = address // PAGE_SIZE + 1
        cdef Page* page = &self.pages[number % PLACES]
        if page.number != number:
            page = self.fetch(number)
        if page == NULL or page.data == NULL:
            return NULL
        if not page.touched >> (address % PAGE_SIZE // CACHE_LINE) & 1:
            self.note_new_line(page, address)
        return page
