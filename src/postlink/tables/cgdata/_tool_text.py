"""A quick reader for YAML that is laid out exactly as the tools write it, which nearly all is."""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.libc.string import memcmp
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u8, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Array


class OtherLayout(Exception):
    """The text is valid or not, but a YAML parser has to say which."""


@cython.final
@cython.cclass
class ToolTextReader:
    """Gives the same rows as `YamlReader`, or raises `OtherLayout`."""

    cursor: Cursor
    line: cython.Py_ssize_t

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor

    def tree(self) -> tuple[Array, Array]:
        nodes: Vector = Vector(np.uint64)
        children: Vector = Vector(np.uint64)
        self._start_document()
        while not self._takes(b"..."):
            nodes.push(self.line)
            nodes.push(self._number(b"", 32))
            self._expect(b":")
            self._end_line()
            nodes.push(self._number_line(b"  Hash:            ", 64))
            nodes.push(self._number_line(b"  Terminals:       ", 32))
            self._expect(b"  SuccessorIds:    [ ")
            first: cython.Py_ssize_t = children.length
            while not self._takes(b" ]"):
                if children.length > first:
                    self._expect(b", ")
                    if self._takes_line_end():
                        self._expect(b"                     ")
                children.push(self._number(b"", 32))
            nodes.push(children.length - first)
            self._end_line()
        self._end_line()
        return nodes.finish(), children.finish()

    def function_map(self, name_id: Callable[[bytes], int]) -> tuple[Array, Array]:
        """`name_id` is given each name as it is written, with its quotes."""
        entries: Vector = Vector(np.uint64)
        operands: Vector = Vector(np.uint64)
        self._start_document()
        while not self._takes(b"..."):
            entries.push(self._number_line(b"- Hash:            ", 64))
            entries.push(name_id(self._text_line(b"  FunctionName:    ")))
            entries.push(name_id(self._text_line(b"  ModuleName:      ")))
            entries.push(self._number_line(b"  InstCount:       ", 32))
            self._expect(b"  IndexOperandHashes:")
            is_empty: cython.bint = self._takes(b" []")
            self._end_line()
            count: u64 = 0
            last: u64 = 0
            while not is_empty and self._takes(b"    - InstIndex:       "):
                place: u64 = self._number_line(b"", 32) << 32
                place |= self._number_line(b"      OpndIndex:       ", 32)
                if count and place <= last:
                    raise OtherLayout
                operands.push(place)
                operands.push(self._number_line(b"      OpndHash:        ", 64))
                count, last = count + 1, place
            entries.push(count)
        self._end_line()
        return entries.finish(), operands.finish()

    def finish(self) -> None:
        if not self.cursor.at_end():
            raise OtherLayout

    def _start_document(self) -> None:
        self._expect(b"---")
        self._end_line()
        if self._takes(b"..."):
            raise OtherLayout

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _takes(self, text: bytes) -> cython.bint:
        size: cython.Py_ssize_t = len(text)
        if size > self.cursor.remaining():
            return False
        if memcmp(self.cursor.claim(size), cython.cast(cython.p_const_char, text), size) == 0:
            return True
        self.cursor.seek(self.cursor.last)
        return False

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _expect(self, text: bytes) -> cython.int:
        if not self._takes(text):
            raise OtherLayout
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _takes_line_end(self) -> cython.bint:
        found: cython.bint = self._takes(b"\n") or self._takes(b"\r\n")
        self.line += found
        return found

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _end_line(self) -> cython.int:
        if not self._takes_line_end():
            raise OtherLayout
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _next_byte(self) -> cython.int:
        if self.cursor.at_end():
            raise OtherLayout
        return self.cursor.uint8()

    @cython.cfunc
    def _text_line(self, key: bytes) -> bytes:
        self._expect(key)
        start: cython.Py_ssize_t = self.cursor.position
        while self._next_byte() not in (ord("\n"), ord("\r")):
            pass
        size: cython.Py_ssize_t = self.cursor.last - start
        self.cursor.seek(start)
        text: bytes = self.cursor.take(size)
        self._end_line()
        return text

    @cython.cfunc
    @cython.exceptval(0xBAD, check=True)
    def _number_line(self, key: bytes, bits: cython.int) -> u64:
        value: u64 = self._number(key, bits)
        self._end_line()
        return value

    @cython.cfunc
    @cython.exceptval(0xBAD, check=True)
    def _number(self, key: bytes, bits: cython.int) -> u64:
        self._expect(key)
        base: u64 = 16 if self._takes(b"0x") else 10
        largest: u64 = ~cython.cast(u64, 0) >> (64 - bits)
        most_to_extend: u64 = largest // base
        value: u64 = 0
        digits: cython.int = 0
        while True:
            digit: u64 = _digit_value(self._next_byte())
            if digit >= base:
                break
            has_leading_zero: cython.bint = digits and not value
            if has_leading_zero or value > most_to_extend or digit > largest - value * base:
                raise OtherLayout
            value = value * base + digit
            digits += 1
        if not digits:
            raise OtherLayout
        self.cursor.seek(self.cursor.last)
        return value


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _digit_value(character: u8) -> u8:
    if ord("0") <= character <= ord("9"):
        return character - ord("0")
    return character - ord("A") + 10 if ord("A") <= character <= ord("F") else 99
