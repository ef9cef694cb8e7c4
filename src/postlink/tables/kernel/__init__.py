"""The Linux kernel's tables."""

from typing import Any

from postlink.tables.reader import Reader

READERS: tuple[Reader[Any], ...] = ()
