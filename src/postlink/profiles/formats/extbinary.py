"""LLVM's sample profiles in the extensible binary form, and the plain one that came before it.

Numbers are ULEB128, but for the table of sections. A function is its head count and then a body:

    name, total
    n x (offset, discriminator, count, m x (name, count))      lines, with call targets
    n x (offset, discriminator, body)                          inlined calls
    n x (offset, discriminator, m x (name, count))             vtables, if the summary says so

Checksums and attributes are in a section of their own, nested in the same way.
"""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import chain
from typing import BinaryIO

from postlink.core import limits
from postlink.core.arrays import Buffer
from postlink.core.compression import inflate
from postlink.core.cursor import Cursor
from postlink.core.errors import UsageError
from postlink.core.leb128 import ulebs
from postlink.core.names import decode, encode
from postlink.core.suffixes import UNIQUE_MARKER
from postlink.profiles.formats.nesting import read_nested
from postlink.profiles.model import (
    LINE_OFFSET_MASK,
    Frame,
    FunctionProfile,
    Location,
    SampleProfile,
    add_target,
    by_count,
    by_name,
    guid_of,
    percentiles,
    summary,
)

_MAGIC, _PLAIN_MAGIC, _VERSION = 0x5350524F46343204, 0x5350524F463432FF, 103
#: Type, flags, offset and size.
_SECTION_ENTRY = struct.Struct("<4Q")
# The flag that any section may have; then those of the summary, names, offsets and metadata.
_COMPRESSED = 1
_PARTIAL, _FULL_CONTEXT, _FLOW_SENSITIVE = 1 << 32, 1 << 33, 1 << 34
_PREINLINED, _HAS_VTABLES = 1 << 36, 1 << 37
_MD5, _FIXED_LENGTH_MD5, _UNIQUE_SUFFIXES = 1 << 32, 1 << 33, 1 << 34
_ORDERED = 1 << 32
_PROBE_BASED, _HAS_ATTRIBUTES = 1 << 32, 1 << 33
#: The numbers of a summary before its percentiles, and in each of those.
_SUMMARY_FIELDS, _PERCENTILE_FIELDS = 5, 3


class _Section(IntEnum):
    """In the order of the table that opens the file."""

    SUMMARY = 1
    NAMES = 2
    CONTEXTS = 6
    OFFSETS = 4
    PROFILES = 32
    SYMBOLS = 3
    METADATA = 5


def write(profile: SampleProfile, stream: BinaryIO, hash_names: bool = False) -> None:
    if profile.gcov_version is not None:
        raise UsageError(
            "the profile has GCC's locations, which clang would misread; write it as gcc"
        )
    writer = _Writer(profile, hash_names or profile.hashed_names)
    contents, flags = writer.contents(), writer.flags()
    header = ulebs([_MAGIC, _VERSION]) + struct.pack("<Q", len(_Section))
    position = len(header) + _SECTION_ENTRY.size * len(_Section)
    for section in _Section:
        size = len(contents[section])
        header += _SECTION_ENTRY.pack(section, flags.get(section, 0), position, size)
        position += size
    stream.writelines([header, *(contents[section] for section in _Section)])


class _Writer:
    def __init__(self, profile: SampleProfile, is_hashed: bool) -> None:
        self.profile = profile
        self.is_hashed = is_hashed
        self.names = sorted(profile.names(), key=encode)
        self.index = {name: number for number, name in enumerate(self.names)}
        self.has_vtables = any(function.vtables for function in profile.iter_nested())
        self.has_attributes = profile.context_sensitive or profile.preinlined
        #: Each whole context has a number, in place of its name's.
        self.contexts: dict[FunctionProfile, int] = {}
        if profile.context_sensitive:
            ordered = sorted(profile.functions.values(), key=FunctionProfile.context_order)
            self.contexts = {function: number for number, function in enumerate(ordered)}
            if any(function.inlined for function in ordered):
                raise UsageError("a whole context with inlined calls can only be written as text")

    def flags(self) -> dict[_Section, int]:
        profile = self.profile
        is_unique = profile.hashed_unique_names or any(UNIQUE_MARKER in n for n in self.names)
        return {
            # "Partial" tells the compiler that code without samples need not be cold.
            _Section.SUMMARY: _PARTIAL * profile.inferred
            | _FULL_CONTEXT * profile.context_sensitive
            | _FLOW_SENSITIVE * profile.flow_sensitive
            | _PREINLINED * profile.preinlined
            | _HAS_VTABLES * self.has_vtables,
            _Section.NAMES: (_MD5 | _FIXED_LENGTH_MD5) * self.is_hashed
            | _UNIQUE_SUFFIXES * is_unique,
            _Section.OFFSETS: _ORDERED * profile.context_sensitive,
            _Section.METADATA: _PROBE_BASED * profile.probe_based
            | _HAS_ATTRIBUTES * self.has_attributes,
        }

    def contents(self) -> dict[_Section, bytes]:
        profile = self.profile
        bodies, metadata, offsets = bytearray(), bytearray(), []
        for function in profile.hottest_first():
            offsets.append((self.number_of(function), len(bodies)))
            bodies += ulebs([function.head, *self.body(function)])
            if profile.probe_based or self.has_attributes:
                metadata += ulebs(self.metadata(function))
        if profile.context_sensitive:  # The compiler finds a function's callees by this order.
            offsets.sort()
        rows = percentiles(profile.line_counts())
        return {
            _Section.SUMMARY: ulebs([*summary(profile), len(rows), *chain(*rows)]),
            _Section.NAMES: ulebs([len(self.names)]) + b"".join(map(self.stored, self.names)),
            _Section.CONTEXTS: ulebs(self.context_table()),
            _Section.OFFSETS: ulebs([len(offsets), *chain(*offsets)]),
            _Section.PROFILES: bytes(bodies),
            _Section.SYMBOLS: b"".join(sorted(encode(name) + b"\0" for name in profile.symbols)),
            _Section.METADATA: bytes(metadata),
        }

    def stored(self, name: str) -> bytes:
        if self.is_hashed:
            return struct.pack("<Q", int(name) if self.profile.hashed_names else guid_of(name))
        return encode(name) + b"\0"

    def number_of(self, function: FunctionProfile) -> int:
        return self.contexts[function] if self.contexts else self.index[function.name]

    def context_table(self) -> list[int]:
        numbers = [len(self.contexts)]
        for function in self.contexts:
            frames = [*function.callers, (function.name, (0, 0))]
            numbers += (len(frames), *chain(*((self.index[name], *at) for name, at in frames)))
        return numbers

    def targets(self, pairs: list[tuple[str, int]]) -> list[int]:
        return [len(pairs), *chain(*((self.index[name], count) for name, count in pairs))]

    def body(self, function: FunctionProfile) -> list[int]:
        numbers: list[int] = []
        pending: list[FunctionProfile | list[int]] = [function]
        while pending:
            profile = pending.pop()
            if isinstance(profile, list):
                numbers += profile
                continue
            numbers += (self.number_of(profile), profile.total, len(profile.lines))
            for location, count in sorted(profile.lines.items()):
                calls = profile.calls.get(location)
                numbers += (*location, count, *(self.targets(by_count(calls)) if calls else (0,)))
            numbers.append(len(profile.inlined))
            if self.has_vtables:  # They follow the inlined calls.
                vtables = [len(profile.vtables)]
                for location, counts in sorted(profile.vtables.items()):
                    vtables += (*location, *self.targets(by_name(counts)))
                pending.append(vtables)
            for location, callee in reversed(profile.inlined_in_order()):
                pending += (callee, list(location))
        return numbers

    def metadata(self, function: FunctionProfile) -> list[int]:
        numbers: list[int] = []
        pending: list[tuple[tuple[int, ...], FunctionProfile]] = [((), function)]
        while pending:
            location, profile = pending.pop()
            numbers += (*location, self.number_of(profile))
            numbers += [profile.checksum] * self.profile.probe_based
            numbers += [profile.attributes] * self.has_attributes
            if not self.contexts:
                numbers.append(len(profile.inlined))
                pending += reversed(profile.inlined_in_order())
        return numbers


def read(data: Buffer, file: str) -> SampleProfile:
    cursor, reader = Cursor(data, file), _Reader(len(data))
    magic = cursor.uleb()
    if magic not in (_MAGIC, _PLAIN_MAGIC):
        raise cursor.unsupported("this is none of LLVM's current binary forms; convert it to text")
    if (version := cursor.uleb()) != _VERSION:
        raise cursor.unsupported(f"version {version} is not one that this release reads")
    if magic == _PLAIN_MAGIC:
        for read_part in (reader.summary, reader.name_table, reader.functions):
            read_part(cursor, 0)
        return reader.profile
    for kind, flags, section in _iter_sections(cursor, data, file):
        if kind in reader.sections:  # LLVM skips the others too.
            reader.sections[kind](section, flags)
            if not section.at_end():
                raise section.corrupt(
                    f"{section.remaining()} bytes follow the section's last value"
                )
    return reader.profile


def _iter_sections(header: Cursor, data: Buffer, file: str) -> Iterator[tuple[int, int, Cursor]]:
    stored = 0
    for _ in range(header.fitting(header.uint64(), _SECTION_ENTRY.size)):
        kind, flags, offset, size = _SECTION_ENTRY.unpack(header.take(_SECTION_ENTRY.size))
        if offset + size > len(data):
            cause = f"a section ends at {offset + size:#x}, and the file at {len(data):#x}"
            raise header.corrupt(f"truncated: {cause}")
        if not size:
            continue
        section = Cursor(data[offset : offset + size], file, origin=offset)
        if flags & _COMPRESSED:
            size = section.uleb()
        stored += size
        limits.check_expansion(stored, "sections", len(data), file)
        if flags & _COMPRESSED:
            inflated = inflate("zlib", section.take(section.uleb()), size, file, None, offset)
            if len(inflated) != size:
                raise section.corrupt(f"the section does not inflate to its {size} bytes")
            section = Cursor(inflated, file, f"inflated section {kind}")
        yield kind, flags, section


class _Reader:
    def __init__(self, file_size: int) -> None:
        self.profile = SampleProfile()
        self.file_size = file_size
        self.names: list[str] = []
        self.contexts: list[tuple[Frame, ...]] = []
        #: The characters of the contexts that were spelled out, which may repeat one long name.
        self.spelled = 0
        self.has_vtables = False
        self.sections: dict[int, Callable[[Cursor, int], None]] = {
            _Section.SUMMARY: self.summary,
            _Section.NAMES: self.name_table,
            _Section.CONTEXTS: self.context_table,
            _Section.PROFILES: self.functions,
            _Section.SYMBOLS: self.symbols,
            _Section.METADATA: self.metadata,
        }

    def summary(self, cursor: Cursor, flags: int) -> None:
        """Only its flags are kept: the figures follow from the functions."""
        self.profile.inferred = bool(flags & _PARTIAL)
        self.profile.context_sensitive = bool(flags & _FULL_CONTEXT)
        self.profile.flow_sensitive = bool(flags & _FLOW_SENSITIVE)
        self.profile.preinlined = bool(flags & _PREINLINED)
        self.has_vtables = bool(flags & _HAS_VTABLES)
        for _ in range(_SUMMARY_FIELDS):
            cursor.uleb()
        for _ in range(_PERCENTILE_FIELDS * len(_listed(cursor))):
            cursor.uleb()

    def name_table(self, cursor: Cursor, flags: int) -> None:
        if flags & (_MD5 | _FIXED_LENGTH_MD5):
            read_hash = cursor.uint64 if flags & _FIXED_LENGTH_MD5 else cursor.uleb
            self.names = [str(read_hash()) for _ in _listed(cursor)]
            self.profile.hashed_names = True
            self.profile.hashed_unique_names = bool(flags & _UNIQUE_SUFFIXES)
        elif self.profile.hashed_names:
            raise cursor.corrupt("plain names follow hashed ones")
        else:
            self.names = [decode(cursor.string()) for _ in _listed(cursor)]

    def context_table(self, cursor: Cursor, flags: int) -> None:
        for _ in _listed(cursor):
            frames = tuple((self.name(cursor), _location(cursor)) for _ in _listed(cursor))
            if not frames:
                raise cursor.corrupt("a context has no function")
            self.contexts.append(frames)

    def symbols(self, cursor: Cursor, flags: int) -> None:
        while not cursor.at_end():
            self.profile.symbols.add(decode(cursor.string()))

    def name(self, cursor: Cursor) -> str:
        index: int = cursor.uleb()
        if index >= len(self.names):
            raise cursor.corrupt(f"there is no name {index}, in a table of {len(self.names)}")
        return self.names[index]

    def new_function(self, cursor: Cursor) -> FunctionProfile:
        if not self.profile.context_sensitive:
            return FunctionProfile(self.name(cursor))
        if (index := cursor.uleb()) >= len(self.contexts):
            raise cursor.corrupt(f"there is no context {index}, in a table of {len(self.contexts)}")
        frames = self.contexts[index]
        self.spelled += sum(len(name) + 1 for name, _ in frames)
        limits.check_expansion(self.spelled, "contexts", self.file_size, cursor.file)
        return FunctionProfile(frames[-1][0], callers=frames[:-1])

    def functions(self, cursor: Cursor, flags: int) -> None:
        while not cursor.at_end():
            head, function = cursor.uleb(), self.new_function(cursor)
            function = self.profile.functions.setdefault(function.context, function)
            function.head += head
            read_nested(function, lambda each: self.body(cursor, each), cursor)

    def body(self, cursor: Cursor, function: FunctionProfile) -> Iterator[FunctionProfile]:
        function.total += cursor.uleb()
        for _ in _listed(cursor):
            location = _location(cursor)
            function.lines[location] = function.lines.get(location, 0) + cursor.uleb()
            self.targets(cursor, function.calls, location)
        for _ in _listed(cursor):
            yield function.inlined_at(_location(cursor), self.name(cursor))
        for _ in _listed(cursor) if self.has_vtables else ():
            self.targets(cursor, function.vtables, _location(cursor))

    def targets(self, cursor: Cursor, into: dict[Location, Counter[str]], at: Location) -> None:
        for _ in _listed(cursor):
            name = self.name(cursor)
            add_target(into, at, name, cursor.uleb())

    def metadata(self, cursor: Cursor, flags: int) -> None:
        def read_one(function: FunctionProfile) -> Iterator[FunctionProfile]:
            if flags & _PROBE_BASED:
                function.checksum = cursor.uleb()
            if flags & _HAS_ATTRIBUTES:
                function.attributes = cursor.uleb32()
            for _ in () if self.profile.context_sensitive else _listed(cursor):
                yield function.inlined_at(_location(cursor), self.name(cursor))

        self.profile.probe_based = bool(flags & _PROBE_BASED)
        while not cursor.at_end():
            function = self.new_function(cursor)
            read_nested(self.profile.functions.get(function.context, function), read_one, cursor)


def _listed(cursor: Cursor) -> range:
    return range(cursor.fitting(cursor.uleb(), 1))


def _location(cursor: Cursor) -> Location:
    if (offset := cursor.uleb()) > LINE_OFFSET_MASK:
        raise cursor.corrupt(f"the line offset {offset} does not fit 16 bits")
    return offset, cursor.uleb32()
