"""The two software perf events that the sampler uses. Neither needs a PMU or a privilege."""

import contextlib
import fcntl
import io
import mmap
import os
import signal
import struct

from postlink.recordings import perf_layout as perf
from postlink.recordings.perf_layout import AttrFlag
from postlink.recordings.sampler import linux

_USER_ONLY = AttrFlag.EXCLUDE_KERNEL | AttrFlag.EXCLUDE_HYPERVISOR
_ENABLE, _DISABLE = 0x2400, 0x2401
#: `data_head` and `data_tail`, in the first page of a ring buffer.
_HEAD_AT, _TAIL_AT = 1024, 1032
_RING_SIZE = 8 * mmap.PAGESIZE
_WORD = struct.Struct("Q")


class CpuClock:
    """Stops a thread each time it has run for a period, if it is then in user mode.

    It counts only while it is set running, and keeps the rest of a period meanwhile. Its signal is
    SIGSTOP, which a program can neither block nor take; the tracer sees it first and discards it.
    """

    def __init__(self, tid: int, seconds: float, lowest_file: int) -> None:
        flags = _USER_ONLY | AttrFlag.DISABLED
        attr = perf.Attr(
            perf.TYPE_SOFTWARE, period=int(seconds * 1e9), flags=flags, wakeup_events=1
        )
        self._file = linux.renumbered(linux.open_perf_event(attr, tid, -1), lowest_file)
        try:
            linux.signal_on_input(self._file, signal.SIGSTOP)
            linux.set_owner(self._file, tid, is_thread=True)
        except OSError:
            self.close()
            raise

    def set_running(self, running: bool) -> None:
        if self._file >= 0:
            fcntl.ioctl(self._file, _ENABLE if running else _DISABLE)

    def seconds(self) -> float:
        """How long the thread has run with the clock running."""
        return int(_WORD.unpack(os.read(self._file, _WORD.size))[0]) / 1e9

    def close(self) -> None:
        os.close(self._file)
        self._file = -1


class ForkLog:
    """The processes that descend from a thread. It is empty where perf events are forbidden."""

    def __init__(self, tid: int) -> None:
        flags = _USER_ONLY | AttrFlag.INHERIT | AttrFlag.TASK
        attr = perf.Attr(perf.TYPE_SOFTWARE, config=perf.SOFTWARE_DUMMY, flags=flags)
        self._rings = []
        for cpu in range(os.cpu_count() or 1):
            with (
                contextlib.suppress(OSError),
                io.FileIO(linux.open_perf_event(attr, tid, cpu)) as file,
            ):
                self._rings.append(mmap.mmap(file.fileno(), mmap.PAGESIZE + _RING_SIZE))

    def read(self) -> list[tuple[int, int]]:
        """Each new process and the thread that started it."""
        found = []
        for ring in self._rings:
            (head,), (tail,) = _WORD.unpack_from(ring, _HEAD_AT), _WORD.unpack_from(ring, _TAIL_AT)
            records = ring[mmap.PAGESIZE :] * 2 if tail < head else b""  # A record may wrap around.
            while tail < head:
                at = tail % _RING_SIZE
                kind, _, size = perf.RECORD_HEADER.unpack_from(records, at)
                if kind == perf.Record.FORK:
                    pid, parent, _, thread, _ = perf.TASK_BODY.unpack_from(records, at + _WORD.size)
                    found += [(pid, thread)] * (pid != parent)
                tail += size
            _WORD.pack_into(ring, _TAIL_AT, head)
        return found

    def close(self) -> None:
        for ring in self._rings:
            ring.close()
