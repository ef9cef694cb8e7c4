"""Reading and writing files, with every failure turned into one clear error."""

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO, TypeAlias

from postlink.core import progress
from postlink.core._mapped import Mapped, fault_count
from postlink.core.errors import FileError, UsageError

PathLike: TypeAlias = str | os.PathLike[str]

_inputs: ContextVar[set[PathLike] | None] = ContextVar("inputs", default=None)

CHANGED_WHILE_READ = "the file was cut or rewritten while it was read; run again once it is whole"


class _Watch(NamedTuple):
    faults_before: int
    #: By absolute path, each mapped file's name, and its status when it was mapped.
    files: dict[Path, tuple[str, os.stat_result]]


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextlib.contextmanager
def watching_mapped_files() -> Iterator[None]:
    """If a file that this block maps changes, the block fails, and no output file appears.

    It handles SIGBUS, so it is for postlink's own processes, and not for a caller's.
    """
    token = _watch.set(_Watch(fault_count(), {}))
    try:
        yield
    finally:
        try:
            _check_mapped_files()  # Any other failure may only be a consequence.
        finally:
            _watch.reset(token)


def has_lost_mapped_pages() -> bool:
    """Whether zeros have been read in place of a watched file."""
    watch = _watch.get()
    return watch is not None and fault_count() > watch.faults_before


def _check_mapped_files() -> None:
    watch = _watch.get()
    for path, (name, then) in watch.files.items() if watch else ():
        with contextlib.suppress(OSError):  # A file that is deleted or replaced stays mapped.
            now = path.stat()
            is_same = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
            if os.path.samestat(now, then) and not is_same:
                raise FileError(CHANGED_WHILE_READ, name)
    if has_lost_mapped_pages():
        raise FileError("an input was cut, or its storage failed, while it was read")


@contextlib.contextmanager
def protecting_inputs() -> Iterator[None]:
    """In this block no output may replace a file that was read, such as one that a list names."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: Iterable[PathLike]) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.update(paths)


@contextlib.contextmanager
def file_errors(path: PathLike, action: str = "read") -> Iterator[None]:
    """Report the operating system's refusal as a `FileError` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
        raise FileError(f"cannot {action}: {reason}", os.fspath(path)) from error


def map_file(path: PathLike, may_change: bool = False) -> memoryview:
    """A file's bytes, read only as they are touched. "-" is standard input.

    The mapping lasts as long as any view of it. With `may_change`, a later change is no error.
    """
    with file_errors(path):
        if os.fspath(path) == "-":
            return memoryview(sys.stdin.buffer.read())
        note_inputs([path])
        with Path(path).open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISFIFO(status.st_mode):
                return memoryview(file.read())
            if status.st_size == 0:
                return memoryview(b"")
            watch = _watch.get()
            if watch and not may_change:
                watch.files.setdefault(Path(path).absolute(), (os.fspath(path), status))
            mapped = Mapped(file.fileno(), status.st_size, watch is not None)
            return memoryview(mapped)  # type: ignore[arg-type]


def check_readable(path: PathLike) -> None:
    """It is not opened, since that would use up a pipe."""
    with file_errors(path):
        Path(path).stat()
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def check_writable(path: PathLike) -> None:
    """Fail now as `output_file` would later."""
    with file_errors(path, "write"):
        if (target := Path(path)).is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.is_file() or not target.exists():
            (trial := _temporary_beside(target.resolve())).touch()
            trial.unlink()


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f".postlink-{os.urandom(6).hex()}.tmp")


def _may_be_shown(stream: TextIO) -> bool:
    """What goes into a pipe may come out on the terminal."""
    mode = os.fstat(stream.fileno()).st_mode
    return stream.isatty() or not (stat.S_ISREG(mode) or stat.S_ISCHR(mode))


class _Shown(io.FileIO):
    def write(self, data: Any, /) -> int:
        progress.stop_showing()
        return super().write(data)


@contextlib.contextmanager
def output_file(path: PathLike | None) -> Iterator[BinaryIO]:
    """A stream that becomes `path` only if the block ends well. None or "-" is standard output."""
    if path is None or os.fspath(path) == "-":
        _check_mapped_files()
        with file_errors("standard output", "write"):
            sys.stdout.flush()
            # Opened anew: under `python -u` a write to sys.stdout.buffer may silently fall short.
            kind = _Shown if progress.listener.get() and _may_be_shown(sys.stdout) else io.FileIO
            with io.BufferedWriter(kind(sys.stdout.fileno(), "wb", closefd=False)) as stream:
                yield stream
    else:
        with output_path(path) as temporary, temporary.open("wb") as stream:
            yield stream


@contextlib.contextmanager
def output_path(path: PathLike) -> Iterator[Path]:
    """A name to write to, which replaces `path` only if the block ends well."""
    with file_errors(path, "write"):
        target = Path(path)
        if target.exists() and not target.is_file():
            if not target.samefile(os.devnull):
                progress.stop_showing()
            yield target  # A device or a pipe cannot be replaced.
            return
        target = target.resolve()
        if target.exists() and str(target) in map(os.path.realpath, _inputs.get() or ()):
            raise UsageError("it is already an input; write somewhere else", os.fspath(path))
        temporary = _temporary_beside(target)
        try:
            yield temporary
            _check_mapped_files()
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            temporary.replace(target)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
