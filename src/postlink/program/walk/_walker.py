# cython: initializedcheck=False, wraparound=False, show_performance_hints=False
"""Follows every path through a function, with what is known of each register.

The invariant: on entry to each block, the recorded stack pointer is at least as deep as on any
real execution. Where that cannot be kept up, the walk says so with a `Finding`.
"""

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.core.native import I64s, I64sOut, U8s, U8sOut, i64, u64
from cython.cimports.postlink.program.walk import constants as c
from cython.cimports.postlink.program.walk._interpreter import (
    Interpreter,
    deeper,
    fresh,
    kind_of,
    number_of,
    pack,
    uses_table,
)

from postlink.arch.catalog import Translation
from postlink.core.arrays import Array
from postlink.program.control_flow import CALLS, DIRECT, STOPS, flow_table


class Walker:
    """Walks the functions of one batch of code. A function is one or more ranges of it.

    For each row with a direct target: `never_returns` if that is known of the callee, and
    `outlined_at` is the callee's first row if it is an outlined function, or else -1.
    A row's patches are those from `first_patch[row]` to the next row's. Each may be a jump to
    its `patch_target`.
    """

    def __init__(
        self,
        cpu: Interpreter,
        code: Translation,
        never_returns: Array,
        outlined_at: Array,
        first_patch: Array,
        patch_target: Array,
    ) -> None:
        rows = code.instructions
        self.cpu, self.operand = cpu, code.operand
        self.address, self.size, self.flow = rows.address, rows.size, rows.flow
        self.condition, self.first_row = rows.condition, rows.first
        self.stops, self.is_direct, self.is_call = map(flow_table, (STOPS, DIRECT, CALLS))
        self.never_returns, self.outlined_at = never_returns, outlined_at
        self.jumps_to, self.block_at = np.full((2, len(rows) + 1), -1, np.int32)
        self.is_seed, self.exit_kind = np.zeros((2, len(rows) + 1), np.uint8)
        self.exit_depth, self.exit_value = np.zeros((2, len(rows) + 1), np.int64)
        self.first_patch, self.patch_target = first_patch, patch_target
        self.patch_row = np.full(len(patch_target), -1, np.int32)
        self.patch_depth = np.full(len(patch_target), -1, np.int64)
        self.seed: list[int]
        self.skipped: list[int]

    def walk(self, first_range: I64s, own: I64s, traits: U8s) -> tuple[Array, Array]:
        """Each function's greatest depth and findings.

        It starts with its first range. The first `own` of them belong to it, and the others are
        those of functions that it jumps into.
        """
        deepest: I64sOut = np.zeros(len(traits), np.int64)
        findings: U8sOut = np.zeros(len(traits), np.uint8)
        i: cython.int
        # Each row may start a block. Room that is never written costs no memory.
        self.reserve(np.diff(np.take(self.first_row, first_range)).max(initial=0) + 2)
        with cython.nogil:
            for i in range(len(traits)):
                self.cpu.enter(i, traits[i])
                self.low_range, self.high_range = first_range[i], first_range[i + 1]
                self.walk_function(self.first_row[self.low_range + own[i]])
                deepest[i], findings[i] = self.cpu.deepest, self.cpu.findings
        return np.asarray(deepest), np.asarray(findings)

    def exits(self) -> tuple[Array, Array, Array]:
        """For each row: how it leaves the function, at what depth, and the value of its target."""
        return np.asarray(self.exit_kind), np.asarray(self.exit_depth), np.asarray(self.exit_value)

    def keep_registers(self) -> Array:
        """A row of values for each instruction, which `walk` then fills in at each exit."""
        values = np.zeros((len(self.exit_kind), self.cpu.count), np.int64)
        self.exit_registers, self.keeps_registers = values.ravel(), True
        return values

    def patches(self) -> tuple[Array, Array]:
        """For each: the depth there, or -1 if no path leads there; and whether it was followed."""
        return np.asarray(self.patch_depth), np.asarray(self.patch_row) >= 0

    def reserve(self, blocks: cython.int) -> cython.int:
        self.states = np.empty(cython.cast(i64, blocks) * self.cpu.count, np.int64)
        self.block_row = np.empty(blocks, np.int32)
        self.pending, self.deepenings = np.empty((2, blocks), np.uint8)
        return 0

    def walk_function(self, own_end: cython.int) -> cython.int:
        low: cython.int = self.first_row[self.low_range]
        high: cython.int = self.first_row[self.high_range]
        if low == self.first_row[self.low_range + 1] or self.flow[low] == c.DATA:
            self.cpu.findings = c.UNDECODED | c.RETURNS
            return 0
        self.has_subroutines = False
        self.mark_starts(low, high)
        self.number_blocks(low, high)
        self.arrive(0, self.cpu.now)
        self.settle()
        by_depth: cython.int = c.UNBALANCED | c.REDIRECTS
        certain: cython.int = self.cpu.findings & by_depth
        if self.cpu.findings & c.DISPATCHES:
            self.visit_the_unreached(high)
        elif self.cpu.traits & c.SIZED:  # Dead code is given a depth that may be too great.
            self.visit_the_unreached(own_end)
            self.cpu.findings = self.cpu.findings & ~by_depth | certain
        if self.has_subroutines or (self.cpu.findings & c.INEXACT and self.cpu.traits & c.FIXED):
            self.cpu.findings &= ~c.UNBALANCED
        # Only a function that makes no calls can keep an array in the red zone.
        is_leaf: cython.bint = self.depth_at(self.at_calls) == c.UNREACHED
        if self.cpu.around_stack >= 0 and (self.cpu.below_stack or is_leaf):
            self.cpu.touch(self.cpu.around_stack + self.cpu.red_zone)
        return 0

    def mark_starts(self, low: cython.int, high: cython.int) -> cython.int:
        part: cython.int
        for part in range(self.low_range, self.high_range):
            self.block_at[self.first_row[part]] = 0
        row: cython.int
        for row in range(low, high):
            flow: cython.int = self.flow[row]
            if self.is_direct[flow]:
                target: cython.int = self.row_at(self.operand[row])
                is_inner: cython.bint = low < target < self.first_row[self.low_range + 1]
                if target >= 0 and (flow != c.CALL or is_inner):
                    self.jumps_to[row], self.block_at[target] = target, 0
            patch: i64
            for patch in range(self.first_patch[row], self.first_patch[row + 1]):
                if self.patch_target[patch]:
                    self.patch_row[patch] = self.row_at(self.patch_target[patch])
                if self.patch_row[patch] >= 0:
                    self.block_at[self.patch_row[patch]] = 0
            if self.stops[flow] or self.never_returns[row] or self.cpu.padding[row]:
                self.block_at[row + 1] = 0
        self.block_at[high] = -1
        return 0

    def number_blocks(self, low: cython.int, high: cython.int) -> cython.int:
        self.blocks = self.next_block = 0
        row: cython.int
        for row in range(low, high):
            if self.block_at[row] == 0:
                self.block_at[row], self.block_row[self.blocks] = self.blocks, row
                self.blocks += 1
        self.at_jumps, self.at_calls = self.blocks, self.blocks + 1
        block: cython.int
        for block in range(self.at_calls + 1):
            self.pending[block] = self.deepenings[block] = 0
            self.state(block)[self.cpu.sp] = c.UNREACHED
        return 0

    def row_at(self, address: u64) -> cython.int:
        """The current function's instruction at an address, or -1."""
        part: cython.int
        for part in range(self.low_range, self.high_range):
            low: cython.int = self.first_row[part]
            high: cython.int = self.first_row[part + 1] - 1
            if low > high or not self.address[low] <= address <= self.address[high]:
                continue
            while low < high:
                middle: cython.int = (low + high) // 2
                if self.address[middle] < address:
                    low = middle + 1
                else:
                    high = middle
            if self.address[low] == address:
                return low
        return -1

    def state(self, block: cython.int) -> cython.pointer[i64]:
        return cython.address(self.states[cython.cast(i64, block) * self.cpu.count])

    def depth_at(self, block: cython.int) -> i64:
        """The packed stack pointer on entry to a block, or UNREACHED, which is less than any."""
        return self.state(block)[self.cpu.sp]

    def arrive(self, block: cython.int, values: cython.pointer[i64]) -> cython.int:
        """Merge one more path into a block, and queue the block if that tells anything new."""
        if self.depth_at(block) == c.UNREACHED:
            memcpy(self.state(block), values, self.cpu.state_bytes)
        else:
            if values[self.cpu.sp] > self.depth_at(block):
                if self.deepenings[block] == c.MOST_DEEPENINGS:  # A loop that grows the stack.
                    self.cpu.findings |= c.ALLOCA
                    return 0
                self.deepenings[block] += 1
            if not self.cpu.merge(self.state(block), values, -2 - block):
                return 0
        self.pending[block] = True
        self.next_block = min(self.next_block, block)
        return 0

    def settle(self) -> cython.int:
        while self.next_block < self.blocks:
            block: cython.int = self.next_block
            self.next_block += 1
            if self.pending[block]:
                self.pending[block] = False
                self.run_block(block)
        return 0

    def visit_the_unreached(self, end: cython.int) -> cython.int:
        """Start the cases of switches, and landing pads, as deep as whatever can lead to them.

        A second round is for a switch or a call that only the first brought to light. A compiler
        writes one prologue, so a fixed frame needs no third.
        """
        seed: cython.pointer[i64] = self.seed
        seeded_at: i64 = c.UNREACHED
        attempt: cython.int
        block: cython.int
        for attempt in range(3):
            self.find_seed(seed)
            if attempt and not c.UNREACHED < seeded_at < seed[self.cpu.sp]:
                break
            if attempt == 2:
                self.cpu.findings |= 0 if self.cpu.traits & c.FIXED else c.ALLOCA
                break
            for block in range(self.blocks):
                row: cython.int = self.block_row[block]
                if not attempt and row < end and self.depth_at(block) == c.UNREACHED:
                    self.is_seed[row] = self.flow[row] != c.DATA and not self.cpu.padding[row]
                if self.is_seed[row]:
                    seeded_at = seed[self.cpu.sp]
                    self.arrive(block, seed)
                    self.settle()
        return 0

    def find_seed(self, seed: cython.pointer[i64]) -> cython.int:
        """The state at indirect jumps; or that at calls, of which only the frame is then kept."""
        may_unwind: cython.bint = (
            self.cpu.traits & c.CATCHES or not self.cpu.findings & c.DISPATCHES
        )
        source: cython.int = self.at_jumps
        if may_unwind and self.depth_at(self.at_calls) > self.depth_at(self.at_jumps):
            source = self.at_calls
        memcpy(
            seed,
            self.state(0 if self.depth_at(source) == c.UNREACHED else source),
            self.cpu.state_bytes,
        )
        number: cython.int
        for number in range(0 if source == self.at_jumps else self.cpu.count):
            if kind_of(seed[number]) != c.STACK:
                seed[number] = fresh(-1, number)
        return 0

    def gather(self, block: cython.int) -> cython.int:
        """Keep the registers of the deepest indirect jumps, or of the deepest calls."""
        known: i64 = self.depth_at(block)
        if self.cpu.now[self.cpu.sp] == known:
            self.cpu.merge(self.state(block), self.cpu.now, -2 - block)
        elif known != c.UNREACHED and (block == self.at_jumps or self.cpu.traits & c.CATCHES):
            self.cpu.findings |= c.INEXACT
        if self.cpu.now[self.cpu.sp] > known:
            memcpy(self.state(block), self.cpu.now, self.cpu.state_bytes)
        return 0

    def run_block(self, block: cython.int) -> cython.int:
        row: cython.int = self.block_row[block]
        last: cython.int = self.first_row[self.high_range] - 1
        memcpy(self.cpu.now, self.state(block), self.cpu.state_bytes)
        self.cpu.stored_slot, self.cpu.compared = c.NO_SLOT, 0
        skipped: cython.pointer[i64] = self.skipped
        in_run: cython.bint = False
        while True:
            # Neighbours with the same condition run or are skipped together.
            condition: cython.int = self.condition[row]
            if condition and not in_run:
                memcpy(skipped, self.cpu.now, self.cpu.state_bytes)
            goes_on: cython.bint = self.run_instruction(row)
            is_last: cython.bint = row == last or self.block_at[row + 1] >= 0
            in_run = condition and goes_on and not is_last and self.condition[row + 1] == condition
            if condition and goes_on and not in_run:
                self.cpu.merge(self.cpu.now, skipped, row)
            elif condition and not goes_on:
                memcpy(self.cpu.now, skipped, self.cpu.state_bytes)
            elif not goes_on:
                return 0
            if is_last:
                return self.fall_through(row)
            row += 1

    def fall_through(self, row: cython.int) -> cython.int:
        following: u64 = self.address[row] + self.size[row]
        target: cython.int = row + 1
        if target == self.first_row[self.high_range] or self.address[target] != following:
            target = self.row_at(following)
        before: cython.int = row
        while (
            before > max(row - c.LONGEST_PADDING, self.first_row[self.low_range])
            and self.cpu.padding[before]
        ):
            before -= 1
        after_call: cython.bint = self.is_call[self.flow[before]]
        if target < 0 or self.block_at[target] < 0:
            if not (after_call and self.cpu.traits & c.DESCRIBED):
                self.exit_kind[row] |= c.FALL
                depth: i64 = self.cpu.depth() - self.cpu.pushed_by_call
                self.exit_depth[row] = max(self.exit_depth[row], depth)
        elif self.flow[target] == c.DATA:
            if after_call:  # GCC's Thumb-1 switch: the callee picks a case from this table.
                self.cpu.findings |= c.DISPATCHES
                self.gather(self.at_jumps)
            elif not self.cpu.traits & c.FIXED:
                self.cpu.findings |= c.UNDECODED
        else:
            # Coming back deeper than the place is known to be, the call cannot really return.
            known: i64 = self.depth_at(self.block_at[target])
            is_false: cython.bint = after_call and c.UNREACHED < known < self.cpu.now[self.cpu.sp]
            if not (is_false and self.cpu.traits & c.FIXED):
                self.arrive(self.block_at[target], self.cpu.now)
        return 0

    def leave(self, row: cython.int, kind: cython.int, value: i64, stack: i64) -> cython.int:
        depth: i64 = number_of(stack) - (0 if kind == c.CALL else self.cpu.pushed_by_call)
        self.exit_kind[row] |= kind
        self.exit_depth[row] = max(self.exit_depth[row], depth)
        if self.keeps_registers:  # The last visit is the one with all paths merged.
            first: i64 = cython.cast(i64, row) * self.cpu.count
            memcpy(cython.address(self.exit_registers[first]), self.cpu.now, self.cpu.state_bytes)
        # A jump that is seen to use a table on one path does so on all.
        if kind != c.JUMP or uses_table(value) or not uses_table(self.exit_value[row]):
            self.exit_value[row] = value
        return 0

    def run_instruction(self, row: cython.int) -> cython.bint:
        """Returns whether control goes on to the next instruction."""
        patch: i64
        for patch in range(self.first_patch[row], self.first_patch[row + 1]):
            self.patch_depth[patch] = max(self.patch_depth[patch], self.cpu.depth(), 0)
            if self.patch_row[patch] >= 0:
                self.arrive(self.block_at[self.patch_row[patch]], self.cpu.now)
        self.cpu.run(row)
        flow: cython.int = self.flow[row]
        if flow == c.PLAIN:
            return True
        if self.outlined_at[row] >= 0:
            return self.run_outlined(row, 0)
        if self.is_call[flow]:
            return self.call(row)
        if flow in (c.JUMP, c.CONDITIONAL_JUMP):
            return self.jump(row)
        # Retpolines and Thumb-1 veneers return to an address that they have just stored.
        is_stored: cython.bint = (
            self.cpu.now[c.DESTINATION] == self.cpu.stored_value != c.RETURN_ADDRESS
        )
        if flow == c.RETURN and not (is_stored and self.cpu.stored_slot != c.NO_SLOT):
            self.cpu.findings |= c.RETURNS | c.UNBALANCED * (
                self.cpu.depth() > self.cpu.pushed_by_call
            )
        elif flow in (c.RETURN, c.INDIRECT_JUMP):
            self.jump_indirectly(row)
        elif flow == c.INVALID:
            self.cpu.findings |= c.UNDECODED | c.RETURNS
        elif flow == c.TRAP and self.cpu.padding[row] and row + 1 < self.first_row[self.high_range]:
            return not self.cpu.padding[row + 1]  # A debugger resumes after a lone int3.
        return False

    def run_outlined(self, row: cython.int, level: cython.int) -> cython.bint:
        """An outlined function is a straight piece of its caller, even of its prologue."""
        is_call: cython.bint = self.flow[row] == c.CALL
        pushed: i64 = self.cpu.pushed_by_call * is_call
        self.cpu.set_stack_pointer(deeper(self.cpu.now[self.cpu.sp], pushed), self.cpu.sp)
        # Its own walk counts what it pushes. Only what that cannot see is added to the call.
        stack: i64 = deeper(self.cpu.now[self.cpu.sp], -pushed)
        inner: cython.int
        for inner in range(
            self.outlined_at[row], min(self.outlined_at[row] + c.LONGEST_OUTLINED, len(self.flow))
        ):
            before: i64 = self.cpu.now[self.cpu.sp]
            self.cpu.run(inner)
            flow: cython.int = self.flow[inner]
            if self.cpu.loads_stack_pointer(inner):
                stack += max(self.cpu.now[self.cpu.sp] - before, 0)
            if self.outlined_at[inner] >= 0 and level < c.DEEPEST_OUTLINING:
                self.run_outlined(inner, level + 1)
                stack += max(self.cpu.now[self.cpu.sp] - before, 0)
            elif flow not in (c.PLAIN, c.RETURN):
                self.cpu.findings |= c.UNDECODED * (self.outlined_at[inner] >= 0 or flow > c.RETURN)
                self.cpu.forget(inner, True)
                self.gather(self.at_calls)
            if flow not in (c.PLAIN, c.CALL, c.INDIRECT_CALL):
                break
        self.cpu.pop(pushed)
        if level == 0:
            self.leave(
                row, c.CALL if is_call else c.JUMP, pack(c.CONSTANT, self.operand[row]), stack
            )
        return is_call and not self.never_returns[row]

    def call(self, row: cython.int) -> cython.bint:
        if self.jumps_to[row] >= 0:  # A subroutine within the function.
            self.has_subroutines = True
            self.cpu.set_stack_pointer(
                deeper(self.cpu.now[self.cpu.sp], self.cpu.pushed_by_call), self.cpu.sp
            )
            if self.cpu.link >= 0:
                self.cpu.now[self.cpu.link] = c.RETURN_ADDRESS
            self.cpu.subroutine_slot = self.cpu.depth()
            self.arrive(self.block_at[self.jumps_to[row]], self.cpu.now)
            self.cpu.pop(self.cpu.pushed_by_call)
        elif self.flow[row] == c.CALL:
            self.leave(row, c.CALL, pack(c.CONSTANT, self.operand[row]), self.cpu.now[self.cpu.sp])
        else:
            self.leave(row, c.CALL, self.cpu.now[c.DESTINATION], self.cpu.now[self.cpu.sp])
        self.cpu.forget(row, self.jumps_to[row] < 0)
        self.gather(self.at_calls)
        return not self.never_returns[row]

    def jump(self, row: cython.int) -> cython.bint:
        target: cython.int = self.jumps_to[row]
        if target < 0:
            self.leave(row, c.JUMP, pack(c.CONSTANT, self.operand[row]), self.cpu.now[self.cpu.sp])
        elif kind_of(self.cpu.compared) == c.STACK and row - c.LONGEST_PROBE_LOOP <= target < row:
            # A loop that probes each page of a large frame, until it has come down to its end.
            self.cpu.set_stack_pointer(
                max(self.cpu.compared, self.cpu.now[self.cpu.sp]), self.cpu.sp
            )
        else:
            self.arrive(self.block_at[target], self.cpu.now)
        self.cpu.compared = 0
        return self.flow[row] == c.CONDITIONAL_JUMP and not self.condition[row]

    def jump_indirectly(self, row: cython.int) -> cython.int:
        value: i64 = self.cpu.now[c.DESTINATION]
        self.cpu.findings |= c.RETURNS
        if value == c.RETURN_ADDRESS:
            return 0
        if self.flow[row] == c.RETURN:  # On x86 the return pops what was stored.
            self.cpu.pop(self.cpu.pushed_by_call)
        self.leave(row, c.JUMP, value, self.cpu.now[self.cpu.sp])
        has_frame: cython.bint = self.cpu.depth() > self.cpu.pushed_by_call
        is_first: cython.bint = self.depth_at(self.at_jumps) == c.UNREACHED
        if uses_table(value) or has_frame or is_first:
            self.gather(self.at_jumps)
        if kind_of(value) not in (c.CONSTANT, c.SLOT) or has_frame:
            self.cpu.findings |= c.DISPATCHES
        return 0
