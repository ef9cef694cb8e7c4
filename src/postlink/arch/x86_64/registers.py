"""x86-64's general registers, numbered as instructions encode them, and the System V ABI."""

from postlink.arch.steps import Registers, register_set

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)
CALLEE_SAVED = frozenset({RBX, RBP, R12, R13, R14, R15})
NAMES = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
REGISTERS = Registers(
    total=16,
    stack=RSP,
    frame=register_set(RBP),
    link=None,
    kept_by_calls=register_set(*CALLEE_SAVED),
    red_zone=128,
    results=(RAX, RDX),
    in_dwarf_order=(RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, *range(R8, R15 + 1)),
    arguments=(RDI, RSI, RDX, RCX, R8, R9),
)
