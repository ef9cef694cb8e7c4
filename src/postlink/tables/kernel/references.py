"""The other places where vmlinux names code. They matter only when that code moves."""

from collections.abc import Iterator

import numpy as np

from postlink.core.arrays import Addresses, Mask, pick
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import ABSOLUTE, RELATIVE32, Entries, EntryFormat, read_entries
from postlink.tables.kernel.landmarks import rows_with_prefix
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds

_SITES = EntryFormat({"site": RELATIVE32})
_RUNTIME_CONSTANTS = ("runtime_ptr_", "runtime_shift_")
_CFI_SITES = Bounds(".cfi_sites", "__cfi_sites", "__cfi_sites_end")
_KPROBE_BLACKLIST = Bounds(
    "_kprobe_blacklist", "__start_kprobe_blacklist", "__stop_kprobe_blacklist"
)


def _has_name(file: ObjectFile, entries: Entries) -> Mask:
    names = entries.addresses("name")
    named: Mask = ~file.is_code(names) & (file.read_bytes(names, 1)[:, 0] != 0)
    return named


_EXPORT = EntryFormat(
    {"site": RELATIVE32, "name": RELATIVE32, "namespace": RELATIVE32}, fits=_has_name
)


def _section(name: str) -> Bounds:
    return Bounds(name, f"__start_{name}", f"__stop_{name}")


def iter_followers(file: ObjectFile) -> Iterator[tuple[str, Entries]]:
    """The addresses that modules are linked against, and the operands filled in at boot."""
    for name in ("__ksymtab", "__ksymtab_gpl"):
        if entries := read_entries(file, _section(name), _EXPORT):
            yield "exports", entries
    for entries in _iter_runtime_constants(file):
        yield "runtime_constants", entries


def runtime_constant_sites(file: ObjectFile) -> list[int]:
    tables = _iter_runtime_constants(file)
    return [site for entries in tables for site in entries.addresses("site").tolist()]


def _iter_runtime_constants(file: ObjectFile) -> Iterator[Entries]:
    bounds = file.symbols.names.take(rows_with_prefix(file, "__start_runtime_"))
    names = [*(s.name for s in file.sections), *(name.removeprefix("__start_") for name in bounds)]
    for name in dict.fromkeys(name for name in names if name.startswith(_RUNTIME_CONSTANTS)):
        if entries := read_entries(file, _section(name)._replace(machines=X86_AND_ARM), _SITES):
            yield entries


def iter_anchors(file: ObjectFile) -> Iterator[tuple[str, Addresses, Addresses]]:
    """Each table that ties code to its symbol, with the start and size of that code."""
    if entries := read_entries(file, _CFI_SITES, _SITES):
        yield _CFI_SITES.section, entries.addresses("site"), np.ones(len(entries), np.uint64)
    if entries := read_entries(file, _KPROBE_BLACKLIST, EntryFormat({"site": ABSOLUTE})):
        starts = entries.addresses("site")
        sizes = pick(file.functions.size, file.functions.starting_at(starts), 1)
        yield "the kprobe blacklist", starts, sizes
