"""Turns a search of the model into frames and gaps that name functions."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from postlink.core.arrays import Array, Indices, Mask
from postlink.core.names import mention
from postlink.jobs.stack.frames import ANNOTATED, SOURCES
from postlink.jobs.stack.model import NO_FUNCTION, WeightedGraph
from postlink.jobs.stack.results import POINTER, Gap, PathFrame
from postlink.program.annotations.apply import is_pointer_call
from postlink.program.calls.graph import DIRECT_SOURCES, EdgeSource, Role
from postlink.program.calls.search import Adjacency, cycle_numbers, cycles

_MOST_NAMED = 8
_MOST_TRACED = 10
#: A frame, after the graph's node that it is of.
_Step = tuple[int, PathFrame]


class Explainer:
    """`stale`: more gaps, for the graph's nodes that have them."""

    def __init__(self, model: WeightedGraph, stale: dict[int, list[Gap]] | None = None) -> None:
        self._stale = stale or {}
        self._has_list = np.isin(model.origin, list(self._stale))
        self._cycle_gaps: dict[int, list[Gap]] = {}
        self._model, self._graph = model, model.graph
        self._search = model.search()
        self._origin: list[int] = model.origin.tolist()
        self._is_function = self._having(Role.FUNCTION, Role.LIBRARY)
        self._is_hidden = ~self._is_function
        self._is_trouble = self._having(Role.LIBRARY, Role.UNKNOWN)
        self._is_trouble &= model.frames.source[model.origin] != ANNOTATED
        self._has_problem = np.isin(model.origin, list(model.frames.problems))
        #: `_inner` has the edges that are on a cycle.
        self._group_of, self._inner = cycle_numbers(model.edges, len(model))

    def explain(self, root: int) -> tuple[int, list[PathFrame], list[Gap]]:
        start = int(self._model.entry[root])
        edges, search = self._model.edges, self._search
        if self._model.direct_only and len(self._inner):
            edges = self._model.without_detours(start, self._group_of)
            search = self._model.search(edges)
        _, chosen, reached = search.run(start)
        calls = edges[chosen]
        path = self._frames(calls, "root", root)
        last = int(calls["callee"][-1]) if len(calls) else start
        if self._is_function[last]:
            via = self._via(calls) if path or self._origin[last] != root else "root"
            path.append(self._frame(last, int(self._model.frames.size[self._origin[last]]), via))
        if not path or (start != root and path[0][0] != root):
            path.insert(0, self._frame(root, 0, "root"))
        frames = [frame for _, frame in path]
        if (self._model.origin[calls["caller"]] == NO_FUNCTION).any():
            # A cycle is shown in short, and what is left out of it may be a pointer call.
            for position, ((caller, _), (callee, frame)) in enumerate(pairwise(path), 1):
                if frame.via != "indirect" and not self._calls_directly(caller, callee):
                    frames[position] = replace(frame, via="indirect")
        size = sum(frame.bytes * frame.times for frame in frames)
        return size, frames, self._gaps(root, reached)

    def whole_frame(self, node: int) -> tuple[PathFrame, list[Gap]]:
        """A function's own frame, with the reason why it may be larger, if there is one."""
        frames = self._model.frames
        problem = frames.problems.get(node)
        gaps = [Gap(problem[0], self._name(node), problem[1])] if problem else []
        return self._frame(node, int(frames.size[node]), "root")[1], gaps

    def direct_callees(self, node: int) -> list[int]:
        return self._direct[0].after(node)

    def returns(self, node: int) -> bool:
        return not (self._graph.survey and self._graph.survey.never_returns(node))

    def _calls_directly(self, caller: int, callee: int) -> bool:
        """Whether a direct call leads there, at once or by direct tail calls."""
        calls, tail_calls = self._direct
        first = calls.after(caller)
        is_free = np.zeros(len(self._graph), bool)
        return callee in first or bool(tail_calls.route(first, {callee}, is_free))

    @cached_property
    def _direct(self) -> list[Adjacency]:
        graph = self._graph
        calls = graph.edges[~is_pointer_call(graph, graph.edges)]
        parts = (calls, calls[calls["is_tail"]])
        return [Adjacency.forward(part, len(graph)) for part in parts]

    def _having(self, *roles: Role) -> Mask:
        return np.append(self._graph.having(*roles), False)[self._model.origin]

    def _name(self, node: int) -> str:
        return self._graph.names[self._origin[node]]

    def _frame(self, node: int, size: int, via: str, times: int = 1) -> _Step:
        source = SOURCES[self._model.frames.source[self._origin[node]]]
        origin, starts = self._origin[node], self._graph.address
        address = int(starts[origin]) if origin < len(starts) else None
        return origin, PathFrame(self._name(node), size, via, source, times, address)

    def _via(self, calls: Array) -> str:
        """How the last function on a path calls."""
        calls = calls[self._is_function[calls["caller"]]]
        return _kind(bool(calls["is_tail"][-1]), int(calls["source"][-1])) if len(calls) else "tail"

    def _frames(self, calls: Array, via: str, root: int, times: int = 1) -> list[_Step]:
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
        if self._model.direct_only:
            gaps.append(
                Gap("direct_only", graph.names[root], "calls through pointers are left out")
            )
        cyclic = reached[(self._group_of[reached] >= 0) & self._is_function[reached]]
        firsts = np.sort(np.unique(self._group_of[cyclic], return_index=True)[1])
        for node in cyclic[firsts].tolist():
            gaps += self._recursion(node)
        for node in reached[self._has_list[reached]].tolist():
            gaps += self._stale[self._origin[node]]
        for node in reached[self._has_problem[reached]].tolist():
            cause, detail = self._model.frames.problems[self._origin[node]]
            gaps.append(Gap(cause, self._name(node), detail))
        is_reached = np.zeros(len(self._model), bool)
        is_reached[reached] = True
        is_caller, is_set = is_reached & self._is_function, is_reached & ~self._is_function
        for node in reached[self._is_trouble[reached]].tolist():
            callers = [n for n in self._backward.beyond([node], is_set) if is_caller[n]]
            if graph.roles[self._origin[node]] == Role.UNKNOWN:
                detail = "it calls through a pointer, and no function's address is taken"
                gaps += [Gap("unknown_target", self._name(caller), detail) for caller in callers]
            else:
                gaps.append(Gap("library_call", self._name(node), self._called_by(callers)))
        return list(dict.fromkeys(gaps))

    @cached_property
    def _backward(self) -> Adjacency:
        return Adjacency.backward(self._model.edges, len(self._model))

    @cached_property
    def _is_guess(self) -> Mask:
        """Which of `_inner` stand for a pointer call that has no list."""
        edges = self._inner
        is_open = edges["source"] & (DIRECT_SOURCES | EdgeSource.ANNOTATION) == 0
        is_guess = is_open & self._is_function[edges["caller"]]
        # The pointer may be among the tail calls that a hub stands for.
        return np.array(is_guess | self._having(Role.SET)[edges["caller"]])

    @cached_property
    def _within_cycles(self) -> Adjacency:
        return Adjacency.forward(self._inner, len(self._model))

    @cached_property
    def _sure(self) -> tuple[Adjacency, dict[int, list[list[int]]]]:
        """The edges on cycles that are no guess, and by group the cycles that they make alone."""
        edges, count = self._inner[~self._is_guess], len(self._model)
        by_group = defaultdict(list)
        for members in cycles(edges, count):
            by_group[int(self._group_of[members[0]])].append(members)
        return Adjacency.forward(edges, count), by_group

    @cached_property
    def _guesses(self) -> dict[int, dict[int, int]]:
        """By group, the functions with a pointer call that closes a cycle, and where it leads."""
        edges = self._inner[self._is_guess & self._is_function[self._inner["caller"]]]
        by_group: dict[int, dict[int, int]] = defaultdict(dict)
        for caller, callee in dict(edges[["caller", "callee"]].tolist()).items():
            by_group[int(self._group_of[caller])][caller] = callee
        return by_group

    def _called_by(self, callers: list[int]) -> str:
        if not callers:
            return "it is not in this file"
        others = f" and {len(callers) - 1:,} more" if len(callers) > 1 else ""
        return f"it is not in this file; called by {mention(self._name(callers[0]))}{others}"

    def _recursion(self, node: int) -> list[Gap]:
        """The cycles of a node's group that are surely there, and the pointers that close more."""
        group = int(self._group_of[node])
        if group in self._cycle_gaps:
            return self._cycle_gaps[group]
        sure, sure_groups = self._sure
        gaps = []
        for members in sure_groups[group]:
            start = node if node in members else min(members, key=self._is_hidden.__getitem__)
            gaps.append(self._cycle(sure.route([start], {start}, self._is_hidden)))
        for caller, callee in self._guesses[group].items():
            if len(gaps) >= _MOST_TRACED:  # Each route is a search of the whole group.
                name = self._name(caller)
                gaps.append(Gap("recursion", name, f"{mention(name)} > {POINTER} > ..."))
                continue
            back = self._route(callee, caller) if callee != caller else [caller]
            gaps.append(self._cycle([caller, *back]))
        if not gaps:
            gaps.append(self._cycle(self._route(node, node)))
        self._cycle_gaps[group] = gaps
        return gaps

    def _route(self, start: int, goal: int) -> list[int]:
        return self._within_cycles.route([start], {goal}, self._is_hidden)

    def _cycle(self, route: list[int]) -> Gap:
        steps = [mention(self._name(route[0]))]
        for caller, callee in pairwise(route):
            if callee not in self._sure[0].after(caller) and steps[-1] != POINTER:
                steps.append(POINTER)
            if self._is_function[callee]:
                steps.append(mention(self._name(callee)))
        shown = steps[:_MOST_NAMED] + ["..."] * (len(steps) > _MOST_NAMED)
        return Gap("recursion", self._name(route[0]), " > ".join(shown))


def _kind(is_tail: bool, source: int) -> str:
    return "indirect" if not source & DIRECT_SOURCES else "tail" if is_tail else "call"
