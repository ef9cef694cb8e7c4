"""What call-frame information says about each function: its extent and its frame."""

from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Mask
from postlink.dwarf._frame_info import FrameDecoder
from postlink.objfile.abi import abi_of
from postlink.objfile.base import ObjectFile

_UNKNOWN_REGISTER = -2  # No rule for the CFA names it.


class FrameInfo(NamedTuple):
    """One row an FDE, in the file's order. Depths count from the caller's stack pointer."""

    address: Addresses
    size: Addresses
    #: At the first instruction; -1 if the stack pointer is not the base there.
    first_depth: Array
    depth: Array
    #: Whether the stack pointer is the base throughout, so that `depth` is the whole frame.
    is_fixed: Mask
    #: Whether there is a table of landing pads.
    catches: Mask
    #: Whether its CIE allows for one, which is what lld goes by.
    may_catch: Mask


def read_frame_info(file: ObjectFile) -> FrameInfo:
    stack_register = abi_of(file).dwarf_stack_register
    decoder = FrameDecoder(_UNKNOWN_REGISTER if stack_register is None else stack_register)
    for section in file.sections_named(".eh_frame", ".debug_frame"):
        decoder.read_section(file.cursor(section), section.address, section.name != ".eh_frame")
    address, size, first_depth, depth, *flags, _ = decoder.finish().T
    address = file.code_addresses(address.astype(np.uint64))
    # Linkers leave the entries of discarded functions in `.debug_frame`, at address 0.
    kept = file.is_code(address) & (size > 0) & (address != 0)
    columns = (address, size.astype(np.uint64), first_depth, depth, *(flag > 0 for flag in flags))
    return FrameInfo(*(column[kept] for column in columns))
