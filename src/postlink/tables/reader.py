"""What a side table's module gives to the rest of postlink."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from postlink.core.arrays import Addresses, Mask
from postlink.core.ranges import RangeIndex
from postlink.core.suffixes import whole_of_part
from postlink.core.table import ColumnSource, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import SymbolType


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One decoded side table. A reader that has more to offer to analyses subclasses this."""

    #: The tables that this file really has, which may be fewer than the reader declares.
    tables: Mapping[str, Table]
    #: Bytes in the file.
    size: int
    #: The versions or layouts met.
    versions: Sequence[int | str] = ()
    #: Measures the bytes of code that the table describes, if that has a meaning.
    covered_bytes: Callable[[], int | None] | None = None
    #: Figures for `inspect`, by JSON key. A key reads as "N <key with spaces>" for people.
    counts: Mapping[str, int] = field(default_factory=dict)
    #: What anyone who uses the table must be told.
    warnings: Sequence[str] = ()


R = TypeVar("R", bound=Reading)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reader(Generic[R]):
    """Finds and decodes one side table, as one or more of postlink's tables."""

    #: Each table's name, the main one first, and how to get a file that has it.
    tables: Mapping[str, str | Callable[[ObjectFile], str]]
    #: Returns None if the file has no such table, and raises `AbsentError` if it cannot tell.
    read: Callable[[ObjectFile], R | None]
    #: Whether the user of this file would want the table, so that `inspect` says how to get it.
    wanted: Callable[[ObjectFile], bool] = lambda file: False
    #: Columns to add to a lookup of these addresses.
    explain: Callable[[R, Addresses], Mapping[str, ColumnSource]] | None = None
    #: A cheaper `read`, whose result is given only to `explain`.
    read_to_explain: Callable[[ObjectFile], Any] | None = None

    def how_to_get(self, table: str, file: ObjectFile) -> str:
        advice = self.tables[table]
        return advice if isinstance(advice, str) else advice(file)


def described_functions(file: ObjectFile, starts: Addresses) -> Mask:
    """Which of the file's functions start at these addresses, or are parts of those that do."""
    functions, entries = file.functions, file.functions.starting_at(starts)
    listed: Mask = np.bincount(entries[entries >= 0], minlength=len(functions)) > 0
    parts = np.flatnonzero(file.symbols.type[functions.rows] == SymbolType.FUNCTION_PART)
    if len(parts):
        names = set(file.symbols.names.take(functions.rows[listed]))
        wholes = (whole_of_part(functions.name(part)) for part in parts.tolist())
        listed[parts] |= np.array([whole in names for whole in wholes])
    return listed


def function_bytes(file: ObjectFile, starts: Addresses) -> int | None:
    """The bytes of the functions that start at these addresses, if their symbols can tell."""
    if file.is_stripped and (file.functions.starting_at(starts) < 0).any():
        return None
    functions, listed = file.functions, described_functions(file, starts)
    return RangeIndex(functions.address[listed], functions.size[listed]).covered_bytes()


def has_elf_code(file: ObjectFile) -> bool:
    """Whether a compiler could have added an ELF side table to this file."""
    return file.format == "ELF" and file.code_size > 0


def is_rewritten(file: ObjectFile) -> bool:
    """BOLT moves code, but copies the compiler's tables unchanged."""
    return file.section_named(".note.bolt_info") is not None


def stale_warnings(file: ObjectFile, table: str) -> list[str]:
    if not is_rewritten(file):
        return []
    return [f"{table} is stale: BOLT rewrote this file's code; use the binary from before BOLT"]
