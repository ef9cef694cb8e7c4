"""A kernel's symbols from its `System.map`, which is the output of `nm -n`, or its kallsyms."""

import re

import numpy as np

from postlink.core.arrays import Addresses, Mask, group_starts
from postlink.core.errors import CorruptError, FileError, UsageError
from postlink.core.names import StringTable, encode
from postlink.core.user_input import iter_typed_lines
from postlink.objfile.base import ObjectFile
from postlink.objfile.kallsyms import Kallsyms, read_kallsyms
from postlink.objfile.padding import trimmed_sizes
from postlink.objfile.symbols import GLOBAL, LOCAL, NO_SECTION, WEAK, Symbols, SymbolType
from postlink.objfile.unsized import sizes_to_next

_LINE = re.compile(r"([0-9a-fA-F]{1,16})\s+(\S)\s+([^\s\0]+)")
_UNDEFINED_LINE = re.compile(r"[Uvw]\s+\S+")
# Names that the linker script gives to the bounds of a region.
_MARKER = re.compile(r"__(start|stop|end)_.*|_.*(_start|_begin|_end|text|data)")
# Ends that would give their name to the unnamed code of the next section.
_ENDS = frozenset({"_etext", "_einittext", "__alt_instructions_end"})
_BANNER, _FENTRY = b"Linux version ", "__fentry__"
# Sections that begin at a symbol, by which a map of another build gives itself away.
_SECTION_STARTS = {
    "__ex_table": "__start___ex_table",
    "__bug_table": "__start___bug_table",
    ".orc_unwind": "__start_orc_unwind",
    ".altinstructions": "__alt_instructions",
    ".return_sites": "__return_sites",
}
_KEXEC_BOUNDS = ("__relocate_kernel_start", "__relocate_kernel_end")


def use_system_map(file: ObjectFile, path: str) -> None:
    """Give `file` the symbols of the map, in place of any that it has."""
    if file.is_relocatable:
        raise UsageError("a System.map describes a kernel, not a module or object file", file.name)
    symbols = _as_symbols(file, _parse(path))
    if fault := _find_misfit(file, symbols):
        raise UsageError(f"this is not the System.map of {file.name}: {fault}", path)
    file.symbols, file.is_stripped = symbols, False


def use_kallsyms(file: ObjectFile) -> None:
    """Give a stripped kernel the symbols that it carries, if it does."""
    for section in file.sections_named(".rodata"):
        found = read_kallsyms(file.content(section), section.address, file.name, section.name)
        if found is None:
            continue
        head = file.section_named(".head.text")
        if head and found.address[-1] < head.address:  # The base is set as the kernel boots.
            found = found._replace(address=found.address + np.uint64(head.address))
        symbols = _as_symbols(file, found)
        if fault := _find_misfit(file, symbols):
            raise CorruptError(f"kallsyms is damaged: {fault}", file.name, section.name)
        file.symbols, file.is_stripped = symbols, False


def _as_symbols(file: ObjectFile, listed: Kallsyms) -> Symbols:
    addresses, letters, table = listed
    names = table.take(np.arange(len(table)))
    numbers = file.section_offsets(addresses)[0]
    numbers[np.isin(letters, list(b"aA")) & (addresses >= _per_cpu_end(file))] = NO_SECTION
    is_code = _are_functions(file, addresses, names) & (numbers >= 0)
    types = np.where(is_code, SymbolType.FUNCTION, SymbolType.DATA).astype(np.uint8)
    sizes = sizes_to_next(file, addresses, numbers)
    fentry = int(addresses[names.index(_FENTRY)]) if _FENTRY in names else None
    sizes[is_code] = trimmed_sizes(file, addresses[is_code], sizes[is_code], fentry)
    markers = _markers(addresses, names)
    types[markers], sizes[markers] = SymbolType.NONE, 0
    bindings = np.where(letters >= ord("a"), LOCAL, GLOBAL).astype(np.uint8)
    bindings[np.isin(letters, list(b"VW"))] = WEAK
    return Symbols(table, addresses, sizes, types, bindings, numbers, has_guessed_sizes=True)


def _per_cpu_end(file: ObjectFile) -> int:
    """Where per-CPU data is linked at 0, kallsyms calls its symbols absolute."""
    return max((s.size for s in file.sections_named(".data..percpu") if not s.address), default=0)


def _are_functions(file: ObjectFile, addresses: Addresses, names: list[str]) -> Mask:
    """Where kexec's code makes `.data` executable, the map gives every variable there a T."""
    code = [s.number for s in file.sections if s.is_code and s.name != ".data"]
    result: Mask = np.isin(file.section_at(addresses), code)
    if all(name in names for name in _KEXEC_BOUNDS):
        start, end = (addresses[names.index(name)] for name in _KEXEC_BOUNDS)
        result |= (start <= addresses) & (addresses < end)
    return result


def _parse(path: str) -> Kallsyms:
    rows = []
    for number, line in iter_typed_lines(path):
        if match := _LINE.fullmatch(line):
            rows.append(match.groups())
        elif "The real System.map" in line:
            cause = "this is Debian's placeholder; the real System.map is in the -dbg package"
            raise FileError(cause, path)
        elif not _UNDEFINED_LINE.fullmatch(line):
            cause = f"expected an address, a type letter and a name, not {line[:60]!r}"
            raise CorruptError(cause, path, f"line {number}")
    if not rows:
        raise FileError("there are no symbols in this file", path)
    addresses, letters, names = zip(*rows, strict=True)
    encoded = [encode(name) + b"\0" for name in names]
    offsets = group_starts(np.array([len(name) for name in encoded]))[:-1].astype(np.uint32)
    return Kallsyms(
        np.array([int(address, 16) for address in addresses], np.uint64),
        np.array([ord(letter) for letter in letters]),
        StringTable(b"".join(encoded), offsets),
    )


def _markers(addresses: Addresses, names: list[str]) -> Mask:
    """The symbols that would take the name of the function or object at their address."""
    _, which, counts = np.unique(addresses, return_inverse=True, return_counts=True)
    markers: Mask = counts[which] > 1
    markers[markers] = [bool(_MARKER.fullmatch(names[row])) for row in np.flatnonzero(markers)]
    markers |= np.array([name in _ENDS or name.endswith("_text_end") for name in names])
    return markers


def _find_misfit(file: ObjectFile, symbols: Symbols) -> str | None:
    """The map of another build would give wrong answers that look right."""
    for section_name, name in _SECTION_STARTS.items():
        section, address = file.section_named(section_name), symbols.address_of(name)
        if section and address is not None and address != section.address:
            return f"{name} is at {section.address:#x}, not {address:#x}"
    if (banner := symbols.address_of("linux_banner")) is not None:
        text, _ = file.read_integers(np.array([banner], np.uint64), 8)
        if text.tobytes() != _BANNER[:8]:
            return f"linux_banner is not at {banner:#x}"
    if (symbols.section < 0).all():
        return "none of its symbols is in a section"
    return None
