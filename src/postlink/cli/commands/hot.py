from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_note

if TYPE_CHECKING:
    from postlink import Binary
    from postlink.recordings.reading import Recordings

_OF_BLOCKS = ("block", "edge", "call")
_OF_STACKS = ("pprof", "folded")


@options.command("hot", epilog=options.NAMING)
@click.argument("inputs", metavar="[FILE] RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--by",
    type=click.Choice(["function", "line", "file", "caller", *_OF_BLOCKS]),
    help="Show only this table. By default, people get functions, a FILE's blocks, and callers.",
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
@options.formats(
    "table_format",
    ["table", "csv", "json", "jsonl", "parquet", *_OF_STACKS],
    "The table format is for people; pprof and folded hold the call stacks, for flame graphs.",
)
@options.output
@options.debug_binary
@options.system_map
@options.many_inputs
def command(
    inputs: tuple[str, ...],
    by: str | None,
    function: str | None,
    graph: str | None,
    pid: int | None,
    top: int | None,
    table_format: str,
    output: str | None,
    full_names: bool,
    debug_binary: str | None,
    system_map: str | None,
) -> None:
    """Show which functions, lines and blocks the samples fall in.

    A RECORDING is perf.data or the text of perf script, a directory of them, or @LIST. With no
    FILE, all binaries that ran are found by path and build id. Lines need -g, and blocks a FILE
    built with -fbasic-block-address-map.

    \b
    Example:
      postlink record --call-stacks -o app.data -- ./app
      postlink hot app.data
      postlink hot app.data --by line
      postlink hot app.data --format pprof -o app.pprof
      postlink hot app app.data --function main --graph main.svg
      postlink hot app recordings/ --jobs 8 --by block --format csv
    """
    from postlink.jobs.hot import choice, render_spots

    file, recordings = choice.split_inputs(inputs)
    if graph is not None and (by or output or table_format != "table"):
        raise click.UsageError("--graph draws in place of a table: leave out --by, --format and -o")
    if by and table_format in _OF_STACKS:
        raise click.UsageError(f"--format {table_format} holds all stacks: leave out --by")
    if file is None and (by in _OF_BLOCKS or graph or debug_binary or system_map):
        cause = "blocks, edges, calls, --graph, --debug-binary and --system-map are of one binary"
        raise click.UsageError(f"{cause}: give it before the recordings")
    is_of_file = file and by not in ("line", "file", "caller") and table_format not in _OF_STACKS
    with contextlib.ExitStack() as opened:
        binaries = [opened.enter_context(options.open_binary(file))] if file else []
        if graph is not None or by in _OF_BLOCKS:
            choice.check_has_blocks(binaries[0])
        if is_of_file and function is not None:
            choice.check_function(binaries[0], function)
        with_callers = not is_of_file or (table_format == "table" and not (by or graph))
        with options.reading_inputs() as workers:
            recorded = postlink.read_recordings(
                binaries, recordings, pid=pid, workers=workers, call_stacks=with_callers
            )
        if is_of_file:
            _show_heat(binaries[0], recorded, by, function, graph, top, table_format)
            return
        spots = postlink.hotspots(recorded, binaries, pid=pid)
        if file and table_format not in _OF_STACKS:
            spots = spots.of_binary(binaries[0])
        spots = spots if function is None else spots.of_function(function)
        if table_format in _OF_STACKS:
            write = spots.write_pprof if table_format == "pprof" else spots.write_folded
            write(output, full_names=full_names)
        elif table_format == "table":
            with options.open_output() as stream:
                render_spots.write_hotspots(spots, by, top, stream)
        else:
            options.print_table(render_spots.table_of(spots, by))


def _show_heat(
    binary: Binary,
    recorded: Recordings,
    by: str | None,
    function: str | None,
    graph: str | None,
    top: int | None,
    table_format: str,
) -> None:
    from postlink.jobs.hot import choice, render, render_spots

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
        options.print_table(choice.for_users(shown, binary))
        note = render.note_on_rows(by, shown, rows)
    elif table_format == "table":
        spots = None if by else choice.callers_in(binary, recorded, address)
        with options.open_output() as stream:
            render.write_heat(choice.heat_for_users(heat, binary), by, top, stream)
            if spots:
                render_spots.write_callers(spots, top, stream)
        note = None if by else render.note_on_blocks(binary)
    else:
        heat = choice.heat_for_users(heat, binary)
        options.print_table(choice.sample_rows(heat, by == "block" if by else bool(address)))
    if note:
        print_note(note)
