"""Bulk text output for compiled writers."""

from collections.abc import Callable

import cython
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.postlink.core.native import i64, u64

_CAPACITY = 1 << 18  # Small enough to stay in the cache.


class OutputBuffer:
    """Gathers small pieces and hands them to `write` in large ones. Call `flush` at the end.

    Numbers are right-aligned in `width` columns; 0 means no padding. But for `put_bytes` and
    `flush`, the methods need no GIL: they take it to call `write`.
    """

    def __init__(self, write: Callable[[memoryview], object]) -> None:
        self.write = write
        self.storage = bytearray(_CAPACITY)
        self.start = cython.address(self.storage[0])
        self.capacity = _CAPACITY
        self.length = 0

    def flush(self) -> cython.int:
        self.write(memoryview(self.storage)[: self.length])
        self.length = 0
        return 0

    def make_room(self, size: cython.Py_ssize_t) -> cython.int:
        with cython.gil:
            self.flush()
            if size > self.capacity:
                self.storage = bytearray(size)
                self.start = cython.address(self.storage[0])
                self.capacity = size
        return 0

    def put(self, text: cython.p_const_char, size: cython.Py_ssize_t) -> cython.int:
        place: cython.p_uchar = self.room(size)  # type: ignore[attr-defined]
        if size <= 4:  # Cheaper than a call, and most numbers are this short.
            i: cython.int
            for i in range(4):
                if i < size:
                    place[i] = text[i]
        else:
            memcpy(place, text, size)
        return 0

    def put_bytes(self, text: bytes) -> cython.int:
        return self.put(text, len(text))

    def put_spaces(self, count: cython.Py_ssize_t) -> cython.int:
        if count > 0:
            memset(self.room(count), ord(" "), count)  # type: ignore[attr-defined]
        return 0

    def put_padded(
        self, text: cython.p_const_char, size: cython.Py_ssize_t, width: cython.Py_ssize_t
    ) -> cython.int:
        self.put_spaces(width - size)
        return self.put(text, size)

    def put_decimal(self, value: u64, width: cython.Py_ssize_t) -> cython.int:
        digits = cython.declare(cython.char[24])
        first: cython.int = _decimal(digits, value)
        return self.put_padded(cython.address(digits[first]), 24 - first, width)

    def put_signed(self, value: i64, width: cython.Py_ssize_t) -> cython.int:
        if value >= 0:
            return self.put_decimal(value, width)
        digits = cython.declare(cython.char[24])
        first: cython.int = _decimal(digits, -cython.cast(u64, value)) - 1
        digits[first] = ord("-")
        return self.put_padded(cython.address(digits[first]), 24 - first, width)

    def put_hex(self, value: u64, upper: cython.bint, width: cython.Py_ssize_t) -> cython.int:
        """With the `0x` prefix."""
        alphabet: cython.p_const_char = b"0123456789ABCDEF"
        if not upper:
            alphabet = b"0123456789abcdef"
        digits = cython.declare(cython.char[24])
        first: cython.int = 24
        while value or first == 24:
            first -= 1
            digits[first] = alphabet[value & 15]
            value >>= 4
        digits[first - 1] = ord("x")
        digits[first - 2] = ord("0")
        return self.put_padded(cython.address(digits[first - 2]), 26 - first, width)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _decimal(digits: cython.p_char, value: u64) -> cython.int:
    """Write `value` at the end of 24 bytes, and return where it begins."""
    first: cython.int = 24
    while value or first == 24:
        first -= 1
        digits[first] = ord("0") + value % 10
        value //= 10
    return first
