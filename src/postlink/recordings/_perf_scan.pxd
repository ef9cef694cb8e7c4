cimport cython
from postlink.core.native cimport i64, u8, u32, u64
from postlink.core.vector cimport Vector
from postlink.recordings._batch cimport BatchBuilder

ctypedef const u8* Text


cdef enum:
    # The bytes of `0x55d0c0a01000/`. A PIE and libraries have addresses of this length.
    USUAL_SIZE = 15
    # The bytes of `0x1/0x2`.
    SHORTEST_ENTRY = 7
    PREFIX_SLOT_BITS = 7


cdef struct Prefix:
    # The first eight bytes of an address, and its upper bits; negative if it is no address.
    u64 text
    i64 value


cdef enum Kind:
    # Blank, or a comment.
    EMPTY
    # A frame of a call stack. `value` is the address that was printed.
    FRAME
    # llvm-profgen's way to repeat the next sample, `value` times.
    REPEAT
    # Entries, and nothing before them.
    ENTRIES
    # An ip in `value`, perhaps after a pid, and then any entries.
    SAMPLE
    # Any other head, and then any entries.
    IRREGULAR


cdef struct Line:
    u64 value
    # Offsets in the text: of the first word; of the entries, or of what follows a frame's address,
    # which is `end` if there is no such thing; and of the line feed.
    u32 first, rest, end
    u32 pid, branches
    u8 kind
    u8 has_bad_entry


@cython.final
cdef class ScannedText:
    cdef object cursor
    cdef Text text
    cdef Vector storage
    cdef Py_ssize_t line_count
    # Has the branches of all lines, in order.
    cdef BatchBuilder batch
    cdef readonly bint may_have_build_ids

    # A cache, since a recording's addresses begin in few ways.
    cdef Prefix prefixes[1 << PREFIX_SLOT_BITS]

    cdef int scan_lines(self, Py_ssize_t size) except -1 nogil
    cdef int scan_line(self, Line* line, Text start, Text end) except -1 nogil
    cdef int scan_entries(self, Line* line, Text word, Text end) except -1 nogil
