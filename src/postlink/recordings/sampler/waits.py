"""Makes good a system call that was woken only because its thread is traced.

Linux drops a signal that a thread ignores, unless the thread is traced. Then the signal wakes it,
as does a tracer's own request to stop. The kernel resumes most calls exactly, but not these:

    fails with EINTR      is made again, and is ended at the time when it would have timed out
    stops partway         is made again for the rest, and returns the sum

A call is only ever repeated as itself, since a seccomp filter may allow no other.
"""

import errno
import os
import socket
import struct
from typing import NamedTuple

from postlink.recordings.sampler import linux
from postlink.recordings.sampler.linux import RegisterReader, Syscall

#: What a call returns, inside the kernel, to be repeated if no handler runs; and to be resumed by
#: `restart_syscall`.
ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 514, 516
_RESTARTS = range(-ERESTART_RESTARTBLOCK, -511)


class _Timeout(NamedTuple):
    register: str
    #: Otherwise the register points to a `timespec`.
    is_milliseconds: bool
    result: int


_TIMEOUTS: dict[int, _Timeout] = {
    Syscall.EPOLL_WAIT: _Timeout("r10", True, 0),
    Syscall.EPOLL_PWAIT: _Timeout("r10", True, 0),
    Syscall.EPOLL_PWAIT2: _Timeout("r10", False, 0),
    Syscall.RT_SIGTIMEDWAIT: _Timeout("rdx", False, -errno.EAGAIN),
    Syscall.SEMTIMEDOP: _Timeout("r10", False, -errno.EAGAIN),
    Syscall.IO_GETEVENTS: _Timeout("r8", False, 0),
    Syscall.POLL: _Timeout("rdx", True, 0),
    Syscall.NANOSLEEP: _Timeout("rdi", False, 0),
    Syscall.CLOCK_NANOSLEEP: _Timeout("rdx", False, 0),
    Syscall.FUTEX: _Timeout("r10", False, -errno.ETIMEDOUT),
}
_BY_RESTART_SYSCALL = frozenset(
    {Syscall.POLL, Syscall.NANOSLEEP, Syscall.CLOCK_NANOSLEEP, Syscall.FUTEX}
)
_EXACTLY_RESUMED = frozenset(
    {
        Syscall.RESTART_SYSCALL,
        Syscall.SELECT,
        Syscall.PSELECT6,
        Syscall.PPOLL,
        Syscall.PAUSE,
        Syscall.RT_SIGSUSPEND,
        Syscall.WAIT4,
        Syscall.WAITID,
    }
)
_FUTEX_COMMAND_MASK = 0x7F
_PAIR = struct.Struct("QQ")
#: Offsets in `msghdr`.
_MSG_IOV, _MSG_CONTROL = 16, 32
_MOST_VECTORS = 1024


def is_harmless_to_wake(call: int, is_sandboxed: bool) -> bool:
    return call in _EXACTLY_RESUMED or (call in _BY_RESTART_SYSCALL and not is_sandboxed)


def can_be_woken(call: int) -> bool:
    """Whether it has no effect until it ends, and its timeout can be kept."""
    return call in _TIMEOUTS or call in _EXACTLY_RESUMED


def was_woken(registers: RegisterReader) -> bool:
    """Whether the call that is returning ended for a signal or a stop, with nothing done."""
    return registers["rax"] in _RESTARTS or registers["rax"] == -errno.EINTR


class Repeat(NamedTuple):
    """A call that is being made again, from the start."""

    #: When it is to time out, and with which result.
    deadline: float
    result: int


class Resume(NamedTuple):
    """A call that is being made again, for what it had left to transfer."""

    done: int
    #: What the registers and memory held before they were changed to describe the rest.
    registers: dict[str, int]
    memory: dict[int, bytes]

    def restore(self, tid: int, more: int) -> None:
        for address, content in self.memory.items():
            linux.write_memory(tid, address, content)
        linux.set_registers(tid, {**self.registers, "rax": self.done + max(more, 0)})


def mend(tid: int, registers: RegisterReader, began: float) -> Repeat | Resume | None:
    """Have the stopped thread go back into its call. The result says what is still to be done."""
    call, result = registers["orig_rax"], registers["rax"]
    if call < 0 or call == Syscall.CLOSE:
        return None
    if result > 0:
        return _transfer_the_rest(tid, registers)
    if result == -errno.EINTR or (result == -ERESTART_RESTARTBLOCK and _must_repeat(tid, call)):
        linux.set_registers(tid, {"rax": -ERESTARTNOHAND})
        if (seconds := _timeout(tid, registers)) is not None:
            return Repeat(began + seconds, _TIMEOUTS[call].result)
    return None


def _must_repeat(tid: int, call: int) -> bool:
    return call in _BY_RESTART_SYSCALL and linux.status(tid).is_sandboxed


def _timeout(tid: int, registers: RegisterReader) -> float | None:
    """None if there is none, or if it needs no correction."""
    call = registers["orig_rax"]
    if call not in _TIMEOUTS:
        return None
    value = registers[_TIMEOUTS[call].register]
    if _TIMEOUTS[call].is_milliseconds:
        return None if value & 1 << 31 else value % 2**32 / 1000
    is_absolute = call == Syscall.FUTEX and registers["rsi"] & _FUTEX_COMMAND_MASK
    time_left_at = {Syscall.NANOSLEEP: registers["rsi"], Syscall.CLOCK_NANOSLEEP: registers["r10"]}
    if not value or is_absolute or value == time_left_at.get(Syscall(call)):
        return None
    seconds, nanoseconds = _read_pair(tid, value)
    return seconds + nanoseconds / 1e9


def _transfer_the_rest(tid: int, registers: RegisterReader) -> Resume | None:
    call, done = registers["orig_rax"], registers["rax"]
    waits_for_all = registers["r10" if call == Syscall.RECVFROM else "rdx"] & socket.MSG_WAITALL
    if call in (Syscall.RECVFROM, Syscall.RECVMSG) and not (
        waits_for_all and _is_stream(tid, registers)
    ):
        return None
    memory: dict[int, bytes] = {}
    if call in (Syscall.WRITE, Syscall.SENDTO, Syscall.RECVFROM):
        changes = {"rsi": registers["rsi"] + done, "rdx": registers["rdx"] - done}
        left = changes["rdx"]
    elif call == Syscall.GETRANDOM:
        changes = {"rdi": registers["rdi"] + done, "rsi": registers["rsi"] - done}
        left = changes["rsi"]
    elif call == Syscall.SENDFILE:
        changes = {"r10": registers["r10"] - done}
        left = changes["r10"]
    elif call == Syscall.WRITEV:
        vectors, left = _skip_vectors(tid, registers["rsi"], registers["rdx"], done, memory)
        changes = {"rsi": vectors, "rdx": left}
    elif call in (Syscall.SENDMSG, Syscall.RECVMSG):
        header, changes = registers["rsi"], {}
        vectors, left = _skip_vectors(tid, *_read_pair(tid, header + _MSG_IOV), done, memory)
        memory[header + _MSG_IOV] = _PAIR.pack(vectors, left)
        if call == Syscall.SENDMSG:  # Its control data has gone with the first part.
            memory[header + _MSG_CONTROL] = _PAIR.pack(0, 0)
    else:
        return None
    if left <= 0 or (call != Syscall.GETRANDOM and not _blocks(tid, registers["rdi"])):
        return None
    remainder = Resume(
        done,
        {name: registers[name] for name in changes},
        {address: linux.read_memory(tid, address, _PAIR.size) for address in memory},
    )
    for address, content in memory.items():
        linux.write_memory(tid, address, content)
    linux.set_registers(tid, {**changes, "rax": -ERESTARTNOHAND})
    return remainder


def _skip_vectors(
    tid: int, address: int, count: int, done: int, memory: dict[int, bytes]
) -> tuple[int, int]:
    """The address and count of the `iovec`s that are left. The first of them goes in `memory`."""
    vectors = linux.read_memory(tid, address, min(count, _MOST_VECTORS) * _PAIR.size)
    for number in range(len(vectors) // _PAIR.size):
        base, length = _PAIR.unpack_from(vectors, number * _PAIR.size)
        if done < length:
            memory[address + number * _PAIR.size] = _PAIR.pack(base + done, length - done)
            return address + number * _PAIR.size, count - number
        done -= length
    return address, 0


def _read_pair(tid: int, address: int) -> tuple[int, int]:
    return _PAIR.unpack(linux.read_memory(tid, address, _PAIR.size).ljust(_PAIR.size, b"\0"))


def _blocks(tid: int, file: int) -> bool:
    flags = linux.read_proc(tid, f"fdinfo/{file % 2**32}").split(b"flags:")[1].split()[0]
    return not int(flags, 8) & os.O_NONBLOCK


def _is_stream(tid: int, registers: RegisterReader) -> bool:
    """A short datagram is whole, and so is what was only peeked at."""
    flags = registers["r10" if registers["orig_rax"] == Syscall.RECVFROM else "rdx"]
    try:
        name = os.getxattr(f"/proc/{tid}/fd/{registers['rdi'] % 2**32}", "system.sockprotoname")
    except OSError:
        return False
    return name.startswith((b"TCP", b"UNIX-STREAM")) and not flags & socket.MSG_PEEK
