"""Arguments and options that mean the same in every command."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from postlink.cli.messages import progress_bar

if TYPE_CHECKING:
    from postlink.core.parallel import Workers
    from postlink.core.table import Table

F = TypeVar("F", bound=Callable[..., Any])

#: For shell completion only. The library checks paths, so that its errors read the same.
PATH = click.Path(readable=False, allow_dash=True)

output = click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="Write to this file, not to standard output."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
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
table_format = click.option(
    "--format",
    "table_format",
    type=click.Choice(["table", "csv", "jsonl", "parquet"]),
    default="table",
    show_default=True,
    help="The table format is for people: it demangles names and leaves out empty columns.",
)


def many_inputs(command: F) -> F:
    """Adds `jobs`, `cluster` and `keep_going`, to be passed on to `workers`."""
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


@contextlib.contextmanager
def workers(jobs: int, cluster: str | None, keep_going: bool) -> Iterator[Workers]:
    """The options of `many_inputs` for the library, with a progress bar while the block runs."""
    from postlink.core.parallel import Workers

    with progress_bar("Reading") as progress:
        yield Workers(jobs, cluster, keep_going, progress)


def write_table(
    table: Table, table_format: str, path: str | None, keep_order: bool = False
) -> None:
    """Carry out the `table_format` and `output` options."""
    from postlink.core.files import output_file
    from postlink.writers.tables import FORMATS, write_aligned

    with output_file(path) as stream:
        if table_format == "parquet" and stream.isatty():
            raise click.UsageError("Parquet is not for a terminal; name a file with -o")
        if table_format == "table":
            write_aligned(table, stream, keep_order)
        else:
            FORMATS[table_format](table, stream)
