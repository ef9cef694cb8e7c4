"""Places in code as Linux prints them: `vfs_write+0x28f/0x440 [module]`."""

import re
from typing import NamedTuple

import numpy as np

from postlink.core.errors import UsageError
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import module_name
from postlink.objfile.symbols import UNDEFINED, SymbolType
from postlink.program.lookup_names import find_symbols

_HEX = "0x[0-9a-fA-F]{1,16}"
_MODULE = r"(?:\s*\[(?P<module>[\w-]+)(?: (?P<build_id>[0-9a-f]{8,}))?\])?"
#: A frame anywhere in a line of a log.
FRAME = re.compile(
    rf"(?<![\w.$])(?P<name>[\w.$]+)\+(?P<offset>{_HEX})/(?P<size>{_HEX})(?![\w+]){_MODULE}"
)
_TYPED = re.compile(rf"(?P<name>.+?)(?:\+(?P<offset>{_HEX})(?:/(?P<size>{_HEX}))?)?{_MODULE}")
# kallsyms leaves these out, so they end no function.
_NOT_IN_KALLSYMS = ("$", ".L")


class OtherSizeError(UsageError):
    """The function is there, but not as large as the frame says."""


class BacktraceFrame(NamedTuple):
    name: str
    offset: int
    size: int | None
    module: str | None
    build_id: str | None

    @staticmethod
    def of(match: re.Match[str]) -> "BacktraceFrame":
        offset, size = int(match["offset"] or "0", 16), match["size"]
        size = int(size, 16) if size else None
        module = match["module"] and match["module"].replace("-", "_")
        return BacktraceFrame(match["name"], offset, size, module, match["build_id"])


def addresses_of_name(file: ObjectFile, text: str) -> list[int]:
    """Where a name or a frame points: one address for each symbol that it could mean."""
    match = FRAME.search(text) or _TYPED.fullmatch(text.strip())
    if match is None:
        raise UsageError(f"{text[:40]!r} is neither an address nor a name")
    frame = BacktraceFrame.of(match)
    if frame.module and frame.module != module_name(file):
        cause = f"{frame.name} is in the module {frame.module}; look it up in {frame.module}.ko"
        raise UsageError(cause, file.name)
    return addresses_of_frame(file, frame)


def addresses_of_frame(file: ObjectFile, frame: BacktraceFrame) -> list[int]:
    symbols = file.symbols
    rows = symbols.rows_named(frame.name)
    rows = rows[(symbols.section[rows] != UNDEFINED) & (symbols.type[rows] != SymbolType.FILE)]
    if not len(rows):
        rows = find_symbols(file, frame.name)
    if frame.size is not None:
        rows = rows[[_could_have_size(file, row, frame.size) for row in rows.tolist()]]
        if not len(rows):
            cause = f"no {frame.name} here has the size {frame.size:#x}; is this another build?"
            raise OtherSizeError(cause, file.name)
        if frame.offset > frame.size:
            raise UsageError(f"{frame.offset:#x} is past the end of {frame.name}", file.name)
    return sorted({(start + frame.offset) % 2**64 for start in symbols.address[rows].tolist()})


def _could_have_size(file: ObjectFile, row: int, size: int) -> bool:
    """The kernel prints the distance to the next symbol."""
    symbols = file.symbols
    start = int(symbols.address[row])
    later = np.flatnonzero((symbols.address > start) & (symbols.address <= start + size))
    later = later[(symbols.section[later] > 0) & (symbols.type[later] != SymbolType.SECTION)]
    if file.is_relocatable:
        later = later[symbols.section[later] == symbols.section[row]]
    ends = (
        int(symbols.address[other])
        for other in later[np.argsort(symbols.address[later])].tolist()
        if not symbols.names[other].startswith(_NOT_IN_KALLSYMS)
    )
    end = next(ends, None)
    if end is None and file.is_relocatable and symbols.section[row] > 0:
        # What follows the last symbol of a section is for the loader to decide.
        rest = symbols.address[symbols.section == symbols.section[row]].max() == start
        return bool(size == symbols.size[row] or (rest and size > symbols.size[row]))
    return bool(end == start + size or symbols.size[row] == size)
