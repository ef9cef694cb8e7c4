"""The constants and the decoded form of basic-block address maps."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from postlink.core.arrays import Addresses, Array

#: LLVM 13 and 14. Its records have no version or features.
OLD_SECTION_TYPE = 0x6FFF4C08
SECTION_TYPE = 0x6FFF4C0A
NEWEST_VERSION = 5
#: The first version in which an offset counts from the end of the block before, a block has an
#: id, calls may be listed, and the features take two bytes.
RELATIVE_OFFSETS_SINCE, BLOCK_IDS_SINCE, CALL_OFFSETS_SINCE, WIDE_FEATURES_SINCE = 1, 2, 3, 5
#: In `BlockMap.version`, for a record of the old section type.
UNVERSIONED = -1


class Feature(IntFlag):
    ENTRY_COUNT = 1
    FREQUENCY = 2
    PROBABILITY = 4
    SEVERAL_RANGES = 8
    BLOCKS_OMITTED = 16
    CALL_OFFSETS = 32
    HASH = 64
    POST_LINK = 128


#: The feature bits that each version may use.
FEATURES_BY_VERSION = (0, 0, 0x1F, 0x3F, 0x7F, 0xFF)


class Metadata(IntFlag):
    HAS_RETURN = 1
    HAS_TAIL_CALL = 2
    IS_LANDING_PAD = 4
    CAN_FALL_THROUGH = 8
    HAS_INDIRECT_BRANCH = 16


class Detail(IntEnum):
    """How much of a map the decoder stores. Whatever it passes over, it checks."""

    #: The fields of records and ranges.
    OUTLINE = 0
    #: Also each block's id, address and size.
    BLOCKS = 1
    ALL = 2


class BlockMap(NamedTuple):
    """Every field of a map, in file order.

    A record has ranges, a range has blocks, and a block has calls and edges; the counts say how
    many each. An optional field has entries only for the records that have its feature.
    """

    # For each record.
    section_offset: Array
    version: Array
    features: Array
    range_count: Array
    entry_count: Array
    # For each range.
    base: Addresses
    block_count: Array
    omitted_count: Array
    #: From the base to the end of the block that ends last.
    range_size: Array
    # For each block.
    id: Array
    address: Addresses
    size: Array
    metadata: Array
    call_count: Array
    hash: Array
    frequency: Array
    post_link_count: Array
    edge_count: Array
    # For each call, from the start of its block.
    call_offset: Array
    # For each edge.
    successor: Array
    probability: Array
    post_link_edge_count: Array
