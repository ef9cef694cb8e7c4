"""An annotation file to start from: every open gap, and each pointer call with its candidates.

What it states changes no answer. A number that only the user knows is left in a comment.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache

import numpy as np

from postlink.core.arrays import Array, Indices, Mask
from postlink.core.files import PathLike
from postlink.core.names import printable, readable
from postlink.core.user_input import Paths, as_list
from postlink.jobs.stack.depths import analyze
from postlink.jobs.stack.frames import read_frames
from postlink.jobs.stack.model import WeightedGraph
from postlink.jobs.stack.results import Gap, StackDepths
from postlink.jobs.stack.stack_usage import read_stack_usage
from postlink.program.annotations.apply import apply_annotations, check_early, is_pointer_call
from postlink.program.annotations.file import read_annotations
from postlink.program.annotations.model import Annotations, around_tasks
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import connect, find_calls
from postlink.program.calls.graph import DIRECT_SOURCES, EdgeSource, Role
from postlink.program.calls.indirect import TypeIds
from postlink.program.calls.names import Finder
from postlink.program.calls.search import Adjacency, cycle_numbers, cycles
from postlink.program.image import Image

_MOST_CANDIDATES = 40
#: Each round limits one function of every cycle that is left.
_MOST_ROUNDS = 20
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
#: For each cause of a gap, the line that would close it.
_REMEDIES = {
    "alloca": "frame = BYTES",
    "unknown_frame": "frame = BYTES",
    "library_call": "frame = BYTES",
    "unlisted_target": "dismiss = true  # Or add it to the caller's calls or never_calls.",
    "new_call_site": "sites = COUNT  # Raise it where it is stated, once the list is complete.",
    "unreached": "dismiss = true  # Or make it a [tasks.NAME], or put it in interrupts.levels.",
    "nesting": "Put it in interrupts.levels, once for each time that it can be active.",
    "unknown_task": "dismiss = true  # If it creates none. Otherwise add a [tasks.NAME] for each.",
    "unknown_stack_size": "budget = BYTES  # The size of its stack.",
}


def suggest_annotations(
    binary: Binary,
    roots: Iterable[str] = (),
    *,
    annotations: PathLike | None = None,
    stack_usage: Paths = (),
    type_ids: TypeIds = "check",
) -> str:
    """The text of an annotation file that asks for all that `stack_depths` lacks for a bound."""
    image, files = image_of(binary), read_annotations(annotations)
    usage = read_stack_usage(stack_usage, image.file)
    names = as_list(roots)
    check_early(image.file, files, names)
    graph, notes = apply_annotations(connect(find_calls(image, usage[0]), type_ids), files)
    model = WeightedGraph(graph, read_frames(image, graph, usage), notes)
    depths = analyze(model, notes, names, None, as_gate=True)
    lines = [f"# Annotations for {image.file.name}. Fill in the lines that are commented out."]
    if annotations is not None:
        lines.append(f"include = [{_quoted(os.fspath(annotations))}]")
    lines += _Suggestions(image, model, notes, depths).lines()
    return "".join(printable(line) + "\n" for line in lines)


class _Suggestions:
    def __init__(
        self, image: Image, model: WeightedGraph, notes: Annotations, depths: StackDepths
    ) -> None:
        self._image, self._model, self._graph = image, model, model.graph
        self._notes, self._depths = notes, depths
        finder = Finder(model.graph)
        roots = {node for root in depths.roots for node in finder.by_linkage_name(root.name)}
        starts = model.entry[sorted(roots | around_tasks(notes.tasks))].tolist()
        is_reached = Adjacency.forward(model.edges, len(model)).reach(starts)
        self._edges = model.edges[is_reached[model.edges["caller"]]]
        #: The lines under each function's name.
        self._entries: dict[str, list[str]] = defaultdict(list)

    def lines(self) -> Iterator[str]:
        depths = self._depths
        gaps = [*(gap for root in depths.roots for gap in root.gaps), *depths.gaps]
        self._add_recursion()
        self._add_gaps(gaps)
        self._add_pointer_calls()
        yield from (f"# {gap.detail}" for gap in gaps[:1] if gap.cause == "unchecked")
        if not gaps:
            yield "# There is no gap: every root has a bound."
        for name, lines in self._entries.items():
            yield from ("", f"[functions.{_key(name)}]", *dict.fromkeys(lines))

    def _add_gaps(self, gaps: list[Gap]) -> None:
        placeholders = {self._graph.names[node] for node in self._graph.placeholders}
        for gap in gaps:
            if gap.cause in _REMEDIES and gap.function not in placeholders:
                heading = f"# Gap: {gap.cause.replace('_', ' ')}: {gap.detail}"
                self._entries[gap.function] += [heading, f"# {_REMEDIES[gap.cause]}"]

    def _add_recursion(self) -> None:
        """Limits that together break every cycle that is no guess, and not only the first."""
        origin, edges = self._model.origin, self._edges
        is_function = np.append(self._graph.having(Role.FUNCTION, Role.LIBRARY), False)[origin]
        is_sure = (edges["source"] & (DIRECT_SOURCES | EdgeSource.ANNOTATION) > 0) | (
            origin[edges["caller"]] < 0
        )
        edges = edges[is_sure]
        for _ in range(_MOST_ROUNDS):
            edges = cycle_numbers(edges, len(origin))[1]
            callers = np.bincount(edges["callee"], minlength=len(origin)) * is_function
            for group in cycles(edges, len(origin)):
                node = group[int(np.argmax(callers[group]))]
                route = Adjacency.forward(edges, len(origin)).route([node], {node}, ~is_function)
                names = [self._graph.names[origin[step]] for step in route if is_function[step]]
                self._entries[self._graph.names[origin[node]]] += [
                    f"# Gap: recursion: {' > '.join(map(readable, names))}",
                    "# recursion = DEPTH",
                ]
                edges = edges[edges["callee"] != node]

    def _add_pointer_calls(self) -> None:
        graph, origin = self._graph, self._model.origin
        calls = graph.edges[is_pointer_call(graph, graph.edges)]
        reached = np.setdiff1d(origin[self._edges["caller"]], list(self._notes.calls))
        open_calls = calls[calls["source"] != EdgeSource.ANNOTATION]
        is_open = np.isin(reached, open_calls["caller"]) | np.isin(reached, self._unknown_callers())
        group_of = cycle_numbers(self._edges, len(origin))[0]
        rows = np.flatnonzero(np.isin(graph.pointer_calls["function"], reached[is_open]))
        places, rows_of = self._places(rows), defaultdict(list)
        for row in rows.tolist():
            rows_of[int(graph.pointer_calls["function"][row])].append(row)
        calls_of = Adjacency.forward(calls, len(graph))
        # Thousands of functions may call through the same sets, which may hold as many.
        members = lru_cache(maxsize=4)(graph.members)
        listing_of = cache(lambda sets: self._list(members(sets)))

        @cache
        def describe(of_call: tuple[int, ...], of_function: tuple[int, ...]) -> str:
            targets = members(of_function)
            candidates = targets[np.isin(targets, members(of_call), kind="table")]
            if 0 < len(candidates) < len(targets):
                return self._some(candidates)
            is_listed = not listing_of(of_function)[0].startswith("#")
            return "all that are listed" if is_listed else self._some(targets)

        @cache
        def on_cycle(of_function: tuple[int, ...], group: int) -> str:
            targets = members(of_function)
            closing = targets[np.isin(targets, origin[group_of == group], kind="table")]
            return self._some(closing) if group >= 0 and len(closing) else ""

        for node in reached[is_open & graph.having(Role.FUNCTION)[reached]].tolist():
            own = calls[calls_of.edges_of(node)]
            callees, lines = tuple(own["callee"].tolist()), self._entries[graph.names[node]]
            for row in rows_of[node]:
                lines.append(f"# {places[row]} may call {describe(graph.leads_to(row), callees)}")
            if closing := on_cycle(callees, int(group_of[node])):
                lines.append(f"# Gap: a cycle leads back here from: {closing}")
                if (own["source"] == EdgeSource.ANNOTATION).any():
                    lines.append("# With its preset, dismiss = true on those is enough.")
                lines.append("# Strike out those that it never calls. If the cycle is real:")
                lines.append("# recursion = DEPTH")
            lines += listing_of(callees)

    def _unknown_callers(self) -> Array:
        graph = self._graph
        return np.array(graph.edges["caller"][graph.having(Role.UNKNOWN)[graph.edges["callee"]]])

    @cached_property
    def _is_vague(self) -> Mask:
        is_vague = self._graph.having(Role.UNKNOWN).copy()
        is_vague[list(self._graph.placeholders)] = True
        return is_vague

    def _list(self, targets: Indices) -> list[str]:
        """Only a list that has every candidate may stand as it is."""
        graph = self._graph
        if len(vague := targets[self._is_vague[targets]]):
            return [f"# Gap: it may call {self._some(vague)}", "# calls = [NAMES]"]
        if len(targets) > _MOST_CANDIDATES:
            return ["# calls = [NAMES]"]
        names = dict.fromkeys(_quoted(graph.names[node]) for node in targets)
        return [f"calls = [{', '.join(names)}]"]

    def _places(self, rows: Array) -> dict[int, str]:
        """Each call's source line and address."""
        found = self._image.lookup(self._graph.pointer_calls["address"][rows])
        columns = (found.column(name).to_numpy().tolist() for name in ("address", "file", "line"))
        return {
            row: f"{os.path.normpath(file)}:{line} ({address:#x})" if file else f"{address:#x}"
            for row, address, file, line in zip(rows.tolist(), *columns, strict=True)
        }

    def _some(self, nodes: Indices) -> str:
        names = [readable(self._graph.names[node]) for node in nodes[:_MOST_CANDIDATES]]
        more = len(nodes) - len(names)
        return (", ".join(names) or "nothing") + (f" and {more:,} more" if more else "")


def _quoted(text: str) -> str:
    """JSON's strings are TOML's too."""
    return json.dumps(text, ensure_ascii=False)


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _quoted(name)
