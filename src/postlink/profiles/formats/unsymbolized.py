"""llvm-profgen's unsymbolized profile: ranges and then branches, each after their number."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from postlink.core.arrays import Array
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.typed import iter_typed_lines
from postlink.recordings.counts import OUTSIDE, Branches, Counts, Ranges, summed

#: llvm-profgen's address for the source of a branch that comes from outside the program.
_EXTERNAL = 1
_LARGEST = 2**64 - 1
_ADDRESS = "(?:0[xX])?([0-9a-fA-F]{1,16})"


def write(counts: Counts, stream: BinaryIO, base: int) -> None:
    """Addresses are written as offsets from `base`."""
    source, *rest = counts.branches
    branches = summed(np.where(source == OUTSIDE, np.uint64(_EXTERNAL), source), *rest)
    lines = []
    for columns, separator in ((counts.ranges, "-"), (branches, "->")):
        lines.append(f"{len(columns[0])}\n")
        lines += (
            f"{first - base & _LARGEST:x}{separator}{second - base & _LARGEST:x}:{count}\n"
            for first, second, count in np.column_stack(columns).tolist()
        )
    stream.write("".join(lines).encode())


def read(paths: Iterable[str], base: int) -> Counts:
    """The sum of profiles whose addresses count from `base`."""
    ranges: Counter[tuple[int, int]] = Counter()
    branches: Counter[tuple[int, int]] = Counter()
    for path in paths:
        lines = iter_typed_lines(path)
        ranges.update(_read_pairs(lines, "-", base, path))
        for (source, target), count in _read_pairs(lines, "->", base, path).items():
            branches[OUTSIDE if source == _EXTERNAL else source, target] += count
        for number, _ in lines:
            raise CorruptError("more lines than the profile announces", path, f"line {number}")
    return Counts(Ranges(*_columns(ranges)), Branches(*_columns(branches)))


def _columns(counts: Counter[tuple[int, int]]) -> Array:
    rows = [(*pair, min(count, _LARGEST)) for pair, count in sorted(counts.items())]
    return np.array(rows, np.uint64).reshape(-1, 3).T.copy()


def _read_pairs(
    lines: Iterator[tuple[int, str]], separator: str, base: int, path: str
) -> Counter[tuple[int, int]]:
    def fields(pattern: str, expected: str) -> tuple[str, ...]:
        number, line = next(lines, (0, ""))
        if match := re.fullmatch(pattern, line):
            return match.groups()
        if not number:
            raise CorruptError(f"truncated: it ends where {expected} should be", path)
        if line.startswith("["):
            cause = "context-sensitive profiles are not supported; make it with "
            raise UnsupportedError(f"{cause}--ignore-stack-samples", path, f"line {number}")
        raise CorruptError(f"expected {expected}, not {line[:40]!r}", path, f"line {number}")

    pairs: Counter[tuple[int, int]] = Counter()
    pattern = f"{_ADDRESS}{separator}{_ADDRESS}:([0-9]{{1,20}})"
    for _ in range(int(fields("([0-9]{1,20})", "the number of lines that follow")[0])):
        first, second, count = fields(pattern, f"ADDRESS{separator}ADDRESS:COUNT")
        pairs[(int(first, 16) + base) & _LARGEST, (int(second, 16) + base) & _LARGEST] += int(count)
    return pairs
