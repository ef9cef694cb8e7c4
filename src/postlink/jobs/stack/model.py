"""The call graph with weights, rewritten until its deepest path is the answer.

A function's depth is its frame or, if that is more, what it has in use at a call plus the
callee's depth. Annotations and harmless cycles become changes to the graph, made in this order:
frames and targets, impossible chains, cycles that use no stack, and then limited recursion.
"""

from collections.abc import Iterable

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, group_starts, spread
from postlink.core.errors import warn
from postlink.jobs.stack._search import Search
from postlink.jobs.stack.frames import ANNOTATED, FrameSizes
from postlink.program.annotations.apply import check_chain, is_pointer_call, with_listed_calls
from postlink.program.annotations.model import Annotations
from postlink.program.calls.graph import (
    WHOLE_FRAME,
    EdgeSource,
    Graph,
    Role,
    edges_between,
    merged,
)
from postlink.program.calls.indirect import through_sets
from postlink.program.calls.search import cycles

#: The `origin` of a node that stands for a cycle.
NO_FUNCTION = -1
_NO_WAY = -(1 << 61)
_DEEPEST = 1 << 58


class WeightedGraph:
    def __init__(
        self, graph: Graph, frames: FrameSizes, annotations: Annotations, direct_only: bool = False
    ) -> None:
        self.graph, self.frames, self.direct_only = graph, frames, direct_only
        #: For each node: the graph's node that it is or is a copy of, and where calls to it go.
        self.origin, self.entry = np.arange(len(graph)), np.arange(len(graph))
        #: For a node that stands for limited recursion: each round's calls, and their number.
        self.rounds: dict[int, dict[int, tuple[Array, int]]] = {}
        self.edges = with_listed_calls(graph, annotations.calls)
        if direct_only:
            self.edges = self.edges[~is_pointer_call(graph, self.edges)]
        self._set_frames(annotations)
        self._set_depths()
        for key, chain in annotations.impossible:
            if not self._rule_out(chain):
                check_chain(graph, annotations, key, chain)
        self._share_depths(cycles(self.edges[self.edges["depth"] == 0], len(self)))
        if annotations.recursion:
            self._limit_recursion(annotations)
        self.edges = self.edges[np.argsort(self.edges["caller"], kind="stable")]

    def __len__(self) -> int:
        return len(self.origin)

    def search(self, edges: Array | None = None) -> Search:
        """`edges`: some of the model's, in their order."""
        sizes = np.where(self.origin >= 0, self.frames.size[self.origin], -1)
        # A set has no frame, not even an empty one: a path through it goes on to a member.
        sizes[self.graph.having(Role.SET)[self.origin]] = -1
        return _search(self.edges if edges is None else edges, sizes)

    def without_detours(self, start: int, group_of: Array) -> Array:
        """The edges, and of those within a recursive group only what is on a shortest route.

        Most of a kernel is one such group, and the longest way through that says nothing.
        """
        callers, callees = self.edges["caller"], self.edges["callee"]
        distance = np.full(len(self), -1)
        nodes, steps = np.array([start]), 0
        while len(nodes):
            distance[nodes], steps = steps, steps + 1
            begin, end = np.searchsorted(callers, [nodes, nodes + 1])
            nodes = np.unique(callees[spread(begin, end - begin)])
            nodes = nodes[distance[nodes] < 0]
        is_inner = (group_of[callers] >= 0) & (group_of[callers] == group_of[callees])
        return np.array(self.edges[~is_inner | (distance[callees] > distance[callers])])

    def _set_frames(self, annotations: Annotations) -> None:
        frames = self.frames
        for node, size in annotations.frames.items():
            if size < frames.size[node]:
                known = f"{self.graph.names[node]} takes {frames.size[node]} bytes"
                if place := annotations.warning_place("frame", node):
                    warn(f"{place}: {known}, so its frame of {size} is ignored")
            else:
                frames.problems.pop(node, None)
                frames.size[node], frames.source[node] = size, ANNOTATED

    def _set_depths(self) -> None:
        """What the code does not account for of a frame is in use at each of its calls."""
        edges, frames = self.edges, self.frames
        size, unseen = frames.size[edges["caller"]], (frames.size - frames.seen)[edges["caller"]]
        is_gone = edges["is_tail"] & (edges["depth"] == 0)
        # An annotation gives the largest frame, and does not say on which path it is.
        is_stated = frames.source[edges["caller"]] == ANNOTATED
        is_stated |= np.isin(edges["caller"], frames.vouched_for)
        is_whole = (edges["depth"] == WHOLE_FRAME) | (is_stated & ~is_gone)
        edges["depth"] = np.where(is_whole, size, edges["depth"] + unseen * ~is_gone)
        self.edges = merged(edges)

    def _add_nodes(self, origins: Array) -> Indices:
        new = np.arange(len(self), len(self) + len(origins))
        self.origin, self.entry = np.append(self.origin, origins), np.append(self.entry, new)
        return new

    def _are(self, nodes: Array, functions: Iterable[int]) -> Mask:
        return np.isin(self.origin[nodes], list(functions))

    def _copy(self, nodes: Indices) -> Indices:
        """Copy nodes with their edges. Returns, for every node, its copy or else itself."""
        copy_of = np.arange(len(self))
        copy_of[nodes] = self._add_nodes(self.origin[nodes])
        copied = self.edges[np.isin(self.edges["caller"], nodes)]
        copied["caller"] = copy_of[copied["caller"]]
        self.edges = np.append(self.edges, copied)
        return copy_of

    def _rule_out(self, chain: list[list[int]]) -> bool:
        """Give the chain its own copy of each function on the way, and cut its last call."""
        callers = np.flatnonzero(np.isin(self.origin, chain[0]))
        for position, step in enumerate(chain[1:], 2):
            is_mine = np.isin(self.edges["caller"], callers)
            is_set = self.graph.having(Role.SET)[self.origin]
            opened = through_sets(self.graph.edges, self.edges[is_mine], is_set)
            is_next = self._are(opened["callee"], step)
            self.edges = np.append(self.edges[~is_mine], opened[~is_next])
            if position < len(chain):
                calls, held = opened[is_next], len(self.edges)
                self.edges = np.append(self.edges, calls)
                copy_of = self._copy(np.unique(calls["callee"]))
                self.edges["callee"][held : held + len(calls)] = copy_of[calls["callee"]]
                callers = np.unique(copy_of[calls["callee"]])
        return bool(is_next.any())

    def _share_depths(self, groups: list[list[int]]) -> None:
        """Functions that reach each other by tail calls are all as deep as the deepest of them.

        So calls to any of them go to a new node, which leads to each.
        """
        for group, hub in zip(
            groups, self._add_nodes(np.full(len(groups), NO_FUNCTION)), strict=True
        ):
            self.entry[group] = hub
        edges, members = self.edges, np.flatnonzero(self.entry != np.arange(len(self)))
        is_inner = (self.entry[edges["caller"]] == self.entry[edges["callee"]]) & (
            edges["depth"] == 0
        )
        edges = edges[~is_inner]
        edges["callee"] = self.entry[edges["callee"]]
        self.edges = np.append(edges, edges_between(self.entry[members], members, 0, 0, True))

    def _limit_recursion(self, annotations: Annotations) -> None:
        limits, used = annotations.recursion, set()
        is_limited = np.isin(self.origin, list(limits))
        for group in cycles(self.edges, len(self)):
            if limited := [node for node in group if is_limited[node]]:
                self._unroll(np.array(group), {node: limits[self.origin[node]] for node in limited})
                used |= set(self.origin[limited].tolist())
        for node in limits:
            if node not in used and (place := annotations.warning_place("recursion", node)):
                name = self.graph.names[node]
                warn(f"{place}: {name} has a recursion limit, but no recursion that uses stack")
                break

    def _unroll(self, group: Indices, limits: dict[int, int]) -> None:
        """Replace calls to the limited functions of a cycle by the most that all rounds can take.

        A round leads from one such function to the next. Each starts as many as its limit, but
        the last one to be entered starts one less, and goes on in a copy that has no way back.
        """
        inner = self.edges[
            np.isin(self.edges["caller"], group) & np.isin(self.edges["callee"], group)
        ]
        inner = inner[np.argsort(inner["caller"], kind="stable")]
        ends = inner.copy()
        for end in ("caller", "callee"):
            ends[end] = np.searchsorted(group, inner[end])
        ends["callee"][np.isin(inner["callee"], list(limits))] = len(group)
        search = _search(ends, np.append(np.full(len(group), _NO_WAY), 0))
        rounds = {node: inner[search.run(np.searchsorted(group, node))[1]] for node in limits}
        costs = {node: int(calls["depth"].sum()) for node, calls in rounds.items()}
        total = sum(costs[node] * limit for node, limit in limits.items())

        before = len(self.edges)
        copy_of = self._copy(group)
        copied = self.edges[before:]
        copied = copied[~np.isin(copied["callee"], list(limits))]
        copied["callee"] = copy_of[copied["callee"]]
        hub = int(self._add_nodes(np.array([NO_FUNCTION]))[0])
        edges = self.edges[:before]
        edges["callee"][np.isin(edges["callee"], list(limits))] = hub
        self.entry[np.isin(self.entry, list(limits))] = hub
        depths = np.array([min(total - costs[node], _DEEPEST) for node in limits])
        exits = edges_between(hub, copy_of[list(limits)], EdgeSource.ANNOTATION, depths)
        self.edges = np.concatenate([edges, copied, exits])
        self.rounds[hub] = {int(copy_of[node]): (rounds[node], limits[node]) for node in limits}


def _search(edges: Array, frames: Array) -> Search:
    first = group_starts(np.bincount(edges["caller"], minlength=len(frames)))
    return Search(first, edges["callee"].astype(np.int64), edges["depth"].copy(), frames)
