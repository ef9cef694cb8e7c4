# cython: initializedcheck=False, wraparound=False, show_performance_hints=False
"""Tries every byte of a section as the start of a pointer."""

import sys

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import U8s, i32, u32, u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Addresses

_IS_LITTLE = cython.declare(cython.bint, sys.byteorder == "little")


def scan(
    cursor: Cursor,
    place: u64,
    count: u64,
    width: cython.int,
    is_distance: cython.bint,
    low: u64,
    end: u64,
    sieve: U8s,
) -> tuple[Addresses, Addresses]:
    """Of `count` integers from the cursor on, the places and values of those in [`low`, `end`).

    The first is at `place`. A distance has 32 bits, and counts from its own place. `sieve` has a
    power of two of bits, and a value is dropped unless the bit of its remainder is set.
    """
    places: Vector = Vector(np.uint64)
    values: Vector = Vector(np.uint64)
    data: cython.p_const_uchar = cursor.claim(count + width - 1)
    address_mask: u64 = ~cython.cast(u64, 0) >> 64 - 8 * cursor.address_size
    sieve_mask: u64 = len(sieve) - 1
    is_swapped: cython.bint = cursor.big_endian == _IS_LITTLE
    at: u64
    with cython.nogil:
        for at in range(count):
            value: u64 = _word(data + at, width, is_swapped)
            if is_distance:
                value = (place + at + cython.cast(i32, value)) & address_mask
            if value - low < end - low and sieve[value >> 3 & sieve_mask] >> (value & 7) & 1:
                places.push(place + at)
                values.push(value)
    return places.finish(), values.finish()


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _word(data: cython.p_const_uchar, width: cython.int, is_swapped: cython.bint) -> u64:
    wide: u64 = 0
    narrow: u32 = 0
    i: cython.int
    if is_swapped:
        for i in range(width):
            wide = wide << 8 | data[i if _IS_LITTLE else width - 1 - i]
        return wide
    if width == 8:
        memcpy(cython.address(wide), data, 8)
        return wide
    memcpy(cython.address(narrow), data, 4)
    return narrow
