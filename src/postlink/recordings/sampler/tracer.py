"""Follows every thread of the program, and passes on all that is not meant for the recorder."""

import contextlib
import errno
import os
import signal
import time

from postlink.arch.x86_64.emulator.state import SLOT
from postlink.recordings.sampler import linux
from postlink.recordings.sampler.bursts import Sampler, Thread, Waiting
from postlink.recordings.sampler.linux import Request
from postlink.recordings.sampler.processes import Process
from postlink.recordings.sampler.timers import Timers

_IGNORED_BY_DEFAULT = frozenset({signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH})
_TICK = signal.SIGSTOP, linux.POLL_IN
_BREAKPOINT = signal.SIGTRAP, linux.TRAP_DEBUG_REGISTER
_RELEASE_SECONDS = 5
#: Another thread of this process may take the SIGCHLD that should wake us.
_LONGEST_NAP = 0.002


class Tracer:
    """ptrace answers to one thread only. Another may call `send_unless_seen`."""

    def __init__(self, sampler: Sampler, timers: Timers) -> None:
        #: Of the process that the command began as, while it lives.
        self.pid = 0
        #: Whether job control has stopped that process.
        self.is_suspended = False
        #: What made the recording fail. The program is then left to finish in peace.
        self.failure: Exception | None = None
        self._sampler = sampler
        self._timers = timers
        self._threads: dict[int, Thread] = {}
        self._processes: dict[int, Process] = {}
        self._seen: dict[int, float] = {}
        self._is_sampling = False

    def run(self, pid: int) -> int:
        """Trace until the process ends, and return its wait status."""
        self.pid = pid
        while True:
            found = self._poll_until_event() if self._timers.polled else None
            tid, status = found or os.waitpid(-1, linux.WAIT_FOR_OWN)
            self._handle(tid, status)
            if tid == pid and not os.WIFSTOPPED(status):
                self.pid = 0
                self._release()
                return status

    def send_unless_seen(self, number: int, since: float) -> None:
        """Send the program a signal, unless it has had that one since the given time."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            pid = self.pid
            is_on_its_way = not pid or number in linux.status(pid).pending
            if not is_on_its_way and self._seen.get(number, 0) < since:
                os.kill(pid, number)

    def _poll_until_event(self) -> tuple[int, int] | None:
        """Run the plain timer while waiting. None if no thread needs it any longer."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        try:
            while self._timers.polled:
                if self._timers.seconds_to_poll() <= 0:
                    for tid in self._timers.poll():
                        self._interrupt(self._threads[tid])
                if (found := os.waitpid(-1, linux.WAIT_FOR_OWN | os.WNOHANG))[0]:
                    return found
                nap = min(max(self._timers.seconds_to_poll(), 0), _LONGEST_NAP)
                linux.wait_for_signal([signal.SIGCHLD], nap)
            return None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _interrupt(self, thread: Thread) -> None:
        if thread.waiting is not Waiting.RETURN:
            with contextlib.suppress(ProcessLookupError):
                linux.ptrace(Request.INTERRUPT, thread.tid)
                thread.is_due = True

    def _handle(self, tid: int, status: int) -> None:
        try:
            if os.WIFSTOPPED(status):
                self._on_stop(tid, os.WSTOPSIG(status), status >> 16)
            else:
                self._forget(tid)
        except Exception as error:
            self._fail(error)
            with contextlib.suppress(ProcessLookupError):
                linux.ptrace(Request.CONTINUE, tid)
        # Only now, so that the program does not wait for the writing.
        if (thread := self._threads.get(tid)) and thread.waiting is Waiting.TIMER:
            self._finish(thread)

    def _finish(self, thread: Thread) -> None:
        try:
            self._sampler.finish(thread)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        # A thread may be killed at any moment, even while stopped. The next wait will say so.
        if not isinstance(error, ProcessLookupError):
            self.failure = self.failure or error
            self._stop_sampling()

    def _on_stop(self, tid: int, number: int, event: int) -> None:
        if event == linux.EVENT_EXEC:
            # Whichever thread called exec now has the process's id.
            self._forget(linux.event_message(tid))
            self._forget(tid)
            self._is_sampling = self.failure is None and self.pid != 0
        thread = self._threads.get(tid) or self._adopt(tid)
        waiting, is_due, thread.is_due = thread.waiting, thread.is_due, False
        self._sampler.disarm(thread)

        if event == linux.EVENT_STOP:
            self._on_pause(thread, number, is_due)
        elif event:
            linux.ptrace(Request.CONTINUE, tid)
        elif number == linux.SYSTEM_CALL_STOP:
            if waiting is Waiting.SYSTEM_CALL and not is_due:
                thread.waiting = Waiting.RETURN
                linux.ptrace(Request.UNTIL_SYSTEM_CALL, tid)
            else:
                self._resume(thread, go_on=waiting is Waiting.RETURN)
        elif (number, linux.signal_code(tid)) == _TICK:
            self._on_tick(thread)
        elif (number, linux.signal_code(tid)) == _BREAKPOINT:
            self._resume(thread, go_on=waiting is Waiting.BREAKPOINT)
        else:
            self._on_signal(thread, number)

    def _on_pause(self, thread: Thread, number: int, is_due: bool) -> None:
        """Job control has stopped or continued the process, or the thread is new or interrupted."""
        is_group_stop = number != signal.SIGTRAP
        if thread.process.pid == self.pid:
            self.is_suspended = is_group_stop
        if is_group_stop:
            linux.ptrace(Request.LISTEN, thread.tid)
            return
        if signal.SIGCONT in linux.status(thread.tid).pending:
            self._timers.hold(thread.tid)
        if self._was_interrupted(thread.tid):
            linux.restart_system_call(thread.tid)
        # Time in the kernel does not count.
        if is_due and self._sampler.reader.values[SLOT["orig_rax"]] < 0:
            self._on_tick(thread)
        else:
            linux.ptrace(Request.CONTINUE, thread.tid)

    def _on_tick(self, thread: Thread) -> None:
        self._finish(thread)
        if self._is_sampling:
            self._sampler.begin(thread)
            self._timers.restart(thread.tid)
            thread.slowing = self._timers.slowing
        self._resume(thread, go_on=True)

    def _resume(self, thread: Thread, go_on: bool) -> None:
        if go_on and self._is_sampling:
            self._sampler.advance(thread)
        until_call = thread.waiting is Waiting.SYSTEM_CALL
        linux.ptrace(Request.UNTIL_SYSTEM_CALL if until_call else Request.CONTINUE, thread.tid)

    def _on_signal(self, thread: Thread, number: int) -> None:
        if thread.process.pid == self.pid:
            self._seen[number] = time.monotonic()
        # A signal that it ignores would not have woken the program, had it not been traced.
        if self._was_interrupted(thread.tid):
            status = linux.status(thread.tid)
            by_default = number in _IGNORED_BY_DEFAULT and number not in status.caught
            if number in status.ignored or by_default:
                linux.restart_system_call(thread.tid)
        linux.ptrace(Request.CONTINUE, thread.tid, 0, number)

    def _was_interrupted(self, tid: int) -> bool:
        """Whether a system call is about to fail with EINTR, as `epoll_wait` does at any stop."""
        self._sampler.reader.read_general(tid)
        values = self._sampler.reader.values
        return values[SLOT["orig_rax"]] >= 0 and values[SLOT["rax"]] == -errno.EINTR

    def _adopt(self, tid: int) -> Thread:
        pid = linux.status(tid).pid
        process = self._processes.setdefault(pid, Process(pid))
        thread = self._threads[tid] = Thread(tid, process, self._timers.slowing)
        if self._is_sampling:
            self._timers.start(tid)
        return thread

    def _forget(self, tid: int) -> None:
        self._timers.stop(tid)
        self._processes.pop(tid, None)
        if thread := self._threads.pop(tid, None):
            self._finish(thread)

    def _stop_sampling(self) -> None:
        self._is_sampling = False
        for tid in self._threads:
            self._timers.stop(tid)

    def _release(self) -> None:
        """Make the processes that outlive the command safe to leave behind.

        The kernel detaches them when this thread ends. By then none may have a breakpoint set,
        or a timer's signal still to come.
        """
        self._stop_sampling()
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self._threads and time.monotonic() < deadline:
            is_safe = all(map(self._is_safe_to_leave, self._threads.values()))
            with contextlib.suppress(ChildProcessError):
                while (found := os.waitpid(-1, linux.WAIT_FOR_OWN | os.WNOHANG))[0]:
                    self._handle(*found)
                    if time.monotonic() > deadline:
                        break
            if is_safe:
                break
            time.sleep(0.001)
        for thread in self._threads.values():
            self._finish(thread)

    def _is_safe_to_leave(self, thread: Thread) -> bool:
        try:
            if thread.waiting is Waiting.BREAKPOINT:
                self._interrupt(thread)
                return False
            status = linux.status(thread.tid)
        except ProcessLookupError:
            return True
        is_due = signal.SIGSTOP in status.pending or signal.SIGTRAP in status.pending
        return status.state == b"Z" or not is_due
