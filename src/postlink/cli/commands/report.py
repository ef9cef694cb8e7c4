import click

import postlink
from postlink.cli import options


@options.command("report")
@click.argument("file", type=options.PATH)
@options.recordings
@click.option(
    "-o", "--output", type=options.OUTPUT, metavar="OUT", required=True, help="The page to write."
)
@options.debug_binary
@options.system_map
@options.pid
@options.many_inputs
def command(file: str, recordings: tuple[str, ...], output: str, pid: int | None) -> None:
    """Write one HTML page about a file, which works offline.

    It shows the file's tables, functions, deepest stacks and kernel sites. A recording adds a map
    of the hot code, the blocks of hot functions, and the types at virtual calls.

    \b
    Example:
      postlink report app --recording app.data -o app.html
    """
    with options.open_binary(file) as binary, options.reading_inputs() as workers:
        postlink.write_report(binary, output, recordings, pid=pid, workers=workers)
