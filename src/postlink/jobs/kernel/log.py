"""The text of a kernel's log, as consoles, journals and mail programs leave it."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from postlink.core.files import file_errors
from postlink.core.names import decode
from postlink.jobs.kernel.build import VERSION_LINE
from postlink.program.kernel_frames import FRAME, BacktraceFrame

_COLOR = re.compile(r"\x1b\[[\d;:]*m")
_CODE = re.compile(r"\bCode:((?:[\s<>()]|[0-9a-f])*)$")
_MORE_CODE = re.compile(r"[\s<>()0-9a-f]*[0-9a-f>)]\s*")
_END_OF_BUG = re.compile(r"\S*!")
_END_OF_WARNING = re.compile(r"(?:[\w/.:-]*\d )?[\w.]+\+0x")
_BYTES = "((?:[0-9a-f]{2})*)"
_MARKED = re.compile(f"{_BYTES}[<(]{_BYTES}[>)]{_BYTES}")
_WORD_DIGITS = 8
#: No wrapped line of a kernel's is longer.
_LONGEST_LINE = 1024


class Message(NamedTuple):
    """One line as the kernel wrote it, and the lines that it was wrapped into."""

    text: str
    lines: list[str]


class CodeLine(NamedTuple):
    bytes: bytes
    #: Where in them the instruction pointer is.
    marked: int


def read_lines(path: str) -> Iterator[str]:
    """Each line as soon as it is there, since a pipe may stay open. "-" is standard input."""
    with (
        file_errors(path),
        nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as log,
    ):
        for line in log:
            yield decode(line)


def iter_messages(
    lines: Iterable[str], is_known: Callable[[BacktraceFrame], bool]
) -> Iterator[Message]:
    """Only the next line can show that one was wrapped, so each comes a line late."""
    held = None
    for line in (line.rstrip("\r\n") for line in lines):
        text = _COLOR.sub("", line)
        joined = held and _join(held.text, text, is_known)
        if held and joined:
            held = Message(joined, [*held.lines, line])
            continue
        if held:
            yield held
        held = Message(text, [line])
    if held:
        yield held


def _join(text: str, line: str, is_known: Callable[[BacktraceFrame], bool]) -> str | None:
    if len(text) + len(line) > _LONGEST_LINE or not line.strip():
        return None
    if text.startswith(">"):  # Quoted in a mail.
        line = line.removeprefix(text[: len(text) - len(text.lstrip("> "))].rstrip())
    if _CODE.search(text) and _MORE_CODE.fullmatch(line):
        return text + line
    if text.endswith(("RIP:", "RIP: ", " at", " at ", "pc :", "pc : ")):
        return f"{text} {line}"
    if "Comm: " in text and not VERSION_LINE.search(text):
        return next(filter(VERSION_LINE.search, (text + line, f"{text} {line.strip()}")), None)
    if "kernel BUG at " in text and not text.endswith("!") and _END_OF_BUG.fullmatch(line):
        return text + line
    if "Comm: " in text or "0x" not in text + line:
        return None
    if _splits_a_frame(text, line, is_known):
        return text + line
    if "WARNING: " in text and not FRAME.search(text) and _END_OF_WARNING.match(line):
        return f"{text} {line}" if FRAME.match(line) else text + line
    return None


def _splits_a_frame(text: str, line: str, is_known: Callable[[BacktraceFrame], bool]) -> bool:
    joined, cut = text + line, len(text)
    match = next((m for m in FRAME.finditer(joined) if m.start() < cut < m.end()), None)
    if match is None:
        return False
    if match.start("size") < cut < match.end("size"):
        return not joined[match.end() :].strip(" )")  # Or those digits began a date.
    own = FRAME.match(line)  # Then the word before it may be no part of its name.
    return not own or (is_known(BacktraceFrame.of(match)) and not is_known(BacktraceFrame.of(own)))


def parse_code(text: str) -> CodeLine | None:
    """x86 prints bytes and marks one with <>; arm64 prints words and marks one with ()."""
    found = _CODE.search(text)
    match = found and _MARKED.fullmatch("".join(found[1].split()))
    if not match:
        return None
    code = bytes.fromhex("".join(match.groups()))
    if len(match[2]) == _WORD_DIGITS:
        code = b"".join(code[start : start + 4][::-1] for start in range(0, len(code), 4))
    return CodeLine(code, len(match[1]) // 2)
