"""The system calls and /proc files that the sampler needs, as x86-64 Linux has them."""

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import struct
import threading
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from postlink.arch.x86_64.emulator.state import SLOT, State
from postlink.recordings import perf_layout as perf

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.syscall.argtypes = [ctypes.c_long] * 6


_SignalInfo = ctypes.c_int * 32


class Syscall(IntEnum):
    WRITE = 1
    CLOSE = 3
    POLL = 7
    WRITEV = 20
    SELECT = 23
    PAUSE = 34
    NANOSLEEP = 35
    SENDFILE = 40
    SENDTO = 44
    RECVFROM = 45
    SENDMSG = 46
    RECVMSG = 47
    EXECVE = 59
    WAIT4 = 61
    PTRACE = 101
    RT_SIGTIMEDWAIT = 128
    RT_SIGSUSPEND = 130
    PRCTL = 157
    FUTEX = 202
    IO_GETEVENTS = 208
    RESTART_SYSCALL = 219
    SEMTIMEDOP = 220
    CLOCK_NANOSLEEP = 230
    EPOLL_WAIT = 232
    WAITID = 247
    PSELECT6 = 270
    PPOLL = 271
    EPOLL_PWAIT = 281
    PERF_EVENT_OPEN = 298
    SCHED_SETATTR = 314
    GETRANDOM = 318
    EXECVEAT = 322
    EPOLL_PWAIT2 = 441


class Ptrace(IntEnum):
    POKE_USER = 6
    CONTINUE = 7
    GET_REGISTERS = 12
    GET_FLOAT_REGISTERS = 14
    DETACH = 17
    UNTIL_SYSTEM_CALL = 24
    GET_SIGNAL_INFO = 0x4202
    GET_REGISTER_SET = 0x4204
    SEIZE = 0x4206
    INTERRUPT = 0x4207


_MARK_SYSTEM_CALL_STOPS = 1
EVENT_STOP = 128
SYSTEM_CALL_STOP = 0x85
#: Wait for threads as well as processes, but only for those of the calling thread.
WAIT_FOR_OWN = 0x40000000 | 0x20000000
CODE_SEGMENT_64 = 0x33

#: A value of `si_code`.
POLL_IN = 1

_XSTATE = 0x202
_SET_SIGNAL, _SET_OWNER = 10, 15
_CLOSE_ON_EXEC = 8
_PR_SET_TIMERSLACK = 29
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_SLICE_NANOSECONDS = 500_000
_IGNORED_BY_DEFAULT = frozenset({signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH})


def _system_call(number: int, a: int, b: int, c: int, d: int = 0, e: int = 0) -> int:
    result: int = _libc.syscall(number, a, b, c, d, e)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def ptrace(request: Ptrace, tid: int, address: int = 0, data: int = 0) -> None:
    _system_call(Syscall.PTRACE, request, tid, address, data)


def seize(pid: int) -> None:
    ptrace(Ptrace.SEIZE, pid, 0, _MARK_SYSTEM_CALL_STOPS)


def wait_for_signal(numbers: Iterable[int], seconds: float) -> int:
    """Take one of these blocked signals if it comes in time, and return its number or 0.

    Python 3.11's `signal.sigtimedwait` makes a signal up if it is interrupted as its time runs out.
    """
    wanted = ctypes.c_uint64(sum(1 << number - 1 for number in numbers))
    info = _SignalInfo()
    limit = (ctypes.c_long * 2)(0, int(seconds * 1e9))
    addresses = map(ctypes.addressof, (wanted, info, limit))
    number = _libc.syscall(Syscall.RT_SIGTIMEDWAIT, *addresses, ctypes.sizeof(wanted), 0)
    return int(max(number, 0))


def memory_readers() -> tuple[int, int]:
    """The addresses of `process_vm_readv` and `pread`."""
    readv, pread = (ctypes.cast(f, ctypes.c_void_p) for f in (_libc.process_vm_readv, _libc.pread))
    return readv.value or 0, pread.value or 0


def signal_code(tid: int) -> int:
    """The `si_code` of the signal that the thread is about to get."""
    info = _SignalInfo()
    ptrace(Ptrace.GET_SIGNAL_INFO, tid, 0, ctypes.addressof(info))
    return int(info[2])


def take_stop(tid: int) -> int:
    """A tracee's new stop, as its signal plus 256 times its event; 0 if there is none.

    Raises `ChildProcessError` if it has ended.
    """
    found = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | WAIT_FOR_OWN)
    return found.si_status if found else 0


def set_registers(tid: int, values: dict[str, int]) -> None:
    for name, value in values.items():
        ptrace(Ptrace.POKE_USER, tid, 8 * SLOT[name], value)


class RegisterReader:
    """Fills a state from stopped threads."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._general_at = state.registers.ctypes.data
        self._saved = (ctypes.c_size_t * 2)(state.saved.ctypes.data, state.saved.size)
        self._values = state.registers.data.cast("B").cast("q")

    def __getitem__(self, name: str) -> int:
        """A general register, signed."""
        return self._values[SLOT[name]]

    def read_general(self, tid: int) -> None:
        ptrace(Ptrace.GET_REGISTERS, tid, 0, self._general_at)

    def read_vectors(self, tid: int) -> None:
        try:
            ptrace(Ptrace.GET_REGISTER_SET, tid, _XSTATE, ctypes.addressof(self._saved))
        except OSError:  # A CPU without `xsave`.
            ptrace(Ptrace.GET_FLOAT_REGISTERS, tid, 0, self._saved[0])
        self._state.unpack_vectors()


def open_perf_event(attr: perf.Attr, tid: int, cpu: int) -> int:
    packed = ctypes.create_string_buffer(perf.ATTR.pack(*attr))
    return _system_call(
        Syscall.PERF_EVENT_OPEN, ctypes.addressof(packed), tid, cpu, -1, _CLOSE_ON_EXEC
    )


def signal_on_input(file: int, number: int) -> None:
    fcntl.fcntl(file, _SET_SIGNAL, number)
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_ASYNC)


def set_owner(file: int, owner: int, is_thread: bool) -> None:
    """Say who gets the file's signal."""
    fcntl.fcntl(file, _SET_OWNER, struct.pack("ii", not is_thread, owner))


def ask_for_prompt_turns() -> None:
    """With a short time slice, Linux 6.12 and later let the calling thread run soon after it wakes.

    Its share of the CPU stays the same.
    """
    with contextlib.suppress(OSError):
        _system_call(Syscall.PRCTL, _PR_SET_TIMERSLACK, 1, 0)
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            fields = _SCHED_ATTR.size, os.SCHED_OTHER, 0, os.nice(0), 0, _SLICE_NANOSECONDS, 0, 0
            packed = ctypes.create_string_buffer(_SCHED_ATTR.pack(*fields))
            _system_call(Syscall.SCHED_SETATTR, 0, ctypes.addressof(packed), 0)


def renumbered(file: int, lowest: int) -> int:
    try:
        return int(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, lowest))
    finally:
        os.close(file)


class DeadMansSwitch:
    """Has the kernel send SIGCONT to a process if ours dies: a pipe signals when one end closes."""

    def __init__(self, has_high_numbers: bool) -> None:
        lowest = has_high_numbers * (min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024) - 16)
        self._ends, self._pid = [], 0
        for end in os.pipe():
            self._ends.append(renumbered(end, lowest))
            signal_on_input(self._ends[-1], signal.SIGCONT)
        self.last_number = max(self._ends)

    def aim(self, pid: int) -> None:
        """At nobody, with 0."""
        if pid != self._pid:
            self._pid = pid
            for end in self._ends:
                set_owner(end, pid, is_thread=False)

    def close(self) -> None:
        self.aim(0)
        for end in self._ends:
            os.close(end)


class SignalSet(int):
    def __contains__(self, number: int) -> bool:
        return bool(self >> number - 1 & 1)


class Status:
    """/proc/TID/status."""

    def __init__(self, text: bytes) -> None:
        self._text = text

    def field(self, name: str) -> bytes:
        """Empty if this kernel has none of that name."""
        return self._text.partition(f"\n{name}:\t".encode())[2].partition(b"\n")[0]

    def signals(self, name: str) -> SignalSet:
        return SignalSet(int(self.field(name), 16))

    @property
    def pid(self) -> int:
        return int(self.field("Tgid"))

    @property
    def parent(self) -> int:
        return int(self.field("PPid"))

    @property
    def tracer(self) -> int:
        return int(self.field("TracerPid"))

    @property
    def is_traced_by_us(self) -> bool:
        return self.tracer == threading.get_native_id()

    @property
    def is_sandboxed(self) -> bool:
        return self.field("Seccomp") not in (b"", b"0")

    @property
    def own(self) -> SignalSet:
        """The signals that wait for this thread, and not for its whole process."""
        return self.signals("SigPnd")

    @property
    def pending(self) -> SignalSet:
        return SignalSet(self.own | self.signals("ShdPnd"))

    @property
    def deliverable(self) -> int:
        return self.pending & ~self.signals("SigBlk")

    def ignores(self, number: int) -> bool:
        by_default = number in _IGNORED_BY_DEFAULT and number not in self.signals("SigCgt")
        return by_default or number in self.signals("SigIgn")


class Schedule(NamedTuple):
    """/proc/TID/schedstat: nanoseconds on a CPU and in the queue for one, and its turns on one."""

    ran: int = 0
    queued: int = 0
    turns: int = 0


def status(tid: int) -> Status:
    return Status(read_proc(tid, "status"))


def state(tid: int) -> bytes:
    """R while it runs or could, T while job control stops it, and t while its tracer does."""
    return read_proc(tid, f"task/{tid}/stat").rpartition(b") ")[2][:1]


def schedule(tid: int) -> Schedule:
    return Schedule(*map(int, read_proc(tid, "schedstat").split()))


def has_ended(pid: int) -> bool:
    try:
        return len(tids(pid)) < 2 and state(pid) in b"ZX"
    except ProcessLookupError:
        return True


def sleeping_call(tid: int) -> int | None:
    """The number of the system call in which it sleeps: -1 for none, and None if it runs."""
    try:
        number = read_proc(tid, "syscall").split()[0]
    except PermissionError:
        return -1
    return None if number == b"running" else int(number)


def tids(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))  # noqa: PTH208
    except OSError:
        return []


def last_task_id() -> int:
    """The id that was last given to a thread or process."""
    return int(_read("/proc/loadavg").split()[-1])


def read_proc(tid: int, name: str) -> bytes:
    try:
        return _read(f"/proc/{tid}/{name}")
    except FileNotFoundError as error:
        raise ProcessLookupError(*error.args) from error


def _read(path: str) -> bytes:
    """With no file object, which would take longer than the reading."""
    file = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(file, 1 << 14), b""))
    finally:
        os.close(file)


def read_memory(tid: int, address: int, size: int) -> bytes:
    """As much as can be read. Unlike `process_vm_readv`, this never waits for a userfaultfd."""
    try:
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:  # noqa: PTH123
            return read_at(memory.fileno(), address, size)
    except OSError:
        return b""


def read_at(memory: int, address: int, size: int) -> bytes:
    """The same, from an open /proc/TID/mem."""
    try:
        return os.pread(memory, size, address)
    except (OSError, OverflowError):
        return b""


def write_memory(tid: int, address: int, content: bytes) -> None:
    with Path(f"/proc/{tid}/mem").open("r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), content, address)


def read_own_page(address: int, size: int) -> bytes:
    """Empty if it cannot be read. A pipe takes even the pages that /proc/self/mem refuses."""
    source, sink = os.pipe()
    try:
        return os.read(source, _system_call(Syscall.WRITE, sink, address, size))
    except OSError:
        return b""
    finally:
        os.close(source)
        os.close(sink)
