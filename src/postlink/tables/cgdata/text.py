"""Reads the text form: a tag for each kind of data, then a YAML document for each.

The YAML is taken as a stream of events, because a tree of objects for a large file would need
gigabytes, and would not know its line numbers.
"""

import codecs
import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from postlink.core.arrays import Array
from postlink.core.errors import CorruptError, PostlinkError
from postlink.core.names import decode, encode
from postlink.tables.cgdata import layout
from postlink.tables.cgdata.model import FunctionMap, Records, Tree, TreeUnion, link_tree, make_map

_HEADER_LINE = re.compile(rb"[ \t]*(?:#[^\n]*|(:[^\n]*)|\r?)(?:\n|\Z)")


def read_text(data: memoryview, name: str) -> Records:
    # LLVM writes DEL as it is, inside double quotes, which YAML forbids.
    text = bytes(data).removeprefix(codecs.BOM_UTF8).replace(b"\x7f", rb"\x7f")
    tags, position, lines = set(), 0, 0
    while position < len(text) and (line := _HEADER_LINE.match(text, position)):
        position, lines = line.end(), lines + 1
        if line[1]:
            tag = line[1].strip().lower()
            if tag not in (layout.TREE_TAG, layout.MAP_TAG):
                raise CorruptError(f"unknown tag {decode(tag[:40])!r}", name, f"line {lines}")
            tags.add(tag)

    parser = _Parser(text[position:], name, lines)
    try:
        trees = [parser.document(parser.tree)] if layout.TREE_TAG in tags else []
        maps = [parser.document(parser.function_map)] if layout.MAP_TAG in tags else []
        parser.expect(yaml.StreamEndEvent, "the end, since no :tag line announces more data")
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise parser.refuse(f"bad YAML: {error.problem}", mark.line if mark else 0) from error
    except yaml.reader.ReaderError as error:
        bad_line = text.count(b"\n", position, position + error.position)
        raise parser.refuse(f"bad YAML: {error.reason}", bad_line) from error
    return Records(trees, maps)


class _Parser:
    """Each method starts at the first event of its value, and leaves `event` just past it."""

    def __init__(self, text: bytes, name: str, header_lines: int) -> None:
        self.name = name
        self.header_lines = header_lines
        self.next_event: Callable[[], Any] = yaml.CBaseLoader(text).get_event
        self.next_event()  # The start of the stream, which reads nothing.
        self._event: Any = None

    @property
    def event(self) -> Any:
        if self._event is None:
            self._event = self.next_event()
        return self._event

    def refuse(self, cause: str, line: int) -> PostlinkError:
        return CorruptError(cause, self.name, f"line {self.header_lines + line + 1}")

    def expect(self, kind: type, what: str) -> Any:
        event, self._event = self._event or self.next_event(), None
        if type(event) is not kind:
            raise self.refuse(f"malformed codegen data: expected {what}", event.start_mark.line)
        return event

    def until(self, end: type) -> Iterator[None]:
        while type(self.event) is not end:
            yield
        self._event = None

    def document(self, read: Callable[[], Any]) -> Any:
        self.expect(yaml.DocumentStartEvent, "a YAML document for each :tag line")
        value = read()
        self.expect(yaml.DocumentEndEvent, "the end of the document")
        return value

    def number(self, bits: int = 32) -> int:
        event = self.expect(yaml.ScalarEvent, "a number")
        text = event.value
        try:
            value = int(text, 8 if text[:1] == "0" and text.isdigit() else 0)
        except ValueError:
            value = -1
        if value >> bits:
            cause = f"{text[:40]!r} is not an unsigned {bits}-bit number"
            raise self.refuse(cause, event.start_mark.line)
        return value

    def wide_number(self) -> int:
        return self.number(64)

    def string(self) -> bytes:
        event = self.expect(yaml.ScalarEvent, "a name")
        if "\0" in event.value:
            raise self.refuse("a name holds a NUL", event.start_mark.line)
        return encode(event.value)

    def items(self, read: Callable[[], Any]) -> Iterator[Any]:
        if type(self.event) is yaml.ScalarEvent and not self.event.value:
            self._event = None
            return
        self.expect(yaml.SequenceStartEvent, "a list")
        for _ in self.until(yaml.SequenceEndEvent):
            yield read()

    def fields(self, readers: Mapping[str, Callable[[], Any]]) -> list[Any]:
        """The values of a mapping that has exactly these keys, in the order of `readers`."""
        start = self.expect(yaml.MappingStartEvent, "a mapping of keys to values")
        values = {}
        for _ in self.until(yaml.MappingEndEvent):
            key = self.expect(yaml.ScalarEvent, "a key")
            if key.value not in readers or key.value in values:
                fault = "repeated" if key.value in values else "unknown"
                raise self.refuse(f"{fault} key {key.value[:40]!r}", key.start_mark.line)
            values[key.value] = readers[key.value]()
        try:
            return [values[key] for key in readers]
        except KeyError as key:
            raise self.refuse(f"the key {key} is missing", start.start_mark.line) from None

    def tree(self) -> Tree:
        node = {
            "Hash": self.wide_number,
            "Terminals": self.number,
            "SuccessorIds": lambda: list(self.items(self.number)),
        }
        nodes, children = array("Q"), array("Q")
        self.expect(yaml.MappingStartEvent, "a mapping of ids to nodes")
        for _ in self.until(yaml.MappingEndEvent):
            line, node_id = self.event.start_mark.line, self.number()
            value, terminals, successors = self.fields(node)
            nodes.extend((line, node_id, value, terminals, len(successors)))
            children.extend(successors)
        if not nodes:
            return TreeUnion().finish()
        lines, ids, hashes, terminals, counts = _columns(nodes, 5)
        return link_tree(
            (ids, hashes, terminals.astype(np.uint32), counts, np.array(children, np.uint64)),
            lambda row, cause: self.refuse(cause, int(lines[row])),
        )

    def function_map(self) -> FunctionMap:
        operand = {"InstIndex": self.number, "OpndIndex": self.number, "OpndHash": self.wide_number}
        entry = {
            "Hash": self.wide_number,
            "FunctionName": self.string,
            "ModuleName": self.string,
            "InstCount": self.number,
            "IndexOperandHashes": lambda: list(self.items(lambda: self.fields(operand))),
        }
        ids: dict[bytes, int] = {}
        entries, operands = array("Q"), array("Q")
        for value, function, module, inst_count, listed in self.items(lambda: self.fields(entry)):
            # As in LLVM, of two operands in one place the later counts.
            by_place = {inst << 32 | index: operand_hash for inst, index, operand_hash in listed}
            names = [ids.setdefault(name, len(ids)) for name in (function, module)]
            entries.extend((value, *names, inst_count, len(by_place)))
            for pair in sorted(by_place.items()):
                operands.extend(pair)
        hashes, *narrow = _columns(entries, 5)
        columns = [hashes, *(column.astype(np.uint32) for column in narrow)]
        return make_map(list(ids), columns, *_columns(operands, 2))


def _columns(rows: "array[int]", width: int) -> list[Array]:
    return list(np.frombuffer(rows, np.uint64).reshape(-1, width).T.copy())
