"""The map that a linker writes with `-Map`: which input file each address came from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from postlink.core.errors import FileError
from postlink.core.files import PathLike
from postlink.core.user_input import read_text
from postlink.objfile.base import ObjectFile

_GNU_HEADING = re.compile(r"^(?:Linker script and memory map|Memory map)$", re.MULTILINE)
# An input section is indented by one space. A long name has a line to itself.
_GNU_ROW = re.compile(
    r"^( ?)([^\s*]\S*)\n? +0x([0-9a-f]{1,16}) +0x([0-9a-f]{1,16})\b *(.*)", re.MULTILINE
)
_LLD_HEADING = re.compile(r" *VMA +LMA +Size Align Out +In +Symbol")
# An input section is indented by eight spaces, and a symbol by more.
_LLD_ROW = re.compile(
    r"^ *([0-9a-f]{1,16}) +[0-9a-f]+ +([0-9a-f]{1,16}) +\d+ ( {8})?(\S.*)", re.MULTILINE
)
_MEMBER = re.compile(r"([^(]+)\((.+)\)")


class InputSection(NamedTuple):
    output_section: str
    address: int
    size: int
    #: The archive, or None for an object file that was linked by itself.
    library: str | None
    file: str


class _Row(NamedTuple):
    is_input: bool
    #: Of an output section, or of an input section's file.
    name: str
    address: int
    size: int


def read_link_map(path: PathLike, program: ObjectFile) -> list[InputSection]:
    """The inputs of the loaded sections. A map of another link is refused."""
    unseen = {(s.name, s.address, s.size) for s in program.sections if s.is_loaded and s.size}
    found, output = [], None
    for row in _iter_rows(read_text(path).replace("\r\n", "\n"), str(path)):
        if not row.is_input:
            output = row.name if row[1:] in unseen else None
            unseen.discard(row[1:])
        elif output and row.size and row.name:
            member = _MEMBER.fullmatch(row.name)
            library, file = member.groups() if member else (None, row.name)
            found.append(InputSection(output, row.address, row.size, library, file))
    if unseen:
        name, address, size = min(unseen)
        cause = f"not the map of {program.name}, whose {name} has {size:,} bytes at {address:#x}"
        raise FileError(cause, str(path))
    return found


def _iter_rows(text: str, path: str) -> Iterator[_Row]:
    if _LLD_HEADING.match(text):
        for address, size, indent, name in _LLD_ROW.findall(text):
            if indent or "=" not in name:  # Else it is an assignment in the linker script.
                file = name.rpartition(":(")[0] if indent else name
                yield _Row(bool(indent), file, int(address, 16), int(size, 16))
    elif heading := _GNU_HEADING.search(text):
        for indent, name, address, size, file in _GNU_ROW.findall(text, heading.end()):
            yield _Row(bool(indent), file if indent else name, int(address, 16), int(size, 16))
    else:
        raise FileError("not a link map of GNU ld or lld; link with -Wl,-Map=FILE", path)
