"""Keeps track of a process's threads and descendants, and of which are busy, without tracing."""

import contextlib
import os
import time
from dataclasses import dataclass, field

from postlink.recordings.sampler import linux, waits
from postlink.recordings.sampler.linux import Schedule
from postlink.recordings.sampler.perf_events import ForkLog

#: With more new ids than this, it is quicker to list those that are in use.
_MOST_NEW_IDS = 500
#: What is left of a running mean after one look.
_MEMORY = 0.9
#: In nanoseconds of CPU time.
_WAKING_TIME = 100_000


@dataclass
class Thread:
    tid: int
    pid: int
    #: When it was last found to have run. A call in which it sleeps began no later.
    active_at: float
    schedule: Schedule = field(default_factory=Schedule)
    is_runnable: bool = False
    #: A leader stays so until its other threads end.
    is_zombie: bool = False
    #: Between the last two looks: its turns on a CPU, and the seconds that it queued.
    turns: int = 0
    queued: float = 0
    #: Whether it had run before the last look, and was runnable at that one and at this.
    is_steady: bool = False
    #: Running means of the time that it runs, and of the time that it could.
    ran: float = 1
    could_run: float = 1
    #: What `is_fragile` found, and the `schedule` at that time.
    _fragile: tuple[bool, tuple[int, ...]] = False, ()

    def call_began(self) -> float:
        """The latest time at which the call that it has just been woken from can have begun."""
        now, before = linux.schedule(self.tid), self.schedule
        has_only_woken = now.turns <= before.turns + 1 and now.ran < before.ran + _WAKING_TIME
        return self.active_at if has_only_woken and not self.is_runnable else time.monotonic()

    def is_fragile(self) -> bool:
        """Whether it would notice being woken: it sleeps in such a call, or may soon."""
        if self.is_runnable or self._fragile[1] != self.schedule:
            call = None if self.is_runnable else linux.sleeping_call(self.tid)
            is_fragile = call is None or not waits.is_harmless_to_wake(call, False)
            self._fragile = is_fragile, self.schedule
        return self._fragile[0]


class Family:
    """A process, and those that it starts from now on."""

    def __init__(self, pid: int) -> None:
        self.threads: dict[int, Thread] = {}
        self._pids = {pid}
        self._last_id = linux.last_task_id()
        #: An id is given out a little before its thread appears.
        self._unborn: list[int] = []
        self._forks = ForkLog(pid)
        #: Threads that were seen to start a process.
        self.parents: set[int] = set()
        self._add_process(pid)

    def close(self) -> None:
        self._forks.close()

    def processes(self) -> set[int]:
        return {thread.pid for thread in self.threads.values()}

    def look(self) -> list[Thread]:
        """Catch up, and return the threads that run or have run since the last look."""
        self._find_new()
        busy = []
        for thread in list(self.threads.values()):
            try:
                if self._has_run(thread):
                    busy.append(thread)
            except ProcessLookupError:
                del self.threads[thread.tid]
        return busy

    def _has_run(self, thread: Thread) -> bool:
        before, now = thread.schedule, linux.schedule(thread.tid)
        thread.schedule, thread.turns = now, now.turns - before.turns
        thread.queued = max(now.queued - before.queued, 0) / 1e9
        # The figures of a thread that stays on its CPU change only at the scheduler's ticks.
        if now == before and before.turns and not (thread.is_runnable or thread.is_zombie):
            return False
        state = linux.state(thread.tid)
        # A thread that calls exec takes over the leader's id, so a dead leader may come back.
        if state in b"ZX" and (thread.tid != thread.pid or linux.has_ended(thread.pid)):
            raise ProcessLookupError
        # Only now, or the call that it is in could have begun later. It may be stopped in that.
        thread.active_at = time.monotonic()
        thread.is_zombie = state == b"Z"
        thread.is_steady = thread.is_runnable and state == b"R" and before.ran > 0
        thread.is_runnable = state == b"R"
        ran = max(now.ran - before.ran, 0)
        thread.ran = _MEMORY * thread.ran + ran
        thread.could_run = _MEMORY * thread.could_run + ran + thread.queued * 1e9
        return state in b"RSD"

    def _find_new(self) -> None:
        # The log also has those whose parent has already gone, as a daemon's has.
        for pid, parent in self._forks.read():
            self.parents.add(parent)
            self._add_process(pid)
        unborn, self._unborn = self._unborn, []
        for tid in unborn:
            self._consider(tid)
        first, self._last_id = self._last_id + 1, linux.last_task_id()
        if first == self._last_id + 1:
            return
        if not 0 <= self._last_id - first < _MOST_NEW_IDS:
            for pid in self.processes():
                self._add_process(pid)
            listed = (int(name) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
            wraps = self._last_id < first
            ids = [n for n in listed if (n >= first) + (n <= self._last_id) > (not wraps)]
        else:
            ids = list(range(first, self._last_id + 1))
        self._pids = self.processes()
        self._unborn = [tid for tid in ids if not self._consider(tid)]
        self.parents.intersection_update(self.threads)

    def _consider(self, tid: int) -> bool:
        """False if there is no such thread."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            status = linux.status(tid)
            if status.pid in self._pids or status.parent in self._pids:
                if status.pid == tid:
                    self.parents.add(status.parent)
                self._pids.add(status.pid)
                self.threads.setdefault(tid, Thread(tid, status.pid, time.monotonic()))
            return True
        return False

    def _add_process(self, pid: int) -> None:
        for tid in linux.tids(pid):
            self.threads.setdefault(tid, Thread(tid, pid, time.monotonic()))
