"""Whether the blocks of one function lie as a cluster file asks."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from postlink.core.arrays import owners
from postlink.jobs.check.losses import Loss
from postlink.profiles.formats.clusters import ListedFunction
from postlink.tables.block_map import BlockMapReading

#: clang's own order for the same counts is not quite ours. This share of our fall-throughs shows
#: that it made one, in a function that has nothing to split off.
_ENOUGH_FALL_THROUGHS = 0.9


class BuiltBlock(NamedTuple):
    id: int
    #: Which part of the function it is in. The entry is in part 0.
    part: int
    hash: int | None


class BuiltBlocks:
    """The block map, by the address of each function."""

    def __init__(self, reading: BlockMapReading) -> None:
        self._blocks, self._table = reading.blocks, reading.tables["blocks"]
        self._records = {at: n for n, at in enumerate(self._blocks.function_address.tolist())}
        self._range = owners(self._blocks.fields.block_count)
        self._hashes = self._table["hash"]

    def of(self, address: int) -> list[BuiltBlock]:
        """Part after part, in the order of the code. Empty if the function has no map."""
        if (record := self._records.get(address)) is None:
            return []
        rows = slice(*self._blocks.first_block[record : record + 2].tolist())
        parts = self._range[rows] - self._range[rows][:1]
        columns = (self._blocks.fields.id[rows], parts, self._hashes[rows])
        return list(map(BuiltBlock, *(column.tolist() for column in columns)))


def judge_blocks(asked: ListedFunction, built: list[BuiltBlock]) -> tuple[float, Loss]:
    """The share of the function's weight that does not lie as asked, and why."""
    if asked.hashes and has_stale_ids(asked, built):
        return 1, Loss.BLOCKS
    if asked.hashes and asked.counts and built[0].hash is not None:
        return _by_hashes(asked, built)
    parts = defaultdict(list)
    for block in built:
        parts[block.part].append(block.id)
    clusters = [[block.id for block in cluster] for cluster in asked.clusters if cluster]
    if not {id for cluster in clusters for id in cluster} <= {block.id for block in built}:
        return 1, Loss.BLOCKS
    # Blocks that cannot be split off follow the first cluster.
    as_asked = all(any(ids[: len(c)] == c for ids in parts.values()) for c in clusters)
    is_whole = len(parts) == 1 and len(built) > sum(map(len, clusters))
    return (0 if as_asked and not is_whole else 1), Loss.BLOCK_ORDER


def has_stale_ids(asked: ListedFunction, built: list[BuiltBlock]) -> bool:
    """Whether a file with hashes was applied by its ids, to a function with other blocks."""
    ids = {block.id for block in built}
    by_ids = [block.id for cluster in asked.clusters[:1] for block in cluster if block.id in ids]
    hot = [block.id for block in built if block.part == 0]
    return ids != asked.hashes.keys() and hot == by_ids and by_ids != sorted(by_ids)


def _by_hashes(asked: ListedFunction, built: list[BuiltBlock]) -> tuple[float, Loss]:
    """clang chose the order, so what counts is that the blocks which ran are in the hot part."""
    is_same = _opcodes(asked.hashes) == _opcodes({block.id: block.hash or 0 for block in built})
    row_of = {b.id: row for row, b in enumerate(built)} if is_same else _match(asked.hashes, built)
    counts = {block.id: count for block, count in asked.counts.items()}
    is_split = built[-1].part > 0
    if not is_split and not _falls_as_asked(asked, row_of):
        return 1, Loss.BLOCK_ORDER if is_same else Loss.BLOCKS
    lost = sum(n for id, n in counts.items() if id not in row_of or built[row_of[id]].part)
    return lost / max(sum(counts.values()), 1), Loss.BLOCKS


def _falls_as_asked(asked: ListedFunction, row_of: Mapping[int, int]) -> bool:
    planned = sum(
        asked.edges.get(pair, 0) for cluster in asked.clusters for pair in pairwise(cluster)
    )
    found = sum(
        count
        for (block, successor), count in asked.edges.items()
        if block.id in row_of and row_of.get(successor.id) == row_of[block.id] + 1
    )
    return found >= planned * _ENOUGH_FALL_THROUGHS


class _Hash(NamedTuple):
    """The four fields of a block's hash, of 16 bits each, lowest first."""

    offset: int
    opcodes: int
    instructions: int
    neighbors: int

    @staticmethod
    def of(value: int) -> "_Hash":
        return _Hash(*(value >> shift & 0xFFFF for shift in range(0, 64, 16)))

    def distance(self, other: "_Hash") -> tuple[bool, bool, int]:
        differ = self.neighbors != other.neighbors, self.instructions != other.instructions
        return *differ, abs(self.offset - other.offset)


def _opcodes(hashes: Mapping[int, int]) -> dict[int, int]:
    """The rest of a hash may differ in builds of one source: a layout changes the offsets."""
    return {id: _Hash.of(value).opcodes for id, value in hashes.items()}


def _match(hashes: Mapping[int, int], built: list[BuiltBlock]) -> dict[int, int]:
    """For each id, the row of the block that clang takes it for: the nearest with its opcodes."""
    by_opcodes = defaultdict(list)
    for row, block in enumerate(built):
        fields = _Hash.of(block.hash or 0)
        by_opcodes[fields.opcodes].append((fields, row))
    return {
        id: min((wanted.distance(fields), row) for fields, row in candidates)[1]
        for id, wanted in zip(hashes, map(_Hash.of, hashes.values()), strict=True)
        if (candidates := by_opcodes[wanted.opcodes])
    }
