"""Starts the program, traced from its first instruction."""

import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from postlink.recordings.sampler import linux


class Launch:
    """A child that waits to be traced before it becomes the program.

    Raises `OSError`, with the program not run, if it cannot be traced.
    """

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], blocked: Iterable[int]
    ) -> None:
        wait, go = os.pipe()
        self._failure, report = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(go)
            _become(command, environment, blocked, wait, report)
        os.close(report)
        try:
            linux.seize(self.pid)
            os.write(go, b"!")
        except OSError:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            os.close(self._failure)
            raise
        finally:
            os.close(wait)
            os.close(go)

    def failure(self) -> OSError | None:
        """Why the program could not be run, if so. Call it once, after the child has ended."""
        with os.fdopen(self._failure, "rb") as pipe:
            code = int(pipe.read() or 0)
        return OSError(code, os.strerror(code)) if code else None


def _become(
    command: Sequence[str],
    environment: Mapping[str, str],
    blocked: Iterable[int],
    wait: int,
    report: int,
) -> NoReturn:
    try:
        if os.read(wait, 1):
            for number in signal.valid_signals():
                # Python itself ignores the first two, and the program would inherit that.
                if number in (signal.SIGPIPE, signal.SIGXFSZ) or callable(signal.getsignal(number)):
                    signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            os.execvpe(command[0], list(command), environment)
    except OSError as error:
        os.write(report, b"%d" % (error.errno or 0))
    finally:
        os._exit(127)
