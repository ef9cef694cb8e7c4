"""The `.su` files of `-fstack-usage`."""

import re
from collections import defaultdict

import numpy as np

from postlink.core.arrays import Addresses, Array
from postlink.core.demangling import demangle
from postlink.core.errors import CorruptError, warn
from postlink.core.suffixes import stack_usage_name
from postlink.core.user_input import Paths, expand_inputs, iter_typed_lines
from postlink.objfile.base import ObjectFile
from postlink.program.lookup_names import bare_name

# GCC writes file:line:column:name, and clang leaves out the column.
_LINE = re.compile(
    r"(?:.*?:\d+:(?:\d+:)?|[^:]*:)(.+?)\s+(\d{1,9})\s+(static|dynamic|dynamic,bounded)"
)


def read_stack_usage(paths: Paths, file: ObjectFile) -> tuple[Addresses, Array]:
    """The addresses and sizes of the fixed frames. A folder stands for all `.su` files in it.

    Lines name no address, so a name that several lines or functions have is passed over.
    """
    sizes: dict[str, set[int | None]] = defaultdict(set)
    for path in expand_inputs(paths, [".su"]):
        for number, line in iter_typed_lines(path):
            if not (match := _LINE.fullmatch(line)):
                cause = "expected a function's place and name, its bytes, and static or dynamic"
                raise CorruptError(cause, path, f"line {number}")
            sizes[_key(match[1])].add(None if match[3] == "dynamic" else int(match[2]))
    functions: dict[str, list[int]] = defaultdict(list)
    for entry in range(len(file.functions) if sizes else 0):
        functions[_key(file.functions.name(entry))].append(entry)
    if sizes and functions.keys().isdisjoint(sizes):
        warn(f"{file.name}: none of its functions is in the .su files")
    known = {
        entries[0]: size
        for name, entries in functions.items()
        if len(entries) == len(sizes[name]) == 1 and (size := sizes[name].pop()) is not None
    }
    return file.functions.address[list(known)], np.array(list(known.values()), np.int64)


def _key(name: str) -> str:
    return bare_name(demangle(stack_usage_name(name)))
