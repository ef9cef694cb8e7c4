import click

from postlink.cli import options


def _complete_table(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from postlink.tables import table_names

    return [name for name in table_names() if name.startswith(start)]


@options.command("dump")
@click.argument("table", shell_complete=_complete_table)
@click.argument("file", type=options.PATH)
@options.table_format
@options.output
@options.debug_binary
@options.system_map
def command(table: str, file: str) -> None:
    """Print one table of a file.

    `postlink inspect FILE` lists the side tables that a file has. There are also
    the tables of its size: memory, sections, variables and contents.

    \b
    Example:
      postlink dump blocks app --format csv -o blocks.csv
    """
    options.check_order("table", table, file)
    with options.open_binary(file) as binary:
        options.print_table(binary.table(table))
