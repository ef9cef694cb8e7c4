"""Finds a scheduler's tasks: in the calls that create them, and in static tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Array
from postlink.objfile.base import ObjectFile
from postlink.program.annotations.model import Task
from postlink.program.annotations.presets import Scheduler
from postlink.program.calls.graph import Graph
from postlink.program.calls.names import Finder
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import Value

_LONGEST_NAME = 32
#: In bytes. No task fits in less, so such a number is another argument than the size.
_SMALLEST_STACK = 64
#: The function that creates a task, and its name, entry and size as far as they are known.
_Creation = tuple[int | None, str, int | None, int | None]


class FoundTasks(NamedTuple):
    tasks: list[Task]
    #: The entries whose address serves for nothing else.
    private: set[int]
    #: The functions that create a task whose entry is no constant.
    vague: list[int]
    #: What all of this scheduler's tasks have in common.
    usual: Task


def find_tasks(graph: Graph, finder: Finder, scheduler: Scheduler) -> FoundTasks:
    if not (survey := graph.survey):
        return FoundTasks([], set(), [], Task("", -1))
    wrapper, last = (
        next(iter(finder.matching(name)), None) if name else None
        for name in (scheduler.wrapper, scheduler.exit)
    )
    slack = scheduler.slack or {"other": 0}
    usual = Task(
        "", -1, wrapper=wrapper, exit=last, slack=slack.get(survey.arch.name, slack["other"])
    )
    table = list(_table(graph.file, scheduler))
    found: list[_Creation] = [(None, *row[1:]) for row in table]
    calls = _creating_calls(graph, survey, finder, scheduler)
    found += _created(survey, scheduler, calls) if len(calls) else []
    tasks, vague = [], list[int]()
    for creator, name, pointer, size in found:
        entry = int(graph.pointed_to(np.array([pointer or 0], np.uint64))[0]) if pointer else -1
        if entry >= 0:
            name = name or graph.names[entry]
            tasks.append(replace(usual, name=name, entry=entry, allotted=size))
        elif creator is not None:
            vague.append(creator)
    if table:  # One call creates all of the table's.
        del vague[: len(vague) == 1]
    entries = {task.entry for task in tasks}
    shared = _used_otherwise(graph, survey, calls["function"], [row[0] for row in table])
    return FoundTasks(list(dict.fromkeys(tasks)), entries - shared, vague, usual)


def _creating_calls(graph: Graph, survey: Survey, finder: Finder, scheduler: Scheduler) -> Array:
    """Those by which one creator hands its arguments to another are left out."""
    names = [name + suffix for name in scheduler.creators for suffix in ("", ".*")]
    creators = [n for name in names for n in finder.matching(name) if n < len(graph.address)]
    exits = survey.exits[survey.exits["value"] == Value.CONSTANT]
    is_creating = np.isin(exits["number"], graph.address[creators]) & ~exits["falls"]
    return np.sort(exits[is_creating & ~np.isin(exits["function"], creators)], order="address")


def _created(survey: Survey, scheduler: Scheduler, calls: Array) -> Iterator[_Creation]:
    file = survey.file
    unit = file.address_size if scheduler.size_is_in_words else 1
    for function, known in zip(calls["function"], survey.constant_arguments(calls), strict=True):
        arguments = dict(enumerate(known))
        name = _text_at(file, None if scheduler.name is None else arguments.get(scheduler.name))
        size = (arguments.get(scheduler.size) or 0) * unit
        # Link-time optimization drops an argument that is always the same, and the rest move up.
        is_size = _SMALLEST_STACK <= size <= _memory_size(file)
        yield int(function), name, arguments.get(scheduler.entry), size if is_size else None


def _memory_size(file: ObjectFile) -> int:
    """A heap may lie outside the sections, so this is only more than any task's stack."""
    return max(sum(section.size for section in file.sections if section.is_loaded), 1 << 20)


def _table(
    file: ObjectFile, scheduler: Scheduler
) -> Iterator[tuple[int, str, int | None, int | None]]:
    """For each static task: where its entry is stored, and its name, entry and size."""
    symbols, word = file.symbols, file.address_size
    if not scheduler.table:
        return
    for row in np.flatnonzero(symbols.size > scheduler.table_entry * word).tolist():
        if (name := symbols.names[row]).startswith(scheduler.table):
            start = symbols.address[row : row + 1]
            place = start + np.uint64(scheduler.table_entry * word)
            size = file.read_integers(start + np.uint64(scheduler.table_size * word), 4)[0]
            entry = file.read_integers(place, word)[0]
            yield int(place[0]), name.removeprefix(scheduler.table), int(entry[0]), int(size[0])


def _text_at(file: ObjectFile, address: int | None) -> str:
    if not address or address < 0:
        return ""
    data = file.read_bytes(np.array([address], np.uint64), _LONGEST_NAME).tobytes()
    text = data.partition(b"\0")[0].decode(errors="replace")
    return text if text.isascii() and text.isprintable() else ""


def _used_otherwise(graph: Graph, survey: Survey, creators: Array, slots: list[int]) -> set[int]:
    """The functions whose address is in a variable, or is formed by code that creates no task."""
    references = survey.formed()
    formed = references["number"][~np.isin(references["function"], creators)]
    places, values = survey.pointers
    # A literal among code was seen as it was loaded; and an unaligned match is one by chance.
    is_variable = ~graph.file.is_code(places) & (places % np.uint64(graph.file.address_size) == 0)
    stored = values[is_variable & ~np.isin(places, np.array(slots, np.uint64))]
    pointers = np.append(formed, stored)
    tag = np.uint64(survey.arch.pointer_tag)
    return set(graph.pointed_to(pointers[pointers & tag == tag]).tolist())
