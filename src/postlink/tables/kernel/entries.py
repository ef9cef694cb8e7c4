"""The fixed-size entries of a kernel table: how they are laid out, decoded and encoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, Mask
from postlink.core.errors import CorruptError, UnsupportedError, UsageError
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.locate import Bounds, Span, locate
from postlink.tables.kernel.memory import places_of
from postlink.tables.reader import Reading

#: Fields that hold an address. A relative one counts from the field itself.
RELATIVE32, RELATIVE64, ABSOLUTE = "<i4", "<i8", "<u8"


@dataclass(frozen=True)
class EntryFormat:
    fields: Mapping[str, str]
    #: The fields that point to code, and so follow it when it moves.
    code: tuple[str, ...] = ("site",)
    #: Which entries make sense in this layout. None if the table has never had another.
    fits: Callable[[ObjectFile, "Entries"], Mask] | None = None
    note: str = ""
    #: Bytes at the end of an entry that only align the next, so that the last may lack them.
    alignment_bytes: int = 0

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype(list(self.fields.items()))

    @property
    def name(self) -> str:
        return f"{self.dtype.itemsize}-byte {self.note}".rstrip()


@dataclass(frozen=True)
class Entries:
    """A table's slots, and which of them are in use. Indexing gives a field of those in use."""

    layout: EntryFormat
    spans: Sequence[Span]
    slots: Array
    slot_addresses: Addresses
    used: Indices | slice
    #: How many entries make no sense in the layout.
    misfits: int = 0

    def __len__(self) -> int:
        return len(self.slot_addresses[self.used])

    def __getitem__(self, field: str) -> Array:
        values: Array = self.slots[field][self.used]
        return values

    def __contains__(self, field: str) -> bool:
        return field in self.layout.fields

    def only(self, wanted: Mask) -> "Entries":
        """Without the entries that are padding."""
        return replace(self, used=np.arange(len(self.slots))[self.used][wanted])

    def with_all_slots(self) -> "Entries":
        return replace(self, used=slice(None))

    def addresses(self, field: str) -> Addresses:
        """Where a field points."""
        return self[field].astype(np.int64).view(np.uint64) + self._origins(field)

    def encoded(self, addresses: Mapping[str, Addresses], order: Indices | None = None) -> bytes:
        """The table with fields pointing elsewhere.

        `order` also sorts the entries. That moves their fields, so `addresses` must then have
        every relative one.
        """
        rows = slice(None) if order is None else order
        slots = self.slots.copy()
        slots[self.used] = self.slots[self.used][rows]
        for field, targets in addresses.items():
            values = (targets[rows] - self._origins(field)).view(np.int64)
            slots[field][self.used] = values
            if len(lost := np.flatnonzero(slots[field][self.used].astype(np.int64) != values)):
                cause = f"{targets[rows][lost[0]]:#x} is out of reach of a 32-bit field"
                raise UsageError(cause, section=self.spans[0].section.name)
        return slots.tobytes()

    def _origins(self, field: str) -> Addresses:
        if self.layout.fields[field] == ABSOLUTE:
            return np.zeros(len(self), np.uint64)
        assert self.layout.dtype.fields is not None
        return self.slot_addresses[self.used] + np.uint64(self.layout.dtype.fields[field][1])


@dataclass(frozen=True, kw_only=True)
class KernelReading(Reading):
    """`table` has a row for each of `entries`, whose place in the code is in `sites`."""

    table: Table
    entries: Entries
    sites: Addresses


def read_entries(file: ObjectFile, bounds: Bounds, *layouts: EntryFormat) -> Entries | None:
    """A table in whichever layout its content bears out; of equals, the first."""
    spans = locate(file, bounds)
    if spans is None:
        return None
    if layouts[0].code:
        for span in spans:
            file.require_relocations(span.section)
    size = sum(span.size for span in spans)
    readings = [
        _entries(file, layout, spans)
        for layout in layouts
        if all(-span.size % layout.dtype.itemsize <= layout.alignment_bytes for span in spans)
    ]
    if not readings:
        sizes = " or ".join(map(str, sorted({layout.dtype.itemsize for layout in layouts})))
        cause = (
            f"the size of {bounds.section}, {size} bytes, is not a multiple of an entry's {sizes}"
        )
        raise CorruptError(cause, file.name, spans[0].section.name, spans[0].offset)
    if size == 0:
        return readings[0]

    judged = []
    for entries in readings:
        judged.append(replace(entries, misfits=_count_misfits(file, entries)))
        if judged[-1].misfits == 0:
            break
    best = min(judged, key=lambda entries: entries.misfits / len(entries))
    # A few bad entries are for `verify` to name. A wrong layout spoils most of them.
    if best.misfits == len(best) or best.misfits > max(1, len(best) // 10):
        tried = ", ".join(entries.layout.name for entries in readings)
        cause = f"unknown layout of {bounds.section}: its entries make no sense as {tried} ones"
        raise UnsupportedError(cause, file.name, spans[0].section.name, spans[0].offset)
    return best


def _entries(file: ObjectFile, layout: EntryFormat, spans: Sequence[Span]) -> Entries:
    step = layout.dtype.itemsize
    content = b"".join(bytes(span.content(file)) + bytes(-span.size % step) for span in spans)
    starts = [np.arange(0, s.size, step, dtype=np.uint64) + np.uint64(s.address) for s in spans]
    addresses = np.concatenate([np.zeros(0, np.uint64), *starts])
    return Entries(layout, spans, np.frombuffer(content, layout.dtype), addresses, slice(None))


def _count_misfits(file: ObjectFile, entries: Entries) -> int:
    fits = entries.layout.fits
    return int((~fits(file, entries)).sum()) if fits else 0


def points_to_code(file: ObjectFile, entries: Entries) -> Mask:
    """The plainest evidence for a layout."""
    fits = np.ones(len(entries), bool)
    for field in entries.layout.code:
        fits &= file.is_code(entries.addresses(field))
    return fits


def site_columns(file: ObjectFile, sites: Addresses, name: str = "site") -> dict[str, ColumnSource]:
    """The columns with which every kernel table begins."""
    functions, offsets = places_of(file, sites)
    return {
        name: Column(sites, Kind.ADDRESS),
        "function": functions,
        "offset": Column(offsets, Kind.HEX, present=functions.has_value()),
    }


def reading_of(
    file: ObjectFile,
    name: str,
    entries: Entries,
    columns: Mapping[str, ColumnSource] | None = None,
    sites: Addresses | None = None,
) -> KernelReading:
    """The table `name`: the site columns, then `columns`."""
    sites = entries.addresses("site") if sites is None else sites
    table = Table({**site_columns(file, sites), **(columns or {})})
    unused, misfits = len(entries.slots) - len(entries), entries.misfits
    warning = f"damaged entries in {name}: {misfits:,}; see `postlink kernel verify`"
    return KernelReading(
        tables={name: table},
        size=entries.slots.nbytes,
        versions=[entries.layout.name] if entries.layout.fits and len(entries) else [],
        counts={"unused_slots": unused} if unused else {},
        warnings=[warning] if misfits else [],
        table=table,
        entries=entries,
        sites=sites,
    )


def described(rows: Indices, table: Table, describe: Callable[[Any], str]) -> Column:
    """These rows of a table in words; -1 gives a missing value."""
    distinct, which = np.unique(rows[rows >= 0], return_inverse=True)
    codes = np.full(len(rows), -1)
    codes[rows >= 0] = which
    return Column.of_strings(map(describe, table.take(distinct))).pick(codes)


def made_by(option: str) -> str:
    """How to get a file that has a table."""
    return f"it is in Linux kernels and modules built with {option}"
