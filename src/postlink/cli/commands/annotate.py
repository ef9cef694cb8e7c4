import click

import postlink
from postlink.cli import options
from postlink.cli.messages import print_note


@options.command("annotate", epilog=options.NAMING)
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--function",
    "functions",
    metavar="FUNCTION",
    multiple=True,
    help="Show this function, and not the hottest. May be repeated.",
)
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="Show the N hottest.")
@click.option("--instructions", is_flag=True, help="Show the instructions, with their lines.")
@options.source_map
@options.pid
@options.as_json
@options.output
@options.debug_binary
@options.system_map
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    functions: tuple[str, ...],
    top: int | None,
    instructions: bool,
    source_map: dict[str, str],
    pid: int | None,
    as_json: bool,
) -> None:
    """Show a function's source or instructions, with counts.

    Each line has its samples. With branch stacks it also has its executions, the share of each
    branch that was taken, and where indirect calls went.

    \b
    Example:
      postlink annotate app app.data
      postlink annotate app app.data --function parse --instructions
      postlink annotate app app.data --source-map /build/app=.
    """
    from postlink.jobs.annotate import render
    from postlink.jobs.hot.choice import check_function

    with options.open_binary(file) as binary:
        for function in functions:
            check_function(binary, function)
        with options.reading_inputs() as workers:
            recorded = postlink.read_recordings(binary, recordings, pid=pid, workers=workers)
        found = postlink.annotate(
            binary, recorded, functions or None, top=top, source_map=source_map
        )
    with options.open_output() as stream:
        if as_json:
            render.write_annotations_json(found, stream)
        else:
            render.write_annotations(found, instructions, stream)
    if not as_json and (note := render.missing_source(found)):
        print_note(note)
