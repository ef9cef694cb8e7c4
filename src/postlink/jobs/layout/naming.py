"""How clang and the linker are to find each function again: by name, and by source file.

One function can have several names, through aliases or identical code folding. Only one of them
is the name of its definition, and nothing says which, so all are given. One name can belong to
several static functions. clang tells those apart by the file name in their debug information.

Each file that uses an inline function or a template compiles a copy, and the linker keeps one.
The others may have other blocks, which clang would split off: with pseudo probes, an error.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import GLOBAL
from postlink.program.functions import Functions

#: Neither file has a way to quote a name.
_WRITABLE_NAME = re.compile(r"[^\s#/][^\s/]*")
_WRITABLE_FILE = re.compile(r"\S+")


class Selector(NamedTuple):
    """Matches the functions that have one of `names`, in `source_file` only if that is given."""

    names: tuple[str, ...]
    source_file: str | None = None


class FunctionNames(NamedTuple):
    """For each function, all its names, and the selectors that match it and no other."""

    names: list[list[str]]
    selectors: list[list[Selector]]


def find_names(
    file: ObjectFile, starts: Addresses, by_source_file: bool, only_kept_copies: bool
) -> FunctionNames:
    functions = Functions(file)
    names = [list(filter(_WRITABLE_NAME.fullmatch, own)) for own in functions.aliases(starts)]
    places = functions.starts_by_name
    shared = {name: places[name] for own in names for name in own if len(places[name]) > 1}
    copies = _copied_names(file) if only_kept_copies else set()
    copied = {name: places[name] for own in names for name in own if name in copies}
    asked = set().union(*shared.values(), *copied.values())
    source_files = _source_files(file, asked) if by_source_file else {}
    shared |= {name: found for name, found in copied.items() if source_files.keys() >= set(found)}
    uses = Counter((name, source_files.get(place)) for name in shared for place in shared[name])
    selectors = []
    for start, own in zip(starts.tolist(), names, strict=True):
        source_file = source_files.get(start)
        plain = tuple(name for name in own if name not in shared)
        in_file = tuple(name for name in own if source_file and uses[name, source_file] == 1)
        selectors.append([s for s in (Selector(plain), Selector(in_file, source_file)) if s.names])
    return FunctionNames(names, selectors)


def _copied_names(file: ObjectFile) -> set[str]:
    """Such a C++ function is weak, or local if it has hidden visibility."""
    symbols = file.symbols
    names = symbols.names.take(symbols.is_function & (symbols.binding != GLOBAL))
    return {name for name in names if name.startswith("_Z")}


def _source_files(file: ObjectFile, starts: set[int]) -> dict[int, str]:
    """The name of each function's compilation unit, where there is debug information."""
    if not starts:
        return {}
    from postlink.dwarf.layout import Attribute
    from postlink.dwarf.symbolizer import Symbolizer

    symbolizer = Symbolizer.find(file)
    if symbolizer is None:
        return {}
    addresses = sorted(starts)
    units = symbolizer.units_at(np.array(addresses, np.uint64)).tolist()
    found = {}
    for address, unit in zip(addresses, units, strict=True):
        name = symbolizer.full_unit(unit).text(Attribute.NAME) if unit >= 0 else None
        if name and _WRITABLE_FILE.fullmatch(name):
            found[address] = re.sub(r"^(\./+)+", "", name)  # As clang does before it compares.
    return found
