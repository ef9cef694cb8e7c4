"""The vector table of a Cortex-M program, and what an interrupt puts on a stack."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from postlink.arch.interrupts import Interrupts, Vectors
from postlink.core.arrays import Addresses, Indices, Mask
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.symbols import NO_SECTION, SymbolType

_SECTION_NAME = re.compile(
    r"\.?(isr_|interrupt_|int)?(vec(tor)?s?|interrupts)(_table)?", re.IGNORECASE
)
# Among the build attributes: the architecture, and then its profile.
_MICROCONTROLLER = re.compile(rb"\x06.\x07M", re.DOTALL)
_SYSTEM_VECTORS, _MOST_VECTORS = 16, 512
#: NMI, the faults, SVCall, DebugMonitor, PendSV and SysTick. The rest are reserved.
_EXCEPTIONS = (2, 3, 4, 5, 6, 11, 12, 14, 15)
_ERASED = 0xFFFFFFFF
_TABLE_ALIGNMENT = 128
#: Code reaches VTOR from the SCB's address, by its own, or from the System Control Space's.
_SCB, _VTOR = 0xE000ED00, 0xE000ED08
_STR_AT_VTOR_OFFSET = re.compile(
    rb"[\xc0-\xcc]\xf8\x08[%s]" % re.escape(bytes(range(0x0D, 0xF0, 0x10)))
)
_MSR_PSP = re.compile(rb"[\x80-\x8e]\xf3\x09\x88")

_BASIC_FRAME, _FP_FRAME = 32, 72  # r0-r3, r12, lr, pc, xPSR; s0-s15, FPSCR, a spare word.
_SECURE_FRAME = 40  # r4-r11, a signature, a spare word.
_CONTEXT = 48  # r4-r11, EXC_RETURN, CONTROL, PSPLIM, a secure context.
_FP_CONTEXT = 64  # s16-s31.


def is_cortex_m(file: ObjectFile) -> bool:
    attributes = file.sections_named(".ARM.attributes")
    return any(_MICROCONTROLLER.search(file.content(section)) for section in attributes)


class CortexM(Interrupts):
    padding = 4

    def __init__(self, file: ElfFile) -> None:
        self._file = file

    def find_vectors(self) -> Vectors:
        """The table is in a section named for it, or else is one that starts with SP and Reset."""
        file = self._file
        if file.is_relocatable:
            return Vectors()
        for address, size, is_named in _possible_tables(file):
            places = address + 4 * np.arange(min(size // 4, _MOST_VECTORS), dtype="u8")
            words = file.read_integers(places, 4)[0]
            is_handler = (words & 1 == 1) & file.is_code(file.code_addresses(words))
            # No stack starts at 0, but a struct of a null field and some callbacks may.
            starts_right = words[0] % 4 == 0 and (
                (address % _TABLE_ALIGNMENT == 0 and words[0] != 0) or words[1] == file.entry
            )
            if is_handler[1] and (is_named or starts_right):
                is_handler[0] = False
                handlers = file.code_addresses(words) * is_handler
                is_outside = ~is_handler & _may_be_in_rom(file, words)
                table = Vectors(address, handlers, 4 * len(words))
                if not is_named:
                    fits = is_handler | is_outside | (words == 0)
                    table = _unnamed_table(file, address, handlers, fits)
                is_outside[len(table.handlers) :] = False
                return table._replace(outside=file.code_addresses(words[is_outside]))
        return Vectors()

    def exception_frame(self, uses_floating_point: bool) -> int:
        """Leaving secure code for a non-secure handler, the processor saves more."""
        file = self._file
        is_secure = b"__acle_se_" in file.symbols.names.data or file.sections_named(".gnu.sgstubs")
        hidden = _SECURE_FRAME + _FP_CONTEXT * uses_floating_point if is_secure else 0
        return _BASIC_FRAME + _FP_FRAME * uses_floating_point + hidden + self.padding

    def saved_context(self, uses_floating_point: bool) -> int:
        """Nothing, if no code sets PSP."""
        if len(_instructions(self._file, _MSR_PSP)) == 0:
            return 0
        return _CONTEXT + _FP_CONTEXT * uses_floating_point

    def moves_vectors(
        self,
        vectors: Vectors,
        formers: Indices,
        constants: Addresses,
        containing: Callable[[Addresses], Indices],
    ) -> bool:
        """Whether a function has both VTOR's address and one at which another table could be."""
        symbols = self._file.symbols
        is_array = (symbols.type == SymbolType.DATA) & (symbols.size >= 4 * _SYSTEM_VECTORS)
        is_table = (constants % _TABLE_ALIGNMENT == 0) & (constants != vectors.address)
        is_table &= np.isin(constants, symbols.address[is_array])
        setters = np.append(
            formers[np.isin(constants, (_SCB, _VTOR))],
            containing(_instructions(self._file, _STR_AT_VTOR_OFFSET)),
        )
        return bool(np.isin(formers[is_table], setters).any())


def _instructions(file: ElfFile, encoding: re.Pattern[bytes]) -> Addresses:
    """Where the code has these bytes, at an address that a Thumb instruction can have."""
    places = [
        section.address + match.start()
        for section in file.sections
        if section.is_code
        for match in encoding.finditer(file.content(section))
    ]
    return np.array([place for place in places if place % 2 == 0], np.uint64)


def _may_be_in_rom(file: ElfFile, words: Addresses) -> Mask:
    """Vendors keep magic numbers among the vectors, so an interrupt's must have a symbol."""
    is_vector = np.isin(words, file.symbols.address[file.symbols.section == NO_SECTION])
    is_vector[:_SYSTEM_VECTORS] = np.isin(np.arange(len(words))[:_SYSTEM_VECTORS], _EXCEPTIONS)
    return np.array(is_vector & (words & 1 == 1) & (words != _ERASED))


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
