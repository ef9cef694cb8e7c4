"""Which RISC-V a file is for, and the fields of its instructions."""

import re
from enum import IntEnum
from typing import Generic, NamedTuple

import numpy as np

from postlink.arch.patterns import Bits, bits, sign_extend
from postlink.arch.steps import Registers, register_set
from postlink.objfile.base import ObjectFile

ZERO, RA, SP, GP, TP, T0, S0, A0, A1 = 0, 1, 2, 3, 4, 5, 8, 10, 11
#: s0 to s11.
SAVED = (8, 9, *range(18, 28))
REGISTERS = Registers(
    32,
    SP,
    register_set(S0),
    RA,
    register_set(GP, TP, *SAVED),
    arguments=tuple(range(A0, A0 + 8)),
    results=(A0, A1),
)
#: The values of the signed 12 bits that complete `lui` or `auipc`.
LOW_HALF = range(-2048, 2048)
MRET, SRET, EBREAK, ECALL, NOP, C_NOP = 0x30200073, 0x10200073, 0x00100073, 0x73, 0x13, 0x01

_ISA_STRING = re.compile(rb"rv(?:32|64)[ie]\d\w*")
_SETS_GP = re.compile(rb"[\x97\xb7].{3}\x93\x81[%s]." % re.escape(bytes(range(1, 256, 16))), re.S)


class Opcode(IntEnum):
    LOAD = 0x03
    LOAD_FP = 0x07
    MISC_MEM = 0x0F
    OP_IMM = 0x13
    AUIPC = 0x17
    OP_IMM_32 = 0x1B
    STORE = 0x23
    STORE_FP = 0x27
    AMO = 0x2F
    OP = 0x33
    LUI = 0x37
    OP_32 = 0x3B
    MADD = 0x43
    MSUB = 0x47
    NMSUB = 0x4B
    NMADD = 0x4F
    OP_FP = 0x53
    OP_V = 0x57
    BRANCH = 0x63
    JALR = 0x67
    JAL = 0x6F
    SYSTEM = 0x73


class Fields(Generic[Bits]):
    """Of one 32-bit instruction, or of an array of them."""

    def __init__(self, word: Bits) -> None:
        self.word: Bits = word
        self.opcode: Bits = bits(word, 0, 7)
        self.rd: Bits = bits(word, 7, 5)
        self.funct3: Bits = bits(word, 12, 3)
        self.rs1: Bits = bits(word, 15, 5)
        self.rs2: Bits = bits(word, 20, 5)
        self.funct7: Bits = bits(word, 25, 7)
        #: The I-type immediate, and the U-type one.
        self.low: Bits = sign_extend(bits(word, 20, 12), 12)
        self.high: Bits = sign_extend(word & 0xFFFFF000, 32)


def scattered(word: Bits, top: int, layout: str) -> Bits:
    """An immediate whose bits lie from `top` down, as the manual writes it: `5:3|8:6`."""
    value = word & 0
    for piece in layout.split("|"):
        high, _, low = piece.partition(":")
        count = int(high) - int(low or high) + 1
        top -= count
        value = value | bits(word, top + 1, count) << int(low or high)
    return value


class Isa(NamedTuple):
    """Extensions reuse one another's encodings, so the bits alone do not tell."""

    #: XLEN, in bytes.
    word: int
    #: Zcmp or Zcmt, which take the place of `c.fsdsp`.
    has_push: bool = False
    #: Zcd: `c.fsdsp` and its like.
    has_doubles: bool = False
    #: Zfinx or Zclsd: floating-point encodings write the general registers.
    reuses_floats: bool = False
    #: What the linker took `gp` to hold, when it relaxed addresses to offsets from that.
    global_pointer: int | None = None

    @property
    def address_mask(self) -> np.uint64:
        return np.uint64((1 << 8 * self.word) - 1)


def isa_of(file: ObjectFile) -> Isa:
    """By the build attributes, and by mapping symbols such as `$xrv32i2p1_zcmp1p0`."""
    texts = [bytes(file.content(section)) for section in file.sections_named(".riscv.attributes")]
    names = b"".join(
        m for text in (*texts, file.symbols.names.data) for m in _ISA_STRING.findall(text)
    )
    has_push = re.search(rb"_zcm[pt]\d", names) is not None
    has_doubles = re.search(rb"_d\d", names) is not None and not has_push
    reuses_floats = re.search(rb"_(zfinx|zclsd)\d", names) is not None
    return Isa(file.address_size, has_push, has_doubles, reuses_floats, _global_pointer(file))


def _global_pointer(file: ObjectFile) -> int | None:
    if not file.is_stripped:
        return file.symbols.address_of("__global_pointer$")
    for section in file.sections:  # Start-up code loads it, with a pair that is never relaxed.
        if section.is_code and (match := _SETS_GP.search(file.content(section))):
            first, second = (Fields(int.from_bytes(match[0][i : i + 4], "little")) for i in (0, 4))
            base = (section.address + match.start()) * (first.opcode == Opcode.AUIPC)
            if first.rd == GP:
                return base + first.high + second.low
    return None
