import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

import postlink
from postlink.cli import options
from postlink.cli.messages import BY_SIGNAL, print_note
from postlink.core.wording import counted


@options.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    metavar="R",
    required=True,
    help="The perf.data to write.",
)
@click.option(
    "-p",
    "--pid",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="Record this running process, until it ends or until Ctrl-C.",
)
@click.option("--delay", type=float, default=0, metavar="S", help="Start after so many seconds.")
@click.option("--duration", type=float, metavar="S", help="Record for at most so many seconds.")
@click.option(
    "--overhead",
    type=float,
    metavar="PERCENT",
    help="The part of its time that the program may lose. With -p, 2 by default.",
)
@click.option(
    "--frequency",
    type=int,
    metavar="HZ",
    help="Interrupts per second of each thread's CPU time. By default 1000, or fewer where that "
    "would slow the program much.",
)
@click.option("--call-stacks", is_flag=True, help="Give each sample its call stack.")
@click.argument(
    "words",
    metavar="[-- COMMAND...]",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=options.PATH.shell_complete,
)
def command(output: str, words: tuple[str, ...], **settings: Any) -> None:
    """Sample a program's branches and virtual calls, with no hardware counters.

    Runs on x86-64 Linux, without privileges, and follows threads and child processes. The
    program keeps its input, output and signals, and its exit status becomes this command's.

    \b
    Example:
      postlink record -o app.data -- ./app input.txt
      postlink record -o app.data -p 1234 --duration 60
      postlink hot app app.data
    """
    if not words and settings["pid"] is None:
        raise click.UsageError("Missing argument '-- COMMAND...', or option '-p'.")
    result = postlink.record(words, output, env=_original_environment(), **settings)
    samples = counted(result.samples, "sample")
    print_note(f"{output}: {samples} from {counted(result.interrupts, 'interrupt')}")
    if result.returncode < 0:
        _end_by_signal(-result.returncode)
    sys.exit(result.returncode)


def _original_environment() -> dict[str, str] | None:
    """In the C locale Python adds LC_CTYPE to its own, which would change what programs print."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return None
    return {name: value for name, _, value in (e.partition("=") for e in entries) if name}


def _end_by_signal(number: int) -> None:
    """End as the program did, so that a shell can tell; but leave its core file alone."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    sys.exit(BY_SIGNAL + number)
