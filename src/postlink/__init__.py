"""Read the side tables that compilers leave in binaries.

Start with `open`, which returns a `Binary`. Only the names exported here are offered to users.

Inside, each layer imports only those below it: `cli`, `writers`, `analysis`, `binary`, `image`,
then `tables`, `code` and `recordings`, then `objfile`, and `core`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from postlink.core.errors import (
    AbsentError,
    CorruptError,
    FileError,
    LimitError,
    PostlinkError,
    PostlinkWarning,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from postlink.analysis.inspection import inspect
    from postlink.binary import Binary, open
    from postlink.core.table import Table

__all__ = [
    "AbsentError",
    "Binary",
    "CorruptError",
    "FileError",
    "LimitError",
    "PostlinkError",
    "PostlinkWarning",
    "Table",
    "UnsupportedError",
    "UsageError",
    "inspect",
    "open",
]

# Imported on first use, so that `postlink --help` does not wait for NumPy.
_MODULE_OF = {
    "Binary": "binary",
    "Table": "core.table",
    "inspect": "analysis.inspection",
    "open": "binary",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'postlink' has no attribute {name!r}")
        return getattr(importlib.import_module(f"postlink.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
