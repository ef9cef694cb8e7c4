"""Gives each sampled range and branch the call stack that it ran under."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Indices, Mask, distinct, group_starts, pick
from postlink.objfile.base import ObjectFile
from postlink.profiles.contexts import _stacks
from postlink.profiles.contexts._stacks import EXTERNAL, LEFT_OUT, NO_CALL, Unwinder
from postlink.profiles.lines.branch_records import ENDS_A_RANGE
from postlink.profiles.sampled_code import SampledCode
from postlink.program.control_flow import CALLS
from postlink.recordings.contexts import Contexts
from postlink.recordings.counts import OUTSIDE, ByStack, Ranges, StackCounts
from postlink.recordings.target import Target

#: The first and last bytes of every range of the functions at some addresses.
RangesOf: TypeAlias = Callable[[Addresses], tuple[Addresses, Addresses]]


def unwind(
    file: ObjectFile, contexts: Contexts, ranges: Ranges, ranges_of: RangesOf
) -> StackCounts:
    """`ranges` are those of the same samples. A stack ends where it leaves the binary."""
    binary, frames, entries = (
        contexts.binaries.index(Target.of(file)),
        contexts.trie,
        contexts.entries,
    )
    places = [
        np.where(binaries == binary, addresses, np.uint64(OUTSIDE))
        for binaries, addresses in (
            (frames.binary, frames.address),
            (entries.source_binary, entries.source),
            (entries.target_binary, entries.target),
        )
    ]
    code = _Code(file, ranges, distinct(np.concatenate(places)))
    frame, source, target = map(code.rows_at, places)

    returns_from = code.calls_before(target)
    is_return = np.where(source == EXTERNAL, returns_from != NO_CALL, pick(code.is_return, source))
    is_call = (source == EXTERNAL) | pick(code.is_call, source)
    kind = np.select([is_return, is_call], [_stacks.RETURN, _stacks.CALL], _stacks.JUMP)
    unwinder = Unwinder(source, target, kind.astype(np.uint8), returns_from, code.stops_before)

    is_external = (frame == EXTERNAL).view(np.uint8)
    stack_of_frame = unwinder.stacks_of(frames.parent, code.calls_before(frame), is_external)
    entered, _ = ranges_of(places[0][(frames.counts > 0) & (frame != EXTERNAL)])
    stack_of_frame[pick(code.lacks_a_frame(entered), frame)] = LEFT_OUT
    unwinder.unwind(contexts.stacks, stack_of_frame)

    def by_stack(rows: Addresses) -> ByStack:
        stack, first, second = rows[:, :3].T.astype(np.int64)
        return ByStack(stack, pick(code.address, first, OUTSIDE), code.address[second], rows[:, 3])

    stacks = _as_addresses(unwinder, code.address.tolist())
    return StackCounts(stacks, by_stack(unwinder.ranges.rows()), by_stack(unwinder.branches.rows()))


def _as_addresses(unwinder: Unwinder, address: list[int]) -> list[tuple[int, ...]]:
    stacks: list[tuple[int, ...]] = [()]
    for parent, call in zip(unwinder.parent[1:], unwinder.call[1:], strict=True):
        if call >= 0:
            stacks.append((*stacks[parent], address[call]))
        else:
            stacks.append(() if call == EXTERNAL else stacks[parent])
    return stacks


class _Code:
    def __init__(self, file: ObjectFile, ranges: Ranges, places: Addresses) -> None:
        # A call that does not return may be the last instruction before another function.
        firsts = np.concatenate([ranges.start, np.maximum(places, 1) - np.uint64(1)])
        self._code = SampledCode(file, firsts, np.concatenate([ranges.end, places]))
        self.address, having = self._code.address, self._code.instructions.having
        self.is_call, self.is_return = having(*CALLS), having(Flow.RETURN)
        self.stops_before = group_starts(having(*ENDS_A_RANGE))
        # The linker's other tables of stubs have no symbols, and are as much outside as `.plt`.
        self._is_own = np.isin(file.section_at(self.address), file.symbols.section)

    def rows_at(self, addresses: Addresses) -> Indices:
        rows = self._code.rows_at(addresses)
        return np.where(pick(self._is_own, rows), rows, EXTERNAL)

    def calls_before(self, rows: Indices) -> Indices:
        follows_call = pick(self.is_call, np.maximum(rows - 1, -1))
        return np.select([rows == EXTERNAL, follows_call], [EXTERNAL, rows - 1], NO_CALL)

    def lacks_a_frame(self, entries: Addresses) -> Mask:
        """The first two and last two instructions of a function, where frame pointers mislead."""
        is_first = np.isin(self.address, entries)
        found: Mask = is_first | self.is_return
        found[1:] |= is_first[:-1]
        found[:-1] |= self.is_return[1:]
        return found
