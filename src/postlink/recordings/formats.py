"""Tells the kinds of recording apart, by content."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from postlink.core.errors import FileError, UnsupportedError
from postlink.core.files import file_errors
from postlink.objfile import elf_layout
from postlink.recordings import perf_layout
from postlink.recordings.events import Recording
from postlink.recordings.perf_data import PerfData
from postlink.recordings.perf_text import PerfText

_START_SIZE = 64


@contextlib.contextmanager
def open_recording(path: str) -> Iterator[Recording]:
    """The recording at `path`, where "-" is standard input."""
    name = "standard input" if path == "-" else path
    with file_errors(name), contextlib.ExitStack() as stack:
        file: BinaryIO = (
            sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        )
        start = file.read(_START_SIZE)
        if not start.startswith(perf_layout.MAGIC):
            _check_is_text(start, name)
            yield PerfText(file, name, start)
        elif file.seekable():
            yield PerfData(file, name)
        else:
            import tempfile

            copy = stack.enter_context(tempfile.TemporaryFile())
            copy.write(start)
            shutil.copyfileobj(file, copy)
            yield PerfData(copy, name)


def _check_is_text(start: bytes, name: str) -> None:
    if not start:
        raise FileError("the file is empty", name)
    if start.startswith((perf_layout.MAGIC[::-1], b"PERFFILE")):
        cause = "big-endian perf.data, and that of perf before 3.4, is read only as the text of"
        raise UnsupportedError(f"{cause} perf script --show-mmap-events", name)
    if start.startswith(elf_layout.MAGIC):
        raise FileError("this is a binary, where a recording was expected", name)
    if b"\0" in start:
        raise FileError(f"not a recording: it begins with {start[:4].hex(' ')}", name)
