"""Runs one function on origins until nothing changes, and notes what each call is given."""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush

from postlink.arch.flow import Flow
from postlink.arch.steps import DESTINATION
from postlink.dwarf.types import Type
from postlink.dwarf.variables import Local, Where
from postlink.program.calls.narrowing.blocks import Body, BodyRow
from postlink.program.calls.narrowing.evaluator import IN_FRAME, Evaluator, OriginsByPlace
from postlink.program.calls.narrowing.frame import FrameLayout, register_of
from postlink.program.calls.narrowing.origins import ANYTHING, From, Origins, exactly
from postlink.program.calls.narrowing.world import World
from postlink.program.control_flow import CALLS, DIRECT

_RETURN_TWICE = ("setjmp", "vfork", "getcontext", "swapcontext")


@dataclass
class TrackedCall:
    """A call or a tail call, on all the paths to it."""

    #: None if it is through a pointer or out of the file.
    callee: int | None
    target: Origins
    #: By the callee's places. One that is missing is not known.
    arguments: OriginsByPlace
    #: What is on the stack and may be an argument.
    on_stack: Origins


@dataclass
class Tracked:
    #: By address.
    calls: dict[int, TrackedCall] = field(default_factory=dict)
    returned: Origins = frozenset()
    #: The places whose values on entry it uses.
    parameters: set[int] = field(default_factory=set)
    #: Whether it may read arguments on the stack in a way that is not followed.
    hides_arguments: bool = False
    #: The functions whose address it has.
    formed: set[int] = field(default_factory=set)


class Tracker:
    def __init__(self, world: World, function: int, body: Body) -> None:
        self._world, self._function, self._body = world, function, body
        arch, entry = world.survey.arch, world.description(function)
        variables = list(world.variables.iter_locals(entry)) if entry else []
        frame = FrameLayout(arch, body, variables, entry and world.variables.frame_base(entry))
        self._registers, self._frame = arch.registers, frame
        self._declared = self._in_registers(variables)
        callees = (world.function_at(i.operand) for i in body.instructions if i.flow == Flow.CALL)
        names = " ".join(world.callee_name(callee) for callee in callees if callee is not None)
        keeps_slots = not any(name in names for name in _RETURN_TWICE)
        self._evaluator = Evaluator(world, function, frame, keeps_slots)
        self._states: dict[int, OriginsByPlace] = {}
        self._pending: list[int] = []
        self._findings = Tracked()

    def run(self) -> Tracked:
        evaluator, findings = self._evaluator, self._findings
        self._arrive(0, evaluator.on_entry())
        while self._pending:
            self._run_from(heappop(self._pending))
        evaluator.finish()
        own = self._world.function_type(self._function)
        is_variadic = not (own and own.signature and own.signature.words is not None)
        findings.hides_arguments = evaluator.hides_arguments or (
            is_variadic and bool(self._frame.addressed)
        )
        findings.parameters, findings.formed = evaluator.parameters, evaluator.formed
        return findings

    def _in_registers(self, variables: list[Local]) -> dict[int, dict[int, frozenset[Type]]]:
        """The variables to tell of before each row: as they begin, and where they may get lost."""
        body = self._body
        found: dict[int, dict[int, frozenset[Type]]] = defaultdict(dict)
        after_calls = (
            body.following[n] for n, i in enumerate(body.instructions) if i.flow in CALLS
        )
        marks = [
            (body.instructions[row].address, row) for row in {*body.starts, *after_calls} - {-1}
        ]
        for declared, location, start, end in variables:
            if location.where is Where.REGISTER and start < end and self._world.tells(declared):
                register = register_of(self._world.survey.arch, location)
                rows = {row for address, row in marks if start < address < end}
                for row in (rows | {body.row_at.get(start, -1)}) if register >= 0 else ():
                    found[row][register] = found[row].get(register, frozenset()) | {declared}
        return found

    def _arrive(self, row: int, state: OriginsByPlace) -> None:
        if row not in self._states:
            self._states[row] = dict(state)
        elif not self._evaluator.merge(self._states[row], state):
            return
        if row not in self._pending:
            heappush(self._pending, row)

    def _run_from(self, row: int) -> None:
        body, evaluator = self._body, self._evaluator
        state = dict(self._states[row])
        skipped: OriginsByPlace | None = None
        while True:
            instruction, after = body.instructions[row], body.following[row]
            if row in self._declared and skipped is None:
                evaluator.declare(state, self._declared[row])
            if instruction.is_conditional and skipped is None:
                skipped = dict(state)
            evaluator.run(state, row, instruction)
            goes_on = instruction.flow == Flow.PLAIN or self._branch(state, row, instruction)
            if skipped is not None:  # Neighbours with the same condition are skipped together.
                is_last = after < 0 or after in body.starts or not goes_on
                if not goes_on:
                    state, skipped, goes_on = skipped, None, True
                elif (
                    is_last or body.instructions[after].is_conditional != instruction.is_conditional
                ):
                    evaluator.merge(state, skipped)
                    skipped = None
            if not goes_on or after < 0:
                return
            if after in body.starts:
                self._arrive(after, state)
                return
            row = after

    def _branch(self, state: OriginsByPlace, row: int, instruction: BodyRow) -> bool:
        """Returns whether the next instruction may follow."""
        flow, inner = instruction.flow, self._body.branches(row)
        is_inner = flow in DIRECT and len(inner) == 1 and instruction.operand in self._body.row_at
        goes_on = flow == Flow.CONDITIONAL_JUMP and not instruction.is_conditional
        if flow == Flow.RETURN or (flow == Flow.INDIRECT_JUMP and self._evaluator.returns(state)):
            for register in self._registers.results:
                self._findings.returned |= self._evaluator.exported(state.get(register, ANYTHING))
            return False
        for target in inner:
            self._arrive(target, state)
        if is_inner and flow == Flow.CALL:  # A subroutine within the function.
            self._evaluator.forget(state, everything=True)
            return True
        if is_inner or flow not in (*DIRECT, Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP):
            return goes_on
        callee = self._note_call(state, instruction)
        if flow not in CALLS:
            return goes_on
        self._evaluator.after_call(state, callee)
        for orphan in self._body.orphans:
            self._arrive(orphan, state)
        return callee is None or not self._world.survey.never_returns(callee)

    def _note_call(self, state: OriginsByPlace, instruction: BodyRow) -> int | None:
        evaluator, is_direct = self._evaluator, instruction.flow in DIRECT
        target = ANYTHING if is_direct else state.get(DESTINATION, ANYTHING)
        address = instruction.operand if is_direct else exactly(target, From.NUMBER)
        callee = None if address is None else self._world.function_at(address)
        arguments, on_stack = evaluator.arguments(state, instruction.flow not in CALLS)
        # States only grow, so the last visit has all. A first one may have taken a short cut.
        if earlier := self._findings.calls.get(instruction.address):
            target, on_stack = target | earlier.target, on_stack | earlier.on_stack
            for place, value in earlier.arguments.items():
                missing = ANYTHING if place >= IN_FRAME else frozenset()
                arguments[place] = value | arguments.get(place, missing)
        self._findings.calls[instruction.address] = TrackedCall(callee, target, arguments, on_stack)
        return callee
