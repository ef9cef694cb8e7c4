"""A module for each side table. A module listed here is known to every command."""

import importlib
from collections.abc import Iterator
from typing import Any

from postlink.core.errors import UsageError
from postlink.core.wording import did_you_mean
from postlink.tables.reader import Reader

#: Each has a `READER`, or several `READERS`.
MODULES = [
    "functions",
    "block_map",
    "call_graph",
    "stack_sizes",
    "pseudo_probes",
    "bolt_translation",
    "cgdata",
    "kernel.readers",
    "sizes",
]
#: Likewise, for the tables of higher layers. Of those, this layer knows only their `Reader`s.
PLUGINS = ["postlink.profiles.tables"]
#: Those with no `Reader.explain`, which a look-up need not import.
_UNEXPLAINING = {"functions", "call_graph", "stack_sizes", "cgdata", "sizes", *PLUGINS}


def iter_readers(to_explain: bool = False) -> Iterator[Reader[Any]]:
    """A module is imported when it is reached, as most commands need only the first few."""
    for name in [*MODULES, *PLUGINS]:
        if not (to_explain and name in _UNEXPLAINING):
            module = importlib.import_module(name if name in PLUGINS else f"{__name__}.{name}")
            yield from getattr(module, "READERS", None) or [module.READER]


def table_names() -> list[str]:
    return [name for reader in iter_readers() for name in reader.tables]


def reader_of(table: str) -> Reader[Any]:
    for reader in iter_readers():
        if table in reader.tables:
            return reader
    hint = did_you_mean(table, table_names()) or f"; the tables are {', '.join(table_names())}"
    raise UsageError(f"there is no table called {table!r}{hint}")
