"""The edges of indirect calls: by type id where that can be trusted, and otherwise to all."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    find_sorted,
    join_records,
    pick,
    run_heads,
)
from postlink.core.demangling import demangle
from postlink.program.calls.casts import cast_calls
from postlink.program.calls.graph import (
    ANY_TARGET,
    AS_ITS_FUNCTION,
    UNKNOWN_TARGET,
    WHOLE_FRAME,
    EdgeSource,
    Externals,
    Program,
    Role,
    bypassed,
    edges_between,
    merged,
)
from postlink.program.calls.narrowing.narrow import Narrowed, narrow
from postlink.program.calls.search import Adjacency
from postlink.program.calls.sites import Sites

TypeIds: TypeAlias = Literal["check", "trust", "ignore"]

_UNKNOWN_TYPE = "(functions of unknown type)"
_STRUCTOR = re.compile(r"([CD])[12](?=[EIB])")
_METHOD = re.compile(r".*::(\w+\(.*)")


class TypeIdTable(NamedTuple):
    """What the call graph section says."""

    #: For each function; 0 if it is unknown.
    of_function: Addresses
    #: For each type that a function calls.
    caller: Indices
    called: Addresses


class CallEvidence(NamedTuple):
    """All that the code and the tables say of calls, however far type ids are then trusted."""

    program: Program
    externals: Externals
    sites: Sites
    types: TypeIdTable
    #: The nodes whose address is taken.
    taken: Indices
    #: The edges whose callee is known: from the code, and from the call graph section.
    found: Array
    listed: Array
    #: What debug information says of the open calls. It is read on first use.
    narrowed: Callable[[], Narrowed | None]


class Indirect(NamedTuple):
    #: From callers to sets of targets, and on to their members.
    edges: Array
    entry_points: Indices
    #: For each open call, as in `POINTER_CALL`.
    targets: Indices


def read_debug_info(
    program: Program, sites: Sites, types: TypeIdTable, taken: Indices
) -> Narrowed | None:
    """Nothing is read if type ids account for all calls."""
    calls, count = sites.indirect[sites.is_open], len(program.address)
    is_folded = _is_folded(program) if len(calls) else np.zeros(count, bool)
    listed = np.bincount(types.caller, minlength=count)
    is_typed = ~is_folded & (_pointer_counts(sites.indirect, count) <= listed)
    if is_typed[calls["function"]].all():
        return None
    return narrow(program, calls, taken, is_folded)


def indirect_edges(known: CallEvidence, policy: TypeIds) -> Indirect:
    program, externals, sites, types, taken, *_ = known
    direct, entry_points = join_records([known.found, known.listed]), taken[:0]
    targets = np.full(sites.is_open.sum(), AS_ITS_FUNCTION)
    if len(sites.indirect) == len(types.caller) == 0 and ANY_TARGET not in externals.numbers:
        return Indirect(direct[:0], entry_points, targets)
    anything = externals.node(ANY_TARGET, Role.SET)
    count, own_type = len(program.address), types.of_function.copy()
    is_open = np.bincount(sites.indirect["function"][sites.is_open], minlength=count) > 0
    listed = np.bincount(types.caller, minlength=count)
    is_untyped = is_open & (listed == 0)
    if policy == "check":
        is_folded = _is_folded(program)
        own_type[is_folded | _may_be_covariant(program, taken, own_type)] = 0
        # The section does not say which call has which type, and it leaves some calls out.
        is_untyped |= is_open & (is_folded | (_pointer_counts(sites.indirect, count) > listed))
    if policy == "ignore":
        is_untyped = is_open | (listed > 0)

    called, set_of_call = np.unique(types.called, return_inverse=True)
    sets = np.array(
        [externals.node(f"(type {i:#018x})", Role.SET) for i in called.tolist()], np.int64
    )
    untyped = np.flatnonzero(is_untyped)
    calls = np.concatenate(
        [
            edges_between(types.caller, sets[set_of_call], EdgeSource.TYPE_ID),
            edges_between(untyped, anything, EdgeSource.ADDRESS_TAKEN),
        ]
    )
    calls = _at_site_depths(calls, sites.indirect, count)
    members = _members(externals, taken, own_type, called, sets)
    if policy == "check" and len(sets):
        strays = taken[~np.isin(_type_of(taken, own_type), np.append(called, np.uint64(0)))]
        entry_points = _entry_points(known, strays, sets, join_records([direct, calls]))
        typeless, others = (
            externals.node(_UNKNOWN_TYPE, Role.SET),
            np.setdiff1d(strays, entry_points),
        )
        members.append(edges_between(typeless, others, EdgeSource.ADDRESS_TAKEN))
        members += _through_casts(known, own_type, direct)
    if policy != "ignore" and len(untyped) and (narrowed := known.narrowed()):
        by_site = _by_debug_info(known, narrowed, policy, is_untyped)
        calls = np.append(calls[calls["callee"] != anything], by_site.edges)
        entry_points, targets = np.union1d(entry_points, by_site.entry_points), by_site.targets
    return Indirect(np.concatenate([calls, *members]), entry_points, targets)


def _by_debug_info(
    known: CallEvidence, narrowed: Narrowed, policy: TypeIds, chosen: Mask
) -> Indirect:
    """Give each call of the chosen functions a set of its own."""
    program, externals, sites, _, taken, *_ = known
    calls, anything = sites.indirect[sites.is_open], externals.node(ANY_TARGET, Role.SET)
    direct = join_records([known.found, known.listed])
    calls_pointers = Adjacency.backward(direct, externals.end).reach(calls["function"].tolist())
    # As with type ids, a thread's entry point would otherwise call itself.
    strays = narrowed.uncalled[calls_pointers[narrowed.uncalled]]
    is_vouched = np.isin(strays, list(narrowed.targets.vouched))
    entry_points = strays[is_vouched | ~np.isin(strays, _stored(program, strays))]
    outside = frozenset(taken[taken >= len(program.address)].tolist())
    targets = np.where(chosen[calls["function"]], anything, AS_ITS_FUNCTION)
    is_dead, members = np.zeros(len(calls), bool), []
    sets: dict[tuple[str, frozenset[int]], int] = {}
    for row, functions in narrowed.members(policy == "check", set(entry_points.tolist())).items():
        reach = narrowed.reach[row]
        if targets[row] != anything or (reach.may_leave and not functions):
            continue
        key = reach.name, functions | outside if reach.may_leave else functions
        if key not in sets:
            name = f"({reach.name})"
            name = f"({reach.name}, set {len(sets)})" if name in externals.numbers else name
            sets[key] = externals.node(name, Role.SET)
            members.append(
                edges_between(sets[key], np.array(sorted(key[1])), EdgeSource.DEBUG_INFO)
            )
        targets[row], is_dead[row] = sets[key], not key[1]
    source = np.where(targets == anything, EdgeSource.ADDRESS_TAKEN, EdgeSource.DEBUG_INFO)
    edges = edges_between(calls["function"], targets, source, calls["depth"], calls["is_jump"])
    edges = np.concatenate([edges[(targets != AS_ITS_FUNCTION) & ~is_dead], *members])
    return Indirect(edges, np.setdiff1d(entry_points, list(narrowed.targets.vouched)), targets)


def _through_casts(known: CallEvidence, own_type: Addresses, direct: Array) -> list[Array]:
    program, _, sites, types, taken, *_ = known
    if not program.survey:
        return []
    called_types = defaultdict(set)
    for caller, called in zip(types.caller.tolist(), types.called.tolist(), strict=True):
        called_types[caller].add(called)
    # A function of a type that nothing calls is a stray, which every call may reach already.
    own_type = own_type * np.isin(own_type, types.called)
    pairs = cast_calls(
        program, program.survey, taken, own_type, called_types, sites.indirect, direct
    )
    calls = edges_between(*pairs, EdgeSource.ADDRESS_TAKEN)
    return [_at_site_depths(calls, sites.indirect, len(program.address))]


def _pointer_counts(sites: Array, count: int) -> Array:
    """How many different pointers each function calls through."""
    order = np.lexsort((sites["number"], sites["function"]))
    distinct = order[run_heads(sites["function"][order], sites["number"][order])]
    return np.bincount(sites["function"][distinct], minlength=count)


def _at_site_depths(calls: Array, sites: Array, count: int) -> Array:
    """Each call as the deepest indirect call of its function, and as its deepest tail call."""
    result = []
    for is_tail in (False, True):
        depth, chosen = np.full(count, WHOLE_FRAME), sites[sites["is_jump"] == is_tail]
        np.maximum.at(depth, chosen["function"], chosen["depth"])
        edges = calls.copy()
        edges["depth"], edges["is_tail"] = depth[calls["caller"]], is_tail
        is_unseen = ~np.isin(calls["caller"], sites["function"])
        result.append(edges[(edges["depth"] >= 0) | (is_unseen & (not is_tail))])
    return np.concatenate(result)


def _type_of(taken: Indices, own_type: Addresses) -> Addresses:
    return pick(own_type, np.where(taken < len(own_type), taken, -1))


def _members(
    externals: Externals, taken: Indices, own_type: Addresses, called: Addresses, sets: Indices
) -> list[Array]:
    anything, typeless = (
        externals.node(ANY_TARGET, Role.SET),
        externals.node(_UNKNOWN_TYPE, Role.SET),
    )
    taken_type = _type_of(taken, own_type)
    rows = np.where(taken_type == 0, -1, find_sorted(called, taken_type))
    # A type that no pointer is seen to have is called through a cast, or comes from outside.
    is_empty = np.bincount(rows[rows >= 0], minlength=len(sets)) == 0
    marked = np.where(own_type == 0, -1, find_sorted(called, own_type))
    spare = np.flatnonzero(pick(is_empty, marked))
    everything = taken if len(taken) else externals.node(UNKNOWN_TARGET, Role.UNKNOWN)
    return [
        edges_between(sets[rows[rows >= 0]], taken[rows >= 0], EdgeSource.TYPE_ID),
        edges_between(sets[marked[spare]], spare, EdgeSource.TYPE_ID),
        edges_between(sets, np.where(is_empty, anything, typeless), EdgeSource.ADDRESS_TAKEN),
        edges_between(typeless, taken[taken_type == 0], EdgeSource.ADDRESS_TAKEN),
        edges_between(anything, everything, EdgeSource.ADDRESS_TAKEN),
    ]


def _entry_points(known: CallEvidence, strays: Indices, sets: Indices, calls: Array) -> Indices:
    """A stray, whose address is taken but whose type is never called, may be called as another.

    That would make the entry point of every thread recursive. So a function is taken for one if
    only code has its address, and if it leads to an indirect call itself.
    """
    unstored = strays[~np.isin(strays, _stored(known.program, strays))]
    if len(unstored) == 0:
        return unstored
    return unstored[Adjacency.backward(calls, known.externals.end).reach(sets.tolist())[unstored]]


def _stored(program: Program, taken: Indices) -> Indices:
    """The functions that data points to, and methods, which a relative vtable may."""
    methods = [node for node in taken.tolist() if program.names[node].startswith("_ZN")]
    if not (survey := program.survey):
        return np.array(methods, np.int64)
    places, values = survey.pointers
    in_data = ~program.file.is_code(places) & ~survey.linkage.in_got(places)
    return np.append(program.pointed_to(values[in_data]), methods)


def _is_folded(program: Program) -> Mask:
    """Where the linker made one function of several, only one's record is left."""
    symbols = program.file.symbols
    rows = np.flatnonzero(symbols.is_function)
    nodes = program.starting_at(symbols.address[rows])
    rows, nodes = rows[nodes >= 0], nodes[nodes >= 0]
    shared = np.bincount(nodes, minlength=len(program.address))[nodes] > 1
    folded = np.zeros(len(program.address), bool)
    for name, node in zip(symbols.names.take(rows[shared]), nodes[shared].tolist(), strict=True):
        # A constructor or destructor has two names by rule.
        if name != (own := program.names[node]) and _STRUCTOR.split(name) != _STRUCTOR.split(own):
            folded[node] = True
    return folded


def _may_be_covariant(program: Program, taken: Indices, own_type: Addresses) -> Mask:
    """Methods of one name and parameters but of different types may override each other."""
    methods = defaultdict(list)
    for node in taken[_type_of(taken, own_type) != 0].tolist():
        name = program.names[node]
        if name.startswith(("_ZN", "_ZT")) and (match := _METHOD.fullmatch(demangle(name))):
            methods[match[1]].append(node)
    result = np.zeros(len(own_type), bool)
    for nodes in methods.values():
        result[nodes] = len(set(own_type[nodes].tolist())) > 1
    return result


def through_sets(graph_edges: Array, edges: Array, is_set: Mask) -> Array:
    """`edges`, with those that lead to a set replaced by one to each of its members."""
    while is_set[edges["callee"]].any():
        edges = merged(bypassed(edges, graph_edges, is_set))
    return edges
