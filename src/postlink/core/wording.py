"""Phrases that messages and reports share."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

_is_command = ContextVar("is_command", default=False)


@contextlib.contextmanager
def advising_flags() -> Iterator[None]:
    """In this block the reader of a message has typed a command, and not called a function."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


def option(flag: str, keyword: str | None = None) -> str:
    """What advice calls one of our options: `--system-map` in a command, `system_map=` if not."""
    if _is_command.get():
        return flag
    return keyword or f"{flag.removeprefix('--').replace('-', '_')}="


def counted(count: int, noun: str) -> str:
    """Such as "1 block" and "2,000 blocks"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message that suggests the nearest name, or "" if none is near."""
    import difflib

    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""
