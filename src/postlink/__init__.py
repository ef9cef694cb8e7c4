"""Read the side tables that compilers leave in binaries.

Start with `open`, which returns a `Binary`. Only the names in `__init__.pyi` are offered to users.

Inside, each layer imports only those below it: `cli`, `jobs`, `profiles`, then `program` and
`recordings`, then `tables`, `dwarf` and `arch`, then `objfile`, and `core`.
"""

import importlib
import pkgutil
import re

# Each name is imported on first use, so that `postlink --help` starts at once.
_STUB = pkgutil.get_data(__name__, "__init__.pyi").decode()
_MODULE_OF = {name: module for module, name in re.findall(r"from (\S+) import \W*(\w+)", _STUB)}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'postlink' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
