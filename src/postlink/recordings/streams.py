"""A recording's bytes as they go by: inflated if need be, and never short in silence."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from postlink.core import limits
from postlink.core.compression import codec_of, zstd
from postlink.core.errors import CorruptError, FileError
from postlink.core.files import CHANGED_WHILE_READ

_START_SIZE = 64
#: A smaller file counts as this large, since it is cheap to read whatever it inflates to.
_SMALL_FILE = 1 << 16


@contextlib.contextmanager
def open_stream(path: str, name: str) -> Iterator[tuple[bytes, BinaryIO]]:
    """The first bytes of the content, and a stream of the rest. "-" is standard input."""
    raw = _WholeFile(sys.stdin.fileno() if path == "-" else path, name)
    with io.BufferedReader(raw) as file:
        start = file.read(_START_SIZE)
        if codec_of(start) in ("gzip", "zstd"):
            with io.BufferedReader(_Inflated(start, file, name)) as inflated:
                yield inflated.read(_START_SIZE), inflated
        else:
            yield start, file


class _WholeFile(io.FileIO):
    """A file that may not end before the size that it had when it was opened."""

    def __init__(self, file: str | int, name: str) -> None:
        super().__init__(file, closefd=isinstance(file, str))
        status = os.fstat(self.fileno())
        self.label = name
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else 0

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        if not count and self.size and self.tell() < self.size:
            raise FileError(CHANGED_WHILE_READ, self.label)
        return count


class _Rejoined:
    """A stream with what was read from it put back in front, which a pipe cannot do itself."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self.start, self.rest = io.BytesIO(start), rest
        self.position = 0

    def read(self, size: int) -> bytes:
        data = self.start.read(size)
        data += self.rest.read(size - len(data))
        self.position += len(data)
        return data


class _Inflated(io.RawIOBase):
    def __init__(self, start: bytes, rest: BinaryIO, name: str) -> None:
        import gzip
        import zlib

        self.source, self.name = _Rejoined(start, rest), name
        self.codec = codec_of(start)
        self.stream = (gzip if self.codec == "gzip" else zstd).open(cast(BinaryIO, self.source))
        self.codec_errors = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError)
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self.stream.readinto(buffer)
        except self.codec_errors as error:
            reason = "the stream is cut off" if isinstance(error, EOFError) else error
            raise CorruptError(f"bad {self.codec} data: {reason}", self.name) from error
        self.size += count
        ratio = self.size // max(self.source.position, _SMALL_FILE)
        limits.RECORDING_INFLATION.check(ratio, f"a compression ratio of {ratio:,}", self.name)
        return count
