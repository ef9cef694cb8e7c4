"""Diagnostics and progress. They go to stderr, and are coloured only on a terminal."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TextIO

import click

#: Exit statuses. For any error, a stand-in for one of LLVM's tools has the status of that tool.
CHECK_FAILED, BAD_INPUT, LLVM_ERROR = 1, 2, 1
#: As in a shell, the status for a signal is this plus its number.
BY_SIGNAL = 128


def _print(label: str, colour: str, message: str) -> None:
    from postlink.cli.status_line import StatusLine
    from postlink.core.names import printable

    styled = click.style(f"{label}:", fg=colour, bold=True)
    try:
        with StatusLine.erased():
            click.echo(f"postlink: {styled} {printable(message)}", file=sys.stderr)
    except OSError:  # Nobody can be told, but the job and its exit status still stand.
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Keep Python from trying a broken stream again, aloud, as it exits."""
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), stream.fileno())


def stand_in_for_closed_streams() -> None:
    """Otherwise the next file to be opened would become a standard stream.

    Reading input and writing results still fail, and diagnostics vanish. A program that postlink
    runs does not inherit the stand-ins, so it finds the streams closed, as they were.
    """
    for name, mode, access in [
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ]:
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, closefd=False))


def print_error(message: str) -> None:
    _print("error", "red", message)


def print_warning(message: str) -> None:
    _print("warning", "yellow", message)


def print_note(message: str) -> None:
    _print("note", "cyan", message)


def showing_progress() -> contextlib.AbstractContextManager[None]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return contextlib.nullcontext()
    from postlink.cli.status_line import StatusLine

    return StatusLine().showing()
