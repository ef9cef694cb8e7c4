"""The branches of AArch64 code."""

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.mapping_symbols import Encoding, encodings
from postlink.arch.patterns import InstructionSet, Pattern, classify, offset, read_words
from postlink.core.arrays import Addresses, Array
from postlink.objfile.base import ObjectFile

WIDTH = 4
NOP = 0xD503201F
_PATTERNS = [
    Pattern(0xFC000000, 0x94000000, Flow.CALL, offset(0, 26, 4)),
    Pattern(0xFC000000, 0x14000000, Flow.JUMP, offset(0, 26, 4)),
    Pattern(0xFF000000, 0x54000000, Flow.CONDITIONAL_JUMP, offset(5, 19, 4)),
    Pattern(0x7E000000, 0x34000000, Flow.CONDITIONAL_JUMP, offset(5, 19, 4)),  # cbz
    Pattern(0x7E000000, 0x36000000, Flow.CONDITIONAL_JUMP, offset(5, 14, 4)),  # tbz
    Pattern(0xFEFF0000, 0xD63F0000, Flow.INDIRECT_CALL),  # With or without authentication.
    Pattern(0xFEFF0000, 0xD61F0000, Flow.INDIRECT_JUMP),
    Pattern(0xFFFFF3C0, 0xD65F03C0, Flow.RETURN),
    Pattern(0xFFFF0000, 0xD65F0000, Flow.INDIRECT_JUMP),  # ret with another register
    Pattern(0xFFFF0000, 0xD69F0000, Flow.RETURN),  # eret
    Pattern(0xFFE0001F, 0xD4200000, Flow.TRAP),  # brk
    Pattern(0xFFFF0000, 0x00000000, Flow.TRAP),  # udf
]
A64 = InstructionSet(Encoding.CODE, _PATTERNS)


def sweep(file: ObjectFile, starts: Addresses, sizes: Array) -> Instructions:
    address, word, first = read_words(file, starts, sizes, WIDTH)
    encoding = encodings(file, address, Encoding.CODE)
    flow, target = classify(address, word, encoding, [A64])
    size, condition = np.full(len(word), WIDTH, np.uint8), np.zeros(len(word), np.uint8)
    return Instructions(address, size, flow, target, first, condition, word, encoding)
