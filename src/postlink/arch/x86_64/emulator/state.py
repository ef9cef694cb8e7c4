"""The private copy of a thread's registers: where each lies in it, and how it is filled."""

import numpy as np

#: The general registers in the order in which ptrace gives them, then a constant zero.
REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "flags", "rsp", "ss", "fs", "gs"),
    *("ds_selector", "es_selector", "fs_selector", "gs_selector", "zero"),
)
SLOT = {name: slot for slot, name in enumerate(REGISTERS)}

# Byte offsets in the state. The general registers are at 0.
#: Where an instruction that is run natively finds its memory operand.
OPERAND = 256
LARGEST_OPERAND = 64
MASKS = 320
OWN_MXCSR = 384
#: In the form that `fxsave` writes.
X87 = 512
MXCSR = X87 + 24
VECTORS = 1024
VECTOR_SIZE = 64
_SIZE = VECTORS + 32 * VECTOR_SIZE

#: Carry, parity, adjust, zero, sign and overflow.
ARITHMETIC_FLAGS = 0x8D5
ZERO_FLAG = 0x40
DIRECTION_FLAG = 0x400
#: What user code always finds set: the interrupt flag, and a reserved one.
FIXED_FLAGS = 0x202
MXCSR_MASK_ALL_EXCEPTIONS = 0x1F80


class State:
    def __init__(self, wide_offsets: tuple[int, int, int] | None) -> None:
        """`wide_offsets` are where `xsave` puts the three parts that AVX-512 adds."""
        room = np.zeros(_SIZE + VECTOR_SIZE, np.uint8)
        self.bytes = room[-room.ctypes.data % VECTOR_SIZE :][:_SIZE]
        self.registers = self.bytes[: 8 * len(REGISTERS)].view(np.uint64)
        #: The caller puts what `xsave` writes here, and calls `unpack_vectors`.
        self.saved = np.zeros(4096, np.uint8)
        self._mxcsr = self.bytes[MXCSR : MXCSR + 4].view(np.uint32)

        vectors = self.bytes[VECTORS:].reshape(32, VECTOR_SIZE)
        parts = [(self.bytes[X87:VECTORS], 0), (vectors[:16, :16], 160), (vectors[:16, 16:32], 576)]
        if wide_offsets:
            wide = (self.bytes[MASKS:OWN_MXCSR], vectors[:16, 32:], vectors[16:])
            parts += zip(wide, wide_offsets, strict=True)
        self._copies = [(to, self.saved[at : at + to.size].reshape(to.shape)) for to, at in parts]

    def unpack_vectors(self) -> None:
        for target, source in self._copies:
            target[:] = source
        # A program may ask for floating-point traps, but they must not go off in this process.
        self._mxcsr[0] |= MXCSR_MASK_ALL_EXCEPTIONS
