import click

from postlink.cli import options
from postlink.cli.repeats import RefusesRepeats


@click.command("sql", cls=RefusesRepeats)
@click.argument("query")
@click.argument("file", type=options.PATH)
@options.recordings
@options.table_format
@options.output
@options.debug_binary
@options.system_map
@options.pid
@options.many_inputs
def command(
    query: str,
    file: str,
    recordings: tuple[str, ...],
    table_format: str,
    output: str | None,
    debug_binary: str | None,
    system_map: str | None,
    pid: int | None,
    jobs: int,
    cluster: str | None,
    keep_going: bool,
) -> None:
    """Ask any question across a file's tables, in DuckDB's SQL.

    "SHOW TABLES" lists the tables and "DESCRIBE blocks" the columns of one. demangle(name) gives
    a name as its author wrote it. QUERY may be @FILE, or - for standard input.

    \b
    Example:
      postlink sql "SELECT function, size FROM stack_sizes ORDER BY size DESC LIMIT 5" app
    """
    from postlink.core.typed import read_text
    from postlink.jobs.sql.query import sql
    from postlink.program.binary import Binary

    options.check_order("query", query, file)
    if query == "-" or query.startswith("@"):
        query = read_text(query.removeprefix("@"))
    with (
        Binary(file, debug_binary=debug_binary, system_map=system_map) as binary,
        options.workers(jobs, cluster, keep_going) as workers,
    ):
        table = sql(binary, query, recordings, pid=pid, workers=workers)
    if table.columns:
        options.write_table(table, table_format, output, keep_order=True)
