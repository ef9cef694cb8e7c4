"""From the trie of contexts to a profile: pre-inlined, trimmed, and nested as the options say."""

from collections import Counter
from collections.abc import Callable
from operator import itemgetter

from postlink.profiles.contexts.preinliner import PreInliner
from postlink.profiles.contexts.trie import Node
from postlink.profiles.model import ContextAttribute, Frame, FunctionProfile, Location
from postlink.profiles.options import ProfileOptions


def finish(
    root: Node, size_of: Callable[[Node], int], trim_cold: bool, options: ProfileOptions
) -> dict[str, FunctionProfile]:
    """Gives `SampleProfile.functions`, and uses up the trie."""
    counts = _line_counts(root)
    if options.preinline:
        PreInliner(root, counts, size_of, options).run()
    merges = not options.preinline if options.merge_cold is None else options.merge_cold
    if merges:
        _merge_cold(root, options.hot_from(counts), options.cold_depth, trim_cold)
    elif trim_cold:
        hot = options.hot_from(counts)
        # What the pre-inliner chose stays, however cold.
        for node in root.in_order() if options.preinline else root.by_depth():
            if node.profile and node.profile.total < hot:
                node.profile = None
    return _nested(root, options.duplicate_into_base) if options.nested else _whole(root)


def count_lines(node: Node) -> int:
    """A size for when there is none in bytes."""
    return len(node.profiled().lines)


def _line_counts(root: Node) -> Counter[int]:
    """With each function's contexts summed, since many contexts would make every count small.

    Zeros are left out, as they move no cutoff.
    """
    sums: dict[str, dict[Location, int]] = {}
    for profile in root.iter_profiles():
        lines = sums.setdefault(profile.name, {})
        for location, count in filter(itemgetter(1), profile.lines.items()):
            lines[location] = lines.get(location, 0) + count
    return Counter(count for lines in sums.values() for count in lines.values())


def _merge_cold(root: Node, hot: int, depth: int, trim: bool) -> None:
    """Cold contexts keep only their innermost `depth` functions, so that they add up."""
    merged: dict[tuple[tuple[Frame, ...], str], FunctionProfile] = {}
    for node in root.by_depth():
        if node.profile and node.profile.total < hot:
            key = node.callers(depth - 1), node.name
            merged.setdefault(key, FunctionProfile(node.name)).add(node.profile)
            node.profile = None
    for key, profile in merged.items():
        node = root.descend(*key)
        if node.profile or not (trim and profile.total < hot):
            node.profiled().add(profile)


def _whole(root: Node) -> dict[str, FunctionProfile]:
    functions = {}
    for node in root.by_depth():
        if node.profile:
            node.profile.callers = node.callers()
            functions[node.profile.context] = node.profile
    return functions


def _nested(root: Node, duplicates: bool) -> dict[str, FunctionProfile]:
    """A context becomes an inlined call of its caller, or if that has no profile, a function."""
    functions: dict[str, FunctionProfile] = {}
    for node in root.callees_first():
        profile, caller = node.profile, node.parent.profile if node.parent else None
        if profile and not caller and node.name not in functions:
            functions[node.name] = profile
        elif profile and (duplicates or not caller):
            base = FunctionProfile(node.name, attributes=profile.attributes)
            functions.setdefault(node.name, base).add(profile)
        if profile and caller:
            profile.attributes |= ContextAttribute.DUPLICATED_INTO_BASE.value * duplicates
            _inline(caller, node.site, profile)
    return functions


def _inline(caller: FunctionProfile, site: Location, callee: FunctionProfile) -> None:
    """The callee's counts take the place of those of the call."""
    caller.inlined[site, callee.name], callee.head = callee, 0
    caller.total += callee.total
    if site in caller.lines:
        callees = caller.calls.get(site, Counter())
        calls = min(callees.pop(callee.name, 0), caller.lines[site])
        caller.lines[site] -= calls
        caller.total = max(caller.total - calls, 0)
        if not (callees and caller.lines[site]):
            caller.calls.pop(site, None)
        if not caller.lines[site]:
            del caller.lines[site]
