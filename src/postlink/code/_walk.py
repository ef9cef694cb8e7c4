"""Follows every path through a function, with what is known of each register.

The invariant: on entry to each block, the recorded stack pointer is at least as deep as on any
real execution. Where paths meet, the deeper one wins and registers that differ become unknown.
Where that cannot be kept up, the walk says so with a `Finding`.

Depths count from the caller's stack pointer, so on x86 a function starts at 8.
"""

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.core.native import (
    I32sOut,
    I64s,
    I64sOut,
    U8s,
    U8sOut,
    U32s,
    U64s,
    i64,
    u64,
)
from cython.cimports.postlink.core.vector import Vector

from postlink.code.effects.catalog import Code
from postlink.code.effects.steps import Registers
from postlink.core.arrays import Array

# The enumerations of flow.py, walk_terms.py and effects/steps.py, as C constants.
from cython.cimports.postlink.code import walk_constants as c  # isort: skip


@cython.final
@cython.cclass
class Walker:
    """Walks the functions of one batch of code. A function is one or more ranges of it."""

    address: U64s
    size: U8s
    flow: U8s
    condition: U8s
    operand: U64s
    callee: U8s
    shape: U32s
    first_step: I64s
    steps: I64s
    first_row: I64s

    count: cython.int
    sp: cython.int
    link: cython.int
    frame_registers: u64
    kept_by_calls: u64
    word: i64
    pushed_by_call: i64
    red_zone: i64
    lowest_address: u64
    absolute: cython.bint

    # For each row: the row that it jumps to and the block that it starts, or -1; and its exit.
    jumps_to: I32sOut
    block_at: I32sOut
    is_seed: U8sOut
    exit_kind: U8sOut
    exit_depth: I64sOut
    exit_value: I64sOut
    references: Vector

    # For each block of the current function; the last two gather indirect jumps and calls.
    states: I64sOut
    block_row: I32sOut
    pending: U8sOut
    deepenings: U8sOut
    blocks: cython.int
    next_block: cython.int

    # Of the current function.
    function: cython.int
    low_range: cython.int
    high_range: cython.int
    traits: cython.int
    findings: cython.int
    deepest: i64
    around_stack: i64
    below_stack: cython.bint
    has_subroutines: cython.bint
    link_slot: i64

    # Of the current block.
    now: i64[40]
    skipped: i64[40]
    stored_slot: i64
    stored_value: i64
    compared: i64

    def __init__(self, code: Code, callee: Array, registers: Registers, word: int) -> None:
        rows = code.instructions
        self.address, self.size, self.flow = rows.address, rows.size, rows.flow
        self.condition, self.first_row = rows.condition, rows.first
        self.operand, self.callee, self.shape = code.operand, callee, code.shape
        self.first_step, self.steps = code.first_step, code.steps.ravel()
        self.count, self.sp, self.word = registers.total, registers.stack, word
        self.link = -1 if registers.link is None else registers.link
        self.pushed_by_call = word if registers.link is None else 0
        self.red_zone = registers.red_zone
        self.frame_registers = sum([1 << number for number in registers.frame])
        self.kept_by_calls = sum([1 << number for number in registers.kept_by_calls])
        self.jumps_to, self.block_at = np.full((2, len(rows) + 1), -1, np.int32)
        self.is_seed, self.exit_kind = np.zeros((2, len(rows) + 1), np.uint8)
        self.exit_depth, self.exit_value = np.zeros((2, len(rows) + 1), np.int64)
        self.references = Vector(np.int64)
        self.reserve(256)

    def walk(
        self, first_range: I64s, own: I64s, traits: U8s, lowest_address: int, absolute: bool
    ) -> tuple[Array, Array]:
        """Each function's greatest depth and findings.

        It starts with its first range. The first `own` of them belong to it, and the others are
        those of functions that it jumps into. `absolute`: whether an immediate may be an address.
        """
        self.lowest_address, self.absolute = lowest_address, absolute
        deepest: I64sOut = np.zeros(len(traits), np.int64)
        findings: U8sOut = np.zeros(len(traits), np.uint8)
        i: cython.int
        for i in range(len(traits)):
            self.function, self.traits = i, traits[i]
            self.low_range, self.high_range = first_range[i], first_range[i + 1]
            self.walk_function(self.low_range + own[i])
            deepest[i], findings[i] = self.deepest, self.findings
        return np.asarray(deepest), np.asarray(findings)

    def exits(self) -> tuple[Array, Array, Array]:
        """For each row: how it leaves the function, at what depth, and the value of its target."""
        return np.asarray(self.exit_kind), np.asarray(self.exit_depth), np.asarray(self.exit_value)

    def referenced(self) -> Array:
        """Pairs of a function and an address that it forms (CONSTANT) or loads from (SLOT)."""
        pairs: Array = self.references.finish().reshape(-1, 2)
        return pairs

    @cython.cfunc
    def reserve(self, blocks: cython.int) -> cython.int:
        self.states = np.empty(cython.cast(i64, blocks) * self.count, np.int64)
        self.block_row = np.empty(blocks, np.int32)
        self.pending, self.deepenings = np.empty((2, blocks), np.uint8)
        return 0

    @cython.cfunc
    def walk_function(self, own_end: cython.int) -> cython.int:
        entry: cython.int = self.first_row[self.low_range]
        self.deepest, self.findings = self.pushed_by_call, 0
        self.around_stack, self.below_stack, self.has_subroutines = -1, False, False
        self.link_slot = self.pushed_by_call if self.link < 0 else c.NO_SLOT
        if entry == self.first_row[self.low_range + 1] or self.flow[entry] == c.DATA:
            self.findings = c.UNDECODED | c.RETURNS
            return 0
        self.find_blocks()
        number: cython.int
        for number in range(self.count):
            self.now[number] = c.RETURN_ADDRESS if number == self.link else _fresh(-1, number)
        self.now[self.sp] = _pack(c.STACK, self.pushed_by_call)
        self.arrive(0, self.now)
        self.settle()
        self.visit_the_unreached(own_end)
        # Only a function that makes no calls can keep an array in the red zone.
        if self.around_stack >= 0 and (self.below_stack or not self.is_reached(self.blocks + 1)):
            self.deepest = max(self.deepest, self.around_stack + self.red_zone)
        if self.has_subroutines or (self.findings & c.INEXACT and self.traits & c.FIXED):
            self.findings &= ~c.UNBALANCED
        return 0

    @cython.cfunc
    def find_blocks(self) -> cython.int:
        low: cython.int = self.first_row[self.low_range]
        high: cython.int = self.first_row[self.high_range]
        row: cython.int
        part: cython.int
        for part in range(self.low_range, self.high_range):
            self.block_at[self.first_row[part]] = 0
        for row in range(low, high):
            flow: cython.int = self.flow[row]
            if flow in (c.CALL, c.JUMP, c.CONDITIONAL_JUMP):
                target: cython.int = self.row_at(self.operand[row])
                is_inner: cython.bint = low < target < self.first_row[self.low_range + 1]
                if target >= 0 and (flow != c.CALL or is_inner):
                    self.jumps_to[row], self.block_at[target] = target, 0
            stops: cython.bint = flow in (c.JUMP, c.INDIRECT_JUMP, c.RETURN, c.TRAP, c.DATA)
            if stops or self.callee[row] == c.NEVER_RETURNS or self.is_padding(row):
                self.block_at[row + 1] = 0
        self.block_at[high] = -1
        self.blocks = 0
        for row in range(low, high):
            self.blocks += self.block_at[row] == 0
        if self.blocks + 2 > len(self.block_row):
            self.reserve(2 * self.blocks + 2)
        block: cython.int = 0
        for row in range(low, high):
            if self.block_at[row] == 0:
                self.block_at[row], self.block_row[block] = block, row
                block += 1
        for block in range(self.blocks + 2):
            self.pending[block] = self.deepenings[block] = 0
            self.states[block * self.count + self.sp] = c.UNREACHED
        self.next_block = 0
        return 0

    @cython.cfunc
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

    @cython.cfunc
    @cython.inline
    def is_padding(self, row: cython.int) -> cython.bint:
        step: i64 = self.first_step[self.shape[row]]
        return step < self.first_step[self.shape[row] + 1] and self.steps[5 * step] == c.PADDING

    @cython.cfunc
    @cython.inline
    def state(self, block: cython.int) -> cython.pointer[i64]:
        return cython.address(self.states[cython.cast(i64, block) * self.count])

    @cython.cfunc
    @cython.inline
    def is_reached(self, block: cython.int) -> cython.bint:
        return self.state(block)[self.sp] != c.UNREACHED

    @cython.cfunc
    def arrive(self, block: cython.int, values: cython.pointer[i64]) -> cython.int:
        """Merge one more path into a block, and queue the block if that tells anything new."""
        known: cython.pointer[i64] = self.state(block)
        changed: cython.bint = known[self.sp] == c.UNREACHED
        if changed:
            memcpy(known, values, 8 * self.count)
        else:
            if values[self.sp] > known[self.sp]:
                if self.deepenings[block] == c.MOST_DEEPENINGS:  # A loop that grows the stack.
                    self.findings |= c.ALLOCA
                    return 0
                self.deepenings[block] += 1
            changed = self.merge(known, values, -2 - block)
        if changed:
            self.pending[block] = True
            self.next_block = min(self.next_block, block)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def merge(
        self, known: cython.pointer[i64], values: cython.pointer[i64], place: i64
    ) -> cython.bint:
        changed: cython.bint = False
        number: cython.int
        for number in range(self.count):
            old: i64 = known[number]
            new: i64 = values[number]
            if old == new:
                continue
            if number == self.sp:
                self.findings |= c.INEXACT
                new = max(old, new)
            elif old & 7 in (c.STACK, c.MOVING) or new & 7 in (c.STACK, c.MOVING):
                new = c.MOVING
            else:
                new = _fresh(place, number)
            changed |= new != old
            known[number] = new
        return changed

    @cython.cfunc
    def settle(self) -> cython.int:
        while self.next_block < self.blocks:
            block: cython.int = self.next_block
            self.next_block += 1
            if self.pending[block]:
                self.pending[block] = False
                self.run_block(block)
        return 0

    @cython.cfunc
    def visit_the_unreached(self, own_end: cython.int) -> cython.int:
        """Start the cases of switches, and landing pads, as deep as whatever can lead to them.

        A second round is for a switch or a call that only the first brought to light. A compiler
        writes one prologue, so a fixed frame needs no third.
        """
        if not (self.traits & c.SIZED or self.findings & c.DISPATCHES):
            return 0
        end: cython.int = self.first_row[
            self.high_range if self.findings & c.DISPATCHES else own_end
        ]
        seed = cython.declare(i64[40])
        memcpy(seed, self.state(0), 8 * self.count)
        seeded: cython.bint = False
        attempt: cython.int
        number: cython.int
        block: cython.int
        for attempt in range(3):
            source: cython.int = self.blocks + self.is_entered_from_calls()
            if attempt and not (seeded and self.state(source)[self.sp] > seed[self.sp]):
                break
            if attempt == 2:
                self.findings |= 0 if self.traits & c.FIXED else c.ALLOCA
                break
            if self.is_reached(source):
                memcpy(seed, self.state(source), 8 * self.count)
            for number in range(self.count if source > self.blocks else 0):
                seed[number] = seed[number] if seed[number] & 7 == c.STACK else _fresh(-1, number)
            for block in range(self.blocks):
                row: cython.int = self.block_row[block]
                if not attempt and row < end and not self.is_reached(block):
                    self.is_seed[row] = self.flow[row] != c.DATA and not self.is_padding(row)
                if self.is_seed[row]:
                    seeded = True
                    self.arrive(block, seed)
                    self.settle()
        return 0

    @cython.cfunc
    def is_entered_from_calls(self) -> cython.bint:
        """Whether unreached code starts from the state at calls, not that at indirect jumps."""
        is_deeper: cython.bint = (
            self.state(self.blocks + 1)[self.sp] > self.state(self.blocks)[self.sp]
        )
        return is_deeper and (self.traits & c.CATCHES or not self.findings & c.DISPATCHES)

    @cython.cfunc
    def gather(self, block: cython.int) -> cython.int:
        """Keep the registers of the deepest indirect jumps, or of the deepest calls."""
        known: cython.pointer[i64] = self.state(block)
        if known[self.sp] != c.UNREACHED and known[self.sp] != self.now[self.sp]:
            self.findings |= c.INEXACT if block == self.blocks or self.traits & c.CATCHES else 0
        if self.now[self.sp] > known[self.sp]:
            memcpy(known, self.now, 8 * self.count)
        elif self.now[self.sp] == known[self.sp]:
            self.merge(known, self.now, -2 - block)
        return 0

    @cython.cfunc
    def run_block(self, block: cython.int) -> cython.int:
        row: cython.int = self.block_row[block]
        last: cython.int = self.first_row[self.high_range] - 1
        memcpy(self.now, self.state(block), 8 * self.count)
        self.stored_slot, self.compared = c.NO_SLOT, 0
        in_run: cython.bint = False
        while True:
            # Neighbours with the same condition run or are skipped together.
            condition: cython.int = self.condition[row]
            if condition and not in_run:
                memcpy(self.skipped, self.now, 8 * self.count)
            goes_on: cython.bint = self.run_instruction(row)
            is_last: cython.bint = row == last or self.block_at[row + 1] >= 0
            in_run = condition and goes_on and not is_last and self.condition[row + 1] == condition
            if condition and not in_run:
                if goes_on:
                    self.merge(self.now, self.skipped, row)
                else:
                    memcpy(self.now, self.skipped, 8 * self.count)
            elif not goes_on:
                return 0
            if is_last:
                return self.fall_through(row)
            row += 1

    @cython.cfunc
    def fall_through(self, row: cython.int) -> cython.int:
        following: u64 = self.address[row] + self.size[row]
        target: cython.int = row + 1
        if target == self.first_row[self.high_range] or self.address[target] != following:
            target = self.row_at(following)
        before: cython.int = row
        while before > max(row - 16, self.first_row[self.low_range]) and self.is_padding(before):
            before -= 1
        after_call: cython.bint = self.flow[before] in (c.CALL, c.INDIRECT_CALL)
        if target < 0 or self.block_at[target] < 0:
            if not (after_call and self.traits & c.SIZED):
                self.leave(row, c.FALL, _pack(c.CONSTANT, following))
        elif self.flow[target] == c.DATA:
            if after_call:  # GCC's Thumb-1 switch: the callee picks a case from this table.
                self.findings |= c.DISPATCHES
                self.gather(self.blocks)
            elif not self.traits & c.FIXED:
                self.findings |= c.UNDECODED
        else:
            # Coming back deeper than the place is known to be, the call cannot really return.
            known: i64 = self.state(self.block_at[target])[self.sp]
            if not (
                after_call and self.traits & c.FIXED and c.UNREACHED < known < self.now[self.sp]
            ):
                self.arrive(self.block_at[target], self.now)
        return 0

    @cython.cfunc
    def leave(self, row: cython.int, kind: cython.int, value: i64) -> cython.int:
        depth: i64 = (self.now[self.sp] >> 3) - (0 if kind == c.CALL else self.pushed_by_call)
        if kind == c.FALL:  # The instruction may have an exit of its own, too.
            self.exit_kind[row] |= c.FALL
        else:
            self.exit_kind[row] = self.exit_kind[row] & c.FALL | kind
            self.exit_value[row] = value
        self.exit_depth[row] = max(self.exit_depth[row], depth)
        return 0

    @cython.cfunc
    def run_instruction(self, row: cython.int) -> cython.bint:
        """Returns whether control goes on to the next instruction."""
        flow: cython.int = self.flow[row]
        if flow != c.PLAIN:
            self.now[c.DESTINATION] = _fresh(row, c.DESTINATION)
        step: i64
        for step in range(self.first_step[self.shape[row]], self.first_step[self.shape[row] + 1]):
            self.run_step(row, cython.address(self.steps[5 * step]))
        if flow == c.PLAIN:
            return True
        if flow in (c.CALL, c.INDIRECT_CALL):
            return self.call(row)
        if flow in (c.JUMP, c.CONDITIONAL_JUMP):
            return self.jump(row)
        if flow == c.RETURN and not self.is_disguised_jump():
            self.findings |= c.RETURNS
            if self.now[self.sp] >> 3 > self.pushed_by_call:
                self.findings |= c.UNBALANCED
        elif flow in (c.RETURN, c.INDIRECT_JUMP):
            self.jump_indirectly(row)
        elif flow == c.INVALID:
            self.findings |= c.UNDECODED | c.RETURNS
        elif flow == c.TRAP and self.is_padding(row) and row + 1 < self.first_row[self.high_range]:
            return not self.is_padding(row + 1)  # A debugger resumes after a lone int3.
        return False

    @cython.cfunc
    def is_disguised_jump(self) -> cython.bint:
        """Retpolines and Thumb-1 veneers return to an address that they have just stored."""
        return self.stored_slot != c.NO_SLOT and (
            self.now[c.DESTINATION] == self.stored_value != c.RETURN_ADDRESS
        )

    @cython.cfunc
    def call(self, row: cython.int) -> cython.bint:
        if self.jumps_to[row] >= 0:  # A subroutine within the function.
            self.has_subroutines = True
            self.set_stack_pointer(row, self.now[self.sp] + 8 * self.pushed_by_call, self.sp)
            if self.link >= 0:
                self.now[self.link] = c.RETURN_ADDRESS
            self.arrive(self.block_at[self.jumps_to[row]], self.now)
            self.now[self.sp] -= 8 * self.pushed_by_call
        elif self.flow[row] == c.CALL:
            self.leave(row, c.CALL, _pack(c.CONSTANT, self.operand[row]))
        else:
            self.leave(row, c.CALL, self.now[c.DESTINATION])
        keeps_convention: cython.bint = self.callee[row] != c.OUTLINED and self.jumps_to[row] < 0
        number: cython.int
        for number in range(self.count):
            is_frame: cython.bint = (
                self.frame_registers >> number & 1 and self.now[number] & 7 == c.STACK
            )
            if not (
                number == self.sp
                or is_frame
                or (keeps_convention and self.kept_by_calls >> number & 1)
            ):
                self.now[number] = _fresh(row, number)
        self.stored_slot = c.NO_SLOT
        self.gather(self.blocks + 1)
        return self.callee[row] != c.NEVER_RETURNS

    @cython.cfunc
    def jump(self, row: cython.int) -> cython.bint:
        target: cython.int = self.jumps_to[row]
        if target < 0:
            self.leave(row, c.JUMP, _pack(c.CONSTANT, self.operand[row]))
        elif self.compared & 7 == c.STACK and row - 4 <= target < row:
            # A loop that probes each page of a large frame, until it has come down to its end.
            self.set_stack_pointer(row, max(self.compared, self.now[self.sp]), self.sp)
        else:
            self.arrive(self.block_at[target], self.now)
        self.compared = 0
        return self.flow[row] == c.CONDITIONAL_JUMP and not self.condition[row]

    @cython.cfunc
    def jump_indirectly(self, row: cython.int) -> cython.int:
        value: i64 = self.now[c.DESTINATION]
        self.findings |= c.RETURNS
        if value == c.RETURN_ADDRESS:
            return 0
        if self.flow[row] == c.RETURN:  # On x86 the return pops what was stored.
            self.now[self.sp] -= 8 * self.pushed_by_call
        self.leave(row, c.JUMP, value)
        has_frame: cython.bint = self.now[self.sp] >> 3 > self.pushed_by_call
        if value & 7 in (c.INDEXED, c.ELEMENT) or has_frame or not self.is_reached(self.blocks):
            self.gather(self.blocks)
        if value & 7 not in (c.CONSTANT, c.SLOT) or has_frame:
            self.findings |= c.DISPATCHES
        return 0

    @cython.cfunc
    def set_stack_pointer(self, row: cython.int, value: i64, source: cython.int) -> cython.int:
        if value & 7 == c.STACK and -c.LARGEST_FRAME < value >> 3 < c.LARGEST_FRAME:
            self.now[self.sp] = value
            self.deepest = max(self.deepest, value >> 3)
            return 0
        # The depth stays as it is. That is right for start-up code that loads the stack's top,
        # and more than enough for an epilogue.
        self.findings |= c.INEXACT
        restores: cython.bint = self.traits & c.FIXED and self.frame_registers >> source & 1
        if value & 7 == c.CONSTANT or restores:
            return 0
        if value & 7 == c.MOVING:
            self.findings |= c.ALLOCA
            return 0
        following: cython.int
        for following in range(row + 1, min(row + 3, self.first_row[self.high_range])):
            if self.flow[following] == c.RETURN:
                self.now[self.sp] = _pack(c.STACK, self.pushed_by_call)
                return 0
            if self.flow[following] != c.PLAIN:
                break
        self.findings |= c.SWITCHES_STACK
        return 0

    @cython.cfunc
    @cython.inline
    def run_step(self, row: cython.int, step: cython.pointer[cython.const[i64]]) -> cython.int:
        op: i64 = step[0]
        left: i64 = self.now[step[2]]
        number: i64 = step[4]
        if op > c.LOSE:
            return self.observe(row, op, left, self.now[step[3]], number)
        value: i64 = _fresh(row, step[1])
        if op == c.SET:
            value = self.constant(number)
        elif op == c.NEARBY:
            value = self.constant(self.operand[row])
        elif op == c.ADD:
            value = self.moved(left, number) if number else left
        elif op == c.LOAD:
            value = self.load(self.moved(left, number), self.flow[row] == c.RETURN)
        elif op in (c.SUM, c.DIFFERENCE):
            value = self.combine(left, self.now[step[3]], 1 if op == c.SUM else -1, value)
        elif op != c.LOSE:
            value = self.change_bits(op, left, step[3], number, value)
        if step[1] == self.sp:
            # Past a switch, a register may have values that the walk has not seen.
            by_register: cython.bint = step[2] != self.sp or step[3] < self.count
            if by_register and self.findings & c.DISPATCHES and not self.traits & c.FIXED:
                self.findings |= (
                    c.ALLOCA if value & 7 == c.STACK and value > self.now[self.sp] else 0
                )
            return self.set_stack_pointer(row, value, step[2])
        self.now[step[1]] = value
        if value == self.now[self.sp] and not self.frame_registers >> step[1] & 1:
            self.reach(value)
        if value & 7 in (c.CONSTANT, c.SLOT) and (op != c.ADD or number):
            is_address: cython.bint = self.absolute or op != c.SET
            is_called: cython.bint = self.flow[row] != c.PLAIN
            if is_address and not is_called and cython.cast(u64, value >> 3) >= self.lowest_address:
                self.references.push(self.function)
                self.references.push(value)
        return 0

    @cython.cfunc
    def observe(self, row: cython.int, op: i64, left: i64, right: i64, number: i64) -> cython.int:
        """The steps that have no result."""
        if op == c.COMPARE:
            self.compared = left
        elif op == c.OPAQUE:
            self.findings |= 0 if self.traits & c.FIXED else c.UNDECODED
            register: cython.int
            for register in range(self.count):
                if register != self.sp:
                    self.now[register] = _fresh(row, register)
        elif op != c.PADDING and left & 7 == c.STACK:
            slot: i64 = (left >> 3) - number
            if op == c.REACH:
                return self.reach(_pack(c.STACK, slot))
            self.touch(slot)
            if op == c.STORE and right == c.RETURN_ADDRESS:
                self.link_slot = slot
            elif op == c.STORE:
                self.stored_slot, self.stored_value = slot, right
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def touch(self, depth: i64) -> cython.void:
        if depth < c.LARGEST_FRAME:
            self.deepest = max(self.deepest, depth)

    @cython.cfunc
    @cython.exceptval(check=False)
    def reach(self, value: i64) -> cython.int:
        self.around_stack = max(self.around_stack, self.now[self.sp] >> 3)
        self.below_stack |= self.now[self.sp] < value <= self.now[self.sp] + 8 * self.red_zone
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def constant(self, number: u64) -> i64:
        return _pack(c.CONSTANT, number & 0xFFFFFFFF if self.word == 4 else number)

    @cython.cfunc
    @cython.exceptval(check=False)
    def moved(self, value: i64, distance: i64) -> i64:
        kind: cython.int = value & 7
        if self.word == 4:
            distance = cython.cast(cython.int, distance)
        step: u64 = distance
        if kind == c.CONSTANT:
            return self.constant((value >> 3) + step)
        if kind in (c.STACK, c.INDEXED):
            return _pack(kind, (value >> 3) + (-step if kind == c.STACK else step))
        if kind == c.MOVING or distance == 0:
            return value
        # An offset this large is the address of a table, and the register is an index into it.
        if self.absolute and distance > 0xFFFF:
            return _pack(c.INDEXED, distance)
        return _fresh(value, distance)

    @cython.cfunc
    @cython.exceptval(check=False)
    def load(self, address: i64, is_return: cython.bint) -> i64:
        kind: cython.int = address & 7
        if kind in (c.CONSTANT, c.INDEXED):
            return _pack(c.SLOT if kind == c.CONSTANT else c.ELEMENT, address >> 3)
        if kind == c.STACK:
            self.touch(address >> 3)
            if is_return and address >> 3 == self.stored_slot:
                return self.stored_value
            if address >> 3 == self.link_slot:
                return c.RETURN_ADDRESS
        return _fresh(address, -1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def combine(self, left: i64, right: i64, sign: i64, unknown: i64) -> i64:
        """A sum, or with a negative sign a difference."""
        if sign > 0 and (right & 7 in (c.STACK, c.MOVING) or left & 7 == c.CONSTANT):
            left, right = right, left
        if right & 7 == c.CONSTANT and (left & 7 in (c.CONSTANT, c.STACK) or sign < 0):
            return self.moved(left, sign * (right >> 3))
        if left & 7 in (c.STACK, c.MOVING):
            return unknown if right & 7 in (c.STACK, c.MOVING) else c.MOVING
        if right & 7 == c.CONSTANT:
            is_small: cython.bint = cython.cast(u64, right >> 3) < self.lowest_address
            return self.moved(left, right >> 3) if is_small else _pack(c.INDEXED, right >> 3)
        return left if left & 7 == c.INDEXED and sign > 0 else unknown

    @cython.cfunc
    @cython.exceptval(check=False)
    def change_bits(self, op: i64, value: i64, position: i64, number: i64, unknown: i64) -> i64:
        kind: cython.int = value & 7
        bits: u64 = value >> 3
        one: u64 = 1
        if kind == c.CONSTANT and op == c.INSERT:
            return self.constant(bits & ~(0xFFFF * one << position) | number * one << position)
        if kind == c.CONSTANT and op == c.AND:
            return self.constant(bits & number)
        if kind == c.CONSTANT:
            return self.constant(bits << (number & 63) if number >= 0 else bits >> (-number & 63))
        if kind == c.STACK and op == c.SHIFT and number < 0:
            return _pack(c.SHIFTED, bits << 6 | -number & 63)
        if kind == c.SHIFTED and op == c.SHIFT and number == bits & 63:
            kind, op, bits, number = c.STACK, c.AND, value >> 9, -(one << number)
        if kind == c.STACK and op == c.AND and -c.LARGEST_FRAME < number < 0:
            # Aligning costs most when the pointer is one word short of the next boundary.
            return _pack(
                c.STACK, bits + (~number & -self.word if bits % self.word == 0 else ~number)
            )
        return c.MOVING if kind in (c.STACK, c.MOVING, c.SHIFTED) else unknown


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _pack(kind: u64, number: u64) -> i64:
    return number << 3 | kind


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _fresh(place: u64, detail: u64) -> i64:
    """An unknown value, which equals another only if both arose in the same way."""
    scatter: u64 = 0x9E3779B97F4A7C15
    mixed: u64 = (place * scatter + detail + 77) * scatter
    return _pack(c.UNKNOWN, mixed ^ mixed >> 29)
