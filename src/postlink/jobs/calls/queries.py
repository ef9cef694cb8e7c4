"""Questions to the call graph."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, distinct, join_records, pick
from postlink.core.errors import AbsentError, warn
from postlink.core.files import PathLike
from postlink.core.names import mention
from postlink.core.table import Column, Kind, Table
from postlink.core.user_input import as_list
from postlink.program.annotations.apply import apply_annotations, as_annotated, check_early
from postlink.program.annotations.file import read_annotations
from postlink.program.annotations.model import around_tasks
from postlink.program.annotations.presets import presets_for
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import (
    build_graph,
    build_near_graph,
    check_type_ids,
    why_unchecked,
)
from postlink.program.calls.graph import DIRECT_SOURCES, EdgeSource, Graph, Role, merged
from postlink.program.calls.indirect import TypeIds
from postlink.program.calls.names import Finder
from postlink.program.calls.search import Adjacency, cycle_numbers

#: The first two are indexed by whether a direct call is a tail call.
_KINDS = ["call", "tail", "indirect"]
_SOURCES = [
    "+".join(str(flag.name).lower() for flag in EdgeSource if flag & n)
    for n in range(2 ** len(EdgeSource))
]
_NARROWED = int(EdgeSource.TYPE_ID | EdgeSource.DEBUG_INFO)
_INDIRECT = int(_NARROWED | EdgeSource.ADDRESS_TAKEN)


def call_graph(
    binary: Binary,
    *,
    type_ids: TypeIds = "check",
    annotations: PathLike | None = None,
    functions: Iterable[str] = (),
) -> "CallGraph":
    """The whole-program call graph, from the compiler's table and from the machine code.

    `annotations` is a TOML file, as for `stack_depths`. `functions` are those that you will ask
    about. Their names are checked at once, and the code is then walked only when a question needs
    it: for their `callees`, if they call through no pointer, little more than their own.
    """
    image, files = image_of(binary), read_annotations(annotations)
    names = tuple(as_list(functions))
    check_type_ids(type_ids)
    possible = check_early(image.file, files, names)

    @cache
    def whole() -> tuple[Graph, list[int]]:
        graph, notes = apply_annotations(build_graph(image, type_ids), files)
        graph = as_annotated(graph, notes)
        if reason := graph.unchecked:
            warn(f"{graph.file.name}: the call graph section may leave out calls, and {reason}")
        return graph, [task.entry for task in notes.tasks] + [*around_tasks(notes.tasks)]

    def near() -> Graph | None:
        if files or presets_for(image.file, files):
            return None
        starts = [found for name in names if (found := possible.starts(name)) is not None]
        if len(starts) < len(names):
            return None
        return build_near_graph(image, distinct(np.concatenate(starts)))

    if not names or why_unchecked(image.file):
        whole()
        return CallGraph(whole)
    return _Deferred(whole, near, names)


class CallGraph:
    """Functions are given by linkage name, demangled name, address or pattern.

    A table of calls has the columns `caller`, `callee`, `kind`, `source`, `caller_address` and
    `callee_address`. A function of another library has no address.
    """

    def __init__(self, graph_and_tasks: Callable[[], tuple[Graph, list[int]]]) -> None:
        self._graph_and_tasks = graph_and_tasks

    def functions(self, *names: str) -> Table:
        """The functions that match; with no name, the entry point, `main`, handlers and tasks."""
        return self._functions(self._find(names) if names else self._default_roots())

    def calls(self) -> Table:
        """Every call. An indirect one leads to a set of targets, which leads to its members."""
        return self._calls(self._graph.edges)

    def callees(self, *names: str, depth: int | None = 1) -> Table:
        """The calls that these functions make, and so on for `depth` levels; None is all."""
        return self._spread(self._find(names) if names else self._default_roots(), depth, False)

    def callers(self, *names: str, depth: int | None = 1) -> Table:
        """The calls to these functions, and so on for `depth` levels; None is all."""
        nodes = self._find(names)
        for node in np.intersect1d(nodes, self._thunks()).tolist():
            warn(
                f"{mention(self._graph.names[node])} is a thunk; a branch to it is shown as the "
                "indirect call or the return that it stands for"
            )
        return self._spread(nodes, depth, True)

    def path(self, start: str, end: str) -> Table:
        """The calls of a shortest path, in order. There are none if `end` cannot be reached."""
        route = self._forward.route(self._find([start]), set(self._find([end])), self._is_set)
        return self._along(route)

    def cycles(self) -> list[Table]:
        """For each group of functions that can call each other, the calls among them.

        As in `calls`, an indirect call goes by way of its set of targets.
        """
        group_of, inner = cycle_numbers(self._graph.edges, len(self._graph))
        count = int(group_of.max(initial=-1)) + 1
        by_group = Adjacency(group_of[inner["caller"]], inner["callee"], count)
        return [self._calls(inner[by_group.edges_of(number)]) for number in range(count)]

    def unreachable(self, *roots: str) -> Table:
        """The functions that no chain of calls from the roots reaches.

        The default roots also have constructors, destructors and exported functions. One whose
        address is taken may still be called by another library.
        """
        starts = self._find(roots) if roots else [*self._known_roots(), *self._run_by_others()]
        reached = self._forward.reach(starts or self._default_roots())
        reached[self._thunks()] = True
        return self._functions(
            np.flatnonzero(self._graph.having(Role.FUNCTION) & ~reached).tolist()
        )

    def _find(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(node for name in names for node in self._finder.find(name)))

    def _known_roots(self) -> list[int]:
        return list(dict.fromkeys([*self._finder.default_roots(), *self._graph_and_tasks()[1]]))

    def _default_roots(self) -> list[int]:
        if not (roots := self._known_roots()):
            raise AbsentError(
                "it has no entry point and no main; name a function", self._graph.file.name
            )
        return roots

    def _thunks(self) -> Indices:
        graph = self._graph
        nodes = graph.starting_at(
            graph.survey.catalog.thunks if graph.survey else graph.address[:0]
        )
        return nodes[nodes >= 0]

    def _run_by_others(self) -> list[int]:
        if not (survey := self._graph.survey):
            return []
        exports = survey.linkage.symbols.address[survey.linkage.symbols.is_function]
        hooks = [section.address for section in survey.file.sections_named(".init", ".fini")]
        nodes = self._graph.starting_at(np.append(exports, np.array(hooks, np.uint64)))
        return [*self._graph.constructors(), *nodes[nodes >= 0].tolist()]

    @cached_property
    def _graph(self) -> Graph:
        return self._graph_and_tasks()[0]

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._graph)

    @cached_property
    def _is_set(self) -> Mask:
        return self._graph.having(Role.SET)

    @cached_property
    def _forward(self) -> Adjacency:
        return Adjacency.forward(self._graph.edges, len(self._graph))

    @cached_property
    def _backward(self) -> Adjacency:
        return Adjacency.backward(self._graph.edges, len(self._graph))

    def _neighbours(self, nodes: Indices, backward: bool, opened: set[int] | None) -> Array:
        """Each function's calls, or the calls to it, with each set's members in place of the set.

        With `opened`, the sets in it are left out, and the others are added to it.
        """
        near, far = ("callee", "caller") if backward else ("caller", "callee")
        rows, position = (self._backward if backward else self._forward).edges_of_all(nodes)
        edges = self._graph.edges.take(rows)
        # From here on an edge leads from a position in `nodes`, so that merging keeps their order.
        edges["callee"], edges["caller"] = edges[far], position
        to_set = self._is_set[edges["callee"]]
        found, openers = [edges.compress(~to_set)], edges.compress(to_set)
        if opened is not None and len(openers):
            openers = openers.take(np.unique(openers["callee"], return_index=True)[1])
        for opener in distinct(openers["caller"]).tolist():
            own = edges[slice(*np.searchsorted(position, [opener, opener + 1]))]
            found += self._members(own, backward, set() if opened is None else opened)
        edges = join_records(found)
        edges["is_tail"] &= edges["source"] & _INDIRECT == 0
        edges = merged(edges)
        is_narrowed = (edges["source"] | _INDIRECT == _INDIRECT) & (edges["source"] & _NARROWED > 0)
        edges["source"][is_narrowed] &= _NARROWED
        # What is certain comes first, or thousands of possible calls would bury it.
        edges = edges.take(np.lexsort((edges["source"] & DIRECT_SOURCES == 0, edges["caller"])))
        edges[far], edges[near] = edges["callee"].copy(), nodes[edges["caller"]]
        return edges

    def _members(self, own: Array, backward: bool, opened: set[int]) -> Iterator[Array]:
        """One function's edges to what is behind the sets that its `own` edges lead to."""
        adjacency, far = (self._backward, "caller") if backward else (self._forward, "callee")
        pending = [own]
        while pending:
            edges = pending.pop()
            for edge in edges[self._is_set[edges["callee"]]]:
                if int(edge["callee"]) not in opened:
                    opened.add(int(edge["callee"]))
                    further = self._graph.edges.take(adjacency.edges_of(edge["callee"]))
                    further["callee"], further["caller"] = further[far], edge["caller"]
                    shared = further["source"] & edge["source"] & _NARROWED
                    further["source"] = np.where(shared, shared, EdgeSource.ADDRESS_TAKEN)
                    pending.append(further)
                    yield further.compress(~self._is_set[further["callee"]])

    def _spread(self, starts: list[int], depth: int | None, backward: bool) -> Table:
        """Past the first level each set is opened once, or the calls would grow as a square."""
        level, found = np.array(starts, np.int64), [self._graph.edges[:0]]
        seen = np.zeros(len(self._graph), bool)
        opened: set[int] = set()
        steps = 0
        while len(level) and (depth is None or steps < depth):
            seen[level] = True
            found.append(self._neighbours(level, backward, opened if steps else None))
            reached = found[-1]["caller" if backward else "callee"]
            level = np.array(list(dict.fromkeys(reached[~seen[reached]].tolist())), np.int64)
            steps += 1
        return self._calls(join_records(found))

    def _along(self, route: list[int]) -> Table:
        found = [self._graph.edges[:0]]
        for caller, callee in pairwise(node for node in route if not self._is_set[node]):
            edges = self._neighbours(np.array([caller]), False, None)
            found.append(edges[edges["callee"] == callee][:1])
        return self._calls(join_records(found))

    def _addresses(self, nodes: Indices) -> Column:
        graph = self._graph
        is_here = nodes < len(graph.address)
        return Column(
            pick(graph.address, np.where(is_here, nodes, -1)), Kind.ADDRESS, present=is_here
        )

    def _calls(self, edges: Array) -> Table:
        names, callers, callees = self._graph.names, edges["caller"].copy(), edges["callee"].copy()
        is_direct = edges["source"] & DIRECT_SOURCES > 0
        kinds = np.where(is_direct, edges["is_tail"], _KINDS.index("indirect"))
        return Table(
            {
                "caller": Column(callers, Kind.SYMBOL, names),
                "callee": Column(callees, Kind.SYMBOL, names),
                "kind": Column(kinds, Kind.TEXT, _KINDS),
                "source": Column(edges["source"].astype(np.int32), Kind.TEXT, _SOURCES),
                "caller_address": self._addresses(callers),
                "callee_address": self._addresses(callees),
            }
        )

    def _functions(self, chosen: list[int]) -> Table:
        nodes = np.array(chosen, np.int64)
        return Table(
            {
                "function": Column(nodes, Kind.SYMBOL, self._graph.names),
                "address": self._addresses(nodes),
                "address_taken": np.isin(nodes, self._graph.taken),
            }
        )


class _Deferred(CallGraph):
    """Answers for the callees of `names` from the code near them, where that is enough."""

    def __init__(
        self,
        whole: Callable[[], tuple[Graph, list[int]]],
        near: Callable[[], Graph | None],
        names: tuple[str, ...],
    ) -> None:
        super().__init__(whole)
        self._build_near, self._names = cache(near), names
        self._near: CallGraph | None = None

    def callees(self, *names: str, depth: int | None = 1) -> Table:
        if (names, depth) == (self._names, 1) and (graph := self._build_near()):
            self._near = CallGraph(lambda: (graph, []))
            return self._near.callees(*names)
        return super().callees(*names, depth=depth)

    def functions(self, *names: str) -> Table:
        if not self._near or names != self._names:
            return super().functions(*names)
        table, of_whole = self._near.functions(*names), super().functions
        if table["address_taken"].all():
            return table
        return table.with_columns({"address_taken": lambda: of_whole(*names)["address_taken"]})
