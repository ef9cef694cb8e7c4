"""Handlers that let interrupts in again, on a machine where nothing limits how deep that goes."""

from collections.abc import Iterable

from postlink.core.names import readable
from postlink.jobs.stack.model import Model
from postlink.jobs.stack.results import Gap
from postlink.program.annotations.model import Annotations
from postlink.program.calls.search import Adjacency


def nesting_gaps(model: Model, notes: Annotations, handlers: Iterable[int]) -> dict[int, list[Gap]]:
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
            detail = f"{readable(names[min(found)])} enables interrupts, so it may interrupt itself"
            gaps[node] = [Gap("nesting", names[node], detail)]
    return gaps
