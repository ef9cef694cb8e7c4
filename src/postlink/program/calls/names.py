"""Finds the graph's nodes by what users call them, and those that are meant if they name none."""

from functools import cached_property

import numpy as np

from postlink.core.errors import UsageError
from postlink.objfile.elf import ElfFile
from postlink.program.calls.graph import Graph, Role
from postlink.program.lookup_names import Spellings, as_address


class Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def find(self, name: str, file: str | None = None, place: str | None = None) -> dict[int, str]:
        """The nodes that match, each with the linkage name by which it did.

        If nothing matches, the error is placed in `file`.
        """
        if not isinstance(name, str):
            raise UsageError(f"a function's name must be a string, not {type(name).__name__}")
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
        return [
            node
            for node in self._graph.starting_at(addresses[addresses != 0]).tolist()
            if node >= 0
        ]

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
