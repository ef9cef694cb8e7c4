"""The chain that keeps a symbol in the image, and what would go with it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, find_rows, run_heads
from postlink.core.errors import AbsentError, UnsupportedError, UsageError
from postlink.core.files import PathLike
from postlink.core.suffixes import without_variable_number, without_version
from postlink.core.table import Column, Kind, Table
from postlink.jobs.why.graph import ReferenceGraph
from postlink.jobs.why.references import Evidence, has_relocations
from postlink.objfile.base import ObjectFile
from postlink.objfile.link_map import read_link_map
from postlink.objfile.symbols import SymbolType, how_to_unstrip
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import find_calls, why_unchecked
from postlink.program.calls.search import Adjacency
from postlink.program.firmware import firmware_interrupts
from postlink.program.image import Image
from postlink.program.lookup_names import Spellings, as_address

_NAMED = (SymbolType.NONE, SymbolType.DATA, SymbolType.THREAD_LOCAL)


@dataclass(frozen=True)
class Reason:
    """Each table has `name`, `kind`, `section`, `address`, `size`, `flash` and `ram`."""

    #: What was asked for. A pattern, or the name of static functions, may match several.
    symbols: Table
    #: Why the chain's first row is kept. None if no reference to that was found.
    root: str | None
    #: From a root to the nearest of `symbols`. `how` says what the row above does to each.
    chain: Table
    #: All that refers to `symbols` and would stay without them, with `how`.
    referrers: Table
    #: `symbols` and all that only they keep, the largest first.
    freed: Table
    #: What would go too, but for symbols that nothing refers to. A link map may explain those.
    held: Table
    has_relocations: bool
    has_link_map: bool
    is_firmware: bool


def why(binary: Binary, symbol: str, *, link_map: PathLike | None = None) -> Reason:
    """What keeps a function or variable from `--gc-sections`. It is named as in `call_graph`.

    `link_map` tells which symbols share an input section, and so can only go together.
    """
    image = image_of(binary)
    file = image.file
    if not isinstance(symbol, str):
        raise UsageError(f"a symbol's name must be a string, not {type(symbol).__name__}")
    if file.is_relocatable:
        raise UsageError("only a link decides what stays; give the linked program", file.name)
    inputs = [] if link_map is None else read_link_map(link_map, file)
    if reason := why_unchecked(file):
        raise UnsupportedError(reason, file.name)
    addresses, imports = _find(file, symbol)
    program = find_calls(image).program
    survey = program.survey
    assert survey is not None
    graph = ReferenceGraph(survey, program.vectors, inputs, addresses)
    is_goal = np.isin(np.arange(len(graph)), graph.holding(addresses))
    is_goal |= np.array([name in imports for name in graph.names]) & (graph.kinds == "import")
    if not is_goal.any():
        raise AbsentError(f"{symbol} takes no room in this file", file.name)

    route = _shortest_route(graph, is_goal)
    stays, goes = _without(graph, is_goal, [*graph.roots, *graph.orphans])
    is_held = _without(graph, is_goal, list(graph.roots))[1] & stays
    return Reason(
        symbols=_table(image, graph, np.flatnonzero(is_goal)),
        root=graph.roots.get(route[0]),
        chain=_chain(image, graph, route),
        referrers=_referrers(image, graph, is_goal, stays),
        freed=_largest_first(image, graph, goes),
        held=_largest_first(image, graph, is_held),
        has_link_map=link_map is not None,
        has_relocations=has_relocations(survey.file),
        is_firmware=firmware_interrupts(file) is not None,
    )


def _find(file: ObjectFile, wanted: str) -> tuple[Addresses, set[str]]:
    """The addresses of the symbols that match, and the names of the imports that do."""
    symbols = file.symbols
    if (address := as_address(file, wanted)) is not None:
        return address, set()
    if file.is_stripped and not len(symbols):
        raise AbsentError(f"it has no symbols; {how_to_unstrip()}", file.name)
    rows = symbols.rows_named(wanted)
    if not len(rows) or not wanted:
        rows = np.flatnonzero(
            symbols.is_function | (symbols.section == 0) | np.isin(symbols.type, _NAMED)
        )
        named = [
            pair for pair in zip(rows.tolist(), symbols.names.take(rows), strict=True) if pair[1]
        ]
        spellings = Spellings(file, named)
        statics = [row for row, name in named if without_variable_number(name) == wanted]
        if not (found := list(spellings.matching(wanted)) or statics):
            raise UsageError(spellings.no_match(wanted, "function or variable"), file.name)
        rows = np.array(found)
    if (symbols.type[rows] == SymbolType.THREAD_LOCAL).all():
        cause = f"{wanted} is thread-local, and references to such variables are not followed"
        raise UnsupportedError(cause, file.name)
    imports = symbols.names.take(rows[symbols.section[rows] == 0])
    rows = rows[(symbols.section[rows] > 0) & (symbols.type[rows] != SymbolType.THREAD_LOCAL)]
    return symbols.address[rows], {without_version(name) for name in imports}


def _without(graph: ReferenceGraph, is_gone: Mask, starts: list[int]) -> tuple[Mask, Mask]:
    """What `starts` would still reach if nothing referred to some nodes, and what no longer."""
    before = Adjacency.forward(graph.edges, len(graph)).reach(starts)
    edges = graph.edges[~is_gone[graph.edges["callee"]]]
    after = Adjacency.forward(edges, len(graph)).reach([n for n in starts if not is_gone[n]])
    return after, (before | is_gone) & ~after


def _shortest_route(graph: ReferenceGraph, is_goal: Mask) -> list[int]:
    """From a root if there is a way, or else from an orphan."""
    goals = np.flatnonzero(is_goal).tolist()
    forward = Adjacency.forward(graph.edges, len(graph))
    for starts in (list(graph.roots), graph.orphans):
        own = [node for node in starts if is_goal[node]]
        if route := own[:1] or forward.route(starts, set(goals), graph.is_linkage):
            return route
    return list(goals[:1])


def _how(graph: ReferenceGraph, tail: int, head: int, evidence: int) -> str:
    if evidence == Evidence.BRANCH:
        return "calls through" if graph.kinds[head] == "variable" else "calls"
    if evidence == Evidence.SECTION:
        return "shares a section with"
    if evidence == Evidence.GUESS:
        return "may refer to"
    if graph.kinds[tail] != "function":
        return "points to"
    return "takes the address of" if graph.kinds[head] == "function" else "uses"


def _chain(image: Image, graph: ReferenceGraph, route: list[int]) -> Table:
    """PLT stubs and GOT slots are passed over."""
    edges, nodes = graph.edges, route[:1]
    hows: list[str | None] = [None]
    for tail, head in pairwise(route):
        if tail == nodes[-1]:
            evidence = edges["evidence"][(edges["caller"] == tail) & (edges["callee"] == head)][0]
        if head == route[-1] or not graph.is_linkage[head]:
            hows.append(_how(graph, nodes[-1], head, evidence))
            nodes.append(head)
    return _table(image, graph, np.array(nodes)).with_columns({"how": Column.of_strings(hows)})


def _referrers(image: Image, graph: ReferenceGraph, is_goal: Mask, stays: Mask) -> Table:
    goals = np.flatnonzero(is_goal).tolist()
    before = Adjacency.backward(graph.edges, len(graph)).beyond(goals, graph.is_linkage)
    is_entrance = is_goal | (graph.is_linkage & np.isin(np.arange(len(graph)), before))
    edges = graph.edges[is_entrance[graph.edges["callee"]]]
    edges = edges[(stays & ~graph.is_linkage)[edges["caller"]]]
    edges = edges[run_heads(edges["caller"])]
    hows = Column.of_strings(_how(graph, *edge) for edge in edges.tolist())
    return _table(image, graph, edges["caller"]).with_columns({"how": hows})


def _largest_first(image: Image, graph: ReferenceGraph, chosen: Mask) -> Table:
    nodes = np.flatnonzero(chosen)
    return _table(image, graph, nodes[np.argsort(-graph.size[nodes].astype(int), kind="stable")])


def _table(image: Image, graph: ReferenceGraph, nodes: Indices) -> Table:
    address, size = graph.address[nodes], graph.size[nodes].astype(np.int64)
    numbers, sections = image.file.section_at(address), image.table("sections")
    rows = find_rows(sections.column("name").values, numbers)
    return Table(
        {
            "name": Column.of_strings((graph.names[node] for node in nodes.tolist()), Kind.SYMBOL),
            "kind": Column.of_strings(graph.kinds[nodes].tolist()),
            "section": image.file.section_column(numbers),
            "address": Column(address, Kind.ADDRESS),
            "size": size,
            "flash": size * (sections["flash"][rows] > 0),
            "ram": size * (sections["ram"][rows] > 0),
        }
    )
