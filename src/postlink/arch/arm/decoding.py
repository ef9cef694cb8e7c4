"""The branches of Thumb and Arm code."""

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.mapping_symbols import Encoding, encodings
from postlink.arch.patterns import (
    InstructionSet,
    Pattern,
    bits,
    classify,
    instruction_starts,
    offset,
    read_words,
    sign_extend,
)
from postlink.core.arrays import Addresses, Array, Indices, Mask, group_starts
from postlink.objfile.base import ObjectFile

_ALWAYS = 14  # The condition code.
_FIRST_WIDE = 0xE800  # From here up, a halfword opens a 32-bit Thumb instruction.


def _thumb_far(w: Array) -> Array:
    flipped = (bits(w, 13, 1) << 1 | bits(w, 11, 1)) ^ (3 - 3 * bits(w, 26, 1))
    halfwords: Array = bits(w, 26, 1) << 23 | flipped << 21 | bits(w, 16, 10) << 11 | w & 0x7FF
    return sign_extend(halfwords, 24) * 2


def _thumb_conditional(w: Array) -> Array:
    high = bits(w, 26, 1) << 2 | bits(w, 11, 1) << 1 | bits(w, 13, 1)
    halfwords: Array = high << 17 | bits(w, 16, 6) << 11 | w & 0x7FF
    return sign_extend(halfwords, 20) * 2


def _thumb_loop(w: Array) -> Array:
    return bits(w, 1, 10) << 2 | bits(w, 11, 1) << 1


_BLX = Pattern(0xF800D001, 0xF000C000, Flow.CALL, _thumb_far)  # To Arm code.
# A 32-bit Thumb instruction has its first halfword on top, and a 16-bit one has zeros there.
_THUMB = [
    Pattern(0xFFFFFF00, 0xDE00, Flow.TRAP),
    Pattern(0xFFFFFF00, 0xDF00, Flow.PLAIN),  # svc
    Pattern(0xFFFFF000, 0xD000, Flow.CONDITIONAL_JUMP, offset(0, 8, 2)),
    Pattern(0xFFFFF800, 0xE000, Flow.JUMP, offset(0, 11, 2)),
    Pattern(
        0xFFFFF500, 0xB100, Flow.CONDITIONAL_JUMP, lambda w: bits(w, 9, 1) << 6 | (w & 0xF8) >> 2
    ),
    Pattern(0xFFFFFF00, 0xBD00, Flow.RETURN),  # pop {..., pc}
    Pattern(0xFFFFFFFB, 0x4770, Flow.RETURN),  # bx lr
    Pattern(0xFFFFFFFF, 0x46F7, Flow.RETURN),  # mov pc, lr
    Pattern(0xFFFFFF83, 0x4700, Flow.INDIRECT_JUMP),
    Pattern(0xFFFFFF83, 0x4780, Flow.INDIRECT_CALL),
    Pattern(0xFFFFFD87, 0x4487, Flow.INDIRECT_JUMP),  # add pc, rN and mov pc, rN
    Pattern(0xF800D000, 0xF000D000, Flow.CALL, _thumb_far),
    _BLX,
    Pattern(0xF800D000, 0xF0009000, Flow.JUMP, _thumb_far),
    Pattern(0xFFF0F000, 0xF7F0A000, Flow.TRAP),
    Pattern(0xFFFFFF00, 0xF3DE8F00, Flow.RETURN),  # subs pc, lr
    Pattern(0xFB80D000, 0xF3808000, Flow.PLAIN),  # Hints and system instructions.
    Pattern(0xF800D000, 0xF0008000, Flow.CONDITIONAL_JUMP, _thumb_conditional),
    Pattern(0xFFCFF001, 0xF00FC001, Flow.CONDITIONAL_JUMP, lambda w: -_thumb_loop(w)),  # le
    Pattern(0xFF80F001, 0xF000C001, Flow.CONDITIONAL_JUMP, _thumb_loop),  # wls
    Pattern(0xFFFF8000, 0xE8BD8000, Flow.RETURN),
    Pattern(0xFFFFFF00, 0xF85DFB00, Flow.RETURN),  # ldr pc, [sp], #n
    Pattern(0xFFF0FFE0, 0xE8D0F000, Flow.INDIRECT_JUMP),  # tbb, tbh
    Pattern(0xFF70F000, 0xF850F000, Flow.INDIRECT_JUMP),  # ldr pc
    Pattern(0xFFD08000, 0xE8908000, Flow.INDIRECT_JUMP),  # ldm with pc
    Pattern(0xFFD08000, 0xE9108000, Flow.INDIRECT_JUMP),
]
_ARM = [
    Pattern(0xFE000000, 0xFA000000, Flow.CALL, lambda w: offset(0, 24, 4)(w) | (w >> 23 & 2)),
    Pattern(0xF0000000, 0xF0000000, Flow.PLAIN),
    Pattern(0x0F000000, 0x0B000000, Flow.CALL, offset(0, 24, 4)),
    Pattern(0x0F000000, 0x0A000000, Flow.JUMP, offset(0, 24, 4)),
    Pattern(0x0FFFFFFF, 0x012FFF1E, Flow.RETURN),  # bx lr
    Pattern(0x0FEFFFFF, 0x01A0F00E, Flow.RETURN),  # mov pc, lr
    Pattern(0x0FFF8000, 0x08BD8000, Flow.RETURN),
    Pattern(0x0FFFF000, 0x049DF000, Flow.RETURN),  # ldr pc, [sp], #n
    Pattern(0x0FFFFFF0, 0x012FFF30, Flow.INDIRECT_CALL),
    Pattern(0x0FFFFFF0, 0x012FFF10, Flow.INDIRECT_JUMP),
    Pattern(0x0FF000F0, 0x07F000F0, Flow.TRAP),
    Pattern(0x0E108000, 0x08108000, Flow.INDIRECT_JUMP),  # ldm with pc
    Pattern(0x0E000010, 0x06000010, Flow.PLAIN),  # Media instructions.
    Pattern(0x0C50F000, 0x0410F000, Flow.INDIRECT_JUMP),  # ldr pc
    Pattern(0x0D800000, 0x01000000, Flow.PLAIN),  # Comparisons, hints and system instructions.
    Pattern(0x0E000090, 0x00000090, Flow.PLAIN),  # Multiplications and more loads.
    Pattern(0x0C00F000, 0x0000F000, Flow.INDIRECT_JUMP),  # Arithmetic into pc.
]
_SETS = (
    InstructionSet(Encoding.THUMB, _THUMB, ahead=4),
    InstructionSet(Encoding.ARM, _ARM, ahead=8),
)


def sweep(file: ObjectFile, starts: Addresses, sizes: Array) -> Instructions:
    address, halves, first = read_words(file, starts, sizes, 2)
    encoding = encodings(file, address, Encoding.THUMB)
    kept, word, size = _join_halfwords(halves, encoding, first)
    address, encoding, first = address[kept], encoding[kept], group_starts(kept)[first]
    flow, target = classify(address, word, encoding, _SETS)
    to_arm = (encoding == Encoding.THUMB) & (word & _BLX.mask == _BLX.value)
    target[to_arm] &= ~np.uint64(3)
    flow[_links_by_hand(word, encoding) & (flow == Flow.INDIRECT_JUMP)] = Flow.INDIRECT_CALL
    condition = _conditions(word, encoding)
    flow[(condition > 0) & (flow == Flow.JUMP)] = Flow.CONDITIONAL_JUMP
    return Instructions(address, size, flow, target, first, condition, word, encoding)


def _join_halfwords(halves: Array, encoding: Array, first: Indices) -> tuple[Mask, Array, Array]:
    """Which halfwords start an instruction or a halfword of data; and its bits and size."""
    is_thumb, is_arm = encoding == Encoding.THUMB, encoding == Encoding.ARM
    opens = is_arm | (is_thumb & (halves >= _FIRST_WIDE))
    starts = instruction_starts(opens, encoding, first)
    long = starts & opens
    following = np.roll(halves, -1)
    joined = np.where(is_arm, following << 16 | halves, halves << 16 | following)
    return starts, np.where(long, joined, halves)[starts], np.where(long, 4, 2).astype("u1")[starts]


def _conditions(words: Array, encoding: Array) -> Array:
    """One more than the condition code of each Arm instruction or member of an IT block, or 0."""
    codes = np.where(encoding == Encoding.ARM, words >> 28, _ALWAYS)
    blocks = np.flatnonzero((encoding == Encoding.THUMB) & (words >> 8 == 0xBF) & (words & 15 > 0))
    for position in range(4):  # The lowest set bit of the mask ends the block.
        blocks = blocks[(words[blocks] & 15 >> position > 0) & (blocks + position + 1 < len(words))]
        codes[blocks + position + 1] = words[blocks] >> 4 & 14 | words[blocks] >> 4 - position & 1
    return np.where(codes < _ALWAYS, codes + 1, 0).astype(np.uint8)


def _links_by_hand(word: Array, encoding: Array) -> Mask:
    """Which instructions follow `mov lr, pc`. Before Armv5, that is how a pointer is called."""
    follows = np.zeros(len(word), bool)
    follows[1:] = ((word & 0x0FFFFFFF == 0x01A0E00F) & (encoding == Encoding.ARM))[:-1]
    return follows
