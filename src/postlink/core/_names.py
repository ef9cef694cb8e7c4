"""The loop of `StringTable.take`."""

import cython
from cython.cimports.cpython.unicode import PyUnicode_DecodeUTF8
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U64s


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
