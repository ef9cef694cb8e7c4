"""Bulk text output for compiled writers."""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.postlink.core.digits import write_decimal, write_hex
from cython.cimports.postlink.core.native import U8sOut, i64, u8, u64

_CAPACITY = 1 << 18  # Small enough to stay in the cache.


class OutputBuffer:
    """Gathers small pieces and hands them to `write` in large ones. Call `flush` at the end.

    Numbers are right-aligned in `width` columns; 0 means no padding. But for `put_bytes` and
    `flush`, the methods need no GIL: they take it to call `write`.
    """

    def __init__(self, write: Callable[[memoryview], object], capacity: int = _CAPACITY) -> None:
        self.write = write
        self.storage: U8sOut = np.empty(capacity, np.uint8)  # Costs no memory until it is written.
        self.start = cython.address(self.storage[0])
        self.capacity = capacity
        self.length = 0

    def flush(self) -> cython.int:
        self.write(self.take())
        return 0

    def take(self) -> memoryview:
        """What `flush` would write. It holds until more is put."""
        held, self.length = memoryview(self.storage)[: self.length], 0
        return held

    def make_room(self, size: cython.Py_ssize_t) -> cython.int:
        with cython.gil:
            self.flush()
            if size > self.capacity:
                self.storage = np.empty(size, np.uint8)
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
        text = cython.declare(u8[32])
        size: cython.Py_ssize_t = write_decimal(text, value) - text
        return self.put_padded(cython.cast(cython.p_char, text), size, width)

    def put_signed(self, value: i64, width: cython.Py_ssize_t) -> cython.int:
        if value >= 0:
            return self.put_decimal(value, width)
        text = cython.declare(u8[32])
        text[0] = ord("-")
        size: cython.Py_ssize_t = write_decimal(text + 1, -cython.cast(u64, value)) - text
        return self.put_padded(cython.cast(cython.p_char, text), size, width)

    def put_hex(self, value: u64, upper: cython.bint, width: cython.Py_ssize_t) -> cython.int:
        """With the `0x` prefix."""
        text = cython.declare(u8[32])
        size: cython.Py_ssize_t = write_hex(text, value, upper) - text
        return self.put_padded(cython.cast(cython.p_char, text), size, width)
