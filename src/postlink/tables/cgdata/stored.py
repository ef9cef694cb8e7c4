"""Finds codegen data where it is stored: in an object's sections, or in a file of its own."""

import os

from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError, FileError
from postlink.core.files import PathLike, map_file
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.data_file import INDEXED_MAGIC, CodegenDataFile
from postlink.tables.cgdata import layout
from postlink.tables.cgdata._records import MapDecoder, read_tree, skip_empty_records
from postlink.tables.cgdata.layout import Kinds
from postlink.tables.cgdata.model import CodegenData, FunctionMap, HashTree, Stored, unite_trees


def read_codegen_data(path: PathLike) -> CodegenData:
    """One indexed or text file, as it is: nothing is trimmed."""
    file = CodegenDataFile(map_file(path), os.fspath(path))
    if not file.data:
        raise CorruptError("empty codegen data", file.name)
    if not file.is_indexed and b"\0" in bytes(file.data[:64]):
        cause = "malformed codegen data: not an indexed or text file; to read objects, merge them"
        raise FileError(cause, file.name)
    records = read_records(file)
    return CodegenData(
        unite_trees(records.trees) if records.trees else None,
        records.maps[0].in_llvm_order() if records.maps else None,
        max(records.versions, default=0),
    )


def data_sections(file: ObjectFile) -> list[Section]:
    if isinstance(file, CodegenDataFile):
        return file.sections
    return file.sections_named(*layout.TREE_SECTIONS, *layout.MAP_SECTIONS)


def read_records(file: ObjectFile) -> Stored:
    if isinstance(file, CodegenDataFile):
        if file.is_indexed:
            return _read_indexed(Cursor(file.data, file.name))
        from postlink.tables.cgdata.text import read_text_form

        return read_text_form(file.data, file.name)

    trees, maps, versions = [], [], set()
    for section in data_sections(file):
        cursor = Cursor(file.content(section), file.name, section.name)
        while skip_empty_records(cursor):
            if section.name in layout.TREE_SECTIONS:
                trees.append(_read_tree(cursor))
            else:
                version, functions = _read_unlabelled_map(cursor)
                maps.append(functions)
                versions.add(version)
    return Stored(trees, maps, sorted(versions))


def _read_tree(cursor: Cursor) -> HashTree:
    return read_tree(cursor) or unite_trees([])


def _read_unlabelled_map(cursor: Cursor) -> tuple[int, FunctionMap]:
    """Take the newest layout that the record obeys."""
    start = cursor.position
    errors = []
    for version in (layout.WITH_OPERANDS_APART, layout.WITH_NAMES_SIZE, layout.WITH_MAP):
        # The newest layout has offsets and sizes enough to prove itself.
        suspicious = version < layout.WITH_OPERANDS_APART
        try:
            return version, MapDecoder(cursor, version, suspicious).read()
        except CorruptError as error:
            errors.append(error)
            cursor.seek(start)
    # Which complaint is the true one? Where the oldest layout has the letters of a name, the
    # others have the high half of a size. Of those two, trust the one that got further.
    if any(cursor.take(min(12, cursor.remaining()))[8:]):
        raise errors[2]
    raise max(errors[:2], key=lambda error: error.offset or 0)


def _read_indexed(cursor: Cursor) -> Stored:
    cursor.skip(len(INDEXED_MAGIC))
    version = cursor.uint32()
    if not layout.TREE_ONLY <= version <= layout.NEWEST:
        raise cursor.unsupported(
            f"unsupported codegen data version {version}; this release reads 1 to {layout.NEWEST}"
        )
    kinds = cursor.uint32()
    if kinds > (Kinds.TREE if version == layout.TREE_ONLY else Kinds.TREE | Kinds.MAP):
        raise cursor.unsupported(f"unknown kinds of data for version {version}: {kinds:#x}")
    tree_offset = _read_offset(cursor, version, kinds & Kinds.TREE)
    map_offset = _read_offset(cursor, version, kinds & Kinds.MAP) if version > 1 else None

    trees, maps = [], []
    if tree_offset:
        cursor.seek(tree_offset)
        trees.append(_read_tree(cursor))
    if map_offset:
        cursor.seek(map_offset)
        maps.append(MapDecoder(cursor, version, False).read())
    return Stored(trees, maps, [version])


def _read_offset(cursor: Cursor, version: int, is_used: int) -> int | None:
    offset: int = cursor.uint64()
    if is_used and not layout.header_size(version) <= offset < cursor.size:
        cause = f"a record at {offset:#x} is in the header or past the end, at {cursor.size:#x}"
        raise cursor.corrupt(f"truncated or corrupt: {cause}")
    return offset if is_used else None
