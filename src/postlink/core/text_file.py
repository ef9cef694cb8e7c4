"""The lines of a text file that a tool wrote."""

import codecs
from collections.abc import Iterator

from postlink.core.arrays import Buffer
from postlink.core.errors import CorruptError
from postlink.core.names import decode, printable

_SHOWN = 60


def iter_lines(data: Buffer, file: str) -> Iterator[tuple[str, str]]:
    """Each line's place, for errors, and its text. Blank lines and `#` comments are left out.

    A byte-order mark, CRLF and trailing blanks are ignored. A last line with no end is an error,
    as nothing else shows that a file was cut inside a number or a name.
    """
    *lines, rest = decode(bytes(data).removeprefix(codecs.BOM_UTF8)).split("\n")
    for number, line in enumerate(lines, 1):
        if line.lstrip(" \t\r")[:1] not in ("", "#"):
            yield f"line {number}", line.rstrip(" \t\r")
    if rest.lstrip(" \t\r")[:1] not in ("", "#"):
        cause = "truncated: the last line has no newline; if the file is whole, add one"
        raise CorruptError(cause, file, f"line {len(lines) + 1}")


def unexpected(expected: str, line: str, file: str, place: str) -> CorruptError:
    return CorruptError(f"expected {expected}, not '{printable(line[:_SHOWN])}'", file, place)
