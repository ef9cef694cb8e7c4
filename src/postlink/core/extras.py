"""Libraries that postlink works without: those of its extras, and data frames."""

import importlib
from typing import Any

from postlink.core.errors import UsageError


def require(module: str, extra: str | None = None) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if extra is None:
            raise UsageError(f"{module} is not installed; run: pip install {module}") from error
        cause = (
            f"this needs the '{extra}' extra ({module} is not installed); "
            f"in postlink's checkout, run: pip install '.[{extra}]'"
        )
        raise UsageError(cause) from error
