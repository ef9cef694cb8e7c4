"""Basic-block address maps (`.llvm_bb_addr_map`), of every version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    distinct,
    group_starts,
    owners,
    pick,
)
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.compilers import Advice
from postlink.objfile.symbols import SymbolIndex
from postlink.tables._block_map import BlockMapDecoder
from postlink.tables.block_map_layout import (
    CALL_OFFSETS_SINCE,
    OLD_SECTION_TYPE,
    SECTION_TYPE,
    UNVERSIONED,
    BlockMap,
    Detail,
    Feature,
    Metadata,
)
from postlink.tables.reader import Reader, Reading, has_elf_code, stale_warnings

#: A stored probability is a fraction of this.
CERTAIN = 1 << 31
_BYTES_A_BLOCK = 8  # A guess that spares most maps any copying.
_RECORDS_AN_ADDRESS = 4  # With fewer, a look-up is quicker if it picks no records, but takes all.


def _decode(
    file: ObjectFile, sections: Sequence[Section], detail: Detail
) -> tuple[BlockMap, list[int]]:
    for section in sections:
        file.require_relocations(section)
    cursors = [file.cursor(section) for section in sections]
    decoder = BlockMapDecoder(sum(cursor.size for cursor in cursors) // _BYTES_A_BLOCK, detail)
    counts = [
        decoder.read_section(cursor, section.type == SECTION_TYPE)
        for section, cursor in zip(sections, cursors, strict=True)
    ]
    return decoder.finish(), counts


def _at_code(file: ObjectFile, fields: BlockMap) -> BlockMap:
    """A base is a function pointer, which on a few targets is not the address of the code."""
    bases = file.code_addresses(fields.base)
    if (bases == fields.base).all():
        return fields
    moved = fields.address + np.repeat(bases - fields.base, fields.block_count)
    return fields._replace(base=bases, address=moved)


class Blocks:
    """A decoded map, and the links between its records, blocks, calls and edges.

    A large program has millions of blocks, so each link is worked out when it is first used.
    """

    def __init__(self, fields: BlockMap, name_functions: Callable[[Addresses], Column]) -> None:
        self.fields = fields
        first_range = group_starts(fields.range_count)
        #: For each record, its function's address and name.
        self.function_address: Addresses = fields.base[first_range[:-1]]
        self.function_name = name_functions(self.function_address)
        #: Record `n` has the blocks from `first_block[n]` up to `first_block[n + 1]`.
        self.first_block: Indices = group_starts(fields.block_count)[first_range]

    def __len__(self) -> int:
        return len(self.fields.id)

    def records_with(self, features: Feature) -> Mask:
        result: Mask = self.fields.features & features.value == features.value
        return result

    def blocks_with(self, features: Feature) -> Mask:
        return np.repeat(self.records_with(features), np.diff(self.first_block))

    @cached_property
    def record(self) -> Indices:
        """For each block, its record."""
        return owners(np.diff(self.first_block))

    @cached_property
    def call_block(self) -> Indices:
        """For each call, the row of its block."""
        return self._parents(Feature.CALL_OFFSETS, self.fields.call_count)

    @cached_property
    def edge_block(self) -> Indices:
        """For each edge, the row of the block that it leaves."""
        return self._parents(Feature.PROBABILITY, self.fields.edge_count)

    @cached_property
    def index(self) -> RangeIndex:
        """Finds the row of the block that holds an address."""
        return RangeIndex(self.fields.address, self.fields.size)

    def _parents(self, feature: Feature, counts: Array) -> Indices:
        return np.repeat(np.flatnonzero(self.blocks_with(feature)).astype(np.int32), counts)


@dataclass(frozen=True, kw_only=True)
class BlockMapReading(Reading):
    blocks: Blocks
    functions: SymbolIndex


@dataclass(frozen=True, kw_only=True)
class Outline(Reading):
    """A map that has been checked, and where its records are. Blocks are decoded on request.

    A record does not say how long it is, so finding one means stepping over all before it.
    """

    file: ObjectFile
    sections: Sequence[Section]
    #: Section `n` has the records from `first_record[n]` up to `first_record[n + 1]`.
    first_record: Indices
    fields: BlockMap

    def decode(self, decoder: BlockMapDecoder, section: int, records: Indices | slice) -> None:
        """Have `decoder` read these records, of the section at this position in `sections`."""
        chosen = self.sections[section]
        offsets = self.fields.section_offset[records]
        decoder.read_records(self.file.cursor(chosen), chosen.type == SECTION_TYPE, offsets)

    def blocks_near(self, addresses: Addresses) -> Blocks:
        """At least the blocks that hold these addresses, with only their ids and places."""
        if len(addresses) * _RECORDS_AN_ADDRESS > len(self.fields.version) or not self._stretches:
            return self._all_blocks
        index, stretch_of_range = self._stretches
        is_near = np.isin(stretch_of_range, index.find(addresses))
        return self._blocks_of(distinct(owners(self.fields.range_count)[is_near]))

    @cached_property
    def _all_blocks(self) -> Blocks:
        return self._blocks_of(np.arange(len(self.fields.version)))

    def _blocks_of(self, records: Indices) -> Blocks:
        decoder = BlockMapDecoder(int(self.fields.block_count.sum()), Detail.BLOCKS)
        bounds = np.searchsorted(records, self.first_record)
        for section in np.flatnonzero(np.diff(bounds)).tolist():
            self.decode(decoder, section, records[bounds[section] : bounds[section + 1]])
        return Blocks(_at_code(self.file, decoder.finish()), self.file.function_names)

    @cached_property
    def _stretches(self) -> tuple[RangeIndex, Indices] | None:
        """Ranges that overlap form a stretch. Which block wins an address depends on all of it.

        Gives the stretches and that of each range, or None if a range wraps around to address 0.
        """
        starts = self.file.code_addresses(self.fields.base)
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], (starts + self.fields.range_size)[order]
        if not len(starts) or (ends < starts).any():
            return None
        reach = np.maximum.accumulate(ends)
        is_first = np.append(True, starts[1:] >= reach[:-1])
        stretch_of_range = np.empty(len(order), np.int32)
        stretch_of_range[order] = np.cumsum(is_first) - 1
        sizes = reach[np.roll(is_first, -1)] - starts[is_first]
        return RangeIndex(starts[is_first], sizes), stretch_of_range


def sections_of(file: ObjectFile) -> list[Section]:
    return file.sections_of_type(SECTION_TYPE, OLD_SECTION_TYPE)


def read_outline(file: ObjectFile, sections: Sequence[Section]) -> Outline:
    fields, counts = _decode(file, sections, Detail.OUTLINE)
    return Outline(
        tables={},
        size=sum(section.size for section in sections),
        warnings=_warnings(file, fields),
        file=file,
        sections=sections,
        first_record=group_starts(np.array(counts)),
        fields=fields,
    )


def _warnings(file: ObjectFile, fields: BlockMap) -> list[str]:
    warnings = stale_warnings(file, "the block map")
    if omitted := np.count_nonzero(fields.features & Feature.BLOCKS_OMITTED.value):
        warnings.append(
            f"the block map leaves out the blocks of {omitted:,} functions; "
            "build without -mllvm -basic-block-address-map-skip-bb-entries to get them"
        )
    return warnings


def read(file: ObjectFile) -> BlockMapReading | None:
    if not (sections := sections_of(file)):
        return None
    fields, _ = _decode(file, sections, Detail.ALL)
    blocks = Blocks(_at_code(file, fields), file.function_names)
    tables = {"blocks": _block_table(blocks), "block_functions": _function_table(blocks)}
    if blocks.records_with(Feature.PROBABILITY).any():
        tables["block_edges"] = _edge_table(blocks)
    # A function without calls may lack the feature bit.
    if (blocks.fields.version >= CALL_OFFSETS_SINCE).any():
        tables["block_calls"] = _call_table(blocks)

    versions = distinct(blocks.fields.version).tolist()
    return BlockMapReading(
        tables=tables,
        size=sum(section.size for section in sections),
        versions=["old" if version == UNVERSIONED else version for version in versions],
        covered_bytes=lambda: blocks.index.covered_bytes(),
        counts={"unnamed_functions": int((~blocks.function_name.has_value()).sum())},
        warnings=_warnings(file, fields),
        blocks=blocks,
        functions=file.functions,
    )


def _function_table(blocks: Blocks) -> Table:
    fields = blocks.fields
    omitted = np.diff(group_starts(fields.omitted_count)[group_starts(fields.range_count)])
    has_entry_count = blocks.records_with(Feature.ENTRY_COUNT)
    return Table(
        {
            "function": blocks.function_name,
            "address": Column(blocks.function_address, Kind.ADDRESS),
            "version": Column(fields.version, present=fields.version != UNVERSIONED),
            "features": Column(fields.features, Kind.HEX),
            "ranges": fields.range_count,
            "blocks": np.diff(blocks.first_block) + omitted,
            "entry_count": Column.sparse(fields.entry_count, has_entry_count),
        }
    )


def _function_columns(blocks: Blocks, records: Callable[[], Indices]) -> list[ColumnSource]:
    return [
        lambda: blocks.function_name.take(records()),
        lambda: Column(blocks.function_address[records()], Kind.ADDRESS),
    ]


def _block_table(blocks: Blocks) -> Table:
    fields = blocks.fields

    def flag(bit: Metadata) -> ColumnSource:
        return lambda: fields.metadata & bit.value != 0

    def optional(values: Array, features: Feature, kind: Kind = Kind.NUMBER) -> ColumnSource:
        return lambda: Column.sparse(values, blocks.blocks_with(features), kind)

    function, function_address = _function_columns(blocks, lambda: blocks.record)
    columns = {
        "function": function,
        "id": fields.id,
        "address": Column(fields.address, Kind.ADDRESS),
        "size": fields.size,
        **{str(bit.name).lower(): flag(bit) for bit in Metadata},
        "frequency": optional(fields.frequency, Feature.FREQUENCY),
        "post_link_count": optional(fields.post_link_count, Feature.FREQUENCY | Feature.POST_LINK),
        "hash": optional(fields.hash, Feature.HASH, Kind.HEX),
        "function_address": function_address,
    }
    return Table(columns, len(blocks))


def _edge_table(blocks: Blocks) -> Table:
    fields = blocks.fields

    def post_link_count() -> Column:
        present = blocks.blocks_with(Feature.POST_LINK)[blocks.edge_block]
        return Column.sparse(fields.post_link_edge_count, present)

    function, function_address = _function_columns(blocks, lambda: blocks.record[blocks.edge_block])
    columns = {
        "function": function,
        "block": lambda: fields.id[blocks.edge_block],
        "successor": fields.successor,
        "probability": lambda: fields.probability / CERTAIN,
        "post_link_count": post_link_count,
        "block_address": lambda: Column(fields.address[blocks.edge_block], Kind.ADDRESS),
        "function_address": function_address,
    }
    return Table(columns, len(fields.successor))


def _call_table(blocks: Blocks) -> Table:
    fields = blocks.fields

    def address() -> Column:
        return Column(fields.address[blocks.call_block] + fields.call_offset, Kind.ADDRESS)

    def marks() -> Column:
        # clang 21 (version 3) stored where a call starts, and clang 22 stores where it ends.
        at_end = fields.version[blocks.record[blocks.call_block]] > 3
        return Column(at_end.astype(np.int8), Kind.TEXT, ("start", "end"))

    function, function_address = _function_columns(blocks, lambda: blocks.record[blocks.call_block])
    columns = {
        "function": function,
        "block": lambda: fields.id[blocks.call_block],
        "address": address,
        "offset": fields.call_offset,
        "marks": marks,
        "function_address": function_address,
    }
    return Table(columns, len(fields.call_offset))


def explain(reading: BlockMapReading | Outline, addresses: Addresses) -> dict[str, ColumnSource]:
    if isinstance(reading, Outline):
        blocks, index = reading.blocks_near(addresses), reading.file.functions
    else:
        blocks, index = reading.blocks, reading.functions
    rows = blocks.index.find(addresses)

    def function() -> Column:
        """For the cold part of a split function, the function that it was split from."""
        named = blocks.function_name
        symbols = pick(np.repeat(named.values, np.diff(blocks.first_block)), rows, -1)
        rest = np.flatnonzero(symbols < 0)
        symbols[rest] = index.name_column(index.containing(addresses[rest])).values
        return Column(symbols, named.kind, named.names)

    return {
        "function": function,
        "block": lambda: Column(blocks.fields.id).pick(rows),
        "block_offset": lambda: Column(
            addresses - pick(blocks.fields.address, rows), Kind.HEX, present=rows >= 0
        ),
    }


_ADVICE = Advice(
    clang="compile with clang -fbasic-block-address-map (up to clang 18: "
    "-fbasic-block-sections=labels); with LTO, also link with -Wl,--lto-basic-block-address-map",
    rustc="compile with -Cllvm-args=-basic-block-address-map",
)
_FOR_EDGES = Advice(
    clang="compile with -fbasic-block-address-map -mllvm -pgo-analysis-map=all "
    "(clang 18 and 19: =bb-freq,br-prob)",
    rustc="compile with -Cllvm-args=-basic-block-address-map -Cllvm-args=-pgo-analysis-map=all",
)
_FOR_CALLS = Advice(
    clang="compile with -fbasic-block-address-map in clang 21 or later",
    rustc="compile with -Cllvm-args=-basic-block-address-map, on LLVM 21 or later",
)

READER: Reader[BlockMapReading] = Reader(
    tables={
        "blocks": _ADVICE,
        "block_functions": _ADVICE,
        "block_edges": _FOR_EDGES,
        "block_calls": _FOR_CALLS,
    },
    read=read,
    wanted=has_elf_code,
    explain=explain,
    read_to_explain=lambda file: (
        read_outline(file, found) if (found := sections_of(file)) else None
    ),
)
