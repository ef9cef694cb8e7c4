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
#: How many times larger than a perf.data its compressed records may be.
RECORDING_INFLATION = Limit("POSTLINK_MAX_RECORDING_INFLATION", 2000)
#: How many times larger than an object file its sections, names or functions may be together.
EXPANSION = Limit("POSTLINK_MAX_EXPANSION", 32)
#: How many times over the DWARF tables of a file may lead a reader through the same bytes.
DWARF_PASSES = Limit("POSTLINK_MAX_DWARF_PASSES", 256)
DWARF_DEPTH = Limit("POSTLINK_MAX_DWARF_DEPTH", 1024)
#: How deep the inlined calls of a profile may nest.
PROFILE_DEPTH = Limit("POSTLINK_MAX_PROFILE_DEPTH", 1024)
DEMANGLED_NAME = Limit("POSTLINK_MAX_DEMANGLED_BYTES", 1 << 16)

# Each of these becomes a Python object, which is far larger than its bytes in a file.
SECTIONS = Limit("POSTLINK_MAX_SECTIONS", 4_000_000)
MEMBERS = Limit("POSTLINK_MAX_MEMBERS", 500_000)
MAPPINGS = Limit("POSTLINK_MAX_MAPPINGS", 10_000_000)
RESPONSE_FILES = Limit("POSTLINK_MAX_RESPONSE_FILES", 10_000)

#: A smaller file counts as this large, since it is cheap to read whatever it expands to.
_SMALL_FILE = 2 << 20


def most_expanded(file_size: int) -> int:
    return EXPANSION.value * max(file_size, _SMALL_FILE)


def check_expansion(size: int, parts: str, file_size: int, file: str) -> None:
    """`parts` that overlap or are compressed come to `size` bytes, in a file of `file_size`."""
    times = -(-size // max(file_size, _SMALL_FILE))
    EXPANSION.check(times, f"the size of its {parts}, as a multiple of the file's own,", file)
