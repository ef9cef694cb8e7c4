"""Decodes relocation sections and applies them."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import I64s, U8sOut, U32s, U64s, i32, i64, u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.errors import CorruptError, UnsupportedError
from postlink.objfile.relocations import ULEB128, Operation, Relocations, Rule

ADD = cython.declare(cython.int, Operation.ADD)
SUBTRACT = cython.declare(cython.int, Operation.SUBTRACT)
R_NONE = cython.declare(u32, 0)
# CREL's header is a count, a flag, and the shift of offsets. Each entry says what differs.
CREL_HDR_SHIFT = cython.declare(u64, 3)
CREL_HDR_ADDEND = cython.declare(u64, 4)
CREL_HDR_BITS = cython.declare(cython.int, 3)
CREL_NEW_SYMBOL = cython.declare(u64, 1)
CREL_NEW_TYPE = cython.declare(u64, 2)
CREL_NEW_ADDEND = cython.declare(u64, 4)


def decode_fixed(cursor: Cursor, has_addends: bool, mips64: bool) -> Relocations:
    """A REL or RELA section."""
    offsets: Vector = Vector(np.uint64)
    symbols: Vector = Vector(np.uint32)
    types: Vector = Vector(np.uint32)
    addends: Vector = Vector(np.int64)
    while not cursor.at_end():
        offsets.push(cursor.address())
        if mips64:  # A symbol and then four bytes, of which the last is the first type to apply.
            symbols.push(cursor.uint32())
            cursor.skip(3)
            types.push(cursor.uint8())
        else:
            info: u64 = cursor.address()
            symbols.push(info >> 32 if cursor.address_size == 8 else info >> 8)
            types.push(info if cursor.address_size == 8 else info & 0xFF)
        if has_addends:
            addend: i64 = cursor.address()
            addends.push(addend if cursor.address_size == 8 else cython.cast(i32, addend))
    explicit = addends.finish() if has_addends else None
    return Relocations(offsets.finish(), symbols.finish(), types.finish(), explicit)


def decode_compact(cursor: Cursor) -> Relocations:
    """A CREL section: each entry holds only its differences from the one before."""
    header: u64 = cursor.uleb()
    has_addends: cython.bint = header & CREL_HDR_ADDEND != 0
    flag_bits: cython.int = 3 if has_addends else 2
    offsets: Vector = Vector(np.uint64)
    symbols: Vector = Vector(np.uint32)
    types: Vector = Vector(np.uint32)
    addends: Vector = Vector(np.int64)
    offset: u64 = 0
    symbol: u64 = 0
    kind: u64 = 0
    addend: u64 = 0
    for _ in range(cursor.fitting(header >> CREL_HDR_BITS, 1)):
        # With its flags the step can need 67 bits, so the first byte is read apart.
        first: u64 = cursor.uint8()
        offset += (first & 0x7F) >> flag_bits
        if first & 0x80:
            offset += cursor.uleb() << (7 - flag_bits)
        if first & CREL_NEW_SYMBOL:
            symbol += cursor.sleb()
        if first & CREL_NEW_TYPE:
            kind += cursor.sleb()
        if first & CREL_NEW_ADDEND and has_addends:
            addend += cursor.sleb()
        place: u64 = offset << (header & CREL_HDR_SHIFT)
        offsets.push(place if cursor.address_size == 8 else cython.cast(u32, place))
        symbols.push(symbol)
        types.push(kind)
        addends.push(addend)
    explicit = addends.finish() if has_addends else None
    return Relocations(offsets.finish(), symbols.finish(), types.finish(), explicit)


def apply(
    cursor: Cursor,
    result: U8sOut,
    section_address: u64,
    relocations: Relocations,
    symbol_values: U64s,
    rules: dict[int, Rule],
    strict: bool,
) -> None:
    """Patch `result`, a copy of the section that `cursor` reads.

    With `strict`, a type without a rule is an error, since its field would be read as wrong data.
    """
    offsets: U64s = relocations.offset
    symbols: U32s = relocations.symbol
    types: U32s = relocations.type
    addends: I64s = relocations.addend
    i: cython.Py_ssize_t
    for i in range(len(offsets)):
        offset: u64 = offsets[i]
        rule = rules.get(types[i])
        if rule is None and strict and types[i] != R_NONE:
            cause = f"relocation type {types[i]} is not supported for this machine"
            raise UnsupportedError(cause, cursor.file, cursor.section, offset)
        if rule is None or rule.bits == 0:
            continue
        if symbols[i] >= len(symbol_values) or offset >= cython.cast(u64, cursor.size):
            cause = f"a relocation against symbol {symbols[i]} is out of range"
            raise CorruptError(cause, cursor.file, cursor.section, offset)
        cursor.seek(offset)
        bits: cython.int = rule.bits
        is_leb: cython.bint = bits == ULEB128
        if is_leb:
            cursor.uleb()
        else:
            cursor.skip((bits + 7) // 8)
        size: cython.int = cursor.position - offset
        unit: cython.int = 7 if is_leb else min(bits, 8)
        reverse: cython.bint = cursor.big_endian and not is_leb
        # From `result`, since the second relocation of a pair builds on the first.
        stored: u64 = _load(result, offset, size, unit, reverse)
        value: u64 = symbol_values[symbols[i]]
        if addends is not None:
            value += addends[i]
        if rule.relative:
            value -= section_address + offset
        operation: cython.int = rule.operation
        if operation == SUBTRACT:
            value = stored - value
        elif operation == ADD or addends is None:
            value += stored
        _store(result, offset, size, unit, reverse, value)


@cython.cfunc
def _load(
    data: U8sOut, offset: u64, size: cython.int, unit: cython.int, reverse: cython.bint
) -> u64:
    """A number that has its digits in the low `unit` bits of `size` bytes."""
    value: u64 = 0
    byte: cython.int
    for byte in range(size):
        digit: u64 = data[offset + (byte if reverse else size - 1 - byte)]
        value = value << unit | digit & ((1 << unit) - 1)
    return value


@cython.cfunc
def _store(
    data: U8sOut, offset: u64, size: cython.int, unit: cython.int, reverse: cython.bint, value: u64
) -> cython.int:
    """The reverse of `_load`. The other bits of each byte stay."""
    mask: u64 = (1 << unit) - 1
    byte: cython.int
    for byte in range(size):
        place: u64 = offset + (size - 1 - byte if reverse else byte)
        data[place] = data[place] & ~mask | value & mask
        value >>= unit
    return 0
