"""Codegen data as clang reads it, indexed or as text."""

import re
import struct
import unicodedata
from typing import BinaryIO

from postlink.core.errors import UsageError, warn
from postlink.core.files import PathLike, output_file
from postlink.core.names import decode
from postlink.core.output_buffer import OutputBuffer
from postlink.objfile.data_file import INDEXED_MAGIC
from postlink.tables.cgdata import layout
from postlink.tables.cgdata._writer import MapWriter, TreeWriter
from postlink.tables.cgdata.layout import Kinds
from postlink.tables.cgdata.model import CodegenData

# Which names LLVM's YAML writer leaves bare, and which it puts in single or double quotes.
_BARE = re.compile(rb"[\w^.][\w^., \t-]*(?<![ \t])")
_NOT_A_STRING = re.compile(
    rb"null|Null|NULL|true|True|TRUE|false|False|FALSE|\.(nan|NaN|NAN|inf|Inf|INF)"
    rb"|0o[0-7]+|0x[0-9a-fA-F]+|(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?"
)
_PLAIN_ASCII = re.compile(rb"[\t -~]*")
_ESCAPES = dict(zip('\\"\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029', '\\"0abtnvfreN_LP', strict=True))


def write_codegen_data(
    data: CodegenData, path: PathLike | None, *, text: bool = False, version: int | None = None
) -> None:
    """Write a file for `-fcodegen-data-use`. Its `version` is by default that of the inputs."""
    version = (data.version or layout.NEWEST) if version is None else version
    if not layout.TREE_ONLY <= version <= layout.NEWEST:
        raise UsageError(f"cannot write version {version}, only 1 to {layout.NEWEST}")
    if version == layout.TREE_ONLY and data.functions is not None and not text:
        raise UsageError("version 1 cannot hold a function map; choose version 2 or later")
    with output_file(path) as stream:
        out = OutputBuffer(stream.write)
        if text:
            _write_text(data, stream, out)
        else:
            _write_indexed(data, version, stream, out)


def _write_indexed(data: CodegenData, version: int, stream: BinaryIO, out: OutputBuffer) -> None:
    kinds = Kinds.TREE * (data.tree is not None) | Kinds.MAP * (data.functions is not None)
    # The tree's size is known in advance, so the output need not be seekable.
    start = layout.header_size(version)
    tree_size = 0 if data.tree is None else (layout.NODE + layout.WORD) * len(data.tree)
    header = INDEXED_MAGIC + struct.pack("<IIQQ", version, kinds, start, start + tree_size)
    stream.write(header[:start])
    if data.tree is not None:
        TreeWriter(data.tree, out).write_binary()
    if data.functions is not None:
        MapWriter(data.functions, out).write_binary(data.functions.names, version)
    out.flush()


def _write_text(data: CodegenData, stream: BinaryIO, out: OutputBuffer) -> None:
    if data.tree is not None:
        stream.write(layout.TREE_TITLE + b"\n" + layout.TREE_TAG + b"\n")
    if data.functions is not None:
        stream.write(layout.MAP_TITLE + b"\n" + layout.MAP_TAG + b"\n")
    if data.tree is not None:
        stream.write(b"---\n")
        TreeWriter(data.tree, out).write_yaml()
        out.flush()
        stream.write(b"...\n")
    if data.functions is not None:
        stream.write(b"---\n" if len(data.functions) else b"---\n[]\n")
        MapWriter(data.functions, out).write_yaml([_quote(name) for name in data.functions.names])
        out.flush()
        stream.write(b"...\n")


def _quote(name: bytes) -> bytes:
    if _BARE.fullmatch(name) and not _NOT_A_STRING.fullmatch(name):
        return name
    if _PLAIN_ASCII.fullmatch(name):
        return b"'" + name.replace(b"'", b"''") + b"'"
    try:
        text = name.decode()
    except UnicodeDecodeError as error:
        warn(f"{decode(name)} is not UTF-8, so the text form cuts it short, as LLVM's does")
        text = name[: error.start].decode() + "\ufffd"
    return f'"{"".join(map(_escape, text))}"'.encode()


def _escape(character: str) -> str:
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    if character in "\x7f\xad" or not unicodedata.category(character).startswith("C"):
        return character
    code = ord(character)
    return f"\\x{code:02X}" if code < 256 else f"\\U{code:08X}" if code >> 16 else f"\\u{code:04X}"
