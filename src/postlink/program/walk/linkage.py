"""What pointers in a linked file will hold once it is loaded."""

import re
from enum import IntEnum
from functools import cached_property

import numpy as np

from postlink.arch import Architecture
from postlink.core.arrays import LARGEST_U64, Addresses, Array, Indices, Mask, find_sorted, pick
from postlink.core.errors import UnsupportedError
from postlink.core.names import StringTable
from postlink.objfile.base import Section, SectionFlag
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import DT_NEEDED, SHARED, SectionType
from postlink.objfile.symbols import UNDEFINED, Symbols, SymbolType

_GOT_SECTIONS = (".got", ".got.plt", ".igot.plt")
_PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_RUNTIME = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|unwind|stdc\+\+|c\+\+(abi)?)\.so|ld-)")
# Imports that hand the program pointers to a library's functions, or objects with its vtables.
_GIVES_POINTERS = re.compile(
    r"(dlv?sym|dlm?open|getauxval)$|_Z(?!n[wa]|d[la]|TVN10__cxxabiv1|St9terminate|St\d+__throw)"
)
# What a static C library has if it loads libraries or calls into the vDSO.
_LINKED_LOADERS = ("dlsym", "__vdsosym", "_dl_lookup_symbol_x")
# Linker symbols for empty tables, and the bases of biased ones, lie a little outside a section.
_MARGIN = 32
_NULL_PAGE = 4096
#: A pointer within this of 0 is null, or a marker such as SIG_IGN, and is not called.
MARKERS = 16


class Holds(IntEnum):
    NOTHING = 0  # The slot is not in the file.
    ADDRESS = 1
    #: The address of a dynamic symbol, whose row is the value.
    IMPORT = 2
    #: Whatever the resolver at this address returns.
    CHOICE = 3
    #: A function of the dynamic linker's, such as that of a thread-local variable.
    LOADER = 4


class Linkage:
    def __init__(self, file: ElfFile, arch: Architecture) -> None:
        self._file, self._arch = file, arch
        self.is_position_dependent = file.file_type != SHARED
        tables = file.sections_of_type(SectionType.DYNSYM)
        self.symbols: Symbols = file.read_symbols(tables[0]) if tables else Symbols.none()
        sections = file.sections_of_type(SectionType.REL, SectionType.RELA)
        parts = [self._read(section) for section in sections if section.is_loaded]
        none = [np.zeros(0, dtype) for dtype in (np.uint64, np.uint8, np.uint64, bool)]
        columns = [np.concatenate(column) for column in zip(none, *parts, strict=True)]
        order = np.argsort(columns[0])
        #: For each dynamic relocation. A lazy one may first enter the dynamic linker.
        self.slot, self.holds, self.value, self.is_lazy = (column[order] for column in columns)

    def read(self, slots: Addresses) -> tuple[Array, Addresses]:
        """What each slot `Holds` at first, and the value."""
        rows = find_sorted(self.slot, slots)
        stored, found = self._file.read_integers(slots, self._file.address_size)
        holds = np.where(rows >= 0, pick(self.holds, rows), found)
        return holds, np.where(rows >= 0, pick(self.value, rows), stored)

    def is_lazy_slot(self, slots: Addresses) -> Mask:
        return pick(self.is_lazy, find_sorted(self.slot, slots))

    def in_got(self, addresses: Addresses) -> Mask:
        return self._within([s.name in _GOT_SECTIONS for s in self._file.sections], addresses)

    def in_plt(self, addresses: Addresses) -> Mask:
        return self._within([s.name in _PLT_SECTIONS for s in self._file.sections], addresses)

    def is_constant(self, slots: Addresses) -> Mask:
        """Whether the program never writes there."""
        constant = [
            not s.flags & SectionFlag.WRITE or s.name in (*_GOT_SECTIONS, ".data.rel.ro")
            for s in self._file.sections
        ]
        return self._within(constant, slots)

    def is_outside(self, addresses: Addresses) -> Mask:
        """Whether the memory there is another's: a ROM's, a boot loader's or a device's."""
        return np.array(np.searchsorted(self.bounds, addresses, "right") % 2 == 0)

    @cached_property
    def bounds(self) -> Addresses:
        """The start and the end of each run of the file's own addresses, ascending."""
        spans = [(s.address, s.address + s.size) for s in self._file.sections if s.is_loaded]
        if not self._arch.uses_null_page:  # Where a weak variable that is not defined lies.
            spans.append((0, _NULL_PAGE))
        bounds: list[int] = []
        for start, end in sorted(spans):
            start, end = max(start - _MARGIN, 0), min(end + _MARGIN, LARGEST_U64)
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], end)
            else:
                bounds += [start, end]
        return np.array(bounds, np.uint64)

    @cached_property
    def receives_pointers(self) -> bool:
        """Whether a pointer to a function of another library may turn up unannounced."""
        imports = np.flatnonzero(self.symbols.section == UNDEFINED).tolist()
        return (
            self._file.kind == "shared object"
            or self._file.section_named("__ksymtab") is not None  # A kernel that loads modules.
            or self._file.is_relocatable  # One of those.
            or any(self._file.symbols.defined(name) is not None for name in _LINKED_LOADERS)
            or any(_GIVES_POINTERS.match(self.symbols.names[row]) for row in imports)
            or not all(_RUNTIME.match(name) for name in self._needed())
        )

    def _needed(self) -> StringTable:
        names = self.symbols.names.data
        offsets = [offset for offset in self._file.dynamic_values(DT_NEEDED) if offset < len(names)]
        return StringTable(names, np.array(offsets, np.int64))

    def _within(self, chosen: list[bool], addresses: Addresses) -> Mask:
        return pick(np.array(chosen, bool), self._file.section_at(addresses))

    def _read(self, section: Section) -> tuple[Addresses, Array, Addresses, Mask]:
        file, symbols = self._file, self.symbols
        slots, rows, types, addends = file.read_relocations(section)
        if self._arch.abi.dynamic is None:
            raise UnsupportedError(
                f"{self._arch.name}'s dynamic relocations are not known", file.name
            )
        absolute, data, jump, relative, choice = self._arch.abi.dynamic
        if addends is None:
            stored = file.read_integers(slots, file.address_size)[0]
            addends = np.where(np.isin(types, (data, jump)), np.uint64(0), stored)
        symbol: Indices = np.where((rows > 0) & (rows < len(symbols)), rows.astype(np.int64), -1)
        is_named = np.isin(types, (absolute, data, jump)) & (symbol >= 0)
        is_import = is_named & (pick(symbols.section, symbol) == UNDEFINED)
        is_choice = is_named & (pick(symbols.type, symbol) == SymbolType.INDIRECT_FUNCTION)
        holds = np.select(
            [is_import, is_choice | (types == choice), is_named | (types == relative)],
            [Holds.IMPORT, Holds.CHOICE, Holds.ADDRESS],
            Holds.LOADER,
        )
        address = pick(symbols.address, symbol) + addends.astype(np.uint64)
        value = np.where(is_import, rows.astype(np.uint64), address)
        return slots, holds.astype(np.uint8), value, types == jump
