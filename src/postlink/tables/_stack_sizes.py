"""The decoder of `.stack_sizes`."""

from collections.abc import Iterable

import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u64
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Addresses
from postlink.core.errors import PostlinkError


def decode(cursors: Iterable[Cursor]) -> tuple[Addresses, Addresses, list[PostlinkError]]:
    """Each record's function address and frame size. A fault ends only its own section."""
    addresses: Vector = Vector(np.uint64)
    sizes: Vector = Vector(np.uint64)
    faults = []
    cursor: Cursor
    for cursor in cursors:
        try:
            while not cursor.at_end():
                address: u64 = cursor.address()
                sizes.push(cursor.uleb())
                addresses.push(address)
        except PostlinkError as error:
            faults.append(error)
    return addresses.finish(), sizes.finish(), faults
