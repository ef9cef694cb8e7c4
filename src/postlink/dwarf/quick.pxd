# Most numbers in DWARF take one byte. These are written here so that they are inlined.
from postlink.core.cursor cimport Cursor
from postlink.core.native cimport u8, u64


cdef inline u8 quick_uint8(Cursor cursor) except? 0xBA:
    if cursor.position >= cursor.size:
        return cursor.uint8()
    cursor.last = cursor.position
    cursor.position += 1
    return cursor.start[cursor.last]


cdef inline u64 quick_uleb(Cursor cursor) except? 0xBAD:
    if cursor.position < cursor.size and cursor.start[cursor.position] < 0x80:
        return quick_uint8(cursor)
    return cursor.uleb()
