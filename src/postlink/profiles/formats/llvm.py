"""LLVM's sample profiles: text, and the extensible binary form."""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO

from postlink.core.errors import UsageError
from postlink.core.names import encode
from postlink.core.suffixes import UNIQUE_MARKER
from postlink.profiles.model import FunctionProfile, SampleProfile, percentiles

INFERRED_COMMENT = "# Inferred from timer samples: these counts are estimates."

_MAGIC, _VERSION = 0x5350524F46343204, 103
# Flags of the summary section, and then of the section of names.
_PARTIAL, _FLOW_SENSITIVE, _HAS_VTABLES = 1 << 32, 1 << 34, 1 << 37
_HASHED_NAMES, _UNIQUE_SUFFIXES = 3 << 32, 1 << 34
_LARGEST = 2**64 - 1
#: Type, flags, offset and size.
_SECTION_ENTRY = struct.Struct("<4Q")


class _Section(IntEnum):
    """In the order of the table that opens the file."""

    SUMMARY = 1
    NAMES = 2
    CONTEXTS = 6
    OFFSETS = 4
    PROFILES = 32
    SYMBOLS = 3
    METADATA = 5


def write_text(profile: SampleProfile, stream: BinaryIO, hash_names: bool = False) -> None:
    """Text has no form with hashed names."""
    for name in _names_in(profile):
        if re.search("[\n\r]", name):
            raise UsageError(f"the name {name!r} would break a text profile; use extbinary")
    if profile.inferred:
        stream.write(f"{INFERRED_COMMENT}\n".encode())
    for function in profile.hottest_first():
        lines = [f"{function.name}:{function.total}:{function.head}"]
        pending: list[str | tuple[FunctionProfile, str]] = [(function, " ")]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                lines.append(item)
            else:
                pending += reversed(list(_iter_text(*item)))
        stream.write(encode("\n".join(lines) + "\n"))


def _iter_text(
    profile: FunctionProfile, indent: str
) -> Iterator[str | tuple[FunctionProfile, str]]:
    """A function's lines, with each inlined call standing for its own."""

    def label(offset: int, discriminator: int) -> str:
        return f"{indent}{offset}.{discriminator}:" if discriminator else f"{indent}{offset}:"

    def vtable_line(location: tuple[int, int]) -> str:
        counts = "".join(f"{name}:{count} " for name, count in _by_name(vtables.pop(location)))
        return f"{label(*location)} vtables {counts}"

    # Each vtable line is written once. LLVM writes some twice, which doubles them on reading.
    vtables = dict(profile.vtables)
    inlined = _inlined_in_order(profile)
    last_inlined = dict(inlined)
    for location in sorted(profile.lines.keys() | vtables.keys() - last_inlined.keys()):
        if location in profile.calls:
            calls = "".join(
                f" {name}:{count}" for name, count in _by_count(profile.calls[location])
            )
            yield f"{label(*location)} {profile.lines[location]}{calls}"
        elif location in profile.lines:
            yield f"{label(*location)} {profile.lines[location]}"
        if location in vtables:
            yield vtable_line(location)
    for location, callee in inlined:
        yield f"{label(*location)} {callee.name}:{callee.total}"
        yield callee, indent + " "
        if location in vtables and last_inlined[location] is callee:
            yield vtable_line(location)


def write_extbinary(profile: SampleProfile, stream: BinaryIO, hash_names: bool = False) -> None:
    names = sorted(_names_in(profile), key=encode)
    index = {name: number for number, name in enumerate(names)}
    has_vtables = any(function.vtables for function in profile.iter_nested())
    bodies, offsets = bytearray(), [len(profile.functions)]
    for function in profile.hottest_first():
        offsets += (index[function.name], len(bodies))
        bodies += _leb128([function.head, *_numbers_of(function, index, has_vtables)])

    if hash_names:
        import hashlib

        stored = [hashlib.md5(encode(name), usedforsecurity=False).digest()[:8] for name in names]
    else:
        stored = [encode(name) + b"\0" for name in names]
    contents = {
        _Section.SUMMARY: _leb128(_summary(profile)),
        _Section.NAMES: _leb128([len(names)]) + b"".join(stored),
        _Section.CONTEXTS: _leb128([0]),
        _Section.OFFSETS: _leb128(offsets),
        _Section.PROFILES: bodies,
    }
    flags = {
        # "Partial" tells the compiler that code without samples need not be cold.
        _Section.SUMMARY: _PARTIAL * profile.inferred
        | _FLOW_SENSITIVE * profile.flow_sensitive
        | _HAS_VTABLES * has_vtables,
        _Section.NAMES: _HASHED_NAMES * hash_names
        | _UNIQUE_SUFFIXES * any(UNIQUE_MARKER in name for name in names),
    }
    header = _leb128([_MAGIC, _VERSION]) + struct.pack("<Q", len(_Section))
    position = len(header) + _SECTION_ENTRY.size * len(_Section)
    for section in _Section:
        size = len(contents.get(section, b""))
        header += _SECTION_ENTRY.pack(section, flags.get(section, 0), position, size)
        position += size
    stream.writelines([header, *contents.values()])


def _numbers_of(function: FunctionProfile, index: dict[str, int], has_vtables: bool) -> list[int]:
    def counted(pairs: list[tuple[str, int]]) -> list[int]:
        return [len(pairs), *(n for name, count in pairs for n in (index[name], count))]

    numbers: list[int] = []
    pending: list[FunctionProfile | list[int]] = [function]
    while pending:
        profile = pending.pop()
        if isinstance(profile, list):
            numbers += profile
            continue
        numbers += (index[profile.name], profile.total, len(profile.lines))
        for location, count in sorted(profile.lines.items()):
            calls = profile.calls.get(location)
            numbers += (*location, count, *(counted(_by_count(calls)) if calls else (0,)))
        numbers.append(len(profile.inlined))
        if has_vtables:  # They follow the inlined calls.
            vtables = [len(profile.vtables)]
            for location, counts in sorted(profile.vtables.items()):
                vtables += (*location, *counted(_by_name(counts)))
            pending.append(vtables)
        for location, callee in reversed(_inlined_in_order(profile)):
            pending += (callee, list(location))
    return numbers


def _summary(profile: SampleProfile) -> list[int]:
    counts = profile.line_counts()
    rows = percentiles(counts)
    return [
        sum(count * times for count, times in counts.items()),
        max(counts, default=0),
        max((function.head for function in profile.functions.values()), default=0),
        counts.total(),
        len(profile.functions),
        len(rows),
        *(number for row in rows for number in row),
    ]


def _leb128(numbers: list[int]) -> bytearray:
    encoded = bytearray()
    for number in numbers:
        rest = number if number < _LARGEST else _LARGEST
        while rest >= 0x80:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return encoded


def _names_in(profile: SampleProfile) -> set[str]:
    names = set()
    for function in profile.iter_nested():
        names.add(function.name)
        names.update(*function.calls.values(), *function.vtables.values())
    return names


def _inlined_in_order(profile: FunctionProfile) -> list[tuple[tuple[int, int], FunctionProfile]]:
    keys = sorted(profile.inlined, key=lambda key: (key[0], encode(key[1])))
    return [(key[0], profile.inlined[key]) for key in keys]


def _by_name(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: encode(item[0]))


def _by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], encode(item[0])))
