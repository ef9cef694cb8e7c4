import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats


@click.command("vtables", cls=RefusesRepeats)
@click.argument("file", type=options.PATH)
@click.argument("recordings", metavar="RECORDING...", type=options.PATH, nargs=-1, required=True)
@options.top
@options.pid
@options.debug_binary
@options.dwp
@options.table_format
@options.output
@options.many_inputs
def command(
    file: str,
    recordings: tuple[str, ...],
    top: int | None,
    pid: int | None,
    debug_binary: str | None,
    dwp: str | None,
    table_format: str,
    output: str | None,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Show which types each virtual call sees.

    A recording needs data addresses, as from postlink record or perf mem record. It may also be a
    directory or an @LIST. A site is monomorphic if one type has 95% of at least 20 samples.

    \b
    Example:
      postlink record -o app.data -- ./app
      postlink vtables app app.data
    """
    from postlink.core.files import output_file
    from postlink.jobs.vtables import render as report
    from postlink.jobs.vtables.sites import virtual_calls
    from postlink.program.binary import Binary

    with (
        Binary(file, debug_binary=debug_binary) as binary,
        options.workers(jobs, cluster, keep_going) as workers,
    ):
        table = virtual_calls(binary, recordings, dwp=dwp, pid=pid, workers=workers)
    if table_format == "table":
        with output_file(output) as stream:
            report.write(table, stream, top)
    else:
        options.write_table(table, table_format, output)
