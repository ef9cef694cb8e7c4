"""Reads codegen data from YAML in any layout, and says what is wrong with it.

The YAML is taken as a stream of events, because a tree of objects for a large file would need
gigabytes, and would not know its line numbers.
"""

from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from postlink.core.arrays import Array
from postlink.core.errors import PostlinkError
from postlink.core.names import encode


class YamlReader:
    """Each method starts at the first event of its value, and leaves `event` just past it."""

    def __init__(self, text: bytes, refuse: Callable[[str, int], PostlinkError]) -> None:
        # LLVM writes DEL as it is, inside double quotes, which YAML forbids.
        self.text = text.replace(b"\x7f", rb"\x7f")
        self.refuse = refuse
        self._get_event: Callable[[], Any] = yaml.CBaseLoader(self.text).get_event
        self._event: Any = None
        self.expect(yaml.StreamStartEvent, "YAML")

    def next_event(self) -> Any:
        try:
            return self._get_event()
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            raise self.refuse(f"bad YAML: {error.problem}", line) from error
        except yaml.reader.ReaderError as error:
            line = self.text.count(b"\n", 0, error.position)
            raise self.refuse(f"bad YAML: {error.reason}", line) from error

    @property
    def event(self) -> Any:
        if self._event is None:
            self._event = self.next_event()
        return self._event

    def expect(self, kind: type, what: str) -> Any:
        event, self._event = self._event or self.next_event(), None
        if type(event) is not kind:
            raise self.refuse(f"malformed codegen data: expected {what}", event.start_mark.line)
        return event

    def until(self, end: type) -> Iterator[None]:
        while type(self.event) is not end:
            yield
        self._event = None

    def start_document(self) -> None:
        self.expect(yaml.DocumentStartEvent, "a YAML document for each :tag line")

    def end_document(self) -> None:
        self.expect(yaml.DocumentEndEvent, "the end of the document")

    def finish(self) -> None:
        self.expect(yaml.StreamEndEvent, "the end, since no :tag line announces more data")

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

    def tree(self) -> tuple[Array, Array]:
        """Rows of line, id, hash, terminals and successor count, end to end; and successors."""
        node = {
            "Hash": self.wide_number,
            "Terminals": self.number,
            "SuccessorIds": lambda: list(self.items(self.number)),
        }
        nodes, children = array("Q"), array("Q")
        self.start_document()
        self.expect(yaml.MappingStartEvent, "a mapping of ids to nodes")
        for _ in self.until(yaml.MappingEndEvent):
            line, node_id = self.event.start_mark.line, self.number()
            value, terminals, successors = self.fields(node)
            nodes.extend((line, node_id, value, terminals, len(successors)))
            children.extend(successors)
        self.end_document()
        return np.frombuffer(nodes, np.uint64), np.frombuffer(children, np.uint64)

    def function_map(self, name_id: Callable[[bytes], int]) -> tuple[Array, Array]:
        """Rows of hash, function, module and two counts, end to end; and of place and hash."""
        operand = {"InstIndex": self.number, "OpndIndex": self.number, "OpndHash": self.wide_number}
        entry = {
            "Hash": self.wide_number,
            "FunctionName": self.string,
            "ModuleName": self.string,
            "InstCount": self.number,
            "IndexOperandHashes": lambda: list(self.items(lambda: self.fields(operand))),
        }
        self.start_document()
        entries, operands = array("Q"), array("Q")
        for value, function, module, inst_count, listed in self.items(lambda: self.fields(entry)):
            # As in LLVM, of two operands in one place the later counts.
            by_place = {inst << 32 | index: operand_hash for inst, index, operand_hash in listed}
            entries.extend((value, name_id(function), name_id(module), inst_count, len(by_place)))
            for pair in sorted(by_place.items()):
                operands.extend(pair)
        self.end_document()
        return np.frombuffer(entries, np.uint64), np.frombuffer(operands, np.uint64)
