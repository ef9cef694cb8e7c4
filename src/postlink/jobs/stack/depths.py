"""The worst-case stack depth of each root."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

from postlink.core.errors import AbsentError, PostlinkWarning, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.names import mention
from postlink.core.user_input import Paths, as_list
from postlink.jobs.stack.claims import Claims
from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.frames import read_frames
from postlink.jobs.stack.model import WeightedGraph
from postlink.jobs.stack.nesting import Handlers, has_interrupts, interrupts_of, nesting_gaps
from postlink.jobs.stack.results import Gap, RootDepth, StackDepths, keeps_budget
from postlink.jobs.stack.stack_usage import read_stack_usage
from postlink.jobs.stack.tasks import task_budget, task_depth, task_gaps
from postlink.program.annotations.apply import apply_annotations, check_early
from postlink.program.annotations.file import read_annotations
from postlink.program.annotations.model import Annotations, Task, around_tasks, least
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
    direct_only: bool = False,
) -> StackDepths:
    """The deepest path from each root, and whether nothing can be deeper.

    The default roots are the entry point, `main`, the interrupt handlers, the tasks, and the
    functions that `annotations`, a TOML file, gives a budget. `stack_usage` names `.su` files or
    their folders. With `direct_only`, calls through pointers are left out, and nothing is bounded.
    """
    if budget is not None and not isinstance(budget, Integral):
        raise UsageError(f"the budget must be a number of bytes, not {budget!r}")
    image = image_of(binary)
    files = read_annotations(annotations)
    usage = read_stack_usage(stack_usage, image.file)
    names = as_list(roots)
    check_early(image.file, files, names)
    calls = find_calls(image, usage[0])

    def depths_if(policy: TypeIds) -> StackDepths:
        graph, notes = apply_annotations(connect(calls, policy), files)
        model = WeightedGraph(graph, read_frames(image, graph, usage), notes, direct_only)
        return analyze(model, notes, names, budget)

    if direct_only:
        return depths_if("ignore")
    depths = depths_if(type_ids)
    has_types = len(calls.types.caller) or (type_ids != "ignore" and calls.narrowed())
    if type_ids != "ignore" and has_types and (held := _budgets_held(depths)):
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
    return mention(names[0]) + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")


def analyze(
    model: WeightedGraph,
    notes: Annotations,
    names: list[str],
    budget: int | None,
    *,
    as_gate: bool = False,
) -> StackDepths:
    """`names`: the roots, or none for the whole program.

    `as_gate` asks for the gaps that a budget would bring out, where none is given.
    """
    is_gate = as_gate or budget is not None
    graph, finder = model.graph, Finder(model.graph)
    chosen = _choose_roots(graph, finder, notes, names)
    if names:
        _warn_of_unchecked_budgets(graph, notes, chosen, budget)
    else:
        chosen |= {node: graph.names[node] for node in graph.rom_handlers}
        _check_handlers_are_known(graph, notes, budget)
    handlers, tasks = Handlers(graph, notes), [t for t in notes.tasks if t.entry in chosen]
    known_roots = {*chosen, *handlers.nodes, *_own_roots(notes), *finder.default_roots()}
    claims = Claims(graph, notes, known_roots)
    explainer = Explainer(model, claims.stale_calls())
    depths, task_depths = _root_depths(model, explainer, handlers, notes, chosen, budget)

    has_all = bool(handlers.nodes) and handlers.nodes <= chosen.keys()
    if notes.nested_budget is not None and not has_all:
        cause = "this budget needs interrupt handlers, and all of them among the roots"
        raise UsageError(cause, *notes.places["interrupts.budget", -1])
    unreached = []
    if not names and (has_all or is_gate):
        unreached = claims.unreached(model, {*chosen, *around_tasks(tasks)})
    else:
        _warn_of_entry_points(graph, {*chosen, *notes.dismissed, *notes.claimed})
    if not names and (is_gate or notes.nested_budget is not None):
        unreached += task_gaps(graph, notes)
    # Zephyr's main is a part of a task.
    in_tasks = {node for task in notes.tasks for node in explainer.direct_callees(task.entry)}
    elsewhere = in_tasks.intersection(finder.by_linkage_name("main"))
    on_main_stack = {node: depth for node, depth in depths.items() if node not in elsewhere}
    nested = handlers.nest(on_main_stack, budget) if has_all else None
    if nested and unreached:
        nested = replace(nested, bounded=False)
    roots = [*depths.values(), *task_depths]
    return StackDepths(roots, nested, unreached, None if names else budget, notes.presets)


def _root_depths(
    model: WeightedGraph,
    explainer: Explainer,
    handlers: Handlers,
    notes: Annotations,
    chosen: dict[int, str],
    budget: int | None,
) -> tuple[dict[int, RootDepth], list[RootDepth]]:
    """Those of the chosen roots that are no task, by node; and those of the tasks."""
    graph, (frame, context) = model.graph, handlers.exception_frames()
    reentered = nesting_gaps(model, notes, handlers.nodes)

    def depth_of(node: int) -> RootDepth:
        size, path, gaps = explainer.explain(node)
        gaps = gaps + reentered.get(node, [])
        extra = frame if node in handlers.nodes else frame + context
        name, limit = chosen.get(node, graph.names[node]), least(notes.budgets.get(node), budget)
        return RootDepth(name, size + extra, not gaps, path, gaps, extra, limit)

    tasks = [task for task in notes.tasks if task.entry in chosen]
    only_tasks = {task.entry for task in tasks} - handlers.nodes
    depths = {node: depth_of(node) for node in chosen if node not in only_tasks}
    of_tasks = [
        task_depth(explainer, t, chosen[t.entry], frame, context, task_budget(t, notes, budget))
        for t in tasks
    ]
    if handlers.run_on_task_stacks:
        above = {node: depths.get(node) or depth_of(node) for node in sorted(handlers.nodes)}
        size, gaps = handlers.nest(above).bytes, [g for each in above.values() for g in each.gaps]
        depths |= {n: _with_room(d, size, gaps) for n, d in depths.items() if n not in above}
        of_tasks = [_with_room(depth, size, gaps) for depth in of_tasks]
    elif not context and interrupts_of(graph):
        _warn_of_no_context(graph, tasks)
    return depths, of_tasks


def _with_room(depth: RootDepth, size: int, gaps: list[Gap]) -> RootDepth:
    """With the handlers that run on its stack."""
    gaps, extra = list(dict.fromkeys(depth.gaps + gaps)), depth.exception_frame + size
    return replace(
        depth, bytes=depth.bytes + size, bounded=not gaps, gaps=gaps, exception_frame=extra
    )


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
    if len(graph.vectors.handlers) or notes.levels or not interrupts_of(graph):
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
    if is_gated and interrupts_of(graph) and not has_interrupts(graph, notes):
        warn(
            f"{graph.file.name}: no vector table was found, so no exception frame is counted; "
            "give it as interrupts.frame in the annotations"
        )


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
