"""llvm-profgen's unsymbolized profile: ranges and then branches, each after their number.

With call stacks, each stack has its own, indented under its calls: `[0x1a4 @ 0x2c0]`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np

from postlink.core.arrays import LARGEST_U64, Array
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.user_input import iter_typed_lines
from postlink.recordings.counts import OUTSIDE, ByStack, Counts, StackCounts, summed

#: llvm-profgen's address for the source of a branch that comes from outside the program.
_EXTERNAL = 1
_ADDRESS = "(?:0[xX])?([0-9a-fA-F]{1,16})"
_STACK = re.compile(f"\\[((?:{_ADDRESS}(?: @ {_ADDRESS})*)?)\\]")

_Lines = Iterator[tuple[int, str]]


def write(counts: Counts, stream: BinaryIO, base: int) -> None:
    """Addresses are written as offsets from `base`."""
    stream.write(_text(counts.ranges, counts.branches, base, "").encode())


def write_by_stack(counts: StackCounts, stream: BinaryIO, base: int) -> None:
    """Both kinds of row must be in the order of their stacks."""
    labels = [
        " @ ".join(hex(call - base & LARGEST_U64) for call in stack) for stack in counts.stacks
    ]
    for number, label in sorted(enumerate(labels), key=lambda pair: pair[1]):
        ranges, branches = (
            [column[slice(*rows.stack.searchsorted([number, number + 1]))] for column in rows[1:]]
            for rows in (counts.ranges, counts.branches)
        )
        stream.write(f"[{label}]\n{_text(ranges, branches, base, '  ')}".encode())


def _text(ranges: Sequence[Array], branches: Sequence[Array], base: int, indent: str) -> str:
    source, *rest = branches
    branches = summed(np.where(source == OUTSIDE, np.uint64(_EXTERNAL), source), *rest)
    lines = []
    for columns, separator in ((ranges, "-"), (branches, "->")):
        lines.append(f"{indent}{len(columns[0])}\n")
        for first, second, count in np.column_stack(columns).tolist():
            start, end = first - base & LARGEST_U64, second - base & LARGEST_U64
            lines.append(f"{indent}{start:x}{separator}{end:x}:{count}\n")
    return "".join(lines)


def read(paths: Iterable[str], base: int) -> tuple[Counts, StackCounts | None]:
    """The sum of profiles whose addresses count from `base`; and by stack, if any has stacks."""
    stacks: dict[tuple[int, ...], int] = {}
    ranges: Counter[tuple[int, int, int]] = Counter()
    branches: Counter[tuple[int, int, int]] = Counter()
    has_stacks = False
    for path in paths:
        lines = iter_typed_lines(path)
        for stack, rest in _iter_parts(lines, base, path):
            has_stacks |= stack is not None
            number = stacks.setdefault(stack or (), len(stacks))
            for pair, count in _read_pairs(rest, "-", base, path).items():
                ranges[number, *pair] += count
            for (source, target), count in _read_pairs(rest, "->", base, path).items():
                branches[number, OUTSIDE if source == _EXTERNAL else source, target] += count
    by_stack = StackCounts(list(stacks), _columns(ranges), _columns(branches))
    return by_stack.without_stacks(), by_stack if has_stacks else None


def _iter_parts(
    lines: _Lines, base: int, path: str
) -> Iterator[tuple[tuple[int, ...] | None, _Lines]]:
    """Each stack, or None for a profile without any, and the lines that begin with its counts."""
    first = next(lines, (0, ""))
    has_stacks = first[1].startswith("[")
    if not has_stacks:
        yield None, chain([first], lines)
    for number, line in chain([first] * has_stacks, lines):
        if not (has_stacks and line.startswith("[")):
            raise CorruptError("more lines than the profile announces", path, f"line {number}")
        if not (match := _STACK.fullmatch(line)):
            cause = "context-sensitive counts are read only by address, as for pseudo probes"
            raise UnsupportedError(f"{cause}; give the recording", path, f"line {number}")
        calls = filter(None, match[1].split(" @ "))
        yield tuple(int(call, 16) + base & LARGEST_U64 for call in calls), lines


def _columns(counts: Counter[tuple[int, int, int]]) -> ByStack:
    """A count is capped so that sums of counts cannot wrap, and yet are seen to be too large."""
    rows = [(*key, min(count, LARGEST_U64 // len(counts))) for key, count in sorted(counts.items())]
    stack, *rest = np.array(rows, np.uint64).reshape(-1, 4).T.copy()
    return ByStack(stack.astype(np.intp), *rest)


def _read_pairs(lines: _Lines, separator: str, base: int, path: str) -> Counter[tuple[int, int]]:
    def fields(pattern: str, expected: str) -> tuple[str, ...]:
        number, line = next(lines, (0, ""))
        if match := re.fullmatch(pattern, line):
            return match.groups()
        if not number:
            raise CorruptError(f"truncated: it ends where {expected} should be", path)
        raise CorruptError(f"expected {expected}, not {line[:40]!r}", path, f"line {number}")

    pairs: Counter[tuple[int, int]] = Counter()
    pattern = f"{_ADDRESS}{separator}{_ADDRESS}:([0-9]{{1,20}})"
    for _ in range(int(fields("([0-9]{1,20})", "the number of lines that follow")[0])):
        first, second, count = fields(pattern, f"ADDRESS{separator}ADDRESS:COUNT")
        start, end = int(first, 16) + base & LARGEST_U64, int(second, 16) + base & LARGEST_U64
        pairs[start, end] += int(count)
    return pairs
