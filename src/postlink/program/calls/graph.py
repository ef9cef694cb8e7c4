"""The graph that queries and stack bounds work on.

An indirect call is one edge to a node that stands for a set of targets, such as all functions of
one type. So the graph grows with the program, and not with callers times targets.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

import numpy as np

from postlink.arch.arm.cortex_m import Vectors
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    find_sorted,
    group_starts,
    owners,
    run_heads,
    spread,
)
from postlink.dwarf.frame_info import FrameInfo
from postlink.objfile.base import ObjectFile
from postlink.program.walk.survey import Survey


class Role(IntEnum):
    FUNCTION = 0
    #: A function that is not in the file.
    LIBRARY = 1
    #: A set of targets, or another node that is no function.
    SET = 2
    #: The target of an indirect call for which there is no candidate at all.
    UNKNOWN = 3
    #: A PLT stub or a function's cold part. No edge leads there.
    HIDDEN = 4


class Source(IntFlag):
    """Where an edge came from."""

    TABLE = 1
    CODE = 2
    TYPE_ID = 4
    ADDRESS_TAKEN = 8
    ANNOTATION = 16


DIRECT = int(Source.TABLE | Source.CODE)

#: `depth` is how much of the caller's frame is in use during the call.
EDGE = np.dtype(
    [
        ("caller", np.int32),
        ("callee", np.int32),
        ("depth", np.int64),
        ("is_tail", bool),
        ("source", np.uint8),
    ],
    align=True,
)
#: The depth of a call whose instruction was not seen.
WHOLE_FRAME = -1

ANY_TARGET, UNKNOWN_TARGET = "(any function whose address is taken)", "(unknown target)"


@dataclass
class Graph:
    """Nodes are numbered. The first are the file's functions, as in `survey` if there is one."""

    file: ObjectFile
    frames: FrameInfo
    address: Addresses
    names: list[str]
    roles: list[Role]
    #: None if the code could not be checked, and then `unchecked` says why.
    survey: Survey | None = None
    unchecked: str = ""
    vectors: Vectors = field(default_factory=Vectors)
    #: Sorted by caller once the graph is built.
    edges: Array = field(default_factory=lambda: np.zeros(0, EDGE))
    #: The nodes whose address is taken.
    taken: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    #: Of those, the ones whose type no call has, and which are taken to be entry points.
    entry_points: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    _named: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def node(self, name: str, role: Role) -> int:
        """The node of this name that is no function of the file. It is added if need be."""
        if name not in self._named:
            self._named[name] = len(self)
            self.names.append(name)
            self.roles.append(role)
        return self._named[name]

    def having(self, *roles: Role) -> Mask:
        return np.isin(np.array(self.roles, np.uint8), roles)

    def starting_at(self, addresses: Addresses) -> Indices:
        if self.survey:
            return self.survey.functions.starting_at(addresses)
        return find_sorted(self.address, addresses)


def edges_between(
    callers: Array | int,
    callees: Array | int,
    source: Array | int,
    depth: Array | int = 0,
    is_tail: Array | bool = False,
) -> Array:
    edges = np.zeros(np.broadcast(callers, callees).size, EDGE)
    edges["caller"], edges["callee"], edges["source"] = callers, callees, source
    edges["depth"], edges["is_tail"] = depth, is_tail
    return edges


def merged(edges: Array) -> Array:
    """One edge for each caller, callee and kind of call, at the greatest depth; by caller."""
    if len(edges) == 0:
        return edges
    keys = pair_keys(edges) * 2 + edges["is_tail"]
    order = np.argsort(keys, kind="stable")
    heads = np.flatnonzero(run_heads(keys[order]))
    result = edges[order[heads]]
    result["depth"] = np.maximum.reduceat(edges["depth"][order], heads)
    result["source"] = np.bitwise_or.reduceat(edges["source"][order], heads)
    return result


def pair_keys(edges: Array) -> Array:
    return np.array(edges["caller"].astype(np.int64) << 31 | edges["callee"])


def bypassed(edges: Array, through: Array, is_passed: Mask) -> Array:
    """`edges`, with each that leads to a passed node replaced by edges to where that one leads.

    `through` has the passed nodes' own edges, sorted by caller.
    """
    into = edges[is_passed[edges["callee"]]]
    begin, end = np.searchsorted(through["caller"], [into["callee"], into["callee"] + 1])
    longer = into[owners(end - begin)]
    longer["callee"] = through["callee"][spread(begin, end - begin)]
    return np.concatenate([edges[~is_passed[edges["callee"]]], longer])


class Adjacency:
    """For searches that go from node to node."""

    def __init__(self, tails: Array, heads: Array, count: int) -> None:
        self._edges = np.argsort(tails, kind="stable")
        self._heads = heads[self._edges]
        self._first = group_starts(np.bincount(tails, minlength=count))

    def edges_of(self, node: int) -> Indices:
        return self._edges[self._first[node] : self._first[node + 1]]

    def after(self, node: int) -> list[int]:
        return list(self._heads[self._first[node] : self._first[node + 1]].tolist())

    def reach(self, starts: Iterable[int]) -> Mask:
        first, heads = self._first.tolist(), self._heads.tolist()
        seen = set(starts)
        pending = list(seen)
        while pending:
            node = pending.pop()
            new = set(heads[first[node] : first[node + 1]]) - seen
            seen |= new
            pending += new
        return np.bincount(np.fromiter(seen, np.int64), minlength=len(first) - 1) > 0

    def route(self, starts: Iterable[int], goals: set[int], is_free: Mask) -> list[int]:
        """The nodes of a shortest path of at least one edge, or none. Free nodes add no length."""
        came_from: dict[int, int] = {}
        pending = deque(origins := dict.fromkeys(starts))
        while pending:
            node = pending.popleft()
            for following in self.after(node):
                if following in goals:
                    route = [following, node]
                    while route[-1] not in origins:
                        route.append(came_from[route[-1]])
                    return route[::-1]
                if following not in came_from and following not in origins:
                    came_from[following] = node
                    (pending.appendleft if is_free[following] else pending.append)(following)
        return []


def cycles(edges: Array, count: int) -> list[list[int]]:
    """The groups of nodes that can each reach all the others, and themselves."""
    import rustworkx

    # Most functions are leaves, or lead only to leaves. Leaving them out is the faster way.
    callers, callees = edges["caller"].copy(), edges["callee"].copy()
    for _ in range(4):
        is_inner = (
            np.minimum(*(np.bincount(end, minlength=count) for end in (callers, callees))) > 0
        )
        kept = is_inner[callers] & is_inner[callees]
        callers, callees = callers[kept], callees[kept]
    graph: rustworkx.PyDiGraph[None, None] = rustworkx.PyDiGraph()
    graph.extend_from_edge_list(list(zip(callers.tolist(), callees.tolist(), strict=True)))
    loops = set(callers[callers == callees].tolist())
    groups = rustworkx.strongly_connected_components(graph)
    return sorted(sorted(group) for group in groups if len(group) > 1 or group[0] in loops)
