"""Finds the branches among instructions that fit a word, by masks over all of them at once."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import iter_runs
from postlink.arch.mapping_symbols import Encoding
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    at_every_byte,
    group_starts,
    run_heads,
    spread,
)
from postlink.objfile.base import ObjectFile

#: One instruction, or an array of them.
Bits = TypeVar("Bits", int, Array)


class Pattern(NamedTuple):
    mask: int
    value: int
    flow: Flow
    #: The distance from the program counter to the target, given the instruction words.
    distance: Callable[[Array], Array] | None = None


class InstructionSet(NamedTuple):
    encoding: Encoding
    #: The first match counts.
    patterns: list[Pattern]
    #: How far ahead of an instruction the program counter reads.
    ahead: int = 0


def bits(words: Bits, low: int, count: int) -> Bits:
    return (words >> low) & ((1 << count) - 1)


def sign_extend(values: Bits, width: int) -> Bits:
    return (values ^ (1 << width - 1)) - (1 << width - 1)


def offset(low: int, count: int, scale: int) -> Callable[[Array], Array]:
    """A `Pattern.distance` that is one signed field."""
    return lambda words: sign_extend(bits(words, low, count), count) * scale


def read_words(
    file: ObjectFile, starts: Addresses, sizes: Array, width: int
) -> tuple[Addresses, Array, Indices]:
    """The address and value of each `width` bytes of the ranges, and each range's first row.

    Code is little-endian even where data is not.
    """
    counts, pieces = np.zeros(len(starts), np.int64), [np.zeros(0, np.uint32)]
    for rows, section, begin, end in iter_runs(file, starts, sizes):
        content = file.content(section)
        counts[rows] = np.minimum(end - begin + width - 1, len(content) - begin) // width
        pieces.append(at_every_byte(content, f"<u{width}")[spread(begin, counts[rows], width)])
    addresses = spread(np.asarray(starts, np.uint64), counts, width)
    return addresses, np.concatenate(pieces), group_starts(counts)


def instruction_starts(opens: Mask, encoding: Array, first: Indices) -> Mask:
    """Which halfwords start an instruction, given those that could open one of 32 bits.

    The `first` of a range is a start, as is the first of an encoding, and whatever follows a
    halfword that cannot. From there on, along a run of halfwords that can, every second one is.
    """
    certain = run_heads(encoding)
    certain[first[first < len(opens)]] = True
    certain[1:] |= ~opens[:-1]
    rows = np.arange(len(opens))
    return np.array((rows - np.maximum.accumulate(np.where(certain, rows, 0))) % 2 == 0)


def classify(
    addresses: Addresses, words: Array, encoding: Array, sets: Iterable[InstructionSet]
) -> tuple[Array, Addresses]:
    """Each instruction's flow and direct target."""
    flows = np.where(encoding == Encoding.DATA, Flow.DATA, Flow.PLAIN).astype(np.uint8)
    targets = np.zeros(len(words), np.uint64)
    for wanted, patterns, ahead in sets:
        member = encoding == wanted
        if not member.any():
            continue
        for pattern in reversed(patterns):
            rows = np.flatnonzero((words & pattern.mask == pattern.value) & member)
            flows[rows], targets[rows] = pattern.flow, 0
            if pattern.distance:
                distance = pattern.distance(words[rows].astype(np.int64)) + ahead
                targets[rows] = addresses[rows] + distance.astype(np.uint64)
    return flows, targets
