"""The worst-case stack depth of each root."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from postlink.arch import find_architecture
from postlink.arch.interrupts import Interrupts
from postlink.core.errors import AbsentError, PostlinkWarning, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.names import readable
from postlink.core.typed import Paths
from postlink.jobs.stack.annotations import AnnotationFile, Annotations
from postlink.jobs.stack.claims import Claims
from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.frames import Frames, read_frames
from postlink.jobs.stack.model import Model
from postlink.jobs.stack.results import NestedDepth, RootDepth, StackDepths, keeps_budget
from postlink.jobs.stack.stack_usage import read_stack_usage
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import connect, find_calls
from postlink.program.calls.graph import Graph
from postlink.program.calls.indirect import TypeIds
from postlink.program.calls.names import Finder


def stack_depths(
    binary: Binary,
    roots: Iterable[str] = (),
    *,
    annotations: PathLike | None = None,
    stack_usage: Paths = (),
    budget: int | None = None,
    type_ids: TypeIds = "check",
) -> StackDepths:
    """The deepest path from each root, and whether nothing can be deeper.

    The default roots are the entry point, `main`, the interrupt handlers, and the functions that
    `annotations`, a TOML file, gives a budget. `stack_usage` names `.su` files or their folders.
    """
    image = image_of(binary)
    annotation_file = None if annotations is None else AnnotationFile(annotations)
    usage = read_stack_usage(stack_usage, image.file)
    calls = find_calls(image, usage[0])
    names = [roots] if isinstance(roots, str) else list(roots)

    def depths_if(policy: TypeIds) -> StackDepths:
        graph = connect(calls, policy)
        return _depths(graph, read_frames(image, graph, usage), annotation_file, names, budget)

    depths = depths_if(type_ids)
    if type_ids != "ignore" and len(calls.types.caller) and (held := _budgets_held(depths)):
        with warnings.catch_warnings(action="ignore", category=PostlinkWarning):  # Said already.
            at_risk = held - _budgets_held(depths_if("ignore"))
        if at_risk:
            first = _first_of([name for _, name in sorted(at_risk)])
            warn(
                f"{image.file.name}: the budget of {first} rests on the type ids, which a cast "
                "can defeat; with --type-ids ignore it is not proved"
            )
    return depths


def _budgets_held(depths: StackDepths) -> set[tuple[int, str]]:
    """Each by its place, since roots may share a name, and by its name."""
    parts = [
        *((root.name, root) for root in depths.roots),
        ("the stack with interrupts", depths.with_interrupts),
    ]
    return {
        (place, name)
        for place, (name, depth) in enumerate(parts)
        if depth and depth.budget is not None and keeps_budget(depth)
    }


def _first_of(names: list[str]) -> str:
    return readable(names[0]) + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")


def _depths(
    graph: Graph,
    frames: Frames,
    annotation_file: AnnotationFile | None,
    names: list[str],
    budget: int | None,
) -> StackDepths:
    finder = Finder(graph)
    notes = annotation_file.resolve(finder) if annotation_file else Annotations()
    chosen = _choose_roots(graph, finder, notes, names)
    if names:
        _warn_of_unchecked_budgets(graph, notes, chosen, budget)
    else:
        chosen |= {node: graph.names[node] for node in graph.rom_handlers}
        _check_handlers_are_known(graph, notes, budget)
    vectors = Counter([*finder.handlers(), *graph.rom_handlers])
    for level in notes.levels:  # A pattern such as *_Handler is not meant for Reset_Handler.
        for reset in graph.starting_at(graph.vectors.handlers[1:2]).tolist():
            level.pop(reset, None)
    handlers = {*vectors, *(node for level in notes.levels for node in level)}
    model = Model(graph, frames, notes)
    claims = Claims(graph, notes, {*chosen, *handlers, *notes.budgets, *finder.default_roots()})
    explainer = Explainer(model, claims.stale_calls())
    on_entry, on_interrupted = _exception_frames(graph, notes)
    depths = {}
    for node, name in chosen.items():
        size, path, gaps = explainer.explain(node)
        extra = on_entry if node in handlers else on_interrupted
        limit = _least(notes.budgets.get(node), budget)
        depths[node] = RootDepth(name, size + extra, not gaps, path, gaps, extra, limit)
    has_all = bool(handlers) and handlers <= chosen.keys()
    if notes.nested_budget is not None and not has_all:
        cause = "this budget needs interrupt handlers, and all of them among the roots"
        raise UsageError(cause, notes.file, "interrupts.budget")
    unreached = []
    if not names and (has_all or budget is not None):
        unreached = claims.unreached(model, chosen)
    else:
        _warn_of_entry_points(graph, {*chosen, *notes.dismissed})
    nested = _nest(depths, handlers, vectors, notes, budget) if has_all else None
    if nested and unreached:
        nested = replace(nested, bounded=False)
    return StackDepths(list(depths.values()), nested, unreached, None if names else budget)


def _choose_roots(
    graph: Graph, finder: Finder, notes: Annotations, names: Iterable[str]
) -> dict[int, str]:
    chosen = {node: found for name in names for node, found in finder.find(name).items()}
    if not chosen:
        chosen = finder.default_roots()
        for level in notes.levels:
            chosen = chosen | level | chosen
        chosen |= {node: graph.names[node] for node in notes.budgets if node not in chosen}
    if not chosen:
        raise AbsentError("it has no entry point and no main; name a root", graph.file.name)
    return chosen


def _check_handlers_are_known(graph: Graph, notes: Annotations, budget: int | None) -> None:
    if len(graph.vectors.handlers) or notes.levels or not _interrupts(graph):
        return
    cause = (
        "no vector table was found, so interrupts are not counted; "
        "list the handlers as interrupts.levels in the annotations, or name the roots"
    )
    if budget is not None:  # Or a build would pass its gate on a part of its stack.
        raise AbsentError(cause, graph.file.name)
    warn(f"{graph.file.name}: {cause}")


def _warn_of_unchecked_budgets(
    graph: Graph, notes: Annotations, chosen: dict[int, str], budget: int | None
) -> None:
    if others := [graph.names[node] for node in notes.budgets if node not in chosen]:
        warn(f"{notes.file}: {_first_of(others)} has a budget, but is not among the roots")
    is_gated = budget is not None or not notes.budgets.keys().isdisjoint(chosen)
    if is_gated and _interrupts(graph) and not _has_interrupts(graph, notes):
        warn(
            f"{graph.file.name}: no vector table was found, so no exception frame is counted; "
            "give it as interrupts.frame in the annotations"
        )


def _least(*budgets: int | None) -> int | None:
    return min((budget for budget in budgets if budget is not None), default=None)


def _interrupts(graph: Graph) -> Interrupts | None:
    arch = find_architecture(graph.file)
    return arch.interrupts if arch else None


def _has_interrupts(graph: Graph, notes: Annotations) -> bool:
    return bool(len(graph.vectors.handlers) or notes.levels) or notes.exception_frame is not None


def _exception_frames(graph: Graph, notes: Annotations) -> tuple[int, int]:
    """What entering a handler pushes, and what the code that it interrupts must have room for."""
    stated, interrupts = notes.exception_frame, _interrupts(graph)
    if not (graph.survey and interrupts and _has_interrupts(graph, notes)):
        return stated or 0, stated or 0
    has_fp = graph.survey.catalog.uses_floating_point
    pushed = interrupts.exception_frame(has_fp)
    if stated is not None and stated < pushed - interrupts.padding:
        known = f"this program's exception frame takes {pushed} bytes"
        warn(f"{notes.file}: {known}, so interrupts.frame of {stated} is ignored")
    elif stated is not None:
        pushed = stated
    return pushed, pushed + interrupts.saved_context(has_fp)


def _nest(
    depths: dict[int, RootDepth],
    handlers: set[int],
    vectors: Counter[int],
    notes: Annotations,
    budget: int | None,
) -> NestedDepth:
    """Unless the annotations say otherwise, each vector can interrupt every other."""

    def deepest(nodes: Iterable[int]) -> list[RootDepth]:
        return sorted((depths[node] for node in nodes), key=lambda depth: -depth.bytes)

    ranked = {node for level in notes.levels for node in level}
    tops = [max(level, key=lambda node: depths[node].bytes) for level in notes.levels if level]
    active = deepest([*tops, *(node for node in vectors.elements() if node not in ranked)])
    base = deepest(node for node in depths if node not in handlers)[:1]
    stacked = base + active[: notes.nesting]
    size = sum(depth.bytes for depth in stacked) - sum(depth.exception_frame for depth in base)
    limit = _least(notes.nested_budget, budget)
    is_bounded = all(depth.bounded for depth in depths.values())
    return NestedDepth([d.name for d in stacked], size, is_bounded, limit)


def _warn_of_entry_points(graph: Graph, roots: Iterable[int]) -> None:
    others = [graph.names[n] for n in sorted(set(graph.entry_points.tolist()) - set(roots))]
    if others and graph.file.kind != "shared object":  # There, any pointer is a gap anyway.
        warn(
            f"{graph.file.name}: the address of {_first_of(others)} is taken, "
            "but no call has its type; it is held to be an entry point, such as a thread's, and "
            "is counted only as a root"
        )
