"""Where the bytes of an ELF file go: its sections, variables, and totals as `size` gives them."""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, Mask, pick, run_heads, totals
from postlink.core.errors import CorruptError
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import NOBITS, ObjectFile, Section, SectionFlag
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import PT_LOAD, PT_TLS
from postlink.objfile.symbols import LOCAL, SymbolType
from postlink.tables.reader import Reader, Reading

#: The columns of binutils' `size`. Every section that takes memory counts as one of them.
CLASSES = ("text", "data", "bss")
#: The rows of the `memory` table.
TOTALS = (*CLASSES, "total", "flash", "ram")
#: What a row of `contents` is. A remainder is all of a section that no symbol covers.
KINDS = ("function", "variable", "remainder")


class Pieces(NamedTuple):
    """The symbols that take room, cut so that each byte belongs to one. By section and address."""

    symbol: Indices
    address: Addresses
    size: Array


def read(file: ObjectFile) -> Reading | None:
    if not isinstance(file, ElfFile) or not any(map(_takes_memory, file.sections)):
        return None
    if sum(section.size for section in file.sections if _takes_memory(section)) >> 63:
        raise CorruptError("its sections add up to more than 2**63 bytes", file.name)
    sections = _sections(file)
    listed = sections.take(sections.column("class").has_value())
    tables = {"sections": listed, "memory": _memory(listed), "contents": _contents(file, sections)}
    if len(variables := _variables(file)):
        tables["variables"] = variables
    return Reading(tables=tables, size=len(file.sections) * file.layout.section.itemsize)


def pieces_of(file: ElfFile) -> Pieces:
    """Of symbols that overlap, the first has the bytes; of aliases the largest, then a global."""
    symbols = file.symbols
    sizes = np.array([s.size * _takes_memory(s) for s in file.sections], np.uint64)
    starts = np.array([s.address for s in file.sections], np.uint64)
    rows = np.flatnonzero((symbols.is_function | _is_variable(file)) & (symbols.section > 0))
    numbers = symbols.section[rows]
    offsets = np.minimum(_addresses(file)[rows] - starts[numbers], sizes[numbers])
    lengths = np.minimum(symbols.size[rows], sizes[numbers] - offsets).astype(np.int64)
    # Sections may share addresses, as overlays do, so here they are laid end to end.
    bases = (np.cumsum(sizes) - sizes).astype(np.int64)[numbers]
    begin = bases + offsets.astype(np.int64)
    order = np.lexsort((symbols.rank(rows), -lengths, begin))
    end = np.maximum.accumulate((begin + lengths)[order])
    begin = np.maximum(begin[order], np.append(0, end[:-1]))
    address = starts[numbers[order]] + (begin - bases[order]).astype(np.uint64)
    kept = end > begin
    return Pieces(rows[order][kept], address[kept], (end - begin)[kept])


def _takes_memory(section: Section) -> bool:
    return bool(section.flags & SectionFlag.ALLOC.value)


def _class(section: Section) -> str | None:
    if not _takes_memory(section):
        return None
    if section.is_code or not section.flags & SectionFlag.WRITE.value:
        return "text"
    return "bss" if section.type == NOBITS else "data"


def _sections(file: ElfFile) -> Table:
    """A row for every section, so that a row's number is its section's."""
    classes = Column.of_strings(map(_class, file.sections))
    address = np.array([s.address for s in file.sections], np.uint64)
    size = np.array([s.size * _takes_memory(s) for s in file.sections], np.int64)
    is_stored = np.array([s.type != NOBITS for s in file.sections]) & (size > 0)
    is_copied = _is_copied(file, address) & is_stored
    # Where start-up code copies some sections, the rest stay in flash though they be writable, as
    # `.init_array` is. Otherwise the flags are all that there is to go by.
    knows_copies = is_copied.any() and (is_stored & ~is_copied).any()
    in_ram = is_copied if knows_copies else classes.to_numpy() != "text"
    return Table(
        {
            "name": file.section_column(np.arange(len(size))),
            "address": Column(address, Kind.ADDRESS),
            "size": size,
            "class": classes,
            "flash": size * is_stored,
            "ram": size * (in_ram | ~is_stored),
        }
    )


def _is_copied(file: ElfFile, addresses: Addresses) -> Mask:
    """Which addresses are in a segment that is stored in one place and used in another."""
    moved = [s for s in file.segments if s.type == PT_LOAD and s.physical != s.address]
    starts, sizes = np.array([(s.address, s.file_size) for s in moved], np.uint64).reshape(-1, 2).T
    return RangeIndex(starts, sizes).find(addresses) >= 0


def _memory(sections: Table) -> Table:
    size = sections["size"]
    parts = [size[sections["class"] == name] for name in CLASSES]
    parts += [size, sections["flash"], sections["ram"]]
    return Table({"name": Column.of_strings(TOTALS), "size": np.array([p.sum() for p in parts])})


def _is_variable(file: ElfFile) -> Mask:
    """Data symbols; and labels with a size, which is how assembly often leaves them."""
    symbols = file.symbols
    is_data = np.isin(symbols.type, (SymbolType.DATA, SymbolType.THREAD_LOCAL))
    is_data |= (symbols.type == SymbolType.NONE) & (symbols.size > 0)
    takes_memory = np.array([_takes_memory(section) for section in file.sections])
    return np.array(is_data & pick(takes_memory, symbols.section))


def _addresses(file: ElfFile) -> Addresses:
    """Of each symbol. Once linked, a thread-local one's value counts from its segment."""
    base = next((s.address for s in file.segments if s.type == PT_TLS), 0)
    is_thread_local = file.symbols.type == SymbolType.THREAD_LOCAL
    return np.array(file.symbols.address + is_thread_local * np.uint64(base))


def _variables(file: ElfFile) -> Table:
    symbols, rows = file.symbols, np.flatnonzero(_is_variable(file))
    address = _addresses(file)
    keys = (symbols.size[rows], address[rows], symbols.section[rows])
    rows = rows[np.lexsort((symbols.rank(rows), *keys))]
    is_first = run_heads(symbols.section[rows], address[rows], symbols.size[rows])
    chosen = rows[is_first][np.cumsum(is_first) - 1]
    return Table(
        {
            "name": symbols.name_column(rows),
            "address": Column(address[rows], Kind.ADDRESS),
            "size": symbols.size[rows],
            "section": file.section_column(symbols.section[rows]),
            "local": symbols.binding[rows] == LOCAL,
            "alias_of": symbols.name_column(np.where(is_first, -1, chosen)),
        }
    )


def _contents(file: ElfFile, sections: Table) -> Table:
    symbols, pieces = file.symbols, pieces_of(file)
    left = sections["size"] - totals(symbols.section[pieces.symbol], pieces.size, len(sections))
    unfilled = np.flatnonzero(left)
    rows = np.append(pieces.symbol, np.full(len(unfilled), -1))
    numbers = np.append(symbols.section[pieces.symbol], unfilled)
    size = np.append(pieces.size, left[unfilled])
    kinds = np.select([pick(symbols.is_function, rows), rows >= 0], [0, 1], 2)
    return Table(
        {
            "name": symbols.name_column(rows),
            "kind": Column(kinds, Kind.TEXT, KINDS),
            "section": file.section_column(numbers),
            "address": Column(
                np.append(pieces.address, sections["address"][unfilled]), Kind.ADDRESS
            ),
            "size": size,
            "flash": size * (sections["flash"][numbers] > 0),
            "ram": size * (sections["ram"][numbers] > 0),
        }
    )


_ONLY_ELF = "only ELF files with sections that take memory have it"
READER = Reader(
    tables={
        "sections": _ONLY_ELF,
        "memory": _ONLY_ELF,
        "contents": _ONLY_ELF,
        "variables": "it needs an ELF file that has data symbols; do not strip",
    },
    read=read,
)
