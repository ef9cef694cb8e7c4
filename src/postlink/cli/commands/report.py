import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats


@click.command("report", cls=RefusesRepeats)
@click.argument("file", type=options.PATH)
@options.recordings
@click.option(
    "-o", "--output", type=options.OUTPUT, metavar="OUT", required=True, help="The page to write."
)
@options.debug_binary
@options.system_map
@options.pid
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    output: str,
    debug_binary: str | None,
    system_map: str | None,
    pid: int | None,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Write one HTML page about a file, which works offline.

    It shows the file's tables, functions, deepest stacks and kernel sites. A recording adds a map
    of the hot code, the blocks of hot functions, and the types at virtual calls.

    \b
    Example:
      postlink report app --recording app.data -o app.html
    """
    from postlink.jobs.report.page import write_report
    from postlink.program.binary import Binary

    with (
        Binary(file, debug_binary=debug_binary, system_map=system_map) as binary,
        options.workers(jobs, cluster, keep_going) as workers,
    ):
        write_report(binary, output, recordings, pid=pid, workers=workers)
