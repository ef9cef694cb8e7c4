"""Prints nested values in llvm-readobj's two styles."""

import io
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.string import memcpy, memset, strlen
from cython.cimports.postlink.core.native import u64
from cython.cimports.postlink.core.output_buffer import OutputBuffer

from postlink.jobs.readobj import templates


class Printer:
    """Keys are bytes, and empty for an item of a list. Strings come already quoted for JSON."""

    def __init__(self, out: OutputBuffer, json: bool, indent_json: bool) -> None:
        self.out, self.json, self.indent_json = out, json, indent_json
        self.depth, self.lists, self.wrapped, self.is_empty = 0, 0, 0, False

    def begin_document(self) -> None:
        if self.json:
            self._open(True, False)

    def end_document(self) -> None:
        if self.json:
            self.end()

    def begin_file(self, summary: dict[bytes, bytes]) -> None:
        if self.json:
            self.begin_object(b"")
            self.begin_object(b"FileSummary")
        else:
            self.out.put(b"\n", 1)
        for key, value in summary.items():
            self.verbatim(key, value)
        if self.json:
            self.end()

    def end_file(self) -> None:
        if self.json:
            self.end()

    def begin_object(self, key: cython.p_const_char) -> cython.int:
        return self._begin(key, False)

    def begin_list(self, key: cython.p_const_char) -> cython.int:
        return self._begin(key, True)

    def end(self) -> cython.int:
        is_list: cython.bint = self.lists & 1
        is_wrapped: cython.bint = self.wrapped & 1
        self.lists >>= 1
        self.wrapped >>= 1
        self.depth -= 1
        if not self.json:
            return self._start_line(b"", b"]\n") if is_list else self._start_line(b"", b"}\n")
        if not self.is_empty:
            self._break_json_line()
        self.is_empty = False
        self.out.room(1)[0] = ord("]") if is_list else ord("}")
        return self.end() if is_wrapped else 0

    def verbatim(self, key: cython.p_const_char, value: bytes) -> cython.int:
        self._key(key)
        self.out.put_bytes(value)
        return self._end_value()

    def string(self, key: cython.p_const_char, value: cython.p_const_char) -> cython.int:
        """`verbatim`, without the GIL."""
        self._key(key)
        self.out.put(value, strlen(value))
        return self._end_value()

    def plain_text(self, key: cython.p_const_char, text: bytes) -> cython.int:
        """A string that needs no escapes."""
        return self.verbatim(key, b'"' + text + b'"' if self.json else text)

    def number(self, key: cython.p_const_char, value: u64) -> cython.int:
        self._key(key)
        self.out.put_decimal(value, 0)
        return self._end_value()

    def hex(self, key: cython.p_const_char, value: u64) -> cython.int:
        self._key(key)
        if self.json:
            self.out.put_decimal(value, 0)
        else:
            self.out.put_hex(value, True, 0)
        return self._end_value()

    def flag(self, key: cython.p_const_char, value: cython.bint) -> cython.int:
        if self.json:
            return self.verbatim(key, b"true" if value else b"false")
        return self.verbatim(key, b"Yes" if value else b"No")

    def strings(self, key: cython.p_const_char, values: list[bytes]) -> None:
        """A list of plain values, which the LLVM style keeps on one line."""
        if self.json:
            self.begin_list(key)
            for value in values:
                self.verbatim(b"", value)
            self.end()
        else:
            self.verbatim(key, b"[" + b", ".join(values) + b"]")

    def hex_numbers(self, key: cython.p_const_char, values: list[int]) -> None:
        self.strings(key, [(b"%d" if self.json else b"0x%X") % value for value in values])

    def fork(self, out: OutputBuffer) -> Any:
        """A printer for items of the list that this one is in, as if they were its first."""
        other: Printer = Printer(out, self.json, self.indent_json)
        other.depth, other.lists, other.is_empty = self.depth, self.lists, True
        return other

    def template(self, describe: Callable[..., None], *shape: object) -> list[bytes]:
        """The text around the blanks of a list item that `describe` prints at this depth."""
        stream = io.BytesIO()
        sketch = self.fork(OutputBuffer(stream.write))
        describe(sketch, *shape)
        sketch.out.flush()
        return stream.getvalue().split(templates.BLANK)

    def _begin(self, key: cython.p_const_char, is_list: cython.bint) -> cython.int:
        # In JSON, a list's item that has a key is wrapped in an object.
        is_wrapped: cython.bint = self.json and key[0] != 0 and self.lists & 1
        if is_wrapped:
            self._begin(b"", False)
        if self.json:
            self._key(key)
        elif not key[0]:
            self._start_line(key, b"{\n")
        elif is_list:
            self._start_line(key, b" [\n")
        else:
            self._start_line(key, b" {\n")
        return self._open(is_list, is_wrapped)

    def _open(self, is_list: cython.bint, is_wrapped: cython.bint) -> cython.int:
        if self.json:
            self.out.room(1)[0] = ord("[") if is_list else ord("{")
        self.lists = self.lists << 1 | is_list
        self.wrapped = self.wrapped << 1 | is_wrapped
        self.depth += 1
        self.is_empty = True
        return 0

    def _key(self, key: cython.p_const_char) -> cython.int:
        if not self.json:
            return self._start_line(key, b": ")
        if not self.is_empty:
            self.out.put(b",", 1)
        self.is_empty = False
        self._break_json_line()
        if key[0]:
            self.out.put(b'"', 1)
            self.out.put(key, strlen(key))
            self.out.put(b'": ', 2 + self.indent_json)
        return 0

    def _start_line(self, key: cython.p_const_char, after: cython.p_const_char) -> cython.int:
        indent: cython.Py_ssize_t = 2 * self.depth
        key_size: cython.Py_ssize_t = strlen(key)
        after_size: cython.Py_ssize_t = strlen(after)
        line: cython.p_uchar = self.out.room(indent + key_size + after_size)
        memset(line, ord(" "), indent)
        memcpy(line + indent, key, key_size)
        memcpy(line + indent + key_size, after, after_size)
        return 0

    def _end_value(self) -> cython.int:
        if not self.json:
            self.out.room(1)[0] = ord("\n")
        return 0

    def _break_json_line(self) -> cython.int:
        if self.indent_json:
            self.out.put(b"\n", 1)
            self.out.put_spaces(2 * self.depth)
        return 0
