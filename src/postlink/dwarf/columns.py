"""Source lines and inline frames as columns of a table."""

from collections.abc import Iterable
from functools import cache, cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from postlink.core.arrays import Addresses
from postlink.core.errors import PostlinkError, warn
from postlink.core.table import Column, ColumnSource, Kind
from postlink.dwarf.symbolizer import NO_FILE, Locations, Symbolizer
from postlink.objfile.base import ObjectFile

NAMES = ("file", "line", "column", "discriminator", "inlined", "inlined_at")


class InlinedCall(NamedTuple):
    file: str
    line: int
    column: int
    caller: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column} in {self.caller}"


#: The calls that lead to an inlined function, innermost first.
Chain: TypeAlias = tuple[InlinedCall, ...]


class ChainTexts(list[str]):
    """The texts of an `inlined_at` column, with the chains that they were made from."""

    def __init__(self, chains: Iterable[Iterable[InlinedCall]]) -> None:
        self.chains = [tuple(chain) for chain in chains]
        text = cache(str)  # Chains share most of their calls.
        super().__init__(" < ".join(map(text, chain)) for chain in self.chains)


def source_columns(file: ObjectFile, addresses: Addresses) -> dict[str, ColumnSource]:
    """Columns for a look-up. Nothing is read until one of them is; without DWARF all are empty."""
    columns = _SourceColumns(file, addresses)
    return {name: partial(columns.column, name) for name in NAMES}


class _SourceColumns:
    def __init__(self, file: ObjectFile, addresses: Addresses) -> None:
        self._file, self._addresses = file, addresses

    def column(self, name: str) -> Column:
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, Column]:
        try:
            if symbolizer := Symbolizer.find(self._file):
                columns = location_columns(symbolizer, symbolizer.locate(self._addresses))
                if symbolizer.missing:
                    warn(f"{self._file.name}: {symbolizer.describe_missing()}: no inline frames")
                return columns
        except PostlinkError as error:
            warn(f"{error}; source lines are left out")  # The symbols and blocks still stand.
        return location_columns(None, Locations.unknown(len(self._addresses)))


def location_columns(symbolizer: Symbolizer | None, locations: Locations) -> dict[str, Column]:
    """`inlined` is the innermost inlined function; `inlined_at`, the calls that led to it."""
    scopes = locations.scopes
    file_name = cache(symbolizer.file_name) if symbolizer else lambda file: None

    @cache
    def call(number: int) -> InlinedCall:
        scope = scopes[number]
        file, caller = file_name(scope.call_file) or "?", scopes[scope.parent].declaration.name
        return InlinedCall(file, scope.call_line, scope.call_column, caller)

    def calls(number: int) -> Chain:
        steps = []
        while (parent := scopes[number].parent) >= 0:
            steps.append(call(number))
            number = parent
        return tuple(steps)

    files, file_rows = np.unique(locations.file, return_inverse=True)
    used, scope_rows = np.unique(locations.scope, return_inverse=True)
    inlined = [n if n >= 0 and scopes[n].parent >= 0 else None for n in used.tolist()]
    names = (None if n is None else scopes[n].declaration.name for n in inlined)
    chains: dict[Chain, int] = {}
    codes = [-1 if n is None else chains.setdefault(calls(n), len(chains)) for n in inlined]
    present = locations.file != NO_FILE
    return {
        "file": Column.of_strings(map(file_name, files.tolist())).take(file_rows),
        "line": Column(locations.line, present=present),
        "column": Column(locations.column, present=present),
        "discriminator": Column(locations.discriminator, present=present),
        "inlined": Column.of_strings(names, Kind.SYMBOL).take(scope_rows),
        "inlined_at": Column(np.array(codes, np.int32)[scope_rows], Kind.TEXT, ChainTexts(chains)),
    }
