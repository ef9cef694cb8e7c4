"""Turns the origins of a call's pointer into the functions that it may reach."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.dwarf.types import Signature, Type
from postlink.dwarf.variables import Global
from postlink.program.calls.narrowing.origins import From, Origin, Origins
from postlink.program.calls.narrowing.vtables import Vtables
from postlink.program.calls.narrowing.world import World
from postlink.program.walk.linkage import MARKERS, Holds

#: C has no type for "any function", and programs use this one in its place.
_GENERIC = ("VOID0",)
_LARGEST_BIAS = 256


class Pool(NamedTuple):
    """The functions that fit a type: all of them, or those that have escaped."""

    signature: Signature | None
    only_escaped: bool


class Reach(NamedTuple):
    """What one call may reach."""

    name: str
    functions: frozenset[int]
    pools: frozenset[Pool]
    #: Whether it may also be a function of another file.
    may_leave: bool


class Targets:
    """`is_whole`: whether the flows of the whole program were followed."""

    def __init__(self, world: World, taken: set[int], is_whole: bool) -> None:
        self._world, self._flows, self.taken, self.is_whole = world, world.flows, taken, is_whole
        self.signature = {f: t.signature if (t := world.function_type(f)) else None for f in taken}
        #: The functions that a pointer of another type is seen to get, and of their own type.
        self._cast_to: dict[tuple[str, ...], set[int]] = defaultdict(set)
        self._pools_cast_to: dict[tuple[str, ...], set[Pool]] = defaultdict(set)
        self.vouched: set[int] = set()
        self.escaped = set(taken)
        self._tables_called: set[int] = set()
        if is_whole:
            self._read_flows()

    def _read_flows(self) -> None:
        seen: set[int] = set()
        for holder, contents in self._flows.contents.items():
            functions = set(self._iter_functions(contents)) & self.taken
            if holder.type:
                seen |= functions
            if declared := holder.signature:
                own = {
                    f for f in functions if (s := self.signature[f]) and s.parts == declared.parts
                }
                self.vouched |= own
                self._cast_to[declared.parts] |= functions - own
                self._pools_cast_to[declared.parts] |= set(_iter_pools(contents))
        outside = self._flows.contents[self._flows.escaped]
        self.escaped = self.taken - seen | self.taken.intersection(self._iter_functions(outside))

    def reach(self, values: dict[int, Origins]) -> dict[int, Reach]:
        """For each call that can be narrowed."""
        origins = {key: list(self._iter_resolved(value)) for key, value in values.items()}
        self._tables_called = {
            o.what.address for found in origins.values() for o in found if o.kind == From.TABLE
        }
        found = {key: self._reach(values[key], origins[key]) for key in values}
        return {key: reach for key, reach in found.items() if reach}

    def members(self, pool: Pool, in_doubt: Callable[[Signature], Iterable[int]]) -> set[int]:
        """`in_doubt` gives the escaped functions that may have been cast to a type."""
        found: set[int] = set()
        pending, seen = [pool.signature], set()
        while pending:
            if (signature := pending.pop()) is None:
                found = set(self.taken)
                break
            if signature.parts not in seen:
                seen.add(signature.parts)
                found.update(self._by_parts[signature.parts], self._by_parts[None])
                found.update(self._cast_to[signature.parts], in_doubt(signature))
                pending += [other.signature for other in self._pools_cast_to[signature.parts]]
        return found & self.escaped if pool.only_escaped else found

    def alike(self, signature: Signature) -> set[int]:
        """Those that differ only in what their pointers point to, if nothing vouches for them."""
        return self._by_general[signature.general] & self.escaped - self.vouched

    @staticmethod
    def is_generic(signature: Signature) -> bool:
        return signature.parts == _GENERIC

    @cached_property
    def _by_parts(self) -> dict[tuple[str, ...] | None, set[int]]:
        groups = defaultdict(set)
        for function, signature in self.signature.items():
            groups[signature and signature.parts].add(function)
        return groups

    @cached_property
    def _by_general(self) -> dict[tuple[str, ...] | None, set[int]]:
        groups = defaultdict(set)
        for function, signature in self.signature.items():
            groups[signature and signature.general].add(function)
        return groups

    @cached_property
    def _vtables(self) -> Vtables:
        return Vtables(self._world, self.taken)

    def _iter_resolved(self, value: Origins) -> Iterator[Origin]:
        for origin in value:
            if origin.kind != From.HELD:
                yield origin
            elif self.is_whole:
                yield from self._flows.contents[origin.what]
            else:
                yield Origin(From.TYPED if origin.what.type else From.UNKNOWN, origin.what.type)

    def _reach(self, value: Origins, origins: list[Origin]) -> Reach | None:
        # A union or an indexed struct has pointers to data too. Those are not what is called.
        code = [origin for origin in origins if origin.kind != From.OBJECT]
        if not code or not all(map(self._is_known, code)):
            return None
        functions = set(self._iter_functions(code))
        for origin in code:
            if origin.kind == From.VIRTUAL:
                functions |= self._vtables.called(origin.what, origin.offset)
            elif origin.kind == From.TABLE:
                functions.update(*map(self._in_table, self._iter_biased(origin.what)))
        may_leave = any(
            origin.kind != From.NUMBER
            and (origin.kind != From.TABLE or self._has_imports(origin.what))
            for origin in code
        )
        name = ", ".join(sorted({_name(origin) for origin in value} - {""})[:3]) or "constants"
        return Reach(name, frozenset(functions), frozenset(_iter_pools(code)), may_leave)

    def _is_known(self, origin: Origin) -> bool:
        if origin.kind == From.NUMBER:
            is_marker = (origin.offset + MARKERS) % (1 << 8 * self._world.word) <= 2 * MARKERS
            return not origin.spread and (
                is_marker or self._world.function_at(origin.offset) is not None
            )
        return origin.kind in (From.TYPED, From.ESCAPED, From.TABLE, From.VIRTUAL)

    def _iter_functions(self, origins: Iterable[Origin]) -> Iterator[int]:
        for origin in origins:
            if origin.kind == From.TABLE:
                yield from self._in_table(origin.what)
            elif origin.kind == From.NUMBER:
                function = self._world.function_at(origin.offset)
                yield from () if function is None else (function,)

    def _in_table(self, table: Global) -> set[int]:
        places, values = self._world.survey.pointers
        inside = values[places - np.uint64(table.address) < table.type.size]
        return {f for value in inside.tolist() if (f := self._world.function_at(value)) is not None}

    def _has_imports(self, table: Global) -> bool:
        linkage = self._world.survey.linkage
        inside = linkage.slot - np.uint64(table.address) < table.type.size
        return bool((linkage.holds[inside] != Holds.ADDRESS).any())

    def _iter_biased(self, table: Global) -> Iterator[Global]:
        """The table; and those after it that no call is seen to use, which `t[i - n]` may mean."""
        yield table
        places, step = self._world.survey.pointers.place, table.type.target.size
        near = places[places - np.uint64(table.address) < _LARGEST_BIAS * step]
        for other in {self._world.variables.global_at(place) for place in near.tolist()}:
            if (
                other
                and other.address not in self._tables_called
                and other.type.target.size == step
            ):
                yield other


def _iter_pools(origins: Iterable[Origin]) -> Iterator[Pool]:
    for origin in origins:
        if origin.kind in (From.TYPED, From.ESCAPED):
            yield Pool(origin.what.signature, origin.kind == From.ESCAPED)


def _name(origin: Origin) -> str:
    if origin.kind == From.VIRTUAL:
        return f"the vtable of {origin.what.name}+{origin.offset}"
    if origin.kind == From.TYPED:
        return _spelled(origin.what)
    if origin.kind == From.HELD and origin.what.type and not origin.what.name:
        return _spelled(origin.what.type)
    return str(origin.what.name) if origin.kind in (From.HELD, From.TABLE) else ""


def _spelled(called: Type) -> str:
    result, *parameters = called.signature.parts if called.signature else ("a function", "...")
    return f"{result}({', '.join(parameters)})"
