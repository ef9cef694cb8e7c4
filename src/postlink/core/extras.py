"""Libraries that are installed only with one of the package's extras."""

import importlib
from typing import Any

from postlink.core.errors import UsageError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = (
            f"this needs the '{extra}' extra ({module} is not installed); "
            f"in postlink's checkout, run: pip install '.[{extra}]'"
        )
        raise UsageError(cause) from error
