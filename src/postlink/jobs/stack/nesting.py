"""Interrupt handlers: what entering one pushes, and how they nest."""

from collections import Counter
from collections.abc import Iterable

from postlink.arch import find_architecture
from postlink.arch.interrupts import Interrupts
from postlink.core.errors import warn
from postlink.core.names import mention
from postlink.jobs.stack.model import WeightedGraph
from postlink.jobs.stack.results import Gap, NestedDepth, RootDepth
from postlink.program.annotations.model import Annotations, least
from postlink.program.calls.graph import Graph
from postlink.program.calls.names import Finder
from postlink.program.calls.search import Adjacency


def interrupts_of(graph: Graph) -> Interrupts | None:
    arch = find_architecture(graph.file)
    return arch.interrupts if arch else None


def has_interrupts(graph: Graph, notes: Annotations) -> bool:
    return bool(len(graph.vectors.handlers) or notes.levels) or notes.exception_frame is not None


class Handlers:
    """Those in the vector table, and those that `interrupts.levels` names."""

    def __init__(self, graph: Graph, notes: Annotations) -> None:
        self._graph, self._notes, self._interrupts = graph, notes, interrupts_of(graph)
        self._vectors = Counter([*Finder(graph).handlers(), *graph.rom_handlers])
        for node in self._vectors:  # Once such a one runs, the program is at an end.
            if graph.survey and graph.survey.never_returns(node):
                self._vectors[node] = 1
        for level in notes.levels:  # A pattern such as *_Handler is not meant for Reset_Handler.
            for reset in graph.starting_at(graph.vectors.handlers[1:2]).tolist():
                level.pop(reset, None)
        self.nodes = set(self._vectors).union(*notes.levels)

    @property
    def run_on_task_stacks(self) -> bool:
        return bool(self.nodes and self._interrupts and self._interrupts.runs_on_task_stacks)

    def exception_frames(self) -> tuple[int, int]:
        """What entering a handler pushes, and what a scheduler may save below that."""
        graph, notes, interrupts = self._graph, self._notes, self._interrupts
        stated = notes.exception_frame
        if not (graph.survey and interrupts and (notes.tasks or has_interrupts(graph, notes))):
            return stated or 0, 0
        has_fp = graph.survey.catalog.uses_floating_point
        pushed = interrupts.exception_frame(has_fp)
        if stated is not None and stated < pushed - interrupts.padding:
            known = f"this program's exception frame takes {pushed} bytes"
            warn(f"{notes.warning_place('interrupts.frame')}: {known}, so {stated} is ignored")
        elif stated is not None:
            pushed = stated
        return pushed, interrupts.saved_context(has_fp)

    def nest(self, depths: dict[int, RootDepth], budget: int | None = None) -> NestedDepth:
        """Unless the annotations say otherwise, each vector can interrupt every other."""

        def deepest(nodes: Iterable[int]) -> list[RootDepth]:
            return sorted((depths[node] for node in nodes), key=lambda depth: -depth.bytes)

        notes = self._notes
        ranked = {node for level in notes.levels for node in level}
        tops = [max(level, key=lambda node: depths[node].bytes) for level in notes.levels if level]
        active = deepest([*tops, *(n for n in self._vectors.elements() if n not in ranked)])
        base = deepest(node for node in depths if node not in self.nodes)[:1]
        stacked = base + active[: notes.nesting]
        size = sum(depth.bytes for depth in stacked) - sum(depth.exception_frame for depth in base)
        is_bounded = all(depth.bounded for depth in depths.values())
        names = [depth.name for depth in stacked]
        return NestedDepth(names, size, is_bounded, least(notes.nested_budget, budget))


def nesting_gaps(
    model: WeightedGraph, notes: Annotations, handlers: Iterable[int]
) -> dict[int, list[Gap]]:
    """For each handler that may interrupt itself, unless `interrupts.levels` says how often."""
    survey, names = model.graph.survey, model.graph.names
    if not (survey and (interrupts := survey.arch.interrupts)):
        return {}
    enablers = set(survey.functions.containing(interrupts.enabling_sites).tolist()) - {-1}
    unranked = set(handlers).difference(*notes.levels)
    if not (enablers and unranked):
        return {}
    calls, gaps = Adjacency.forward(model.edges, len(model)), {}
    for node in unranked:
        reached = model.origin[calls.reach([int(model.entry[node])])].tolist()
        pieces = (survey.pieces(n) for n in reached if 0 <= n < len(survey.functions))
        if found := enablers.intersection(piece for each in pieces for piece in each):
            detail = f"{mention(names[min(found)])} enables interrupts, so it may interrupt itself"
            gaps[node] = [Gap("nesting", names[node], detail)]
    return gaps
