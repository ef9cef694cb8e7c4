"""Symbols without sizes, as Mach-O, COFF and a kernel's own tables have them."""

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, distinct, pick
from postlink.core.errors import CorruptError
from postlink.core.names import StringTable
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.symbols import GLOBAL, LOCAL, Symbols, SymbolType

#: Mach-O and COFF number their sections from 1.
NULL_SECTION = Section(0, "", type=0, flags=0, address=0, file_offset=0, size=0)


def sized_symbols(
    file: ObjectFile, names: StringTable, address: Addresses, section: Indices, is_global: Mask
) -> Symbols:
    """The defined symbols of a Mach-O or COFF file."""
    if len(names) and names.offsets.max() >= len(names.data):
        raise CorruptError("a name lies outside the string table", file.name, "symbol table")
    if len(names) and section.max() >= len(file.sections):
        cause = f"a symbol is in section {section.max()}, which does not exist"
        raise CorruptError(cause, file.name, "symbol table")
    names.check_size(len(file.data), file.name)
    size = sizes_to_next(file, address, section)
    is_code = np.array([each.is_code for each in file.sections])[section]
    types = np.where(is_code, SymbolType.FUNCTION, SymbolType.DATA)
    return Symbols(names, address, size, types, np.where(is_global, GLOBAL, LOCAL), section)


def sizes_to_next(file: ObjectFile, address: Addresses, section: Indices) -> Addresses:
    """Each symbol reaches to the next or to its section's end. One in no section is empty."""
    starts = np.append(distinct(address), ~np.uint64(0))
    following = starts[np.searchsorted(starts[:-1], address, side="right")]
    return np.maximum(np.minimum(following, pick(file.section_ends, section)), address) - address
