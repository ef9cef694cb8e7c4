"""The graph that queries and stack bounds work on.

An indirect call is one edge to a node that stands for a set of targets, such as all functions of
one type. So the graph grows with the program, and not with callers times targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Any

import numpy as np

from postlink.arch.interrupts import Vectors
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    find_sorted,
    join_records,
    owners,
    run_heads,
    spread,
)
from postlink.dwarf.frame_info import FrameInfo
from postlink.objfile.base import ObjectFile
from postlink.program.calls.orc_frames import OrcFrames
from postlink.program.walk.pointers import in_init_arrays
from postlink.program.walk.survey import Survey


class Role(IntEnum):
    FUNCTION = 0
    #: A function that is not in the file, or a placeholder for any number of them.
    LIBRARY = 1
    #: A set of targets, or another node that is no function.
    SET = 2
    #: The target of an indirect call for which there is no candidate at all.
    UNKNOWN = 3
    #: A PLT stub or a function's cold part. No edge leads there.
    HIDDEN = 4


class EdgeSource(IntFlag):
    """Where an edge came from."""

    TABLE = 1
    CODE = 2
    TYPE_ID = 4
    ADDRESS_TAKEN = 8
    ANNOTATION = 16
    DEBUG_INFO = 32


DIRECT_SOURCES = int(EdgeSource.TABLE | EdgeSource.CODE)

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

#: An instruction that calls or jumps through a pointer. `targets` is the node of its own set of
#: targets, or `AS_ITS_FUNCTION` if nothing tells it from the other such calls of its function.
POINTER_CALL = np.dtype(
    [("function", np.int32), ("targets", np.int32), ("address", np.uint64)], align=True
)
AS_ITS_FUNCTION = -1

ANY_TARGET, UNKNOWN_TARGET = "(any function whose address is taken)", "(unknown target)"


@dataclass(frozen=True)
class Program:
    """The file's functions, numbered as in `survey` if there is one."""

    file: ObjectFile
    frames: FrameInfo
    address: Addresses
    names: Sequence[str]
    #: None if the code could not be checked, and then `unchecked` says why.
    survey: Survey | None = None
    unchecked: str = ""
    vectors: Vectors = field(default_factory=Vectors)
    #: For each function of a kernel that has the table.
    orc: OrcFrames | None = None

    def starting_at(self, addresses: Addresses) -> Indices:
        if self.survey:
            return self.survey.functions.starting_at(addresses)
        return find_sorted(self.address, addresses)

    def pointed_to(self, pointers: Addresses) -> Indices:
        """Like `starting_at`, for addresses that may have a Thumb bit."""
        return self.starting_at(self.file.code_addresses(pointers))

    def constructors(self) -> set[int]:
        """The functions in the lists that are run before and after `main`."""
        if not self.survey:
            return set()
        places, values = self.survey.pointers
        return set(self.pointed_to(values[in_init_arrays(self.file, places)]).tolist()) - {-1}


@dataclass(frozen=True, kw_only=True)
class Graph(Program):
    """The first nodes are the program's functions. `names` and `roles` have the others too."""

    roles: Array
    #: Sorted by caller.
    edges: Array
    #: The nodes whose address is taken.
    taken: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    #: Of those, the ones whose type no call has, and which are taken to be entry points.
    entry_points: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    #: By function and address. Those whose pointer is a constant are left out.
    pointer_calls: Array = field(default_factory=lambda: np.zeros(0, POINTER_CALL))
    #: The nodes that the vector table names outside the file.
    rom_handlers: Sequence[int] = ()
    #: The `LIBRARY` nodes that stand for no one function.
    placeholders: frozenset[int] = frozenset()

    @staticmethod
    def of(program: Program, externals: "Externals", **fields: Any) -> "Graph":
        names = [*program.names, *externals.numbers]
        fields |= {"names": names, "placeholders": frozenset(externals.placeholders)}
        return Graph(**vars(program) | fields)

    def __len__(self) -> int:
        return len(self.names)

    def having(self, *roles: Role) -> Mask:
        return np.isin(self.roles, roles)

    def leads_to(self, call: int) -> tuple[int, ...]:
        """The nodes, some of them sets, that a row of `pointer_calls` may lead to."""
        function, targets, _ = self.pointer_calls[call].tolist()
        if targets != AS_ITS_FUNCTION:
            return (targets,)
        edges = self._edges_from(function)
        return tuple(edges["callee"][edges["source"] & DIRECT_SOURCES == 0].tolist())

    def members(self, nodes: tuple[int, ...]) -> Indices:
        """These nodes, with what each set holds in its place.

        A set may hold most of a program, so this takes one at a time, unlike `Adjacency.beyond`.
        """
        is_set, found = self.roles == Role.SET.value, np.zeros(len(self), bool)
        found[list(nodes)] = True
        pending = [node for node in nodes if is_set[node]]
        while pending:
            new = self._edges_from(pending.pop())["callee"]
            new = new[~found[new]]
            found[new] = True
            pending += new[is_set[new]].tolist()
        return np.flatnonzero(found & ~is_set)

    def _edges_from(self, node: int) -> Array:
        begin, end = self._first_edge[node : node + 2]
        return self.edges[begin:end]

    @cached_property
    def _first_edge(self) -> Indices:
        return np.searchsorted(self.edges["caller"], np.arange(len(self) + 1))


@dataclass
class Externals:
    """Numbers the nodes that are no function of the file, in the order that they are named."""

    first: int
    numbers: dict[str, int] = field(default_factory=dict)
    roles: list[Role] = field(default_factory=list)
    placeholders: set[int] = field(default_factory=set)

    @property
    def end(self) -> int:
        return self.first + len(self.roles)

    def node(self, name: str, role: Role = Role.LIBRARY) -> int:
        if name not in self.numbers:
            self.numbers[name] = self.end
            self.roles.append(role)
        return self.numbers[name]

    def placeholder(self, description: str) -> int:
        self.placeholders.add(node := self.node(description))
        return node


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
    result = edges.take(order[heads])
    result["depth"] = np.maximum.reduceat(edges["depth"][order], heads)
    result["source"] = np.bitwise_or.reduceat(edges["source"][order], heads)
    return result


def pair_keys(edges: Array) -> Array:
    return np.array(edges["caller"].astype(np.int64) << 31 | edges["callee"])


def bypassed(edges: Array, through: Array, is_passed: Mask) -> Array:
    """`edges`, with each that leads to a passed node replaced by edges to where that one leads.

    `through` has the passed nodes' own edges, sorted by caller.
    """
    passes = is_passed[edges["callee"]]
    if not passes.any():
        return edges
    into = edges.compress(passes)
    begin, end = np.searchsorted(through["caller"], [into["callee"], into["callee"] + 1])
    longer = into.take(owners(end - begin))
    longer["callee"] = through["callee"][spread(begin, end - begin)]
    return join_records([edges.compress(~passes), longer])
