"""Diagnostics and progress. They go to stderr, and are coloured only on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click


def _print(label: str, colour: str, message: str) -> None:
    from postlink.core.names import printable

    styled = click.style(f"{label}:", fg=colour, bold=True)
    click.echo(f"postlink: {styled} {printable(message)}", file=sys.stderr)


def print_error(message: str) -> None:
    _print("error", "red", message)


def print_warning(message: str) -> None:
    _print("warning", "yellow", message)


def print_note(message: str) -> None:
    _print("note", "cyan", message)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A function to call with the steps done and their total; None if nobody is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    # Redrawn by the caller and not by a thread, so that the process may still fork.
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=None)

        def advance(done: int, total: int) -> None:
            is_news = done - bar.tasks[0].completed >= total / 200
            if is_news or done == total:
                bar.update(task, completed=done, total=total, refresh=True)

        yield advance
