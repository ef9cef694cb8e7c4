"""Reads the text form: a tag for each kind of data, then a YAML document for each."""

import codecs
import re
from collections.abc import Callable, Collection

import numpy as np

from postlink.core.arrays import Array
from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError, PostlinkError
from postlink.core.names import decode
from postlink.tables.cgdata import layout
from postlink.tables.cgdata._tool_text import OtherLayout, ToolTextReader
from postlink.tables.cgdata.model import Stored, link_tree, make_map, unite_trees
from postlink.tables.cgdata.yaml_text import YamlReader

_HEADER_LINE = re.compile(rb"[ \t]*(?:#[^\r\n]*|(:[^\r\n]*))?(?:\r\n?|\n|\Z)")
_SIMPLE_NAME = re.compile(rb"([\w.]+)|'([ -&(-~]*)'")

_Refuse = Callable[[str, int], PostlinkError]


def read_text_form(data: memoryview, name: str) -> Stored:
    tags, header_lines = set(), 0
    position = len(codecs.BOM_UTF8) if bytes(data[:3]) == codecs.BOM_UTF8 else 0

    def refuse(cause: str, line: int) -> PostlinkError:
        return CorruptError(cause, name, f"line {header_lines + line + 1}")

    while position < len(data) and (line := _HEADER_LINE.match(data, position)):
        if line[1]:
            tag = line[1].strip().lower()
            if tag not in (layout.TREE_TAG, layout.MAP_TAG):
                raise refuse(f"unknown tag {decode(tag[:40])!r}", 0)
            tags.add(tag)
        position, header_lines = line.end(), header_lines + 1

    body = data[position:]
    try:
        return _read_documents(ToolTextReader(Cursor(body)), tags, refuse, _unquote)
    except OtherLayout:
        return _read_documents(YamlReader(bytes(body), refuse), tags, refuse, bytes)


def _read_documents(
    reader: ToolTextReader | YamlReader,
    tags: Collection[bytes],
    refuse: _Refuse,
    unquote: Callable[[bytes], bytes],
) -> Stored:
    trees, maps = [], []
    if layout.TREE_TAG in tags:
        nodes, children = reader.tree()
        lines, ids, hashes, terminals, counts = _columns(nodes, 5)
        columns = (ids, hashes, terminals.astype(np.uint32), counts, children)
        if len(ids):
            trees.append(link_tree(columns, lambda row, cause: refuse(cause, int(lines[row]))))
        else:
            trees.append(unite_trees([]))
    if layout.MAP_TAG in tags:
        names: dict[bytes, int] = {}
        entries, operands = reader.function_map(lambda n: names.setdefault(unquote(n), len(names)))
        hashes, *narrow = _columns(entries, 5)
        entry_columns = [hashes, *(column.astype(np.uint32) for column in narrow)]
        maps.append(make_map(list(names), entry_columns, *_columns(operands, 2)))
    reader.finish()
    return Stored(trees, maps)


def _columns(rows: Array, width: int) -> list[Array]:
    return list(rows.reshape(-1, width).T.copy())


def _unquote(written: bytes) -> bytes:
    if simple := _SIMPLE_NAME.fullmatch(written):
        return simple[1] or simple[2]
    try:
        reader = YamlReader(b"name: " + written, lambda cause, line: CorruptError(cause))
        reader.start_document()
        name: bytes = reader.fields({"name": reader.string})[0]
    except CorruptError as error:
        raise OtherLayout from error
    return name
