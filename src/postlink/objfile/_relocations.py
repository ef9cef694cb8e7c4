"""Decodes relocation sections and applies them."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import I64s, U8sOut, U32s, U64s, i32, i64, u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.errors import CorruptError, UnsupportedError
from postlink.objfile.relocations import Relocations, Rule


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
    has_addends: cython.bint = header & 4 != 0
    flag_bits: cython.int = 3 if has_addends else 2
    offsets: Vector = Vector(np.uint64)
    symbols: Vector = Vector(np.uint32)
    types: Vector = Vector(np.uint32)
    addends: Vector = Vector(np.int64)
    offset: u64 = 0
    symbol: u64 = 0
    kind: u64 = 0
    addend: u64 = 0
    for _ in range(cursor.fitting(header >> 3, 1)):
        # With its flags the step can need 67 bits, so the first byte is read apart.
        first: u64 = cursor.uint8()
        offset += (first & 0x7F) >> flag_bits
        if first & 0x80:
            offset += cursor.uleb() << (7 - flag_bits)
        if first & 1:
            symbol += cursor.sleb()
        if first & 2:
            kind += cursor.sleb()
        if first & 4 and has_addends:
            addend += cursor.sleb()
        place: u64 = offset << (header & 3)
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
        if rule is None and strict and types[i] != 0:
            cause = f"relocation type {types[i]} is not supported for this machine"
            raise UnsupportedError(cause, cursor.file, cursor.section, offset)
        if rule is None or rule.width == 0:
            continue
        width: cython.int = rule.width
        if symbols[i] >= len(symbol_values) or offset >= cython.cast(u64, cursor.size):
            cause = f"a relocation against symbol {symbols[i]} is out of range"
            raise CorruptError(cause, cursor.file, cursor.section, offset)
        cursor.seek(offset)
        stored: u64 = cursor.unsigned(width)
        value: u64 = symbol_values[symbols[i]] + (stored if addends is None else addends[i])
        if rule.relative:
            value -= section_address + offset
        byte: cython.int
        for byte in range(width):
            result[offset + (width - 1 - byte if cursor.big_endian else byte)] = value >> 8 * byte
