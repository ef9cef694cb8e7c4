"""Each function's frame: the largest that any source gives."""

from dataclasses import dataclass, field

import numpy as np

from postlink.core.arrays import Addresses, Array
from postlink.objfile.abi import abi_of
from postlink.program.calls.build import fresh_table
from postlink.program.calls.graph import Graph, Role
from postlink.program.image import Image
from postlink.program.walk.terms import Finding

#: Where a frame's size came from. Of those that agree, the last is named.
SOURCES = ("none", "code", "orc", "call_frame_information", "su_file", "stack_sizes", "annotation")
ANNOTATED = SOURCES.index("annotation")
_LARGEST = 1 << 40

_PROBLEMS = {
    Finding.UNBALANCED: ("unknown_frame", "it returns with more on the stack than it found"),
    Finding.SWITCHES_STACK: ("unknown_frame", "it sets the stack pointer to an unknown value"),
    Finding.UNDECODED: ("unknown_frame", "some of its code cannot be decoded"),
    Finding.ALLOCA: ("alloca", "its frame grows at run time"),
}


@dataclass
class FrameSizes:
    """For each node. A frame has the return address, and all that the function puts below it."""

    size: Array
    source: Array
    #: How much of `size` the code accounts for.
    seen: Array
    #: The cause and the detail, for the nodes whose frame may be larger.
    problems: dict[int, tuple[str, str]]
    #: Where the walk lost its way and a table vouches for the frame: all of it counts at any call.
    vouched_for: list[int] = field(default_factory=list)


def read_frames(image: Image, graph: Graph, usage: tuple[Addresses, Array]) -> FrameSizes:
    size, source, seen = np.zeros((3, len(graph)), np.int64)
    frames = FrameSizes(size, source, seen, {})
    return_address = graph.file.address_size * abi_of(graph.file).call_pushes_address

    def take(source: str, addresses: Addresses, sizes: Array) -> None:
        nodes = graph.starting_at(addresses)
        nodes, sizes = nodes[nodes >= 0], np.minimum(sizes[nodes >= 0], _LARGEST).astype(np.int64)
        np.maximum.at(frames.size, nodes, sizes)
        frames.source[nodes[frames.size[nodes] == sizes]] = SOURCES.index(source)

    if graph.survey:
        take("code", graph.address, graph.survey.depth)
        frames.seen[:] = frames.size
    if graph.orc:
        take("orc", graph.address[graph.orc.depth > 0], graph.orc.depth[graph.orc.depth > 0])
    info = graph.frames
    take("call_frame_information", info.address[info.is_fixed], info.depth[info.is_fixed])
    take("su_file", *usage)
    if (table := fresh_table(image, "stack_sizes")) is not None:
        sizes = np.minimum(table["size"], _LARGEST) + np.uint64(return_address)
        take("stack_sizes", table["address"], sizes)
    frames.problems = _problems(graph, frames)
    return frames


def _problems(graph: Graph, frames: FrameSizes) -> dict[int, tuple[str, str]]:
    problems: dict[int, tuple[str, str]] = {}
    if survey := graph.survey:
        findings = survey.findings.copy()
        findings[~survey.is_walked] = Finding.UNDECODED
        if survey.arch.hides_switch_tables:
            # Without mapping symbols, a switch's table cannot be told from the cases after it.
            findings[findings & Finding.DISPATCHES > 0] |= np.uint8(Finding.UNDECODED)
        # A trap's entry may move to another stack. Its depth then counts what it puts on both.
        entries = graph.starting_at(graph.vectors.uncallable)
        findings[entries[entries >= 0]] &= ~np.uint8(Finding.SWITCHES_STACK)
        if orc := graph.orc:
            # An `iret` to the next instruction is no return. What runs on an interrupt stack is
            # counted on this one, which is too much and never too little.
            excused = Finding.UNBALANCED | orc.visits_another_stack * Finding.SWITCHES_STACK
            settled = findings & (excused * orc.is_ordinary).astype(np.uint8)
            frames.vouched_for = np.flatnonzero(settled).tolist()
            findings ^= settled
        for finding, problem in _PROBLEMS.items():
            problems |= dict.fromkeys(np.flatnonzero(findings & finding).tolist(), problem)
    else:
        unknown = np.flatnonzero(graph.having(Role.FUNCTION) & (frames.source == 0))
        problems |= dict.fromkeys(unknown.tolist(), ("unknown_frame", "no table has its frame"))
    return problems
