"""Annotations for well-known libraries and schedulers: a TOML file each, in this folder.

A preset is an annotation file in which every name is optional, with more keys:

    [library]         how to recognize it; see `Preset`.
    [scheduler]       how tasks come to be; see `Scheduler`.
    unless_used       in a function's entry: it does not hold if one of these functions is used.
"""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from postlink.core.wording import did_you_mean
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import UNDEFINED
from postlink.program.annotations.file import AnnotationFile
from postlink.program.annotations.model import Annotations
from postlink.program.calls.graph import DIRECT_SOURCES, Graph
from postlink.program.calls.names import Finder


class Scheduler(NamedTuple):
    #: The functions that create a task, and which of their arguments are what, counted from 0.
    creators: list[str]
    entry: int
    size: int
    name: int | None = None
    size_is_in_words: bool = False
    #: As in `Task`.
    wrapper: str | None = None
    exit: str | None = None
    #: `Task.slack` by the architecture's name, or for any "other".
    slack: dict[str, int] | None = None
    #: Variables that each describe a task: how their names start, and at which words they have
    #: the size, in 32 bits, and the entry.
    table: str | None = None
    table_size: int = 0
    table_entry: int = 0


class Preset(NamedTuple):
    name: str
    scheduler: Scheduler | None
    functions: dict[str, dict[str, Any]]
    #: Symbols that a program has if it has the library. A list stands for any one of its names.
    defines: list[str | list[str]]
    #: Whether programs give it hooks as a rule. Then a function stays among the targets of its
    #: calls even if another pointer call accounts for it.
    expects_hooks: bool = False

    def annotations(self, graph: Graph, finder: Finder) -> Annotations:
        functions = {
            name: {key: value for key, value in entry.items() if key != "unless_used"}
            for name, entry in self.functions.items()
            if not _is_used(graph, finder, entry.get("unless_used", []))
        }
        result = Annotations()
        AnnotationFile({"optional": True, "functions": functions}, self.name).resolve(
            finder, result
        )
        return result


@cache
def all_presets() -> dict[str, Preset]:
    presets = {}
    for path in sorted(files(__name__).iterdir(), key=lambda path: path.name):
        if (name := path.name.removesuffix(".toml")) != path.name:
            data = tomllib.loads(path.read_text())
            scheduler = Scheduler(**data["scheduler"]) if "scheduler" in data else None
            presets[name] = Preset(name, scheduler, data["functions"], **data["library"])
    return presets


def presets_for(file: ObjectFile, annotations: list[AnnotationFile]) -> list[Preset]:
    """Those whose library the program has, and that every `presets` key allows."""
    known = all_presets()
    allowed = set(known)
    for each in (each for each in annotations if "presets" in each.document):
        for name in (names := each.names("presets")):
            if name not in known:
                hint = did_you_mean(name, known) or f"; there are {', '.join(known)}"
                raise each.error(f"no preset is called {name}{hint}", "presets")
        allowed &= set(names)
    return [
        preset
        for preset in known.values()
        if preset.name in allowed and all(_defines(file, names) for names in preset.defines)
    ]


def _defines(file: ObjectFile, names: str | list[str]) -> bool:
    """A name that ends in * is any part of a symbol's, since mangled names vary."""
    symbols = file.symbols
    return any(
        name[:-1].encode() in symbols.names.data
        if name.endswith("*")
        else (symbols.section[symbols.rows_named(name)] != UNDEFINED).any()
        for name in ([names] if isinstance(names, str) else names)
    )


def _is_used(graph: Graph, finder: Finder, names: list[str]) -> bool:
    """Whether any is called by another function than these, or has its address taken."""
    if not (nodes := [node for name in names for node in finder.matching(name)]):
        return False
    edges = graph.edges[np.isin(graph.edges["callee"], nodes)]
    callers = edges["caller"][edges["source"] & DIRECT_SOURCES > 0]
    return bool(np.isin(nodes, graph.taken).any() or not np.isin(callers, nodes).all())
