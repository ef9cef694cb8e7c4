"""The decoder of basic-block address maps."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U32s, U64s, u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.tables import block_map_layout as layout
from postlink.tables.block_map_layout import BlockMap, Detail, Feature, Metadata

ENTRY_COUNT = cython.declare(u32, Feature.ENTRY_COUNT)
FREQUENCY = cython.declare(u32, Feature.FREQUENCY)
PROBABILITY = cython.declare(u32, Feature.PROBABILITY)
SEVERAL_RANGES = cython.declare(u32, Feature.SEVERAL_RANGES)
BLOCKS_OMITTED = cython.declare(u32, Feature.BLOCKS_OMITTED)
CALL_OFFSETS = cython.declare(u32, Feature.CALL_OFFSETS)
HASH = cython.declare(u32, Feature.HASH)
POST_LINK = cython.declare(u32, Feature.POST_LINK)
KNOWN_METADATA = cython.declare(u32, sum(Metadata))
UNVERSIONED = cython.declare(cython.int, layout.UNVERSIONED)
NEWEST_VERSION = cython.declare(cython.int, layout.NEWEST_VERSION)
RELATIVE_OFFSETS_SINCE = cython.declare(cython.int, layout.RELATIVE_OFFSETS_SINCE)
BLOCK_IDS_SINCE = cython.declare(cython.int, layout.BLOCK_IDS_SINCE)
WIDE_FEATURES_SINCE = cython.declare(cython.int, layout.WIDE_FEATURES_SINCE)
FEATURES_BY_VERSION = cython.declare(U32s, np.array(layout.FEATURES_BY_VERSION, np.uint32))


@cython.final
@cython.cclass
class BlockMapDecoder:
    """Gathers the records of any number of sections. The fields are those of `BlockMap`.

    It reads without the GIL.
    """

    section_offset: Vector
    version: Vector
    features: Vector
    range_count: Vector
    entry_count: Vector
    base: Vector
    block_count: Vector
    omitted_count: Vector
    range_size: Vector
    id: Vector
    address: Vector
    size: Vector
    metadata: Vector
    call_count: Vector
    hash: Vector
    frequency: Vector
    post_link_count: Vector
    edge_count: Vector
    call_offset: Vector
    successor: Vector
    probability: Vector
    post_link_edge_count: Vector
    columns: list[Vector]
    keeps_blocks: cython.bint
    keeps_details: cython.bint

    def __init__(self, blocks: int, detail: Detail) -> None:
        """`blocks` is how many to make room for at first."""
        self.keeps_blocks, self.keeps_details = detail >= Detail.BLOCKS, detail == Detail.ALL
        self.section_offset = Vector(np.uint64)
        self.version = Vector(np.int8)
        self.features = Vector(np.uint16)
        self.range_count = Vector(np.uint32)
        self.entry_count = Vector(np.uint64)
        self.base = Vector(np.uint64)
        self.block_count = Vector(np.uint32)
        self.omitted_count = Vector(np.uint32)
        self.range_size = Vector(np.uint32)
        self.id = Vector(np.uint32, blocks)
        self.address = Vector(np.uint64, blocks)
        self.size = Vector(np.uint32, blocks)
        self.metadata = Vector(np.uint8, blocks)
        self.call_count = Vector(np.uint32, blocks)
        self.hash = Vector(np.uint64, blocks)
        self.frequency = Vector(np.uint64, blocks)
        self.post_link_count = Vector(np.uint64)
        self.edge_count = Vector(np.uint32, blocks)
        self.call_offset = Vector(np.uint32, blocks)
        self.successor = Vector(np.uint32, blocks)
        self.probability = Vector(np.uint32, blocks)
        self.post_link_edge_count = Vector(np.uint64)
        self.columns = [
            *(self.section_offset, self.version, self.features, self.range_count, self.entry_count),
            *(self.base, self.block_count, self.omitted_count, self.range_size),
            *(self.id, self.address, self.size, self.metadata, self.call_count),
            *(self.hash, self.frequency, self.post_link_count, self.edge_count),
            *(self.call_offset, self.successor, self.probability, self.post_link_edge_count),
        ]

    def read_section(self, cursor: Cursor, versioned: cython.bint) -> int:
        """Return how many records the section holds."""
        before = self.version.length
        with cython.nogil:
            while not cursor.at_end():
                self._read_record(cursor, versioned, True)
        return int(self.version.length - before)

    def read_records(self, cursor: Cursor, versioned: cython.bint, offsets: U64s) -> None:
        """Some records of a section that has been checked: an unwanted profile is not read."""
        i: cython.Py_ssize_t
        with cython.nogil:
            for i in range(offsets.shape[0]):
                cursor.seek(offsets[i])
                self._read_record(cursor, versioned, self.keeps_details)

    def finish(self) -> BlockMap:
        """What has been read. To read more begins anew, and overwrites it."""
        fields = BlockMap(*[column.finish() for column in self.columns])
        column: Vector
        for column in self.columns:
            column.length = 0
        return fields

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_record(
        self, cursor: Cursor, versioned: cython.bint, with_profile: cython.bint
    ) -> cython.int:
        self.section_offset.push(cursor.position)
        version: cython.int = _read_version(cursor) if versioned else UNVERSIONED
        features: u32 = _read_features(cursor, version) if versioned else 0
        ranges: u64 = 1
        if features & SEVERAL_RANGES:
            ranges = cursor.fitting(cursor.quick_uleb32(), cursor.address_size + 1)
            if ranges == 0:
                cursor.reject("a function has no address range", 0, 0)
        self.version.push(version)
        self.features.push(features)
        self.range_count.push(ranges)

        blocks: u64 = 0
        _: u64
        for _ in range(ranges):
            blocks += self._read_range(cursor, version, features)
        if with_profile and features & ENTRY_COUNT:
            self.entry_count.push(cursor.uleb())
        if with_profile and features & (FREQUENCY | PROBABILITY):
            for _ in range(blocks):
                self._read_block_profile(cursor, features)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_range(self, cursor: Cursor, version: cython.int, features: u32) -> cython.Py_ssize_t:
        """Return how many blocks it has."""
        base: u64 = cursor.address()
        declared: u32 = cursor.quick_uleb32()
        count: u32 = 0 if features & BLOCKS_OMITTED else cursor.fitting(declared, 3)
        self.base.push(base)
        self.block_count.push(count)
        self.omitted_count.push(declared - count)

        end: u64 = 0
        last_end: u64 = 0
        position: u32
        for position in range(count):
            block_id: u32 = cursor.quick_uleb32() if version >= BLOCK_IDS_SINCE else position
            offset: u64 = cursor.quick_uleb32() + (end if version >= RELATIVE_OFFSETS_SINCE else 0)
            size: u64 = self._read_calls(cursor) if features & CALL_OFFSETS else 0
            size += cursor.quick_uleb32()
            end = offset + size
            if end >> 32:
                cursor.reject("a block ends {:#x} bytes into its function, past 4 GiB", end, 0)
            last_end = max(last_end, end)
            metadata: u32 = cursor.quick_uleb32()
            if metadata & ~KNOWN_METADATA:
                cursor.reject("unknown bits in a block's metadata: {:#x}", metadata, 0)
            if self.keeps_blocks:
                self.id.push(block_id)
                self.address.push(base + offset)
                self.size.push(size)
            self._detail(self.metadata, metadata)
            if features & HASH:
                self._detail(self.hash, cursor.uint64())
        self.range_size.push(last_end)
        return count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(0xBAD, check=True)
    def _read_calls(self, cursor: Cursor) -> u64:
        """Return the last call's offset, from which the block's stored size counts."""
        count: u64 = _read_count(cursor, 1)
        self._detail(self.call_count, count)
        offset: u64 = 0
        _: u64
        for _ in range(count):
            offset += cursor.quick_uleb32()
            self._detail(self.call_offset, offset)
        return offset

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _read_block_profile(self, cursor: Cursor, features: u32) -> cython.int:
        if features & FREQUENCY:
            self._detail(self.frequency, cursor.uleb())
            # LLVM's reader expects this count even without frequencies, but clang 22 omits it.
            if features & POST_LINK:
                self._detail(self.post_link_count, cursor.uleb())
        if features & PROBABILITY:
            count: u64 = _read_count(cursor, 2)
            self._detail(self.edge_count, count)
            _: u64
            for _ in range(count):
                self._detail(self.successor, cursor.quick_uleb32())
                self._detail(self.probability, cursor.uleb32())
                if features & POST_LINK:
                    self._detail(self.post_link_edge_count, cursor.uleb())
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _detail(self, column: Vector, value: u64) -> cython.int:
        return column.push(value) if self.keeps_details else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1)
def _read_count(cursor: Cursor, bytes_each: u64) -> cython.Py_ssize_t:
    count: u64 = cursor.quick_uleb32()
    if count * bytes_each > cython.cast(u64, cursor.size - cursor.position):
        cursor.fitting(count, bytes_each)
    return count


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_version(cursor: Cursor) -> cython.int:
    version: cython.int = cursor.uint8()
    if version > NEWEST_VERSION:
        with cython.gil:
            raise cursor.unsupported(
                f"version {version} is newer than this release reads (0 to {NEWEST_VERSION})"
            )
    return version


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_features(cursor: Cursor, version: cython.int) -> cython.int:
    features: u32 = cursor.uint16() if version >= WIDE_FEATURES_SINCE else cursor.uint8()
    unknown: u32 = features & ~FEATURES_BY_VERSION[version]
    if unknown:
        with cython.gil:
            raise cursor.unsupported(
                f"feature bits {unknown:#x} are not known in version {version}"
            )
    return features
