"""A module for each side table. A module listed here is known to every command."""

from typing import Any

from postlink.core.errors import UsageError
from postlink.core.names import did_you_mean
from postlink.tables import block_map, call_graph, cgdata, functions, kernel, stack_sizes
from postlink.tables.reader import Reader

READERS: tuple[Reader[Any], ...] = (
    functions.READER,
    block_map.READER,
    call_graph.READER,
    stack_sizes.READER,
    *cgdata.READERS,
    *kernel.READERS,
)

TABLE_NAMES = tuple(name for reader in READERS for name in reader.tables)


def reader_of(table: str) -> Reader[Any]:
    for reader in READERS:
        if table in reader.tables:
            return reader
    hint = did_you_mean(table, TABLE_NAMES) or f"; the tables are {', '.join(TABLE_NAMES)}"
    raise UsageError(f"there is no table called {table!r}{hint}")
