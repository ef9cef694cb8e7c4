"""Functions whose address is taken, and that the annotations and roots do not account for.

A `calls` list is true of the build that it was written for. These checks tell when the program has
outgrown it, and when code can start at a place that is no root.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from postlink.core.arrays import Array
from postlink.core.names import mention
from postlink.jobs.stack.model import WeightedGraph
from postlink.jobs.stack.results import Gap
from postlink.program.annotations.apply import is_pointer_call
from postlink.program.annotations.model import Annotations
from postlink.program.calls.graph import EdgeSource, Graph, Role
from postlink.program.calls.search import Adjacency
from postlink.program.walk.terms import Value


class Claims:
    """`roots`: all functions that are known to start on their own, reported or not."""

    def __init__(self, graph: Graph, notes: Annotations, roots: Iterable[int]) -> None:
        self._graph, self._notes = graph, notes
        self._claimed = notes.dismissed.union(roots, notes.claimed, *notes.calls.values())
        self._is_set = graph.having(Role.SET, Role.UNKNOWN)
        self._taken = set(graph.taken[graph.having(Role.FUNCTION)[graph.taken]].tolist())

    def stale_calls(self) -> dict[int, list[Gap]]:
        """For each function with a `calls` list, the signs that the list is short."""
        graph = self._graph
        edges = graph.edges[is_pointer_call(graph, graph.edges)]
        return {
            node: [
                *self._left_out(node, edges[edges["caller"] == node]),
                *self._shared_pointers(node),
                *self._new_sites(node),
            ]
            for node in self._notes.calls
        }

    def unreached(self, model: WeightedGraph, roots: Iterable[int]) -> list[Gap]:
        """The functions that may be tasks, or handlers that are installed at run time."""
        graph, edges = self._graph, model.edges
        starts = model.entry[list(roots)].tolist()
        is_reached = Adjacency.forward(edges, len(model)).reach(starts)
        known = self._notes.dismissed.union(
            self._notes.claimed,
            model.origin[is_reached].tolist(),
            *(chain[-1] for _, chain in self._notes.impossible),
        )
        taken, causes = self._taken, {}
        if self._moves_vectors():
            # That some pointer call may reach it does not show that it is no handler.
            cause = "its address is taken, and the program installs another vector table"
            causes = dict.fromkeys(taken - self._claimed, cause)
        if creators := self._notes.vague_creators:
            # Nor does it show that it is no task.
            creator = mention(graph.names[creators[0]])
            cause = f"its address is taken, and {creator} may make it a task"
            causes |= dict.fromkeys(taken - self._claimed, cause)
        causes |= dict.fromkeys(taken - known, "its address is taken, but no root reaches it")
        causes |= dict.fromkeys(graph.constructors() - known, "it runs before or after main")
        return [Gap("unreached", graph.names[node], causes[node]) for node in sorted(causes)]

    def _moves_vectors(self) -> bool:
        survey = self._graph.survey
        if not (survey and (interrupts := survey.arch.interrupts)):
            return False
        formed = survey.formed()
        return interrupts.moves_vectors(
            self._graph.vectors, formed["function"], formed["number"], survey.functions.containing
        )

    def _left_out(self, node: int, calls: Array) -> Iterator[Gap]:
        graph, listed = self._graph, self._notes.calls[node]
        callees = set(calls["callee"].tolist())
        # A library's function may be handed any pointer.
        possible = self._taken if graph.roles[node] == Role.LIBRARY else self._members(callees)
        # That another list has a function does not excuse this one where the code points at it.
        causes = dict.fromkeys(possible - self._claimed, "may call it, and no list has it")
        for typed in set(calls["callee"][calls["source"] & EdgeSource.TYPE_ID > 0].tolist()):
            own = {n for n in self._of_sets.after(typed) if not self._is_set[n]}
            if listed.isdisjoint(self._members({typed})):
                causes |= dict.fromkeys(own, "calls its type, and lists nothing of that type")
        held = {callee for callee in callees if not self._is_set[callee]}
        causes |= dict.fromkeys(held, "calls a pointer that starts out with its address")
        caller = mention(graph.names[node])
        for target in sorted(causes.keys() - listed - self._excused(node)):
            if target not in graph.placeholders:  # Only a list can close those.
                yield Gap("unlisted_target", graph.names[target], f"{caller} {causes[target]}")

    def _shared_pointers(self, node: int) -> Iterator[Gap]:
        """Inlining copies a call through a variable to a function whose list is for another."""
        graph, calls = self._graph, self._notes.calls
        sharing = (users for users in self._users_of_variables if node in users)
        for other in sorted(set().union(*sharing)):
            if calls[node].isdisjoint(calls[other]):
                caller, peer = mention(graph.names[node]), mention(graph.names[other])
                detail = f"{caller} calls the pointer by which {peer} calls it"
                for target in sorted(calls[other] - self._excused(node)):
                    yield Gap("unlisted_target", graph.names[target], detail)

    def _new_sites(self, node: int) -> Iterator[Gap]:
        if (expected := self._notes.sites.get(node)) is not None:
            count = int((self._sites["function"] == node).sum())
            if count > expected:
                detail = f"it has {count} indirect calls and jumps, and its list is for {expected}"
                yield Gap("new_call_site", self._graph.names[node], detail)

    def _excused(self, node: int) -> set[int]:
        denied = (c[1] for _, c in self._notes.impossible if len(c) == 2 and node in c[0])
        return self._notes.dismissed.union(*denied)

    def _members(self, nodes: set[int]) -> set[int]:
        return {n for n in (*nodes, *self._of_sets.beyond(nodes)) if not self._is_set[n]}

    @cached_property
    def _of_sets(self) -> Adjacency:
        edges = self._graph.edges[self._is_set[self._graph.edges["caller"]]]
        return Adjacency.forward(edges, len(self._graph))

    @cached_property
    def _sites(self) -> Array:
        """The indirect calls and jumps of the functions that have a list."""
        if not (survey := self._graph.survey):
            return np.zeros(0, [("function", int), ("value", int), ("number", int)])
        exits = survey.exits[survey.exits["value"] != Value.CONSTANT]
        return np.array(exits[np.isin(exits["function"], list(self._notes.calls))])

    @cached_property
    def _users_of_variables(self) -> list[set[int]]:
        users = defaultdict(set)
        sites = self._sites[np.isin(self._sites["value"], (Value.SLOT, Value.ELEMENT))]
        if survey := self._graph.survey:
            sites = sites[~survey.linkage.is_constant(sites["number"])]
        for function, address in sites[["function", "number"]].tolist():
            users[address].add(function)
        return list(users.values())
