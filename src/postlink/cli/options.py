"""Arguments and options that mean the same in every command."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, TypeVarTuple

import click

import postlink
from postlink.cli.messages import CHECK_FAILED, showing_progress
from postlink.core.errors import UsageError

if TYPE_CHECKING:
    from postlink import Binary, Table, Workers

F = TypeVar("F", bound=Callable[..., Any])
Result = TypeVarTuple("Result")


class _File(click.Path):
    """Refuses to write over an input. The library checks the rest, so its errors read the same."""

    def __init__(self, is_output: bool) -> None:
        super().__init__(readable=False, allow_dash=True)
        self.is_output = is_output

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = os.fspath(value) if self.is_output else os.fspath(value).removeprefix("@")
        # A device or a pipe holds nothing that could be lost.
        is_device = path == "-" or (os.path.exists(path) and not os.path.isfile(path))  # noqa: PTH110, PTH113
        if ctx and not is_device:
            uses = ctx.meta.setdefault(f"file {os.path.realpath(path)}", {})
            uses[param] = self.is_output
            if len(uses) > 1 and any(uses.values()):
                raise UsageError("it is already an input or another output", path)
        return value


PATH, OUTPUT = _File(is_output=False), _File(is_output=True)

#: Besides files to read, the options that say what to use.
_CHOOSING = ("pid", "function", "cluster")
_FOR_BINARY = ("debug_binary", "system_map")
_FOR_WORKERS = ("jobs", "cluster", "keep_going")
_FOR_OUTPUT = ("as_json", "table_format", "output")
_FOR_PEOPLE = ("table", "tree")
_NOT_TEXT = {"parquet": "Parquet", "pprof": "a pprof profile"}
#: Their programs, or their own account of the steps, have the terminal.
_RUNNING_PROGRAMS = ("demo", "record", "optimize")
_LISTING_NO_NAMES = ("demo", "record", "report", "profgen", "readobj")


class Command(click.Command):
    """The class of every command."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        super().__init__(name, **settings)
        if name not in _LISTING_NO_NAMES:
            full_names(self)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click keeps the last value of a repeated option, which would drop an input in silence."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            is_input = option.type is PATH or option.name in _CHOOSING
            if times > 1 and is_input and not option.multiple and not ctx.resilient_parsing:
                cause = f"{option.opts[-1]} is given {times} times, but takes one value"
                raise click.UsageError(f"{cause}; run the command once for each", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """The options that this module carries out go to a command's function only if it asks."""
        assert self.callback is not None
        takes = inspect.getfullargspec(self.callback)
        unasked = {*_FOR_BINARY, *_FOR_WORKERS, *_FOR_OUTPUT} - {*takes.args}
        passed = ctx.params.keys() if takes.varkw else ctx.params.keys() - unasked
        if "full_names" not in takes.args:
            passed -= {"full_names"}
        self._check_files(ctx)
        is_typing = "-" in ctx.params.values() and sys.stdin.isatty()
        is_quiet = is_typing or self.name in _RUNNING_PROGRAMS
        with naming(), contextlib.nullcontext() if is_quiet else showing_progress():
            return ctx.invoke(self.callback, **{name: ctx.params[name] for name in passed})

    def _check_files(self, ctx: click.Context) -> None:
        """Many are opened only after the long work, which is too late to hear of a slip."""
        from postlink.core.files import check_readable, check_writable

        for option in self.params:
            path = ctx.params.get(option.name or "")
            if isinstance(option, click.Option) and isinstance(path, str) and path != "-":
                if option.type is OUTPUT:
                    check_writable(path)
                elif option.type is PATH:
                    check_readable(path.removeprefix("@"))
        is_on_terminal = ctx.params.get("output") in (None, "-") and sys.stdout.isatty()
        if is_on_terminal and (what := _NOT_TEXT.get(ctx.params.get("table_format", ""))):
            raise click.UsageError(f"{what} is not for a terminal; name a file with -o")


def naming() -> contextlib.AbstractContextManager[None]:
    """Carry out the `full_names` option. Scripts get whole names, within messages too."""
    from postlink.core.names import shortening_names

    context = click.get_current_context()
    is_for_scripts = context.params.get("as_json") or context.meta.get("is_for_scripts")
    is_whole = is_for_scripts or context.params.get("full_names", True)
    return contextlib.nullcontext() if is_whole else shortening_names()


class Group(click.Group):
    command_class = Command


def command(name: str, **settings: Any) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command, **settings)


def _use_hex_addresses(ctx: click.Context, parameter: click.Parameter, given: bool) -> None:
    if given:
        from postlink.core.formats.json import hex_addresses

        token = hex_addresses.set(True)
        ctx.call_on_close(lambda: hex_addresses.reset(token))


_hex_addresses = click.option(
    "--hex-addresses",
    is_flag=True,
    expose_value=False,
    callback=_use_hex_addresses,
    help="In JSON, write addresses as hex strings, which jq and JavaScript do not round.",
)


def byte_count(text: str) -> int:
    """As a linker script writes it."""
    if not (match := re.fullmatch(r"(?:0x([0-9a-f]+)|([0-9]+))([km]?)", text.lower())):
        raise ValueError(f"{text!r} is not a number of bytes")
    number = int(match[1], 16) if match[1] else int(match[2])
    return number << {"": 0, "k": 10, "m": 20}[match[3]]


def _prefixes(ctx: click.Context, option: click.Parameter, pairs: list[str]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"give OLD=NEW, not {wrong[0]}")
    return dict(pair.split("=", 1) for pair in pairs)


def formats(name: str, choices: list[str], help: str) -> Callable[[F], F]:
    """`--format`, and `--json` as short for one of its choices."""

    def choose(ctx: click.Context, parameter: click.Parameter, given: str | None) -> str:
        if ctx.meta.pop("json", False):
            if given not in (None, "json"):
                raise click.UsageError(f"give either --json or --format {given}")
            given = "json"
        # click takes the options that were given first, so any output is known by now.
        _, dot, suffix = str(ctx.params.get("output")).lower().rpartition(".")
        chosen = given or (suffix if dot and suffix in choices else choices[0])
        ctx.meta["is_for_scripts"] = chosen not in _FOR_PEOPLE
        return chosen

    as_json = click.option(
        "--json",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda ctx, parameter, value: ctx.meta.update(json=value),
        help="The same as --format json.",
    )
    chosen = click.option(
        "--format",
        name,
        type=click.Choice(choices),
        callback=choose,
        help=f"{help} Default: the suffix of OUT if it is one of these, or else {choices[0]}.",
    )
    return lambda command: chosen(as_json(_hex_addresses(command)))


output = click.option(
    "-o", "--output", type=OUTPUT, metavar="OUT", help="Write to this file, not to standard output."
)
pid = click.option(
    "--pid", type=click.IntRange(0, 2**31), metavar="PID", help="Use only this process's samples."
)
debug_binary = click.option(
    "--debug-binary",
    type=PATH,
    help="The debug file of a stripped program, if GDB would not find it.",
)
dwp = click.option("--dwp", type=PATH, help="Split debug information, if not beside the program.")
stack_roots = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="FUNCTION",
    help="Start here; may be repeated. Default: the entry point, main, handlers and tasks.",
)
stack_annotations = click.option(
    "--annotations",
    type=PATH,
    help="A TOML file of frames, call targets, recursion limits, tasks, nesting and budgets.",
)
stack_usage = click.option(
    "--stack-usage",
    multiple=True,
    type=PATH,
    help="A .su file from -fstack-usage, a directory of them or an @LIST; may be repeated.",
)
source_map = click.option(
    "--source-map",
    metavar="OLD=NEW",
    multiple=True,
    callback=_prefixes,
    help="The sources that were compiled under OLD are now under NEW. May be repeated.",
)
type_ids = click.option(
    "--type-ids",
    type=click.Choice(["check", "trust", "ignore"]),
    default="check",
    show_default=True,
    help="Whether the compiler's type ids narrow an indirect call: where the code bears them "
    "out, always, or never.",
)
#: For the help of each command that takes the name of a function.
NAMING = (
    "A FUNCTION is a linkage name, a demangled name with or without parameters, a pattern with * "
    "and ?, or an address in it, with 0x."
)
full_names = click.option(
    "--full-names", is_flag=True, help="Show names whole, with template arguments and parameters."
)
system_map = click.option(
    "--system-map", type=PATH, help="Symbols for a kernel image that has none, such as vmlinuz."
)
recordings = click.option(
    "--recording",
    "recordings",
    type=PATH,
    multiple=True,
    metavar="R",
    help="Add the samples of a recording, a directory of them, or an @LIST. May be repeated.",
)
top = click.option(
    "--top",
    type=click.IntRange(min=0),
    default=20,
    show_default=True,
    metavar="N",
    callback=lambda context, parameter, value: value or None,
    help="Show people the first N rows and a remainder; 0 shows all.",
)
table_format = formats(
    "table_format",
    ["table", "csv", "json", "jsonl", "parquet"],
    "The table format is for people: it demangles names and leaves out empty columns.",
)


def as_json(command: F) -> F:
    flag = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    return flag(_hex_addresses(command))


def check_order(what: str, first: str, file: str) -> None:
    """For the commands that take their file second."""
    if os.path.isfile(first) and not os.path.exists(file):  # noqa: PTH110, PTH113
        raise click.UsageError(f"give the {what} first, and then the file")


def many_inputs(command: F) -> F:
    """The options that `reading_inputs` carries out."""
    options = (
        click.option("--keep-going", is_flag=True, help="Skip unreadable inputs, with a warning."),
        click.option("--cluster", metavar="ADDRESS", help="Read the inputs on this Dask cluster."),
        click.option(
            "--jobs",
            type=click.IntRange(min=1),
            default=1,
            metavar="N",
            help="Read the inputs in N local processes.",
        ),
    )
    for option in options:
        command = option(command)
    return command


def _given(*names: str) -> dict[str, Any]:
    """The values of those of these options that the running command has."""
    values = click.get_current_context().params
    return {name: values[name] for name in names if name in values}


def without_shared(choices: dict[str, Any]) -> dict[str, Any]:
    """Less the options that `open_binary` and `reading_inputs` carry out."""
    return {name: v for name, v in choices.items() if name not in (*_FOR_BINARY, *_FOR_WORKERS)}


def open_binary(path: str) -> Binary:
    """With the `debug_binary` and `system_map` options."""
    return postlink.open(path, **_given(*_FOR_BINARY))


@contextlib.contextmanager
def reading_inputs() -> Iterator[Workers]:
    """The options of `many_inputs` for the library."""
    given = _given(*_FOR_WORKERS)
    if given["jobs"] > 1 and sys.platform == "linux":
        import multiprocessing

        multiprocessing.set_start_method("fork", force=True)  # Saves each worker its imports.
    yield postlink.Workers(**given)


def open_output() -> contextlib.AbstractContextManager[BinaryIO]:
    """The file of the `output` option, or else standard output."""
    from postlink.core.files import output_file

    return output_file(_given("output").get("output"))


def print_result(
    for_people: Callable[[*Result, BinaryIO], object],
    in_json: Callable[[*Result, BinaryIO], object],
    *result: *Result,
) -> None:
    """Carry out the `as_json` and `output` options, with one of a job's two writers."""
    with open_output() as stream:
        (in_json if _given("as_json")["as_json"] else for_people)(*result, stream)


def fail_unless(has_passed: bool) -> None:
    """End a command whose check has failed. It has said why."""
    if not has_passed:
        raise click.exceptions.Exit(CHECK_FAILED)


def print_table(table: Table, keep_order: bool = False) -> None:
    """Carry out the `table_format` and `output` options."""
    from postlink.core.formats.tables import FORMATS, write_aligned

    table_format = _given("table_format")["table_format"]
    with open_output() as stream:
        if table_format == "table":
            write_aligned(table, stream, keep_order)
        else:
            FORMATS[table_format](table, stream)
