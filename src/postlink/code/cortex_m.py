"""The vector table of a Cortex-M program."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Mask
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.symbols import SymbolType

_SECTION_NAME = re.compile(
    r"\.?(isr_|interrupt_|int)?(vec(tor)?s?|interrupts)(_table)?", re.IGNORECASE
)
# Among the build attributes: the architecture, and then its profile.
_MICROCONTROLLER = re.compile(rb"\x06.\x07M", re.DOTALL)
_SYSTEM_VECTORS, _MOST_VECTORS = 16, 512


class Vectors(NamedTuple):
    address: int = 0
    #: Where each vector leads, without the Thumb bit: the reset handler is [1]. 0 if unused.
    handlers: Addresses = np.zeros(0, np.uint64)
    #: How many bytes are surely the table's. Handlers past those may be a table of callbacks.
    size: int = 0

    def holds(self, addresses: Addresses) -> Mask:
        return addresses - np.uint64(self.address) < self.size


def is_cortex_m(file: ObjectFile) -> bool:
    attributes = file.sections_named(".ARM.attributes") if file.machine == Machine.ARM else []
    return any(_MICROCONTROLLER.search(file.content(section)) for section in attributes)


def exception_frame(uses_floating_point: bool) -> int:
    """What the processor pushes, and the word that it may skip to align the stack."""
    return (104 if uses_floating_point else 32) + 4


def find_vectors(file: ElfFile) -> Vectors:
    """The table is in a section named for it, or else is one that starts with SP and Reset."""
    if not is_cortex_m(file) or file.is_relocatable:
        return Vectors()
    for address, size, is_named in _possible_tables(file):
        places = address + 4 * np.arange(min(size // 4, _MOST_VECTORS), dtype="u8")
        words = file.read_integers(places, 4)[0]
        is_handler = (words & 1 == 1) & file.is_code(file.code_addresses(words))
        starts_right = words[0] % 4 == 0 and (address % 128 == 0 or words[1] == file.entry)
        if is_handler[1] and (is_named or starts_right):
            is_handler[0] = False
            handlers = file.code_addresses(words) * is_handler
            if is_named:
                return Vectors(address, handlers, 4 * len(words))
            return _unnamed_table(file, address, handlers, is_handler | (words == 0))
    return Vectors()


def _possible_tables(file: ElfFile) -> Iterator[tuple[int, int, bool]]:
    """Addresses, the bytes after each, and whether it is a section named as a vector table."""
    sections = [section for section in file.sections if section.is_loaded and section.size >= 8]
    for section in sorted(sections, key=lambda s: (not _SECTION_NAME.fullmatch(s.name), s.address)):
        yield section.address, section.size, bool(_SECTION_NAME.fullmatch(section.name))
    # An image header may come first. Then only the entry point tells the table from other arrays.
    arrays = file.symbols.address[(file.symbols.type == SymbolType.DATA) & (file.symbols.size >= 8)]
    second_words, _ = file.read_integers(arrays + np.uint64(4), 4)
    for address in arrays[(second_words == file.entry) & (arrays < 2**32)].tolist():
        yield address, 4 * _MOST_VECTORS, False


def _unnamed_table(file: ElfFile, address: int, handlers: Addresses, fits: Mask) -> Vectors:
    """It goes on while the words look like vectors, since vendors split it into several arrays."""
    fits[:_SYSTEM_VECTORS] = True  # Checksums are kept among the reserved ones.
    code = file.functions.address[file.functions.address > address]
    count = min([int(np.append(fits, False).argmin()), *((code[:1] - address) // 4).tolist()])
    symbols = file.symbols
    declared = symbols.size[(symbols.address == address) & (symbols.type == SymbolType.DATA)]
    size = int(declared.max(initial=4 * _SYSTEM_VECTORS))
    return Vectors(address, handlers[:count], min(size, 4 * count))
