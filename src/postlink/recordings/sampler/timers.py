"""Decides when each thread is stopped for a burst.

The better timer is a perf event, which counts the thread's CPU time and goes off only in user mode.
It sends SIGSTOP, since a program can neither block nor take that signal; the tracer sees it first
and discards it. A thread with no such event is *polled*: interrupted at intervals, if it runs.
"""

import contextlib
import errno
import random
import resource
import signal
import time
from collections.abc import Iterator

from postlink.recordings.sampler import linux

DEFAULT_FREQUENCY = 1000
#: At the default rate, the recorder's CPU time is kept to this part of the time between a thread's
#: bursts. It is also kept to this part of real time, so that many threads do not queue for it.
_MOST_COST = 0.2
_MOST_SLOWING = 100.0
_PACING_SECONDS = 0.02
#: The first bursts mostly decode instructions, and say little of what later ones will cost.
_WARM_UP_SECONDS = 0.1
#: Each perf event is an open file, and they must leave some for reading /proc.
_SPARE_FILES = 64


@contextlib.contextmanager
def room_for_timers() -> Iterator[None]:
    """Allow as many open files as we may. Enter this after the fork, or the program inherits it."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


class Timers:
    def __init__(self, frequency: int | None) -> None:
        #: The time between bursts that was asked for, in nanoseconds.
        self.period = 10**9 // (frequency or DEFAULT_FREQUENCY)
        #: How many times longer than that it is now.
        self.slowing = 1.0
        #: Why a thread had to do without a perf event, if one did.
        self.refusal: OSError | None = None
        self.polled: set[int] = set()
        self._clocks: dict[int, linux.CpuClock] = {}
        self._chance = random.Random()
        self._next_poll = 0.0
        self._is_paced = frequency is None
        #: In real time, and in CPU time of the tracer's thread.
        self._paced_at = time.monotonic(), _WARM_UP_SECONDS
        self._sampled_seconds = 0.0

    def start(self, tid: int) -> None:
        # The first period is short, or brief threads would never be seen.
        first = int(self.period * self.slowing * self._chance.uniform(0.1, 1))
        try:
            if len(self._clocks) + _SPARE_FILES > resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
                raise OSError(errno.EMFILE, "more threads than the limit on open files")
            self._clocks[tid] = linux.CpuClock(tid, signal.SIGSTOP, first)
        except ProcessLookupError:
            pass
        except OSError as error:
            self.refusal = error
            self.polled.add(tid)

    def restart(self, tid: int) -> None:
        """Call this at each burst."""
        self._pace()
        if clock := self._clocks.get(tid):
            clock.set_period(self._next_period())

    def stop(self, tid: int) -> None:
        self.polled.discard(tid)
        if clock := self._clocks.pop(tid, None):
            clock.close()

    def hold(self, tid: int) -> None:
        """Poll the thread until the program has taken its SIGCONT, which SIGSTOP would cancel."""
        if clock := self._clocks.get(tid):
            clock.set_running(False)
            self.polled.add(tid)

    def seconds_to_poll(self) -> float:
        return self._next_poll - time.monotonic()

    def poll(self) -> list[int]:
        """The polled threads that are to be interrupted now."""
        self._next_poll = time.monotonic() + self._next_period() / 1e9
        running = []
        for tid in list(self.polled):
            with contextlib.suppress(ProcessLookupError):
                status = linux.status(tid)
                if tid in self._clocks and signal.SIGCONT not in status.pending:
                    self._clocks[tid].set_running(True)
                    self.polled.remove(tid)
                elif status.state == b"R":
                    running.append(tid)
        return running

    def _next_period(self) -> int:
        """Varied, so as not to keep step with a loop in the program."""
        return int(self.period * self.slowing * self._chance.uniform(0.5, 1.5))

    def _pace(self) -> None:
        self._sampled_seconds += self.period * self.slowing / 1e9
        elapsed = time.monotonic() - self._paced_at[0]
        if not self._is_paced or elapsed < _PACING_SECONDS:
            return
        cpu_seconds = max(time.thread_time(), _WARM_UP_SECONDS)
        cost = (cpu_seconds - self._paced_at[1]) / min(elapsed, self._sampled_seconds)
        # In small steps, since one burst through new code can cost as much as twenty others.
        step = min(max(cost / _MOST_COST, 0.5), 2) ** 0.5
        self.slowing = min(max(self.slowing * step, 1.0), _MOST_SLOWING)
        self._paced_at = time.monotonic(), cpu_seconds
        self._sampled_seconds = 0.0
