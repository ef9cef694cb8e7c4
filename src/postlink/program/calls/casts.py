"""Finds the functions that may be called through a pointer of another type.

The file does not record casts. What shows one is a function's address going to calls none of
which has its type. An address is seen to go from a variable or table to the calls that read it,
and from a function that has it to that function's calls, to those of its direct callees, and to
those that read the variables which it uses.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices
from postlink.core.demangling import VTABLES
from postlink.program.calls.graph import Program
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import Value


def cast_calls(
    program: Program,
    survey: Survey,
    taken: Indices,
    own_type: Addresses,
    called_types: dict[int, set[int]],
    sites: Array,
    direct: Array,
) -> tuple[Array, Array]:
    """Callers, and for each a function that it may call though it lists only other types."""
    file, references = program.file, survey.whole_references()
    places = file.named_places
    is_typed = np.isin(np.arange(len(own_type)), taken) & (own_type != 0)

    def typed(pointers: Addresses) -> Array:
        nodes = program.pointed_to(pointers)
        return np.where(is_typed[nodes], nodes, -1)

    def variables(addresses: Addresses) -> Array:
        return np.where(file.is_code(addresses), -1, places.containing(addresses))

    stored = _grouped(variables(survey.pointers.place), typed(survey.pointers.value))
    # C++ calls a virtual function only as what it is.
    holds = {v: held for v, held in stored.items() if not places.name(v).startswith(VTABLES)}
    sites = sites[np.isin(sites["value"], (Value.SLOT, Value.ELEMENT))]
    readers = _grouped(variables(sites["number"]), sites["function"])
    used = variables(references["number"])
    used[~np.isin(used, [*holds, *readers])] = -1
    # Position-independent code loads an address that other code forms.
    numbers, is_loaded = references["number"].copy(), references["value"] == Value.SLOT
    numbers[is_loaded] = survey.linkage.read(numbers[is_loaded])[1]
    has, uses = (_grouped(references["function"], of) for of in (typed(numbers), used))
    holders = {*has, *(function for function in uses if holds.keys() & uses[function])}
    is_near = np.isin(direct["callee"], list(called_types)) & np.isin(direct["caller"], [*holders])
    callees = _grouped(direct["caller"][is_near], direct["callee"][is_near])

    found: set[tuple[int, int]] = set()

    def meet(functions: Iterable[int], callers: set[int]) -> None:
        callers = {caller for caller in callers if caller in called_types}
        types = set().union(*(called_types[caller] for caller in callers))
        found.update((c, f) for f in functions if int(own_type[f]) not in types for c in callers)

    for variable, functions in holds.items():
        meet(functions, readers[variable])
    for function in holders:
        near = {function}.union(callees[function], *(readers[v] for v in uses[function]))
        meet(has[function].union(*(holds.get(v, ()) for v in uses[function])), near)
    callers, targets = np.array(sorted(found), np.int64).reshape(-1, 2).T
    return callers, targets


def _grouped(keys: Array, values: Array) -> defaultdict[int, set[int]]:
    """Each key's values. A row with -1 for either is left out."""
    kept, groups = (keys >= 0) & (values >= 0), defaultdict(set)
    for key, value in zip(keys[kept].tolist(), values[kept].tolist(), strict=True):
        groups[key].add(value)
    return groups
