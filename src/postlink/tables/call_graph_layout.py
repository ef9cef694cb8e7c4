"""The constants and the decoded form of call graph sections."""

from enum import Enum, IntEnum
from typing import NamedTuple

from postlink.core.arrays import Addresses, Array

SECTION_TYPE = 0x6FFF4C0F
SECTION_NAME = ".llvm.callgraph"
DRAFT_SECTION_NAME = ".callgraph"


class Revision(Enum):
    """All three call themselves version 0. A draft section is tried as each, in this order."""

    DRAFT = "draft"  # With direct callees, from llvm-project PR 155706.
    EARLY_DRAFT = "early draft"  # Before that.
    RELEASED = 0  # From PR 159866; first released in LLVM 22.


class TargetKind(IntEnum):
    """Whether a function may be called indirectly. The numbers are the draft's."""

    NOT_A_TARGET = 0
    UNKNOWN_TYPE = 1
    KNOWN_TYPE = 2
    NO_INFORMATION = 3


class Records(NamedTuple):
    """Every field of a call graph, in file order."""

    # For each record: its function, and where in its section that field lies.
    address: Addresses
    address_field: Addresses
    kind: Array
    type_id: Addresses
    callee_count: Array
    called_type_count: Array
    # For each direct call: the callee, and where in its section that field lies.
    callee: Addresses
    callee_field: Addresses
    # For each indirect call. Only the drafts have sites; elsewhere a site is 0.
    called_type: Addresses
    site: Addresses
