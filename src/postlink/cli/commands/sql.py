import click

import postlink
from postlink.cli import options


@options.command("sql")
@click.argument("query")
@click.argument("file", type=options.PATH)
@options.recordings
@options.table_format
@options.output
@options.debug_binary
@options.system_map
@options.pid
@options.many_inputs
def command(query: str, file: str, recordings: tuple[str, ...], pid: int | None) -> None:
    """Ask any question across a file's tables, in DuckDB's SQL.

    "SHOW TABLES" lists the tables and "DESCRIBE blocks" the columns of one. demangle(name) gives
    a name as its author wrote it. QUERY may be @FILE, or - for standard input.

    \b
    Example:
      postlink sql "SELECT function, size FROM stack_sizes ORDER BY size DESC LIMIT 5" app
    """
    from postlink.core.user_input import read_text

    options.check_order("query", query, file)
    if query == "-" or query.startswith("@"):
        query = read_text(query.removeprefix("@"))
    with options.open_binary(file) as binary, options.reading_inputs() as workers:
        table = postlink.sql(binary, query, recordings, pid=pid, workers=workers)
    if table.columns:
        options.print_table(table, keep_order=True)
