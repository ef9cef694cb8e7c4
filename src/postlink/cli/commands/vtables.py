import click

import postlink
from postlink.cli import options


@options.command("vtables")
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
    dwp: str | None,
    table_format: str,
) -> None:
    """Show which types each virtual call sees.

    A recording needs data addresses, as from postlink record or perf mem record. It may also be a
    directory or an @LIST. A site is monomorphic if one type has 95% of at least 20 samples.

    \b
    Example:
      postlink record -o app.data -- ./app
      postlink vtables app app.data
    """
    from postlink.jobs.vtables import render

    with options.open_binary(file) as binary, options.reading_inputs() as workers:
        table = postlink.virtual_calls(binary, recordings, dwp=dwp, pid=pid, workers=workers)
    if table_format == "table":
        with options.open_output() as stream:
            render.write(table, top, stream)
    else:
        options.print_table(table)
