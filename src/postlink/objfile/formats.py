"""Tells the kinds of object file apart, by content."""

from collections.abc import Iterator
from itertools import islice

from postlink.core import limits
from postlink.core.errors import FileError, warn
from postlink.core.files import map_file
from postlink.objfile import archive, coff, data_file, elf_layout, macho
from postlink.objfile.base import NOBITS, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.wrappers import unwrap

_RECORDING_MAGIC = b"PERFILE2"
_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def read_objects(path: str) -> list[ObjectFile]:
    """Like `iter_objects`, for work that needs at least one."""
    if not (files := list(iter_objects(path))):
        raise FileError("the archive holds no object file", path)
    return files


def iter_objects(path: str, *, every_member: bool = False) -> Iterator[ObjectFile]:
    """The object file at `path`, or each one in the archive or universal file there.

    A member that is no object file is skipped with a warning, or with `every_member` refused.
    """
    # Listed first, so that too many are refused before the work on any.
    parts = list(islice(_iter_parts(unwrap(map_file(path), path), path), limits.MEMBERS.value + 1))
    limits.MEMBERS.check(len(parts), "the number of its members", path)
    for member, content in parts:
        try:
            parsed = _parse(content, path if member is None else f"{path}({member})", member)
        except FileError as error:
            if member is None or every_member:
                raise
            warn(f"{error}; skipped")
        else:
            _check_overlap(parsed)
            yield parsed


def _check_overlap(file: ObjectFile) -> None:
    """Any number of sections may name the same bytes. One that is cut off is an error later."""
    size = len(file.data)
    stored = (s.size for s in file.sections if s.type != NOBITS and s.file_offset + s.size <= size)
    limits.check_expansion(sum(stored), "overlapping sections", size, file.name)


def _iter_parts(data: memoryview, path: str) -> Iterator[tuple[str | None, memoryview]]:
    if archive.is_archive(data):
        yield from archive.iter_members(data, path)
    elif macho.is_universal(data):
        for architecture, part in macho.iter_slices(data, path):
            if archive.is_archive(part):
                for member, content in archive.iter_members(part, f"{path}({architecture})"):
                    yield f"{architecture}:{member}", content
            else:
                yield architecture, part
    else:
        yield None, data


def _parse(data: memoryview, name: str, member: str | None) -> ObjectFile:
    magic = bytes(data[:4])
    if magic == elf_layout.MAGIC:
        return ElfFile(data, name, member)
    if magic in macho.MAGICS:
        return macho.MachOFile(data, name, member)
    if coff.is_coff(data):
        return coff.CoffFile(data, name, member)
    if data_file.is_codegen_data(data):
        return data_file.CodegenDataFile(data, name, member)
    if magic in _BITCODE_MAGICS:
        raise FileError("this is LLVM bitcode (-flto); its tables are made when it is linked", name)
    if not magic:
        raise FileError("the file is empty", name)
    if bytes(data[:8]) == _RECORDING_MAGIC:
        raise FileError("this is a recording, where a binary was expected", name)
    if member is None and (format := data_file.profile_format(data)):
        return data_file.ProfileFile(data, name, format)
    start = bytes(data[:16]).decode("latin-1").partition("\n")[0]
    is_text = len(start) >= 4 and start.isascii() and start.isprintable()
    shown = f"the text {start!r}" if is_text else magic.hex(" ")
    raise FileError(f"not an object file or archive: it begins with {shown}", name)
