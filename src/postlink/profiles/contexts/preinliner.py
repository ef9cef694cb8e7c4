"""Decides ahead of the compiler which calls to inline, with the whole program in view.

Callers go first. A context that is not inlined is merged into its function's base profile, with all
below it, before that function's own turn. So the base profile has just the calls that remain calls,
which no compiler that sees one unit at a time could work out.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress

from postlink.profiles.contexts.call_order import callers_first
from postlink.profiles.contexts.trie import NOWHERE, Node, cached_guid_of, entry_count
from postlink.profiles.model import ContextAttribute, FunctionProfile
from postlink.profiles.options import ProfileOptions
from postlink.profiles.shaping import count_at

#: Calls are as hot as can be from the count that makes up this many millionths of all.
_HOTTEST_CUTOFF = 100_000
#: The hottest calls may be this many times `hot_inline_threshold` in size.
_HOTTEST_SCALE = 100


@dataclass(order=True, slots=True)
class _Candidate:
    """The least is the most urgent: a free call, then the hottest, then the smallest."""

    urgency: tuple[bool, int, int, int]
    node: Node = field(compare=False)
    count: int = field(compare=False)
    size: int = field(compare=False)


class PreInliner:
    def __init__(
        self,
        root: Node,
        counts: Counter[int],
        size_of: Callable[[Node], int],
        options: ProfileOptions,
    ) -> None:
        self._root, self._size_of, self._options = root, size_of, options
        self._cold, self._hottest = options.cold_below(counts), count_at(counts, _HOTTEST_CUTOFF)
        self._inlined: set[FunctionProfile] = set()
        #: Where each profile is now, unless it was merged into another.
        self._node_of: dict[FunctionProfile, Node] = {}

    def run(self) -> None:
        """Afterwards only base contexts and inlined ones have profiles."""
        contexts = defaultdict(list)
        weights: dict[str, Counter[str]] = {}
        for node in self._root.by_depth():
            weights.setdefault(node.name, Counter())
            if node.parent and not node.is_base:
                weights[node.parent.name][node.name] += _call_count(node)
            if node.profile:
                contexts[node.name].append(node.profile)
                self._node_of[node.profile] = node
        # Cold calls come and go between recordings, and would make the order unstable.
        warm = {
            caller: {callee: n for callee, n in callees.items() if n > self._cold or not self._cold}
            for caller, callees in weights.items()
        }
        for name in callers_first(warm, self._options.sort_cycles):
            for profile in contexts[name]:
                context = self._node_of.get(profile)
                if context and not context.is_base and profile not in self._inlined:
                    self._promote(context)
            if (base := self._root.children.get((NOWHERE, name))) and base.profile:
                self._inline_into(base)
        for profile, node in self._node_of.items():
            if not node.is_base and profile not in self._inlined:
                node.profile = None

    def _inline_into(self, base: Node) -> None:
        options, size = self._options, self._size_of(base)
        limit = max(min(size * options.growth_limit, options.largest_limit), options.smallest_limit)
        queue: list[_Candidate] = []
        self._add_candidates(queue, base)
        while queue and size < limit:
            call = heapq.heappop(queue)
            profile = call.node.profiled()
            if self._is_worth_it(
                call, bool(profile.attributes & ContextAttribute.WAS_INLINED.value)
            ):
                self._inlined.add(profile)
                profile.attributes |= ContextAttribute.SHOULD_BE_INLINED.value
                size += call.size
                self._add_candidates(queue, call.node)

    def _add_candidates(self, queue: list[_Candidate], caller: Node) -> None:
        for node in caller.in_order():
            if node.profile:
                count, size = _call_count(node), self._size_of(node)
                urgency = (size > 0, -count, size, -cached_guid_of(node.name))
                heapq.heappush(queue, _Candidate(urgency, node, count, size))

    def _is_worth_it(self, call: _Candidate, was_inlined: bool) -> bool:
        options = self._options
        if options.replay_inlining:
            return was_inlined
        if call.count <= self._cold:
            return call.size < options.cold_inline_threshold
        span = self._hottest - self._cold
        heat = min((call.count - self._cold) / span, 1.0) if span > 0 else 1.0
        scaled = options.hot_inline_threshold * heat * _HOTTEST_SCALE
        bound = int(scaled + options.cold_inline_threshold + 1)
        # The compiler knew more than sizes when it chose to inline.
        return call.size < bound * (options.inlined_before_factor if was_inlined else 1)

    def _promote(self, context: Node) -> None:
        """Merge a context, and all below it, into its function's base."""
        assert context.parent
        del context.parent.children[context.site, context.name]
        context.site = NOWHERE
        pending = [(context, self._root)]
        while pending:
            node, parent = pending.pop()
            there = parent.children.setdefault((node.site, node.name), node)
            if there is node:
                node.parent = parent
                continue
            pending += ((child, there) for child in node.children.values())
            if node.profile and there.profile:
                _absorb(there.profile, node.profile)
                there.profile.attributes |= (
                    node.profile.attributes & ContextAttribute.SHOULD_BE_INLINED.value
                )
                del self._node_of[node.profile]
            elif node.profile:
                there.profile, self._node_of[node.profile] = node.profile, there


def _absorb(ours: FunctionProfile, theirs: FunctionProfile) -> None:
    """Like `add`, but it uses up `theirs`, and passes over the zeros that most lines are."""
    before, ours.lines = ours.lines, theirs.lines | ours.lines
    for location in before.keys() & compress(theirs.lines, theirs.lines.values()):
        ours.lines[location] += theirs.lines[location]
    for location in theirs.calls.keys() - ours.calls.keys():
        ours.calls[location] = theirs.calls.pop(location)
    theirs.lines = {}
    ours.add(theirs)


def _call_count(node: Node) -> int:
    """What the caller or the callee says, whichever is more."""
    if not (node.profile and node.parent and node.parent.profile):
        return 0
    callees = node.parent.profile.calls.get(node.site)
    return max(callees[node.name] if callees else 0, entry_count(node.profile))
