"""Tells a symbol that was renamed from one that went and another that came."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from postlink.core.names import readable
from postlink.objfile.base import ObjectFile, Section
from postlink.program.lookup_names import bare_name

#: Code that moved differs in the bytes that hold addresses.
_ALIKE_IN_PLACE, _ALIKE_ELSEWHERE = 0.7, 0.85
#: Fewer bytes than this are alike by chance.
_TELLING_SIZE = 16
#: Candidates are compared in pairs, so a larger group of one size is not.
_LARGEST_GROUP = 64
_PARAMETERS = re.compile(r"\(.*\)")


class Key(NamedTuple):
    kind: str
    name: str


class Place(NamedTuple):
    file: ObjectFile
    section: Section
    address: int
    size: int

    def content(self) -> bytes:
        offset = self.address - self.section.address
        return bytes(self.file.content(self.section)[offset : offset + self.size])


def find_renames(old: dict[Key, Place], new: dict[Key, Place]) -> dict[Key, Key]:
    """The new name of each old one. Both sides are in address order. What is in doubt is none."""
    gone, came = _with_neighbours(old, new), _with_neighbours(new, old)
    renames = {
        before[0]: after[0]
        for before, after in _iter_groups(gone, came, _overload_set, _overload_set)
        if len(before) == len(after) == 1
    }

    def likeness(before: Key, after: Key) -> tuple[float, int]:
        neighbours = sum(a == b for a, b in zip(gone[before], came[after], strict=True))
        return _likeness(old[before].content(), new[after].content(), neighbours), neighbours

    def shape(places: dict[Key, Place]) -> Callable[[Key], Hashable]:
        return lambda key: (key.kind, places[key].size, places[key].section.flags)

    left = gone.keys() - renames.keys(), came.keys() - renames.values()
    for before, after in _iter_groups(*left, shape(old), shape(new)):
        if max(len(before), len(after)) <= _LARGEST_GROUP:
            scores = {(a, b): score for a in before for b in after if (score := likeness(a, b))[0]}
            renames |= _clear_winners(scores)
    return renames


def _with_neighbours(own: Iterable[Key], other: dict[Key, Place]) -> dict[Key, list[Key | None]]:
    """What the other side lacks, each with the shared symbols that precede and follow it."""
    found: dict[Key, list[Key | None]] = defaultdict(list)
    for keys in (list(own), list(own)[::-1]):
        last = None
        for key in keys:
            if key in other:
                last = key
            else:
                found[key].append(last)
    return found


def _overload_set(key: Key) -> Hashable:
    """A C++ function whose parameters changed has a new linkage name, and is the same function."""
    signature = readable(key.name)
    return bare_name(signature) if _PARAMETERS.search(signature) else key


def _iter_groups(
    gone: Iterable[Key],
    came: Iterable[Key],
    old_label: Callable[[Key], Hashable],
    new_label: Callable[[Key], Hashable],
) -> Iterator[tuple[list[Key], list[Key]]]:
    groups: dict[Hashable, tuple[list[Key], list[Key]]] = defaultdict(lambda: ([], []))
    for key in gone:
        groups[old_label(key)][0].append(key)
    for key in came:
        groups[new_label(key)][1].append(key)
    return (group for group in groups.values() if all(group))


def _likeness(old: bytes, new: bytes, neighbours: int) -> float:
    """The share of equal bytes, or 0 if that is too little to go by. Zeros tell nothing."""
    if len(old) != len(new):
        return 0
    before, after = np.frombuffer(old, np.uint8), np.frombuffer(new, np.uint8)
    telling = (before | after) != 0
    if not telling.any():
        return float(neighbours == 2)
    share = float((before == after)[telling].mean())
    if neighbours == 2:
        return share * (share >= _ALIKE_IN_PLACE)
    return share * (share >= _ALIKE_ELSEWHERE and telling.sum() >= _TELLING_SIZE)


def _clear_winners(scores: dict[tuple[Key, Key], tuple[float, int]]) -> dict[Key, Key]:
    """The pairs that beat every other pair with either of their names."""
    rivals = defaultdict(list)
    for pair, score in scores.items():
        for key in pair:
            rivals[key].append(score)
    best = {key: max(found) for key, found in rivals.items() if found.count(max(found)) == 1}
    return {a: b for (a, b), score in scores.items() if best.get(a) == score == best.get(b)}
