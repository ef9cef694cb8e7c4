from typing import Literal

import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_note


@options.command("calls", epilog=options.NAMING)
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
@click.option(
    "--annotations",
    type=options.PATH,
    help="A TOML file as for stack: its call targets, impossible calls and tasks are used.",
)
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
    annotations: str | None,
    type_ids: Literal["check", "trust", "ignore"],
) -> None:
    """Show callees, callers, paths, recursion and unreachable functions.

    With no function, the entry point, main, the interrupt handlers and the tasks are meant.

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
    from postlink.jobs.calls import render

    with options.open_binary(file) as binary:
        graph = postlink.call_graph(
            binary, type_ids=type_ids, annotations=annotations, functions=functions
        )
    note = ""
    with options.open_output() as stream:
        if path:
            calls = graph.path(*functions)
            render.write_path(calls, style, stream)
            if not len(calls):
                note = f"{file}: no chain of calls leads from {functions[0]} to {functions[1]}"
        elif cycles:
            groups = graph.cycles()
            render.write_cycles(groups, style, stream)
            note = "" if groups else "no function is recursive"
        elif unreachable:
            found = graph.unreachable(*functions)
            render.write_functions(found, style, stream)
            note = "" if len(found) else "every function can be reached"
        else:
            levels = 1 if depth is None and functions else depth or None
            calls = (graph.callers if callers else graph.callees)(*functions, depth=levels)
            render.write_tree(graph.functions(*functions), calls, callers, style, stream)
    if note:
        print_note(note)
    options.fail_unless(not (path and note))
