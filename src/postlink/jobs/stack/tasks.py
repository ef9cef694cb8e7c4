"""What a task needs: its deepest path, one exception frame and a saved context."""

from collections.abc import Iterator
from dataclasses import replace

from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.results import Gap, RootDepth
from postlink.program.annotations.model import Annotations, Task, least
from postlink.program.calls.graph import Graph


def task_budget(task: Task, notes: Annotations, budget: int | None) -> int | None:
    """A stack's size gates only a build that asks for a gate. No budget can then be larger."""
    stated = _stated_budget(task, notes)
    is_gated = task.is_annotated or least(stated, budget, notes.nested_budget) is not None
    return least(task.allotted if is_gated else None, stated, budget)


def _stated_budget(task: Task, notes: Annotations) -> int | None:
    return least(task.budget, notes.budgets.get(task.entry))


def task_gaps(graph: Graph, notes: Annotations) -> Iterator[Gap]:
    """What a gate of the whole program cannot know of a scheduler's tasks."""
    for creator in dict.fromkeys(notes.unanswered_creators):
        yield Gap("unknown_task", graph.names[creator], "it creates one whose entry is no constant")
    for task in notes.tasks if notes.has_scheduler else ():
        if task.allotted is None and _stated_budget(task, notes) is None:
            detail = f"the size of the stack of the task {task.name} is no constant"
            yield Gap("unknown_stack_size", graph.names[task.entry], detail)


def task_depth(
    explainer: Explainer, task: Task, name: str, frame: int, context: int, budget: int | None
) -> RootDepth:
    """`frame`: the exception frame. `context`: what is saved unless the task says otherwise."""
    starts = [task.entry]
    if task.wrapper is not None:
        starts += explainer.direct_callees(task.wrapper)
    if task.exit is not None and explainer.returns(task.entry):
        starts.append(task.exit)
    found = [explainer.explain(node) for node in starts]
    gaps = list(dict.fromkeys(gap for _, _, each in found for gap in each))
    size, path, _ = deepest = max(found, key=lambda each: each[0])
    if task.wrapper is not None:
        first, own_gaps = explainer.whole_frame(task.wrapper)
        via = "indirect" if deepest is found[0] else "call"
        size, path = first.bytes + size, [first, replace(path[0], via=via), *path[1:]]
        gaps += own_gaps
    extra = task.slack + frame + (context if task.context is None else task.context)
    return RootDepth(
        name, size + extra, not gaps, path, gaps, extra, budget, task.name, task.allotted
    )
