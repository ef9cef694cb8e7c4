"""`ar` archives: GNU, BSD and COFF, ordinary and thin."""

from collections.abc import Iterator
from pathlib import Path

from postlink.core.cursor import Cursor
from postlink.core.errors import FileError
from postlink.core.files import map_file
from postlink.core.names import decode

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"

_HEADER_SIZE = 60
_LONG_NAMES = b"//"
_INDEXES = (b"/", b"/SYM64/", b"/<ECSYMBOLS>/", b"/<XFGHASHMAP>/")


def is_archive(data: memoryview) -> bool:
    return data[: len(MAGIC)] in (MAGIC, THIN_MAGIC)


def iter_members(data: memoryview, path: str) -> Iterator[tuple[str, memoryview]]:
    """The name and bytes of each member. A thin archive names files relative to `path`."""
    cursor = Cursor(data, path)
    thin = cursor.take(len(MAGIC)) == THIN_MAGIC
    long_names = b""
    while not cursor.at_end():
        name, size = _read_header(cursor)
        if name == _LONG_NAMES:
            long_names = cursor.take(size)
        elif name in _INDEXES:
            cursor.skip(size)
        elif thin:
            member = _gnu_name(name, long_names, cursor)
            yield member, _read_thin_member(path, member)
        else:
            end = cursor.position + size
            if name.startswith(b"#1/"):  # BSD puts a long name before the content.
                member = decode(cursor.take(min(_number(name[3:], cursor), size)).rstrip(b"\0"))
            else:
                member = _gnu_name(name, long_names, cursor)
            start = cursor.position
            cursor.skip(end - start)
            if not member.startswith("__.SYMDEF"):
                yield member, data[start:end]
        cursor.skip(min(cursor.position % 2, cursor.remaining()))


def _read_header(cursor: Cursor) -> tuple[bytes, int]:
    header = cursor.take(_HEADER_SIZE)
    if not header.endswith(b"`\n"):
        raise cursor.corrupt("not the header of an archive member")
    return header[:16].rstrip(), _number(header[48:58], cursor)


def _number(field: bytes, cursor: Cursor) -> int:
    if not field.strip().isdigit():
        raise cursor.corrupt(f"{decode(field.strip())!r} in a member's header is not a number")
    return int(field)


def _gnu_name(name: bytes, long_names: bytes, cursor: Cursor) -> str:
    if name.startswith(b"/"):
        start = _number(name[1:], cursor)
        if start >= len(long_names):
            raise cursor.corrupt("a member's name lies outside the table of long names")
        name = long_names[start : start + 4096].replace(b"\0", b"\n").partition(b"\n")[0]
    if b"\0" in name:
        raise cursor.corrupt("a member's name holds a NUL")
    return decode(name.removesuffix(b"/"))


def _read_thin_member(archive: str, member: str) -> memoryview:
    path = Path(archive).absolute().parent / member
    if not path.is_file():
        raise FileError(f"the thin archive's member is missing: {path}", f"{archive}({member})")
    return map_file(path)
