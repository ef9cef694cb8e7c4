"""Attaches to a thread for a moment, and lets go of it as it was.

Being traced changes a thread (see `waits`), so none stays attached for longer than it must.
ptrace lets go only of a stopped thread. One that sleeps in a call which is better not woken is
*shed* instead: the thread of ours that traces it ends, and the kernel detaches it where it lies.
"""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from enum import Enum

from postlink.recordings.sampler import linux, waits
from postlink.recordings.sampler.family import Thread
from postlink.recordings.sampler.linux import Ptrace, Syscall
from postlink.recordings.sampler.perf_events import CpuClock
from postlink.recordings.sampler.waits import Repeat, Resume

_TICK = signal.SIGSTOP, linux.POLL_IN
#: A traced thread gains no privilege by exec, and cannot be traced by its own program.
_NOT_WHILE_TRACED = frozenset({Syscall.EXECVE, Syscall.EXECVEAT, Syscall.PTRACE})
#: Another thread of this process may take the SIGCHLD that should wake us.
_LONGEST_NAP = 0.002
#: How long a thread that could run is given to do so and stop, which is safer than to shed it.
_PATIENCE = 0.05
_CLOSING_SECONDS = 2


class Goal(Enum):
    """The stop at which a tracee is to be held."""

    NONE = 0
    USER_MODE = 1
    CALL_ENTRY = 2
    CALL_EXIT = 3


@dataclass
class Tracee:
    thread: Thread
    #: When it was last needed.
    since: float
    #: Whether it is attached only for as long as another thread of its process is.
    is_guard: bool = False
    goal: Goal = Goal.NONE
    #: Running, if it is set.
    clock: CpuClock | None = None
    is_held: bool = False
    #: Whether it will stop as soon as it runs.
    is_due: bool = False
    may_be_shed: bool = False
    mending: Repeat | Resume | None = None
    is_in_call: bool = False
    is_given_up: bool = False


class Tracer:
    """ptrace answers to one thread only, until that ends. Then call `forget_all`."""

    def __init__(self, registers: linux.RegisterReader) -> None:
        self.tracees: dict[int, Tracee] = {}
        self._registers = registers
        # Should this process be killed with a clock's SIGSTOP on its way, these follow that with
        # SIGCONT. The clocks' files close between the two, in whichever order the kernel goes.
        self._switches = [linux.DeadMansSwitch(highest) for highest in (False, True)]

    def new_clock(self, tid: int, seconds: float) -> CpuClock:
        return CpuClock(tid, seconds, self._switches[0].last_number)

    def close(self) -> None:
        for switch in self._switches:
            switch.close()

    @property
    def must_shed(self) -> bool:
        return bool(self.tracees) and all(t.may_be_shed for t in self.tracees.values())

    def forget_all(self) -> None:
        self.tracees.clear()

    def attach(self, thread: Thread, is_guard: bool = False) -> Tracee:
        if thread.tid not in self.tracees:
            linux.seize(thread.tid)
            self.tracees[thread.tid] = Tracee(thread, time.monotonic())
        tracee = self.tracees[thread.tid]
        tracee.is_guard, tracee.since, tracee.may_be_shed = is_guard, time.monotonic(), False
        return tracee

    def stop(self, tracee: Tracee, clock: CpuClock | None, seconds: float, patient: bool) -> bool:
        """Hold it in user mode, at the clock's next tick or else at once. False if that fails.

        If `patient`, the wait goes on past `seconds` while the thread is runnable.
        """
        tracee.goal, tracee.clock, tracee.may_be_shed = Goal.USER_MODE, clock, False
        if clock:
            self._aim_switches(tracee.thread.pid)
            clock.set_running(True)
        else:
            self._interrupt(tracee)
        return (self._wait_while_runnable if patient else self._wait_for)(tracee, seconds)

    def pass_call(self, tracee: Tracee, seconds: float) -> bool:
        """Let it run until its next system call returns. False if it sleeps for longer there."""
        tracee.goal, tracee.is_held, tracee.since = Goal.CALL_ENTRY, False, time.monotonic()
        self._forestall_theft(tracee)
        linux.ptrace(Ptrace.UNTIL_SYSTEM_CALL, tracee.thread.tid)
        return self._wait_while_runnable(tracee, seconds)

    def release_all(self) -> None:
        """Let go of each tracee now, or see to it that `serve` will."""
        for tracee in sorted(self.tracees.values(), key=lambda tracee: tracee.is_guard):
            with contextlib.suppress(ProcessLookupError):
                tracee.goal = Goal.NONE
                if tracee.is_held:
                    tracee.is_held = False
                    self._forestall_theft(tracee)
                    self._detach(tracee, 0)
                elif not (tracee.mending or tracee.is_due or tracee.may_be_shed):
                    self._choose_parting(tracee)
        if not any(t.clock or t.is_due for t in self.tracees.values()):
            self._aim_switches(0)

    def serve(self, until: float) -> None:
        """Pass the time, and deal with the tracees that are left. Returns early to shed them."""
        while self.tracees:
            self._handle_stops()
            self.release_all()
            if self.must_shed or time.monotonic() >= until:
                return
            if self.tracees:
                self._nap(until)
        time.sleep(max(until - time.monotonic(), 0))

    def finish(self) -> None:
        """Leave only tracees that may be shed. A transfer that takes too long ends short."""
        self._serve_until_parted()
        for tracee in self.tracees.values():
            if isinstance(tracee.mending, Resume):
                tracee.is_given_up = True
                self._interrupt(tracee)
        self._serve_until_parted()

    def _serve_until_parted(self) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        self.serve(0)
        while self.tracees and not self.must_shed and time.monotonic() < deadline:
            self.serve(time.monotonic() + _LONGEST_NAP)

    def _choose_parting(self, tracee: Tracee) -> None:
        """An ignored signal could come just as it is shed, so that is the last resort."""
        if self._is_on_guard(tracee):
            return
        tid = tracee.thread.tid
        is_recent = time.monotonic() < tracee.since + _PATIENCE
        if not tracee.is_guard:
            call = linux.sleeping_call(tid)
            if call is not None and waits.can_be_woken(call):
                self._interrupt(tracee)
                return
            if is_recent:
                return
        self._stop_clock(tracee)
        # In this order, since it takes a signal and then stops.
        status = linux.status(tid)
        if signal.SIGSTOP in status.own or linux.state(tid) == b"t":
            tracee.is_due = True
        elif not (status.deliverable and is_recent):
            tracee.may_be_shed = True

    def _is_on_guard(self, tracee: Tracee) -> bool:
        return tracee.is_guard and any(
            other.thread.pid == tracee.thread.pid and not (other.is_guard or other.may_be_shed)
            for other in self.tracees.values()
        )

    def _wait_while_runnable(self, tracee: Tracee, seconds: float) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while not self._wait_for(tracee, seconds):
            if tracee.goal is Goal.NONE or time.monotonic() > deadline:
                return False
            if linux.state(tracee.thread.tid) not in b"Rt":
                return False
            seconds = min(2 * seconds, _LONGEST_NAP)
        return True

    def _wait_for(self, tracee: Tracee, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            self._handle_stops()
            if tracee.is_held or tracee.goal is Goal.NONE or time.monotonic() >= deadline:
                return tracee.is_held
            self._nap(deadline)

    def _nap(self, until: float) -> None:
        now = time.monotonic()
        for tracee in self.tracees.values():
            if isinstance(tracee.mending, Repeat) and tracee.is_in_call and not tracee.is_due:
                until = min(until, tracee.mending.deadline)
                if tracee.mending.deadline <= now:
                    self._interrupt(tracee)
        linux.wait_for_signal([signal.SIGCHLD], min(max(until - now, 0), _LONGEST_NAP))

    def _handle_stops(self) -> None:
        for tid, tracee in list(self.tracees.items()):
            try:
                if not tracee.is_held and (code := linux.take_stop(tid)):
                    self._on_stop(tracee, code & 0xFF, code >> 8)
            except ProcessLookupError:
                pass  # A thread may be killed even while it is stopped. The next wait will say so.
            except ChildProcessError:
                self._on_end(tracee)

    def _on_end(self, tracee: Tracee) -> None:
        thread = tracee.thread
        self._stop_clock(tracee)
        tracee.goal = Goal.NONE
        del self.tracees[thread.tid]
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            status = linux.status(thread.pid)
            if thread.tid != thread.pid and status.is_traced_by_us:
                # If it has called exec, it lives on under the leader's id.
                leader = Thread(thread.pid, thread.pid, time.monotonic())
                self._interrupt(self.tracees.setdefault(thread.pid, Tracee(leader, tracee.since)))
            # That hands it to its parent. If we are the parent, the status is not ours to take.
            is_not_our_child = thread.tid != thread.pid or status.parent != os.getpid()
            if is_not_our_child and not os.waitpid(thread.tid, linux.WAIT_FOR_OWN | os.WNOHANG)[0]:
                # A leader cannot be reaped before its threads. Forgotten, it would stay ours,
                # and its parent would wait for ever.
                self.tracees[thread.tid] = Tracee(thread, tracee.since, may_be_shed=True)

    def _on_stop(self, tracee: Tracee, number: int, event: int) -> None:
        tid = tracee.thread.tid
        has_clock, was_due = tracee.clock is not None, tracee.is_due
        self._stop_clock(tracee)
        tracee.is_due = tracee.may_be_shed = False
        self._registers.read_general(tid)
        if number == linux.SYSTEM_CALL_STOP:
            self._on_call(tracee, was_due)
            return
        tracee.is_in_call = False
        is_tick = not event and (number, linux.signal_code(tid)) == _TICK
        is_ours = is_tick or (event == linux.EVENT_STOP and number == signal.SIGTRAP)
        is_wanted = is_tick or (is_ours and not has_clock)
        if is_wanted and tracee.goal is Goal.USER_MODE and self._registers["orig_rax"] < 0:
            tracee.is_held = True
            return
        tracee.goal = Goal.NONE
        if is_ours or (not event and linux.status(tid).ignores(number)):
            self._mend(tracee)
        else:
            if isinstance(tracee.mending, Resume):
                tracee.mending.restore(tid, 0)
            tracee.mending = None
        self._part(tracee, 0 if is_ours or event else number, bool(event) and not is_ours)

    def _on_call(self, tracee: Tracee, was_due: bool) -> None:
        tid, registers, mending = tracee.thread.tid, self._registers, tracee.mending
        tracee.is_in_call = not tracee.is_in_call
        if tracee.is_in_call:
            if registers["orig_rax"] in _NOT_WHILE_TRACED:
                self._detach(tracee, 0)
                return
            if tracee.goal is Goal.CALL_ENTRY:
                tracee.goal = Goal.CALL_EXIT
            linux.ptrace(Ptrace.UNTIL_SYSTEM_CALL, tid)
            return
        if isinstance(mending, Resume):
            may_go_on = registers["rax"] > 0 or waits.was_woken(registers)
            mending.restore(tid, registers["rax"])
            tracee.mending = None
            if may_go_on:  # If a handler is to run, the stop for its signal undoes this.
                registers.read_general(tid)
                self._mend(tracee)
        elif mending and waits.was_woken(registers):
            if mending.deadline <= time.monotonic():
                linux.set_registers(tid, {"rax": mending.result})
                tracee.mending = None
            else:
                self._mend(tracee)
        else:
            tracee.mending = None
            if not mending and (was_due or len(self.tracees) > 1 or waits.was_woken(registers)):
                self._mend(tracee)
        # The next stop will tell whether a signal that is on its way has cut the call short.
        if tracee.goal is Goal.CALL_EXIT and not linux.status(tid).deliverable:
            tracee.is_held = not (tracee.mending or waits.was_woken(registers))
        if not tracee.is_held:
            tracee.goal = Goal.NONE
            self._part(tracee, 0)

    def _mend(self, tracee: Tracee) -> None:
        if isinstance(tracee.mending, Resume) or tracee.is_given_up:
            return
        began = tracee.thread.call_began()
        mending = waits.mend(tracee.thread.tid, self._registers, began)
        # Even a call that has just begun keeps its deadline, or each try could start it anew.
        tracee.mending = tracee.mending or mending

    def _part(self, tracee: Tracee, number: int, is_group_stop: bool = False) -> None:
        """Let a stopped tracee go on, with a signal or 0. It is detached unless more is to come."""
        tid = tracee.thread.tid
        self._forestall_theft(tracee)
        if tracee.mending:
            linux.ptrace(Ptrace.UNTIL_SYSTEM_CALL, tid, 0, number)
        elif not is_group_stop and self._is_on_guard(tracee):
            is_waiting = self._registers["orig_rax"] >= 0 and waits.was_woken(self._registers)
            linux.ptrace(
                Ptrace.UNTIL_SYSTEM_CALL if is_waiting else Ptrace.CONTINUE, tid, 0, number
            )
        elif not is_group_stop and linux.status(tid).deliverable:
            linux.ptrace(Ptrace.CONTINUE, tid, 0, number)
            self._interrupt(tracee)  # Another thread may take the signal first.
        else:
            self._detach(tracee, number)

    def _forestall_theft(self, tracee: Tracee) -> None:
        """As it goes on, it may take a signal that has woken another thread. That one would then
        leave its call with no stop at which to mend it."""
        pid = tracee.thread.pid
        others = [t for t in self.tracees.values() if t.thread.pid == pid and t is not tracee]
        if others and linux.status(tracee.thread.tid).signals("ShdPnd"):
            for other in others:
                with contextlib.suppress(ProcessLookupError):
                    if linux.state(other.thread.tid) == b"R":
                        self._interrupt(other)

    def _detach(self, tracee: Tracee, number: int) -> None:
        tracee.goal = Goal.NONE
        linux.ptrace(Ptrace.DETACH, tracee.thread.tid, 0, number)
        del self.tracees[tracee.thread.tid]

    def _interrupt(self, tracee: Tracee) -> None:
        with contextlib.suppress(ProcessLookupError):
            tracee.is_due, tracee.may_be_shed = True, False
            linux.ptrace(Ptrace.INTERRUPT, tracee.thread.tid)

    def _stop_clock(self, tracee: Tracee) -> None:
        clock, tracee.clock = tracee.clock, None
        if clock:
            clock.set_running(False)

    def _aim_switches(self, pid: int) -> None:
        for switch in self._switches:
            switch.aim(pid)
