from __future__ import annotations

from typing import TYPE_CHECKING, BinaryIO, Literal

import click

from postlink.cli import options
from postlink.cli.messages import print_note
from postlink.cli.repeats import RefusesRepeats

if TYPE_CHECKING:
    from postlink.jobs.calls.queries import CallGraph


@click.command("calls", cls=RefusesRepeats, epilog=options.NAMING)
@click.argument("file", type=options.PATH)
@click.argument("functions", metavar="[FUNCTION]...", nargs=-1)
@click.option("--callers", is_flag=True, help="Show what calls the functions, not what they call.")
@click.option("--path", is_flag=True, help="Show a shortest path from one function to another.")
@click.option("--cycles", is_flag=True, help="Show the groups of functions that are recursive.")
@click.option("--unreachable", is_flag=True, help="List what the functions can never reach.")
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    metavar="N",
    help="Levels of callers or callees; 0 is all. Default: 1, or all if no function is named.",
)
@options.formats("style", ["tree", "json", "dot"], "DOT is for Graphviz.")
@options.type_ids
@options.debug_binary
@options.output
def command(
    file: str,
    functions: tuple[str, ...],
    callers: bool,
    path: bool,
    cycles: bool,
    unreachable: bool,
    depth: int | None,
    style: str,
    type_ids: Literal["check", "trust", "ignore"],
    debug_binary: str | None,
    output: str | None,
) -> None:
    """Show callees, callers, paths, recursion and unreachable functions.

    With no function, the entry point, main and the interrupt handlers are meant.

    \b
    Examples:
      postlink calls app main --depth 2
      postlink calls app --callers 'Parser::*'
      postlink calls app --path main malloc
      postlink calls app --cycles --format dot | dot -Tsvg > cycles.svg
    """
    if callers + path + cycles + unreachable > 1:
        raise click.UsageError("Give only one of --callers, --path, --cycles and --unreachable.")
    if (path and len(functions) != 2) or (callers and not functions) or (cycles and functions):
        raise click.UsageError("--path takes two functions, --callers some, and --cycles none.")
    if depth is not None and (path or cycles or unreachable):
        raise click.UsageError("--depth is only for callers and callees.")
    from postlink.core.files import output_file
    from postlink.jobs.calls.queries import call_graph
    from postlink.program.binary import Binary

    with Binary(file, debug_binary=debug_binary) as binary:
        graph = call_graph(binary, type_ids=type_ids)
    with output_file(output) as stream:
        if path:
            is_found = _path(graph, functions, style, stream)
        elif cycles or unreachable:
            (_cycles if cycles else _unreachable)(graph, functions, style, stream)
        else:
            levels = bool(functions) if depth is None else depth
            _tree(graph, functions, callers, int(levels) or None, style, stream)
    if path and not is_found:
        print_note(f"{file}: no chain of calls leads from {functions[0]} to {functions[1]}")
        click.get_current_context().exit(1)


def _tree(
    graph: CallGraph,
    names: tuple[str, ...],
    backward: bool,
    depth: int | None,
    style: str,
    stream: BinaryIO,
) -> None:
    from postlink.core.formats.json import write_json
    from postlink.jobs.calls import render as writer

    roots = graph.functions(*names)
    calls = (graph.callers if backward else graph.callees)(*names, depth=depth)
    if style == "json":
        write_json({"functions": writer.rows_of(roots), "calls": writer.rows_of(calls)}, stream)
    elif style == "dot":
        writer.write_calls_dot(roots, [calls], stream)
    else:
        writer.write_tree(roots, calls, backward, stream)


def _path(graph: CallGraph, names: tuple[str, ...], style: str, stream: BinaryIO) -> bool:
    from postlink.core.formats.json import write_json
    from postlink.jobs.calls import render as writer

    calls = graph.path(*names)
    if style == "json":
        write_json({"calls": writer.rows_of(calls)}, stream)
    elif style == "dot":
        writer.write_calls_dot(None, [calls], stream)
    else:
        writer.write_path(calls, stream)
    return len(calls) > 0


def _cycles(graph: CallGraph, names: tuple[str, ...], style: str, stream: BinaryIO) -> None:
    from postlink.core.formats.json import write_json
    from postlink.jobs.calls import render as writer

    cycles = graph.cycles()
    if style == "json":
        write_json({"cycles": [{"calls": writer.rows_of(calls)} for calls in cycles]}, stream)
    elif style == "dot":
        writer.write_calls_dot(None, cycles, stream)
    else:
        writer.write_cycles(cycles, stream)
    if not cycles:
        print_note("no function is recursive")


def _unreachable(graph: CallGraph, names: tuple[str, ...], style: str, stream: BinaryIO) -> None:
    from postlink.core.formats.json import write_json
    from postlink.jobs.calls import render as writer

    functions = graph.unreachable(*names)
    if style == "json":
        write_json({"functions": writer.rows_of(functions)}, stream)
    elif style == "dot":
        writer.write_calls_dot(functions, [], stream)
    else:
        writer.write_functions(functions, stream)
    if not len(functions):
        print_note("every function can be reached")
