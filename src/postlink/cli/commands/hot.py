import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_note


@options.command("hot", epilog=options.NAMING)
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
    from postlink.jobs.hot import choice, render

    if graph is not None and (by or output or table_format != "table"):
        raise click.UsageError("--graph draws in place of a table: leave out --by, --format and -o")
    with options.open_binary(file) as binary:
        if graph is not None or by not in (None, "function"):
            choice.check_has_blocks(binary)
        with options.reading_inputs() as workers:
            recorded = postlink.read_recordings(binary, recordings, pid=pid, workers=workers)
        heat = postlink.hot(binary, recorded)
        address = None if function is None else choice.find_function(heat, binary, function)
        heat = heat.of_function(address) if address else heat
        note = None
        if graph is not None:
            address = address or choice.hottest_with_blocks(heat, binary)
            postlink.draw_flow_graph(postlink.flow_graphs(binary, recorded), address, graph)
        elif by in ("edge", "call"):
            graphs = postlink.flow_graphs(binary, recorded)
            rows = choice.busiest_rows(graphs.edges if by == "edge" else graphs.calls, address)
            shown = rows.take(slice(top)) if table_format == "table" else rows
            options.print_table(shown)
            note = render.note_on_rows(by, shown, rows)
        elif table_format == "table":
            with options.open_output() as stream:
                render.write_heat(heat, by, top, stream)
            note = None if by else render.note_on_blocks(binary)
        else:
            options.print_table(choice.sample_rows(heat, by == "block" if by else bool(address)))
    if note:
        print_note(note)
