# cython: initializedcheck=False, wraparound=False, show_performance_hints=False
"""Runs instructions on what is known of the registers, as `terms.Value` describes it.

Depths count from the caller's stack pointer, so on x86 a function starts at 8. A greater packed
STACK value is a deeper one.
"""

import cython
import numpy as np
from cython.cimports.postlink.core.native import i64, u32, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.program.walk import constants as c
from cython.cimports.postlink.program.walk._interpreter import (
    deeper,
    fresh,
    kind_of,
    number_of,
    pack,
)

from postlink.arch.catalog import Translation
from postlink.arch.steps import Registers
from postlink.core.arrays import Addresses


class Interpreter:
    """`references` gathers each address that is formed or loaded from, after its function.

    Numbers below `lowest_address` are no addresses, nor are immediates unless `absolute`.
    `bounds` has the start and the end of each run of the file's own addresses, ascending.
    """

    def __init__(
        self,
        code: Translation,
        registers: Registers,
        word: int,
        lowest_address: int,
        absolute: bool,
        bounds: Addresses,
    ) -> None:
        self.flow, self.operand, self.shape = code.instructions.flow, code.operand, code.shape
        self.first_step, self.steps = code.first_step, code.steps.ravel()
        first_op = np.append(code.steps[:, c.OP], c.LOSE)[
            code.first_step[: len(code.first_step) - 1]
        ]
        is_padding = (first_op == c.PADDING) & (np.diff(code.first_step) > 0)
        self.padding = is_padding.view(np.uint8).take(code.shape)
        self.count, self.sp, self.word = registers.total, registers.stack, word
        self.state_bytes = self.count * cython.sizeof(i64)
        self.link = -1 if registers.link is None else registers.link
        self.pushed_by_call = word if registers.link is None else 0
        self.red_zone = registers.red_zone
        self.frame_registers, self.kept_by_calls = registers.frame, registers.kept_by_calls
        self.lowest_address, self.absolute, self.bounds = lowest_address, absolute, bounds
        self.references = Vector(np.int64)
        self.now: list[int]

    def enter(self, function: cython.int, traits: cython.int) -> None:
        self.function, self.traits, self.findings = function, traits, 0
        self.deepest, self.around_stack, self.below_stack = self.pushed_by_call, -1, False
        self.link_slot = self.pushed_by_call if self.link < 0 else c.NO_SLOT
        self.base_slot = self.subroutine_slot = c.NO_SLOT
        number: cython.int
        for number in range(self.count):
            self.now[number] = c.RETURN_ADDRESS if number == self.link else fresh(-1, number)
        self.now[self.sp] = pack(c.STACK, self.pushed_by_call)

    def depth(self) -> i64:
        return number_of(self.now[self.sp])

    def pop(self, size: i64) -> None:
        self.now[self.sp] = deeper(self.now[self.sp], -size)

    def forget(self, row: cython.int, keeps_convention: cython.bint) -> None:
        """Lose what a call may change. Any callee keeps the stack and frame pointers."""
        kept: u64 = self.kept_by_calls if keeps_convention else 0
        number: cython.int
        for number in range(self.count):
            is_frame: cython.bint = self.frame_registers >> number & 1
            if not (
                number == self.sp
                or kept >> number & 1
                or (is_frame and kind_of(self.now[number]) == c.STACK)
            ):
                self.now[number] = fresh(row, number)
        self.stored_slot = c.NO_SLOT

    def merge(
        self, known: cython.pointer[i64], values: cython.pointer[i64], place: i64
    ) -> cython.bint:
        """Where paths meet, the deeper stack pointer wins, and registers that differ are lost."""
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
            elif kind_of(old) in (c.STACK, c.MOVING) or kind_of(new) in (c.STACK, c.MOVING):
                new = c.MOVING
            elif self.is_foreign(old):
                new = old
            elif not self.is_foreign(new):
                new = fresh(place, number)
            changed |= new != old
            known[number] = new
        return changed

    def loads_stack_pointer(self, row: cython.int) -> cython.bint:
        """Whether the row sets it from another register, rather than moving it by a constant."""
        shape: i64 = self.shape[row]
        immediate: i64 = -1  # The register that has the instruction's own constant.
        i: i64
        for i in range(self.first_step[shape], self.first_step[shape + 1]):
            step: cython.pointer[cython.const[i64]] = cython.address(self.steps[c.STEP_FIELDS * i])
            if step[c.OP] <= c.LOSE and step[c.RESULT] == self.sp:
                is_sum: cython.bint = step[c.OP] in (c.SUM, c.DIFFERENCE)
                is_move: cython.bint = step[c.OP] == c.ADD or (
                    is_sum and step[c.RIGHT] == immediate
                )
                if not is_move or step[c.LEFT] != self.sp:
                    return True
            immediate = step[c.RESULT] if step[c.OP] == c.SET else -1
        return False

    def run(self, row: cython.int) -> cython.int:
        if self.flow[row] != c.PLAIN:
            self.now[c.DESTINATION] = fresh(row, c.DESTINATION)
        shape: i64 = self.shape[row]
        step: i64
        for step in range(self.first_step[shape], self.first_step[shape + 1]):
            self.run_step(row, cython.address(self.steps[c.STEP_FIELDS * step]))
        return 0

    def run_step(self, row: cython.int, step: cython.pointer[cython.const[i64]]) -> cython.int:
        op: i64 = step[c.OP]
        if op > c.LOSE:
            self.observe(row, step)
            return 0
        left: i64 = self.now[step[c.LEFT]]
        number: i64 = step[c.NUMBER]
        value: i64 = fresh(row, step[c.RESULT])
        if op == c.SET:
            value = self.constant(number)
        elif op == c.NEARBY:
            value = self.constant(self.operand[row])
        elif op == c.ADD:
            value = self.moved(left, number) if number else left
        elif op == c.LOAD:
            value = self.load(self.moved(left, number), self.flow[row] == c.RETURN)
        elif op in (c.SUM, c.DIFFERENCE):
            value = self.combine(left, self.now[step[c.RIGHT]], 1 if op == c.SUM else -1, value)
        elif op != c.LOSE:
            value = self.change_bits(step, value)
        return self.assign(row, step, value)

    def assign(
        self, row: cython.int, step: cython.pointer[cython.const[i64]], value: i64
    ) -> cython.int:
        if step[c.RESULT] == self.sp:
            # Past a switch, a register may have values that the walk has not seen.
            by_register: cython.bint = step[c.LEFT] != self.sp or step[c.RIGHT] < self.count
            is_sure: cython.bint = self.traits & c.FIXED or not self.findings & c.DISPATCHES
            if (
                by_register
                and not is_sure
                and kind_of(value) == c.STACK
                and value > self.now[self.sp]
            ):
                self.findings |= c.ALLOCA
            return self.set_stack_pointer(value, step[c.LEFT])
        self.now[step[c.RESULT]] = value
        if value == self.now[self.sp] and not self.frame_registers >> step[c.RESULT] & 1:
            self.reach(value)
        if kind_of(value) not in (c.CONSTANT, c.SLOT, c.INDEXED) or self.flow[row] != c.PLAIN:
            return 0
        is_copy: cython.bint = step[c.OP] == c.ADD and step[c.NUMBER] == 0
        is_number: cython.bint = step[c.OP] == c.SET and not self.absolute
        is_half: cython.bint = step[c.OP] == c.NEARBY and step[c.NUMBER] != 0
        return 0 if is_copy or is_number or is_half else self.refer_to(value)

    def refer_to(self, value: i64) -> cython.int:
        if cython.cast(u64, number_of(value)) >= self.lowest_address:
            self.references.push(self.function)
            self.references.push(value)
        return 0

    def set_stack_pointer(self, value: i64, source: cython.int) -> cython.int:
        if kind_of(value) == c.STACK and -c.LARGEST_FRAME < number_of(value) < c.LARGEST_FRAME:
            self.now[self.sp] = value
            self.touch(number_of(value))
            return 0
        # The depth stays as it is. That is right for start-up code that loads the stack's top,
        # and more than enough for an epilogue.
        self.findings |= c.INEXACT
        restores: cython.bint = self.traits & c.FIXED and self.frame_registers >> source & 1
        if kind_of(value) != c.CONSTANT and not restores:
            self.findings |= c.ALLOCA if kind_of(value) == c.MOVING else c.SWITCHES_STACK
        return 0

    def observe(self, row: cython.int, step: cython.pointer[cython.const[i64]]) -> cython.int:
        """The steps that have no result."""
        op: i64 = step[c.OP]
        left: i64 = self.now[step[c.LEFT]]
        slot: i64 = number_of(left) - cython.cast(cython.int, step[c.NUMBER])
        if op == c.COMPARE:
            self.compared = left
        elif op == c.OPAQUE:
            self.findings |= 0 if self.traits & c.FIXED else c.UNDECODED
            self.forget(row, False)
        elif op == c.REACH and kind_of(left) == c.STACK:
            self.reach(pack(c.STACK, slot))
        elif op < c.PADDING and kind_of(left) == c.STACK:
            self.touch(slot)
            if op == c.STORE and self.now[step[c.RIGHT]] == c.RETURN_ADDRESS:
                self.link_slot = slot
            elif op == c.STORE:
                # To realign a frame, GCC's prologue saves the caller's stack pointer.
                if self.now[step[c.RIGHT]] == pack(c.STACK, 0) and self.base_slot == c.NO_SLOT:
                    self.base_slot = slot
                is_return: cython.bint = slot in (self.pushed_by_call, self.subroutine_slot)
                if self.link < 0 and is_return and step[c.NUMBER] >= 0:
                    self.findings |= c.REDIRECTS
                self.stored_slot, self.stored_value = slot, self.now[step[c.RIGHT]]
        elif op in (c.STORE, c.TOUCH) and kind_of(left) == c.CONSTANT and step[c.NUMBER]:
            self.refer_to(self.moved(left, step[c.NUMBER]))
        return 0

    def touch(self, depth: i64) -> None:
        if depth < c.LARGEST_FRAME:
            self.deepest = max(self.deepest, depth)

    def reach(self, value: i64) -> None:
        self.around_stack = max(self.around_stack, self.depth())
        self.below_stack |= self.now[self.sp] < value <= deeper(self.now[self.sp], self.red_zone)

    def is_foreign(self, value: i64) -> cython.bint:
        """Whether it was read from outside the file. What is read through it stays so marked."""
        if kind_of(value) not in (c.SLOT, c.ELEMENT):
            return False
        address: u64 = number_of(value)
        passed: cython.int = 0
        while passed < len(self.bounds) and self.bounds[passed] <= address:
            passed += 1
        return passed % 2 == 0

    def constant(self, number: u64) -> i64:
        return pack(c.CONSTANT, cython.cast(u32, number) if self.word == 4 else number)

    def moved(self, value: i64, distance: i64) -> i64:
        kind: cython.int = kind_of(value)
        if self.word == 4:
            distance = cython.cast(cython.int, distance)
        step: u64 = distance
        if kind == c.CONSTANT:
            return self.constant(number_of(value) + step)
        if kind in (c.STACK, c.INDEXED):
            return pack(kind, number_of(value) + (-step if kind == c.STACK else step))
        if kind == c.MOVING or distance == 0:
            return value
        # An offset this large is the address of a table, and the register is an index into it.
        if self.absolute and distance > c.LARGEST_OFFSET:
            return pack(c.INDEXED, distance)
        return value if self.is_foreign(value) else fresh(value, distance)

    def load(self, address: i64, is_return: cython.bint) -> i64:
        kind: cython.int = kind_of(address)
        if kind in (c.CONSTANT, c.INDEXED):
            return pack(c.SLOT if kind == c.CONSTANT else c.ELEMENT, number_of(address))
        if kind == c.STACK:
            self.touch(number_of(address))
            if is_return and number_of(address) == self.stored_slot:
                return self.stored_value
            if number_of(address) == self.link_slot:
                return c.RETURN_ADDRESS
            if number_of(address) == self.base_slot:
                return pack(c.STACK, 0)
        return address if self.is_foreign(address) else fresh(address, -1)

    def combine(self, left: i64, right: i64, sign: i64, unknown: i64) -> i64:
        """A sum, or with a negative sign a difference."""
        if sign > 0 and (kind_of(right) in (c.STACK, c.MOVING) or kind_of(left) == c.CONSTANT):
            left, right = right, left
        if kind_of(right) == c.CONSTANT and (kind_of(left) in (c.CONSTANT, c.STACK) or sign < 0):
            return self.moved(left, sign * number_of(right))
        if kind_of(left) in (c.STACK, c.MOVING):
            return unknown if kind_of(right) in (c.STACK, c.MOVING) else c.MOVING
        if kind_of(right) == c.CONSTANT:
            is_small: cython.bint = cython.cast(u64, number_of(right)) < self.lowest_address
            offset: i64 = (
                cython.cast(cython.int, number_of(right)) if self.word == 4 else number_of(right)
            )
            is_small |= -c.LARGEST_OFFSET <= offset < 0
            return (
                self.moved(left, number_of(right))
                if is_small
                else pack(c.INDEXED, number_of(right))
            )
        if kind_of(left) == c.INDEXED and sign > 0:
            return left
        return left if self.is_foreign(left) else right if self.is_foreign(right) else unknown

    def change_bits(self, step: cython.pointer[cython.const[i64]], unknown: i64) -> i64:
        op: i64 = step[c.OP]
        number: i64 = step[c.NUMBER]
        kind: cython.int = kind_of(self.now[step[c.LEFT]])
        bits: u64 = number_of(self.now[step[c.LEFT]])
        one: u64 = 1
        if kind == c.CONSTANT and op == c.INSERT:
            position: i64 = step[c.RIGHT]
            return self.constant(bits & ~(0xFFFF * one << position) | number * one << position)
        if kind == c.CONSTANT and op == c.AND:
            return self.constant(bits & number)
        if kind == c.CONSTANT:
            return self.constant(
                bits << (number & c.SHIFT_MASK) if number >= 0 else bits >> (-number & c.SHIFT_MASK)
            )
        if kind == c.STACK and op == c.SHIFT and number < 0:
            return pack(c.SHIFTED, bits << c.SHIFT_BITS | -number & c.SHIFT_MASK)
        if kind == c.SHIFTED and op == c.SHIFT and number == bits & c.SHIFT_MASK:
            kind, op, bits, number = c.STACK, c.AND, bits >> c.SHIFT_BITS, -(one << number)
        if kind == c.STACK and op == c.AND and -c.LARGEST_FRAME < number < 0:
            # Aligning costs most when the pointer is one word short of the next boundary.
            slack: u64 = ~number & -self.word if bits % self.word == 0 else ~number
            return pack(c.STACK, bits + slack)
        return c.MOVING if kind in (c.STACK, c.MOVING, c.SHIFTED) else unknown
