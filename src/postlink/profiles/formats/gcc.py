"""GCC's AutoFDO file, for `-fauto-profile`. Fields are little-endian, of 32 or 64 bits.

    magic, version, 0
    summary       in version 3: five totals, then the percentiles
    names         in version 3 the source files come first, and each name points to one
    functions     each: entry count, in version 3 a timestamp, name, body
    modules       none

A body is the numbers of positions and of inlined calls; each position with its count and call
targets; and each inlined call's position, name and body.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO

from postlink.core.arrays import Buffer
from postlink.core.cursor import Cursor
from postlink.core.errors import UsageError
from postlink.core.names import decode, encode
from postlink.core.wording import option
from postlink.profiles.formats.nesting import read_nested
from postlink.profiles.model import (
    FunctionProfile,
    Location,
    SampleProfile,
    add_target,
    by_count,
    percentiles,
    summary,
)
from postlink.profiles.shaping import total_from_lines

#: GCC 12 to 15 read the first, and GCC 16 the second.
VERSIONS = (2, 3)

_MAGIC = 0x67636461
_INDIRECT_CALL_HISTOGRAM = 7
_NO_FILE = -1
#: GCC's counts are signed, and it adds them up.
_LARGEST_COUNT = 2**60 - 1
_SUMMARY = struct.Struct("<5Q")
#: The cutoff in millionths, the least count, and the number of counts.
_PERCENTILE = struct.Struct("<I2Q")
#: The line offset and discriminator, the number of targets, and the count.
_POSITION = struct.Struct("<2IQ")
#: The kind of histogram, the name, and the count.
_TARGET = struct.Struct("<I2Q")


class _Tag(IntEnum):
    SUMMARY = 0xA8000000
    NAMES = 0xAA000000
    FUNCTIONS = 0xAC000000
    MODULES = 0xAE000000


def write(profile: SampleProfile, stream: BinaryIO, hash_names: bool = False) -> None:
    if profile.gcov_version is None:
        cure = f"make it from the recordings with {option('--format gcc', 'for_gcc=True')}"
        raise UsageError(f"the profile has LLVM's locations, which GCC would misread; {cure}")
    if hash_names:
        raise UsageError("GCC's file has no form with hashed names")
    is_new = profile.gcov_version >= 3
    names = sorted({"", *profile.names()}, key=encode)  # GCC never looks up name 0.
    index = {name: number for number, name in enumerate(names)}
    stream.write(_words(_MAGIC, profile.gcov_version, 0))
    if is_new:
        rows = percentiles(profile.line_counts())
        stream.write(_words(_Tag.SUMMARY) + _counts(*summary(profile), len(rows)))
        stream.writelines(_words(cutoff) + _counts(*rest) for cutoff, *rest in rows)

    # GCC passes over the length that follows each tag.
    stream.write(_words(_Tag.NAMES, 0) + _words(0) * is_new + _words(len(names)))
    for name in map(encode, names):
        stream.write(_words(len(name) + 1) + name + b"\0" + struct.pack("<i", _NO_FILE) * is_new)
    stream.write(_words(_Tag.FUNCTIONS, 0, len(profile.functions)))
    for function in profile.hottest_first():
        stream.write(_counts(function.head) + _counts(0) * is_new)
        stream.writelines(_iter_body(function, index))
    stream.write(_words(_Tag.MODULES, 0, 0))


def _iter_body(function: FunctionProfile, index: dict[str, int]) -> Iterator[bytes]:
    pending = [(b"", function)]
    while pending:
        position, profile = pending.pop()
        yield position + _words(index[profile.name], len(profile.lines), len(profile.inlined))
        for location, count in sorted(profile.lines.items()):
            targets = by_count(profile.calls.get(location, Counter()))
            yield _words(_packed(location), len(targets)) + _counts(count)
            for name, calls in targets:
                yield _words(_INDIRECT_CALL_HISTOGRAM) + _counts(index[name], calls)
        pending += ((_words(_packed(at)), c) for at, c in reversed(profile.inlined_in_order()))


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _counts(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *(min(value, _LARGEST_COUNT) for value in values))


def _packed(location: Location) -> int:
    offset, discriminator = location
    return offset << 16 | discriminator


def _unpacked(position: int) -> Location:
    return position >> 16, position & 0xFFFF


def read(data: Buffer, file: str) -> SampleProfile:
    """Functions of one name are summed, even if version 3 gives them different files."""
    cursor = Cursor(data, file)
    if cursor.uint32() != _MAGIC:
        raise cursor.corrupt("this is not GCC's AutoFDO file")
    if (version := cursor.uint32()) not in VERSIONS:
        cause = f"version {version:#x} is not AutoFDO's 2 or 3"
        raise cursor.unsupported(f"{cause}; a .gcda file of -fprofile-generate cannot be read")
    cursor.uint32()
    is_new = version >= 3
    if is_new:
        _expect(cursor, _Tag.SUMMARY)
        cursor.skip(_SUMMARY.size)
        cursor.skip(cursor.fitting(cursor.uint64(), _PERCENTILE.size) * _PERCENTILE.size)
    names = _read_names(cursor, is_new)

    def name(index: int) -> str:
        if index >= len(names):
            raise cursor.corrupt(f"there is no name {index}, in a table of {len(names)}")
        return names[index]

    def read_body(function: FunctionProfile) -> Iterator[FunctionProfile]:
        for_positions, for_calls = _listed(cursor), _listed(cursor)
        for _ in for_positions:
            position, targets, count = _POSITION.unpack(cursor.take(_POSITION.size))
            location = _unpacked(position)
            function.lines[location] = function.lines.get(location, 0) + count
            for _ in range(cursor.fitting(targets, _TARGET.size)):
                _, index, calls = _TARGET.unpack(cursor.take(_TARGET.size))
                add_target(function.calls, location, name(index), calls)
        for _ in for_calls:
            yield function.inlined_at(_unpacked(cursor.uint32()), name(cursor.uint32()))

    profile = SampleProfile(gcov_version=version)
    _expect(cursor, _Tag.FUNCTIONS)
    cursor.uint32()
    for _ in _listed(cursor):
        head = cursor.uint64()
        cursor.skip(8 * is_new)  # The timestamp.
        function = FunctionProfile(name(cursor.uint32()))
        function = profile.functions.setdefault(function.name, function)
        function.head += head
        read_nested(function, read_body, cursor)
    _expect(cursor, _Tag.MODULES)  # A working set may follow these, which GCC does not read.
    cursor.skip(8)
    total_from_lines(profile.functions.values())
    return profile


def _read_names(cursor: Cursor, is_new: bool) -> list[str]:
    _expect(cursor, _Tag.NAMES)
    cursor.uint32()
    for _ in _listed(cursor) if is_new else ():
        _string(cursor)
    names = []
    for _ in _listed(cursor):
        names.append(_string(cursor))
        cursor.skip(4 * is_new)  # Its source file.
    return names


def _string(cursor: Cursor) -> str:
    return decode(cursor.take(cursor.uint32()).partition(b"\0")[0])


def _listed(cursor: Cursor) -> range:
    return range(cursor.fitting(cursor.uint32(), 4))


def _expect(cursor: Cursor, tag: _Tag) -> None:
    if (found := cursor.uint32()) != tag:
        raise cursor.corrupt(f"expected the tag of the {tag.name.lower()}, not {found:#x}")
