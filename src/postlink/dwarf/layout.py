"""The numbers of the DWARF standard that are read."""

from enum import IntEnum
from typing import NamedTuple

from postlink.core.arrays import Addresses, Array, Indices


class UnitType(IntEnum):
    COMPILE = 1
    TYPE = 2
    PARTIAL = 3
    SKELETON = 4
    SPLIT_COMPILE = 5
    SPLIT_TYPE = 6


class Tag(IntEnum):
    ARRAY_TYPE = 0x01
    CLASS_TYPE = 0x02
    ENUMERATION_TYPE = 0x04
    FORMAL_PARAMETER = 0x05
    LEXICAL_BLOCK = 0x0B
    MEMBER = 0x0D
    POINTER_TYPE = 0x0F
    REFERENCE_TYPE = 0x10
    COMPILE_UNIT = 0x11
    STRUCTURE_TYPE = 0x13
    SUBROUTINE_TYPE = 0x15
    TYPEDEF = 0x16
    UNION_TYPE = 0x17
    UNSPECIFIED_PARAMETERS = 0x18
    INHERITANCE = 0x1C
    INLINED_SUBROUTINE = 0x1D
    SUBRANGE_TYPE = 0x21
    BASE_TYPE = 0x24
    CONST_TYPE = 0x26
    SUBPROGRAM = 0x2E
    VARIABLE = 0x34
    VOLATILE_TYPE = 0x35
    RESTRICT_TYPE = 0x37
    NAMESPACE = 0x39
    RVALUE_REFERENCE_TYPE = 0x42
    ATOMIC_TYPE = 0x47
    SKELETON_UNIT = 0x4A
    GNU_FORMAL_PARAMETER_PACK = 0x4108


class Attribute(IntEnum):
    NAME = 0x03
    STMT_LIST = 0x10
    LOW_PC = 0x11
    HIGH_PC = 0x12
    COMP_DIR = 0x1B
    PRODUCER = 0x25
    ABSTRACT_ORIGIN = 0x31
    DECL_LINE = 0x3B
    DECLARATION = 0x3C
    EXTERNAL = 0x3F
    SPECIFICATION = 0x47
    RANGES = 0x55
    CALL_COLUMN = 0x57
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    # GNU's attributes are renumbered to follow the standard's, so that a small array holds all.
    GNU_DWO_ID = 0x77
    GNU_RANGES_BASE = 0x78
    GNU_DISCRIMINATOR = 0x79


class DataAttribute(IntEnum):
    """Those of types and variables."""

    LOCATION = 0x02
    BYTE_SIZE = 0x0B
    BIT_SIZE = 0x0D
    LANGUAGE = 0x13
    PROTOTYPED = 0x27
    UPPER_BOUND = 0x2F
    COUNT = 0x37
    DATA_MEMBER_LOCATION = 0x38
    ENCODING = 0x3E
    FRAME_BASE = 0x40
    TYPE = 0x49
    LOCLISTS_BASE = 0x7A  # Renumbered, like GNU's.


DW_AT_LOCLISTS_BASE = 0x8C


class DwOp(IntEnum):
    """Of location expressions."""

    ADDR = 0x03
    DEREF = 0x06
    AND = 0x1A
    MINUS = 0x1C
    MUL = 0x1E
    PLUS = 0x22
    PLUS_UCONST = 0x23
    SHL = 0x24
    GE = 0x2A
    LIT0 = 0x30
    REG0 = 0x50
    BREG0 = 0x70
    FBREG = 0x91
    CALL_FRAME_CFA = 0x9C
    ADDRX = 0xA1
    GNU_ADDR_INDEX = 0xFB


#: How many operations follow on from each of LIT0, REG0 and BREG0.
NUMBERED_OPERATIONS = 32
#: A call leads to its origin, that to a declaration; a typedef to another. Real chains are short.
MOST_LINKS = 64

#: The vendors' numbers for attributes.
VENDOR_ATTRIBUTES = {
    0x2007: Attribute.LINKAGE_NAME,
    0x2130: Attribute.DWO_NAME,
    0x2131: Attribute.GNU_DWO_ID,
    0x2132: Attribute.GNU_RANGES_BASE,
    0x2133: Attribute.ADDR_BASE,
    0x2136: Attribute.GNU_DISCRIMINATOR,
}


class Meaning(IntEnum):
    """What an attribute's value stands for."""

    OTHER = 0
    CONSTANT = 1
    ADDRESS = 2
    ADDRESS_INDEX = 3
    RANGE_LIST_INDEX = 4
    STRING_HERE = 5
    STRING_OFFSET = 6
    STRING_INDEX = 7
    LINE_STRING_OFFSET = 8
    SUPPLEMENT_STRING_OFFSET = 9
    ENTRY_IN_UNIT = 10
    ENTRY_IN_SECTION = 11
    ENTRY_IN_SUPPLEMENT = 12
    #: The value has the block's position, and its size from bit `BLOCK_SIZE_SHIFT` up.
    BLOCK = 13
    LOCATION_LIST_INDEX = 14


class Storage(IntEnum):
    """How a value is stored. A number from 0 to 8 in its place is a width in bytes."""

    UNKNOWN = 9
    ULEB = 10
    SLEB = 11
    OFFSET = 12
    ADDRESS = 13
    STRING = 14
    SIXTEEN_BYTES = 15
    IN_ABBREVIATION = 16
    INDIRECT = 17
    #: A block of bytes after its length. The length's own storage is added to this.
    BLOCK = 32


BLOCK_SIZE_SHIFT = 40
FORM_REF_ADDR, FORM_IMPLICIT_CONST = 0x10, 0x21

FORMS: dict[int, tuple[int, Meaning]] = {
    0x01: (Storage.ADDRESS, Meaning.ADDRESS),  # DW_FORM_addr
    0x03: (Storage.BLOCK + 2, Meaning.BLOCK),  # DW_FORM_block2
    0x04: (Storage.BLOCK + 4, Meaning.BLOCK),  # DW_FORM_block4
    0x05: (2, Meaning.CONSTANT),  # DW_FORM_data2
    0x06: (4, Meaning.CONSTANT),  # DW_FORM_data4
    0x07: (8, Meaning.CONSTANT),  # DW_FORM_data8
    0x08: (Storage.STRING, Meaning.STRING_HERE),  # DW_FORM_string
    0x09: (Storage.BLOCK + Storage.ULEB, Meaning.BLOCK),  # DW_FORM_block
    0x0A: (Storage.BLOCK + 1, Meaning.BLOCK),  # DW_FORM_block1
    0x0B: (1, Meaning.CONSTANT),  # DW_FORM_data1
    0x0C: (1, Meaning.OTHER),  # DW_FORM_flag
    0x0D: (Storage.SLEB, Meaning.CONSTANT),  # DW_FORM_sdata
    0x0E: (Storage.OFFSET, Meaning.STRING_OFFSET),  # DW_FORM_strp
    0x0F: (Storage.ULEB, Meaning.CONSTANT),  # DW_FORM_udata
    FORM_REF_ADDR: (Storage.OFFSET, Meaning.ENTRY_IN_SECTION),
    **{0x11 + n: (1 << n, Meaning.ENTRY_IN_UNIT) for n in range(4)},  # DW_FORM_ref1 to ref8
    0x15: (Storage.ULEB, Meaning.ENTRY_IN_UNIT),  # DW_FORM_ref_udata
    0x16: (Storage.INDIRECT, Meaning.OTHER),  # DW_FORM_indirect
    0x17: (Storage.OFFSET, Meaning.CONSTANT),  # DW_FORM_sec_offset
    0x18: (Storage.BLOCK + Storage.ULEB, Meaning.BLOCK),  # DW_FORM_exprloc
    0x19: (0, Meaning.OTHER),  # DW_FORM_flag_present
    0x1A: (Storage.ULEB, Meaning.STRING_INDEX),  # DW_FORM_strx
    0x1B: (Storage.ULEB, Meaning.ADDRESS_INDEX),  # DW_FORM_addrx
    0x1C: (4, Meaning.ENTRY_IN_SUPPLEMENT),  # DW_FORM_ref_sup4
    0x1D: (Storage.OFFSET, Meaning.SUPPLEMENT_STRING_OFFSET),  # DW_FORM_strp_sup
    0x1E: (Storage.SIXTEEN_BYTES, Meaning.OTHER),  # DW_FORM_data16
    0x1F: (Storage.OFFSET, Meaning.LINE_STRING_OFFSET),  # DW_FORM_line_strp
    0x20: (8, Meaning.OTHER),  # DW_FORM_ref_sig8
    FORM_IMPLICIT_CONST: (Storage.IN_ABBREVIATION, Meaning.CONSTANT),
    0x22: (Storage.ULEB, Meaning.LOCATION_LIST_INDEX),  # DW_FORM_loclistx
    0x23: (Storage.ULEB, Meaning.RANGE_LIST_INDEX),  # DW_FORM_rnglistx
    0x24: (8, Meaning.ENTRY_IN_SUPPLEMENT),  # DW_FORM_ref_sup8
    **{0x25 + n: (1 + n, Meaning.STRING_INDEX) for n in range(4)},  # DW_FORM_strx1 to strx4
    **{0x29 + n: (1 + n, Meaning.ADDRESS_INDEX) for n in range(4)},  # DW_FORM_addrx1 to addrx4
}

#: The same as two arrays, for compiled code.
STANDARD_FORMS = 64
FORM_STORAGE, FORM_MEANING = zip(
    *(FORMS.get(form, (Storage.UNKNOWN, Meaning.OTHER)) for form in range(STANDARD_FORMS)),
    strict=True,
)

#: GNU's forms from before DWARF 5, as the standard ones that are stored alike.
VENDOR_FORMS = {0x1F01: 0x1B, 0x1F02: 0x1A, 0x1F21: 0x1D}
#: Like `ref_sup`, but as wide as an offset.
FORM_GNU_REF_ALT = 0x1F20
#: An index into the address table and then four bytes to add (clang -minimize-addr-in-v5=Form).
FORM_LLVM_ADDRX_OFFSET = 0x2001


class Declaration(NamedTuple):
    linkage_name: str | None
    short_name: str | None
    line: int | None

    @property
    def name(self) -> str:
        return self.linkage_name or self.short_name or ""


class ScopeRows(NamedTuple):
    """The functions and inlined calls of one unit that have code. A parent precedes its child."""

    #: The row of the scope that this one was inlined into; -1 for a function.
    parent: Indices
    #: Where in the unit the entry lies that names it.
    entry: Addresses
    call_file: Array
    call_line: Array
    call_column: Array
    call_discriminator: Array
    #: One row for each range of addresses.
    range_scope: Indices
    range_start: Addresses
    range_end: Addresses


class TreeRows(NamedTuple):
    """All entries of one unit, in their order."""

    position: Addresses
    tag: Array
    #: -1 for the unit's own entry.
    parent: Indices
    #: The row after the last of its descendants.
    end: Indices
    #: A row for each start of a function's code.
    function: Indices
    function_start: Addresses
    #: The variables whose location begins with an address.
    static: Indices


class LineRows(NamedTuple):
    """The rows of a line table. Sequence `n` is the rows from `first[n]` to `last[n]`, its end."""

    address: Addresses
    file: Array
    line: Array
    column: Array
    discriminator: Array
    first: Indices
    last: Indices
