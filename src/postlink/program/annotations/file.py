"""The TOML files in which users say what only they know. Presets have the same format."""

import os
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from postlink.core.errors import CorruptError, FileError, PostlinkError, UsageError
from postlink.core.files import PathLike
from postlink.core.user_input import read_text
from postlink.core.wording import did_you_mean
from postlink.program.annotations.model import Annotations, greatest, least
from postlink.program.calls.names import Finder, PossibleNames

_LARGEST = 2**31 - 1
_KEYS = ("functions", "tasks", "interrupts", "include", "optional", "presets")
_FUNCTION_KEYS = (
    *("frame", "calls", "sites", "never_calls", "recursion", "budget", "dismiss"),
    *("rom", "optional"),
)
_TASK_KEYS = ("entry", "budget", "allotted", "context", "wrapper", "optional")
_INTERRUPT_KEYS = ("levels", "nesting", "frame", "budget", "optional")


def read_annotations(path: PathLike | None) -> list["AnnotationFile"]:
    """A file and all that it includes, each once."""
    files = [] if path is None else [AnnotationFile.read(path)]
    seen = {os.path.realpath(file.path) for file in files}
    for file in files:  # It grows.
        for name in file.names("include"):
            included = Path(file.path).parent / name
            if "\0" in name:
                raise file.error(f"{name!r} is no file's name", "include")
            if os.path.realpath(included) not in seen:
                seen.add(os.path.realpath(included))
                try:
                    files.append(AnnotationFile.read(included))
                except FileError as error:
                    raise FileError(str(error), file.path, "include") from error
    return files


class AnnotationFile:
    def __init__(self, document: dict[str, Any], path: str) -> None:
        self.path, self.document = path, document
        self._table(document, "", _KEYS)
        self._is_optional = self._flag(document, "optional", "")

    @classmethod
    def read(cls, path: PathLike) -> "AnnotationFile":
        try:
            document = tomllib.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise CorruptError(f"not valid TOML: {error}", os.fspath(path)) from error
        return cls(document, os.fspath(path))

    def names(self, key: str) -> list[str]:
        """A list of names at the top of the file."""
        return self._names(self.document.get(key, []), key, "a name")

    def rom_functions(self) -> list[str]:
        entries = self._entries("functions", _FUNCTION_KEYS)
        return [name for name, place, entry in entries if self._flag(entry, "rom", place)]

    def check(self, names: PossibleNames) -> None:
        """Refuse all that is wrong whatever the call graph turns out to be."""
        # Without an entry, a task may be one that the program is seen to create.
        entries = self._entries("tasks", _TASK_KEYS)
        tasks = {name: {"entry": []} | entry for name, _, entry in entries}
        AnnotationFile(self.document | {"tasks": tasks}, self.path).resolve(names, Annotations())

    def resolve(self, finder: Finder | PossibleNames, result: Annotations) -> None:
        """Add what the file says to `result`."""
        self._finder, self._result = finder, result
        for name, place, entry in self._entries("functions", _FUNCTION_KEYS):
            self._read_function(name, place, entry)
        for name, place, entry in self._entries("tasks", _TASK_KEYS):
            self._read_task(name, place, entry)
        self._read_interrupts(self.document.get("interrupts", {}))

    def error(self, cause: str, place: str) -> PostlinkError:
        return CorruptError(cause, self.path, place)

    def _entries(self, table: str, keys: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
        for name, entry in self._table(self.document.get(table, {}), table).items():
            yield name, f"{table}.{name}", self._table(entry, f"{table}.{name}", keys)

    def _begin(self, entry: dict[str, Any], place: str) -> None:
        self._may_miss = self._flag(entry, "optional", place, self._is_optional)

    def _note_place(self, fact: tuple[str, int] | str, place: str) -> None:
        if not self._may_miss:
            self._result.places[fact] = (self.path, place)

    def _read_function(self, name: str, place: str, entry: dict[str, Any]) -> None:
        self._begin(entry, place)
        result, nodes = self._result, list(self._functions(name, place))
        numbers = (
            ("frame", result.frames, max),
            ("recursion", result.recursion, max),
            ("budget", result.budgets, min),
            ("sites", result.sites, min),
        )
        for key, known, safest in numbers:
            if (value := self._number(entry, key, place, int(key == "recursion"))) is not None:
                for node in nodes:
                    known[node] = safest(value, known.get(node, value))
                    if known[node] == value:
                        self._note_place((key, node), f"{place}.{key}")
        if "calls" in entry:
            targets = self._functions(entry["calls"], f"{place}.calls")
            for node in nodes:
                result.calls.setdefault(node, set()).update(targets)
        elif "sites" in entry:
            raise self.error("sites goes with a list of calls", place)
        if self._flag(entry, "dismiss", place):
            result.dismissed.update(nodes)
        place += ".never_calls"
        for chain in self._list(entry.get("never_calls", []), place):
            if not (steps := self._list(chain, place)):
                raise self.error("a chain of calls is empty", place)
            found = [nodes, *(list(self._functions(step, place)) for step in steps)]
            if all(found):
                result.impossible.append((key := f"{place}: {' > '.join(map(str, steps))}", found))
                self._note_place(key, key)

    def _read_task(self, name: str, place: str, entry: dict[str, Any]) -> None:
        """It adds to the tasks that the program is seen to create, or else is a new one."""
        self._begin(entry, place)
        tasks = self._result.tasks
        said: dict[str, Any] = {"is_annotated": True}
        if "wrapper" in entry:
            wrappers = self._functions(entry["wrapper"], f"{place}.wrapper")
            if len(wrappers) > 1:
                raise self.error(f"{len(wrappers)} functions match; name one", f"{place}.wrapper")
            said["wrapper"] = next(iter(wrappers), None)
        budget, context = (self._number(entry, key, place) for key in ("budget", "context"))
        if "allotted" in entry:
            said["allotted"] = self._number(entry, "allotted", place)
        for node in self._entries_of_task(name, place, entry):
            rows = [row for row, task in enumerate(tasks) if task.entry == node]
            if not (named := [row for row in rows if tasks[row].name == name]):
                named = [row for row in rows if not tasks[row].is_annotated]
            if not named:
                named = [len(tasks)]
                tasks.append(replace(self._result.usual_task, name=name, entry=node))
            for row in named:
                task = tasks[row]
                said["name"] = name if len(named) == 1 else task.name
                said["budget"] = least(budget, task.budget)
                said["context"] = greatest(context, task.context)
                tasks[row] = replace(task, **said)

    def _entries_of_task(self, name: str, place: str, entry: dict[str, Any]) -> list[int]:
        if "entry" in entry:
            return list(self._functions(entry["entry"], f"{place}.entry"))
        tasks = self._result.tasks
        try:
            found = {task.entry for task in tasks if task.name == name}
            return sorted(found or self._functions(name, place))
        except UsageError as error:
            hint = did_you_mean(name, [task.name for task in tasks])
            cause = f"no task is called {name}{hint}" if hint else f"without entry, {error.cause}"
            raise UsageError(cause, self.path, place) from error

    def _read_interrupts(self, entry: Any) -> None:
        result, place = self._result, "interrupts"
        self._begin(self._table(entry, place, _INTERRUPT_KEYS), place)
        levels = self._list(entry.get("levels", []), "interrupts.levels")
        result.levels += [self._functions(level, "interrupts.levels") for level in levels]
        number = partial(self._number, entry, place=place)
        result.nesting = greatest(number("nesting"), result.nesting)
        result.exception_frame = greatest(number("frame"), result.exception_frame)
        result.nested_budget = least(number("budget"), result.nested_budget)
        for key in entry:
            result.places[f"{place}.{key}", -1] = (self.path, f"{place}.{key}")

    def _table(self, value: Any, place: str, keys: Iterable[str] = ()) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self.error(f"expected a table such as [{place}], not {value!r}", place)
        for key in value:
            if keys and key not in keys:
                hint = did_you_mean(key, keys) or f"; there are {', '.join(keys)}"
                if isinstance(value[key], dict) and "." in place:
                    hint = "; put a name with a dot in quotes"
                elif key in ("include", "presets"):
                    hint = "; put it at the top of the file, before any [table]"
                raise self.error(f"unknown key {key}{hint}", place)
        return value

    def _number(self, entry: dict[str, Any], key: str, place: str, lowest: int = 0) -> int | None:
        value = entry.get(key)
        if value is not None and (type(value) is not int or not lowest <= value <= _LARGEST):
            cause = f"expected a whole number from {lowest} to {_LARGEST}, not {value!r}"
            raise self.error(cause, f"{place}.{key}")
        return value

    def _flag(self, entry: dict[str, Any], key: str, place: str, default: bool = False) -> bool:
        if not isinstance(value := entry.get(key, default), bool):
            raise self.error(f"expected true or false, not {value!r}", f"{place}.{key}".strip("."))
        return value

    def _list(self, value: Any, place: str) -> list[Any]:
        """One name may stand for a list of one."""
        if not isinstance(value, list | str):
            raise self.error(f"expected a list, not {value!r}", place)
        return value if isinstance(value, list) else [value]

    def _names(self, value: Any, place: str, kind: str) -> list[str]:
        for name in (names := self._list(value, place)):
            if not isinstance(name, str):
                raise self.error(f"expected {kind}, not {name!r}", place)
        return names

    def _functions(self, names: Any, place: str) -> dict[int, str]:
        found: dict[int, str] = {}
        for name in self._names(names, place, "a function's name"):
            if self._may_miss:
                found |= self._finder.matching(name)
            else:
                found |= self._finder.find(name, self.path, place)
        return found
