from typing import Any

import click

import postlink
from postlink.cli import options


@options.command("report", epilog=options.NAMING)
@click.argument("file", type=options.PATH)
@options.recordings
@click.option(
    "-o", "--output", type=options.OUTPUT, metavar="OUT", required=True, help="The page to write."
)
@click.option(
    "--source", is_flag=True, help="Put the source of hot lines and functions into the page."
)
@options.source_map
@options.stack_roots
@click.option(
    "--budget",
    type=options.byte_count,
    metavar="BYTES",
    help="Show which stacks are not proved to need no more. As 2048, 0x800 or 2K.",
)
@options.stack_annotations
@options.stack_usage
@options.type_ids
@click.option(
    "--diff", type=options.PATH, metavar="JSON", help="Show what postlink diff --json wrote."
)
@click.option(
    "--optimize",
    type=options.PATH,
    metavar="JSON",
    help="Show what postlink optimize --json wrote.",
)
@options.debug_binary
@options.system_map
@options.pid
@options.many_inputs
def command(
    file: str, recordings: tuple[str, ...], output: str, pid: int | None, **choices: Any
) -> None:
    """Write one HTML page about a file, which works offline.

    It shows the file's deepest stacks, sizes, functions and kernel sites. A recording adds a flame
    graph, the hot lines, the gain of a layout, and the types at virtual calls.

    \b
    Examples:
      postlink report app --recording app.data -o app.html
      postlink report firmware.elf --annotations stack.toml -o firmware.html
    """
    own = options.without_shared(choices)
    with options.open_binary(file) as binary, options.reading_inputs() as workers:
        postlink.write_report(binary, output, recordings, pid=pid, workers=workers, **own)
