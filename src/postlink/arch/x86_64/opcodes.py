"""The few x86 instructions that are looked for, or written, by their bytes."""

CALL, JMP, SHORT_JMP = b"\xe8", b"\xe9", b"\xeb"
#: The sizes of those, with their displacements.
NEAR_SIZE, SHORT_SIZE = 5, 2
#: With a displacement that leads to the pointer: `call *pointer(%rip)`.
CALL_THROUGH_RIP, CALL_THROUGH_RIP_SIZE = b"\xff\x15", 6
RET, INT3, UD2 = b"\xc3", b"\xcc", b"\x0f\x0b"
ENDBR64, LFENCE = b"\xf3\x0f\x1e\xfa", b"\x0f\xae\xe8"
NOP2, NOP5 = b"\x66\x90", b"\x0f\x1f\x44\x00\x00"

# Prefixes.
LOCK, OPERAND_SIZE, CS, REX_B = b"\xf0", b"\x66", b"\x2e", b"\x41"
#: A near conditional jump is the escape, and then `JCC` plus four bits of condition.
ESCAPE, JCC, JCC_MASK = 0x0F, 0x80, 0xF0
