"""The loops over a `StringTable`."""

import cython
from cython.cimports.cpython.unicode import PyUnicode_DecodeUTF8
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U64s, u64


def decode_at(cursor: Cursor, offsets: U64s) -> list[str]:
    names = []
    i: cython.Py_ssize_t
    for i in range(len(offsets)):
        cursor.seek(offsets[i])
        cursor.skip_string()
        start = cython.cast(cython.p_char, cursor.start + cursor.last)
        size: cython.Py_ssize_t = cursor.position - 1 - cursor.last
        names.append(PyUnicode_DecodeUTF8(start, size, b"surrogateescape"))
    return names


def total_size(cursor: Cursor, offsets: U64s, most: u64) -> int:
    """The bytes of all the names, which may overlap. Counting stops once it is past `most`."""
    total: u64 = 0
    i: cython.Py_ssize_t
    for i in range(len(offsets)):
        cursor.seek(offsets[i])
        cursor.skip_string()
        total += cursor.position - cursor.last
        if total > most:
            break
    return int(total)
