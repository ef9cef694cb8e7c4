"""Every table by its name: the file's own, and those that come from recordings of it."""

from collections.abc import Iterable

from postlink.binary import Binary
from postlink.core.files import PathLike
from postlink.core.table import Table
from postlink.tables import TABLE_NAMES


class Catalog:
    def __init__(self, binary: Binary, recordings: Iterable[PathLike]) -> None:
        self.binary = binary

    def present(self) -> list[str]:
        return [name for name in TABLE_NAMES if self.binary.has_table(name)]

    def table(self, name: str) -> Table:
        return self.binary.table(name)
