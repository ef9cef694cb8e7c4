"""The order in which the pre-inliner takes functions: callers first, as LLVM breaks the ties."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np

from postlink.core.arrays import group_starts
from postlink.core.names import encode
from postlink.program.calls._components import components


def callers_first(weights: Mapping[str, Mapping[str, int]], sorts_cycles: bool) -> list[str]:
    """`weights` has every function, with the count of its calls to each callee."""
    names = sorted(weights, key=encode)
    number = {name: row for row, name in enumerate(names)}
    edges = [dict(sorted((number[to], n) for to, n in weights[name].items())) for name in names]
    first = group_starts(np.array([len(callees) for callees in edges], np.int64))
    leader = components(first, np.fromiter(chain.from_iterable(edges), np.int32)).tolist()

    entered, left = _search(edges)
    cycles: dict[int, list[int]] = {}
    for function in entered:
        cycles.setdefault(leader[function], []).append(function)
    order = []
    for function in reversed(left):
        if (cycle := cycles[leader[function]])[0] == function:
            order += _by_weight(cycle[::-1], edges) if sorts_cycles and len(cycle) > 1 else cycle
    return [names[function] for function in order]


def _search(edges: list[dict[int, int]]) -> tuple[dict[int, None], list[int]]:
    """The functions as a depth-first search enters them, and as it leaves them."""
    entered: dict[int, None] = {}
    left, trail = [], [(-1, iter(range(len(edges))))]
    while trail:
        callee = next((each for each in trail[-1][1] if each not in entered), None)
        if callee is None:
            left.append(trail.pop()[0])
        else:
            entered[callee] = None
            trail.append((callee, iter(edges[callee])))
    return entered, left[:-1]


def _by_weight(cycle: list[int], edges: list[dict[int, int]]) -> list[int]:
    """Callers first along the heaviest spanning tree, so that only light calls go backwards."""
    group = {function: [function] for function in cycle}
    calls = [(caller, callee) for caller in cycle for callee in edges[caller] if callee in group]
    calls.sort(key=lambda call: -edges[call[0]][call[1]])
    tree = set()
    for caller, callee in calls:
        if group[caller] is not group[callee]:
            tree.add((caller, callee))
            small, large = sorted((group[caller], group[callee]), key=len)
            large += small
            group.update(dict.fromkeys(small, large))
    waits_for = Counter(callee for _, callee in tree)
    order = list(dict.fromkeys(caller for caller, _ in calls if not waits_for[caller]))
    for caller in order:
        for callee in edges[caller]:
            if (caller, callee) in tree:
                waits_for[callee] -= 1
                if not waits_for[callee]:
                    order.append(callee)
    return order
