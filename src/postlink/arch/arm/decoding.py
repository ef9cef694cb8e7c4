"""The branches of AArch64, Thumb and Arm code, found by masks over all instructions at once."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, Mask, pick
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.symbols import SymbolType

_ALWAYS = 14


class Encoding(IntEnum):
    """The values are the letters of the mapping symbols `$x`, `$t`, `$a` and `$d`."""

    AARCH64 = ord("x")
    THUMB = ord("t")
    ARM = ord("a")
    DATA = ord("d")


class _Pattern(NamedTuple):
    mask: int
    value: int
    flow: Flow
    #: The distance from the program counter to the target, given the instruction words.
    distance: Callable[[Array], Array] | None = None


def bits(words: Array, low: int, count: int) -> Array:
    return (words >> low) & ((1 << count) - 1)


def signed(values: Array, width: int) -> Array:
    return (values ^ (1 << width - 1)) - (1 << width - 1)


def _offset(low: int, count: int, scale: int) -> Callable[[Array], Array]:
    return lambda words: signed(bits(words, low, count), count) * scale


def _thumb_far(w: Array) -> Array:
    flipped = (bits(w, 13, 1) << 1 | bits(w, 11, 1)) ^ (3 - 3 * bits(w, 26, 1))
    return signed(bits(w, 26, 1) << 23 | flipped << 21 | bits(w, 16, 10) << 11 | w & 0x7FF, 24) * 2


def _thumb_conditional(w: Array) -> Array:
    high = bits(w, 26, 1) << 2 | bits(w, 11, 1) << 1 | bits(w, 13, 1)
    return signed(high << 17 | bits(w, 16, 6) << 11 | w & 0x7FF, 20) * 2


def _thumb_loop(w: Array) -> Array:
    return bits(w, 1, 10) << 2 | bits(w, 11, 1) << 1


# In each list the first match counts.
_AARCH64 = [
    _Pattern(0xFC000000, 0x94000000, Flow.CALL, _offset(0, 26, 4)),
    _Pattern(0xFC000000, 0x14000000, Flow.JUMP, _offset(0, 26, 4)),
    _Pattern(0xFF000000, 0x54000000, Flow.CONDITIONAL_JUMP, _offset(5, 19, 4)),
    _Pattern(0x7E000000, 0x34000000, Flow.CONDITIONAL_JUMP, _offset(5, 19, 4)),  # cbz
    _Pattern(0x7E000000, 0x36000000, Flow.CONDITIONAL_JUMP, _offset(5, 14, 4)),  # tbz
    _Pattern(0xFEFF0000, 0xD63F0000, Flow.INDIRECT_CALL),  # With or without authentication.
    _Pattern(0xFEFF0000, 0xD61F0000, Flow.INDIRECT_JUMP),
    _Pattern(0xFFFFF3C0, 0xD65F03C0, Flow.RETURN),
    _Pattern(0xFFFF0000, 0xD65F0000, Flow.INDIRECT_JUMP),  # ret with another register
    _Pattern(0xFFFF0000, 0xD69F0000, Flow.RETURN),  # eret
    _Pattern(0xFFE0001F, 0xD4200000, Flow.TRAP),  # brk
    _Pattern(0xFFFF0000, 0x00000000, Flow.TRAP),  # udf
]
# A 32-bit Thumb instruction has its first halfword on top, and a 16-bit one has zeros there.
_THUMB = [
    _Pattern(0xFFFFFF00, 0xDE00, Flow.TRAP),
    _Pattern(0xFFFFFF00, 0xDF00, Flow.PLAIN),  # svc
    _Pattern(0xFFFFF000, 0xD000, Flow.CONDITIONAL_JUMP, _offset(0, 8, 2)),
    _Pattern(0xFFFFF800, 0xE000, Flow.JUMP, _offset(0, 11, 2)),
    _Pattern(
        0xFFFFF500, 0xB100, Flow.CONDITIONAL_JUMP, lambda w: bits(w, 9, 1) << 6 | (w & 0xF8) >> 2
    ),
    _Pattern(0xFFFFFF00, 0xBD00, Flow.RETURN),  # pop {..., pc}
    _Pattern(0xFFFFFFFB, 0x4770, Flow.RETURN),  # bx lr
    _Pattern(0xFFFFFFFF, 0x46F7, Flow.RETURN),  # mov pc, lr
    _Pattern(0xFFFFFF83, 0x4700, Flow.INDIRECT_JUMP),
    _Pattern(0xFFFFFF83, 0x4780, Flow.INDIRECT_CALL),
    _Pattern(0xFFFFFD87, 0x4487, Flow.INDIRECT_JUMP),  # add pc, rN and mov pc, rN
    _Pattern(0xF800D000, 0xF000D000, Flow.CALL, _thumb_far),
    _Pattern(0xF800D001, 0xF000C000, Flow.CALL, _thumb_far),  # blx, to Arm code
    _Pattern(0xF800D000, 0xF0009000, Flow.JUMP, _thumb_far),
    _Pattern(0xFFF0F000, 0xF7F0A000, Flow.TRAP),
    _Pattern(0xFFFFFF00, 0xF3DE8F00, Flow.RETURN),  # subs pc, lr
    _Pattern(0xFB80D000, 0xF3808000, Flow.PLAIN),  # Hints and system instructions.
    _Pattern(0xF800D000, 0xF0008000, Flow.CONDITIONAL_JUMP, _thumb_conditional),
    _Pattern(0xFFCFF001, 0xF00FC001, Flow.CONDITIONAL_JUMP, lambda w: -_thumb_loop(w)),  # le
    _Pattern(0xFF80F001, 0xF000C001, Flow.CONDITIONAL_JUMP, _thumb_loop),  # wls
    _Pattern(0xFFFF8000, 0xE8BD8000, Flow.RETURN),
    _Pattern(0xFFFFFF00, 0xF85DFB00, Flow.RETURN),  # ldr pc, [sp], #n
    _Pattern(0xFFF0FFE0, 0xE8D0F000, Flow.INDIRECT_JUMP),  # tbb, tbh
    _Pattern(0xFF70F000, 0xF850F000, Flow.INDIRECT_JUMP),  # ldr pc
    _Pattern(0xFFD08000, 0xE8908000, Flow.INDIRECT_JUMP),  # ldm with pc
    _Pattern(0xFFD08000, 0xE9108000, Flow.INDIRECT_JUMP),
]
_ARM = [
    _Pattern(0xFE000000, 0xFA000000, Flow.CALL, lambda w: _offset(0, 24, 4)(w) | (w >> 23 & 2)),
    _Pattern(0xF0000000, 0xF0000000, Flow.PLAIN),
    _Pattern(0x0F000000, 0x0B000000, Flow.CALL, _offset(0, 24, 4)),
    _Pattern(0x0F000000, 0x0A000000, Flow.JUMP, _offset(0, 24, 4)),
    _Pattern(0x0FFFFFFF, 0x012FFF1E, Flow.RETURN),  # bx lr
    _Pattern(0x0FEFFFFF, 0x01A0F00E, Flow.RETURN),  # mov pc, lr
    _Pattern(0x0FFF8000, 0x08BD8000, Flow.RETURN),
    _Pattern(0x0FFFF000, 0x049DF000, Flow.RETURN),  # ldr pc, [sp], #n
    _Pattern(0x0FFFFFF0, 0x012FFF30, Flow.INDIRECT_CALL),
    _Pattern(0x0FFFFFF0, 0x012FFF10, Flow.INDIRECT_JUMP),
    _Pattern(0x0FF000F0, 0x07F000F0, Flow.TRAP),
    _Pattern(0x0E108000, 0x08108000, Flow.INDIRECT_JUMP),  # ldm with pc
    _Pattern(0x0E000010, 0x06000010, Flow.PLAIN),  # Media instructions.
    _Pattern(0x0C50F000, 0x0410F000, Flow.INDIRECT_JUMP),  # ldr pc
    _Pattern(0x0D800000, 0x01000000, Flow.PLAIN),  # Comparisons, hints and system instructions.
    _Pattern(0x0E000090, 0x00000090, Flow.PLAIN),  # Multiplications and more loads.
    _Pattern(0x0C00F000, 0x0000F000, Flow.INDIRECT_JUMP),  # Arithmetic into pc.
]
# The patterns, and how far ahead of an instruction the program counter reads.
_SETS = {Encoding.AARCH64: (_AARCH64, 0), Encoding.THUMB: (_THUMB, 4), Encoding.ARM: (_ARM, 8)}


def encodings(file: ObjectFile, addresses: Addresses) -> Array:
    """How the bytes at each address are to be read, according to the mapping symbols."""
    symbols = file.symbols
    rows = np.flatnonzero((symbols.type == SymbolType.NONE) & (symbols.section > 0))
    text, offsets = np.frombuffer(symbols.names.data + b"\0\0", np.uint8), symbols.names.offsets
    dollar, letter, after = (text[offsets[rows] + i] for i in range(3))
    marks = (dollar == ord("$")) & np.isin(letter, list(Encoding)) & np.isin(after, list(b"\0."))
    places, letter = symbols.address[rows[marks]], letter[marks]
    order = np.lexsort((letter != Encoding.DATA, places))  # Empty data gives way to code.
    default = Encoding.AARCH64 if file.machine == Machine.AARCH64 else Encoding.THUMB
    return pick(letter[order], np.searchsorted(places[order], addresses, "right") - 1, default)


def thumb_starts(halfwords: Array, restarts: Mask) -> tuple[Mask, Mask]:
    """Which halfwords start an instruction, and which of those start one of 32 bits.

    Whatever follows a halfword that cannot open a 32-bit instruction is a start. From there on,
    along a run of halfwords that can, every second one is.
    """
    opens = halfwords >= 0xE800
    certain = restarts.copy()
    certain[1:] |= ~opens[:-1]
    rows = np.arange(len(halfwords))
    starts = (rows - np.maximum.accumulate(np.where(certain, rows, 0))) % 2 == 0
    return starts, starts & opens


def classify(addresses: Addresses, words: Array, encoding: Array) -> tuple[Array, Addresses]:
    """Each instruction's flow and direct target."""
    flows = np.where(encoding == Encoding.DATA, Flow.DATA, Flow.PLAIN).astype(np.uint8)
    targets = np.zeros(len(words), np.uint64)
    for wanted, (patterns, ahead) in _SETS.items():
        member = encoding == wanted
        if not member.any():
            continue
        for pattern in reversed(patterns):
            rows = np.flatnonzero((words & pattern.mask == pattern.value) & member)
            flows[rows], targets[rows] = pattern.flow, 0
            if pattern.distance:
                distance = pattern.distance(words[rows].astype(np.int64)) + ahead
                targets[rows] = addresses[rows] + distance.astype(np.uint64)
    to_arm = (encoding == Encoding.THUMB) & (words & 0xF800D001 == 0xF000C000)
    targets[to_arm] &= ~np.uint64(3)
    return flows, targets


def conditions(words: Array, encoding: Array) -> Array:
    """One more than the condition code of each Arm instruction or member of an IT block, or 0."""
    codes = np.where(encoding == Encoding.ARM, words >> 28, _ALWAYS)
    blocks = np.flatnonzero((encoding == Encoding.THUMB) & (words >> 8 == 0xBF) & (words & 15 > 0))
    for position in range(4):  # The lowest set bit of the mask ends the block.
        blocks = blocks[(words[blocks] & 15 >> position > 0) & (blocks + position + 1 < len(words))]
        codes[blocks + position + 1] = words[blocks] >> 4 & 14 | words[blocks] >> 4 - position & 1
    return np.where(codes < _ALWAYS, codes + 1, 0).astype(np.uint8)


def links_by_hand(word: Array, encoding: Array) -> Mask:
    """Which instructions follow `mov lr, pc`. Before Armv5, that is how a pointer is called."""
    follows = np.zeros(len(word), bool)
    follows[1:] = ((word & 0x0FFFFFFF == 0x01A0E00F) & (encoding == Encoding.ARM))[:-1]
    return follows
