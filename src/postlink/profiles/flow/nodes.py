"""The blocks of the functions that a recording touched."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
)
from postlink.core.errors import UnsupportedError, UsageError
from postlink.core.ranges import RangeIndex
from postlink.objfile.base import ObjectFile
from postlink.program.image import Image
from postlink.tables import block_map
from postlink.tables.block_map_layout import Metadata
from postlink.tables.reader import stale_warnings


@dataclass(frozen=True)
class Nodes:
    """Blocks, function after function and in the order of the map, so each entry comes first.

    A function that has a symbol and no record in the map is one node, with an `id` of -1.
    """

    #: Function `n` has the nodes from `first[n]` up to `first[n + 1]`.
    first: Indices
    id: Indices
    address: Addresses
    size: Indices
    metadata: Array
    #: Whether control can run off the node's end into the next node.
    falls: Mask
    #: Whether the node is the last of its function, or of one part of a split function.
    ends_part: Mask

    def __len__(self) -> int:
        return len(self.address)

    @property
    def entries(self) -> Indices:
        """For each function, its first node."""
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
        """The entry node that starts at each address, or -1."""
        return self._starting_at(self.entries, addresses)

    def jumped_to_at(self, addresses: Addresses) -> Indices:
        """The node that a jump to each address enters, or -1. No jump goes to an entry.

        Empty blocks share the address of the next one. The first is chosen, so that all of them
        get a count: one that is left in the cold part would cost two jumps.
        """
        can_run = (self.size > 0) | self.falls
        return self._starting_at(np.flatnonzero(can_run & ~self.is_entry), addresses)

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
    if file.is_relocatable:
        raise UsageError("an object file does not run; use the linked program", file.name)


def touched_nodes(image: Image, addresses: Addresses) -> Nodes:
    """All blocks of each function that holds one of the addresses; with no map, it is one node."""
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
    return Nodes(
        first=group_starts(np.concatenate([counts, np.diff(others.first)])),
        id=np.concatenate([fields.id[rows], others.id]),
        address=np.concatenate([fields.address[rows], others.address]),
        size=np.concatenate([fields.size[rows].astype(np.int64), others.size]),
        metadata=np.concatenate([fields.metadata[rows], others.metadata]),
        falls=np.concatenate([falls, others.falls]),
        ends_part=np.concatenate([ends_range, others.ends_part]),
    )


def _whole_functions(file: ObjectFile, addresses: Addresses, mapped: Addresses) -> Nodes:
    """A node for each function that holds one of the addresses, unless it starts in `mapped`."""
    functions = file.functions
    rows = np.unique(functions.containing(addresses))
    rows = rows[rows >= 0]
    rows = rows[~np.isin(functions.address[rows], mapped)]
    none = np.zeros(len(rows), np.int64)
    return Nodes(
        first=np.arange(len(rows) + 1),
        id=none - 1,
        address=functions.address[rows],
        size=np.minimum(functions.size[rows], len(file.data)).astype(np.int64),
        metadata=none,
        falls=none > 0,
        ends_part=none == 0,
    )
