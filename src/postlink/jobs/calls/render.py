"""Answers about calls as a tree, as JSON or for Graphviz."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from postlink.core.arrays import Indices, run_heads
from postlink.core.formats.dot import Attributes, write_dot
from postlink.core.formats.json import write_json
from postlink.core.formats.text import write_lines
from postlink.core.names import display, readable, will_display
from postlink.core.table import Table
from postlink.core.wording import counted

#: A name and an address, since local functions may share a name.
_Function: TypeAlias = tuple[str, int | None]

_DEEPEST_INDENT = 40
_LINES_A_BATCH = 1 << 12
#: A function of another file may have callers here.
_REMARKS = (
    "",
    "  (not in this file)",
    "  (shown elsewhere)",
    "  (not in this file)  (shown elsewhere)",
)
_MOST_CALLS_A_CYCLE = 20
_LINE_STYLES = {"call": "solid", "tail": "bold", "indirect": "dashed"}


def _ends(call: Any) -> tuple[_Function, _Function]:
    return (call.caller, call.caller_address), (call.callee, call.callee_address)


def _note(call: Any) -> str:
    return f"[{call.source}]" if call.kind == "call" else f"[{call.kind}, {call.source}]"


def write_tree(roots: Table, calls: Table, backward: bool, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"functions": roots, "calls": calls}, stream)
    elif style == "dot":
        _write_dot(roots, [calls], stream)
    else:
        write_lines(_tree(roots, calls, backward), stream)


def write_path(calls: Table, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"calls": calls}, stream)
    elif style == "dot":
        _write_dot(None, [calls], stream)
    else:
        will_display([*calls["caller"], *calls["callee"]])
        write_lines((display(call.caller) for call in calls.take(slice(1))), stream)
        write_lines((f"  -> {display(call.callee)}  {_note(call)}" for call in calls), stream)


def write_cycles(cycles: list[Table], style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"cycles": [{"calls": calls} for calls in cycles]}, stream)
    elif style == "dot":
        _write_dot(None, cycles, stream)
    else:
        write_lines(_cycles(cycles), stream)


def write_functions(functions: Table, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"functions": functions}, stream)
    elif style == "dot":
        _write_dot(functions, [], stream)
    else:
        labels = _labels(functions["function"].tolist(), functions["address"].tolist())
        rows = zip(labels, functions["address_taken"].tolist(), strict=True)
        write_lines((label + "  (address taken)" * is_taken for label, is_taken in rows), stream)


def _labels(names: list[str], addresses: list[int | None]) -> list[str]:
    """Of distinct functions. Static ones of one name are told apart by their addresses."""
    uses = Counter(names)
    will_display(uses)
    return [
        f"{display(name)} ({address:#x})" if uses[name] > 1 and address else display(name)
        for name, address in zip(names, addresses, strict=True)
    ]


def _tree(roots: Table, calls: Table, backward: bool) -> Iterator[str]:
    """`calls` are in breadth-first order. A function's own are shown where it is nearest a root.

    Each root and each call is a line. Both tables number functions as the graph does.
    """
    near, far = ("callee", "caller") if backward else ("caller", "callee")
    nodes = np.append(roots.column("function").values, calls.column(far).values)
    _, home, function = np.unique(nodes, return_index=True, return_inverse=True)
    homes = np.sort(home)
    firsts = calls.take(homes[len(roots) :] - len(roots))
    addresses = [*roots["address"].tolist(), *firsts[f"{far}_address"].tolist()]
    labels = _labels([*roots["function"].tolist(), *firsts[far].tolist()], addresses)
    label = np.searchsorted(homes, home)[function]

    # For each node, the run of lines below it.
    parents = calls.column(near).values
    heads = np.flatnonzero(run_heads(parents))
    begin, end = np.zeros((2, nodes.max(initial=0) + 1), np.int64)
    begin[parents[heads]] = heads + len(roots)
    end[parents[heads]] = np.append(heads, len(calls))[1:] + len(roots)
    is_parent, is_home = (end > begin)[nodes], home[function] == np.arange(len(nodes))

    _, example, note = np.unique(
        calls.column("source").values * len(_LINE_STYLES) + calls.column("kind").values,
        return_index=True,
        return_inverse=True,
    )
    notes = ["", *(f"  {_note(call)}" for call in calls.take(example))]
    endings = [text + remark for text in notes for remark in _REMARKS]
    ending = np.append(np.zeros(len(roots), int), note + 1) * len(_REMARKS)
    ending += np.array([a is None for a in addresses], bool)[label] + 2 * (is_parent & ~is_home)

    arrow = "<- " if backward else "-> "
    starts = ["", *("  " * level + arrow for level in range(1, _DEEPEST_INDENT + 1))]
    lines, levels = _in_preorder(len(roots), begin[nodes], end[nodes] * is_home)
    for first in range(0, len(lines), _LINES_A_BATCH):
        rows = slice(first, first + _LINES_A_BATCH)
        columns = (
            np.minimum(levels[rows], _DEEPEST_INDENT),
            label[lines[rows]],
            ending[lines[rows]],
        )
        parts = zip(*(column.tolist() for column in columns), strict=True)
        yield "\n".join([f"{starts[a]}{labels[b]}{endings[c]}" for a, b, c in parts])


def _in_preorder(roots: int, begin: Indices, end: Indices) -> tuple[Indices, Indices]:
    """The lines from top to bottom, and their levels. Below each are `begin` up to `end`."""
    firsts, lasts = begin.tolist(), end.tolist()
    lines, levels, trail = [], [], [iter(range(roots))]
    while trail:
        for line in trail[-1]:
            lines.append(line)
            levels.append(len(trail) - 1)
            if lasts[line]:
                trail.append(iter(range(firsts[line], lasts[line])))
                break
        else:
            trail.pop()
    return np.array(lines, np.int64), np.array(levels, np.int64)


def _cycles(cycles: list[Table]) -> Iterator[str]:
    for number, calls in enumerate(cycles, 1):
        count = len(set(calls["caller_address"].tolist()) - {None})
        yield f"Cycle {number}: {counted(count, 'function')}"
        for call in calls.take(slice(_MOST_CALLS_A_CYCLE)):
            yield f"  {display(call.caller)} -> {display(call.callee)}  {_note(call)}"
        if len(calls) > _MOST_CALLS_A_CYCLE:
            yield f"  ... {len(calls) - _MOST_CALLS_A_CYCLE:,} more calls; --json has them all"


def _write_dot(functions: Table | None, calls: list[Table], stream: BinaryIO) -> None:
    roots = (
        zip(functions["function"], functions["address"].tolist(), strict=True) if functions else ()
    )
    numbers = {function: n for n, function in enumerate(roots)}
    edges: list[tuple[int, int, Attributes]] = []
    for call in (call for table in calls for call in table):
        tail, head = (numbers.setdefault(end, len(numbers)) for end in _ends(call))
        edges.append((tail, head, {"style": _LINE_STYLES[call.kind], "label": call.source}))
    nodes = [
        (number, {"label": readable(name), "style": "dashed" if address is None else "solid"})
        for (name, address), number in numbers.items()
    ]
    write_dot(stream, "calls", nodes, edges, {"rankdir": "LR"})
