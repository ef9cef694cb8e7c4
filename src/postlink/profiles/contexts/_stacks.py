"""The hot loops over call stacks: unwinding them along branches, and removing their recursion."""

from collections.abc import Mapping
from typing import Any

import cython
import numpy as np
from cython.cimports.postlink.core.native import I64s, I64sOut, U8s, U64sOut, i64, u32, u64

from postlink.core.arrays import Array
from postlink.recordings._tally import Tally

#: In place of an instruction's row: in another binary, and (for a return address) after no call.
EXTERNAL, NO_CALL = -1, -2
#: The kinds of branch.
JUMP, CALL, RETURN = 0, 1, 2
#: In place of a stack: the empty one, and that of a sample which is to be left out.
NO_CALLERS, LEFT_OUT = 0, -1

C_EXTERNAL = cython.declare(i64, EXTERNAL)
C_NO_CALLERS = cython.declare(i64, NO_CALLERS)
C_CALL = cython.declare(i64, CALL)
C_RETURN = cython.declare(i64, RETURN)
ROWS_A_BATCH = cython.declare(cython.Py_ssize_t, 1 << 14)


@cython.final
@cython.cclass
class _Sums:
    """Counts by stack and two instructions."""

    tally: Any
    batch: Any
    words: U64sOut
    used: cython.Py_ssize_t

    def __init__(self) -> None:
        self.tally, self.batch = Tally(), np.empty((ROWS_A_BATCH, 4), np.uint64)
        self.words = self.batch.reshape(-1)

    def rows(self) -> Array:
        self.tally.add_rows(self.batch[: self.used])
        self.used = 0
        rows: Array = self.tally.rows()
        return rows

    @cython.cfunc
    @cython.exceptval(-1)
    def add(self, stack: i64, first: i64, second: i64, count: u64) -> cython.int:
        at: cython.Py_ssize_t = 4 * self.used
        self.words[at], self.words[at + 1], self.words[at + 2] = stack, first, second
        self.words[at + 3] = count
        self.used += 1
        if self.used == ROWS_A_BATCH:
            self.rows()
        return 0


@cython.final
@cython.cclass
class Unwinder:
    """Replays branches backwards from a sample's stack: a call pops it, and a return pushes.

    Places are rows of instructions. A stack is a number, which indexes `parent` and `call`.
    """

    parent = cython.declare(list, visibility="readonly")
    call = cython.declare(list, visibility="readonly")
    ranges = cython.declare(_Sums, visibility="readonly")
    branches = cython.declare(_Sums, visibility="readonly")
    numbers: dict  # type: ignore[type-arg]
    # For each distinct branch. `returns_from` is the call that its target follows.
    source: I64s
    target: I64s
    kind: U8s
    returns_from: I64s
    #: For each instruction, how many before it cannot be passed without a branch.
    stops_before: I64s

    def __init__(
        self, source: Array, target: Array, kind: Array, returns_from: Array, stops_before: Array
    ) -> None:
        self.source, self.target, self.kind = source, target, kind
        self.returns_from, self.stops_before = returns_from, stops_before
        self.parent, self.call, self.numbers = [NO_CALLERS], [NO_CALL], {}
        self.ranges, self.branches = _Sums(), _Sums()

    def stacks_of(self, parents: I64s, calls: I64s, is_external: U8s) -> Array:
        """The callers of each frame of a `ContextTrie`, given the call that each returns to."""
        result = np.zeros(len(parents), np.int64)
        callers: I64sOut = result
        with_frame: I64sOut = np.zeros(len(parents), np.int64)
        row: cython.Py_ssize_t
        for row in range(len(parents)):
            stack: i64 = with_frame[parents[row]] if parents[row] >= 0 else NO_CALLERS
            if self.call[stack] == EXTERNAL and is_external[row]:
                stack = self.parent[stack]  # A run of frames in other binaries counts as one.
            callers[row] = stack
            # What a bad unwinder found beyond a false return address cannot be trusted.
            with_frame[row] = NO_CALLERS if calls[row] == NO_CALL else self.push(stack, calls[row])
        return result

    def unwind(self, samples: Mapping[tuple[int, bytes], int], stack_of_frame: I64s) -> None:
        packed: bytes
        frame: cython.Py_ssize_t
        for (frame, packed), count in samples.items():
            if stack_of_frame[frame] != LEFT_OUT:
                entries = cython.cast(cython.pointer[u32], cython.cast(cython.p_char, packed))
                self.replay(stack_of_frame[frame], entries, len(packed) // 4, count)

    @cython.cfunc
    @cython.exceptval(-1)
    def replay(
        self, stack: i64, entries: cython.pointer[u32], depth: cython.Py_ssize_t, count: u64
    ) -> cython.int:
        is_newest: cython.bint = True
        is_lost: cython.bint = False
        end: i64 = C_EXTERNAL
        i: cython.Py_ssize_t
        for i in range(depth):
            source: i64 = self.source[entries[i]]
            target: i64 = self.target[entries[i]]
            if source == C_EXTERNAL and target == C_EXTERNAL:
                continue
            if not is_newest and (target != C_EXTERNAL or end != C_EXTERNAL):
                if 0 <= target <= end and self.stops_before[target] == self.stops_before[end]:
                    self.ranges.add(stack, target, end, count)
                else:
                    is_lost = True  # A branch is missing, so the older ones have no known stack.
            kind: i64 = self.kind[entries[i]]
            if is_lost:
                stack = C_NO_CALLERS
            elif kind == C_CALL and self.call[stack] == source:
                stack = self.parent[stack]
            elif kind == C_RETURN:
                stack = self.push(stack, self.returns_from[entries[i]])
            if target != C_EXTERNAL:
                under: i64 = C_NO_CALLERS if source == C_EXTERNAL else stack
                self.branches.add(under, source, target, count)
            end, is_newest = source, False
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def push(self, stack: i64, call: i64) -> i64:
        key: object = stack << 32 | call & cython.cast(u32, -1)
        number = self.numbers.get(key)
        if number is None:
            number = self.numbers[key] = len(self.parent)
            self.parent.append(stack)
            self.call.append(call)
        return number


def without_recursion(frames: tuple[int, ...], longest: cython.Py_ssize_t) -> tuple[int, ...]:
    """Where a run of frames follows itself, keep one: `a b c b c d` becomes `a b c d`.

    Short runs go first. A negative `longest` is no limit.
    """
    length: cython.Py_ssize_t = len(frames)
    if len(set(frames)) == length:
        return frames
    array = np.array(frames, np.uint64)
    items: U64sOut = array
    period: cython.Py_ssize_t = 1
    while 2 * period <= length and (longest < 0 or period <= longest):
        kept: cython.Py_ssize_t = period
        repeated: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        for i in range(period, length):
            items[kept] = items[i]
            repeated = repeated + 1 if items[kept] == items[kept - period] else 0
            kept += 1
            if repeated == period:
                kept, repeated = kept - period, 0
        length = kept
        period += 1
    return frames if length == len(frames) else tuple(array[:length].tolist())
