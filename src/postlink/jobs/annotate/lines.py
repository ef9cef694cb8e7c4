"""A function's instructions, gathered into a tree of source lines and inlined calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Indices
from postlink.core.table import Column, Kind, Table
from postlink.jobs.annotate.sources import Sources
from postlink.profiles.call_stacks import SourceFrame

#: A longer run of lines without code is more likely another function than a comment.
_LONGEST_GAP = 12


@dataclass
class _Line:
    #: With those of the calls that were inlined here.
    samples: int = 0
    executions: int = 0
    has_code: bool = False
    #: Whether any instruction ran, of its own or of a call that was inlined here.
    ran: bool = False
    row: int = -1
    #: For each function that was inlined here, its lines.
    calls: dict[str | None, dict[SourceFrame, "_Line"]] = field(default_factory=dict)


class _Row(NamedTuple):
    depth: int
    frame: SourceFrame
    counts: _Line


def line_table(
    instructions: Table, chains: Sequence[tuple[SourceFrame, ...]], sources: Sources | None
) -> tuple[Table, Indices]:
    """The table, and each instruction's row in it or -1.

    A line ran as often as its most frequent instruction. Of an inlined call only the first
    instruction counts for that, since the rest may be a loop. If that leaves a line that
    ran with no executions, they are missing and not 0.
    """
    root = _Line()
    owners: list[_Line | None] = []
    runs = instructions.column("executions")
    counts = zip(chains, instructions["samples"].tolist(), runs.values.tolist(), strict=True)
    for chain, samples, executions in counts:
        line = root
        for depth, frame in enumerate(reversed(chain)):
            name = frame.function if depth else None
            if name not in line.calls:
                line.executions = max(line.executions, executions)
            line = line.calls.setdefault(name, {}).setdefault(frame, _Line(has_code=True))
            line.samples += samples
            line.ran |= bool(samples or executions)
        line.executions = max(line.executions, executions)
        owners.append(line if chain else None)

    rows = list(_iter_rows(_with_lines_between(root.calls.get(None, {}), sources)))
    for number, row in enumerate(rows):
        row.counts.row = number
    has_code = np.array([row.counts.has_code for row in rows], bool)
    samples, executions = (
        np.array([getattr(row.counts, name) for row in rows], np.uint64)
        for name in ("samples", "executions")
    )
    is_counted = has_code & (np.array([row.counts.ran for row in rows], bool) == (executions > 0))
    texts = (sources.text(row.frame.file, row.frame.line) if sources else None for row in rows)
    table = {
        "depth": Column.of_numbers(row.depth for row in rows),
        "inlined": Column.of_strings(
            (r.frame.function if r.depth else None for r in rows), Kind.SYMBOL
        ),
        "file": Column.of_strings(row.frame.file for row in rows),
        "line": Column.of_numbers(row.frame.line for row in rows),
        "samples": Column(samples, present=has_code),
        "executions": Column(executions, present=is_counted & runs.has_value().any()),
        "source": Column.of_strings(texts),
    }
    return Table(table), np.array([owner.row if owner else -1 for owner in owners], np.intp)


def _with_lines_between(
    lines: dict[SourceFrame, _Line], sources: Sources | None
) -> dict[SourceFrame, _Line]:
    """Adds the declaration and the lines that have no code, so that the function can be read."""
    known = {(frame.file, frame.line) for frame in lines}
    whole = dict(lines)
    for frame in lines:
        if sources is None or frame.line is None:
            continue
        first = max(frame.line - _LONGEST_GAP, frame.first_line or 1)
        for number in range(first, frame.line):
            if (frame.file, number) not in known and sources.text(frame.file, number) is not None:
                known.add((frame.file, number))
                whole[frame._replace(line=number)] = _Line()
    return whole


def _iter_rows(lines: dict[SourceFrame, _Line]) -> Iterator[_Row]:
    def in_order(body: dict[SourceFrame, _Line], depth: int) -> list[_Row]:
        # The function's own file is that of its first instruction. Code with no line goes last.
        home = next(iter(body)).file if body else None
        frames = sorted(body, key=lambda f: (not f.line, f.file != home, f.file or "", f.line or 0))
        return [_Row(depth, frame, body[frame]) for frame in frames]

    waiting = in_order(lines, 0)[::-1]
    while waiting:
        yield (row := waiting.pop())
        for body in reversed(row.counts.calls.values()):
            waiting += in_order(body, row.depth + 1)[::-1]
