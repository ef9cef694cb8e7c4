"""The loops that write a tree and a function map, in binary and as YAML."""

import cython
import numpy as np
from cython.cimports.postlink.core.digits import write_word
from cython.cimports.postlink.core.native import I64s, U32s, U64s, u64
from cython.cimports.postlink.core.output_buffer import OutputBuffer

from postlink.core.arrays import group_starts
from postlink.tables.cgdata import layout
from postlink.tables.cgdata.layout import WITH_NAMES_SIZE, WITH_OPERANDS_APART
from postlink.tables.cgdata.model import FunctionMap, HashTree

WORD = cython.declare(cython.Py_ssize_t, layout.WORD)
OFFSET = cython.declare(cython.Py_ssize_t, layout.OFFSET)
ENTRY = cython.declare(cython.Py_ssize_t, layout.ENTRY)
OPERAND = cython.declare(cython.Py_ssize_t, layout.OPERAND)


@cython.final
@cython.cclass
class TreeWriter:
    out: OutputBuffer
    hash: U64s
    terminals: U32s
    children: I64s
    first_child: I64s

    def __init__(self, tree: HashTree, out: OutputBuffer) -> None:
        self.out = out
        self.hash = tree.hash
        self.terminals = tree.terminals
        self.children = np.argsort(tree.parent, kind="stable")[1:]
        self.first_child = group_starts(np.bincount(tree.parent[1:], minlength=len(tree)))

    def write_binary(self) -> None:
        node: cython.Py_ssize_t
        edge: cython.Py_ssize_t
        _put_integer(self.out, len(self.hash), 4)
        for node in range(len(self.hash)):
            _put_integer(self.out, node, 4)
            _put_integer(self.out, self.hash[node], 8)
            _put_integer(self.out, self.terminals[node], 4)
            _put_integer(self.out, self.first_child[node + 1] - self.first_child[node], 4)
            for edge in range(self.first_child[node], self.first_child[node + 1]):
                _put_integer(self.out, self.children[edge], 4)

    def write_yaml(self) -> None:
        node: cython.Py_ssize_t
        for node in range(len(self.hash)):
            self.out.put_decimal(node, 0)
            self.out.put_bytes(b":\n  Hash:            ")
            self.out.put_hex(self.hash[node], True, 0)
            self.out.put_bytes(b"\n  Terminals:       ")
            self.out.put_decimal(self.terminals[node], 0)
            self.out.put_bytes(b"\n  SuccessorIds:    [ ")
            self._write_successors(self.first_child[node], self.first_child[node + 1])
            self.out.put_bytes(b" ]\n")

    @cython.cfunc
    def _write_successors(self, first: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        """Wrapped as LLVM's YAML writer wraps a list."""
        indent: cython.int = 21
        column: cython.int = indent
        edge: cython.Py_ssize_t
        for edge in range(first, end):
            if edge > first:
                self.out.put_bytes(b", ")
                column += 2
            if column > 70:
                self.out.put_bytes(b"\n")
                self.out.put_spaces(indent)
                column = indent
            child: u64 = self.children[edge]
            self.out.put_decimal(child, 0)
            while child:
                column += 1
                child //= 10
        return 0


@cython.final
@cython.cclass
class MapWriter:
    out: OutputBuffer
    hash: U64s
    function: U32s
    module: U32s
    inst_count: U32s
    first_operand: I64s
    operand_count: U32s
    operand_place: U64s
    operand_hash: U64s

    def __init__(self, functions: FunctionMap, out: OutputBuffer) -> None:
        self.out = out
        self.hash = functions.hash
        self.function = functions.function
        self.module = functions.module
        self.inst_count = functions.inst_count
        self.first_operand = functions.first_operand
        self.operand_count = functions.operand_count
        self.operand_place = functions.operand_place
        self.operand_hash = functions.operand_hash

    def write_binary(self, names: list[bytes], version: int) -> None:
        joined = b"\0".join([*names, b""])
        padding = bytes(-len(joined) & 3)
        _put_integer(self.out, len(names), 4)
        if version >= WITH_NAMES_SIZE:
            _put_integer(self.out, len(joined) + len(padding), 8)
        self.out.put_bytes(joined)
        self.out.put_bytes(padding)
        _put_integer(self.out, len(self.hash), 4)
        if version >= WITH_OPERANDS_APART:
            self._put_entries_then_operands()
            return
        entry: cython.Py_ssize_t
        for entry in range(len(self.hash)):
            _put_integer(self.out, self.hash[entry], 8)
            self._put_entry(entry)
            self._put_operands(entry)

    def write_yaml(self, quoted_names: list[bytes]) -> None:
        out: OutputBuffer = self.out
        entry: cython.Py_ssize_t
        row: cython.Py_ssize_t
        for entry in range(len(self.hash)):
            out.put_bytes(b"- Hash:            ")
            out.put_decimal(self.hash[entry], 0)
            out.put_bytes(b"\n  FunctionName:    ")
            out.put_bytes(quoted_names[self.function[entry]])
            out.put_bytes(b"\n  ModuleName:      ")
            out.put_bytes(quoted_names[self.module[entry]])
            out.put_bytes(b"\n  InstCount:       ")
            out.put_decimal(self.inst_count[entry], 0)
            out.put_bytes(b"\n  IndexOperandHashes:")
            first: cython.Py_ssize_t = self.first_operand[entry]
            for row in range(first, first + self.operand_count[entry]):
                out.put_bytes(b"\n    - InstIndex:       ")
                out.put_decimal(self.operand_place[row] >> 32, 0)
                out.put_bytes(b"\n      OpndIndex:       ")
                out.put_decimal(self.operand_place[row] << 32 >> 32, 0)
                out.put_bytes(b"\n      OpndHash:        ")
                out.put_decimal(self.operand_hash[row], 0)
            out.put_bytes(b"\n" if self.operand_count[entry] else b" []\n")

    @cython.cfunc
    def _put_entries_then_operands(self) -> cython.int:
        count: cython.Py_ssize_t = len(self.hash)
        entry: cython.Py_ssize_t
        for entry in range(count):
            _put_integer(self.out, self.hash[entry], 8)
        operands_size: u64 = 0
        for entry in range(count):
            self._put_entry(entry)
            # From this field: past itself, the later entries, the size and the earlier operands.
            later: u64 = (ENTRY + OFFSET) * (count - entry - 1)
            _put_integer(self.out, OFFSET + later + OFFSET + operands_size, OFFSET)
            operands_size += WORD + OPERAND * cython.cast(u64, self.operand_count[entry])
        _put_integer(self.out, operands_size, 8)
        for entry in range(count):
            self._put_operands(entry)
        return 0

    @cython.cfunc
    def _put_entry(self, entry: cython.Py_ssize_t) -> cython.int:
        _put_integer(self.out, self.function[entry], 4)
        _put_integer(self.out, self.module[entry], 4)
        return _put_integer(self.out, self.inst_count[entry], 4)

    @cython.cfunc
    def _put_operands(self, entry: cython.Py_ssize_t) -> cython.int:
        _put_integer(self.out, self.operand_count[entry], 4)
        first: cython.Py_ssize_t = self.first_operand[entry]
        row: cython.Py_ssize_t
        for row in range(first, first + self.operand_count[entry]):
            _put_integer(self.out, self.operand_place[row] >> 32, 4)
            _put_integer(self.out, self.operand_place[row], 4)
            _put_integer(self.out, self.operand_hash[row], 8)
        return 0


@cython.cfunc
@cython.inline
def _put_integer(out: OutputBuffer, value: u64, width: cython.int) -> cython.int:
    write_word(out.room(8), value)
    out.length -= 8 - width
    return 0
