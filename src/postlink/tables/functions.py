"""The functions of the symbol table."""

import numpy as np

from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import LOCAL, how_to_unstrip
from postlink.tables.reader import Reader, Reading, function_bytes, has_elf_code


def read(file: ObjectFile) -> Reading | None:
    symbols, index = file.symbols, file.functions
    if len(index) == 0:
        return None
    rows = np.flatnonzero(symbols.is_function)
    rows = rows[np.argsort(symbols.address[rows], kind="stable")]
    # Other tables call a function by one of its names. The others point to that one.
    chosen = index.rows[index.starting_at(symbols.address[rows])]
    table = Table(
        {
            "name": symbols.name_column(rows),
            "address": Column(symbols.address[rows], Kind.ADDRESS),
            "size": symbols.size[rows],
            "local": symbols.binding[rows] == LOCAL,
            "alias_of": symbols.name_column(np.where(chosen == rows, -1, chosen)),
        }
    )
    if symbols.has_guessed_sizes:
        table = table.with_columns({"size_guessed": np.ones(len(rows), bool)})
    only_exports = file.is_stripped and file.section_named(".dynsym")
    # Without the cure, since `diff` shows this too and has no --debug-binary.
    warnings = ["the file is stripped, so only exported functions have names"] * bool(only_exports)
    if symbols.has_guessed_sizes:
        warnings.append("its symbols have no sizes, so each is taken to reach the next")
    return Reading(
        tables={"functions": table},
        size=file.symbol_table_size,
        covered_bytes=lambda: function_bytes(file, index.address),
        counts={"aliases": len(rows) - len(index)},
        warnings=warnings,
    )


READER = Reader(
    tables={"functions": lambda file: how_to_unstrip()},
    read=read,
    wanted=has_elf_code,
)
