"""Lets this process's CPU do the arithmetic of the traced program.

x86-64 has thousands of instructions that only compute. Instead of imitating them, we wrap each in a
stub: a function that loads the registers it uses from the private state, runs it, and stores what
it wrote. Its memory operand is pointed at a buffer in the state, so that it reaches nothing else.
"""

# iced's registers are integers that we count with, but its type hints say otherwise.
# mypy: disable-error-code="arg-type, assignment"

import functools
import re
import struct
from pathlib import Path
from typing import NamedTuple

import iced_x86 as iced
from iced_x86 import Code, CpuidFeature, Instruction, Mnemonic, OpAccess, OpKind
from iced_x86 import Register as R

from postlink.arch.x86_64.emulator import state
from postlink.arch.x86_64.opcodes import RET, REX_B
from postlink.arch.x86_64.registers import (
    CALLEE_SAVED,
    NAMES,
    RAX,
    RBP,
    RBX,
    RCX,
    RDI,
    RDX,
    RSI,
    RSP,
)

#: Where each general register lies in the state, by its number in machine code.
SLOT_OF_NUMBER = [state.SLOT[name] for name in NAMES]
#: Candidates for holding the state's address. None needs a prefix, which would rule out `ah`.
_SPARE = (RDI, RSI, RCX, RDX, RAX, RBX, RBP)

# The oldest instructions are allowed by name, since they share their features with ones that are
# privileged or that reach memory in other ways.
_INTEGER = frozenset(
    value
    for name, value in vars(Mnemonic).items()
    if re.fullmatch(
        "MOV|MOVZX|MOVSXD?|LEA|XCHG|XADD|CMPXCHG(8B|16B)?|BSWAP|ADD|ADC|SUB|SBB|CMP|TEST|AND|OR|XOR"
        "|NOT|NEG|INC|DEC|I?MUL|I?DIV|S[AH][LR]|SH[LR]D|R[OC][LR]|BT[CRS]?|BS[FR]|CBW|CWDE?|CDQE?"
        "|CPUID|CQO|CLC|STC|CMC|[LS]AHF|(SET|CMOV)(N?[EOPS]|[ABGL]E?)",
        name,
    )
)
_BIT_TESTS = frozenset({Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS})
_X87_FEATURES = ("FPU", "FPU287", "FPU387", "MMX")
# Later ones are allowed by feature, if this CPU has it. Here is Linux's name where it differs.
_FEATURES = {
    **dict.fromkeys(_X87_FEATURES, "fpu"),
    **{
        "SSE3": "pni",
        "LZCNT": "abm",
        "SHA": "sha_ni",
        "AVX512_IFMA": "avx512ifma",
        "AVX512_VBMI": "avx512vbmi",
    },
    **{
        name: name.lower()
        for name in (
            *("SSE", "SSE2", "SSSE3", "SSE4_1", "SSE4_2", "AVX", "AVX2", "FMA", "F16C", "AVX_VNNI"),
            *("TSC", "RDTSCP", "RDPID", "RDRAND", "RDSEED"),
            *("CMOV", "POPCNT", "BMI1", "BMI2", "ADX", "MOVBE", "AES", "VAES", "GFNI", "PCLMULQDQ"),
            *("VPCLMULQDQ", "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"),
            *("AVX512_VBMI2", "AVX512_VNNI", "AVX512_BITALG", "AVX512_VPOPCNTDQ", "AVX512_BF16"),
        )
    },
}
_X87 = frozenset(getattr(CpuidFeature, name) for name in _X87_FEATURES)
#: These could turn floating-point traps on, or reach memory that no operand names.
_REFUSED = frozenset(
    getattr(Mnemonic, name)
    for name in ("LDMXCSR", "VLDMXCSR", "MASKMOVQ", "MASKMOVDQU", "VMASKMOVDQU")
)
#: Shifts by zero leave the flags as they were.
_SHIFTS = frozenset(
    getattr(Mnemonic, name) for name in ("SHL", "SAL", "SHR", "SAR", "SHLD", "SHRD")
)
_ALL_FLAGS = 0x3F
_ONLY_READ = (OpAccess.READ, OpAccess.COND_READ)
_PUSH_FLAGS, _POP_FLAGS = b"\x9c", b"\x9d"
_VZEROUPPER, _FNINIT = b"\xc5\xf8\x77", b"\xdb\xe3"


class _Move(NamedTuple):
    """How one kind of register is loaded and stored."""

    first: int
    load: int
    store: int


_XMM_MOVE = _Move(R.XMM0, Code.MOVUPS_XMM_XMMM128, Code.MOVUPS_XMMM128_XMM)
_YMM_MOVE = _Move(R.YMM0, Code.VEX_VMOVUPS_YMM_YMMM256, Code.VEX_VMOVUPS_YMMM256_YMM)
_ZMM_MOVE = _Move(R.ZMM0, Code.EVEX_VMOVUPS_ZMM_K1Z_ZMMM512, Code.EVEX_VMOVUPS_ZMMM512_K1Z_ZMM)
_MASK_MOVE = _Move(R.K0, Code.VEX_KMOVQ_KR_KM64, Code.VEX_KMOVQ_M64_KR)
_SHORT_MASK_MOVE = _Move(R.K0, Code.VEX_KMOVW_KR_KM16, Code.VEX_KMOVW_M16_KR)


class _Frame(NamedTuple):
    """What goes around an instruction in its stub."""

    before: bytes
    after: bytes
    #: The numbers of the registers that hold the state's address and the thread's stack pointer.
    base: int
    stack_host: int | None
    writes_memory: bool


def cpu_flags() -> frozenset[str]:
    with Path("/proc/cpuinfo").open() as lines:
        return frozenset(next(line for line in lines if line.startswith("flags")).split())


def number_of(register: int) -> int:
    """The number of the general register that this one is part of."""
    return iced.RegisterExt.full_register(register) - R.RAX


class StubWriter:
    """Writes the machine code of stubs, for a CPU with these flags."""

    def __init__(self, flags: frozenset[str]) -> None:
        self._features = {
            getattr(CpuidFeature, n) for n, flag in _FEATURES.items() if flag in flags
        }
        self._avx_move = _ZMM_MOVE if "avx512f" in flags else _YMM_MOVE
        self._mask_move = _MASK_MOVE if "avx512bw" in flags else _SHORT_MASK_MOVE
        self._factory = iced.InstructionInfoFactory()
        self._frames: dict[tuple[object, ...], _Frame | None] = {}

    def write(self, original: Instruction) -> tuple[bytes, bool] | None:
        """The stub and whether it writes its memory operand; None if it is not safe to run."""
        instruction = original.copy()
        kinds = [instruction.op_kind(n) for n in range(instruction.op_count)]
        memory = kinds.index(OpKind.MEMORY) if OpKind.MEMORY in kinds else None
        if memory is not None:
            if not _has_plain_memory(instruction):
                return None
            _point_at_operand(instruction)
        # Most instructions differ from an earlier one only in an address or a constant.
        form = (
            *(instruction.code, memory, *map(instruction.op_register, range(len(kinds)))),
            *(instruction.op_mask, instruction.zeroing_masking),
            *(instruction.rflags_read, instruction.rflags_modified),
        )
        if form not in self._frames:
            self._frames[form] = self._frame(instruction, memory)
        frame = self._frames[form]
        if frame is None:
            return None
        if memory is not None:
            instruction.memory_base = R.RAX + frame.base
        if frame.stack_host is not None:
            _replace_stack_pointer(instruction, frame.stack_host)
        try:
            return frame.before + _encode(instruction) + frame.after, frame.writes_memory
        except ValueError:
            return None

    def _frame(self, instruction: Instruction, memory: int | None) -> _Frame | None:
        if not self._is_allowed(instruction):
            return None
        info = self._factory.info(instruction)
        written: dict[int, bool] = {}  # Each register in use, and whether it may change.
        for use in info.used_registers():
            register = iced.RegisterExt.full_register(use.register)
            written[register] = written.get(register, False) or use.access not in _ONLY_READ
        if not all(
            R.RAX <= r <= R.R15 or R.XMM0 <= r <= R.K7 or R.ST0 <= r <= R.MM7 for r in written
        ):
            return None

        # Each general register in use, and the one that stands in for it.
        hosts = {r - R.RAX: r - R.RAX for r in written if R.RAX <= r <= R.R15}
        spare = (number for number in _SPARE if number not in hosts)
        base = next(spare)
        if RSP in hosts:
            hosts[RSP] = next(spare)

        # Each pair goes around all the earlier ones.
        pairs = [_flag_moves(instruction, base)]
        for number, host in hosts.items():
            load, store = _general_moves(number, host, base)
            pairs.append((load, store * written[R.RAX + number]))
        pairs += self._vector_moves(instruction, written, base)
        if base != RDI:
            pairs.append((bytes([0x48, 0x89, 0xF8 | base]), b""))  # mov base, rdi
        pairs += map(_push_and_pop, CALLEE_SAVED & {base, *hosts.values()})
        befores, afters = zip(*pairs, (b"", RET), strict=True)
        writes_memory = memory is not None and info.op_access(memory) not in _ONLY_READ
        return _Frame(
            b"".join(befores[::-1]), b"".join(afters), base, hosts.get(RSP), writes_memory
        )

    def _is_allowed(self, instruction: Instruction) -> bool:
        mnemonic = instruction.mnemonic
        return mnemonic in _INTEGER or (
            mnemonic not in _REFUSED
            and self._features.issuperset(instruction.cpuid_features())
            and instruction.flow_control == iced.FlowControl.NEXT
        )

    def _vector_moves(
        self, instruction: Instruction, written: dict[int, bool], base: int
    ) -> list[tuple[bytes, bytes]]:
        pairs = []
        legacy = instruction.encoding == iced.EncodingKind.LEGACY
        # SSE keeps the upper part of what it writes, and AVX clears it.
        move = _XMM_MOVE if legacy else self._avx_move
        for register, changes in written.items():
            if R.ZMM0 <= register <= R.ZMM31:
                number = register - R.ZMM0
                offset = state.VECTORS + number * state.VECTOR_SIZE
                load, store = _wide_moves(move, number, base, offset)
            elif R.K0 <= register <= R.K7:
                offset = state.MASKS + 8 * (register - R.K0)
                load, store = _wide_moves(self._mask_move, register - R.K0, base, offset)
            else:
                continue
            pairs.append((load, store * changes))
        if pairs and not legacy:
            pairs.append((b"", _VZEROUPPER))
        if any(R.ST0 <= r <= R.MM7 for r in written) or _X87 & set(instruction.cpuid_features()):
            pairs.append(_x87_moves(base))
        return pairs


def _has_plain_memory(instruction: Instruction) -> bool:
    """Whether the instruction touches only the bytes at its operand's address."""
    far_bit = instruction.mnemonic in _BIT_TESTS and instruction.op1_kind == OpKind.REGISTER
    size = iced.MemorySizeExt.size(instruction.memory_size)
    return 0 < size <= state.LARGEST_OPERAND and not far_bit and not instruction.is_vsib


def _point_at_operand(instruction: Instruction) -> None:
    instruction.segment_prefix = instruction.memory_base = instruction.memory_index = R.NONE
    instruction.memory_index_scale = 1
    instruction.memory_displacement = state.OPERAND
    instruction.memory_displ_size = 8
    instruction.has_lock_prefix = False


def _replace_stack_pointer(instruction: Instruction, host: int) -> None:
    """The real stack pointer must stay ours, in case a signal arrives."""
    low_byte = R.AL + host if host < RSP else R.SPL + host - RSP
    names = {R.SPL: low_byte, R.SP: R.AX + host, R.ESP: R.EAX + host, R.RSP: R.RAX + host}
    for n in range(instruction.op_count):
        if instruction.op_kind(n) == OpKind.REGISTER and instruction.op_register(n) in names:
            instruction.set_op_register(n, names[instruction.op_register(n)])


def _encode(instruction: Instruction) -> bytes:
    encoder = iced.Encoder(64)
    encoder.encode(instruction, 0)
    return encoder.take_buffer()


def in_state(opcode: bytes, field: int, base: int, offset: int) -> bytes:
    """An instruction whose memory operand is `offset` bytes into the state."""
    return opcode + struct.pack("<Bi", 0x80 | (field & 7) << 3 | base, offset)


@functools.cache
def _general_moves(number: int, host: int, base: int) -> tuple[bytes, bytes]:
    prefix, offset = 0x48 | host >> 3 << 2, 8 * SLOT_OF_NUMBER[number]
    load, store = (in_state(bytes([prefix, opcode]), host, base, offset) for opcode in (0x8B, 0x89))
    return load, store


def _push_and_pop(number: int) -> tuple[bytes, bytes]:
    prefix = REX_B * (number >> 3)
    return prefix + bytes([0x50 | number & 7]), prefix + bytes([0x58 | number & 7])


def _flag_moves(instruction: Instruction, base: int) -> tuple[bytes, bytes]:
    offset = 8 * state.SLOT["flags"]
    modified = instruction.rflags_modified & _ALL_FLAGS
    keeps_some = modified not in (0, _ALL_FLAGS) or instruction.mnemonic in _SHIFTS
    load = in_state(b"\xff", 6, base, offset) + _POP_FLAGS  # push [flags]
    store = _PUSH_FLAGS + in_state(b"\x8f", 0, base, offset)  # pop [flags]
    return load * bool(instruction.rflags_read or keeps_some), store * bool(modified)


@functools.cache
def _wide_moves(move: _Move, number: int, base: int, offset: int) -> tuple[bytes, bytes]:
    place = iced.MemoryOperand(R.RAX + base, displ=offset, displ_size=8)
    return (
        _encode(Instruction.create_reg_mem(move.load, move.first + number, place)),
        _encode(Instruction.create_mem_reg(move.store, place, move.first + number)),
    )


def _x87_moves(base: int) -> tuple[bytes, bytes]:
    control, status = state.X87, state.X87 + 2
    mask_traps = in_state(b"\x80", 1, base, control) + b"\x3f"  # or byte [control], 0x3f
    clear_pending = in_state(b"\x80", 4, base, status) + b"\x7f"  # and byte [status], 0x7f
    restore, save = (in_state(b"\x0f\xae", field, base, state.X87) for field in (1, 0))
    return mask_traps + clear_pending + restore, save + _FNINIT
