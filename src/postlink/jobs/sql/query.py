"""SQL across a binary's tables, on DuckDB."""

import re
from typing import Any

from postlink.core.arrow import from_arrow
from postlink.core.demangling import demangle
from postlink.core.errors import AbsentError, CorruptError, UnsupportedError, UsageError, warn
from postlink.core.extras import require
from postlink.core.parallel import Workers
from postlink.core.table import Kind, Table
from postlink.core.wording import option
from postlink.jobs.sql.catalog import SqlTables
from postlink.program.binary import Binary
from postlink.recordings.reading import Recorded

_UNKNOWN_TABLE = re.compile(r"Table with name (.*?) does not exist")
_LISTS_TABLES = re.compile(
    r"show[\W_]+(all\W+)?tables|information_schema|sqlite_master|duckdb_(views|columns)", re.I
)
_SETTINGS = {
    "autoinstall_known_extensions": False,  # No query reaches for the network unasked.
    "python_enable_replacements": False,  # Or a Python variable could pass for a table.
    "temp_directory": "",  # Or a large query would leave files in the working directory.
}
_PLAIN_TYPES = re.compile(
    r"u?(tiny|small|big|huge)int|u?integer|float|double|decimal|boolean|varchar"
)


def sql(
    binary: Binary,
    query: str,
    recordings: Recorded = (),
    *,
    pid: int | None = None,
    workers: Workers | None = None,
) -> Table:
    """The result of the last statement of `query`. A table is decoded only if it is used."""
    duckdb = require("duckdb", extra="sql")
    require("pyarrow", extra="sql")
    try:
        with duckdb.connect(config=_SETTINGS) as connection:
            catalog = SqlTables(binary, recordings, pid, workers)
            return _Session(duckdb, connection, catalog).run(query)
    except duckdb.Error as error:
        # What follows the first blank line repeats the query.
        cause = " ".join(str(error).partition("\n\n")[0].split())
        raise UsageError(f"the query failed: {cause}{_hint(cause, recordings)}") from error
    except UnicodeError as error:
        raise UsageError("the query is not valid UTF-8") from error


def _hint(cause: str, recordings: Recorded) -> str:
    if re.search(r'column "(samples|executions)" not found', cause) and not recordings:
        return f" (samples come with {option('--recording', 'recordings=')})"
    if re.search(r'syntax error at or near "x[0-9a-f]+"', cause, re.I):
        return " (write a hex number in quotes, as in address = '0x2060')"
    return ""


class _Session:
    def __init__(self, duckdb: Any, connection: Any, catalog: SqlTables) -> None:
        self.duckdb, self.connection, self.catalog = duckdb, connection, catalog
        self.kinds: dict[str, Kind] = {}
        self.registered: set[str] = set()
        connection.execute("SET enable_progress_bar = false")
        connection.create_function("demangle", demangle, ["VARCHAR"], "VARCHAR")

    def run(self, query: str) -> Table:
        if not query.encode().strip(b"; \t\r\n"):
            raise UsageError("the query is empty")
        if _LISTS_TABLES.search(query):
            self._register_all()
        relation = None
        for statement in self.connection.extract_statements(query):
            relation = self._bind(statement)
        if relation is None:  # Such as COPY, which has done its work and returns nothing.
            return Table({}, 0)
        rows = self._in_plain_types(relation).to_arrow_table()
        return Table(from_arrow(rows, self.kinds), rows.num_rows)

    def _bind(self, statement: Any) -> Any:
        """DuckDB knows best which names are tables, so each is supplied when it is missed."""
        while True:
            try:
                return self.connection.sql(statement)
            except self.duckdb.CatalogException as error:
                missed = _UNKNOWN_TABLE.search(str(error))
                if missed is None or missed[1].lower() in self.registered:
                    raise
                self._register(missed[1].lower())

    def _register_all(self) -> None:
        """One table that cannot be made must not hide the others."""
        for name in self.catalog.present():
            try:
                self._register(name)
            except AbsentError:  # Such as `virtual_calls`, where no sampled load read a vtable.
                continue
            except (CorruptError, UnsupportedError) as error:
                warn(f"the {name} table is not listed: {error}")

    def _register(self, name: str) -> None:
        table = self.catalog.table(name)
        self.connection.register(name, table.to_arrow())
        self.registered.add(name)
        # So that a result's `address` is still shown in hex, and its `function` demangled.
        self.kinds = {column: table.column(column).kind for column in table.columns} | self.kinds

    def _in_plain_types(self, relation: Any) -> Any:
        """Lists, dates and the like become text. Columns of one name get a number."""
        names: list[str] = []
        expressions = []
        for position, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True)):
            while name in names:
                name += f"_{position + 1}"
            names.append(name)
            cast = "" if _PLAIN_TYPES.fullmatch(kind.id) and kind.id != "uhugeint" else "::VARCHAR"
            quoted = name.replace('"', '""')
            expressions.append(f'#{position + 1}{cast} AS "{quoted}"')
        return relation.project(", ".join(expressions))
