import signal
import time
from pathlib import Path
from typing import Any

import click

import postlink
from postlink.cli import options

_CONFIG = "postlink.toml"


@options.command("optimize")
@click.option("--build", metavar="CMD", help="The shell command that builds the program.")
@click.option("--clean", metavar="CMD", help="Run before each build, so that all is compiled anew.")
@click.option("--train", metavar="CMD", multiple=True, help="Does typical work. May be repeated.")
@click.option("--test", metavar="CMD", help="Must pass on the final build.")
@click.option("--measure", metavar="CMD", help="What to time. Default: the training commands.")
@options.recordings
@click.option(
    "--binary",
    "binaries",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="An unstripped program or library that the recordings are of. May be repeated.",
)
@click.option("--goal", metavar="speed|size", help="Default: speed.")
@click.option(
    "--recipe",
    metavar="NAME",
    help="probes, contexts, lines or instrumented; or all, to try each and keep the fastest. "
    "Default: the best that the toolchain allows.",
)
@click.option("--rounds", type=int, metavar="N", help="How often to time each build. Default: 10.")
@click.option(
    "--min-match",
    type=float,
    metavar="PERCENT",
    help="The least share of a profile or layout that a build must take. Default: 80.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    metavar="DIR",
    help="For the profile, the layout, the flags and the logs. Default: postlink-out.",
)
@click.option(
    "--config",
    type=options.PATH,
    metavar="FILE",
    help=f"Take options from its table [optimize]. Default: {_CONFIG}, if it is here.",
)
@options.as_json
def command(config: str | None, as_json: bool, **typed: Any) -> None:
    """Make a program faster or smaller through its own build.

    Adds flags to each run of clang, GCC or rustc, trains, builds again, and proves the gain. If the
    tests fail or the result is slower, the plain build is left in place and the exit status is 1.

    \b
    Example:
      postlink optimize --build "make -B -j" --train "./app typical-input" --test "make check"
    """
    from postlink.core.files import output_file
    from postlink.jobs.optimize import render
    from postlink.jobs.optimize.settings import read_options
    from postlink.jobs.optimize.steps import StepError

    given = read_options(config or _CONFIG) if config or Path(_CONFIG).exists() else {}
    given.update({name: value for name, value in typed.items() if value not in (None, ())})
    if "build" not in given:
        raise click.UsageError(f"give --build, or `build` in {_CONFIG}")
    for number in (signal.SIGTERM, signal.SIGHUP):  # End the children then too, as on Ctrl-C.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    start = time.monotonic()

    def show(step: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        click.echo(f"[{minutes}:{seconds:02}] {step}", err=True)

    try:
        result = postlink.optimize(**given, progress=show)
    except StepError as error:
        _quote(error.last_lines)
        raise
    _quote(result.last_lines)
    with output_file(None) as stream:  # Here `output` is a folder.
        (render.write_as_json if as_json else render.write_for_people)(result, stream)
    options.fail_unless(result.passed)


def _quote(lines: list[str]) -> None:
    from postlink.core.names import printable

    for line in lines:
        click.echo(f"  | {printable(line.expandtabs())}", err=True)
