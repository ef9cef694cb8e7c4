"""Answers about calls as a tree, as JSON or for Graphviz."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, TypeAlias

from postlink.core.formats.dot import Attributes, write_dot
from postlink.core.formats.json import write_json
from postlink.core.names import display, readable, will_display
from postlink.core.table import Table
from postlink.core.wording import counted

#: A name and an address, since local functions may share a name.
_Function: TypeAlias = tuple[str, int | None]

_DEEPEST_INDENT = 40
_MOST_CALLS_A_CYCLE = 20
_LINE_STYLES = {"call": "solid", "tail": "bold", "indirect": "dashed"}


def _rows(table: Table) -> list[dict[str, Any]]:
    return [row._asdict() for row in table]


def _ends(call: Any) -> tuple[_Function, _Function]:
    return (call.caller, call.caller_address), (call.callee, call.callee_address)


def _note(call: Any) -> str:
    return f"[{call.source}]" if call.kind == "call" else f"[{call.kind}, {call.source}]"


def _write(lines: Iterable[str], stream: BinaryIO) -> None:
    stream.writelines(f"{line}\n".encode() for line in lines)


def write_tree(roots: Table, calls: Table, backward: bool, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"functions": _rows(roots), "calls": _rows(calls)}, stream)
    elif style == "dot":
        _write_dot(roots, [calls], stream)
    else:
        _write(_tree(roots, calls, backward), stream)


def write_path(calls: Table, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"calls": _rows(calls)}, stream)
    elif style == "dot":
        _write_dot(None, [calls], stream)
    else:
        will_display([*calls["caller"], *calls["callee"]])
        _write((display(call.caller) for call in calls.take(slice(1))), stream)
        _write((f"  -> {display(call.callee)}  {_note(call)}" for call in calls), stream)


def write_cycles(cycles: list[Table], style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"cycles": [{"calls": _rows(calls)} for calls in cycles]}, stream)
    elif style == "dot":
        _write_dot(None, cycles, stream)
    else:
        _write(_cycles(cycles), stream)


def write_functions(functions: Table, style: str, stream: BinaryIO) -> None:
    if style == "json":
        write_json({"functions": _rows(functions)}, stream)
    elif style == "dot":
        _write_dot(functions, [], stream)
    else:
        labels = _labels((row.function, row.address) for row in functions)
        rows = (
            labels[f.function, f.address] + "  (address taken)" * f.address_taken for f in functions
        )
        _write(rows, stream)


def _labels(functions: Iterable[_Function]) -> dict[_Function, str]:
    """Static functions of one name are told apart by their addresses."""
    distinct = list(dict.fromkeys(functions))
    uses = Counter(name for name, _ in distinct)
    will_display(uses)
    return {
        (name, address): display(name) + (f" ({address:#x})" if uses[name] > 1 and address else "")
        for name, address in distinct
    }


def _tree(roots: Table, calls: Table, backward: bool) -> Iterator[str]:
    """`calls` are in breadth-first order. A function's own are shown where it is nearest a root."""
    below, home = defaultdict(list), dict.fromkeys((row.function, row.address) for row in roots)
    pending: list[tuple[_Function, Any, int]] = [(root, None, 0) for root in reversed(home)]
    for call in calls:
        near, far = _ends(call)[:: -1 if backward else 1]
        below[near].append((far, call))
        home.setdefault(far, call)
    labels = _labels(home)
    while pending:
        function, call, level = pending.pop()
        is_home = home[function] is call
        notes = [] if call is None else [_note(call)]
        notes += ["(not in this file)"] * (function[1] is None)
        notes += ["(shown elsewhere)"] * (not is_home and function in below)
        arrow = "" if call is None else "<- " if backward else "-> "
        yield "  ".join(["  " * min(level, _DEEPEST_INDENT) + arrow + labels[function], *notes])
        if is_home:
            pending.extend((far, c, level + 1) for far, c in reversed(below.get(function, [])))


def _cycles(cycles: list[Table]) -> Iterator[str]:
    for number, calls in enumerate(cycles, 1):
        count = len(set(calls["caller_address"].tolist()) - {None})
        yield f"Cycle {number}: {counted(count, 'function')}"
        for call in calls.take(slice(_MOST_CALLS_A_CYCLE)):
            yield f"  {display(call.caller)} -> {display(call.callee)}  {_note(call)}"
        if len(calls) > _MOST_CALLS_A_CYCLE:
            yield f"  ... {len(calls) - _MOST_CALLS_A_CYCLE:,} more calls; --json has them all"


def _write_dot(functions: Table | None, calls: list[Table], stream: BinaryIO) -> None:
    numbers = {(row.function, row.address): n for n, row in enumerate(functions or ())}
    edges: list[tuple[int, int, Attributes]] = []
    for call in (call for table in calls for call in table):
        tail, head = (numbers.setdefault(end, len(numbers)) for end in _ends(call))
        edges.append((tail, head, {"style": _LINE_STYLES[call.kind], "label": call.source}))
    nodes = [
        (number, {"label": readable(name), "style": "dashed" if address is None else "solid"})
        for (name, address), number in numbers.items()
    ]
    write_dot(stream, "calls", nodes, edges, {"rankdir": "LR"})
