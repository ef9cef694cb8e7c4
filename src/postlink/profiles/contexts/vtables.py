"""Shares out each site's vtable counts among its calling contexts.

A read of a vtable is recorded without its place among the branches, so its context is not known.
But a context that called `Square::area` from the site must have read a vtable that holds it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from postlink.arch import architecture_of
from postlink.core.suffixes import sample_profile_name
from postlink.profiles.contexts.trie import Node
from postlink.profiles.model import FunctionProfile, Location, SampleProfile
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.program.functions import Functions
from postlink.program.walk.linkage import Holds, Linkage


def share_out(root: Node, flat: SampleProfile, programs: list[ProfiledProgram]) -> None:
    """`flat` is the profile of the same recordings without contexts."""
    sites: dict[tuple[str, Location], Counter[str]] = defaultdict(Counter)
    for function in flat.iter_nested():
        for location, counts in function.vtables.items():
            sites[function.name, location].update(counts)
    contexts = defaultdict(list)
    for profile in root.iter_profiles():
        contexts[profile.name].append(profile)
    finders = [_method_finder(program) for program in programs]
    for (name, location), counts in sites.items():
        for vtable, count in counts.items():
            methods = set().union(*(find(vtable) for find in finders))
            weights = _weights(contexts[name], location, methods)
            bounds = [
                count * reached // (sum(weights) or 1) for reached in accumulate([0, *weights])
            ]
            for profile, (low, high) in zip(contexts[name], pairwise(bounds), strict=True):
                if high > low:
                    profile.vtables.setdefault(location, Counter())[vtable] = high - low


def _weights(contexts: list[FunctionProfile], location: Location, methods: set[str]) -> list[int]:
    """The calls of the vtable's methods, or if none were seen there, the runs of the site."""
    callees = (context.calls.get(location, Counter()) for context in contexts)
    calls = [sum(n for callee, n in each.items() if callee in methods) for each in callees]
    return calls if any(calls) else [context.lines.get(location, 0) for context in contexts]


def _method_finder(program: ProfiledProgram) -> Callable[[str], set[str]]:
    file = program.file
    linkage, functions = Linkage(file, architecture_of(file)), Functions(file)

    @cache
    def methods_of(vtable: str) -> set[str]:
        if (row := file.symbols.defined(vtable)) is None:
            return set()
        size = min(int(file.symbols.size[row]), len(file.data))
        offsets = np.arange(0, size, file.address_size, dtype=np.uint64)
        holds, values = linkage.read(file.symbols.address[row] + offsets)
        names = [
            name for each in functions.aliases(values[holds == Holds.ADDRESS]) for name in each
        ]
        names += linkage.symbols.names.take(values[holds == Holds.IMPORT].astype(np.intp))
        return set(map(sample_profile_name, names))

    return methods_of
