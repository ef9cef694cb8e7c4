"""A line on the terminal that says what a command is doing, once it has taken a while.

A thread draws it, so that it also shows for work that reports nothing. The cursor is left at the
line's start.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from postlink.core.progress import Activity, Listener, listener

_FIRST_SECONDS, _EVERY_SECONDS = 1.0, 0.2
_ERASE = "\x1b[K"


class StatusLine:
    #: Held while the terminal is written to.
    _lock = threading.RLock()
    _is_drawn = False

    def __init__(self) -> None:
        self._steps: list[Activity] = []
        self._began, self._is_over = time.monotonic(), False

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        token = listener.set(Listener(self._steps, self._end))
        # A process should fork while it has only one thread.
        os.register_at_fork(before=self._pause, after_in_parent=self._resume)
        self._resume()
        try:
            yield
        finally:
            self._end()
            listener.reset(token)

    @classmethod
    @contextlib.contextmanager
    def erased(cls) -> Iterator[None]:
        """For a block that writes whole lines."""
        with cls._lock:
            if cls._is_drawn:
                cls._draw("")
            yield

    def _resume(self) -> None:
        if not self._is_over:
            self._paused = threading.Event()
            self._thread = threading.Thread(target=self._keep_drawing, daemon=True)
            self._thread.start()

    def _pause(self) -> None:
        self._paused.set()
        self._thread.join()
        with self.erased():
            pass

    def _end(self) -> None:
        self._is_over = True
        self._pause()

    def _keep_drawing(self) -> None:
        while not self._paused.wait(_EVERY_SECONDS):
            seconds = time.monotonic() - self._began
            if seconds >= _FIRST_SECONDS and _is_in_foreground():
                current = [Activity("Working", 0), *self._steps][-1]
                share = f", {current.done / current.total:.0%}" if current.total > 1 else ""
                self._draw(f"{current.label}{share} ({int(seconds)} s)")

    @classmethod
    def _draw(cls, text: str) -> None:
        with cls._lock, contextlib.suppress(OSError):  # The terminal may be gone.
            # A line that wraps could not be erased.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or len(text) + 1
            os.write(sys.stderr.fileno(), f"{text[: width - 1]}{_ERASE}\r".encode())
            cls._is_drawn = bool(text)


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:  # It is not this session's terminal, so no shell is prompting on it for us.
        return True
