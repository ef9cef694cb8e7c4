from __future__ import annotations

from typing import TYPE_CHECKING

import click

from postlink.cli import options
from postlink.cli.messages import print_note
from postlink.cli.repeats import RefusesRepeats

if TYPE_CHECKING:
    from postlink.jobs.hot.heat import Heat
    from postlink.program.image import Image
    from postlink.recordings.samples import SampleCounts


@click.command("hot", cls=RefusesRepeats, epilog=options.NAMING)
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--by",
    type=click.Choice(["function", "block", "edge", "call"]),
    help="Show only this table. By default, people get functions and blocks.",
)
@click.option("--function", metavar="FUNCTION", help="Show only this function.")
@click.option(
    "--graph",
    type=options.OUTPUT,
    metavar="OUT",
    help="Draw the --function, or the hottest one, as DOT; or as SVG if OUT ends in .svg.",
)
@options.pid
@options.top
@options.table_format
@options.output
@options.debug_binary
@options.system_map
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    by: str | None,
    function: str | None,
    graph: str | None,
    pid: int | None,
    top: int | None,
    table_format: str,
    output: str | None,
    debug_binary: str | None,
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
      postlink hot app app.data --function main --graph main.svg
      postlink hot app recordings/ --jobs 8 --by block --format csv
    """
    from postlink.jobs.hot.heat import find_function, heat_of
    from postlink.profiles.sampled_code import read_checked_counts
    from postlink.program.binary import Binary, image_of

    if graph is not None and (by or output or table_format != "table"):
        raise click.UsageError("--graph draws in place of a table: leave out --by, --format and -o")
    with Binary(file, debug_binary=debug_binary, system_map=system_map) as binary:
        image = image_of(binary)
        if graph is not None or by not in (None, "function"):
            _require_blocks(image)  # Before the recordings are read, which can take long.
        with options.workers(jobs, cluster, keep_going) as workers:
            counts = read_checked_counts(image, recordings, workers, pid)
        heat = heat_of(image, counts)
        address = None if function is None else find_function(heat, image.file, function)
        heat = heat.of_function(address) if address else heat
        if graph is not None:
            _draw(image, counts, address or _hottest_with_blocks(heat, file), graph)
        elif by in ("edge", "call"):
            _write_flow(image, counts, by, address, top, table_format, output)
        elif table_format == "table":
            _write_report(image, heat, by, top, output)
        else:
            _write_rows(heat, by or ("block" if address else "function"), table_format, output)


def _require_blocks(image: Image) -> None:
    from postlink.program.control_flow import check_is_as_linked
    from postlink.tables import block_map

    check_is_as_linked(image.file)
    image.required(block_map.READER)


def _write_report(
    image: Image, heat: Heat, by: str | None, top: int | None, output: str | None
) -> None:
    from postlink.core.files import output_file
    from postlink.jobs.hot.render import write_heat
    from postlink.tables import block_map

    functions = None if by == "block" else heat.functions
    blocks = None if by == "function" else heat.blocks
    with output_file(output) as stream:
        write_heat(heat, functions, blocks, top, stream)
    if by is None and not image.reading(block_map.READER):
        print_note(f"blocks need a block map; {block_map.READER.how_to_get('blocks', image.file)}")


def _write_rows(heat: Heat, by: str, table_format: str, output: str | None) -> None:
    from postlink.core.table import concatenate

    table = heat.blocks if by == "block" and heat.blocks is not None else heat.functions
    options.write_table(concatenate([table, heat.remainders]), table_format, output)


def _write_flow(
    image: Image,
    counts: SampleCounts,
    by: str,
    address: int | None,
    top: int | None,
    table_format: str,
    output: str | None,
) -> None:
    from postlink.jobs.hot.heat import busiest_rows
    from postlink.profiles.flow.graphs import graphs_of

    graphs = graphs_of(image, counts)
    table = busiest_rows(graphs.edges if by == "edge" else graphs.calls, address)
    shown = table.take(slice(top)) if table_format == "table" else table
    options.write_table(shown, table_format, output)
    if len(shown) < len(table):
        print_note(f"{len(table) - len(shown):,} more; --top 0 shows all")
    elif not len(table):
        print_note(f"no {by} was sampled")


def _hottest_with_blocks(heat: Heat, file: str) -> int:
    from postlink.core.errors import AbsentError

    mapped = {row.function_address for row in heat.blocks or () if row.id is not None}
    for row in heat.functions:
        if row.address in mapped:
            return int(row.address)
    raise AbsentError("no function with a block map has samples", file)


def _draw(image: Image, counts: SampleCounts, address: int, path: str) -> None:
    from postlink.jobs.hot.drawing import draw_flow_graph
    from postlink.profiles.flow.graphs import graphs_of

    draw_flow_graph(graphs_of(image, counts), address, path)
