"""arm64's boot `Image`: the kernel's bytes as they lie in memory. kallsyms tells its sections."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from postlink.core.errors import CorruptError, UnsupportedError, warn
from postlink.objfile import elf_layout as elf
from postlink.objfile.abi import AARCH64_DYNAMIC
from postlink.objfile.base import NOBITS, PROGBITS, Machine, SectionFlag
from postlink.objfile.elf_layout import SectionType
from postlink.objfile.kallsyms import Kallsyms, read_kallsyms

_CODE, _DATA = SectionFlag.ALLOC | SectionFlag.EXECUTE, SectionFlag.ALLOC | SectionFlag.WRITE
#: Each section reaches from the first of its symbols to the next section.
_SECTIONS = (
    (".text", PROGBITS, _CODE, "_stext"),
    (".rodata", PROGBITS, SectionFlag.ALLOC, "_etext"),
    ("__ex_table", PROGBITS, SectionFlag.ALLOC, "__start___ex_table"),
    (".notes", SectionType.NOTE, SectionFlag.ALLOC, "__start_notes"),
    (".BTF", PROGBITS, SectionFlag.ALLOC, "__stop_notes"),
    (".rodata.text", PROGBITS, _CODE, "__entry_tramp_text_start __idmap_text_start"),
    (".init.text", PROGBITS, _CODE, "_sinittext"),
    (".exit.text", PROGBITS, _CODE, "_einittext"),
    (".altinstructions", PROGBITS, SectionFlag.ALLOC, "__alt_instructions"),
    (".init.data", PROGBITS, _DATA, "__alt_instructions_end"),
    (".data", PROGBITS, _DATA, "_data"),
    ("__bug_table", PROGBITS, _DATA, "__start___bug_table"),
    (".mmuoff.data", PROGBITS, _DATA, "__stop___bug_table"),
    (".bss", NOBITS, _DATA, "__bss_start"),
)
_RELA_WORDS = 3
_TEXT_OFFSET_AT, _IMAGE_ALIGNMENT = 8, 2 << 20
_KERNEL_SPACE = 0xFFFF << 48
_HEADER_SIZE = 64

#: A section's name, type, flags, and offset in the image.
_Start = tuple[str, int, int, int]


def as_elf(image: memoryview, name: str) -> memoryview:
    """The ELF file, without symbols, that the image would have been cut from."""
    symbols = read_kallsyms(image, 0, name, "Image")
    if symbols is None:
        cause = "an arm64 Image has no sections, and no kallsyms was found in it; use the vmlinux"
        raise UnsupportedError(cause, name)
    words = np.frombuffer(image, "<u8", len(image) // 8)
    relocations = _find_relocations(words)
    link_address = _link_address(symbols, words, relocations, name)
    origin = link_address if symbols.address[0] >= _KERNEL_SPACE else 0
    offsets = {symbol: at - origin for symbol, at in symbols.addresses_by_name().items()}
    if "_etext" not in offsets or "_stext" not in offsets:
        raise CorruptError("kallsyms is damaged: it lacks _stext or _etext", name, "Image")
    if "__alt_instructions" not in offsets:
        warn(f"{name}: without CONFIG_KALLSYMS_ALL its alternatives cannot be located")
    starts = sorted(_iter_starts(offsets, relocations), key=lambda start: start[3])
    end = max(offsets.get("_end", 0), len(image), starts[-1][3])
    if starts[0][3] < 0 or link_address + end >= 2**64:
        raise CorruptError("kallsyms is damaged: its symbols lie outside the image", name, "Image")
    return _write(image, link_address, [*starts, ("", 0, 0, end)])


def _find_relocations(words: np.ndarray) -> range:
    """The words of `.rela.dyn`, which no symbol marks: the longest run of relative entries."""
    is_entry = (words[1:-1] == AARCH64_DYNAMIC.relative) & (words[:-2] >= _KERNEL_SPACE)
    entries = np.flatnonzero(is_entry)
    run = max(np.split(entries, np.flatnonzero(np.diff(entries) != _RELA_WORDS) + 1), key=len)
    return range(run[0], run[-1] + _RELA_WORDS) if len(run) > 1 else range(0)


def _link_address(symbols: Kallsyms, words: np.ndarray, relocations: range, name: str) -> int:
    """The lowest pointer is to code near the start, which has a known alignment."""
    addends = words[relocations.start + 2 : relocations.stop : _RELA_WORDS]
    pointers = np.append(addends, symbols.address[0])
    pointers = pointers[pointers >= _KERNEL_SPACE]
    if not len(pointers):
        cause = "neither kallsyms nor relocations tell where this Image is linked; use the vmlinux"
        raise UnsupportedError(cause, name)
    text_offset = int(words[_TEXT_OFFSET_AT // 8]) % _IMAGE_ALIGNMENT
    return (int(pointers.min()) & -_IMAGE_ALIGNMENT) + text_offset


def _iter_starts(offsets: dict[str, int], relocations: range) -> Iterator[_Start]:
    yield ".head.text", PROGBITS, _CODE, 0
    for name, kind, flags, symbols in _SECTIONS:
        if found := [offsets[symbol] for symbol in symbols.split() if symbol in offsets]:
            yield name, kind, flags, min(found)
    if relocations:
        yield ".rela.dyn", SectionType.RELA, SectionFlag.ALLOC, 8 * relocations.start
        yield ".init.padding", PROGBITS, _DATA, 8 * relocations.stop


def _write(image: memoryview, link_address: int, starts: list[_Start]) -> memoryview:
    layout, names = elf.layout(8, big_endian=False), bytearray(1)
    rows = [(0,) * len(layout.section.names or ())]
    for (name, kind, flags, start), (*_, end) in pairwise(starts):
        stored = end if kind == NOBITS else max(min(end, len(image)), start)
        place = (link_address + start, _HEADER_SIZE + start, stored - start)
        rows.append((len(names), kind, flags, *place, 0, 0, 4, 0))
        names += name.encode() + b"\0"
    rows.append((0, SectionType.STRTAB, 0, 0, _HEADER_SIZE + len(image), len(names), 0, 0, 1, 0))
    header = np.zeros(1, layout.header)
    header["type"], header["machine"] = elf.EXECUTABLE, Machine.AARCH64
    header["sections_at"] = _HEADER_SIZE + len(image) + len(names)
    header["section_size"], header["section_count"] = layout.section.itemsize, len(rows)
    header["names_section"] = len(rows) - 1
    ident = (elf.MAGIC + bytes([elf.ELFCLASS64, elf.ELFDATA2LSB])).ljust(elf.IDENT_SIZE, b"\0")
    sections = np.array(rows, layout.section).tobytes()
    return memoryview(b"".join([ident, header.tobytes(), image, names, sections]))
