"""The filler that ends a function whose size was taken to reach the next symbol."""

import numpy as np

from postlink.core.arrays import Addresses
from postlink.objfile.base import Machine, ObjectFile

_TAIL = 16
_X86_NOPS = [
    bytes.fromhex(nop)
    for nop in (
        *("90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000", "0f1f8000000000"),
        *("0f1f840000000000", "660f1f840000000000", "662e0f1f840000000000"),
        "66662e0f1f840000000000",
    )
]
_X86_SHORT_JUMP = 0xEB
_ARM64_NOP = bytes.fromhex("1f2003d5")
_FILLERS: dict[int, list[bytes]] = {
    Machine.X86_64: [
        *_X86_NOPS,
        *(_X86_NOPS[-1] + nop for nop in _X86_NOPS[:4]),
        *(byte * count for byte in (b"\x90", b"\xcc") for count in range(2, _TAIL)),
    ],
    # Two of them are the next function's ftrace slot.
    Machine.AARCH64: [_ARM64_NOP * count for count in range(1, 5)],
}


def without_padding(file: ObjectFile, starts: Addresses, sizes: Addresses) -> Addresses:
    """The sizes less the alignment at their ends. A symbol that is all filler keeps its size."""
    tails = file.read_bytes(starts + sizes - np.uint64(_TAIL), _TAIL)
    padding = np.zeros(len(starts), np.uint64)
    for filler in sorted(_FILLERS.get(file.machine, []), key=len):
        rows = np.flatnonzero(tails[:, -len(filler)] == filler[0])
        rows = rows[(tails[rows, -len(filler) :] == list(filler)).all(axis=1)]
        if file.machine == Machine.X86_64:  # Its first byte could be a jump's distance.
            rows = rows[tails[rows, -len(filler) - 1] != _X86_SHORT_JUMP]
        padding[rows] = len(filler)
    is_filler = (tails == tails[:, -1:]).all(axis=1)
    return np.where((padding < sizes) & ~is_filler, sizes - padding, sizes)
