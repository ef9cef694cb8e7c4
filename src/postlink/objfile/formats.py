"""Tells the kinds of object file apart, by content."""

from collections.abc import Iterator

from postlink.core.errors import FileError, warn
from postlink.core.files import map_file
from postlink.objfile import archive, elf_layout
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.wrappers import unwrap

_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def iter_objects(path: str) -> Iterator[ObjectFile]:
    """The object file at `path`, or each one in the archive there."""
    data = unwrap(map_file(path), path)
    if not archive.is_archive(data):
        yield _parse(data, path, None)
        return
    for member, content in archive.iter_members(data, path):
        try:
            parsed = _parse(content, f"{path}({member})", member)
        except FileError as error:
            warn(f"{error}; skipped")
        else:
            yield parsed


def _parse(data: memoryview, name: str, member: str | None) -> ObjectFile:
    magic = bytes(data[:4])
    if magic == elf_layout.MAGIC:
        return ElfFile(data, name, member)
    if magic in _BITCODE_MAGICS:
        raise FileError("this is LLVM bitcode (-flto); its tables are made when it is linked", name)
    if not magic:
        raise FileError("the file is empty", name)
    raise FileError(f"not an object file or archive: it begins with {magic.hex(' ')}", name)
