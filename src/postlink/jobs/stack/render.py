"""Stack depths for people, and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import BinaryIO

from postlink.core.formats.json import write_json
from postlink.core.formats.tables import FORMATS, write_aligned
from postlink.core.formats.text import write_paragraphs
from postlink.core.names import display, printable, will_display
from postlink.core.table import Table
from postlink.jobs.stack.results import (
    POINTER,
    Gap,
    NestedDepth,
    RootDepth,
    StackDepths,
    keeps_budget,
)
from postlink.objfile.kernel_module import is_kernel_code
from postlink.program.binary import Binary, image_of

_MOST_GAPS_A_CAUSE = 10
_MOST_FRAMES = 60
_REMEDIES = {
    "recursion": "recursion = DEPTH",
    "alloca": "frame = BYTES",
    "unknown_frame": "frame = BYTES",
    "library_call": "frame = BYTES",
    "unknown_target": "calls = [NAMES]",
    "unlisted_target": "its name in the caller's calls or never_calls, or dismiss = true",
    "new_call_site": "calls = [NAMES] and sites = COUNT",
    "nesting": "its name in interrupts.levels, once for each time that it can be active",
    "unreached": "[tasks.NAME] for a task, interrupts.levels for a handler, or dismiss = true",
    "unknown_task": "[tasks.NAME] for each task that it creates",
    "unknown_stack_size": "allotted = BYTES in its [tasks.NAME]",
}


def write_stack_json(depths: StackDepths, stream: BinaryIO) -> None:
    write_json(depths, stream)


def write_frames_json(frames: Table, stream: BinaryIO) -> None:
    FORMATS["json"](frames, stream)


def write_frames_text(frames: Table, stream: BinaryIO) -> None:
    write_aligned(frames, stream, keep_order=True)


def write_stack_text(depths: StackDepths, stream: BinaryIO) -> None:
    will_display(frame.function for root in depths.roots for frame in root.path)
    blocks = [
        [f"{_title(root)}: {describe_depth(root)}", *_path(root), *_gaps(root.gaps)]
        for root in depths.roots
    ]
    if nested := depths.with_interrupts:
        counts = Counter(nested.roots).items()
        parts = (display(name) + (f" x {count}" if count > 1 else "") for name, count in counts)
        blocks.append([f"With interrupts: {describe_depth(nested)}", "  " + " + ".join(parts)])
    if depths.gaps:
        blocks.append([f"Whole program: {_whole_verdict(depths)}", *_gaps(depths.gaps)])
    if tasks := [root for root in depths.roots if root.task is not None]:
        blocks.append(list(_task_table(tasks)))
    if depths.presets:
        blocks.append([f"Presets: {', '.join(depths.presets)}"])
    write_paragraphs(blocks, stream)


def kernel_advice(binary: Binary, depths: StackDepths) -> str | None:
    causes = {gap.cause for root in depths.roots for gap in root.gaps}
    if "recursion" not in causes or "direct_only" in causes:
        return None
    if not is_kernel_code(image_of(binary).file):
        return None
    return (
        "in a kernel nearly all code can reach itself through pointers, so this depth says little; "
        "--frames N lists the largest frames, and --direct-only follows only direct calls"
    )


def broken_budgets(depths: StackDepths) -> list[str]:
    """A sentence for each budget that is exceeded or cannot be proved."""
    named: list[tuple[str, RootDepth | NestedDepth]] = [(_title(r), r) for r in depths.roots]
    if depths.with_interrupts:
        named.append(("with interrupts", depths.with_interrupts))
    broken = [
        f"{name}: {describe_depth(depth)}" for name, depth in named if not keeps_budget(depth)
    ]
    if depths.gaps and depths.budget is not None:
        broken.append(f"whole program: {_whole_verdict(depths)}")
    return broken


def _title(root: RootDepth) -> str:
    if root.task is None:
        return display(root.name)
    entry = "" if root.task == root.name else f" ({display(root.name)})"
    return f"Task {display(root.task)}{entry}"


def _task_table(tasks: list[RootDepth]) -> Iterator[str]:
    yield f"{'needed':>10}  {'allotted':>8}  {'spare':>7}  task"
    for task in tasks:
        needed = f"{task.bytes:,}" if task.bounded else "no bound"
        allotted, spare, remark = "?", "", ""
        if task.allotted is not None:
            allotted = f"{task.allotted:,}"
            if task.bounded:
                spare = f"{task.allotted - task.bytes:,}"
                remark = "  (may overflow)" * (task.bytes > task.allotted)
        yield f"{needed:>10}  {allotted:>8}  {spare:>7}  {display(task.task or '')}{remark}"


def _whole_verdict(depths: StackDepths) -> str:
    more = f" and {len(depths.gaps) - 1:,} more" if len(depths.gaps) > 1 else ""
    first = depths.gaps[0]
    cause = "no root accounts for" if first.cause == "unreached" else "a task is in doubt at"
    text = f"no bound ({cause} {display(first.function)}{more})"
    if depths.budget is None:
        return text
    return f"{text}; the budget of {depths.budget:,} is not proved"


def describe_depth(depth: RootDepth | NestedDepth) -> str:
    # Without a bound, the path found may be one that cannot be taken: it is no lower bound either.
    text = (
        f"at most {depth.bytes:,} bytes"
        if depth.bounded
        else f"no bound (deepest path found: {depth.bytes:,} bytes)"
    )
    if depth.budget is None:
        return text
    if depth.bounded and depth.bytes > depth.budget:
        return f"{text}; {depth.bytes - depth.budget:,} over the budget of {depth.budget:,}"
    return f"{text}; the budget of {depth.budget:,} {'holds' if depth.bounded else 'is not proved'}"


def _path(root: RootDepth) -> Iterator[str]:
    total, width = root.exception_frame, max(len(f"{root.bytes:,}"), 5)
    yield f"  {'bytes':>{width}}  {'total':>{width}}  {'via':8}  function"
    pushed = "exception frame" if root.task is None else "exception frame and context"
    if total:
        yield f"  {total:{width},}  {total:{width},}  {'':8}  ({pushed})"
    hidden = range(_MOST_FRAMES // 2, len(root.path) - _MOST_FRAMES // 2)
    for position, frame in enumerate(root.path):
        total += frame.bytes * frame.times
        if position not in hidden:
            times = f"  x {frame.times:,}" if frame.times > 1 else ""
            via = "" if frame.via == "root" else frame.via
            sizes = f"{frame.bytes:{width},}  {total:{width},}"
            yield f"  {sizes}  {via:8}  {display(frame.function)}{times}"
        elif position == hidden.start:
            yield f"  ... {len(hidden):,} more frames; --json has them all"


def _heading(gap: Gap) -> str:
    if gap.cause == "recursion" and POINTER in gap.detail:
        return f"cycle through a pointer (annotate with {_REMEDIES['unknown_target']})"
    remedy = f" (annotate with {_REMEDIES[gap.cause]})" if gap.cause in _REMEDIES else ""
    return gap.cause.replace("_", " ") + remedy


def _gaps(gaps: list[Gap]) -> Iterator[str]:
    by_cause = defaultdict(list)
    # Every list may lack the same function, and one annotation answers for them all.
    first = {gap.function: gap for gap in reversed(gaps) if gap.cause == "unlisted_target"}
    for gap in gaps:
        if gap.cause == "unlisted_target" and gap != first[gap.function]:
            continue
        by_cause[_heading(gap)].append(gap)
    for heading, group in by_cause.items():
        yield f"  Gap: {heading}"
        for gap in group[:_MOST_GAPS_A_CAUSE]:
            yield f"    {display(gap.function)}: {printable(gap.detail)}"
        if len(group) > _MOST_GAPS_A_CAUSE:
            yield f"    ... {len(group) - _MOST_GAPS_A_CAUSE:,} more; --json has them all"
