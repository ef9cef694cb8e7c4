import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats


def _complete_table(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from postlink.tables import table_names

    return [name for name in table_names() if name.startswith(start)]


@click.command("dump", cls=RefusesRepeats)
@click.argument("table", shell_complete=_complete_table)
@click.argument("file", type=options.PATH)
@options.table_format
@options.output
@options.debug_binary
@options.system_map
def command(
    table: str,
    file: str,
    table_format: str,
    output: str | None,
    debug_binary: str | None,
    system_map: str | None,
) -> None:
    """Print one table of a file.

    `postlink inspect FILE` lists the tables that a file has.

    \b
    Example:
      postlink dump blocks app --format csv -o blocks.csv
    """
    from postlink.program.binary import Binary

    options.check_order("table", table, file)
    with Binary(file, debug_binary=debug_binary, system_map=system_map) as binary:
        options.write_table(binary.table(table), table_format, output)
