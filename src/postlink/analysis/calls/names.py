"""Finds functions by what users call them."""

import fnmatch
import re
from collections import defaultdict
from functools import cached_property

import numpy as np

from postlink.analysis.calls.graph import Graph, Role
from postlink.core.demangling import demangle
from postlink.core.errors import UsageError
from postlink.core.names import did_you_mean
from postlink.objfile.elf import ElfFile

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")


def bare_name(signature: str) -> str:
    """A demangled name without its return type and parameters."""
    signature = _RUST_HASH.sub("", signature)
    if not signature.endswith((")", " const", "&", " volatile")):
        return signature
    depth, end = 0, signature.rfind(")")
    while end > 0 and (depth := depth + (signature[end] == ")") - (signature[end] == "(")):
        end -= 1
    start = len(name := signature[:end] if end > 0 else signature)
    start = name.find("operator") if "operator" in name else start
    while start > 0 and (depth or name[start - 1] != " "):
        start -= 1
        depth += (name[start] in ">)") - (name[start] in "<(")
    return name[start:]


class Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def find(self, name: str, file: str | None = None, place: str | None = None) -> dict[int, str]:
        """The nodes that match, each with the linkage name by which it did.

        `name` is a linkage name, a demangled one with or without parameters, an address, or a
        pattern with * and ?. If nothing matches, the error is placed in `file`.
        """
        found = self.by_linkage_name(name) or self._by_address(name) or self._by_spelling(name)
        if not found:
            hint = did_you_mean(name, self._spellings)
            if not hint and self._graph.file.is_stripped:
                hint = "; the file is stripped, so give an address"
            cause = f"no function matches {name}{hint}"
            raise UsageError(cause, file or self._graph.file.name, place)
        return found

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
        handlers = self.handlers()
        nodes = [*first, *self.by_linkage_name("main"), *handlers]
        main = self.by_linkage_name("main")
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
        if not _ADDRESS.fullmatch(text):
            return {}
        address = self._graph.file.code_addresses(np.array([int(text, 16)], np.uint64))
        node = int(self._graph.starting_at(address)[0])
        return {node: self._graph.names[node]} if node >= 0 and self._is_shown[node] else {}

    def _by_spelling(self, name: str) -> dict[int, str]:
        if name in self._spellings:
            return self._spellings[name]
        # Brackets are part of C++ names, so they are no wildcards.
        pattern = re.compile(fnmatch.translate(name.replace("[", "[[]")))
        found = (nodes for spelling, nodes in self._spellings.items() if pattern.match(spelling))
        return dict(sorted(item for nodes in found for item in nodes.items()))

    @cached_property
    def _is_shown(self) -> list[bool]:
        return list(self._graph.having(Role.FUNCTION, Role.LIBRARY).tolist())

    @cached_property
    def _spellings(self) -> dict[str, dict[int, str]]:
        graph, symbols = self._graph, self._graph.file.symbols
        rows = np.flatnonzero(symbols.is_function)
        aliases = zip(graph.starting_at(symbols.address[rows]).tolist(), rows.tolist(), strict=True)
        spellings: dict[str, dict[int, str]] = defaultdict(dict)
        for node, name in dict.fromkeys(
            [*enumerate(graph.names), *((n, symbols.names[row]) for n, row in aliases)]
        ):
            if node >= 0 and self._is_shown[node]:
                signature = demangle(name)
                for spelling in {name, signature, bare_name(signature)}:
                    spellings[spelling].setdefault(node, name)
        return dict(spellings)
