"""Which vtable each sampled data access fell in."""

from collections import Counter
from typing import TypeAlias

import numpy as np

from postlink.core.arrays import Addresses, Array
from postlink.core.demangling import demangle
from postlink.core.errors import AbsentError, FileError, PostlinkError, UsageError, warn
from postlink.core.suffixes import without_version
from postlink.objfile.debug_files import is_file, open_elf, with_debug_file
from postlink.objfile.symbols import SymbolIndex, Symbols, SymbolType
from postlink.profiles.profiled_program import ProfiledProgram
from postlink.recordings.counts import Counts
from postlink.recordings.target import MappedFile

VTABLE_PREFIX = "_ZTV"

#: Counts by instruction, vtable (None for other data) and shared object (None for the program).
VtableReads: TypeAlias = Counter[tuple[int, str | None, str | None]]


def read_vtables(program: ProfiledProgram, samples: Counts) -> VtableReads:
    if not samples.data_accesses:
        cause = (
            "the recordings have no data addresses: either no virtual call was sampled, "
            "or they were not made by postlink record or perf mem"
        )
        raise AbsentError(cause, program.file.name)
    reads: VtableReads = Counter()
    ips, addresses, counts = samples.accesses
    _count(reads, ips, _vtables_at(program.file.symbols, addresses), None, counts)
    for mapped in sorted(samples.foreign_accesses, key=lambda file: file.path):
        ips, addresses, counts = samples.foreign_accesses[mapped]
        try:
            names = _vtables_in_library(mapped, addresses)
        except PostlinkError as error:
            warn(f"{error}; vtables in it cannot be named")
            names = [None] * len(ips)
        _count(reads, ips, names, mapped.path, counts)
    return reads


def type_name(vtable: str) -> str:
    return demangle(vtable).removeprefix("vtable for ")


def _count(
    reads: VtableReads, ips: Addresses, names: list[str | None], library: str | None, counts: Array
) -> None:
    for ip, name, count in zip(ips.tolist(), names, counts.tolist(), strict=True):
        reads[ip, name, library] += count


def _vtables_in_library(mapped: MappedFile, addresses: Addresses) -> list[str | None]:
    if not is_file(mapped.path):
        raise FileError("the recorded program loaded this file, which is not here", mapped.path)
    file = open_elf(mapped.path)
    if not mapped.has_build_id_of(file):
        raise UsageError("it is not the build that was recorded", mapped.path)
    return _vtables_at(with_debug_file(file).symbols, mapped.link_addresses(file, addresses))


def _vtables_at(symbols: Symbols, addresses: Addresses) -> list[str | None]:
    index = SymbolIndex(symbols, (symbols.type == SymbolType.DATA) & (symbols.section > 0))
    entries, rows = np.unique(index.containing(addresses), return_inverse=True)
    # The copy of a library's vtable in the program has the library's version after an "@".
    names = [without_version(index.name(entry)) if entry >= 0 else "" for entry in entries.tolist()]
    return [names[row] if names[row].startswith(VTABLE_PREFIX) else None for row in rows.tolist()]
