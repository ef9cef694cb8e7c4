"""The decoder of `.stack_sizes`."""

from collections.abc import Iterable

import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.vector import Vector

from postlink.core.arrays import Addresses


def decode(cursors: Iterable[Cursor]) -> tuple[Addresses, Addresses]:
    """Each record's function address and frame size."""
    addresses: Vector = Vector(np.uint64)
    sizes: Vector = Vector(np.uint64)
    cursor: Cursor
    for cursor in cursors:
        while not cursor.at_end():
            addresses.push(cursor.address())
            sizes.push(cursor.uleb())
    return addresses.finish(), sizes.finish()
