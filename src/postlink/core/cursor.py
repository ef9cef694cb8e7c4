"""The one bounds-checked reader through which compiled code sees its input."""

import cython
from cython.cimports.libc.string import memchr
from cython.cimports.postlink.core.native import i64, trailing_zeros, u8, u16, u32, u64

from postlink.core.arrays import Array, Buffer
from postlink.core.errors import CorruptError, PostlinkError, UnsupportedError


class Cursor:
    """Reads values in order from a buffer, and remembers where the last one began.

    A decoder reads a field and, to reject it, raises `cursor.corrupt(...)`, which points at
    that field. `origin` is added to offsets in errors, for a buffer that is part of a larger one.
    The methods that give numbers need no GIL. Each thread needs a cursor of its own.
    """

    def __init__(
        self,
        data: Buffer | Array,
        file: str = "",
        section: str = "",
        big_endian: bool = False,
        address_size: int = 8,
        origin: int = 0,
    ) -> None:
        self.view = data
        self.size = len(self.view)
        self.start = cython.address(self.view[0]) if self.size else cython.cast(cython.p_uchar, b"")
        self.position = 0
        self.last = 0
        self.origin = origin
        self.file = file
        self.section = section
        self.big_endian = big_endian
        self.address_size = address_size

    def corrupt(self, cause: str) -> PostlinkError:
        return CorruptError(cause, self.file, self.section, self.origin + self.last)

    def unsupported(self, cause: str) -> PostlinkError:
        return UnsupportedError(cause, self.file, self.section, self.origin + self.last)

    def reject(self, cause: cython.p_const_char, first: u64, second: u64) -> cython.int:
        """Raise `corrupt` from code without the GIL. `cause` is a format for the two numbers."""
        with cython.gil:
            raise self.corrupt(cause.decode().format(first, second))

    def remaining(self) -> cython.Py_ssize_t:
        return self.size - self.position

    def at_end(self) -> cython.bint:
        return self.position >= self.size

    def seek(self, position: u64) -> cython.int:
        if position > cython.cast(u64, self.size):
            self.reject("offset {:#x} is past the end, at {:#x}", position, self.size)
        self.position = position
        return 0

    def skip(self, length: u64) -> cython.int:
        self.claim(length)
        return 0

    def claim(self, length: u64) -> cython.p_const_uchar:
        """Step over `length` bytes and return where they are. Every read goes through a check."""
        self.last = self.position
        if length > cython.cast(u64, self.size - self.position):
            self.reject("truncated: {} bytes needed, {} left", length, self.remaining())
        self.position += length
        return self.start + self.last

    def unsigned(self, width: cython.int) -> u64:
        """An integer of `width` bytes, at most 8, in the buffer's byte order."""
        field: cython.p_const_uchar = self.claim(width)
        value: u64 = 0
        i: cython.int
        for i in range(width):
            value = value << 8 | field[i if self.big_endian else width - 1 - i]
        return value

    def uint8(self) -> u8:
        return self.claim(1)[0]

    def uint16(self) -> u16:
        return self.unsigned(2)

    def uint32(self) -> u32:
        return _load32(self.claim(4), self.big_endian)

    def uint64(self) -> u64:
        field: cython.p_const_uchar = self.claim(8)
        first: u64 = _load32(field, self.big_endian)
        second: u64 = _load32(field + 4, self.big_endian)
        return first << 32 | second if self.big_endian else second << 32 | first

    def address(self) -> u64:
        return self.uint64() if self.address_size == 8 else self.unsigned(self.address_size)

    def uleb(self) -> u64:
        """An unsigned LEB128 number. Up to eight bytes of it are decoded at once."""
        if self.size - self.position < 8:
            return self.uleb_by_bytes()
        field: cython.p_const_uchar = self.start + self.position
        word: u64 = cython.cast(u64, _load32(field + 4, False)) << 32 | _load32(field, False)
        last_bytes: u64 = ~word & _mask(0x80808080)
        if last_bytes == 0:
            return self.uleb_by_bytes()
        self.last = self.position
        self.position += trailing_zeros(last_bytes) // 8 + 1
        word &= last_bytes ^ (last_bytes - 1)
        # Close the gaps between groups of 7 bits, then of 14, then of 28.
        word = word & _mask(0x007F007F) | (word & _mask(0x7F007F00)) >> 1
        word = word & _mask(0x00003FFF) | (word & _mask(0x3FFF0000)) >> 2
        return word & 0x0FFFFFFF | word >> 32 << 28

    def uleb_by_bytes(self) -> u64:
        self.last = self.position
        value: u64 = 0
        shift: cython.Py_ssize_t = 0
        while self.position < self.size:
            byte: u64 = self.start[self.position]
            self.position += 1
            if shift < 63 or (shift == 63 and byte & 0x7E == 0):
                value |= (byte & 0x7F) << shift
            elif byte & 0x7F:  # Zero padding past 64 bits is allowed.
                self.reject("a LEB128 number does not fit 64 bits", 0, 0)
            if byte < 0x80:
                return value
            shift += 7
        return self.reject("truncated: a LEB128 number runs past the end", 0, 0)

    def uleb32(self) -> u32:
        value: u64 = self.uleb()
        if value >> 32:
            self.reject("{:#x} does not fit a 32-bit field", value, 0)
        return value

    def sleb(self) -> i64:
        self.last = self.position
        value: u64 = 0
        ones: u64 = ~value
        shift: cython.Py_ssize_t = 0
        while self.position < self.size:
            byte: u64 = self.start[self.position]
            self.position += 1
            if shift < 64:
                value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value | ones << shift if shift < 64 and byte & 0x40 else value
        return self.reject("truncated: a LEB128 number runs past the end", 0, 0)

    def fitting(self, count: u64, bytes_each: u64) -> cython.Py_ssize_t:
        """Return `count`, just read, if that many items of at least `bytes_each` can follow."""
        left: u64 = self.size - self.position
        # Division is slow, and for ordinary counts the product cannot overflow.
        ordinary: cython.bint = (count | bytes_each) >> 32 == 0
        each: u64 = bytes_each or 1
        if count * each > left if ordinary else count > left // each:
            self.reject(
                "truncated or corrupt: a count of {} cannot fit the {} bytes left", count, left
            )
        return count

    def take(self, length: u64) -> bytes:
        taken: bytes = cython.cast(cython.p_const_char, self.claim(length))[:length]
        return taken

    def string(self) -> bytes:
        """A NUL-terminated string, without the NUL."""
        self.skip_string()
        text: bytes = cython.cast(cython.p_const_char, self.start)[self.last : self.position - 1]
        return text

    def skip_string(self) -> cython.int:
        self.last = self.position
        end = memchr(self.start + self.position, 0, self.size - self.position)
        if not end:
            self.reject("truncated: a string has no terminating NUL", 0, 0)
        self.position = cython.cast(cython.p_const_uchar, end) - self.start + 1
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mask(half: u64) -> u64:
    return half << 32 | half


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _load32(field: cython.p_const_uchar, big_endian: cython.bint) -> u32:
    a: u32 = field[0]
    b: u32 = field[1]
    c: u32 = field[2]
    d: u32 = field[3]
    return a << 24 | b << 16 | c << 8 | d if big_endian else d << 24 | c << 16 | b << 8 | a
