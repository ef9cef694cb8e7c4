"""The largest frames, which say where stack goes even when no depth has a bound."""

from collections.abc import Iterable

import numpy as np

from postlink.core.table import Column, Kind, Table
from postlink.core.user_input import Paths, as_list
from postlink.jobs.stack.frames import SOURCES, read_frames
from postlink.jobs.stack.model import WeightedGraph
from postlink.jobs.stack.stack_usage import read_stack_usage
from postlink.program.annotations.apply import check_early
from postlink.program.annotations.model import Annotations
from postlink.program.binary import Binary, image_of
from postlink.program.calls.build import connect, find_calls
from postlink.program.calls.graph import Role
from postlink.program.calls.indirect import TypeIds
from postlink.program.calls.names import Finder


def largest_frames(
    binary: Binary,
    roots: Iterable[str] = (),
    *,
    stack_usage: Paths = (),
    type_ids: TypeIds = "check",
    direct_only: bool = False,
) -> Table:
    """Each function's own frame, largest first. With `roots`, only those that they can reach.

    `gap` says why a frame may be larger still.
    """
    image = image_of(binary)
    usage = read_stack_usage(stack_usage, image.file)
    names = as_list(roots)
    check_early(image.file, [], names)
    policy = type_ids if names and not direct_only else "ignore"  # Which costs the least.
    graph = connect(find_calls(image, usage[0]), policy)
    frames = read_frames(image, graph, usage)
    nodes = np.flatnonzero(graph.having(Role.FUNCTION))
    if names:
        model, finder = WeightedGraph(graph, frames, Annotations(), direct_only), Finder(graph)
        search, starts = model.search(), [node for name in names for node in finder.find(name)]
        reached = [model.origin[search.run(int(model.entry[node]))[2]] for node in starts]
        nodes = np.intersect1d(nodes, np.concatenate(reached))
    nodes = nodes[np.lexsort((graph.address[nodes], -frames.size[nodes]))]
    problems = (frames.problems.get(node) for node in nodes.tolist())
    columns = {
        "bytes": Column(frames.size[nodes]),
        "source": Column(frames.source[nodes], Kind.TEXT, SOURCES),
        "gap": Column.of_strings(problem[0] if problem else None for problem in problems),
        "address": Column(graph.address[nodes], Kind.ADDRESS),
        "function": Column.of_strings((graph.names[node] for node in nodes.tolist()), Kind.SYMBOL),
    }
    return image.for_users(Table(columns))
