"""Limits that keep a small hostile file from using all memory or time.

Each is read from the environment when it is checked, so that worker processes share it.
"""

import os
from dataclasses import dataclass

from postlink.core.errors import LimitError, UsageError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        if not text.isdecimal():
            raise UsageError(f"{self.variable} must be a whole number, not {text!r}")
        return int(text)

    def check(
        self,
        amount: int,
        what: str,
        file: str,
        section: str | None = None,
        offset: int | None = None,
    ) -> None:
        if amount > self.value:
            cause = f"{what} is past the limit of {self.value:,}; set {self.variable} to raise it"
            raise LimitError(cause, file, section, offset)


#: Bytes of one compressed section. They are declared, so refusal costs nothing.
INFLATED_SECTION = Limit("POSTLINK_MAX_SECTION_BYTES", 8 << 30)
#: Bytes of a compressed file, such as a kernel module, which are only known by inflating it.
INFLATED_FILE = Limit("POSTLINK_MAX_INFLATED_FILE_BYTES", 1 << 30)
#: How many times over the DWARF tables of a file may lead a reader through the same bytes.
DWARF_PASSES = Limit("POSTLINK_MAX_DWARF_PASSES", 256)
