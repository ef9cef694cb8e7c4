"""Joins what the tracker found in each function, and what lies in data, to the program's flows."""

from collections import defaultdict

import numpy as np

from postlink.core.arrays import Addresses
from postlink.dwarf.types import Type, TypeKind
from postlink.program.calls.narrowing.origins import ANYTHING, UNKNOWN, From, Origin, Origins
from postlink.program.calls.narrowing.tracker import Tracked, TrackedCall
from postlink.program.calls.narrowing.world import World
from postlink.program.walk.terms import Value

# They neither read a pointer nor write one that is not null.
_HARMLESS = ("free", "bzero", "memset", "__aeabi_memclr", "__aeabi_memclr4", "__aeabi_memclr8")


class FlowJoiner:
    def __init__(self, world: World, found: dict[int, Tracked]) -> None:
        self._world, self._flows, self._found = world, world.flows, found
        self._survey, self._registers = world.survey, world.survey.arch.registers

    def link(self, entered: set[int], hidden: Addresses) -> None:
        """`entered`: the functions that may be called from anywhere.

        `hidden`: the addresses that the program has in a form that is not followed.
        """
        callers: dict[int, list[TrackedCall]] = defaultdict(list)
        for function, findings in self._found.items():
            for call in findings.calls.values():
                if call.callee is not None and self._world.callee_name(call.callee) in _HARMLESS:
                    continue
                if call.callee in self._found:
                    callers[call.callee].append(call)
                else:
                    self._pass_out(call)
            self._return(function, findings.returned)
        entered = entered | self._entered_unseen()
        for function, findings in self._found.items():
            self._pass_in(
                function, findings, callers[function], function in entered or not callers[function]
            )
        self._fill_from_data()
        self._escape_numbers(np.append(hidden, self._formed_unseen()))
        self._flows.settle()

    def _pass_in(
        self, function: int, findings: Tracked, calls: list[TrackedCall], is_open: bool
    ) -> None:
        for place in findings.parameters:
            holder = self._world.parameter(function, place)
            for call in calls:
                self._flows.add(holder, call.arguments.get(place, ANYTHING))
            self._flows.add(holder, [UNKNOWN] * is_open)
        for call in calls if findings.hides_arguments else ():
            self._flows.escape(call.on_stack)

    def _pass_out(self, call: TrackedCall) -> None:
        """To a function that is not followed, or to one of several."""
        types = {_called_type(origin) for origin in call.target}
        for called in types if call.callee is None else [None]:
            signature = called and called.signature
            words = signature.words if signature else None
            declared = _in_registers(called, self._world.word) if called and signature else []
            for position, register in enumerate(self._registers.arguments[:words]):
                value = call.arguments[register]
                if position < len(declared) and not declared[position].is_function_pointer:
                    self._convert(value, declared[position])
                elif value != call.target or call.target == ANYTHING:
                    self._flows.escape(value)
            if words is None or words > len(self._registers.arguments):
                self._flows.escape(call.on_stack)

    def _return(self, function: int, value: Origins) -> None:
        own = self._world.function_type(function)
        if own is None:
            self._flows.escape(value)
        elif own.target.kind is not TypeKind.VOID and own.target.size >= self._world.word:
            self._convert(value, own.target)

    def _convert(self, value: Origins, declared: Type) -> None:
        if declared.is_function_pointer:
            self._flows.add(self._flows.holder(From.TYPED, "", declared.target), value)
        if declared.kind is TypeKind.POINTER and declared.target.is_record:
            self._flows.convert(value, declared.target)
        elif declared.size >= self._world.word:
            self._flows.escape(value)

    def _entered_unseen(self) -> set[int]:
        """The functions that are called, run into or jumped into where the tracker saw no call."""
        survey = self._survey
        exits = survey.exits[survey.exits["value"] == Value.CONSTANT]
        callees = survey.functions.starting_at(exits["number"]).tolist()
        entered = {piece for function in self._found for piece in survey.pieces(function)[1:]}
        for (caller, address), callee in zip(
            exits[["function", "address"]].tolist(), callees, strict=True
        ):
            call = self._found[caller].calls.get(address) if caller in self._found else None
            if call is None or call.callee != callee:
                entered.add(callee)
        return entered

    def _formed_unseen(self) -> Addresses:
        """The globals of code that is not followed, and the functions that the tracker missed."""
        references = self._survey.whole_references()
        numbers, is_slot = references["number"].copy(), references["value"] == Value.SLOT
        is_slot &= self._survey.linkage.is_constant(numbers)
        loaded = self._survey.linkage.read(numbers[is_slot])[1]
        formers = np.append(references["function"], references["function"][is_slot]).tolist()
        return np.array(
            [
                number
                for former, number in zip(formers, np.append(numbers, loaded).tolist(), strict=True)
                if former not in self._found
                or self._world.function_at(number) not in (None, *self._found[former].formed)
            ],
            np.uint64,
        )

    def _fill_from_data(self) -> None:
        survey = self._survey
        places, values = survey.pointers
        owners = survey.functions.containing(places).tolist()
        in_got = survey.linkage.in_got(places).tolist()
        for place, value, owner, is_got in zip(
            places.tolist(), values.tolist(), owners, in_got, strict=True
        ):
            if (function := self._world.function_at(value)) is None or is_got:
                continue
            # A literal is its function's business.
            if owner not in self._found or function not in self._found[owner].formed:
                self._world.store(
                    Origin(From.NUMBER, None, place), [Origin(From.NUMBER, None, value)]
                )

    def _escape_numbers(self, numbers: Addresses) -> None:
        self._flows.escape(Origin(From.NUMBER, None, n) for n in set(numbers.tolist()))


def _called_type(origin: Origin) -> Type | None:
    if origin.kind == From.HELD:
        origin = Origin(From.TYPED, origin.what.type)
    return origin.what if origin.kind == From.TYPED else None


def _in_registers(called: Type, word: int) -> list[Type]:
    """The first parameters, for as long as each takes one register on any machine."""
    if called.target.is_record or called.target.size > word:
        return []
    simple = [
        p.kind in (TypeKind.POINTER, TypeKind.INTEGER) and p.size <= word for p in called.parameters
    ]
    return called.parameters[: [*simple, False].index(False)]
