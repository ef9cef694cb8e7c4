"""The decoders of one tree record and one map record."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.errors import CorruptError, PostlinkError
from postlink.tables.cgdata import layout
from postlink.tables.cgdata._trie import parents_if_in_order
from postlink.tables.cgdata.layout import WITH_NAMES_SIZE, WITH_OPERANDS_APART
from postlink.tables.cgdata.model import FunctionMap, HashTree, empty_map, link_tree, make_map

WORD = cython.declare(cython.Py_ssize_t, layout.WORD)
OFFSET = cython.declare(cython.Py_ssize_t, layout.OFFSET)
ENTRY = cython.declare(cython.Py_ssize_t, layout.ENTRY)
OPERAND = cython.declare(cython.Py_ssize_t, layout.OPERAND)


def skip_empty_records(cursor: Cursor) -> bool:
    """Step over zero words, which is also how padding reads. Returns whether a record follows."""
    while not cursor.at_end():
        if cursor.uint32():
            cursor.seek(cursor.last)
            return True
    return False


def read_tree(cursor: Cursor) -> HashTree | None:
    count: cython.Py_ssize_t = cursor.fitting(cursor.uint32(), layout.NODE)
    if count == 0:
        return None
    offsets: Vector = Vector(np.int64, count)
    ids: Vector = Vector(np.uint32, count)
    hashes: Vector = Vector(np.uint64, count)
    terminals: Vector = Vector(np.uint32, count)
    child_counts: Vector = Vector(np.uint32, count)
    child_ids: Vector = Vector(np.uint32, count)
    for _ in range(count):
        offsets.push(cursor.origin + cursor.position)
        ids.push(cursor.uint32())
        hashes.push(cursor.uint64())
        terminals.push(cursor.uint32())
        children: cython.Py_ssize_t = cursor.fitting(cursor.uint32(), WORD)
        child_counts.push(children)
        for _child in range(children):
            child_ids.push(cursor.uint32())

    def refuse(row: object, cause: str) -> PostlinkError:
        return CorruptError(cause, cursor.file, cursor.section, offsets.finish().item(row))

    columns = [column.finish() for column in (ids, hashes, terminals, child_counts, child_ids)]
    parent = parents_if_in_order(columns[0], *columns[3:])
    if parent is None:
        return link_tree(columns, refuse)
    return HashTree(parent, columns[1], columns[2], (columns[2] > 0).astype(np.uint32))


@cython.final
@cython.cclass
class MapDecoder:
    """Reads one map record in the layout of `version`.

    With `suspicious`, it also insists on what is true of all that a compiler writes. Without
    those checks, a record of one layout often passes for an older one.
    """

    cursor: Cursor
    version: cython.int
    suspicious: cython.bint
    name_count: u32
    last_hash: u64
    hash: Vector
    function: Vector
    module: Vector
    inst_count: Vector
    operand_count: Vector
    operand_place: Vector
    operand_hash: Vector

    def __init__(self, cursor: Cursor, version: int, suspicious: bool) -> None:
        self.cursor = cursor
        self.version = version
        self.suspicious = suspicious

    def read(self) -> FunctionMap:
        names = self._read_names()
        if not names:
            return empty_map()
        count: cython.Py_ssize_t = self.cursor.fitting(
            self.cursor.uint32(), layout.HASH + ENTRY + WORD
        )
        if self.suspicious and count == 0:
            raise self.cursor.corrupt("the record has names but no function")
        self.hash = Vector(np.uint64, count)
        self.function = Vector(np.uint32, count)
        self.module = Vector(np.uint32, count)
        self.inst_count = Vector(np.uint32, count)
        self.operand_count = Vector(np.uint32, count)
        if self.version >= WITH_OPERANDS_APART:
            self._read_entries_then_operands(count)
        else:
            self._expect_operands(count)
            for _ in range(count):
                self._read_hash()
                self._read_operands(self._read_entry())
        entries = [self.hash, self.function, self.module, self.inst_count, self.operand_count]
        operands = self.operand_place.finish(), self.operand_hash.finish()
        return make_map(names, [column.finish() for column in entries], *operands)

    def _read_names(self) -> list[bytes]:
        cursor: Cursor = self.cursor
        record: cython.Py_ssize_t = cursor.position
        self.name_count = cursor.fitting(cursor.uint32(), 1)
        if self.name_count == 0:
            return []
        has_size: cython.bint = self.version >= WITH_NAMES_SIZE
        declared: u64 = cursor.fitting(cursor.uint64(), 1) if has_size else 0
        start: cython.Py_ssize_t = cursor.position
        names = [cursor.string() for _ in range(self.name_count)]
        # LLVM's reader aligns by memory address instead, and so misreads most archive members.
        if cursor.unsigned((record - cursor.position) & 3):
            raise cursor.corrupt("the padding after the names is not zero")
        size: u64 = cursor.position - start
        if has_size and declared != size:
            raise cursor.corrupt(f"the names take {size} bytes, but {declared} are declared")
        if self.suspicious and len(set(names)) < len(names):
            raise cursor.corrupt("a name is stored twice")
        return names

    def _expect_operands(self, count: int) -> None:
        self.operand_place, self.operand_hash = Vector(np.uint64, count), Vector(np.uint64, count)

    @cython.cfunc
    def _read_entries_then_operands(self, count: cython.Py_ssize_t) -> cython.int:
        cursor: Cursor = self.cursor
        for _ in range(count):
            self._read_hash()
        entries: cython.Py_ssize_t = cursor.position
        for _ in range(count):
            self._read_entry()
            cursor.skip(OFFSET)
        size: u64 = cursor.fitting(cursor.uint64(), 1)
        self._expect_operands(size // OPERAND)
        start: cython.Py_ssize_t = cursor.position
        i: cython.Py_ssize_t
        for i in range(count):
            operands: cython.Py_ssize_t = cursor.position
            field: cython.Py_ssize_t = entries + (ENTRY + OFFSET) * i + ENTRY
            cursor.seek(field)
            if cursor.uint64() != cython.cast(u64, operands - field):
                raise cursor.corrupt(f"the offset of function {i}'s operands does not lead to them")
            cursor.seek(operands)
            self._read_operands(0)
        if size != cython.cast(u64, cursor.position - start):
            taken = cursor.position - start
            raise cursor.corrupt(f"the operands take {taken} bytes, but {size} are declared")
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_hash(self) -> cython.int:
        value: u64 = self.cursor.uint64()
        if self.suspicious and value < self.last_hash:
            raise self.cursor.corrupt("the functions are not in order of hash")
        self.last_hash = value
        return self.hash.push(value)

    @cython.cfunc
    def _read_entry(self) -> u32:
        self.function.push(self._read_name_id())
        self.module.push(self._read_name_id())
        inst_count: u32 = self.cursor.uint32()
        self.inst_count.push(inst_count)
        return inst_count

    @cython.cfunc
    def _read_name_id(self) -> u32:
        name: u32 = self.cursor.uint32()
        if name >= self.name_count:
            cause = f"name id {name} is out of range: the record has {self.name_count} names"
            raise self.cursor.corrupt(cause)
        return name

    @cython.cfunc
    @cython.exceptval(-1)
    def _read_operands(self, inst_count: u32) -> cython.int:
        cursor: Cursor = self.cursor
        count: cython.Py_ssize_t = cursor.fitting(cursor.uint32(), OPERAND)
        self.operand_count.push(count)
        last: u64 = 0
        i: cython.Py_ssize_t
        for i in range(count):
            instruction: u64 = cursor.uint32()
            if self.suspicious and instruction >= inst_count:
                raise cursor.corrupt(f"instruction {instruction} is past the function's end")
            place: u64 = instruction << 32 | cursor.uint32()
            if i and place <= last:
                raise cursor.corrupt("a function's operands are not in ascending order")
            last = place
            self.operand_place.push(place)
            self.operand_hash.push(cursor.uint64())
        return 0
