"""Starts the program, with the signal settings that it would have had without the recorder."""

import contextlib
import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from postlink.recordings.sampler import linux

_IGNORED_BY_PYTHON = frozenset({signal.SIGPIPE, signal.SIGXFSZ})


class Launch:
    """A child that waits for `go` before it becomes the program."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        blocked: Iterable[int],
        ignored: Iterable[int],
    ) -> None:
        wait, go = os.pipe()
        failure, report = os.pipe()
        ignored = {*ignored, *_inherited_despite_python()}
        self.pid = os.fork()
        if self.pid == 0:
            os.close(go)
            _become(command, environment, blocked, ignored, wait, report)
        os.close(report)
        os.close(wait)
        self._go, self._failure = os.fdopen(go, "wb", buffering=0), os.fdopen(failure, "rb")

    def go(self) -> None:
        """Raises `OSError` if the program cannot be run."""
        self._go.write(b"!")
        if code := int(self._failure.read() or 0):
            raise OSError(code, os.strerror(code))

    def close(self) -> None:
        """Without a `go`, the child then ends."""
        self._go.close()
        self._failure.close()


def _inherited_despite_python() -> set[int]:
    """Python ignores two signals as it starts, and forgets how it found them. So our parent is
    asked, unless that ignores both: then it is a runtime that undoes this for its children."""
    with contextlib.suppress(OSError):
        ignored = linux.status(os.getppid()).signals("SigIgn")
        inherited = {int(number) for number in _IGNORED_BY_PYTHON if number in ignored}
        if inherited != _IGNORED_BY_PYTHON:
            return inherited
    return set()


def _become(
    command: Sequence[str],
    environment: Mapping[str, str],
    blocked: Iterable[int],
    ignored: Iterable[int],
    wait: int,
    report: int,
) -> NoReturn:
    try:
        if os.read(wait, 1):
            for number in signal.valid_signals():
                if number in _IGNORED_BY_PYTHON or callable(signal.getsignal(number)):
                    signal.signal(number, signal.SIG_DFL)
            for kept in ignored:
                signal.signal(kept, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            os.execvpe(command[0], list(command), environment)
    except OSError as error:
        os.write(report, b"%d" % (error.errno or 0))
    finally:
        os._exit(127)
