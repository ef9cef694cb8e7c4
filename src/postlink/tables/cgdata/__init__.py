"""LLVM's codegen data: what round one of a two-round build leaves for round two."""

from collections.abc import Sequence

import numpy as np

from postlink.core.arrays import Array, owners
from postlink.core.names import decode
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.compilers import Advice
from postlink.tables.cgdata.model import FunctionMap, HashTree, concatenate_maps
from postlink.tables.cgdata.stored import data_sections, read_records
from postlink.tables.reader import Reader, Reading


def read(file: ObjectFile) -> Reading | None:
    records = read_records(file)
    tables = {}
    if records.trees:
        tables["outline_tree"] = _tree_table(records.trees)
    if records.maps:
        functions = concatenate_maps(records.maps)
        tables["stable_functions"] = entries = function_table(functions)
        tables["stable_operands"] = _operand_table(functions, entries)
    if not tables:
        return None
    size = sum(section.size for section in data_sections(file))
    return Reading(tables=tables, size=size, versions=records.versions)


def _tree_table(trees: Sequence[HashTree]) -> Table:
    """A linked file has a tree for each module, told apart by `record`."""

    def joined(column: str) -> Array:
        return np.concatenate([getattr(tree, column) for tree in trees])

    parent = joined("parent")
    return Table(
        {
            "record": owners(np.array([len(tree) for tree in trees])),
            "id": np.concatenate([np.arange(len(tree), dtype=np.int32) for tree in trees]),
            "parent": Column(parent, present=parent >= 0),
            "depth": joined("depth"),
            "hash": Column(joined("hash"), Kind.HEX),
            "terminals": joined("terminals"),
        }
    )


def function_table(functions: FunctionMap) -> Table:
    names = [decode(name) for name in functions.names]
    return Table(
        {
            "function": Column(functions.function.astype(np.int32), Kind.SYMBOL, names),
            "module": Column(functions.module.astype(np.int32), Kind.TEXT, names),
            "hash": Column(functions.hash, Kind.HEX),
            "inst_count": functions.inst_count,
            "operands": functions.operand_count,
        }
    )


def _operand_table(functions: FunctionMap, entries: Table) -> Table:
    def of_entry(column: str) -> Column:
        return entries.column(column).take(owners(functions.operand_count))

    # As read from a file, the operand columns are in the order of the entries.
    return Table(
        {
            "function": lambda: of_entry("function"),
            "module": lambda: of_entry("module"),
            "inst_index": lambda: (functions.operand_place >> np.uint64(32)).astype(np.uint32),
            "operand_index": lambda: functions.operand_place.astype(np.uint32),
            "operand_hash": Column(functions.operand_hash, Kind.HEX),
        },
        len(functions.operand_hash),
    )


_GENERATE = "compile with clang -Oz -fcodegen-data-generate"
_FOR_TREE = Advice(f"{_GENERATE} and the outliner on, and look in the object files")
_FOR_MAP = Advice(f"{_GENERATE} -mllvm -enable-global-merge-func, and look in the object files")

READER = Reader(
    tables={"outline_tree": _FOR_TREE, "stable_functions": _FOR_MAP, "stable_operands": _FOR_MAP},
    read=read,
)
