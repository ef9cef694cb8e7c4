"""Writes a copy of a kernel with some of its bytes replaced."""

from pathlib import Path
from typing import NamedTuple

from postlink.core.errors import UnsupportedError, UsageError
from postlink.core.files import PathLike, file_errors, map_file, output_file
from postlink.jobs.kernel.readings import Readings, read_all
from postlink.objfile import elf_layout
from postlink.objfile.base import Machine, ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.tables.kernel.entries import Entries


class Patch(NamedTuple):
    file_offset: int
    content: bytes


def replacing(entries: Entries, content: bytes) -> Patch:
    span, *others = entries.spans
    if others:
        raise UnsupportedError("several sections have this name", section=span.section.name)
    return Patch(span.file_offset, content[: span.size])


def read_for_rewriting(binary: Binary, output: PathLike) -> Readings:
    """The tables of a kernel, once it is sure that a copy with other tables can be right."""
    image = image_of(binary)
    file = image.file
    readings = read_all(image)
    if file.is_relocatable:
        cause = "a module's tables are made of relocations; rewrite it before it is linked"
        raise UnsupportedError(cause, file.name)
    if file.machine != Machine.X86_64:
        raise UnsupportedError("only x86-64 kernels can be rewritten", file.name)
    if not Path(binary.path).is_file() or bytes(map_file(binary.path)[:4]) != elf_layout.MAGIC:
        raise UnsupportedError("only an uncompressed vmlinux file can be rewritten", file.name)
    with file_errors(output, "write"):
        if Path(output).exists() and Path(output).samefile(binary.path):
            raise UsageError("the output would replace the input; name another file", file.name)
    return readings


def write_patched(file: ObjectFile, patches: list[Patch], output: PathLike) -> None:
    with output_file(output) as stream:
        position = 0
        for file_offset, content in sorted(patches):
            if file_offset < position:
                raise UnsupportedError("two tables share bytes", file.name, offset=file_offset)
            stream.write(file.data[position:file_offset])
            stream.write(content)
            position = file_offset + len(content)
        stream.write(file.data[position:])
