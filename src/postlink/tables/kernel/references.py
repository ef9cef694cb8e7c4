"""The other places where vmlinux names code. They matter only when that code moves."""

from collections.abc import Iterator

import numpy as np

from postlink.core.arrays import Addresses, Mask, pick
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import ABSOLUTE, RELATIVE32, Entries, Layout, read_entries
from postlink.tables.kernel.locate import Location
from postlink.tables.kernel.memory import bytes_at

_SITE_LISTS = ("runtime_ptr_", "runtime_shift_", ".cfi_sites")
_KPROBE_BLACKLIST = Location(
    "_kprobe_blacklist", "__start_kprobe_blacklist", "__stop_kprobe_blacklist"
)


def _has_name(file: ObjectFile, entries: Entries) -> Mask:
    names = entries.addresses("name")
    named: Mask = ~file.is_code(names) & (bytes_at(file, names, 1)[:, 0] != 0)
    return named


_EXPORT = Layout({"site": RELATIVE32, "name": RELATIVE32, "namespace": RELATIVE32}, fits=_has_name)


def _section(name: str) -> Location:
    return Location(name, f"__start_{name}", f"__stop_{name}")


def exports(file: ObjectFile) -> list[Entries]:
    """The addresses that modules are linked against."""
    tables = (read_entries(file, _section(n), _EXPORT) for n in ("__ksymtab", "__ksymtab_gpl"))
    return [entries for entries in tables if entries is not None]


def iter_unknown(file: ObjectFile) -> Iterator[tuple[str, Addresses, Addresses]]:
    """Each table that is not rewritten, with the start and size of the code that it names."""
    for section in file.sections:
        if section.name.startswith(_SITE_LISTS):
            entries = read_entries(file, _section(section.name), Layout({"site": RELATIVE32}))
            if entries is not None:
                yield section.name, entries.addresses("site"), np.ones(len(entries), np.uint64)
    if entries := read_entries(file, _KPROBE_BLACKLIST, Layout({"site": ABSOLUTE})):
        starts = entries.addresses("site")
        sizes = pick(file.functions.size, file.functions.starting_at(starts), 1)
        yield "the kprobe blacklist", starts, sizes
