"""The size of each function's stack frame (`.stack_sizes`)."""

from collections.abc import Sequence

from postlink.core.arrays import Addresses
from postlink.core.errors import PostlinkError
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile, Section
from postlink.objfile.compilers import Advice
from postlink.tables._stack_sizes import decode
from postlink.tables.reader import (
    Reader,
    Reading,
    function_bytes,
    has_elf_code,
    stale_warnings,
)

SECTION_NAME = ".stack_sizes"


def read_entries(
    file: ObjectFile, sections: Sequence[Section]
) -> tuple[Addresses, Addresses, list[PostlinkError]]:
    """The address and size of each entry that can be read, and why the others cannot."""
    cursors, faults = [], []
    for section in sections:
        try:
            file.require_relocations(section)
            cursors.append(file.cursor(section))
        except PostlinkError as error:
            faults.append(error)
    pointers, sizes, truncations = decode(cursors)
    return file.code_addresses(pointers), sizes, faults + truncations


def read(file: ObjectFile) -> Reading | None:
    sections = file.sections_named(SECTION_NAME)
    if not sections:
        return None
    addresses, sizes, faults = read_entries(file, sections)
    if faults:
        raise faults[0]
    table = Table(
        {
            "function": file.function_names(addresses),
            "address": Column(addresses, Kind.ADDRESS),
            "size": sizes,
        }
    )
    return Reading(
        tables={"stack_sizes": table},
        size=sum(section.size for section in sections),
        covered_bytes=lambda: function_bytes(file, addresses),
        warnings=stale_warnings(file, "the stack size table"),
    )


_ADVICE = Advice(
    clang="compile with clang -fstack-size-section; with LTO, link with it too",
    gcc="GCC does not write it, but postlink stack finds each frame in the code",
    rustc="compile with -Zemit-stack-sizes, on nightly",
)

READER = Reader(
    tables={"stack_sizes": _ADVICE},
    read=read,
    wanted=has_elf_code,
)
