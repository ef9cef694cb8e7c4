"""Turns a search of the model into frames and gaps that name functions."""

from functools import cached_property

import numpy as np

from postlink.analysis.calls.graph import DIRECT, Adjacency, Role, cycles
from postlink.analysis.stack.frames import SOURCES
from postlink.analysis.stack.model import NO_FUNCTION, Model
from postlink.analysis.stack.results import Frame, Gap
from postlink.core.arrays import Array, Indices, Mask
from postlink.core.names import readable

_MOST_NAMED = 8


class Explainer:
    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.graph
        self._search = model.search()
        self._origin: list[int] = model.origin.tolist()
        self._is_function = self._having(Role.FUNCTION, Role.LIBRARY)
        self._is_trouble = self._having(Role.LIBRARY, Role.UNKNOWN)
        self._is_trouble &= model.frames.source[model.origin] != SOURCES.index("annotation")
        self._has_problem = np.isin(model.origin, list(model.frames.problems))
        self._groups = cycles(model.edges, len(model))
        self._group_of = np.full(len(model), -1)
        for number, group in enumerate(self._groups):
            self._group_of[group] = number

    def explain(self, root: int) -> tuple[int, list[Frame], list[Gap]]:
        start = int(self._model.entry[root])
        _, chosen, reached = self._search.run(start)
        calls = self._model.edges[chosen]
        path = self._frames(calls, "root", root)
        last = int(calls["callee"][-1]) if len(calls) else start
        if self._is_function[last]:
            via = self._via(calls) if path or self._origin[last] != root else "root"
            path.append(self._frame(last, int(self._model.frames.size[self._origin[last]]), via))
        if not path or (start != root and path[0].function != self._graph.names[root]):
            path.insert(0, self._frame(root, 0, "root"))
        return sum(frame.bytes * frame.times for frame in path), path, self._gaps(root, reached)

    def _having(self, *roles: Role) -> Mask:
        return np.append(self._graph.having(*roles), False)[self._model.origin]

    def _name(self, node: int) -> str:
        return self._graph.names[self._origin[node]]

    def _frame(self, node: int, size: int, via: str, times: int = 1) -> Frame:
        source = SOURCES[self._model.frames.source[self._origin[node]]]
        return Frame(self._name(node), size, via, source, times)

    def _via(self, calls: Array) -> str:
        """How the last function on a path calls."""
        calls = calls[self._is_function[calls["caller"]]]
        return _kind(bool(calls["is_tail"][-1]), int(calls["source"][-1])) if len(calls) else "tail"

    def _frames(self, calls: Array, via: str, root: int, times: int = 1) -> list[Frame]:
        frames = []
        for caller, callee, depth, is_tail, source in calls.tolist():
            if self._is_function[caller]:
                via = "tail" if via == "root" and self._origin[caller] != root else via
                frames.append(self._frame(caller, depth, via, times))
                via = _kind(is_tail, source)
            for last, (round_calls, limit) in self._model.rounds.get(caller, {}).items():
                if count := limit - (last == callee):
                    frames += self._frames(round_calls, via, root, count)
                    via = self._via(round_calls)
        return frames

    def _gaps(self, root: int, reached: Indices) -> list[Gap]:
        graph = self._graph
        gaps = [Gap("unchecked", graph.names[root], graph.unchecked)] if graph.unchecked else []
        cyclic = reached[(self._group_of[reached] >= 0) & self._is_function[reached]]
        firsts = np.sort(np.unique(self._group_of[cyclic], return_index=True)[1])
        gaps += [self._recursion(node) for node in cyclic[firsts].tolist()]
        for node in reached[self._has_problem[reached]].tolist():
            cause, detail = self._model.frames.problems[self._origin[node]]
            gaps.append(Gap(cause, self._name(node), detail))
        is_reached = np.zeros(len(self._model), bool)
        is_reached[reached] = True
        for node in reached[self._is_trouble[reached]].tolist():
            callers = self._callers(node, is_reached)
            if graph.roles[self._origin[node]] == Role.UNKNOWN:
                detail = "it calls through a pointer, and no function's address is taken"
                gaps += [Gap("unknown_target", self._name(caller), detail) for caller in callers]
            else:
                gaps.append(Gap("library_call", self._name(node), self._called_by(callers)))
        return list(dict.fromkeys(gaps))

    @cached_property
    def _backward(self) -> Adjacency:
        return Adjacency(self._model.edges["callee"], self._model.edges["caller"], len(self._model))

    @cached_property
    def _within_cycles(self) -> Adjacency:
        callers, callees = self._model.edges["caller"], self._model.edges["callee"]
        inner = (self._group_of[callers] == self._group_of[callees]) & (
            self._group_of[callers] >= 0
        )
        return Adjacency(callers[inner], callees[inner], len(self._model))

    def _callers(self, node: int, is_reached: Mask) -> list[int]:
        """The functions that call a node, directly or through sets."""
        found, pending, seen = [], [node], {node}
        while pending:
            before = np.array(self._backward.after(pending.pop()), np.int64)
            before = before[is_reached[before]]
            found += before[self._is_function[before]].tolist()
            new = set(before[~self._is_function[before]].tolist()) - seen
            pending += new
            seen |= new
        return list(dict.fromkeys(found))

    def _called_by(self, callers: list[int]) -> str:
        if not callers:
            return "it is not in this file"
        others = f" and {len(callers) - 1:,} more" if len(callers) > 1 else ""
        return f"it is not in this file; called by {readable(self._name(callers[0]))}{others}"

    def _recursion(self, node: int) -> Gap:
        route = self._within_cycles.route([node], {node}, ~self._is_function)
        shown = [n for n in route if self._origin[n] != NO_FUNCTION]
        names = [readable(self._name(n)) for n in shown[:_MOST_NAMED]]
        return Gap(
            "recursion", self._name(node), " > ".join(names + ["..."] * (len(shown) > _MOST_NAMED))
        )


def _kind(is_tail: bool, source: int) -> str:
    return "indirect" if not source & DIRECT else "tail" if is_tail else "call"
