"""What the readers of line-by-line formats share."""

import codecs
from collections.abc import Iterator

from postlink.core.errors import CorruptError
from postlink.core.names import decode, printable

_SHOWN = 60


def iter_lines(data: bytes | memoryview) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number, and without the space around it."""
    lines = bytes(data).removeprefix(codecs.BOM_UTF8).split(b"\n")
    for number, line in enumerate(map(bytes.strip, lines), 1):
        if line:
            yield number, decode(line)


def unexpected(expected: str, line: str, file: str, number: int) -> CorruptError:
    cause = f"expected {expected}, not '{printable(line[:_SHOWN])}'"
    return CorruptError(cause, file, f"line {number}")
