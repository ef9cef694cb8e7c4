"""Passes the recorder's signals on, so that it can stand in for the program under a shell."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

from postlink.recordings.sampler import linux
from postlink.recordings.sampler.tracer import Tracer

_STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
_RELAYED = _STOPS | {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT),
}
#: A signal to a process group reaches the program too. This is how long we wait to see whether it
#: has, so that the program does not get it twice.
_GRACE_SECONDS = 0.1
_NAP_SECONDS = 0.02


class Relay:
    def __init__(self) -> None:
        #: The signals that were blocked before the relay began, as they must be in the program.
        self.blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        # Only the main thread may handle signals. Those that are ignored, as by nohup, stay so.
        is_main = threading.current_thread() is threading.main_thread()
        kept = (signal.SIG_IGN, None)
        self._numbers = {n for n in _RELAYED if is_main and signal.getsignal(n) not in kept}
        self._arrivals: dict[int, float] = {}
        self._stop: tuple[int, float] | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        # The handler is for a signal that lands on some other library's thread.
        handlers = {n: signal.signal(n, lambda n, frame: self._note(n)) for n in self._numbers}
        signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def wait(self, tracer: Tracer) -> None:
        """Sleep briefly, and deal with the signals that are due."""
        if found := linux.wait_for_signal(self._numbers, _NAP_SECONDS):
            self._note(found[0], from_terminal=found[1] == linux.SENT_BY_KERNEL)
        due = time.monotonic() - _GRACE_SECONDS
        for number, arrival in list(self._arrivals.items()):
            if arrival < due and tracer.pid:
                del self._arrivals[number]
                tracer.send_unless_seen(number, arrival - _GRACE_SECONDS)
        if self._stop and self._stop[1] < due and tracer.is_suspended:
            number, self._stop = self._stop[0], None
            self._suspend(number)

    def _note(self, number: int, from_terminal: bool = False) -> None:
        # A terminal signals the whole group, except that it tells only its leader of a hangup.
        if not from_terminal or number == signal.SIGHUP:
            self._arrivals.setdefault(number, time.monotonic())
        if number in _STOPS:
            self._stop = number, time.monotonic()
        elif number == signal.SIGCONT:
            self._stop = None

    def _suspend(self, number: int) -> None:
        """Stop after the program has. Sooner would keep it from restoring the terminal."""
        handler = signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        signal.signal(number, handler)
