"""What running one function needs to know of the rest: its data, its types and its callees."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from postlink.arch.steps import signed
from postlink.dwarf.symbolizer import Symbolizer
from postlink.dwarf.tree import Entry
from postlink.dwarf.types import Type, TypeKind
from postlink.dwarf.variables import Global, Variables
from postlink.program.calls.narrowing.flows import Flows
from postlink.program.calls.narrowing.memory import Field, Layouts
from postlink.program.calls.narrowing.origins import UNKNOWN, From, Holder, Origin, Spread
from postlink.program.walk.linkage import Holds
from postlink.program.walk.survey import Survey

_POINTED_TO = (TypeKind.STRUCT, TypeKind.UNION, TypeKind.ARRAY, TypeKind.POINTER)
#: In bytes, into a vector register.
WIDEST_LOAD = 32
_SMALL = 4096


class World:
    """`folded`: the functions that stand for several, so that no one description fits."""

    def __init__(self, survey: Survey, symbolizer: Symbolizer, folded: set[int]) -> None:
        self.survey, self.word, self._folded = survey, survey.file.address_size, folded
        self.variables = Variables(symbolizer, self.word)
        self.layouts = Layouts(survey.file.name, self.word)
        self.flows = Flows(self.variables, self.layouts, self.word)
        self.addresses: list[int] = survey.functions.address.tolist()
        self._function_at = {address: node for node, address in enumerate(self.addresses)}
        self._without_tag = ~survey.arch.pointer_tag
        self.constant_at, self.is_constant = cache(self._constant_at), cache(self._is_constant)
        self.is_plain = cache(self._is_plain)
        self.callee_name, self.touched = cache(self._callee_name), cache(self._touched)
        self.function_type, self._loaded = cache(self._function_type), cache(self._load)

    def function_at(self, pointer: int) -> int | None:
        return self._function_at.get(pointer & self._without_tag) if pointer else None

    def _is_plain(self, number: int) -> bool:
        """Whether it is too small for a part of an address, and no whole one either."""
        is_small = -_SMALL < signed(number, 8 * self.word) < _SMALL
        return (
            is_small and self.function_at(number) is None and not self.variables.global_at(number)
        )

    def description(self, function: int) -> Entry | None:
        is_folded = function in self._folded
        return None if is_folded else self.variables.function_at(self.addresses[function])

    def parameter(self, function: int, place: int) -> Holder:
        return self.flows.holder((function, place), self.survey.functions.names[function])

    def is_outlined(self, function: int) -> bool:
        return bool(self.survey.is_outlined[function])

    def _callee_name(self, function: int) -> str:
        """For a PLT stub, that of the import."""
        survey = self.survey
        if not survey.linkage.in_plt(survey.functions.address[[function]])[0]:
            return survey.functions.names[function]
        slots = survey.exits["number"][survey.exits["function"] == function]
        holds, rows = survey.linkage.read(slots)
        names = survey.linkage.symbols.names
        return "".join(names[row] for row in rows[holds == Holds.IMPORT].tolist()[:1])

    def _function_type(self, function: int) -> Type | None:
        entry = self.description(function)
        found = entry and Type(self.variables.types, entry, TypeKind.FUNCTION)
        return found if found and found.signature else None

    def _is_constant(self, address: int) -> bool:
        return bool(self.survey.linkage.is_constant(np.array([address], np.uint64))[0])

    def _constant_at(self, address: int) -> Origin | None:
        """What lies there, if the program cannot change that."""
        if not self.is_constant(address):
            return None
        holds, values = self.survey.linkage.read(np.array([address], np.uint64))
        return Origin(From.NUMBER, None, int(values[0])) if holds[0] == Holds.ADDRESS else UNKNOWN

    def fields_at(self, address: Origin) -> tuple[list[Field | None], Global | None]:
        """The fields that an address may lead to, and the global that has them."""
        variable, (kind, whole, offset, spread, _) = None, address
        if kind == From.NUMBER and (variable := self.variables.global_at(offset)):
            whole, offset = variable.type, offset - variable.address
            # For `table[i - 3]`, a compiler may start from an address in another variable.
            if (
                spread == Spread.INDEXED
                and offset
                and not self.layouts.is_first_element(whole, offset)
            ):
                return [None], None
        elif kind != From.OBJECT:
            return [None], None
        elif whole.size and (spread or not whole.is_record):  # It may be one of an array.
            offset %= whole.size
        fields = self.layouts.at(whole, offset)
        return (fields + self.layouts.anywhere(whole) if spread else fields), variable

    def load(self, address: Origin) -> frozenset[Origin]:
        return self._loaded(Origin(*address[:-1]))

    def _load(self, address: Origin) -> frozenset[Origin]:
        if address.kind == From.VTABLE and not address.spread:
            return frozenset({Origin(From.VIRTUAL, address.what, address.offset)})
        is_exact = address.kind == From.NUMBER and not address.spread
        if is_exact and (constant := self.constant_at(address.offset)):
            return frozenset({constant})
        if address.kind == From.HELD:
            self.flows.escape([address])
        return frozenset(self._iter_loaded(address, *self.fields_at(address)))

    def _iter_loaded(
        self, address: Origin, fields: Iterable[Field | None], variable: Global | None
    ) -> Iterator[Origin]:
        for field in fields:
            if field is None:
                yield UNKNOWN
            elif field.is_vtable_pointer:
                whole = variable.type if variable else address.what
                offset = address.offset - (variable.address if variable else 0)
                classes = [t for t in self.layouts.objects_at(whole, offset) if t.is_record]
                yield Origin(From.VTABLE, classes[0]) if classes and not address.spread else UNKNOWN
            elif not field.type.is_function_pointer:
                yield self.of_type(field.type)
            elif variable and self.is_constant(variable.address):
                yield Origin(From.TABLE, variable)
            else:
                name = variable.name if variable else ""
                yield Origin(From.HELD, self.flows.of_field(field, name))

    def of_type(self, declared: Type) -> Origin:
        """What is known of a value by its type alone."""
        if declared.is_function_pointer:
            return Origin(From.TYPED, declared.target)
        if declared.kind is TypeKind.POINTER and declared.target.kind in _POINTED_TO:
            return Origin(From.OBJECT, declared.target)
        return UNKNOWN

    def tells(self, declared: Type) -> bool:
        return self.of_type(declared) is not UNKNOWN

    def _touched(self, address: Origin) -> frozenset[Origin]:
        """The pointers to functions that a wide load from there may read."""
        if address.kind == From.HELD:
            self.flows.escape([address])
        if address.kind not in (From.OBJECT, From.NUMBER):
            return frozenset()
        offsets = range(address.offset, address.offset + WIDEST_LOAD, self.word)
        near = (address._replace(offset=offset) for offset in offsets)
        places = (self.fields_at(place) for place in near)
        return frozenset(
            Origin(From.HELD, self.flows.of_field(field, variable.name if variable else ""))
            for fields, variable in places
            for field in fields
            if field and field.type.is_function_pointer
        )

    def store(self, address: Origin, value: Iterable[Origin]) -> bool:
        """Returns whether it is known what the value was stored as."""
        fields, variable = self.fields_at(address)
        if address.kind == From.HELD:
            self.flows.escape([address])
        for field in fields:
            self.flows.store(field, value, variable.name if variable else "")
        return None not in fields

    def overwrite(self, address: Origin, size: int) -> bool:
        """The same for bytes whose value is not known."""
        variable, whole, offset = None, address.what, address.offset
        if address.kind == From.NUMBER and (variable := self.variables.global_at(offset)):
            whole, offset = variable.type, offset - variable.address
        if address.spread or not (variable or address.kind == From.OBJECT):
            return self.store(address, [UNKNOWN])
        for field in self.layouts.within(whole, offset, size):
            self.flows.store(field, [UNKNOWN], variable.name if variable else "")
        return 0 <= offset <= whole.size - size
