"""The worst-case stack depth of each root."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from postlink.arch import find_architecture
from postlink.arch.interrupts import Interrupts
from postlink.core.errors import AbsentError, PostlinkWarning, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.names import readable
from postlink.core.typed import Paths
from postlink.jobs.stack.claims import Claims
from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.frames import read_frames
from postlink.jobs.stack.model import Model
from postlink.jobs.stack.nesting import nesting_gaps
from postlink.jobs.stack.results import Gap, NestedDepth, RootDepth, StackDepths, keeps_budget
from postlink.jobs.stack.stack_usage import read_stack_usage
from postlink.jobs.stack.tasks import task_depth
from postlink.program.annotations.apply import annotate
from postlink.program.annotations.file import read_annotations
from postlink.program.annotations.model import Annotations, Task, around_tasks
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import connect, find_calls
from postlink.program.calls.graph import DIRECT, Graph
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

    The default roots are the entry point, `main`, the interrupt handlers, the tasks, and the
    functions that `annotations`, a TOML file, gives a budget. `stack_usage` names `.su` files or
    their folders.
    """
    image = image_of(binary)
    files = read_annotations(annotations)
    usage = read_stack_usage(stack_usage, image.file)
    calls = find_calls(image, usage[0])
    names = [roots] if isinstance(roots, str) else list(roots)

    def depths_if(policy: TypeIds) -> StackDepths:
        graph, notes = annotate(connect(calls, policy), files)
        return analyze(Model(graph, read_frames(image, graph, usage), notes), notes, names, budget)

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


def analyze(model: Model, notes: Annotations, names: list[str], budget: int | None) -> StackDepths:
    graph, finder = model.graph, Finder(model.graph)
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
    entries = {task.entry for task in notes.tasks}
    claims = Claims(
        graph, notes, {*chosen, *handlers, *entries, *notes.budgets, *finder.default_roots()}
    )
    explainer = Explainer(model, claims.stale_calls())
    on_entry, context = _exception_frames(graph, notes)
    reentered = nesting_gaps(model, notes, handlers)

    def depth_of(node: int) -> RootDepth:
        size, path, gaps = explainer.explain(node)
        gaps = gaps + reentered.get(node, [])
        extra = on_entry if node in handlers else on_entry + context
        name, limit = chosen.get(node, graph.names[node]), _least(notes.budgets.get(node), budget)
        return RootDepth(name, size + extra, not gaps, path, gaps, extra, limit)

    depths = {node: depth_of(node) for node in chosen if node in handlers or node not in entries}
    shares_stacks = bool((interrupts := _interrupts(graph)) and interrupts.runs_on_task_stacks)
    tasks = [task for task in notes.tasks if task.entry in chosen]
    if not context and interrupts and not (shares_stacks and handlers):
        _warn_of_no_context(graph, tasks)
    task_depths = [
        task_depth(
            explainer, task, chosen[task.entry], on_entry, context, _limit(task, notes, budget)
        )
        for task in tasks
    ]
    for node in vectors:  # Once it runs, the program is at an end.
        if graph.survey and graph.survey.never_returns(node):
            vectors[node] = 1
    if shares_stacks and handlers:
        above = {node: depths.get(node) or depth_of(node) for node in sorted(handlers)}
        size = _nest(above, handlers, vectors, notes, None).bytes
        gaps = [gap for depth in above.values() for gap in depth.gaps]
        depths |= {n: _with_room(d, size, gaps) for n, d in depths.items() if n not in handlers}
        task_depths = [_with_room(depth, size, gaps) for depth in task_depths]
    has_all = bool(handlers) and handlers <= chosen.keys()
    if notes.nested_budget is not None and not has_all:
        cause = "this budget needs interrupt handlers, and all of them among the roots"
        raise UsageError(cause, *notes.places["interrupts.budget", -1])
    unreached = []
    if not names and (has_all or budget is not None):
        unreached = claims.unreached(model, {*chosen, *around_tasks(tasks)})
    else:
        _warn_of_entry_points(graph, {*chosen, *notes.dismissed, *notes.claimed})
    # Zephyr's main is a part of a task.
    in_tasks = graph.edges[np.isin(graph.edges["caller"], list(entries))]
    in_tasks = in_tasks["callee"][in_tasks["source"] & DIRECT > 0]
    elsewhere = finder.by_linkage_name("main").keys() & in_tasks.tolist()
    on_main_stack = {node: depth for node, depth in depths.items() if node not in elsewhere}
    nested = _nest(on_main_stack, handlers, vectors, notes, budget) if has_all else None
    if nested and unreached:
        nested = replace(nested, bounded=False)
    roots = [*depths.values(), *task_depths]
    return StackDepths(roots, nested, unreached, None if names else budget, notes.presets)


def _with_room(depth: RootDepth, size: int, gaps: list[Gap]) -> RootDepth:
    """With the handlers that run on its stack."""
    gaps, extra = list(dict.fromkeys(depth.gaps + gaps)), depth.exception_frame + size
    return replace(
        depth, bytes=depth.bytes + size, bounded=not gaps, gaps=gaps, exception_frame=extra
    )


def _limit(task: Task, notes: Annotations, budget: int | None) -> int | None:
    """A stack's size gates only a build that asks for a gate, and a stated budget replaces it."""
    stated = _least(task.budget, notes.budgets.get(task.entry))
    if stated is None and (task.is_annotated or budget is not None):
        stated = task.allotted
    return _least(stated, budget)


def _choose_roots(
    graph: Graph, finder: Finder, notes: Annotations, names: Iterable[str]
) -> dict[int, str]:
    chosen = {node: found for name in names for node, found in finder.find(name).items()}
    if not chosen:
        chosen = finder.default_roots()
        for level in notes.levels:
            chosen = chosen | level | chosen
        chosen |= {node: graph.names[node] for node in _own_roots(notes) if node not in chosen}
    if not chosen:
        raise AbsentError("it has no entry point and no main; name a root", graph.file.name)
    return chosen


def _own_roots(notes: Annotations) -> list[int]:
    return [*notes.budgets, *(task.entry for task in notes.tasks)]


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
    gated = [*notes.budgets, *(task.entry for task in notes.tasks if task.budget is not None)]
    if others := [graph.names[node] for node in gated if node not in chosen]:
        warn(f"{notes.file}: {_first_of(others)} has a budget, but is not among the roots")
    is_gated = budget is not None or not chosen.keys().isdisjoint(gated)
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
    """What entering a handler pushes, and what a scheduler may save below that."""
    stated, interrupts = notes.exception_frame, _interrupts(graph)
    if not (graph.survey and interrupts and (notes.tasks or _has_interrupts(graph, notes))):
        return stated or 0, 0
    has_fp = graph.survey.catalog.uses_floating_point
    pushed = interrupts.exception_frame(has_fp)
    if stated is not None and stated < pushed - interrupts.padding:
        known = f"this program's exception frame takes {pushed} bytes"
        warn(f"{notes.warning_place('interrupts.frame')}: {known}, so {stated} is ignored")
    elif stated is not None:
        pushed = stated
    return pushed, interrupts.saved_context(has_fp)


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


def _warn_of_no_context(graph: Graph, tasks: list[Task]) -> None:
    if names := [task.name for task in tasks if task.context is None]:
        warn(
            f"{graph.file.name}: no context switch was recognized, so none is counted for the task "
            f"{_first_of(names)}; give it as context = BYTES in [tasks.NAME]"
        )


def _warn_of_entry_points(graph: Graph, roots: Iterable[int]) -> None:
    others = [graph.names[n] for n in sorted(set(graph.entry_points.tolist()) - set(roots))]
    if others and graph.file.kind != "shared object":  # There, any pointer is a gap anyway.
        warn(
            f"{graph.file.name}: the address of {_first_of(others)} is taken, "
            "but no call has its type; it is held to be an entry point, such as a thread's, and "
            "is counted only as a root"
        )
