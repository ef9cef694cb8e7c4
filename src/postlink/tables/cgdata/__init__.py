"""LLVM's codegen data."""

from typing import Any

from postlink.tables.reader import Reader

READERS: tuple[Reader[Any], ...] = ()
