"""PCI fixups: the functions that run for certain devices. The site is the function's entry."""

import numpy as np

from postlink.core.table import Column, Kind
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    made_by,
    points_to_code,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.landmarks import landmark
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.reader import Reader

_PASSES = (
    *("early", "header", "final", "enable"),
    *("resume", "suspend", "resume_early", "suspend_late"),
)
_BOUNDS = Bounds(
    ".pci_fixup", "__start_pci_fixups_early", "__end_pci_fixups_suspend_late", X86_AND_ARM
)
_LAYOUT = EntryFormat(
    {"vendor": "<u2", "device": "<u2", "class": "<u4", "class_shift": "<u4", "site": RELATIVE32},
    fits=points_to_code,
)


def read(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _BOUNDS, _LAYOUT)
    if entries is None:
        return None
    columns = {
        "stage": _passes(file, entries),
        "vendor": Column(entries["vendor"].copy(), Kind.HEX),
        "device": Column(entries["device"].copy(), Kind.HEX),
        "device_class": Column(entries["class"].copy(), Kind.HEX),
        "class_shift": Column(entries["class_shift"].copy()),
    }
    return reading_of(file, "pci_fixups", entries, columns)


def _passes(file: ObjectFile, entries: Entries) -> Column:
    """When each fixup runs, which only the symbols around its entry tell."""
    numbers, at = np.full(len(entries), -1), entries.slot_addresses
    for number, name in enumerate(_PASSES):
        start, end = (landmark(file, f"__{side}_pci_fixups_{name}") for side in ("start", "end"))
        if start is not None and end is not None:
            numbers[(at >= start) & (at < end)] = number
    return Column(numbers, Kind.TEXT, _PASSES)


READER = Reader(tables={"pci_fixups": made_by("CONFIG_PCI_QUIRKS")}, read=read)
