"""Which variables lie where in a function's frame, and which slots only the function can change."""

from functools import cache
from typing import NamedTuple

from postlink.arch import Architecture
from postlink.arch.flow import Flow
from postlink.arch.steps import TEMPORARY, Op, signed
from postlink.dwarf.types import Type, TypeKind
from postlink.dwarf.variables import Local, VariablePlace, Where
from postlink.program.calls.narrowing.blocks import Body
from postlink.program.control_flow import CALLS

_FRAME_BASES = (Where.CFA, Where.REGISTER)
_ACCESSES = (Op.LOAD, Op.STORE, Op.TOUCH, Op.WRITE, Op.PUT, Op.GET)


class Home(NamedTuple):
    """A variable's place while the code from `start` up to `end` runs."""

    offset: int
    type: Type
    start: int
    end: int


class _Known(NamedTuple):
    """A number or an offset in the frame, to which something unknown may have been added."""

    number: int
    in_frame: bool = False
    is_indexed: bool = False


class FrameLayout:
    """Offsets count from the caller's stack pointer."""

    def __init__(
        self, arch: Architecture, body: Body, variables: list[Local], base: VariablePlace | None
    ) -> None:
        self._arch, self._registers, self._body = arch, arch.registers, body
        #: The offsets whose address the function forms.
        self.addressed: set[int] = set()
        self._before: dict[int, dict[int, _Known]] = {}
        self._lowered_to: list[int] = []
        self._homes_at: dict[int, list[Home]] = {}
        self._is_private: dict[int, bool] = {}
        self._visit_each_row()
        value_of = cache(self._after_prologue)
        self.homes: list[Home] = []
        for declared, location, start, end in variables:
            origin = {Where.IN_FRAME: base, Where.BY_REGISTER: location}.get(location.where)
            if origin is None or (origin is base and base.where not in _FRAME_BASES):
                continue
            offset = 0 if origin.where is Where.CFA else value_of(register_of(arch, origin))
            if offset is not None:
                self.homes.append(Home(offset + location.offset, declared, start, end))

    def homes_at(self, offset: int) -> list[Home]:
        """At any time: code is moved out of its scope, and scopes share slots."""
        if offset not in self._homes_at:
            self._homes_at[offset] = [h for h in self.homes if 0 <= offset - h.offset < h.type.size]
        return self._homes_at[offset]

    def is_private(self, offset: int) -> bool:
        """Whether a slot holds what the function last stored in it."""
        if offset not in self._is_private:
            if homes := self.homes_at(offset):
                self._is_private[offset] = not any(map(self._may_be_shared, homes))
            else:  # An object that has no name may be of any size.
                below = (a for a in self.addressed if a <= offset and (a >= 0) == (offset >= 0))
                self._is_private[offset] = all(map(self.homes_at, below))
        return self._is_private[offset]

    def _may_be_shared(self, home: Home) -> bool:
        return home.type.kind not in (TypeKind.POINTER, TypeKind.INTEGER, TypeKind.FLOAT) or any(
            0 <= offset - home.offset < home.type.size for offset in self.addressed
        )

    def _after_prologue(self, register: int) -> int | None:
        """Clang names the stack or the frame pointer, and means the value that it then has."""
        if register < 0 or not (self._registers.frame | 1 << self._registers.stack) >> register & 1:
            return None
        rows = self._body.instructions
        seen = {row: _offset(known.get(register)) for row, known in self._before.items()}
        offsets = [offset for offset in seen.values() if offset is not None]
        if register != self._registers.stack:
            return offsets[0] if len(set(offsets)) == 1 else None
        at_calls = [o for row, o in seen.items() if rows[row].flow in CALLS and o is not None]
        if not (self._arch.pushed_by_call and at_calls):
            return min(offsets, default=None)
        # What is pushed for a call is no part of the frame.
        return max(at_calls + self._lowered_to)

    def _visit_each_row(self) -> None:
        """Once is enough: compiled code has the same frame on each path to an instruction."""
        body, stack = self._body, self._registers.stack
        pending = [(0, {stack: _Known(-self._arch.pushed_by_call, True)})]
        while pending:
            row, known = pending.pop()
            if row < 0 or row in self._before:
                continue
            self._before[row], known, instruction = known, dict(known), body.instructions[row]
            for step in instruction.steps:
                self._run(known, instruction.operand, *step)
            if instruction.flow in CALLS:
                kept = self._registers.kept_by_calls | 1 << stack
                known = {number: value for number, value in known.items() if kept >> number & 1}
                pending[:0] = [(orphan, known) for orphan in body.orphans - self._before.keys()]
            pending += [(after, known) for after in body.branches(row)]
            if instruction.flow in (Flow.PLAIN, Flow.CONDITIONAL_JUMP, *CALLS):
                pending.append((body.following[row], known))
            elif instruction.is_conditional:
                pending.append((body.following[row], self._before[row]))

    def _run(
        self, known: dict[int, _Known], operand: int, op: int, result: int, *operands: int
    ) -> None:
        left, right, number = known.get(operands[0]), known.get(operands[1]), operands[2]
        if op in _ACCESSES and left and left.in_frame and left.is_indexed:
            self.addressed.add(left.number + number)
        if op in (Op.STORE, Op.PUT, Op.CHOOSE) and right and right.in_frame:
            self.addressed.add(right.number)
        if op > Op.LOSE:
            return
        value = _result(op, left, right, operand if op == Op.NEARBY else number)
        if value is None:
            known.pop(result, None)
            return
        known[result] = value = value._replace(
            number=signed(value.number, 8 * self._arch.file.address_size)
        )
        if result == self._registers.stack:
            if op in (Op.SUM, Op.DIFFERENCE) and left and value.number < left.number:
                self._lowered_to.append(value.number)
        elif value.in_frame and result < TEMPORARY:
            is_frame_pointer = self._registers.frame >> result & 1
            if not is_frame_pointer or operands[0] != self._registers.stack:
                self.addressed.add(value.number)


def _result(op: int, left: _Known | None, right: _Known | None, number: int) -> _Known | None:
    if op in (Op.SET, Op.NEARBY):
        return _Known(number)
    if op == Op.SUM and right and right.in_frame:
        left, right = right, left
    if left is None:
        return None
    if op == Op.ADD:
        return left._replace(number=left.number + number)
    if op in (Op.SUM, Op.DIFFERENCE) and right and not right.in_frame:
        return left._replace(number=left.number + right.number * (1 if op == Op.SUM else -1))
    return left._replace(is_indexed=True) if op == Op.SUM and left.in_frame else None


def _offset(value: _Known | None) -> int | None:
    return value.number if value and value.in_frame and not value.is_indexed else None


def register_of(arch: Architecture, location: VariablePlace) -> int:
    """-1 if it is no general register."""
    order = arch.registers.in_dwarf_order or range(arch.registers.total)
    return order[location.register] if location.register < len(order) else -1
