"""The branches of RISC-V code."""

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
    read_words,
    sign_extend,
)
from postlink.arch.riscv.isa import EBREAK, MRET, SP, SRET, T0, ZERO, Fields, Isa, Opcode, scattered
from postlink.core.arrays import Addresses, Array, Indices, Mask, group_starts
from postlink.objfile.base import ObjectFile

JR_T0, RET = (0x00028067, 0x8282), (0x00008067, 0x8082)
_MV_T0_RA = (0x00008293, 0x8286)
_C_EBREAK = 0x9002
_SMALL_FRAME = 512


def _jal(w: Array) -> Array:
    return sign_extend(scattered(w, 31, "20|10:1|11|19:12"), 21)


def _branch(w: Array) -> Array:
    return sign_extend(scattered(w, 31, "12|10:5") | scattered(w, 11, "4:1|11"), 13)


def _c_jump(w: Array) -> Array:
    return sign_extend(scattered(w, 12, "11|4|9:8|10|6|7|3:1|5"), 12)


def _c_branch(w: Array) -> Array:
    return sign_extend(scattered(w, 12, "8|4:3") | scattered(w, 6, "7:6|2:1|5"), 9)


# A compressed instruction has zeros in the upper half of its word.
_COMMON = [
    Pattern(0x00000FFF, 0x0000006F, Flow.JUMP, _jal),
    Pattern(0x0000007F, 0x0000006F, Flow.CALL, _jal),
    Pattern(0x0000007F, 0x00000063, Flow.CONDITIONAL_JUMP, _branch),
    *(Pattern(0xFFFFFFFF, word, Flow.RETURN) for word in (*RET, MRET, SRET)),
    Pattern(0xFFFFFFFF, 0x000E0367, Flow.INDIRECT_JUMP),  # A PLT stub's `jalr t1, t3`.
    Pattern(0x00007FFF, 0x00000067, Flow.INDIRECT_JUMP),
    Pattern(0x0000707F, 0x00000067, Flow.INDIRECT_CALL),
    Pattern(0xFFFFFFFF, 0xC0001073, Flow.TRAP),  # unimp
    Pattern(0xFFFFFFFF, 0x00000000, Flow.TRAP),  # c.unimp
    Pattern(0x0000001F, 0x0000001F, Flow.INVALID),  # Longer than 32 bits.
    Pattern(0xE003, 0xA001, Flow.JUMP, _c_jump),
    Pattern(0xC003, 0xC001, Flow.CONDITIONAL_JUMP, _c_branch),
    Pattern(0xFFFF, _C_EBREAK, Flow.PLAIN),
    Pattern(0xF07F, 0x8002, Flow.INDIRECT_JUMP),
    Pattern(0xF07F, 0x9002, Flow.INDIRECT_CALL),
]
_RV32 = [Pattern(0xE003, 0x2001, Flow.CALL, _c_jump)]
_PUSH = [
    Pattern(0xFD03, 0xBC02, Flow.RETURN),  # cm.popret, cm.popretz
    Pattern(0xFD03, 0xB802, Flow.PLAIN),  # cm.push, cm.pop
    Pattern(0xFC23, 0xAC22, Flow.PLAIN),  # cm.mvsa01, cm.mva01s
    Pattern(0xFF83, 0xA002, Flow.INDIRECT_JUMP),  # cm.jt
    Pattern(0xFC03, 0xA002, Flow.INDIRECT_CALL),  # cm.jalt
]
#: c.fld, c.fsd, c.fldsp and c.fsdsp. Without them, vendors put their own instructions there.
_NO_DOUBLES = [Pattern(0x6003, value, Flow.INVALID) for value in (0x2000, 0x2002)]


def sweep(file: ObjectFile, isa: Isa, starts: Addresses, sizes: Array) -> Instructions:
    address, halves, first = read_words(file, starts, sizes, 2)
    encoding = encodings(file, address, Encoding.CODE)
    opens = (halves & 3 == 3) & (encoding != Encoding.DATA)
    kept = instruction_starts(opens, encoding, first)
    word = np.where(opens, np.roll(halves, -1) << 16 | halves, halves)[kept]
    size = np.where(opens, 4, 2).astype(np.uint8)[kept]
    address, encoding, first = address[kept], encoding[kept], group_starts(kept)[first]
    patterns = (
        _COMMON
        + _RV32 * (isa.word == 4)
        + _PUSH * isa.has_push
        + _NO_DOUBLES * (not isa.has_doubles)
    )
    flow, target = classify(address, word, encoding, [InstructionSet(Encoding.CODE, patterns)])
    code = Instructions(address, size, flow, target, first, np.zeros_like(size), word, encoding)
    flow[_returns_through_t0(code)] = Flow.RETURN
    _join_far_branches(code)
    # Near address 0, where a weak function that is not defined lies, `jalr` alone is direct.
    rows = np.flatnonzero((word & 0xFF07F == Opcode.JALR) & (flow != Flow.DATA))
    _make_direct(code, rows, np.zeros(len(rows), np.uint64))
    target &= isa.address_mask
    # A debugger resumes after `ebreak`, but at a function's end it is GCC's `__builtin_trap`.
    last = first[1:][np.diff(first) > 0] - 1
    flow[last[np.isin(word[last], (EBREAK, _C_EBREAK)) & (flow[last] == Flow.PLAIN)]] = Flow.TRAP
    return code


def pairs(code: Instructions) -> Indices:
    """The rows of `lui` and `auipc` whose result is the base of the very next instruction."""
    rows = np.flatnonzero(np.isin(code.word[:-1] & 0x7F, (Opcode.LUI, Opcode.AUIPC)))
    first, second = Fields(code.word[rows]), Fields(code.word[rows + 1])
    is_addi = (second.opcode == Opcode.OP_IMM) & (second.funct3 == 0)
    completes = is_addi | np.isin(second.opcode, (Opcode.JALR, Opcode.LOAD, Opcode.STORE))
    is_next = (code.address[rows + 1] == code.address[rows] + 4) & (
        code.encoding[rows + 1] != Encoding.DATA
    )
    return rows.compress(completes & is_next & (second.rs1 == first.rd) & (first.rd != ZERO))


def completes_stack_pointer(code: Instructions) -> Mask:
    """The second halves of `la sp` and `li sp`, which neither push nor pop.

    `lui` may be the whole of an address, so a small step down after it is held to be a push.
    """
    rows = np.flatnonzero(
        np.isin(code.word[:-1] & 0xFFF, (SP << 7 | Opcode.LUI, SP << 7 | Opcode.AUIPC))
    )
    f = Fields(code.word[rows + 1].astype(np.int64))
    adds = np.isin(f.opcode, (Opcode.OP_IMM, Opcode.OP_IMM_32)) & (f.funct3 == 0)
    may_push = (
        adds & (code.word[rows] & 0x7F == Opcode.LUI) & (f.low < 0) & (f.low >= -_SMALL_FRAME)
    )
    is_full = (adds | (f.opcode == Opcode.LOAD)) & (f.rs1 == SP) & ~may_push
    is_short = np.isin(f.word & 0xF003, (0x0001, 0x2001, 0x6001))  # c.addi and its like, upwards.
    found = np.zeros(len(code), bool)
    found[rows + 1] = (is_full | is_short) & (f.rd == SP) & (code.flow[rows + 1] == Flow.PLAIN)
    return found


def _join_far_branches(code: Instructions) -> None:
    """A call that the linker has not relaxed is `auipc` and `jalr`. The second gets the target."""
    rows = pairs(code)
    rows = rows[code.word[rows + 1] & 0x7F == Opcode.JALR]
    first = Fields(code.word[rows].astype(np.int64))
    base = code.address[rows] * (first.opcode == Opcode.AUIPC)
    _make_direct(code, rows + 1, base + first.high.astype(np.uint64))


def _make_direct(code: Instructions, rows: Indices, base: Addresses) -> None:
    jalr = Fields(code.word[rows].astype(np.int64))
    code.target[rows] = base + jalr.low.astype(np.uint64)
    code.flow[rows] = np.where(jalr.rd == ZERO, Flow.JUMP, Flow.CALL)


def _returns_through_t0(code: Instructions) -> Mask:
    """t0 is the second link register, unless the same range may put something else in it."""
    word = code.word
    has_no_rd = np.isin(word & 0x7F, (Opcode.STORE, Opcode.STORE_FP, Opcode.BRANCH))
    has_no_rd |= (
        (word & 3 == 0) | ((word & 0x8000 > 0) & (word & 3 == 1)) | (word & 0xC003 == 0xC002)
    )
    is_jump = np.isin(word, JR_T0) & (code.flow == Flow.INDIRECT_JUMP)
    writes = (bits(word, 7, 5) == T0) & ~has_no_rd & ~is_jump & ~np.isin(word, _MV_T0_RA)
    return np.array(is_jump & ~np.isin(code.owner, code.owner[writes & (code.flow == Flow.PLAIN)]))
