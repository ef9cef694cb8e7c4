"""Decides when each thread is stopped for a burst.

Both kinds of timer send SIGSTOP, since a program can neither block nor take that signal. The tracer
sees it first and discards it.
"""

import contextlib
import os
import random
import signal
import threading
import time

from postlink.recordings.sampler import linux

DEFAULT_FREQUENCY = 1000
#: At the default rate, the most of the time that the recorder may be busy. A thread waits while the
#: recorder works on it, so a quarter makes it slower by a third.
_MOST_BUSY = 0.25
_MOST_SLOWING = 100.0
_PACING_SECONDS = 0.02


class Timers:
    """Used by the tracer's thread, except for `poll`."""

    def __init__(self, frequency: int | None) -> None:
        self._is_paced = frequency is None
        #: The time between bursts that was asked for, in nanoseconds.
        self.period = 10**9 // (frequency or DEFAULT_FREQUENCY)
        #: How many times longer than that it is now.
        self.slowing = 1.0
        #: Why a thread had to do without a perf event, if one did.
        self.refusal: OSError | None = None
        self._clocks: dict[int, linux.CpuClock] = {}
        self._polled: set[int] = set()
        self._lock = threading.Lock()
        self._random = random.Random()
        self._paced_at = time.monotonic(), time.process_time()
        self._own_pid = os.getpid()

    def start(self, tid: int) -> None:
        # The first period is short, or brief threads would never be seen.
        first = int(self.period * self.slowing * self._random.uniform(0.1, 1))
        with self._lock:
            try:
                self._clocks[tid] = linux.CpuClock(tid, signal.SIGSTOP, first)
            except ProcessLookupError:
                pass
            except OSError as error:
                self.refusal = error
                self._polled.add(tid)

    def restart(self, tid: int) -> None:
        self._pace()
        if clock := self._clocks.get(tid):
            clock.set_period(self._next_period())

    def stop(self, tid: int) -> None:
        with self._lock:
            self._polled.discard(tid)
            if clock := self._clocks.pop(tid, None):
                clock.close()

    def hold(self, tid: int) -> None:
        """Be silent until the program has taken its SIGCONT, which a SIGSTOP would cancel."""
        with self._lock:
            if clock := self._clocks.get(tid):
                clock.set_running(False)
                self._polled.add(tid)

    def is_tick(self, code: int, sender: int) -> bool:
        """Whether a SIGSTOP with this origin came from here."""
        return code == linux.POLL_IN or (code, sender) == (linux.SENT_BY_TGKILL, self._own_pid)

    def poll(self) -> float | None:
        """The plain timer: stop each running thread that has no perf event.

        Returns the seconds until the next call, or None if no thread needs one.
        """
        for tid in list(self._polled):
            with self._lock, contextlib.suppress(ProcessLookupError):
                if tid in self._polled:
                    self._poll(tid)
        return self._next_period() / 1e9 if self._polled else None

    def _poll(self, tid: int) -> None:
        status = linux.status(tid)
        if signal.SIGCONT in status.pending:
            return
        if clock := self._clocks.get(tid):
            clock.set_running(True)
            self._polled.remove(tid)
        elif status.state == b"R":
            linux.signal_thread(status.pid, tid, signal.SIGSTOP)

    def _next_period(self) -> int:
        """Varied, so as not to keep step with a loop in the program."""
        return int(self.period * self.slowing * self._random.uniform(0.5, 1.5))

    def _pace(self) -> None:
        """Many threads share one recorder, and would spend their time queueing for it."""
        elapsed = time.monotonic() - self._paced_at[0]
        if self._is_paced and elapsed >= _PACING_SECONDS:
            busy = (time.process_time() - self._paced_at[1]) / elapsed
            self.slowing = min(max(self.slowing * (busy / _MOST_BUSY) ** 0.5, 1.0), _MOST_SLOWING)
            self._paced_at = time.monotonic(), time.process_time()
