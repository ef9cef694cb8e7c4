"""The `postlink` command: finds the subcommand, and turns failures into one line and a status."""

import atexit
import functools
import gc
import importlib
import os
import pkgutil
import signal
import sys
import warnings
from typing import Any

import click

from postlink.cli import commands
from postlink.cli.messages import (
    BAD_INPUT,
    BY_SIGNAL,
    LLVM_ERROR,
    discard,
    print_error,
    print_warning,
    stand_in_for_closed_streams,
)
from postlink.core.errors import PostlinkError, PostlinkWarning
from postlink.core.files import has_lost_mapped_pages, protecting_inputs, watching_mapped_files
from postlink.core.wording import advising_flags, did_you_mean

_DROP_INS = ("readobj", "cgdata", "profgen")
TASKS = {
    "Look inside a binary": ("inspect", "dump", "lookup", "sql", "diff", "why", "report"),
    "Make a program faster": (
        "optimize",
        "record",
        "hot",
        "annotate",
        "vtables",
        "layout",
        "profile",
    ),
    "Follow calls and bound the stack": ("calls", "stack"),
    "Work on a Linux kernel": ("kernel",),
    "Stand in for LLVM's tools": _DROP_INS,
    "Try it": ("demo",),
}


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        stand_in_for_closed_streams()
        try:
            return super().main(*args, **options)
        except OSError as error:  # From --help or --version, which come before `invoke`.
            print_error(f"standard output: cannot write: {str(error.strerror).lower()}")
            _discard_output()
            sys.exit(BAD_INPUT)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        is_wrong = args[0] not in known and not ctx.resilient_parsing  # Not while completing.
        if is_wrong and (hint := did_you_mean(args[0], known)):
            ctx.fail(f"no command is called {args[0]}{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, names in TASKS.items():
            found = [(name, self.get_command(ctx, name)) for name in names]
            rows = [
                (f"{name:8}", c.get_short_help_str(formatter.width - 12)) for name, c in found if c
            ]
            if rows:
                with formatter.section(task):
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with (
                warnings.catch_warnings(),
                protecting_inputs(),
                advising_flags(),
                watching_mapped_files(),
            ):
                warnings.simplefilter("always", PostlinkWarning)
                print_once = functools.cache(_print_sound_warning)
                warnings.showwarning = lambda message, *where, **more: print_once(str(message))
                return super().invoke(ctx)
        except BrokenPipeError:
            _discard_output()
            ctx.exit(BY_SIGNAL + signal.SIGPIPE)
        except KeyboardInterrupt:
            ctx.exit(BY_SIGNAL + signal.SIGINT)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            print_error(f"{' '.join(error.format_message().split())} (see '{command} --help')")
        except (PostlinkError, OSError) as error:
            print_error(str(error))
        except MemoryError:
            print_error("out of memory")
        _discard_output()
        ctx.exit(LLVM_ERROR if ctx.invoked_subcommand in _DROP_INS else BAD_INPUT)


def _print_sound_warning(message: str) -> None:
    if not has_lost_mapped_pages():  # It would be about zeros, and an error will follow.
        print_warning(message)


def _discard_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)


@click.group(
    "postlink",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with: postlink inspect FILE. Each command's --help has an example.",
)
@click.version_option(package_name="postlink", message="postlink %(version)s")
def main() -> None:
    """Read the side tables that compilers leave in binaries, join them with profiles, and write
    what optimizers consume.
    """
    # Start-up is most of a small job. No command multiplies matrices, so NumPy needs no threads,
    # and few make cyclic garbage, so the collector need not keep scanning what imports create.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
