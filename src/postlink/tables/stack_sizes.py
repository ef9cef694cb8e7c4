"""The size of each function's stack frame (`.stack_sizes`)."""

from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.tables._stack_sizes import decode
from postlink.tables.reader import (
    Reader,
    Reading,
    function_bytes,
    stale_warnings,
    takes_clang_flags,
)

SECTION_NAME = ".stack_sizes"


def read(file: ObjectFile) -> Reading | None:
    sections = file.sections_named(SECTION_NAME)
    if not sections:
        return None
    pointers, sizes = decode(file.cursor(section) for section in sections)
    addresses = file.code_addresses(pointers)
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


READER = Reader(
    tables={"stack_sizes": "compile with clang -fstack-size-section; with LTO, link with it too"},
    read=read,
    wanted=takes_clang_flags,
)
