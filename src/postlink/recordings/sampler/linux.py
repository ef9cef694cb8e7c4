"""The system calls and /proc files that the sampler needs, as x86-64 Linux has them."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from postlink.arch.x86_64.emulator.state import SLOT, State
from postlink.recordings import perf_layout as perf

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.syscall.argtypes = [ctypes.c_long] * 6

_PTRACE, _SIGTIMEDWAIT, _PERF_EVENT_OPEN = 101, 128, 298
_SignalInfo = ctypes.c_int * 32


class Request(IntEnum):
    POKE_USER = 6
    CONTINUE = 7
    GET_REGISTERS = 12
    GET_FLOAT_REGISTERS = 14
    UNTIL_SYSTEM_CALL = 24
    GET_EVENT_MESSAGE = 0x4201
    GET_SIGNAL_INFO = 0x4202
    GET_REGISTER_SET = 0x4204
    SEIZE = 0x4206
    INTERRUPT = 0x4207
    LISTEN = 0x4208


#: Mark system call stops, and follow fork, vfork, clone and exec.
_FOLLOW_EVERYTHING = 0x1F
EVENT_EXEC, EVENT_STOP = 4, 128
SYSTEM_CALL_STOP = 0x85
#: Wait for threads as well as processes, but only for those of the calling thread.
WAIT_FOR_OWN = 0x40000000 | 0x20000000
CODE_SEGMENT_64 = 0x33

#: Values of `si_code`.
SENT_BY_KERNEL, POLL_IN, TRAP_DEBUG_REGISTER = 0x80, 1, 4

_XSTATE = 0x202
_DEBUG_ADDRESS, _DEBUG_CONTROL = 848, 904
_RESTART_UNLESS_HANDLED = -514
_SET_SIGNAL, _SET_OWNER, _OWNER_IS_THREAD = 10, 15, 0
_CLOSE_ON_EXEC = 8
_ENABLE, _DISABLE, _SET_PERIOD = 0x2400, 0x2401, 0x40082404


def _system_call(number: int, a: int, b: int, c: int, d: int = 0, e: int = 0) -> int:
    result: int = _libc.syscall(number, a, b, c, d, e)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def ptrace(request: Request, tid: int, address: int = 0, data: int = 0) -> None:
    _system_call(_PTRACE, request, tid, address, data)


def seize(pid: int) -> None:
    ptrace(Request.SEIZE, pid, 0, _FOLLOW_EVERYTHING)


def wait_for_signal(numbers: Iterable[int], seconds: float) -> tuple[int, int] | None:
    """Take one of these blocked signals if it comes in time: its number and `si_code`.

    Python 3.11's `signal.sigtimedwait` makes a signal up if it is interrupted as its time runs out.
    """
    wanted = ctypes.c_uint64(sum(1 << number - 1 for number in numbers))
    info = _SignalInfo()
    limit = (ctypes.c_long * 2)(0, int(seconds * 1e9))
    number = _libc.syscall(_SIGTIMEDWAIT, *map(ctypes.addressof, (wanted, info, limit)), 8, 0)
    return (number, info[2]) if number > 0 else None


def memory_reader() -> int:
    """The address of `process_vm_readv`."""
    return ctypes.cast(_libc.process_vm_readv, ctypes.c_void_p).value or 0


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    ptrace(Request.GET_EVENT_MESSAGE, tid, 0, ctypes.addressof(message))
    return message.value


def signal_code(tid: int) -> int:
    """The `si_code` of the signal that the thread is about to get."""
    info = _SignalInfo()
    ptrace(Request.GET_SIGNAL_INFO, tid, 0, ctypes.addressof(info))
    return int(info[2])


def set_breakpoint(tid: int, address: int) -> None:
    """Use a debug register, which belongs to this thread alone and leaves the code as it is."""
    ptrace(Request.POKE_USER, tid, _DEBUG_ADDRESS, address)
    ptrace(Request.POKE_USER, tid, _DEBUG_CONTROL, 1)


def clear_breakpoint(tid: int) -> None:
    ptrace(Request.POKE_USER, tid, _DEBUG_CONTROL, 0)


def restart_system_call(tid: int) -> None:
    """Have the kernel repeat the interrupted call, unless a signal handler runs first."""
    ptrace(Request.POKE_USER, tid, 8 * SLOT["rax"], _RESTART_UNLESS_HANDLED)


class RegisterReader:
    """Fills a state from stopped threads."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._general_at = state.registers.ctypes.data
        self._saved = (ctypes.c_size_t * 2)(state.saved.ctypes.data, state.saved.size)
        #: The general registers, signed.
        self.values = state.registers.data.cast("B").cast("q")

    def read_general(self, tid: int) -> None:
        ptrace(Request.GET_REGISTERS, tid, 0, self._general_at)

    def read_vectors(self, tid: int) -> None:
        try:
            ptrace(Request.GET_REGISTER_SET, tid, _XSTATE, ctypes.addressof(self._saved))
        except OSError:  # A CPU without `xsave`.
            ptrace(Request.GET_FLOAT_REGISTERS, tid, 0, self._saved[0])
        self._state.unpack_vectors()


class CpuClock:
    """Sends a thread a signal each time it has run for a period, if it is then in user mode."""

    def __init__(self, tid: int, number: int, nanoseconds: int) -> None:
        flags = perf.AttrFlag.EXCLUDE_KERNEL | perf.AttrFlag.EXCLUDE_HYPERVISOR
        attr = perf.Attr(perf.TYPE_SOFTWARE, period=nanoseconds, flags=flags, wakeup_events=1)
        packed = ctypes.create_string_buffer(perf.ATTR.pack(*attr))
        self._file = _system_call(
            _PERF_EVENT_OPEN, ctypes.addressof(packed), tid, -1, -1, _CLOSE_ON_EXEC
        )
        try:
            fcntl.fcntl(self._file, _SET_OWNER, struct.pack("ii", _OWNER_IS_THREAD, tid))
            fcntl.fcntl(self._file, _SET_SIGNAL, number)
            fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_ASYNC)
        except OSError:
            self.close()
            raise

    def set_period(self, nanoseconds: int) -> None:
        fcntl.ioctl(self._file, _SET_PERIOD, struct.pack("Q", nanoseconds))

    def set_running(self, running: bool) -> None:
        fcntl.ioctl(self._file, _ENABLE if running else _DISABLE)

    def close(self) -> None:
        os.close(self._file)


class SignalSet(int):
    def __contains__(self, number: int) -> bool:
        return bool(self >> number - 1 & 1)


class Status(NamedTuple):
    pid: int
    #: R while it runs or could, and t while it is stopped for its tracer.
    state: bytes
    pending: SignalSet
    blocked: SignalSet
    ignored: SignalSet
    caught: SignalSet


def read_proc(tid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{tid}/{name}").read_bytes()
    except FileNotFoundError as error:
        raise ProcessLookupError(*error.args) from error


def read_memory(tid: int, address: int, size: int) -> bytes:
    """As much as can be read."""
    try:
        with Path(f"/proc/{tid}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except (OSError, OverflowError):
        return b""


def status(tid: int) -> Status:
    text = read_proc(tid, "status")

    def field(name: bytes) -> bytes:
        start = text.index(b"\n%b:\t" % name) + len(name) + 3
        return text[start : text.index(b"\n", start)]

    own, shared, *sets = (
        int(field(name), 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk", b"SigIgn", b"SigCgt")
    )
    pending = SignalSet(own | shared)
    return Status(int(field(b"Tgid")), field(b"State")[:1], pending, *map(SignalSet, sets))
