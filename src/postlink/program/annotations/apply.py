"""Puts annotations, presets and tasks together with a call graph."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from postlink.core.arrays import Array, Mask
from postlink.core.errors import UsageError, warn
from postlink.core.names import mention
from postlink.objfile.base import ObjectFile
from postlink.program.annotations.file import AnnotationFile
from postlink.program.annotations.model import Annotations, Task, around_tasks
from postlink.program.annotations.presets import presets_for
from postlink.program.annotations.tasks import find_tasks
from postlink.program.calls.build import why_unchecked
from postlink.program.calls.graph import (
    DIRECT_SOURCES,
    WHOLE_FRAME,
    EdgeSource,
    Graph,
    Role,
    edges_between,
    merged,
)
from postlink.program.calls.indirect import through_sets
from postlink.program.calls.names import Finder, PossibleNames
from postlink.program.calls.taken import taken_only_as_distances


def check_early(
    file: ObjectFile, files: list[AnnotationFile], names: Iterable[str]
) -> PossibleNames:
    """Refuse wrong annotations and names of functions before the code is walked."""
    possible = PossibleNames(file, [name for each in files for name in each.rom_functions()])
    if not why_unchecked(file):  # Otherwise there is no walk, and maybe a better complaint.
        if files:
            presets_for(file, files)
        for each in files:
            each.check(possible)
        for name in names:
            possible.find(name)
    return possible


def apply_annotations(graph: Graph, files: list[AnnotationFile]) -> tuple[Graph, Annotations]:
    """The graph as presets and tasks narrow it, and the annotations.

    The users' `calls` and `never_calls` are not yet applied, so that they can be checked.
    """
    graph = _with_rom_functions(graph, [name for file in files for name in file.rom_functions()])
    finder, notes = Finder(graph), Annotations(files[0].path if files else "")
    presets, private = presets_for(graph.file, files), set[int]()
    notes.presets = [preset.name for preset in presets]
    for scheduler in (preset.scheduler for preset in presets if preset.scheduler):
        found = find_tasks(graph, finder, scheduler)
        notes.tasks += found.tasks
        private |= found.private
        notes.vague_creators += found.vague
        notes.usual_task, notes.has_scheduler = found.usual, True
    seen = [task.entry for task in notes.tasks]
    for file in files:
        file.resolve(finder, notes)
    notes.unanswered_creators = _unanswered_creators(graph, finder, notes, seen)
    if creators := notes.unanswered_creators:
        warn(
            f"{graph.file.name}: {mention(graph.names[creators[0]])} creates a task "
            "whose entry is no constant; name it as [tasks.NAME] in the annotations"
        )
    private |= {task.entry for task in notes.tasks} - set(seen) | around_tasks(notes.tasks)
    notes.claimed |= private
    lists: dict[int, set[int]] = {}
    for preset in presets:
        _add_preset(preset.annotations(graph, finder), notes, lists)
    graph = _with_tasks(graph, notes.tasks, private)
    expects_hooks = any(preset.expects_hooks for preset in presets)
    return _with_preset_lists(graph, notes, lists, expects_hooks), notes


def as_annotated(graph: Graph, notes: Annotations) -> Graph:
    """With the users' lists, and without the calls that they rule out.

    A longer chain stays, since each of its calls may happen in another.
    """
    if not (notes.calls or notes.impossible):
        return graph
    edges = merged(with_listed_calls(graph, notes.calls))
    for key, chain in notes.impossible:
        check_chain(replace(graph, edges=edges), notes, key, chain)
    for _, chain in notes.impossible:
        if len(chain) == 2:
            is_mine = np.isin(edges["caller"], chain[0])
            opened = through_sets(graph.edges, edges[is_mine], graph.having(Role.SET))
            edges = np.append(edges[~is_mine], opened[~np.isin(opened["callee"], chain[1])])
    return replace(graph, edges=merged(edges))


def is_pointer_call(graph: Graph, edges: Array) -> Mask:
    """Which of the graph's edges a list of calls would replace."""
    is_vague = graph.having(Role.SET, Role.UNKNOWN)[edges["callee"]]
    return np.array(is_vague | (edges["source"] & DIRECT_SOURCES == 0))


def with_listed_calls(graph: Graph, calls: dict[int, set[int]]) -> Array:
    """The edges. A function's list replaces its indirect calls; if it has none, it adds calls."""
    edges = graph.edges
    is_replaced = is_pointer_call(graph, edges) & np.isin(edges["caller"], list(calls))
    parts, replaced = [edges[~is_replaced]], edges[is_replaced]
    for node, targets in calls.items():
        sites = replaced[replaced["caller"] == node][["depth", "is_tail"]].tolist()
        for depth, is_tail in set(sites) or [(WHOLE_FRAME, False)]:
            callees = np.array(sorted(targets), np.int64)
            parts.append(edges_between(node, callees, EdgeSource.ANNOTATION, depth, is_tail))
    return np.concatenate(parts)


def check_chain(graph: Graph, notes: Annotations, key: str, chain: list[list[int]]) -> None:
    """A chain that cut no call is a mistake, unless narrowing or a list has cut it already."""
    if key not in notes.places or (len(chain) == 2 and not notes.calls.keys().isdisjoint(chain[0])):
        return
    edges, with_pointers = graph.edges, graph.pointer_calls["function"]
    for callers, callees in pairwise(chain):
        is_called = np.isin(edges["callee"][np.isin(edges["caller"], callers)], callees).any()
        may_be = np.isin(callers, with_pointers).any() and np.isin(callees, graph.taken).any()
        if not (is_called or may_be):
            raise UsageError("the call graph has no such chain of calls", *notes.places[key])


def _unanswered_creators(
    graph: Graph, finder: Finder, notes: Annotations, seen: list[int]
) -> list[int]:
    """What is said of a task that was `seen` anyway, by its entry, tells nothing of the others."""
    if not notes.vague_creators:
        return []
    # A budget makes a function a root, which is the older way to name a task.
    new_roots = notes.budgets.keys() - seen - finder.default_roots().keys()
    if len(notes.tasks) > len(seen) or not new_roots.isdisjoint(graph.taken.tolist()):
        return []
    return [node for node in notes.vague_creators if node not in notes.dismissed]


def _with_rom_functions(graph: Graph, names: list[str]) -> Graph:
    """One that the code calls directly has its node already."""
    finder = Finder(graph)
    if not (new := [name for name in dict.fromkeys(names) if not finder.matching(name)]):
        return graph
    roles = np.append(graph.roles, np.full(len(new), Role.LIBRARY, graph.roles.dtype))
    return replace(graph, names=[*graph.names, *new], roles=roles)


def _add_preset(preset: Annotations, notes: Annotations, lists: dict[int, set[int]]) -> None:
    """What users say of a function comes first."""
    notes.claimed |= preset.dismissed
    notes.frames = preset.frames | notes.frames
    notes.recursion = preset.recursion | notes.recursion
    for node, targets in preset.calls.items():
        notes.claimed |= targets
        if node not in notes.calls:
            lists.setdefault(node, set()).update(targets)


def _with_tasks(graph: Graph, tasks: list[Task], private: set[int]) -> Graph:
    """No pointer call reaches the `private` functions, but a task's wrapper reaches its entry."""
    if not tasks:
        return graph
    edges = graph.edges
    is_cut = graph.having(Role.SET)[edges["caller"]] & np.isin(edges["callee"], list(private))
    starts = [
        edges_between(task.wrapper, task.entry, EdgeSource.ANNOTATION, WHOLE_FRAME)
        for task in tasks
        if task.wrapper is not None
    ]
    return replace(graph, edges=merged(np.concatenate([edges[~is_cut], *starts])))


def _with_preset_lists(
    graph: Graph, notes: Annotations, lists: dict[int, set[int]], expects_hooks: bool
) -> Graph:
    """A preset cannot know a program's own hooks, so it only takes away what is accounted for.

    What would show a user's list to be stale stays among the targets: a function that nothing
    else claims, and one that a called pointer starts out with. A library's hooks are
    whole pointers, so a number that may be the distance to a function does not count.
    """
    if not lists:
        return graph
    edges, is_set = graph.edges, graph.having(Role.SET)
    is_pointer = is_pointer_call(graph, edges) & ~is_set[edges["caller"]]
    is_mine = is_pointer & np.isin(edges["caller"], list(lists)) & is_set[edges["callee"]]
    claimed = notes.claimed.union(
        notes.dismissed,
        notes.budgets,
        Finder(graph).default_roots(),
        *notes.levels,
        taken_only_as_distances(graph, graph.taken),
    )
    if not expects_hooks:
        # A call that shares its set of targets with one of these may be through the same pointer.
        others = edges[is_pointer & ~np.isin(edges["caller"], [*lists, *notes.calls])]
        others = others[~np.isin(others["callee"], edges["callee"][is_mine])]
        claimed.update(*notes.calls.values(), _matched_by_type(graph, others))
    opened = through_sets(edges, edges[is_mine], is_set)
    pairs = opened[["caller", "callee"]].tolist()
    is_listed = np.array([callee in lists[caller] for caller, callee in pairs], bool)
    opened["source"][is_listed] = EdgeSource.ANNOTATION
    kept = opened[is_listed | ~np.isin(opened["callee"], list(claimed))]
    return replace(graph, edges=merged(np.append(edges[~is_mine], kept)))


def _matched_by_type(graph: Graph, calls: Array) -> list[int]:
    """The functions that these pointer calls reach because their type or their place fits."""
    is_guess = np.uint8(EdgeSource.ADDRESS_TAKEN)
    members = graph.edges[graph.edges["source"] & ~is_guess > 0]
    calls = calls[calls["source"] & ~is_guess > 0]
    return list(through_sets(members, calls, graph.having(Role.SET))["callee"].tolist())
