"""The fixed-width structures of ELF, for either word size and byte order."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

MAGIC = b"\x7fELF"
IDENT_SIZE, EI_CLASS, EI_DATA = 16, 4, 5
ELFCLASS32, ELFCLASS64, ELFDATA2LSB, ELFDATA2MSB = 1, 2, 1, 2
ADDRESS_SIZES = {ELFCLASS32: 4, ELFCLASS64: 8}
BYTE_ORDERS = (ELFDATA2LSB, ELFDATA2MSB)
RELOCATABLE, EXECUTABLE, SHARED, CORE = 1, 2, 3, 4  # File types.
PT_LOAD, PT_INTERP, PT_TLS, PF_X = 1, 3, 7, 1
ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 1, 2
NT_GNU_BUILD_ID = 3
#: Of `st_info`. The binding is above them.
SYMBOL_TYPE_BITS = 4
DT_NEEDED, DT_SONAME, DT_FLAGS_1, DF_1_PIE = 1, 14, 0x6FFFFFFB, 0x08000000
#: Section indices from here up have special meanings.
SHN_LORESERVE = 0xFF00
#: "The real value did not fit, and is stored elsewhere."
SHN_XINDEX = PN_XNUM = 0xFFFF


class SectionType(IntEnum):
    SYMTAB = 2
    STRTAB = 3
    RELA = 4
    DYNAMIC = 6
    NOTE = 7
    REL = 9
    DYNSYM = 11
    INIT_ARRAY = 14
    FINI_ARRAY = 15
    PREINIT_ARRAY = 16
    SYMTAB_SHNDX = 18
    CREL = 0x40000014
    ANDROID_REL = 0x60000001
    ANDROID_RELA = 0x60000002


#: The lists of functions that run before and after `main`.
INIT_ARRAY_TYPES = (SectionType.INIT_ARRAY, SectionType.FINI_ARRAY, SectionType.PREINIT_ARRAY)


class Segment(NamedTuple):
    type: int
    flags: int
    file_offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int
    #: The load address: in firmware, where flash holds what is copied to `address`.
    physical: int = 0

    @property
    def is_executable(self) -> bool:
        return bool(self.flags & PF_X)


class Structures(NamedTuple):
    header: np.dtype[np.void]
    section: np.dtype[np.void]
    segment: np.dtype[np.void]
    symbol: np.dtype[np.void]
    compression: np.dtype[np.void]


@cache
def layout(address_size: int, big_endian: bool) -> Structures:
    def structure(fields: str) -> np.dtype[np.void]:
        """Fields are `name:bytes`, or a bare name for one as wide as an address."""
        order = ">" if big_endian else "<"
        parts = (field.partition(":") for field in fields.split())
        return np.dtype([(name, f"{order}u{width or address_size}") for name, _, width in parts])

    wide = address_size == 8
    return Structures(
        header=structure(
            "type:2 machine:2 version:4 entry segments_at sections_at flags:4 header_size:2 "
            "segment_size:2 segment_count:2 section_size:2 section_count:2 names_section:2"
        ),
        section=structure(
            "name:4 type:4 flags address file_offset size link:4 info:4 alignment entry_size"
        ),
        segment=structure(
            "type:4 flags:4 file_offset address physical file_size memory_size alignment"
            if wide
            else "type file_offset address physical file_size memory_size flags alignment"
        ),
        symbol=structure(
            "name:4 info:1 other:1 section:2 value size"
            if wide
            else "name value size info:1 other:1 section:2"
        ),
        compression=structure("type:4 spare:4 size alignment" if wide else "type size alignment"),
    )
