"""Prints nested values in llvm-readobj's two styles."""

import io
from collections.abc import Callable

import cython
from cython.cimports.libc.string import memcpy, memset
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

    def begin_object(self, key: bytes) -> cython.int:
        return self._begin(key, False)

    def begin_list(self, key: bytes) -> cython.int:
        return self._begin(key, True)

    def end(self) -> cython.int:
        is_list: cython.bint = self.lists & 1
        is_wrapped: cython.bint = self.wrapped & 1
        self.lists >>= 1
        self.wrapped >>= 1
        self.depth -= 1
        if not self.json:
            self._start_line(b"", b"]\n" if is_list else b"}\n")
            return 0
        if not self.is_empty:
            self._break_json_line()
        self.is_empty = False
        self.out.put_bytes(b"]" if is_list else b"}")
        return self.end() if is_wrapped else 0

    def verbatim(self, key: bytes, value: bytes) -> cython.int:
        self._key(key)
        self.out.put_bytes(value)
        return self._end_value()

    def plain_text(self, key: bytes, text: bytes) -> cython.int:
        """A string that needs no escapes."""
        return self.verbatim(key, b'"' + text + b'"' if self.json else text)

    def number(self, key: bytes, value: u64) -> cython.int:
        self._key(key)
        self.out.put_decimal(value, 0)
        return self._end_value()

    def hex(self, key: bytes, value: u64) -> cython.int:
        self._key(key)
        self.put_hex(value)
        return self._end_value()

    def flag(self, key: bytes, value: cython.bint) -> cython.int:
        if self.json:
            return self.verbatim(key, b"true" if value else b"false")
        return self._start_line(key, b": Yes\n" if value else b": No\n")

    def named_number(self, key: bytes, name: bytes, value: int) -> None:
        if self.json:
            self.begin_object(key)
            self.verbatim(b"Name", name)
            self.number(b"Value", value)
            self.end()
        else:
            self.verbatim(key, b"%s (%d)" % (name, value))

    def strings(self, key: bytes, values: list[bytes]) -> None:
        """A list of plain values, which the LLVM style keeps on one line."""
        if self.json:
            self.begin_list(key)
            for value in values:
                self.verbatim(b"", value)
            self.end()
        else:
            self.verbatim(key, b"[" + b", ".join(values) + b"]")

    def hex_numbers(self, key: bytes, values: list[int]) -> None:
        self.strings(key, [(b"%d" if self.json else b"0x%X") % value for value in values])

    def template(self, describe: Callable[..., None], *shape: object) -> list[bytes]:
        """The text around the blanks of a list item that `describe` prints at this depth."""
        stream = io.BytesIO()
        sketch: Printer = Printer(OutputBuffer(stream.write), self.json, self.indent_json)
        sketch.depth, sketch.lists, sketch.is_empty = self.depth, self.lists, True
        describe(sketch, *shape)
        sketch.out.flush()
        return stream.getvalue().split(templates.BLANK)

    def begin_templated_item(self) -> cython.int:
        if self.json and not self.is_empty:
            self.out.put(b",", 1)
        self.is_empty = False
        return 0

    def put_hex(self, value: u64) -> cython.int:
        return self.out.put_decimal(value, 0) if self.json else self.out.put_hex(value, True, 0)

    def _begin(self, key: bytes, is_list: cython.bint) -> cython.int:
        # In JSON, a list's item that has a key is wrapped in an object.
        is_wrapped: cython.bint = self.json and len(key) > 0 and self.lists & 1
        if is_wrapped:
            self._begin(b"", False)
        if self.json:
            self._key(key)
        elif len(key):
            self._start_line(key, b" [\n" if is_list else b" {\n")
        else:
            self._start_line(key, b"{\n")
        return self._open(is_list, is_wrapped)

    def _open(self, is_list: cython.bint, is_wrapped: cython.bint) -> cython.int:
        if self.json:
            self.out.put_bytes(b"[" if is_list else b"{")
        self.lists = self.lists << 1 | is_list
        self.wrapped = self.wrapped << 1 | is_wrapped
        self.depth += 1
        self.is_empty = True
        return 0

    def _key(self, key: bytes) -> cython.int:
        if not self.json:
            return self._start_line(key, b": ")
        if not self.is_empty:
            self.out.put(b",", 1)
        self.is_empty = False
        self._break_json_line()
        if len(key):
            self.out.put(b'"', 1)
            self.out.put_bytes(key)
            self.out.put(b'": ', 2 + self.indent_json)
        return 0

    def _start_line(self, key: bytes, after: bytes) -> cython.int:
        indent: cython.Py_ssize_t = 2 * self.depth
        line: cython.p_uchar = self.out.room(indent + len(key) + len(after))
        memset(line, ord(" "), indent)
        memcpy(line + indent, cython.cast(cython.p_char, key), len(key))
        memcpy(line + indent + len(key), cython.cast(cython.p_char, after), len(after))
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
