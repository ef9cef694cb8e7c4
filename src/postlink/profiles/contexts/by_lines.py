"""Moves counts by call stack to the source lines of each calling context."""

from functools import cache
from itertools import chain

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Indices,
    distinct,
    find_sorted,
    owners,
    pick,
    run_heads,
    spread,
)
from postlink.profiles import shaping
from postlink.profiles.contexts.trie import NOWHERE, Node, ProfileTrie, entry_count
from postlink.profiles.lines import discriminators
from postlink.profiles.lines.source_counts import check_described, inline_stacks, line_offset
from postlink.profiles.model import Frame, Location, add_target
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.profiles.sampled_code import SampledCode
from postlink.program.functions import DwarfFunctions, Functions
from postlink.recordings.counts import OUTSIDE, ByStack, StackCounts, summed


def add_counts(trie: ProfileTrie, program: ProfiledProgram, counts: StackCounts) -> Addresses:
    """Gives addresses in all the functions that were sampled."""
    builder = _Builder(trie, program, counts)
    builder.add_lines(counts.ranges)
    _, sources, targets, _ = counts.branches
    functions = DwarfFunctions(Functions(program.file), program.require_symbolizer(), targets)
    builder.add_calls(counts.branches, functions.entered_at(targets))
    return distinct(np.concatenate([counts.ranges.first, sources, targets]))


def complete(trie: ProfileTrie, totals_from_lines: bool) -> None:
    """No branch shows an inlined call, so its count is that of the callee's first line."""
    for node in trie.root.callees_first():
        if node.profile and not node.profile.head and node.parent and not node.is_base:
            count = entry_count(node.profile) or int(not node.profile.lines)
            caller = node.parent.profiled()
            add_target(caller.calls, node.site, node.name, count)
            caller.add_line(node.site, count)
    if totals_from_lines:
        shaping.total_from_lines(trie.root.iter_profiles())
    shaping.raise_lines_to_calls(trie.root.iter_profiles())


class _Builder:
    """A row is an instruction that was sampled, or a call that was on a stack."""

    def __init__(self, trie: ProfileTrie, program: ProfiledProgram, counts: StackCounts) -> None:
        self._trie, self._stacks = trie, counts.stacks
        _, firsts, lasts, runs = counts.ranges
        code = SampledCode(program.file, firsts, lasts)
        runs = code.add_up(firsts, lasts, runs)
        calls = np.array(list(set(chain.from_iterable(counts.stacks))), np.uint64)
        places = np.concatenate([code.address[runs > 0], calls, counts.branches.first])
        self._address = np.setdiff1d(places, np.array([OUTSIDE], np.uint64))
        self._located = program.require_symbolizer().locate(self._address)
        check_described(program, self._located, pick(runs, code.rows_at(self._address)))
        self._row_of_call = dict(zip(calls.tolist(), self._rows(calls).tolist(), strict=True))
        #: For each scope, and last for none: its function's name, and the calls inlined on the way.
        self._scopes = [*inline_stacks(self._located.scopes), ("", ())]
        self._unpack = cache(discriminators.unpacker(program.is_flow_sensitive))
        self._node, self._callers_of = cache(self._find_node), cache(self._find_callers)
        self._place, self._numbered = cache(self._find_place), cache(self._number_frames)

    def add_lines(self, ranges: ByStack) -> None:
        """A location counts as its most frequent instruction, and a total is in instructions."""
        stacks, low, high, counts = self._split_at_inlined_calls(ranges)
        pairs = zip(stacks.tolist(), self._located.scope[low].tolist(), strict=True)
        numbers: dict[Node, int] = {}
        numbered = [numbers.setdefault(self._node(*pair), len(numbers)) for pair in pairs]
        owner, low, high, counts = summed(np.array(numbered, np.intp), low, high, counts)
        piece = owners(high - low)
        columns = summed(owner[piece], spread(low, high - low), counts[piece])
        nodes = list(numbers)
        for number, row, count in zip(*(column.tolist() for column in columns), strict=True):
            if (profile := nodes[number].profile) and (place := self._place(row)):
                _, location, factor = place
                profile.lines[location] = max(count * factor, profile.lines.get(location, 0))
                profile.total += count

    def add_calls(self, branches: ByStack, callees: list[str | None]) -> None:
        rows = self._rows(branches.first)
        columns = (branches.stack, rows, pick(self._located.scope, rows, -1), branches.counts)
        for callee, stack, row, scope, count in zip(
            callees, *map(np.ndarray.tolist, columns), strict=True
        ):
            node, site = self._node(stack, scope), NOWHERE
            if callee:
                if node.profile and (place := self._place(row)):
                    # llvm-profgen leaves the whole discriminator in the callee's context.
                    site, location, _ = place
                    node.profile.lines.setdefault(location, 0)
                    add_target(node.profile.calls, location, callee, count)
                node.child(site, callee).profiled().head += count

    def _split_at_inlined_calls(self, ranges: ByStack) -> ByStack:
        """Gives pieces as half-open spans of rows, each inlined through one chain of calls."""
        chains: dict[tuple[Frame, ...], int] = {}
        of_scope = [
            chains.setdefault(calls, len(chains)) if name else -1 for name, calls in self._scopes
        ]
        of_row = np.array(of_scope)[self._located.scope]
        bounds = np.append(np.flatnonzero(run_heads(of_row) | (of_row < 0)), len(of_row))
        low, high = self._address.searchsorted(ranges.first), self._rows(ranges.second) + 1
        first = bounds.searchsorted(low, "right") - 1
        pieces = bounds.searchsorted(high) - first
        of_range, run = owners(pieces), spread(first, pieces)
        low, high = (
            np.maximum(bounds[run], low[of_range]),
            np.minimum(bounds[run + 1], high[of_range]),
        )
        return ByStack(ranges.stack[of_range], low, high, ranges.counts[of_range])

    def _rows(self, addresses: Addresses) -> Indices:
        return find_sorted(self._address, addresses)

    def _find_place(self, row: int) -> tuple[Location, Location, int] | None:
        """Its location with the whole discriminator and with the base; its duplication factor."""
        located = self._located
        if not self._scopes[located.scope[row]][0]:
            return None
        offset = line_offset(int(located.line[row]), located.scopes[located.scope[row]])
        bits = int(located.discriminator[row])
        base, factor = self._unpack(bits)
        return (offset, bits), (offset, base), factor

    def _number_frames(self, scope: int) -> tuple[int, ...]:
        frames = ((name, (at[0], self._unpack(at[1])[0])) for name, at in self._scopes[scope][1])
        return tuple(map(self._trie.number, frames))

    def _find_callers(self, stack: int) -> tuple[int, ...] | None:
        numbers: list[int] = []
        for row in map(self._row_of_call.__getitem__, self._stacks[stack]):
            if not (place := self._place(row)):
                return None
            scope = int(self._located.scope[row])
            numbers += (
                *self._numbered(scope),
                self._trie.number((self._scopes[scope][0], place[1])),
            )
        return tuple(numbers)

    def _find_node(self, stack: int, scope: int) -> Node:
        """The root, which has no profile, if some frame has no debug information."""
        callers, (name, inlined_through) = self._callers_of(stack), self._scopes[scope]
        if callers is None or not name:
            return self._trie.root
        node = self._trie.node(callers + self._numbered(scope), name)
        node.profiled(bool(inlined_through))
        return node
