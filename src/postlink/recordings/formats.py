"""Tells the kinds of recording apart, by content."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from postlink.core.errors import FileError, UnsupportedError
from postlink.core.files import file_errors
from postlink.objfile import elf_layout
from postlink.objfile.debug_files import is_file
from postlink.recordings import perf_layout
from postlink.recordings.events import Recording
from postlink.recordings.perf_data import PerfData
from postlink.recordings.perf_text import PerfText
from postlink.recordings.streams import open_stream
from postlink.recordings.target import Target


@contextlib.contextmanager
def open_recording(path: str, target: Target | None = None) -> Iterator[Recording]:
    """The recording at `path`, where "-" is standard input.

    Addresses that come with a build id are kept only if they are in `target`.
    """
    name = "standard input" if path == "-" else path
    with file_errors(name), open_stream(path, name) as (start, file):
        if not start.startswith(perf_layout.MAGIC):
            _check_is_text(start, name)
            yield PerfText(file, name, start, target)
        elif file.seekable():
            yield PerfData(file, name)
        else:
            import shutil
            import tempfile

            with file_errors(name, "copy it to a temporary file"), tempfile.TemporaryFile() as copy:
                copy.write(start)
                shutil.copyfileobj(file, copy)
                yield PerfData(copy, name)


def names_recordings(argument: str) -> bool:
    """For a command whose first argument may be a binary instead. A pipe is never read here."""
    if not is_file(argument):
        return argument == "-" or Path(argument).exists() or bool(re.match(r"@|\d+,", argument))
    with file_errors(argument), open_stream(argument, argument) as (start, _):
        return start.startswith(perf_layout.MAGIC) or (bool(start) and b"\0" not in start)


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
