"""Finds the graph's nodes by what users call them, and those that are meant if they name none."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from postlink.core.arrays import Addresses, Mask
from postlink.core.errors import UsageError
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import SectionType
from postlink.objfile.symbols import UNDEFINED, Symbols, SymbolType
from postlink.program.calls.graph import Graph, Role
from postlink.program.lookup_names import Spellings, as_address

# What may match a name that the graph makes up: an address, or a description in brackets.
_MAY_BE_MADE_UP = re.compile(r"0.*|\(.*|[*?][^A-Z_:]*", re.DOTALL)
#: Each name costs a search of all symbols.
_MOST_NEAR = 64


class PossibleNames:
    """All that a `Finder` could know, so that a wrong name is refused before the code is walked.

    `more`: the names that annotations will add.
    """

    def __init__(self, file: ObjectFile, more: Iterable[str] = ()) -> None:
        self._file, self._more = file, list(more)
        self._tables = [file.symbols]
        self._found: dict[str, set[str]] = {}
        if isinstance(file, ElfFile) and not file.is_stripped:  # Or else it has only these.
            self._tables += map(file.read_symbols, file.sections_of_type(SectionType.DYNSYM)[:1])

    def find(self, name: str, file: str | None = None, place: str | None = None) -> dict[int, str]:
        """As in `Finder`, but there are no nodes yet."""
        _check_is_string(name)
        if not (_MAY_BE_MADE_UP.fullmatch(name) or self._linkage_names(name)):
            raise UsageError(self._spellings.no_match(name), file or self._file.name, place)
        return {}

    def matching(self, name: str) -> dict[int, str]:
        return {}

    def starts(self, name: str) -> Addresses | None:
        """Where the functions of a name start, unless it may also mean what only a walk finds."""
        if (address := as_address(self._file, name)) is not None:
            return address
        if _MAY_BE_MADE_UP.fullmatch(name) or len(names := self._linkage_names(name)) > _MOST_NEAR:
            return None
        found = []
        for symbols in self._tables:
            rows = np.concatenate([symbols.rows_named(each) for each in names])
            if not symbols.is_function[rows].all():
                return None
            found.append(symbols.address[rows])
        return np.concatenate(found)

    def _linkage_names(self, name: str) -> set[str]:
        if name not in self._found:
            is_exact = any(_may_be_code(s)[s.rows_named(name)].any() for s in self._tables)
            self._found[name] = {name} if is_exact else {*self._spellings.matching(name).values()}
        return self._found[name]

    @cached_property
    def _spellings(self) -> Spellings:
        names = (name for s in self._tables for name in s.names.take(_may_be_code(s)) if name)
        return Spellings(self._file, enumerate([*names, *self._more]))


def _may_be_code(symbols: Symbols) -> Mask:
    """Functions, labels, imports, and the routines of a ROM."""
    is_outside = (symbols.section <= UNDEFINED) & (symbols.type != SymbolType.FILE)
    return np.array(symbols.is_function | (symbols.type == SymbolType.NONE) | is_outside)


def _check_is_string(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"a function's name must be a string, not {type(name).__name__}")


class Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def find(self, name: str, file: str | None = None, place: str | None = None) -> dict[int, str]:
        """The nodes that match, each with the linkage name by which it did.

        If nothing matches, the error is placed in `file`.
        """
        _check_is_string(name)
        if not (found := self.matching(name)):
            raise UsageError(self._spellings.no_match(name), file or self._graph.file.name, place)
        return found

    def matching(self, name: str) -> dict[int, str]:
        """Like `find`, but there may be none."""
        found = self.by_linkage_name(name) or self._by_address(name)
        return found or self._spellings.matching(name)

    def by_linkage_name(self, name: str) -> dict[int, str]:
        graph, symbols = self._graph, self._graph.file.symbols
        rows = symbols.rows_named(name)
        nodes = graph.starting_at(symbols.address[rows[symbols.is_function[rows]]]).tolist()
        nodes += [node for node, known in enumerate(graph.names) if known == name]
        return {node: name for node in nodes if node >= 0 and self._is_shown[node]}

    def default_roots(self) -> dict[int, str]:
        """The entry point, `main`, and the handlers in a Cortex-M's vector table."""
        graph, file = self._graph, self._graph.file
        entry = file.entry if isinstance(file, ElfFile) and not file.is_relocatable else 0
        starts = np.append(
            file.code_addresses(np.array([entry], np.uint64)), graph.vectors.handlers[:2]
        )
        first = graph.starting_at(starts[starts != 0]).tolist()
        main = self.by_linkage_name("main")
        nodes = [*first, *main, *self.handlers()]
        if file.is_relocatable and graph.survey:  # All the ways from the kernel into a module.
            nodes += [*self.by_linkage_name("init_module"), *self.by_linkage_name("cleanup_module")]
            nodes += [node for node in graph.taken.tolist() if node < len(graph.address)]
        return {node: main.get(node, graph.names[node]) for node in nodes if node >= 0}

    def handlers(self) -> list[int]:
        """The function of each exception and interrupt vector that is in use."""
        addresses = self._graph.vectors.handlers[2:]
        nodes = self._graph.starting_at(addresses[addresses != 0])
        return list(nodes[nodes >= 0].tolist())

    def _by_address(self, text: str) -> dict[int, str]:
        graph = self._graph
        if (address := as_address(graph.file, text)) is None:
            return {}
        functions = graph.survey.functions if graph.survey else graph.file.functions
        holders = functions.containing(address)
        starts = np.append(address, functions.address[holders[holders >= 0]])
        nodes = [n for n in graph.starting_at(starts).tolist() if n >= 0 and self._is_shown[n]]
        return {node: graph.names[node] for node in nodes[:1]}

    @cached_property
    def _is_shown(self) -> list[bool]:
        return list(self._graph.having(Role.FUNCTION, Role.LIBRARY).tolist())

    @cached_property
    def _spellings(self) -> Spellings:
        graph, symbols = self._graph, self._graph.file.symbols
        rows = np.flatnonzero(symbols.is_function)
        nodes = graph.starting_at(symbols.address[rows]).tolist()
        aliases = zip(nodes, symbols.names.take(rows), strict=True)
        named = dict.fromkeys([*enumerate(graph.names), *aliases])
        shown = ((node, name) for node, name in named if node >= 0 and self._is_shown[node])
        return Spellings(graph.file, shown)
