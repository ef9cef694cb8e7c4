"""Where the machine code of `stubs` is kept, so that it can run."""

import ctypes
import mmap

from postlink.arch.x86_64.emulator import state
from postlink.arch.x86_64.emulator.stubs import in_state
from postlink.arch.x86_64.opcodes import RET
from postlink.arch.x86_64.registers import RDI
from postlink.core.errors import UnsupportedError

_ROOM = 64 << 20

# push rbx; mov eax, 13; mov ecx, edi; cpuid; mov eax, ebx; pop rbx; ret
_XSAVE_OFFSET = bytes.fromhex("53 b80d000000 89f9 0fa2 89d8 5b c3")


class Arena:
    """Executable memory for stubs."""

    def __init__(self) -> None:
        try:
            protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            self._memory = mmap.mmap(-1, _ROOM, mmap.MAP_PRIVATE, protection)
        except PermissionError as error:
            raise UnsupportedError("this system forbids executable memory") from error
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._addresses: dict[bytes, int] = {}

    def add(self, code: bytes) -> int:
        """The address of this code, or 0 if there is no room for it."""
        if code not in self._addresses:
            position = self._memory.tell()
            if position + len(code) > _ROOM:
                return 0
            self._memory.write(code)
            self._addresses[code] = self._start + position
        return self._addresses[code]

    def mxcsr_stubs(self) -> tuple[int, int]:
        """One stub that takes on the thread's rounding mode, and one that puts ours back."""
        save_own = in_state(b"\x0f\xae", 3, RDI, state.OWN_MXCSR)
        theirs, own = (in_state(b"\x0f\xae", 2, RDI, at) for at in (state.MXCSR, state.OWN_MXCSR))
        return self.add(save_own + theirs + RET), self.add(own + RET)

    def wide_offsets(self) -> tuple[int, int, int]:
        """Where this CPU saves AVX-512's masks, upper halves and extra registers."""
        offset_of = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32)(self.add(_XSAVE_OFFSET))
        return offset_of(5), offset_of(6), offset_of(7)
