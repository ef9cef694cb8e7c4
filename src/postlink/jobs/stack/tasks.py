"""What a task needs: its deepest path, one exception frame and a saved context."""

from dataclasses import replace

from postlink.jobs.stack.explain import Explainer
from postlink.jobs.stack.results import RootDepth
from postlink.program.annotations.model import Annotations, Task, least


def task_budget(task: Task, notes: Annotations, budget: int | None) -> int | None:
    """A stack's size gates only a build that asks for a gate, and a stated budget replaces it."""
    stated = least(task.budget, notes.budgets.get(task.entry))
    is_gated = task.is_annotated or least(budget, notes.nested_budget) is not None
    return least(task.allotted if stated is None and is_gated else stated, budget)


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
