"""Turns instructions into operations. Each distinct instruction is worked out only once."""

from typing import Any

import cython
import iced_x86 as iced
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.arch.x86_64.emulator.operation import Kind, Operation, Stub
from cython.cimports.postlink.core.native import U8sOut, u8, u32, u64
from iced_x86 import Code, ConditionCode, Mnemonic, OpKind
from iced_x86 import Register as R

from postlink.arch.x86_64.emulator.arena import Arena
from postlink.arch.x86_64.emulator.state import SLOT
from postlink.arch.x86_64.emulator.stubs import SLOT_OF_NUMBER, StubWriter, number_of

_CAPACITY = 1 << 22
#: So much is touched before any thread waits for it. Few programs need more.
_READY_BYTES = 4 << 20
_ANY_ARITHMETIC = bytes.fromhex("480307")  # add rax, [rdi]
_ZERO = cython.declare(u8, SLOT["zero"])
_RIP = cython.declare(u8, SLOT["rip"])
_SLOTS = {register: SLOT_OF_NUMBER[number_of(register)] for register in range(R.AL, R.R15 + 1)}
_ADDRESS_SLOTS = {R.NONE: _ZERO, R.RIP: _RIP, **dict(enumerate(SLOT_OF_NUMBER, R.RAX))}
_WIDENED = dict(zip(range(R.EAX, R.R15D + 1), range(R.RAX, R.R15 + 1), strict=True))
_SEGMENT_SLOTS = {R.FS: SLOT["fs"], R.GS: SLOT["gs"]}
_HIGH_BYTES = frozenset({R.AH, R.BH, R.CH, R.DH})


def _codes(pattern: str) -> list[int]:
    return [getattr(Code, name) for name in pattern.split()]


_KIND_OF_CODE: dict[int, int] = {
    code: kind
    for kind, names in (
        (Kind.SET, "MOV_R32_RM32 MOV_R64_RM64 MOV_R32_IMM32 MOV_R64_IMM64 LEA_R32_M LEA_R64_M"),
        (Kind.SET, "MOVZX_R32_RM8 MOVZX_R32_RM16 MOVZX_R64_RM8 MOVZX_R64_RM16 MOV_RM64_IMM32"),
        (Kind.SET, "MOV_EAX_MOFFS32 MOV_RAX_MOFFS64"),
        (Kind.STORE, "MOV_RM8_R8 MOV_RM16_R16 MOV_RM32_R32 MOV_RM64_R64"),
        (Kind.STORE, "MOV_MOFFS8_AL MOV_MOFFS16_AX MOV_MOFFS32_EAX MOV_MOFFS64_RAX"),
        (Kind.PUSH, "PUSH_R64 PUSH_RM64 PUSHQ_IMM8 PUSHQ_IMM32"),
        (Kind.POP, "POP_R64 POP_RM64"),
        (Kind.LEAVE, "LEAVEQ"),
        (Kind.COPY_STRING, "MOVSB_M8_M8 MOVSW_M16_M16 MOVSD_M32_M32 MOVSQ_M64_M64"),
        (Kind.FILL_STRING, "STOSB_M8_AL STOSW_M16_AX STOSD_M32_EAX STOSQ_M64_RAX"),
        (Kind.SCAN_STRING, "SCASD_EAX_M32 SCASQ_RAX_M64"),
        (Kind.JUMP, "JMP_REL8_64 JMP_REL32_64 JMP_RM64"),
        (Kind.CALL, "CALL_REL32_64 CALL_RM64"),
        (Kind.RETURN, "RETNQ RETNQ_IMM16"),
        (Kind.BRANCH_IF_NO_COUNT, "JRCXZ_REL8_64"),
        (Kind.PUSH_FLAGS, "PUSHFQ"),
        (Kind.POP_FLAGS, "POPFQ"),
        (Kind.LOAD_MXCSR, "LDMXCSR_M32 VEX_VLDMXCSR_M32"),
        (Kind.SAVE_VECTORS, "XSAVE_MEM XSAVEC_MEM FXSAVE_M512BYTE FXSAVE64_M512BYTE"),
        (Kind.RESTORE_VECTORS, "XRSTOR_MEM FXRSTOR_M512BYTE FXRSTOR64_M512BYTE"),
        (Kind.SYSTEM_CALL, "SYSCALL"),
    )
    for code in _codes(names)
}
_NO_EFFECT = frozenset(
    getattr(Mnemonic, name)
    for name in (
        *("NOP", "ENDBR64", "LFENCE", "SFENCE", "MFENCE", "CLD", "WAIT", "PREFETCH"),
        *("PREFETCHW", "PREFETCHNTA", "PREFETCHT0", "PREFETCHT1", "PREFETCHT2"),
        *("CLFLUSH", "CLFLUSHOPT", "CLWB"),
    )
)
_DIVISIONS = {Mnemonic.DIV: Kind.DIVIDE, Mnemonic.IDIV: Kind.SIGNED_DIVIDE}


def _condition_bits() -> dict[int, int]:
    """For each condition, its truth table. `_emulator` packs the flags in the same order."""
    tables: dict[int, int] = {}
    for row in range(32):
        carry, overflow, parity, zero, sign = (bool(row >> bit & 1) for bit in range(5))
        less = sign != overflow
        for name, opposite, holds in (
            *(("O", "NO", overflow), ("B", "AE", carry), ("E", "NE", zero), ("S", "NS", sign)),
            *(("P", "NP", parity), ("BE", "A", carry or zero)),
            *(("L", "GE", less), ("LE", "G", less or zero)),
        ):
            condition = getattr(ConditionCode, name if holds else opposite)
            tables[condition] = tables.get(condition, 0) | 1 << row
    return tables


_CONDITIONS = _condition_bits()


class Decoder:
    """Keeps the operations. Number 0 stands for whatever cannot be decoded."""

    def __init__(self, arena: Arena, stubs: StubWriter) -> None:
        self.arena = arena
        self.stubs = stubs
        self.numbers: dict[bytes, int] = {}
        self.storage = np.zeros(_CAPACITY * cython.sizeof(Operation), np.uint8)
        self.storage[:_READY_BYTES] = 0
        view: U8sOut = self.storage
        self.operations = cython.cast(cython.pointer(Operation), cython.address(view[0]))
        # iced builds its tables at their first use, which no thread should wait for.
        self.stubs.write(iced.Decoder(64, _ANY_ARITHMETIC, iced.DecoderOptions.AMD).decode())

    def find(self, code: Any, available: Any) -> Any:
        """The number of the operation for the instruction that starts these bytes."""
        data: bytes = code[:available]
        # Where the makers' CPUs differ, AMD's reading has 16-bit operands, which we leave alone.
        instruction = iced.Decoder(64, data, iced.DecoderOptions.AMD).decode()
        if instruction.is_invalid:
            return 0
        length: cython.int = len(instruction)
        data = data[:length]
        known = self.numbers.get(data)
        if known is not None:
            return known
        number: u32 = len(self.numbers) + 1
        if number == _CAPACITY:
            return 0
        operation = cython.address(self.operations[number])
        memcpy(operation.code, code, length)
        operation.length = length
        operation.segment = operation.base = operation.index = operation.slot = _ZERO
        operation.kind = self.describe(operation, instruction)
        self.numbers[data] = number
        return number

    def describe(self, operation: Any, instruction: Any) -> Any:
        """Fill in the operands and return the kind."""
        kind: cython.int = _KIND_OF_CODE.get(instruction.code, Kind.UNKNOWN)
        if kind == Kind.UNKNOWN:
            if instruction.is_jcc_short_or_near:
                operation.condition = _CONDITIONS[instruction.condition_code]
                kind = Kind.BRANCH_IF
            elif instruction.code == Code.PAUSE:  # With a REX prefix, AMD takes it for an exchange.
                return Kind.NOTHING if operation.length == 2 else Kind.UNKNOWN
            elif instruction.mnemonic in _NO_EFFECT:
                return Kind.NOTHING

        known: cython.bint = kind != Kind.UNKNOWN
        if kind == Kind.STORE and instruction.op0_kind == OpKind.MEMORY:
            known = _set_register(operation, instruction.op1_register)
            known = known and _set_memory(operation, instruction)
        elif kind in (Kind.SET, Kind.STORE):
            kind = Kind.SET
            known = instruction.op0_register >= R.EAX and _set_source(operation, instruction, 1)
            known = known and _set_register(operation, instruction.op0_register)
        elif kind in (Kind.PUSH, Kind.BRANCH_IF, Kind.BRANCH_IF_NO_COUNT, Kind.JUMP, Kind.CALL):
            known = _set_source(operation, instruction, 0)
        elif kind == Kind.RETURN and instruction.op_count:
            operation.displacement = instruction.immediate16
        elif kind in (Kind.LOAD_MXCSR, Kind.SAVE_VECTORS, Kind.RESTORE_VECTORS):
            known = _set_memory(operation, instruction)
            operation.size *= kind == Kind.LOAD_MXCSR
        elif kind == Kind.POP and instruction.op0_kind == OpKind.MEMORY:
            kind, known = Kind.POP_TO_MEMORY, _set_memory(operation, instruction)
            operation.size = 0
            operation.displacement += 8 * (instruction.memory_base == R.RSP)  # As after the pop.
        elif kind == Kind.POP:
            _set_register(operation, instruction.op0_register)
        elif kind in (Kind.COPY_STRING, Kind.FILL_STRING):
            operation.width = iced.MemorySizeExt.size(instruction.memory_size)
            operation.repeats = instruction.has_rep_prefix or instruction.has_repne_prefix
            known = instruction.op0_kind == OpKind.MEMORY_ESRDI and not instruction.segment_prefix
        elif kind == Kind.SCAN_STRING:
            known = instruction.has_repne_prefix and instruction.op1_kind == OpKind.MEMORY_ESRDI
            known = known and self.describe_native(operation, _compare(instruction)) == Kind.NATIVE
        return kind if known else self.describe_native(operation, instruction)

    def describe_native(self, operation: Any, instruction: Any) -> Any:
        operation.size = 0
        for n in range(instruction.op_count):
            if instruction.op_kind(n) == OpKind.MEMORY and not _set_memory(operation, instruction):
                return Kind.UNKNOWN
        kind: cython.int = _DIVISIONS.get(instruction.mnemonic, Kind.NATIVE)
        if kind != Kind.NATIVE:
            operation.width = operation.size
            if not operation.size and not _set_register(operation, instruction.op0_register):
                return Kind.UNKNOWN
        stub = self.stubs.write(instruction)
        if stub is None:
            return Kind.UNKNOWN
        code, operation.writes_memory = stub
        address: cython.size_t = self.arena.add(code)
        operation.stub = cython.cast(Stub, address)
        return kind if address else Kind.UNKNOWN


def _compare(scan: iced.Instruction) -> iced.Instruction:
    code = Code.CMP_R64_RM64 if scan.op0_register == R.RAX else Code.CMP_R32_RM32
    return iced.Instruction.create_reg_mem(code, scan.op0_register, iced.MemoryOperand(R.RDI))


@cython.cfunc
def _set_register(operation: cython.pointer[Operation], register: Any) -> cython.bint:
    if register in _HIGH_BYTES:
        return False
    operation.slot = _SLOTS[register]
    operation.width = iced.RegisterExt.size(register)
    return True


@cython.cfunc
def _set_memory(operation: cython.pointer[Operation], instruction: Any) -> cython.bint:
    base, index = instruction.memory_base, instruction.memory_index
    if instruction.code == Code.LEA_R32_M:  # The upper halves play no part in its result.
        base, index = _WIDENED.get(base, base), _WIDENED.get(index, index)
    if base not in _ADDRESS_SLOTS or index not in _ADDRESS_SLOTS:
        return False  # A 32-bit address, or a vector of them.
    operation.base, operation.index = _ADDRESS_SLOTS[base], _ADDRESS_SLOTS[index]
    operation.scale = instruction.memory_index_scale.bit_length() - 1
    operation.displacement = instruction.memory_displacement
    if operation.base == _RIP:
        operation.displacement -= operation.length  # It was decoded as if it lay at 0.
    if instruction.mnemonic != Mnemonic.LEA:
        operation.segment = _SEGMENT_SLOTS.get(instruction.memory_segment, _ZERO)
        operation.size = min(iced.MemorySizeExt.size(instruction.memory_size), 255)
    return True


@cython.cfunc
def _set_source(operation: cython.pointer[Operation], instruction: Any, n: int) -> cython.bint:
    kind = instruction.op_kind(n)
    if kind == OpKind.MEMORY:
        return _set_memory(operation, instruction)
    if kind == OpKind.REGISTER:
        register = instruction.op_register(n)
        operation.base = _SLOTS[register]
        return register >= R.EAX
    if kind == OpKind.NEAR_BRANCH16:
        return False
    if kind == OpKind.NEAR_BRANCH64:
        target: u64 = instruction.near_branch_target
        operation.base, operation.displacement = _RIP, target - operation.length
    else:
        operation.displacement = instruction.immediate(n)
    return True
