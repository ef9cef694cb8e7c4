"""The functions that a virtual call may reach: those in its slot of the vtables of its family."""

from collections import defaultdict
from functools import cache

from postlink.core.arrays import pick
from postlink.core.demangling import VTABLES
from postlink.dwarf.types import Type
from postlink.program.calls.narrowing.world import World

_MOST_BASES = 1000


class Vtables:
    def __init__(self, world: World, taken: set[int]) -> None:
        self._world, file = world, world.survey.file
        places, values = world.survey.pointers
        symbols = file.named_places.containing(places)
        is_data = ~file.is_code(places) | (world.survey.functions.containing(places) < 0)
        is_data &= ~world.survey.linkage.in_got(places) & (places % world.word == 0)
        starts = pick(file.named_places.address, symbols)
        #: For each vtable, the function at each offset.
        self._tables: dict[int, dict[int, int]] = defaultdict(dict)
        #: Where symbols were stripped, any data may be a vtable.
        self._unnamed: set[int] = set()
        for symbol, offset, value in zip(
            *(column[is_data].tolist() for column in (symbols, places - starts, values)),
            strict=True,
        ):
            if (function := world.function_at(value)) not in taken:
                continue
            if symbol < 0:
                self._unnamed.add(function)
            elif file.named_places.name(symbol).startswith(VTABLES):
                self._tables[symbol][offset] = function
        self._family, self._family_of_table = cache(_family), cache(self._table_family)

    def called(self, owner: Type, slot: int) -> set[int]:
        """Two words that are no function come before the place that an object points to."""
        family, word, found = self._family(owner), self._world.word, set(self._unnamed)
        for symbol, table in self._tables.items():
            other = self._family_of_table(symbol)
            if family is None or other is None or not family.isdisjoint(other):
                found.update(
                    function
                    for offset, function in table.items()
                    if offset - slot >= 2 * word and offset - slot - word not in table
                )
        return found

    def _table_family(self, symbol: int) -> frozenset[str] | None:
        """The classes that its methods belong to, with their bases; None if any is in doubt.

        A linker may have put another class's method in the place of one with the same code.
        """
        names: set[str] = set()
        for function in self._tables[symbol].values():
            method = self._world.function_type(function)
            if not (method and method.parameters and method.parameters[0].target.is_record):
                return None
            if (family := self._family(method.parameters[0].target)) is None:
                return None
            names |= family
        return frozenset(names)


def _family(owner: Type) -> frozenset[str] | None:
    """The names of a class and its bases; None if one of them is not described."""
    names, pending = set[str](), [owner]
    for _ in range(_MOST_BASES):
        if not pending:
            return frozenset(names)
        if (current := pending.pop()).is_declaration or not current.is_record:
            break
        names.add(current.name)
        pending += [member.type for member in current.members if member.is_base]
    return None
