"""Instructions that are replaced at boot: by CPU feature, or by the hypervisor (paravirt)."""

from postlink.core.arrays import Mask
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import Machine, ObjectFile
from postlink.tables.kernel.entries import (
    ABSOLUTE,
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    made_by,
    points_to_code,
    read_entries,
    reading_of,
)
from postlink.tables.kernel.locate import X86_AND_ARM, Bounds
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reader

_BOUNDS = Bounds(".altinstructions", "__alt_instructions", "__alt_instructions_end", X86_AND_ARM)
_PARAVIRT_BOUNDS = Bounds(".parainstructions", "__parainstructions", "__parainstructions_end")
_WHEN_MISSING, _DIRECT_CALL = 1, 2
# With no field for flags: "when missing" on x86, "the replacement is a callback" on arm64.
_TOP_BIT = 1 << 15


def _fits(file: ObjectFile, entries: Entries) -> Mask:
    # An empty replacement may lie at the end of its section, and a callback in another file.
    empty: Mask = entries["replacement_length"] == 0
    replaced = empty | file.is_code(entries.addresses("replacement"))
    return file.is_code(entries.addresses("site")) & replaced


def _layout(**fields: str) -> EntryFormat:
    start = {"site": RELATIVE32, "replacement": RELATIVE32, "feature": "<u2"}
    return EntryFormat(start | fields, ("site", "replacement"), _fits)


_PLAIN = _layout(length="u1", replacement_length="u1")
_FROM_6_3 = _layout(flags="<u2", length="u1", replacement_length="u1")
_BEFORE_5_13 = _layout(length="u1", replacement_length="u1", pad_length="u1")
_PARAVIRT = EntryFormat(
    {"site": ABSOLUTE, "type": "u1", "length": "u1", "padding": "V6"},
    fits=points_to_code,
    alignment_bytes=6,
)


def read(file: ObjectFile) -> KernelReading | None:
    is_arm = file.machine == Machine.AARCH64
    layouts = [_PLAIN] if is_arm else [_FROM_6_3, _PLAIN, _BEFORE_5_13]
    entries = read_entries(file, _BOUNDS, *layouts)
    if entries is None:
        return None
    replacements, top_bit = entries.addresses("replacement"), entries["feature"] & _TOP_BIT != 0
    columns: dict[str, ColumnSource] = {
        "length": entries["length"].copy(),
        "replacement": Column(replacements, Kind.ADDRESS),
        "replacement_length": entries["replacement_length"].copy(),
        "feature": entries["feature"] & (_TOP_BIT - 1),
    }
    if is_arm:
        columns["callback"] = places_of(file, replacements * top_bit)[0]
    else:
        flags = entries["flags"] if "flags" in entries else top_bit * _WHEN_MISSING
        columns["when_missing"] = flags & _WHEN_MISSING != 0
        columns["direct_call"] = flags & _DIRECT_CALL != 0
    return reading_of(file, "alternatives", entries, columns)


def read_paravirt(file: ObjectFile) -> KernelReading | None:
    entries = read_entries(file, _PARAVIRT_BOUNDS, _PARAVIRT)
    if entries is None:
        return None
    columns = {"type": entries["type"].copy(), "length": entries["length"].copy()}
    return reading_of(file, "paravirt", entries, columns)


def is_fixed(table: Table) -> Mask:
    """Which replacements are copied as they stand.

    An arm64 callback writes its own, and a paravirt call is made direct to what its pointer holds.
    """
    if "callback" in table:
        return ~table.column("callback").has_value()
    return ~table["direct_call"]


READERS = (
    Reader(tables={"alternatives": "it is in Linux kernels and in some modules"}, read=read),
    Reader(tables={"paravirt": made_by("CONFIG_PARAVIRT, before 6.8")}, read=read_paravirt),
)
