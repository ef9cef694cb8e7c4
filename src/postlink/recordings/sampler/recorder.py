"""The loop that takes bursts: pick a thread, attach, stop it, run it ahead, let go.

A try opens a short *window* at a random moment, and succeeds if the thread's clock ticks in it. So
every moment of user-mode CPU time has the same chance, however brief its process is.
"""

import contextlib
import gc
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator

from postlink.recordings.sampler import linux, waits
from postlink.recordings.sampler.bursts import Burst, Sampler
from postlink.recordings.sampler.family import Family, Thread
from postlink.recordings.sampler.pacing import Pacer
from postlink.recordings.sampler.perf_events import CpuClock
from postlink.recordings.sampler.permission import check_access, explain_refusal
from postlink.recordings.sampler.tracer import Tracee, Tracer

_TICK_SECONDS = 150e-6
_WINDOW_SECONDS = 190e-6
#: How long a burst waits for a system call that sleeps, or for a thread to heed an interrupt.
_CALL_SECONDS = 500e-6
#: Each is an open file.
_MOST_CLOCKS = 200
#: The chance that a thread which sleeps just now is picked, beside one that runs.
_ASLEEP = 0.25
#: A thread whose sleeps are shorter than this can be woken from one at no loss.
_BRIEF_SLEEP = 0.005
_LONGEST_NAP = 0.02
#: A try that comes later than this stands for no more time, or one burst could swamp the rest.
_MOST_LATE = 0.01


class Recorder:
    def __init__(self, family: Family, sampler: Sampler, pacer: Pacer) -> None:
        #: Set this to end the recording.
        self.is_over = threading.Event()
        #: Why a thread had to do without a perf event, if one did.
        self.no_clock: OSError | None = None
        #: The processes that could not be attached to, and why.
        self.refused: dict[int, str] = {}
        self._family, self._sampler, self._pacer = family, sampler, pacer
        self._tracer = Tracer(sampler.registers)
        self._clocks: dict[int, tuple[Thread | None, CpuClock]] = {}
        self._has_had_clock = self._has_missed = False
        self._is_leaving = threading.Event()
        self._failure: Exception | None = None
        self._chance = random.Random()
        self._next_try = self._last_try = self._last_look = 0.0
        self._cpu_seconds = self._stalled = 0.0

    def run(self, start: float, has_ended: Callable[[], bool]) -> None:
        """Record from the time `start` on."""
        self._next_try = self._last_try = start
        self._cpu_seconds = time.process_time()
        while not self.is_over.is_set():
            self._is_leaving.clear()
            thread = threading.Thread(target=self._trace, args=[has_ended])
            thread.start()
            # Its end sheds the tracees that are left. To wake us then would delay that.
            self._is_leaving.wait()
            while thread.native_id in linux.tids(os.getpid()):
                time.sleep(_CALL_SECONDS)
            self._tracer.forget_all()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        for _, clock in self._clocks.values():
            clock.close()
        self._tracer.close()
        self._sampler.close()

    def _trace(self, has_ended: Callable[[], bool]) -> None:
        linux.ask_for_prompt_turns()
        try:
            while not self._may_leave():
                if self.is_over.is_set() or has_ended():
                    self.is_over.set()
                    break
                if time.monotonic() >= self._next_try:
                    self._try()
                elif time.monotonic() > self._last_look + 10 * _LONGEST_NAP:
                    self._look()  # A fork log must not overflow during a long delay.
                self._tracer.serve(min(self._next_try, time.monotonic() + _LONGEST_NAP))
        except Exception as error:
            self._failure = error
            self.is_over.set()
        self._is_leaving.set()
        if self.is_over.is_set():
            self._tracer.finish()

    def _may_leave(self) -> bool:
        if self._tracer.must_shed:
            self._is_leaving.set()
            self._tracer.serve(0)  # A last look, since that may have cost us the CPU.
        return self._tracer.must_shed

    def _look(self) -> list[Thread]:
        self._last_look = time.monotonic()
        return self._family.look()

    def _try(self) -> None:
        interval = time.monotonic() - self._last_look
        busy = self._look()
        cpu_seconds, self._cpu_seconds = self._cpu_seconds, time.process_time()
        cpu_seconds = self._cpu_seconds - cpu_seconds
        queued = sum(thread.queued for thread in busy)
        displaced = min(queued, max(cpu_seconds - self._stalled, 0))
        self._pacer.note_round(cpu_seconds, displaced, self._has_missed)
        self._stalled, self._has_missed = 0, False
        chances = [1 if thread.is_runnable else _ASLEEP for thread in busy]
        if busy:
            (number,) = self._chance.choices(range(len(busy)), chances)
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                if self._may_attach(busy[number], interval):
                    self._sample(busy[number], sum(chances) / chances[number])
        self._last_try = max(self._last_try, self._last_look)
        self._next_try = time.monotonic() + self._pacer.pause(sum(chances))
        if len(self._clocks) > len(self._family.threads):
            self._forget_the_dead()

    def _may_attach(self, thread: Thread, interval: float) -> bool:
        """One that sleeps may wake within the window, but not every sleep bears being traced."""
        if tracee := self._tracer.tracees.get(thread.tid):
            return not (tracee.mending or tracee.is_due) and thread.is_runnable
        if thread.is_runnable or (call := linux.sleeping_call(thread.tid)) is None:
            return True
        is_brief = thread.turns * _BRIEF_SLEEP > interval
        return not self.no_clock and (is_brief or waits.is_harmless_to_wake(call, True))

    def _sample(self, thread: Thread, threads_stood_for: float) -> None:
        burst = None
        with _without_collections():
            try:
                status = linux.status(thread.tid)
                clock = self._clock(thread)
                self._sampler.prepare(thread)
                if signal.SIGCONT in status.pending:  # The clock's SIGSTOP would cancel it.
                    clock = None
                if not (tracee := self._attach(thread, status)):
                    return
                seconds = min(time.monotonic(), self._next_try + _MOST_LATE) - self._last_try
                seconds += _WINDOW_SECONDS
                weight = seconds * threads_stood_for / self._pacer.period
                # On a busy machine such a thread is mostly in the queue, where it is waited for.
                weight *= thread.ran / thread.could_run if thread.is_steady else 1
                if not (stopped_at := self._stop(tracee, clock)):
                    self._has_missed = True
                    return
                held_at = time.monotonic()
                burst = self._take_burst(tracee)
                if burst and not self._pacer.limits_stalls:
                    # A brief command could be over before a first burst was written.
                    self._sampler.finish(burst, weight)
                    burst = None
            finally:
                self._tracer.release_all()
                self._last_try = time.monotonic()
        if burst:
            os.sched_yield()  # The thread may have been woken on our CPU.
            self._sampler.finish(burst, weight)
        # What it spent in the queue for a CPU is counted apart.
        queued = linux.schedule(thread.tid).queued - thread.schedule.queued
        self._stalled = max(self._last_try - stopped_at - queued / 1e9, self._last_try - held_at)
        self._pacer.note_burst(self._stalled)

    def _stop(self, tracee: Tracee, clock: CpuClock | None) -> float | None:
        """The earliest time at which the thread can have stopped for a burst, if it did."""
        thread, opened = tracee.thread, time.monotonic()
        if not clock:
            return opened if self._tracer.stop(tracee, None, _CALL_SECONDS, True) else None
        ran = -clock.seconds()
        if not self._tracer.stop(tracee, clock, _WINDOW_SECONDS, thread.is_steady):
            if thread.is_runnable and ran + clock.seconds() == 0:
                # An exec may have left the clock with a thread that is gone.
                self._clocks[thread.tid] = None, clock
            return None
        ran += clock.seconds()
        # After a tick in the kernel, the next would favour the code that follows long calls.
        return opened + ran if ran <= 2 * _TICK_SECONDS else None

    def _attach(self, thread: Thread, status: linux.Status) -> Tracee | None:
        self._guard_siblings(thread)
        try:
            return self._tracer.attach(thread)
        except PermissionError:
            # The thread of ours that has just shed it may not have ended yet.
            if thread.pid not in self.refused and not status.tracer and check_access(thread.tid):
                self.refused[thread.pid] = explain_refusal(thread.tid)
            return None

    def _guard_siblings(self, thread: Thread) -> None:
        """An ignored signal that is meant for a traced thread may wake another in its place.

        Attached, that other can be mended. Such signals go to a leader, or to a child's parent.
        """
        if thread.tid == thread.pid or thread.tid in self._family.parents:
            for other in self._family.threads.values():
                if other.pid == thread.pid and other is not thread:
                    with contextlib.suppress(OSError):
                        if other.is_fragile():
                            self._tracer.attach(other, is_guard=True)

    def _take_burst(self, tracee: Tracee) -> Burst | None:
        self._sampler.registers.read_general(tracee.thread.tid)
        burst = self._sampler.begin(tracee.thread, self._pacer.stall_limit)
        while burst and self._sampler.advance(burst):
            began = time.monotonic()
            if not self._tracer.pass_call(tracee, _CALL_SECONDS):
                burst.is_cut_off = True
                break
            burst.seconds_left -= time.monotonic() - began
            self._sampler.registers.read_general(tracee.thread.tid)
        return burst

    def _clock(self, thread: Thread) -> CpuClock | None:
        owner, clock = self._clocks.pop(thread.tid, (None, None))
        if clock and owner is not thread:
            clock.close()
            clock = None
        try:
            clock = clock or self._tracer.new_clock(thread.tid, _TICK_SECONDS)
        except ProcessLookupError:
            raise
        except OSError as error:
            self.no_clock = None if self._has_had_clock else error
            return None
        self._has_had_clock, self.no_clock = True, None
        self._clocks[thread.tid] = thread, clock
        if len(self._clocks) > _MOST_CLOCKS:
            self._close_clocks(list(self._clocks)[:1])
        return clock

    def _forget_the_dead(self) -> None:
        self._close_clocks([tid for tid in self._clocks if tid not in self._family.threads])
        self._sampler.keep_only(self._family.processes())

    def _close_clocks(self, tids: list[int]) -> None:
        for tid in tids:
            if tid not in self._tracer.tracees:
                self._clocks.pop(tid)[1].close()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A garbage collection can take longer than many bursts."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
