"""What a kernel's ORC table says of its functions' frames.

objtool writes that table from a walk of its own, and from hints in assembly.
"""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Mask, owners, pick, spread
from postlink.program.image import Image
from postlink.tables.kernel import orc
from postlink.tables.kernel.locate import has_known_layouts


class OrcFrames(NamedTuple):
    """For each range of code."""

    #: The most that the stack pointer is said to be below the caller's. 0 if it never is the base.
    depth: Array
    #: Whether it is an ordinary function's frame throughout, which objtool has seen taken down.
    is_ordinary: Mask
    #: Whether it goes to another stack, and keeps the way back on top of that.
    visits_another_stack: Mask
    #: Whether it starts with what a trap or a new thread leaves, and not with a return address.
    is_no_callee: Mask


def read_orc_frames(image: Image, starts: Addresses, sizes: Addresses) -> OrcFrames | None:
    reading = image.reading(orc.READER) if has_known_layouts(image.file) else None
    if reading is None or not len(reading.sites):
        return None
    table, order = reading.table, np.argsort(reading.sites, kind="stable")
    order = order[reading.rows_in_force(reading.sites[order]) == order]
    low, high = np.searchsorted(reading.sites[order], [starts, starts + sizes])
    counts, first = np.maximum(high - low, 0), reading.rows_in_force(starts)
    rows = np.append(first, order[spread(low, counts)])
    owner = np.append(np.arange(len(starts)), owners(counts))

    def is_one_of(column: str, *names: str) -> Mask:
        return pick(np.isin(table.column(column).to_numpy(), names), rows)

    def anywhere(chosen: Mask) -> Mask:
        return np.bincount(owner[chosen], minlength=len(starts)) > 0

    is_call = is_one_of("type", "call")
    from_stack = is_call & is_one_of("sp_register", "sp", "sp_indirect")
    depth = np.zeros(len(starts), np.int64)
    np.maximum.at(depth, owner[from_stack], table["sp_offset"][rows[from_stack]])
    return OrcFrames(
        depth,
        ~anywhere(~is_call),
        anywhere(is_one_of("sp_register", "sp_indirect")),
        is_one_of("type", "regs", "partial_regs", "end_of_stack")[: len(starts)],
    )
