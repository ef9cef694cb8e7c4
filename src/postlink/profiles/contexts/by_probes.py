"""Moves counts by call stack to the pseudo probes of each calling context."""

from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Indices, distinct, owners, run_heads, spread
from postlink.profiles.contexts.tail_calls import TailCalls
from postlink.profiles.contexts.trie import Node, ProfileTrie, shortened
from postlink.profiles.model import Location, add_target
from postlink.profiles.options import ProfileOptions
from postlink.profiles.probes.program import ProbedProgram
from postlink.recordings.counts import ByStack, StackCounts, summed
from postlink.tables.pseudo_probes import ENTRY_PROBE, ProbeKind


class _Frames(NamedTuple):
    """Some of a context's callers, as the trie numbers them."""

    numbers: tuple[int, ...]
    #: Whether a call among them has no probe, so that the callers before it are of no use.
    cuts: bool

    def after(self, outer: tuple[int, ...]) -> tuple[int, ...]:
        return self.numbers if self.cuts else outer + self.numbers


def with_short_stacks(counts: StackCounts, options: ProfileOptions) -> StackCounts:
    depths = [depth for depth in (options.max_depth, options.max_stack_depth) if depth >= 0]
    depth = min(depths, default=-1)
    return counts.regrouped(lambda stack: shortened(stack, options.longest_recursion, depth))


def add_counts(
    trie: ProfileTrie, program: ProbedProgram, counts: StackCounts, options: ProfileOptions
) -> Addresses:
    """Gives addresses in all the functions that were sampled, or were on a stack."""
    on_stacks = np.array(list(set(chain.from_iterable(counts.stacks))), np.uint64)
    _, sources, targets, _ = counts.branches
    sampled = distinct(np.concatenate([on_stacks, counts.ranges.first, sources, targets]))
    builder = _Builder(trie, program, counts, distinct(np.append(on_stacks, sources)), options)
    rows = program.probes_in(sampled)
    builder.add_blocks(rows[program.probes.kind[rows] == ProbeKind.BLOCK], counts.ranges)
    builder.add_calls(counts.branches, rows)
    return sampled


class _Builder:
    def __init__(
        self,
        trie: ProfileTrie,
        program: ProbedProgram,
        counts: StackCounts,
        calls: Addresses,
        options: ProfileOptions,
    ) -> None:
        self._trie, self._program, self._stacks = trie, program, counts.stacks
        addresses = calls.tolist()
        self._probe_at = dict(zip(addresses, program.calls_at(calls).tolist(), strict=True))
        self._function_at = dict(zip(addresses, program.functions_at(calls).tolist(), strict=True))
        self._tail_calls = None
        if options.infer_tail_calls:
            sources, targets, _ = summed(*counts.branches[1:])
            self._tail_calls = TailCalls(program, sources, targets, options.longest_tail_chain)
        self._inlined_through, self._frames_between = cache(self._chain), cache(self._between)
        self._outer_frames, self._zeros = cache(self._outer), cache(self._no_counts)
        self._nodes: dict[tuple[int, int, int], Node] = {}

    def add_blocks(self, rows: Indices, ranges: ByStack) -> None:
        program, places = self._program, self._program.probes.address[rows]
        low = places.searchsorted(ranges.first)
        held = places.searchsorted(ranges.second, "right") - low
        of_range = owners(held)
        stacks, probes, runs = summed(
            ranges.stack[of_range], rows[spread(low, held)], ranges.counts[of_range]
        )
        # Probes are numbered body by body, so those of one context now lie together.
        keys = (
            stacks,
            program.functions_at(program.probes.address[probes]),
            program.probes.body[probes],
        )
        heads = np.flatnonzero(run_heads(*keys))
        contexts = zip(*(key[heads].tolist() for key in keys), strict=True)
        for context, (start, stop) in zip(
            contexts, pairwise([*heads.tolist(), len(runs)]), strict=True
        ):
            counted = zip(
                program.locations(probes[start:stop]), runs[start:stop].tolist(), strict=True
            )
            node, body = self._node(*context), context[2]
            profile = node.profiled()
            # A count of 0 says that a block is cold. A probe that was optimized away has none.
            lines = profile.lines = self._zeros(body) | profile.lines
            for location, count in counted:
                lines[location] += count
                profile.total += count
                if location[0] == ENTRY_PROBE:
                    profile.head += count
                    self._add_inlined_call(node, body, count)

    def add_calls(self, branches: ByStack, usable: Indices) -> None:
        program = self._program
        probes = program.calls_at(branches.first)
        rows = np.flatnonzero(np.isin(probes, usable))
        probes = probes[rows]
        columns = (
            branches.stack[rows].tolist(),
            program.functions_at(branches.first[rows]).tolist(),
            program.probes.body[probes].tolist(),
            program.locations(probes),
            program.entered_at(branches.second[rows]),
            branches.counts[rows].tolist(),
        )
        for stack, function, body, location, callee, count in zip(*columns, strict=True):
            profile = self._node(stack, function, body).profiled()
            profile.add_line((location[0], 0), count)
            if callee:
                profile.lines.setdefault(location, 0)
                add_target(profile.calls, location, callee, count)

    def _add_inlined_call(self, node: Node, body: int, count: int) -> None:
        """No branch shows an inlined call, so its count is that of the callee's first block."""
        inliner = self._program.bodies.parent[body]
        if inliner >= 0 and node.parent and not node.is_base:
            caller = node.parent.profiled()
            caller.checksum = self._program.checksum_of(inliner)
            caller.add_line(node.site, count)
            add_target(caller.calls, node.site, node.name, count)

    def _node(self, stack: int, function: int, body: int) -> Node:
        """The context of a body, which lies in the code of `function` and ran under `stack`."""
        node = self._nodes.get((stack, function, body))
        if node is None:
            program, calls = self._program, self._stacks[stack]
            callers = self._outer_frames(stack)
            if calls:
                callers = self._frames_between(calls[-1], function).after(callers)
            callers = self._inlined_through(body).after(callers)
            node = self._nodes[stack, function, body] = self._trie.node(
                callers, program.name_of(body)
            )
            node.profiled(program.bodies.parent[body] >= 0).checksum = program.checksum_of(body)
        return node

    def _outer(self, stack: int) -> tuple[int, ...]:
        """The frames of all calls of a stack but the last."""
        callers: list[int] = []
        calls = self._stacks[stack]
        entered = map(self._function_at.__getitem__, calls[1:])
        for numbers, cuts in map(self._frames_between, calls, entered):
            if cuts:
                callers.clear()
            callers += numbers
        return tuple(callers)

    def _between(self, call: int, function: int) -> _Frames:
        """The frames of a call, and of the tail calls that lead from it to a function."""
        jumps = self._tail_calls.between(call, function) if self._tail_calls else ()
        probes, frames = self._program.probes, _Frames((), False)
        for probe in map(self._probe_at.__getitem__, (call, *jumps)):
            if probe < 0:
                frames = _Frames((), True)
                continue
            body = int(probes.body[probe])
            own = self._trie.number((self._program.name_of(body), (int(probes.id[probe]), 0)))
            outer = self._inlined_through(body)
            frames = _Frames((*outer.after(frames.numbers), own), frames.cuts or outer.cuts)
        return frames

    def _chain(self, body: int) -> _Frames:
        """The calls through which a body was inlined."""
        program, numbers = self._program, []
        while (caller := int(program.caller[body])) >= 0:
            site = int(program.bodies.call_site[body]), 0
            numbers.append(self._trie.number((program.name_of(caller), site)))
            body = caller
        return _Frames(tuple(reversed(numbers)), program.bodies.parent[body] >= 0)

    def _no_counts(self, body: int) -> dict[Location, int]:
        return dict.fromkeys(self._program.locations(self._program.probes_of(body)), 0)
