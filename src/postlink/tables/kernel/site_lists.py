"""The tables that are only lists of addresses."""

from dataclasses import replace

import numpy as np

from postlink.core.arrays import Addresses, find_sorted
from postlink.objfile.abi import abi_of
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.tables.kernel.entries import (
    ABSOLUTE,
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    made_by,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.landmarks import is_module
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reader

_RELATIVE, _ABSOLUTE = EntryFormat({"site": RELATIVE32}), EntryFormat({"site": ABSOLUTE})
_PATCHABLE = "__patchable_function_entries"  # On x86 it lists padding, not ftrace sites.
_MCOUNT = Bounds(
    "__mcount_loc", "__start_mcount_loc", "__stop_mcount_loc", X86_AND_ARM, needs_symbols=True
)


def _list_reader(name: str, stem: str, option: str, padded: bool = False) -> Reader[KernelReading]:
    bounds = Bounds(f".{stem}", f"__{stem}", f"__{stem}_end")

    def read(file: ObjectFile) -> KernelReading | None:
        entries = read_entries(file, bounds, _RELATIVE)
        if entries is None:
            return None
        return reading_of(file, name, entries.only(entries["site"] != 0) if padded else entries)

    return Reader(tables={name: made_by(option)}, read=read)


def read_mcount(file: ObjectFile) -> KernelReading | None:
    bounds = _MCOUNT
    if file.machine == Machine.AARCH64 and is_module(file) and file.section_named(_PATCHABLE):
        bounds = bounds._replace(section=_PATCHABLE)
    elif file.machine not in X86_AND_ARM and not file.section_named(".init.text"):
        return None  # Ordinary programs get this section too, from -mrecord-mcount.
    entries = read_entries(file, bounds, _ABSOLUTE)
    if entries is None:
        return None
    if file.machine == Machine.AARCH64 and isinstance(file, ElfFile):
        entries = _with_boot_relocations(file, entries)
    # The entry of a weak function that was overridden is 0.
    entries = entries.only(entries["site"] != 0)
    functions, _ = places_of(file, in_traced_functions(file, entries.addresses("site")))
    return reading_of(file, "mcount", entries, {"function": functions})


def in_traced_functions(file: ObjectFile, sites: Addresses) -> Addresses:
    """On arm64 an mcount entry may name the room for a pointer, just before its function."""
    if file.machine != Machine.AARCH64:
        return sites
    after = sites + np.uint64(file.address_size)
    return np.where(file.functions.starting_at(after) >= 0, after, sites)


def _with_boot_relocations(file: ElfFile, entries: Entries) -> Entries:
    """An arm64 kernel is position independent: its pointers are 0 until it relocates itself."""
    slots, types = entries.slots.copy(), abi_of(file).dynamic
    assert types is not None
    for section in file.sections_named(".rela.dyn"):
        relocations = file.read_relocations(section)
        rows = find_sorted(entries.slot_addresses, relocations.offset)
        applies = (rows >= 0) & (relocations.type == types.relative)
        if relocations.addend is not None:
            slots["site"][rows[applies]] = relocations.addend[applies].astype(np.uint64)
    return replace(entries, slots=slots)


READERS = (
    _list_reader("smp_locks", "smp_locks", "CONFIG_SMP, for x86", padded=True),
    _list_reader("retpoline_sites", "retpoline_sites", "CONFIG_MITIGATION_RETPOLINE"),
    _list_reader("return_sites", "return_sites", "CONFIG_MITIGATION_RETHUNK"),
    _list_reader("call_sites", "call_sites", "CONFIG_MITIGATION_CALL_DEPTH_TRACKING"),
    _list_reader("endbr_seals", "ibt_endbr_seal", "CONFIG_X86_KERNEL_IBT"),
    Reader(tables={"mcount": made_by("CONFIG_DYNAMIC_FTRACE")}, read=read_mcount),
)
