"""ORC: how to find the caller's frame from each address. A state holds up to the next entry."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from postlink.core.arrays import LARGEST_U64, Addresses, Array, Indices, pick
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.tables.kernel.entries import (
    RELATIVE32,
    Entries,
    EntryFormat,
    KernelReading,
    described,
    made_by,
    read_entries,
    site_columns,
)
from postlink.tables.kernel.locate import Bounds, locate
from postlink.tables.reader import Reader

_ADDRESSES = Bounds(".orc_unwind_ip", "__start_orc_unwind_ip", "__stop_orc_unwind_ip")
_STATES = Bounds(".orc_unwind", "__start_orc_unwind", "__stop_orc_unwind")
_HEADER = Bounds(".orc_header", "__start_orc_header", "__stop_orc_header")
_ADDRESS_LAYOUT = EntryFormat({"site": RELATIVE32})
_STATE_LAYOUT = EntryFormat({"sp_offset": "<i2", "bp_offset": "<i2", "bits": "<u2"}, code=())
_BOLT_PADDING = LARGEST_U64  # The address that BOLT gives to the slots that it does not need.

_REGISTER_BITS, _TYPE_SHIFT = 4, 8
TYPES = ("undefined", "end_of_stack", "call", "regs", "partial_regs")
_UNDEFINED, _END_OF_STACK, _CALL = range(3)
_REGISTERS = (
    *("undefined", "prev_sp", "dx", "di", "bp", "sp"),
    *("r10", "r13", "bp_indirect", "sp_indirect"),
)
_RENUMBERED = (
    *("undefined", "ax", "dx", "sp", "bp", "di"),
    *("r10", "r13", "prev_sp", "sp_indirect", "bp_indirect"),
)


class _Format(NamedTuple):
    """What the 16 bits of a state mean. The low 8 are always the SP and BP base registers."""

    name: str
    registers: tuple[str, ...]
    signal_bit: int
    #: Until 6.4, the type has two bits and starts at "call"; this bit marks the end of the stack.
    end_bit: int = 0


_BEFORE_6_3 = _Format("before 6.3", _REGISTERS, signal_bit=0, end_bit=1 << 10)
_FROM_6_3 = _Format("6.3", _REGISTERS, signal_bit=1 << 10, end_bit=1 << 11)
_FROM_6_4 = _Format("6.4", _REGISTERS, signal_bit=1 << 11)
_FROM_7_1 = _Format("7.1", _RENUMBERED, signal_bit=1 << 11)
_FORMAT_OF_HEADER = {
    "db84aed4103b31dd51e017f8f79783ca985c2c51": _FROM_6_3,
    "fe5d32bf581bd63b2ca9a5c65ba5a625eab3fe24": _FROM_6_4,
    "137c36ad7627c4dd55932176bb0ecdbd5041fc82": _FROM_7_1,
}


@dataclass(frozen=True, kw_only=True)
class OrcReading(KernelReading):
    file: ObjectFile
    states: Entries

    @cached_property
    def state_numbers(self) -> Addresses:
        """Each state as one number, which is 0 for a terminator."""
        wide = np.zeros((len(self.states), 8), np.uint8)
        used = self.states.slots[self.states.used]
        wide[:, : used.itemsize] = used.view(np.uint8).reshape(-1, used.itemsize)
        return wide.view("<u8").ravel()

    def state_bytes(self, numbers: Addresses) -> bytes:
        """The reverse of `state_numbers`."""
        wide = numbers.astype("<u8").view(np.uint8).reshape(-1, 8)
        return wide[:, : self.states.slots.itemsize].tobytes()

    def rows_in_force(self, addresses: Addresses) -> Indices:
        """The row that holds at each address, or -1."""
        # As the module loader sorts them: at one address a terminator gives way.
        order = np.lexsort((self.state_numbers != 0, self.sites))
        rows = pick(order, np.searchsorted(self.sites[order], addresses, "right") - 1, -1)
        applies = self.file.is_code(addresses)
        applies &= self.file.section_at(pick(self.sites, rows)) == self.file.section_at(addresses)
        return np.where(applies, rows, -1)


def read(file: ObjectFile) -> OrcReading | None:
    entries = read_entries(file, _ADDRESSES, _ADDRESS_LAYOUT)
    states = read_entries(file, _STATES, _STATE_LAYOUT)
    if entries is None and states is None:
        return None
    if entries is None or states is None or len(entries) != len(states):
        cause = f"{len(entries or ())} addresses, but {len(states or ())} states in .orc_unwind"
        raise CorruptError(cause, file.name, _ADDRESSES.section)
    if (padding := entries.addresses("site") == _BOLT_PADDING).any():
        entries, states = entries.only(~padding), states.only(~padding)
    sites, form = entries.addresses("site"), _format_of(file, states["bits"])
    table = Table({**site_columns(file, sites, "address"), **_state_columns(states, form)})
    return OrcReading(
        tables={"orc": table},
        size=entries.slots.nbytes + states.slots.nbytes,
        versions=[form.name],
        counts={"unused_slots": int(padding.sum())} if padding.any() else {},
        table=table,
        entries=entries,
        sites=sites,
        file=file,
        states=states,
    )


def _format_of(file: ObjectFile, bits: Array) -> _Format:
    """By the hash of the kernel's own definitions, or without one by what is commonest."""
    if spans := locate(file, _HEADER):
        digest = spans[0].content(file)[:20].hex()
        if digest not in _FORMAT_OF_HEADER:
            cause = f"unknown layout: no ORC format that this release knows has the hash {digest}"
            raise UnsupportedError(cause, file.name, _HEADER.section)
        return _FORMAT_OF_HEADER[digest]

    # Most states are ordinary call frames, which are type 0 before 6.4 and type 2 after.
    frames = bits[_low_register(bits) != 0]
    commonest = np.bincount(frames >> _TYPE_SHIFT, minlength=1).argmax()
    if commonest == _CALL:
        renumbered = np.bincount(_low_register(frames)).argmax() == _RENUMBERED.index("sp")
        return _FROM_7_1 if renumbered else _FROM_6_4
    if commonest == 0:
        # The older end bit is never set in a frame, and the bit above it not at all.
        newer = (bits & _FROM_6_3.end_bit).any() or (frames & _FROM_6_3.signal_bit).any()
        return _FROM_6_3 if newer else _BEFORE_6_3
    cause = "unknown layout: there is no .orc_header, and the states resemble no known format"
    raise UnsupportedError(cause, file.name, _STATES.section)


def _state_columns(states: Entries, form: _Format) -> dict[str, ColumnSource]:
    bits = states["bits"]
    if form.end_bit:
        frameless = np.where(bits & form.end_bit, _END_OF_STACK, _UNDEFINED)
        types = np.where(_low_register(bits), _CALL + (bits >> _TYPE_SHIFT & 0b11), frameless)
    else:
        types = bits >> _TYPE_SHIFT & 0b111
    return {
        "type": _named(types, TYPES),
        "sp_register": _named(_low_register(bits), form.registers),
        "sp_offset": states["sp_offset"].copy(),
        "bp_register": _named(_low_register(bits >> _REGISTER_BITS), form.registers),
        "bp_offset": states["bp_offset"].copy(),
        "signal": bits & form.signal_bit != 0,
    }


def _low_register(bits: Array) -> Array:
    """SP's base register, or 0 where there is no frame. BP's lies above it."""
    return bits & (1 << _REGISTER_BITS) - 1


def _named(numbers: Array, names: tuple[str, ...]) -> Column:
    unknown = [f"unknown_{number}" for number in range(len(names), 1 << _REGISTER_BITS)]
    return Column(numbers.astype(np.int8), Kind.TEXT, [*names, *unknown])


def describe_state(state: Any) -> str:
    words = [state.type]
    if state.sp_register != "undefined":
        words.append(f"sp={state.sp_register}{state.sp_offset:+}")
    if state.bp_register != "undefined":
        words.append(f"bp={state.bp_register}{state.bp_offset:+}")
    return " ".join(words + ["signal"] * state.signal)


def explain(reading: OrcReading, addresses: Addresses) -> Mapping[str, ColumnSource]:
    def states() -> Column:
        rows = reading.rows_in_force(addresses)
        # A kernel has few distinct states, so one row speaks for all that are like it.
        _, first, which = np.unique(reading.state_numbers, return_index=True, return_inverse=True)
        return described(pick(first[which], rows, -1), reading.table, describe_state)

    return {"orc": states}


READER = Reader(tables={"orc": made_by("CONFIG_UNWINDER_ORC")}, read=read, explain=explain)
