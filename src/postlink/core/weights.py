"""Inputs that count several times, typed as `WEIGHT,PATH`."""

import os
import re
from collections.abc import Iterator

from postlink.core.errors import UsageError
from postlink.core.user_input import Paths, as_list, expand_path, read_list

#: Leaves room in 64 bits for any recording's counts.
_HEAVIEST = 1_000_000
_WEIGHTED = re.compile(r"([-+]?[0-9.]+),(.+)", re.DOTALL)


class WeightedPath(str):
    """Still a path, so that it passes through workers and into messages as any other."""

    weight = 1


def expand_weighted(inputs: Paths) -> list[WeightedPath]:
    """Like `expand_inputs`. A file, a directory, an `@LIST` and a line of one may have a weight."""
    return [path for item in as_list(inputs) for path in _iter_weighted(os.fspath(item))]


def _iter_weighted(item: str) -> Iterator[WeightedPath]:
    outer, rest = _split(item)
    for weight, listed in map(_split, read_list(rest[1:])) if rest[:1] == "@" else [(1, rest)]:
        for path in map(WeightedPath, expand_path(listed)):
            path.weight = _checked(str(outer * weight), item)
            yield path


def _split(item: str) -> tuple[int, str]:
    """A file that is really called `3,a` is taken as that."""
    match = _WEIGHTED.fullmatch(item)
    if not match or os.path.exists(item):  # noqa: PTH110
        return 1, item
    return _checked(match[1], item), match[2]


def _checked(weight: str, item: str) -> int:
    if not (re.fullmatch("[0-9]{1,9}", weight) and 1 <= int(weight) <= _HEAVIEST):
        cause = f"a weight must be a whole number from 1 to {_HEAVIEST:,}, not {weight}"
        raise UsageError(cause, item)
    return int(weight)
