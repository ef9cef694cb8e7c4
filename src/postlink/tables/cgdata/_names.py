"""The loop over a function map's names."""

import cython
import numpy as np
from cython.cimports.postlink.core.native import I64sOut, U32s, U32sOut

from postlink.core.arrays import Array


def renumber(names: list[bytes], uses: U32s) -> tuple[list[bytes], Array]:
    """The distinct names that are used, in order of first use, and each use's place among them."""
    ids: dict[bytes, int] = {}
    new_id: I64sOut = np.full(len(names), -1, np.int64)
    renumbered: U32sOut = np.empty(len(uses), np.uint32)
    i: cython.Py_ssize_t
    for i in range(len(uses)):
        if new_id[uses[i]] < 0:
            new_id[uses[i]] = ids.setdefault(names[uses[i]], len(ids))
        renumbered[i] = new_id[uses[i]]
    return list(ids), np.asarray(renumbered)
