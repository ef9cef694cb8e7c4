"""The map from old to new addresses that `relocate` follows."""

import operator
import os
from collections.abc import Iterable

import numpy as np

from postlink.core.arrays import Addresses, Indices, pick
from postlink.core.errors import UsageError
from postlink.core.files import PathLike
from postlink.core.ranges import RangeIndex
from postlink.core.user_input import iter_typed_lines, parse_address


def read_moves(path: PathLike) -> list[tuple[int, int, int]]:
    """A file with a line for each range: its old start, old end and new start, in hex."""
    moves = []
    for number, line in iter_typed_lines(path):
        words = line.partition("#")[0].replace(",", " ").split()
        match list(map(parse_address, words)):
            case [int(start), int(end), int(new_start)]:
                moves.append((start, end, new_start))
            case _:
                cause = f"expected OLD_START OLD_END NEW_START in hex, not {line[:80]!r}"
                raise UsageError(cause, os.fspath(path), f"line {number}")
    return moves


class Moves:
    """Half-open ranges of code that move whole, in the order of their old addresses."""

    def __init__(self, moves: Iterable[tuple[int, int, int]]) -> None:
        rows = sorted(tuple(map(operator.index, move)) for move in moves)
        for start, end, new_start in rows:
            if not (0 <= start < end < 2**64 and 0 <= new_start < 2**64 - (end - start)):
                cause = "is no range; give its old start, old end and new start"
                raise UsageError(f"the move {start:#x} {end:#x} {new_start:#x} {cause}")
        self.old: Addresses
        self.new: Addresses
        self.old, ends, self.new = np.array(rows, np.uint64).reshape(-1, 3).T
        self.size: Addresses = ends - self.old
        for which, starts in (("old", self.old), ("new", self.new)):
            order = np.argsort(starts)
            overlaps = starts[order][1:] < (starts + self.size)[order][:-1]
            if overlaps.any():
                raise UsageError(
                    f"two {which} ranges overlap at {starts[order][1:][overlaps][0]:#x}"
                )
        self._sources = RangeIndex(self.old, self.size)
        self._destinations = RangeIndex(self.new, self.size)

    def leaving(self, addresses: Addresses) -> Indices:
        """The move whose old range holds each address, or -1."""
        return self._sources.find(addresses)

    def arriving(self, addresses: Addresses) -> Indices:
        """The move whose new range holds each address, or -1."""
        return self._destinations.find(addresses)

    def forward(self, addresses: Addresses) -> Addresses:
        return addresses + pick(self.new - self.old, self.leaving(addresses))

    def backward(self, addresses: Addresses) -> Addresses:
        return addresses - pick(self.new - self.old, self.arriving(addresses))
