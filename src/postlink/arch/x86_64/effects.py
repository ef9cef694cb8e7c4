"""The effects of x86-64 instructions, from what iced-x86 knows of them."""

from collections.abc import Sequence

from iced_x86 import (
    Decoder,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from postlink.arch.steps import DESTINATION, SPARE, TEMPORARY, Effect, Op
from postlink.arch.x86_64 import apx
from postlink.arch.x86_64.registers import R11, RAX, RBP, RCX, RDI, RSP

_NUMBERS: dict[object, int] = {Register.RAX + number: number for number in range(16)}
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_IMMEDIATES = (
    OpKind.IMMEDIATE8TO64,
    OpKind.IMMEDIATE32TO64,
    OpKind.IMMEDIATE64,
    OpKind.IMMEDIATE32,
)
_ARITHMETIC = {Mnemonic.ADD: Op.SUM, Mnemonic.SUB: Op.DIFFERENCE}
# GCC's short ways to align the stack: mov spl, 0; xor spl, spl; xor sp, sp.
_ALIGNS_STACK = {b"\x40\xb4\x00": 256, b"\x40\x30\xe4": 256, b"\x66\x31\xe4": 65536}
_LONGEST_STRING = 1 << 30
_FACTORY = InstructionInfoFactory()


def effect_of(code: bytes) -> Effect:
    instruction, effect = Decoder(64, code).decode(), Effect()
    if instruction.is_invalid:
        effect.is_unsupported = apx.stand_in(code) is not None
    elif instruction.mnemonic in (Mnemonic.NOP, Mnemonic.INT3, Mnemonic.HLT):
        effect.add(Op.PADDING)
    elif instruction.mnemonic in (Mnemonic.SYSCALL, Mnemonic.INT):
        effect.lose(RAX, RCX, R11)
    elif code in _ALIGNS_STACK:
        effect.add(Op.AND, RSP, RSP, number=-_ALIGNS_STACK[code])
    elif not (_branch(instruction, effect) or _stack(instruction, effect)):
        _compute(instruction, effect)
    return effect


def effect_of_thunk(register: int | None, is_call: bool) -> Effect:
    """That of a branch through a register, or with none of a return, by way of a thunk."""
    effect = Effect()
    if register is None:
        effect.add(Op.LOAD, DESTINATION, RSP)
    else:
        effect.move(DESTINATION, register)
    effect.add(Op.TOUCH, left=RSP, number=-16 if is_call else -8)  # The thunk's own call.
    return effect


def _branch(instruction: Instruction, effect: Effect) -> bool:
    if instruction.mnemonic == Mnemonic.RET:
        effect.add(Op.LOAD, DESTINATION, RSP)
    elif instruction.is_call_near_indirect or instruction.is_jmp_near_indirect:
        effect.move(DESTINATION, _value(instruction, 0, effect))
    else:
        return bool(instruction.near_branch_target or instruction.is_call_near)
    return True


def _stack(instruction: Instruction, effect: Effect) -> bool:
    mnemonic, change = instruction.mnemonic, instruction.stack_pointer_increment
    if mnemonic == Mnemonic.LEAVE:
        effect.move(RSP, RBP, 8)
        effect.lose(RBP)
    elif mnemonic == Mnemonic.ENTER:
        effect.move(RBP, RSP, -8)
        effect.move(RSP, RSP, change)
    elif change < 0:
        pushed = _value(instruction, 0, effect) if instruction.op_count else _lost(effect)
        effect.add(Op.STORE, left=RSP, right=pushed, number=change)
        effect.move(RSP, RSP, change)
    elif change > 0:
        effect.add(Op.LOAD, TEMPORARY, RSP)
        effect.move(RSP, RSP, change)
        if (register := _number(instruction, 0)) is not None:
            effect.move(register, TEMPORARY)
    return mnemonic == Mnemonic.LEAVE or change != 0


def _compute(instruction: Instruction, effect: Effect) -> None:
    mnemonic, first = instruction.mnemonic, _number(instruction, 0)
    kinds = [instruction.op_kind(operand) for operand in range(instruction.op_count)]
    if mnemonic == Mnemonic.MOV and kinds == [OpKind.REGISTER, OpKind.IMMEDIATE32]:
        first = _NUMBERS[RegisterExt.full_register(instruction.op0_register)]
    if mnemonic == Mnemonic.LEA and first is not None:
        base, offset = _address(instruction, effect)
        effect.add(Op.REACH, left=base, number=offset)
        effect.move(first, base, offset)
    elif mnemonic == Mnemonic.MOV and first is not None:
        effect.move(first, _value(instruction, 1, effect))
    elif mnemonic == Mnemonic.MOV and kinds[0] == OpKind.MEMORY:
        stored = _value(instruction, 1, effect, DESTINATION)
        base, offset = _address(instruction, effect)
        effect.add(Op.STORE, left=base, right=stored, number=offset)
    elif mnemonic in _ARITHMETIC and first is not None:
        effect.add(_ARITHMETIC[mnemonic], first, first, _value(instruction, 1, effect))
    elif mnemonic == Mnemonic.AND and first is not None and kinds[1] in _IMMEDIATES:
        effect.add(Op.AND, first, first, number=instruction.immediate(1))
    elif mnemonic == Mnemonic.CMP and RSP in (pair := (first, _number(instruction, 1))):
        if (other := pair[pair[0] == RSP]) is not None:
            effect.add(Op.COMPARE, left=other)
    else:
        _lose_results(instruction, kinds, effect)


def _lose_results(instruction: Instruction, kinds: Sequence[object], effect: Effect) -> None:
    info = _FACTORY.info(instruction)
    for operand, kind in enumerate(kinds):
        # An operand may be a function's address, which compilers also select with cmov.
        if kind in _IMMEDIATES or (kind == OpKind.MEMORY and instruction.condition_code):
            _value(instruction, operand, effect)
        elif kind == OpKind.MEMORY:
            base, offset = _address(instruction, effect)
            is_lea = instruction.mnemonic == Mnemonic.LEA
            effect.add(Op.ADD if is_lea else Op.TOUCH, left=base, number=offset)
            if info.op_access(operand) in _WRITES:
                size = MemorySizeExt.size(instruction.memory_size)
                effect.add(Op.WRITE, left=base, right=size, number=offset)
        elif kind == OpKind.MEMORY_ESRDI and info.op_access(operand) in _WRITES:
            effect.add(Op.WRITE, left=RDI, right=_LONGEST_STRING)
    if instruction.condition_code and (first := _number(instruction, 0)) is not None:  # cmov
        other = _number(instruction, 1)
        effect.add(Op.CHOOSE, first, first, TEMPORARY if other is None else other)
    for used in info.used_registers():
        register = _NUMBERS.get(RegisterExt.full_register(used.register))
        if used.access in _WRITES and register is not None:
            effect.lose(register)


def _number(instruction: Instruction, operand: int) -> int | None:
    """The operand's number, if it is a 64-bit register."""
    is_register = operand < instruction.op_count and instruction.op_kind(operand) == OpKind.REGISTER
    return _NUMBERS.get(instruction.op_register(operand)) if is_register else None


def _lost(effect: Effect, into: int = TEMPORARY) -> int:
    effect.lose(into)
    return into


def _value(instruction: Instruction, operand: int, effect: Effect, into: int = TEMPORARY) -> int:
    """A register that has the operand's value."""
    if (register := _number(instruction, operand)) is not None:
        return register
    if instruction.op_kind(operand) in _IMMEDIATES:
        effect.add(Op.SET, into, number=instruction.immediate(operand))
    elif instruction.op_kind(operand) == OpKind.MEMORY:
        base, offset = _address(instruction, effect)
        effect.add(Op.LOAD, into, base, number=offset)
    else:
        effect.lose(into)
    return into


def _address(instruction: Instruction, effect: Effect) -> tuple[int, int]:
    """The memory operand's address, as a register and an offset."""
    if instruction.segment_prefix in (Register.FS, Register.GS):
        return _lost(effect), 0
    if instruction.is_ip_rel_memory_operand:
        effect.add(Op.NEARBY)
        return TEMPORARY, 0
    base, offset = _NUMBERS.get(instruction.memory_base), instruction.memory_displacement
    if instruction.memory_base == Register.NONE:
        effect.add(Op.SET, number=offset)
        base, offset = TEMPORARY, 0
    elif base is None:
        return _lost(effect), 0
    if instruction.memory_index == Register.NONE:
        return base, offset
    effect.add(Op.REACH, left=base, number=offset)
    index = _NUMBERS.get(instruction.memory_index)
    if index is None or instruction.memory_index_scale > 1:
        index = _lost(effect, SPARE)
    effect.add(Op.SUM, TEMPORARY, base, index)
    return TEMPORARY, offset
