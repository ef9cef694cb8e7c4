from __future__ import annotations

from typing import TYPE_CHECKING

import click

from postlink.cli import options

if TYPE_CHECKING:
    from postlink.analysis.heat import Heat


@click.command("hot")
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--by",
    type=click.Choice(["function", "block"]),
    help="Show only this table. By default people get both, and scripts get functions.",
)
@click.option("--function", metavar="NAME", help="Show the blocks of this function only.")
@click.option("--pid", type=click.IntRange(0, 2**31), help="Count this process only.")
@options.top
@options.table_format
@options.output
@options.system_map
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    by: str | None,
    function: str | None,
    pid: int | None,
    top: int | None,
    table_format: str,
    output: str | None,
    system_map: str | None,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Show which functions and blocks the samples fall in.

    A RECORDING is perf.data or the text of perf script, a directory of them, or @LIST. Blocks need
    a FILE built with -fbasic-block-address-map.

    \b
    Example:
      postlink record -o app.data -- ./app
      postlink hot app app.data
      postlink hot app recordings/ --jobs 8 --by block --format csv
    """
    from postlink.analysis.heat import find_function, heat_of
    from postlink.analysis.samples import read_counts
    from postlink.binary import Binary, image_of
    from postlink.core.errors import AbsentError
    from postlink.tables import block_map

    with Binary(file, system_map=system_map) as binary:
        image = image_of(binary)
        if by == "block":  # Before the recordings are read, which can take long.
            image.required(block_map.READER)
        with options.workers(jobs, cluster, keep_going) as workers:
            counts = read_counts(image, recordings, workers, pid)
        heat = heat_of(image, counts)
    if by == "block" and heat.blocks is None:
        raise AbsentError("its block map is stale, so only functions can be shown", file)
    if function is not None:
        heat = heat.of_function(find_function(heat, function, file))
    _write(heat, by, top, table_format, output)


def _write(heat: Heat, by: str | None, top: int | None, form: str, output: str | None) -> None:
    from postlink.core.files import output_file
    from postlink.core.table import concatenate
    from postlink.writers.heat import write_heat

    functions = None if by == "block" else heat.functions
    blocks = None if by == "function" else heat.blocks
    if form == "table":
        with output_file(output) as stream:
            write_heat(heat, functions, blocks, top, stream)
    else:
        table = blocks if by == "block" and blocks is not None else heat.functions
        options.write_table(concatenate([table, heat.remainders]), form, output)
