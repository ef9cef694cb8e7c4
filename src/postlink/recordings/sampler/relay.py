"""Takes the recorder's signals. Beside a command, it passes them on, so as to stand in for that."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from postlink.recordings.sampler import linux

_STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
ENDINGS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
RELAYED = _STOPS | ENDINGS | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT}
#: A recorder that stopped in the middle of a burst would keep the thread stopped too.
WHILE_ATTACHED = _STOPS | ENDINGS
_NAP_SECONDS = 0.02


class Relay:
    def __init__(self, numbers: frozenset[int]) -> None:
        #: The signals that were blocked before the relay began, as they must be in the program.
        self.blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        # Only the main thread may handle signals. Those that are ignored, as by nohup, stay so.
        is_main = threading.current_thread() is threading.main_thread()
        kept = (signal.SIG_IGN, None)
        self._numbers = {n for n in numbers if is_main and signal.getsignal(n) not in kept}
        #: With SIGCHLD ignored, we would learn neither of a stop nor of the program's status.
        self.ignored = [signal.SIGCHLD] * (is_main and signal.getsignal(signal.SIGCHLD) == kept[0])
        self._arrivals: list[int] = []
        self._stop = 0
        self._witness = self._witness_pipe = 0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        # The handler is for a signal that lands on some other library's thread.
        handlers = {
            n: signal.signal(n, lambda n, _: self._arrivals.append(n)) for n in self._numbers
        }
        handlers |= {n: signal.signal(n, signal.SIG_DFL) for n in self.ignored}
        signal.pthread_sigmask(signal.SIG_BLOCK, [*self._numbers, signal.SIGCHLD])
        try:
            yield
        finally:
            self._dismiss_witness()
            signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def take(self) -> list[int]:
        """Sleep briefly, and return the signals that came."""
        if number := linux.wait_for_signal(self._numbers, _NAP_SECONDS):
            self._arrivals.append(number)
        arrivals, self._arrivals = self._arrivals, []
        return arrivals

    def call_witness(self) -> None:
        """A signal to our process group reaches the program by itself, and must not come twice.

        The witness is a child that blocks all signals, so that those to the group stay pending.
        """
        self._dismiss_witness()
        source, self._witness_pipe = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, source, 0)]
        with contextlib.suppress(OSError):  # Without one, every signal is passed on.
            self._witness = os.posix_spawn(
                "/bin/cat", ["cat"], {}, file_actions=actions, setsigmask=signal.valid_signals()
            )
        os.close(source)

    def pass_on(self, pid: int) -> None:
        """Sleep briefly, and deal with the signals that came."""
        arrivals = self.take()
        if arrivals:
            witnessed = linux.status(self._witness).pending if self._witness else ()
            self.call_witness()
            for number in arrivals:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if number not in witnessed or os.getpgid(pid) != os.getpgrp():
                        os.kill(pid, number)
                if number in _STOPS or number == signal.SIGCONT:
                    self._stop = number * (number in _STOPS)
        if self._stop and linux.state(pid) == b"T":
            self._suspend()

    def _dismiss_witness(self) -> None:
        if self._witness_pipe:
            os.close(self._witness_pipe)
        if self._witness:
            os.kill(self._witness, signal.SIGKILL)
            os.waitpid(self._witness, 0)
        self._witness = self._witness_pipe = 0

    def _suspend(self) -> None:
        """Stop after the program has. Sooner would keep it from restoring the terminal."""
        number, self._stop = self._stop, 0
        handler = signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        signal.signal(number, handler)
