"""Counts of executed ranges and taken branches: a profile before it is symbolized."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.typed import iter_typed_lines
from postlink.profiles.lines.program import Program
from postlink.profiles.sampled_code import SampledCode, share
from postlink.recordings.samples import SampleCounts

#: The source of a branch that comes from outside the program. The value is llvm-profgen's.
EXTERNAL = 1

#: llvm-profgen lets a range pass a jump through a pointer, and the text must be the same as its.
_ENDS_A_RANGE = (Flow.CALL, Flow.INDIRECT_CALL, Flow.JUMP, Flow.RETURN)
_ADDRESS = "(?:0[xX])?([0-9a-fA-F]{1,16})"


class Pairs(NamedTuple):
    """Inclusive ranges, or branches, in ascending order."""

    first: Addresses
    second: Addresses
    counts: Array

    @staticmethod
    def of(counts: Counter[tuple[int, int]]) -> "Pairs":
        rows = [(*pair, min(count, 2**64 - 1)) for pair, count in sorted(counts.items())]
        return Pairs(*np.array(rows, np.uint64).reshape(-1, 3).T.copy())

    def as_counter(self) -> Counter[tuple[int, int]]:
        counter: Counter[tuple[int, int]] = Counter()
        for first, second, count in zip(*(column.tolist() for column in self), strict=True):
            counter[first, second] += count
        return counter


class AddressCounts(NamedTuple):
    ranges: Pairs
    branches: Pairs
    inferred: bool = False


def from_branch_records(program: Program, samples: SampleCounts) -> AddressCounts:
    """Keep the ranges and branches that the program's instructions allow."""
    ranges, branches = Pairs(*samples.ranges), Pairs(*samples.branches)
    code = _code_of(program, ranges, branches)
    code.check_branches_fit(*branches)

    possible = code.falls_through(*ranges[:2], code.instructions.having(*_ENDS_A_RANGE))
    # A call through the PLT leaves a range inside it, which is not the recording's fault.
    ours = code.rows_at(ranges.second) >= 0
    code.report_dropped_ranges(share(ranges.counts[ours], ~possible[ours]))

    sources = np.where(code.rows_at(branches.first) >= 0, branches.first, EXTERNAL)
    inward = code.rows_at(branches.second) >= 0
    kept = Pairs(sources[inward], branches.second[inward], branches.counts[inward])
    return AddressCounts(Pairs(*(c[possible] for c in ranges)), Pairs.of(kept.as_counter()))


def from_text(program: Program, paths: Iterable[str], base: int) -> AddressCounts:
    """The sum of unsymbolized profiles, whose addresses count from `base`."""
    ranges: Counter[tuple[int, int]] = Counter()
    branches: Counter[tuple[int, int]] = Counter()
    for path in paths:
        lines = iter_typed_lines(path)
        ranges.update(_read_pairs(lines, "-", base, path))
        branches.update(_read_pairs(lines, "->", base, path))
        for number, _ in lines:
            raise CorruptError("more lines than the profile announces", path, f"line {number}")
    counts = AddressCounts(Pairs.of(ranges), Pairs.of(branches))
    code = _code_of(program, counts.ranges, counts.branches)
    code.check_branches_fit(*counts.branches)
    return counts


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
        pairs[(int(first, 16) + base) % 2**64, (int(second, 16) + base) % 2**64] += int(count)
    return pairs


def _code_of(program: Program, ranges: Pairs, branches: Pairs) -> SampledCode:
    firsts = np.concatenate([ranges.first, branches.first, branches.second])
    lasts = np.concatenate([ranges.second, branches.first, branches.second])
    return SampledCode(program.file, firsts, lasts)
