"""Names from a binary: how they are stored, and made safe to show.

A name is any bytes. It is held as `str` with surrogate escapes, so that `encode` gives the same
bytes back for tools that must match it.
"""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import overload

from postlink.core import limits
from postlink.core._names import decode_at, total_size
from postlink.core.arrays import Array
from postlink.core.cursor import Cursor
from postlink.core.demangling import readable as readable
from postlink.core.short_names import ShortNames

#: Stands for all that has no name, so that totals add up.
NO_SYMBOL = "(no symbol)"
# Control characters, line separators and the marks that reorder text on a terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

_shown: ContextVar[ShortNames | None] = ContextVar("shown", default=None)


def decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def as_unicode(name: str) -> str:
    """Valid Unicode, for JSON, SQL and HTML: a byte that is no UTF-8 becomes `\\xNN`."""
    return name if name.isascii() else encode(name).decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], as_unicode(text))


@contextlib.contextmanager
def shortening_names() -> Iterator[None]:
    """In this block `display` gives short names, and never one text for two names."""
    token = _shown.set(ShortNames())
    try:
        yield
    finally:
        _shown.reset(token)


def will_display(names: Iterable[str | None]) -> None:
    """Announce a list, so that the first of its namesakes also says how it differs."""
    if (shown := _shown.get()) is not None:
        shown.add(filter(None, names))


def mention(name: str) -> str:
    """A name within a message or a result's text, which whoever prints it will escape."""
    shown = _shown.get()
    return readable(name) if shown is None else shown[name]


def display(name: str) -> str:
    """A symbol's name for people at a terminal."""
    return printable(mention(name))


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the shortest ending that no other has; whole if names are shown whole."""
    left = set(paths)
    endings = {path: printable(path) for path in left}
    for length in itertools.count(1):
        if not left or _shown.get() is None:
            break
        cut = {path: "/".join(path.split("/")[-length:]) for path in left}
        uses = Counter(cut.values())
        left = {path for path in left if uses[cut[path]] > 1}
        endings |= {path: printable(ending) for path, ending in cut.items()}
    return endings


class StringTable(Sequence[str]):
    """NUL-terminated names at offsets in a block of bytes, each decoded when it is asked for."""

    def __init__(self, data: bytes, offsets: Array) -> None:
        self.data = data if data.endswith(b"\0") else data + b"\0"
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return StringTable(self.data, self.offsets[index])
        start = self.offsets.item(index)
        return decode(self.data[start : self.data.index(0, start)])

    def __iter__(self) -> Iterator[str]:
        return iter(self.take(slice(None)))

    def check_size(self, file_size: int, file: str) -> None:
        """Any number of names may point into one long string."""
        most = min(limits.most_expanded(file_size), 2**63)
        size = total_size(Cursor(self.data), self.offsets.astype("uint64"), most)
        limits.check_expansion(size, "names", file_size, file)

    def take(self, rows: Array | slice) -> list[str]:
        """Many names at once, several times faster than one by one."""
        return decode_at(Cursor(self.data), self.offsets[rows].astype("uint64"))
