"""What Mach-O and COFF have in common: sections numbered from 1, and symbols without sizes."""

from collections.abc import Sequence

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, distinct
from postlink.core.errors import CorruptError
from postlink.core.names import StringTable
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.symbols import GLOBAL, LOCAL, Symbols, SymbolType

NULL_SECTION = Section(0, "", type=0, flags=0, address=0, file_offset=0, size=0)


def sized_symbols(
    file: ObjectFile, names: StringTable, address: Addresses, section: Indices, is_global: Mask
) -> Symbols:
    """Defined symbols, each taken to reach to the next one or to the end of its section."""
    if len(names) and names.offsets.max() >= len(names.data):
        raise CorruptError("a name lies outside the string table", file.name, "symbol table")
    if len(names) and section.max() >= len(file.sections):
        cause = f"a symbol is in section {section.max()}, which does not exist"
        raise CorruptError(cause, file.name, "symbol table")
    names.check_size(len(file.data), file.name)
    ends = _section_ends(file.sections)[section]
    starts = np.append(distinct(address), ~np.uint64(0))
    following = starts[np.searchsorted(starts[:-1], address, side="right")]
    size = np.maximum(np.minimum(following, ends), address) - address
    is_code = np.array([each.is_code for each in file.sections])[section]
    types = np.where(is_code, SymbolType.FUNCTION, SymbolType.DATA)
    return Symbols(names, address, size, types, np.where(is_global, GLOBAL, LOCAL), section)


def _section_ends(sections: Sequence[Section]) -> Addresses:
    return np.array([min(s.address + s.size, 2**64 - 1) for s in sections], np.uint64)
