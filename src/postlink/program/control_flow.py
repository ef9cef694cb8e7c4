"""The basic blocks of chosen functions, and the edges that their code allows.

`mapped_blocks` takes the blocks from the compiler's block map, and `decoded_blocks` finds them in
the code. Either way they are `BasicBlocks`, of which `possible_flow` gives the edges and calls.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.arch import find_architecture
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    find_rows,
    group_starts,
    owners,
    pick,
    run_heads,
    spread,
    totals,
)
from postlink.core.errors import UnsupportedError, UsageError
from postlink.core.ranges import RangeIndex
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import module_name
from postlink.program.functions import Functions
from postlink.program.image import Image
from postlink.tables import block_map
from postlink.tables.block_map_layout import Metadata
from postlink.tables.reader import stale_warnings

CALLS = (Flow.CALL, Flow.INDIRECT_CALL)
DIRECT_JUMPS = (Flow.JUMP, Flow.CONDITIONAL_JUMP)
JUMPS = (*DIRECT_JUMPS, Flow.INDIRECT_JUMP)
#: The instruction holds its target.
DIRECT = (Flow.CALL, *DIRECT_JUMPS)
BRANCHES = (*CALLS, *JUMPS, Flow.RETURN)
ALWAYS_TAKEN = tuple(flow for flow in BRANCHES if flow != Flow.CONDITIONAL_JUMP)
#: The next instruction may run next, if only once a call has returned.
FALLS_THROUGH = (Flow.PLAIN, *CALLS, Flow.CONDITIONAL_JUMP)
#: It is known that it does not. Of `Flow.INVALID` nothing is known, so that is in neither set.
STOPS = tuple(flow for flow in Flow if flow not in (*FALLS_THROUGH, Flow.INVALID))
#: What ends a block for a compiler. A call does not.
ENDS_BLOCK = (*STOPS, Flow.CONDITIONAL_JUMP, Flow.INVALID)
#: And for BOLT, which calls a profile stale if it has a fall-through at any other place.
ENDS_BOLT_BLOCK = JUMPS


def flow_table(flows: tuple[Flow, ...]) -> Array:
    """One of the sets above for compiled code: a byte for each `Flow`, 1 if it is a member."""
    return np.isin(np.arange(len(Flow)), flows).astype(np.uint8)


class Edges(NamedTuple):
    """From block to block, inside functions."""

    source: Indices
    target: Indices
    counts: Array


class Calls(NamedTuple):
    """Tail calls too. The target is an entry block."""

    source: Indices
    target: Indices
    counts: Array
    site: Addresses


class PossibleFlow(NamedTuple):
    """All counts are 0."""

    edges: Edges
    calls: Calls
    #: Which blocks end in a jump through a table or a pointer, within their function.
    jumps_indirectly: Mask


@dataclass(frozen=True)
class BasicBlocks:
    """Blocks, function after function and in the order of the map or the code, entry first.

    A function that has a symbol and no record in the map is one block, with an `id` of -1.
    """

    #: Function `n` has the blocks from `first[n]` up to `first[n + 1]`.
    first: Indices
    id: Indices
    address: Addresses
    size: Indices
    metadata: Array
    #: Whether control can run off the block's end into the next block.
    falls: Mask
    #: Whether the block is the last of its function, or of one part of a split function.
    ends_part: Mask
    #: A compiler puts an empty block before a loop at the very start, but the code shows none.
    entry_may_loop: bool = False

    def __len__(self) -> int:
        return len(self.address)

    @property
    def entries(self) -> Indices:
        """For each function, its first block."""
        return self.first[:-1]

    @cached_property
    def function(self) -> Indices:
        return owners(np.diff(self.first))

    @cached_property
    def is_entry(self) -> Mask:
        return run_heads(self.function)

    @cached_property
    def end(self) -> Addresses:
        return self.address + self.size.astype(np.uint64)

    def having(self, bit: Metadata) -> Mask:
        result: Mask = self.metadata & bit.value != 0
        return result

    def containing(self, addresses: Addresses) -> Indices:
        return self._ranges.find(addresses)

    def called_at(self, addresses: Addresses) -> Indices:
        """The entry block that starts at each address, or -1."""
        return self._starting_at(self.entries, addresses)

    def jumped_to_at(self, addresses: Addresses) -> Indices:
        """The block that a jump to each address enters, or -1.

        Empty blocks share the address of the next one. The first is chosen, so that all of them
        get a count: one that is left in the cold part would cost two jumps.
        """
        can_run = (self.size > 0) | self.falls
        is_target = can_run & (~self.is_entry | self.entry_may_loop)
        return self._starting_at(np.flatnonzero(is_target), addresses)

    def share_function(self, a: Indices, b: Indices) -> Mask:
        same: Mask = pick(self.function, a, -1) == pick(self.function, b, -1)
        return same & (a >= 0)

    def _starting_at(self, rows: Indices, addresses: Addresses) -> Indices:
        return pick(rows, find_rows(self.address[rows], addresses), -1)

    @cached_property
    def _ranges(self) -> RangeIndex:
        return RangeIndex(self.address, self.size)


def check_is_as_linked(file: ObjectFile) -> None:
    """Refuse a file whose addresses are not those that its compiler and linker chose."""
    if stale := stale_warnings(file, "the block map"):
        raise UnsupportedError(stale[0], file.name)
    if file.is_relocatable and not module_name(file):
        raise UsageError("an object file does not run; use the linked program", file.name)


def require_block_map(image: Image) -> None:
    """Refuse a file that has no map, or one that does not tell where its blocks ran."""
    check_is_as_linked(image.file)
    image.required(block_map.READER)


def mapped_blocks(image: Image, addresses: Addresses) -> BasicBlocks:
    """All blocks of each function that holds one of the addresses; with no map, it is one block."""
    check_is_as_linked(image.file)
    reading = image.reading(block_map.READER)
    if reading is None:
        return _whole_functions(image.file, addresses, addresses[:0])
    blocks = reading.blocks
    fields, found = blocks.fields, blocks.index.find(addresses)
    records = np.unique(np.searchsorted(blocks.first_block, found[found >= 0], "right") - 1)
    counts = blocks.first_block[records + 1] - blocks.first_block[records]
    rows = spread(blocks.first_block[records], counts)
    ends_range = np.isin(rows + 1, group_starts(fields.block_count))
    falls = (fields.metadata[rows] & Metadata.CAN_FALL_THROUGH.value != 0) & ~ends_range

    # What is in no block is padding, or code that was compiled without a map.
    others = _whole_functions(image.file, addresses[found < 0], fields.base[fields.block_count > 0])
    return BasicBlocks(
        first=group_starts(np.concatenate([counts, np.diff(others.first)])),
        id=np.concatenate([fields.id[rows], others.id]),
        address=np.concatenate([fields.address[rows], others.address]),
        size=np.concatenate([fields.size[rows].astype(np.int64), others.size]),
        metadata=np.concatenate([fields.metadata[rows], others.metadata]),
        falls=np.concatenate([falls, others.falls]),
        ends_part=np.concatenate([ends_range, others.ends_part]),
    )


def _whole_functions(file: ObjectFile, addresses: Addresses, mapped: Addresses) -> BasicBlocks:
    """A block for each function that holds one of the addresses, unless it starts in `mapped`."""
    functions = Functions(file)
    rows = functions.holding(addresses)
    rows = rows[~np.isin(functions.address[rows], mapped)]
    none = np.zeros(len(rows), np.int64)
    return BasicBlocks(
        first=np.arange(len(rows) + 1),
        id=none - 1,
        address=functions.address[rows],
        size=np.minimum(functions.size[rows], len(file.data)).astype(np.int64),
        metadata=none,
        falls=none > 0,
        ends_part=none == 0,
    )


def instructions_of(file: ObjectFile, blocks: BasicBlocks) -> Instructions | None:
    """The code of mapped blocks, a range for each; None if the machine cannot be decoded."""
    if (architecture := find_architecture(file)) is None:
        return None
    return architecture.decode(blocks.address, blocks.size * (blocks.id >= 0))


def decoded_blocks(code: Instructions, leaders: Indices) -> tuple[BasicBlocks, Instructions]:
    """The blocks of code that has a range for each function; and that code with one for each block.

    They are numbered from 0 in each function. For `leaders`, see `block_starts`.
    """
    first = np.flatnonzero(block_starts(code, leaders))
    bounds = np.append(first, len(code))
    last = bounds[1:] - 1
    is_entry = run_heads(code.owner[first])
    entries, ends_part = np.flatnonzero(is_entry), np.roll(is_entry, -1)
    jumps_out = pick(code.owner, find_rows(code.address, code.target[last]), -1) != code.owner[last]
    leaves = code.having(Flow.RETURN)[last] | (code.having(*DIRECT_JUMPS)[last] & jumps_out)
    blocks = BasicBlocks(
        first=np.append(entries, len(first)),
        id=np.arange(len(first)) - entries[np.cumsum(is_entry) - 1],
        address=code.address[first],
        size=(code.address[last] - code.address[first]).astype(np.int64) + code.size[last],
        metadata=leaves * Metadata.HAS_RETURN.value,
        falls=code.having(*FALLS_THROUGH)[last] & ~ends_part,
        ends_part=ends_part,
        entry_may_loop=True,
    )
    return blocks, replace(code, first=bounds)


def block_starts(code: Instructions, leaders: Indices, ends: tuple[Flow, ...] = ENDS_BLOCK) -> Mask:
    """Which instructions start a block.

    The code does not show where jump tables and exceptions lead. `leaders` has the rows that a
    map or a recording shows to be such targets; -1 is ignored.
    """
    starts = np.append(True, code.having(*ends))  # With a spare one at the end, for row -1.
    targets = find_rows(code.address, code.target[code.having(*DIRECT_JUMPS)])
    starts[np.concatenate([code.first, targets, leaders])] = True
    return starts[:-1]


def direct_edges(blocks: BasicBlocks, code: Instructions | None) -> Edges:
    """The fall-throughs, then the jumps that hold their target. `code` has a range a block."""
    source = np.flatnonzero(blocks.falls)
    target = source + 1
    if code is not None:
        jumps = code.having(*DIRECT_JUMPS)
        jumper, successor = code.owner[jumps], blocks.jumped_to_at(code.target[jumps])
        stays = blocks.share_function(jumper, successor)
        source, target = np.append(source, jumper[stays]), np.append(target, successor[stays])
    return _uncounted(source, target)


def possible_flow(blocks: BasicBlocks, code: Instructions | None) -> PossibleFlow:
    """Every edge and call that can be told without a recording. `code` has a range a block."""
    indirect = blocks.having(Metadata.HAS_INDIRECT_BRANCH)
    calls = Calls(*_uncounted(blocks.id[:0], blocks.id[:0]), blocks.address[:0])
    if code is not None:
        # The map says so only from clang 17 on.
        indirect[code.owner[code.having(Flow.INDIRECT_JUMP)]] = True
        calls = _direct_calls(blocks, code)
    indirect &= ~blocks.having(Metadata.HAS_RETURN)
    direct = direct_edges(blocks, code)
    edges = merge_edges(direct, _table_edges(blocks, direct, indirect))
    return PossibleFlow(edges, calls, indirect)


def merge_edges(*parts: Edges) -> Edges:
    """Each edge once, with the sum of its counts, in the order of source and target."""
    source, target, count = (np.concatenate(c).astype(np.int64) for c in zip(*parts, strict=True))
    order = np.argsort(source << 32 | target)
    source, target = source[order], target[order]
    heads = np.flatnonzero(run_heads(source, target))
    return Edges(source[heads], target[heads], np.add.reduceat(count[order], heads))


def _direct_calls(blocks: BasicBlocks, code: Instructions) -> Calls:
    rows = np.flatnonzero(code.having(*DIRECT))
    source, target = code.owner[rows], code.target[rows]
    stays = blocks.share_function(source, blocks.jumped_to_at(target))
    callee = blocks.called_at(target)
    calls = (callee >= 0) & (~stays | (code.flow[rows] == Flow.CALL))
    return Calls(*_uncounted(source[calls], callee[calls]), code.address[rows[calls]])


def _table_edges(blocks: BasicBlocks, direct: Edges, indirect: Mask) -> Edges:
    """A function's only indirect jump must be the way to the blocks that have no other."""
    orphan = ~blocks.is_entry & ~blocks.having(Metadata.IS_LANDING_PAD)
    orphan[direct.target] = False
    jumpers = np.flatnonzero(indirect)
    functions = len(blocks.entries)
    has_one = np.bincount(blocks.function[jumpers], minlength=functions) == 1
    targets = np.flatnonzero(orphan & has_one[blocks.function])
    jumper = totals(blocks.function[jumpers], jumpers, functions)
    return _uncounted(jumper[blocks.function[targets]], targets)


def _uncounted(source: Indices, target: Indices) -> Edges:
    return Edges(source, target, np.zeros(len(source), np.int64))
