"""The TOML file in which users say what only they know."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from postlink.core.errors import CorruptError, PostlinkError
from postlink.core.files import PathLike
from postlink.core.typed import read_text
from postlink.core.wording import did_you_mean
from postlink.program.calls.names import Finder

_LARGEST = 2**31 - 1


@dataclass
class Annotations:
    """With names turned into nodes. Where several entries match a function, the safest counts."""

    file: str = ""
    frames: dict[int, int] = field(default_factory=dict)
    calls: dict[int, set[int]] = field(default_factory=dict)
    #: How many indirect calls and jumps a function had when its `calls` were listed.
    sites: dict[int, int] = field(default_factory=dict)
    #: Functions that no annotated call reaches, and that are no task or handler.
    dismissed: set[int] = field(default_factory=set)
    recursion: dict[int, int] = field(default_factory=dict)
    budgets: dict[int, int] = field(default_factory=dict)
    #: Chains of calls that cannot happen: their place in the file, and the nodes of each step.
    impossible: list[tuple[str, list[list[int]]]] = field(default_factory=list)
    #: Handlers that cannot interrupt each other; how many can be active; what an entry pushes.
    levels: list[dict[int, str]] = field(default_factory=list)
    nesting: int | None = None
    exception_frame: int | None = None
    nested_budget: int | None = None


class AnnotationFile:
    """The file is parsed at once, so that a slip is reported before any long work."""

    def __init__(self, path: PathLike) -> None:
        self._path = os.fspath(path)
        try:
            self._document = tomllib.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise CorruptError(f"not valid TOML: {error}", self._path) from error
        self._table(self._document, "", ("functions", "interrupts"))

    def resolve(self, finder: Finder) -> Annotations:
        self._finder, result = finder, Annotations(self._path)
        for name, entry in self._table(self._document.get("functions", {}), "functions").items():
            self._read_function(name, entry, result)
        keys = ("levels", "nesting", "frame", "budget")
        interrupts = self._table(self._document.get("interrupts", {}), "interrupts", keys)
        levels = self._list(interrupts.get("levels", []), "interrupts.levels")
        result.levels = [self._functions(level, "interrupts.levels") for level in levels]
        result.nesting, result.exception_frame, result.nested_budget = (
            self._number(interrupts[key], f"interrupts.{key}") if key in interrupts else None
            for key in keys[1:]
        )
        return result

    def _read_function(self, name: str, entry: Any, result: Annotations) -> None:
        place = f"functions.{name}"
        keys = ("frame", "calls", "sites", "never_calls", "recursion", "budget", "dismiss")
        self._table(entry, place, keys)
        nodes = list(self._finder.find(name, self._path, place))
        numbers = (
            ("frame", result.frames, max),
            ("recursion", result.recursion, max),
            ("budget", result.budgets, min),
            ("sites", result.sites, min),
        )
        for key, known, safest in numbers:
            if key in entry:
                value = self._number(entry[key], f"{place}.{key}", least=int(key == "recursion"))
                known.update({node: safest(value, known.get(node, value)) for node in nodes})
        if "calls" in entry:
            targets = self._functions(entry["calls"], f"{place}.calls")
            for node in nodes:
                result.calls.setdefault(node, set()).update(targets)
        elif "sites" in entry:
            raise self._error("sites goes with a list of calls", place)
        if type(is_dismissed := entry.get("dismiss", False)) is not bool:
            raise self._error(f"expected true or false, not {is_dismissed!r}", f"{place}.dismiss")
        if is_dismissed:
            result.dismissed.update(nodes)
        place += ".never_calls"
        for chain in self._list(entry.get("never_calls", []), place):
            if not (steps := self._list(chain, place)):
                raise self._error("a chain of calls is empty", place)
            found = [list(self._functions(step, place)) for step in steps]
            result.impossible.append((f"{place}: {' > '.join(map(str, steps))}", [nodes, *found]))

    def _error(self, cause: str, place: str) -> PostlinkError:
        return CorruptError(cause, self._path, place)

    def _table(self, value: Any, place: str, keys: Iterable[str] = ()) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._error(f"expected a table such as [{place}], not {value!r}", place)
        for key in value:
            if keys and key not in keys:
                hint = did_you_mean(key, keys) or f"; there are {', '.join(keys)}"
                if isinstance(value[key], dict) and place.startswith("functions."):
                    hint = "; put a name with a dot in quotes"
                raise self._error(f"unknown key {key}{hint}", place)
        return value

    def _number(self, value: Any, place: str, least: int = 0) -> int:
        if type(value) is not int or not least <= value <= _LARGEST:
            raise self._error(
                f"expected a whole number from {least} to {_LARGEST}, not {value!r}", place
            )
        return value

    def _list(self, value: Any, place: str) -> list[Any]:
        """One name may stand for a list of one."""
        if not isinstance(value, list | str):
            raise self._error(f"expected a list, not {value!r}", place)
        return value if isinstance(value, list) else [value]

    def _functions(self, names: Any, place: str) -> dict[int, str]:
        found: dict[int, str] = {}
        for name in self._list(names, place):
            if not isinstance(name, str):
                raise self._error(f"expected a function's name, not {name!r}", place)
            found |= self._finder.find(name, self._path, place)
        return found
