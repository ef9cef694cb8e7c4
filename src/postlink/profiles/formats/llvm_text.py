"""LLVM's sample profiles as text.

[main:3 @ f]:900:10          a context, or a plain name; the total; the head count
 2.1: 194 g:150 h:44         location: count, then call targets
 2.1: vtables _ZTV1A:150
 4: k:700                    an inlined call and its total; its lines are one space deeper
 !CFGChecksum: 4294967295
"""

import re
from collections import Counter
from typing import BinaryIO

from postlink.core import limits
from postlink.core.arrays import Buffer
from postlink.core.errors import CorruptError, UsageError
from postlink.core.names import encode
from postlink.core.text_file import iter_lines
from postlink.profiles.model import (
    LARGEST_COUNT,
    ContextAttribute,
    Frame,
    FunctionProfile,
    Location,
    SampleProfile,
    by_count,
    by_name,
    location_text,
)

INFERRED_COMMENT = "# Inferred from timer samples: these counts are estimates."

_NUMBER = "([0-9]{1,20})"
_LOCATION = rf"{_NUMBER}(?:\.{_NUMBER})?"
_HEADER = re.compile(rf"(.+):{_NUMBER}:{_NUMBER}")
_FRAME = re.compile(rf"(.+):{_LOCATION}")
_BODY = re.compile(rf"{_LOCATION}: +(?:{_NUMBER}(?: +(.+))?|vtables (.+)|(.+):{_NUMBER})")
#: A name that is not mangled may hold colons and spaces.
_TARGET = re.compile(rf"(.+?):{_NUMBER}(?: +|$)")
_METADATA = re.compile(rf"!(CFGChecksum|Attributes): *{_NUMBER}|!Flat")


def write(profile: SampleProfile, stream: BinaryIO, hash_names: bool = False) -> None:
    """Text has no form with hashed names."""
    for name in profile.names():
        if "\n" in name or "\r" in name:
            raise UsageError(f"the name {name!r} would break a text profile; use extbinary")
    if profile.inferred:
        stream.write(f"{INFERRED_COMMENT}\n".encode())
    for function in profile.hottest_first():
        name = f"[{function.context}]" if profile.context_sensitive else function.name
        lines = [f"{name}:{_capped(function.total)}:{_capped(function.head)}"]
        pending: list[str | tuple[FunctionProfile, str]] = [(function, " ")]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                lines.append(item)
            else:
                pending += reversed(_text(*item, profile.probe_based))
        stream.write(encode("\n".join(lines) + "\n"))


def _capped(count: int) -> int:
    return count if count < LARGEST_COUNT else LARGEST_COUNT


def _targets(pairs: list[tuple[str, int]]) -> str:
    return "".join([f" {name}:{_capped(count)}" for name, count in pairs])


def _vtable_line(label: str, counts: Counter[str]) -> str:
    return f"{label}: vtables{_targets(by_name(counts))} "


def _text(
    profile: FunctionProfile, indent: str, has_checksum: bool
) -> list[str | tuple[FunctionProfile, str]]:
    """A function's lines, with each inlined call standing for its own."""
    text: list[str | tuple[FunctionProfile, str]] = []
    lines, calls, vtables = profile.lines, profile.calls, profile.vtables
    inlined = profile.inlined_in_order() if profile.inlined else []
    # Each vtable line is written once. LLVM writes some twice, which doubles them on reading.
    last_inlined = dict(inlined) if vtables else {}
    with_vtables = lines.keys() | vtables.keys() - last_inlined.keys() if vtables else lines
    for location in sorted(with_vtables):
        label = indent + location_text(location)
        if location in lines:
            targets = _targets(by_count(calls[location])) if location in calls else ""
            text.append(f"{label}: {_capped(lines[location])}{targets}")
        if location in vtables:
            text.append(_vtable_line(label, vtables[location]))
    for location, callee in inlined:
        label = indent + location_text(location)
        text += f"{label}: {callee.name}:{_capped(callee.total)}", (callee, indent + " ")
        if location in vtables and location not in lines and last_inlined[location] is callee:
            text.append(_vtable_line(label, vtables[location]))
    if has_checksum:
        text.append(f"{indent}!CFGChecksum: {profile.checksum}")
    if profile.attributes:
        text.append(f"{indent}!Attributes: {profile.attributes:d}")
    return text


def read(data: Buffer, file: str) -> SampleProfile:
    return _Parser(file).parse(data)


class _Parser:
    def __init__(self, file: str) -> None:
        self.file = file
        self.place = ""
        self.profile = SampleProfile()
        #: The function being read, and then its inlined calls: one for each space of indent.
        self.nest: list[FunctionProfile] = []
        #: Where each function begins that has had no checksum yet.
        self.unchecked: dict[FunctionProfile, str] = {}
        self.vtable_lines: set[tuple[FunctionProfile, Location, str]] = set()

    def corrupt(self, cause: str) -> CorruptError:
        return CorruptError(cause, self.file, self.place)

    def parse(self, data: Buffer) -> SampleProfile:
        profile = self.profile
        profile.inferred = INFERRED_COMMENT.encode() in bytes(data[: len(INFERRED_COMMENT) + 3])
        for place, line in iter_lines(data, self.file):
            self.place = place
            text = line.lstrip(" ")
            depth = len(line) - len(text)
            if depth > len(self.nest):
                raise self.corrupt("this line is indented under no function")
            del self.nest[depth:]
            if depth == 0:
                self.header(text)
            elif text.startswith("!"):
                self.metadata(text, self.nest[-1])
            else:
                self.body(text, self.nest[-1])
        if profile.probe_based and self.unchecked:
            self.place = next(iter(self.unchecked.values()))
            raise self.corrupt(
                "truncated or mixed: this function has no !CFGChecksum, as others do"
            )
        names = profile.names()
        profile.hashed_names = bool(names) and all(map(_is_hash, names))
        return profile

    def number(self, digits: str | None, bits: int = 64) -> int:
        value = int(digits or 0)
        if value >> bits:
            raise self.corrupt(f"{value} does not fit {bits} bits")
        return value

    def location(self, offset: str, discriminator: str | None) -> Location:
        return self.number(offset, 16), self.number(discriminator, 32)

    def header(self, text: str) -> None:
        if not (match := _HEADER.fullmatch(text)):
            raise self.corrupt(f"expected NAME:TOTAL:HEAD, not {text[:60]!r}")
        profile, name = self.profile, match[1]
        is_context = name.startswith("[") and name.endswith("]")
        if profile.functions and is_context != profile.context_sensitive:
            raise self.corrupt("calling contexts and plain functions are mixed")
        profile.context_sensitive = is_context
        *callers, name = name[1:-1].split(" @ ") if is_context else [name]
        function = FunctionProfile(name, callers=tuple(map(self.frame, callers)))
        function = profile.functions.setdefault(function.context, function)
        function.total += self.number(match[2])
        function.head += self.number(match[3])
        self.unchecked[function] = self.place
        self.vtable_lines.clear()
        self.nest.append(function)

    def frame(self, text: str) -> Frame:
        if not (match := _FRAME.fullmatch(text)):
            raise self.corrupt(f"expected a caller as NAME:LOCATION, not {text[:60]!r}")
        return match[1], self.location(match[2], match[3])

    def metadata(self, text: str, function: FunctionProfile) -> None:
        if not (match := _METADATA.fullmatch(text)):
            raise self.corrupt(f"expected !CFGChecksum: N or !Attributes: N, not {text[:60]!r}")
        if match[1] == "CFGChecksum":
            function.checksum = self.number(match[2])
            self.profile.probe_based = True
            self.unchecked.pop(function, None)
        elif match[1] == "Attributes":
            function.attributes = self.number(match[2], 32)
            self.profile.preinlined |= bool(
                function.attributes & ContextAttribute.SHOULD_BE_INLINED
            )

    def body(self, text: str, function: FunctionProfile) -> None:
        if not (match := _BODY.fullmatch(text)):
            raise self.corrupt(
                f"expected LOCATION: COUNT or LOCATION: NAME:TOTAL, not {text[:60]!r}"
            )
        offset, discriminator, count, calls, vtables, callee, total = match.groups()
        location = self.location(offset, discriminator)
        if count:
            function.lines[location] = function.lines.get(location, 0) + self.number(count)
            if calls:
                self.targets(calls, function.calls.setdefault(location, Counter()))
        elif callee:
            limits.PROFILE_DEPTH.check(
                len(self.nest), "the depth of inlining", self.file, self.place
            )
            self.nest.append(function.inlined_at(location, callee))
            self.nest[-1].total += self.number(total)
        elif (function, location, vtables) not in self.vtable_lines:  # LLVM repeats some.
            self.vtable_lines.add((function, location, vtables))
            self.targets(vtables, function.vtables.setdefault(location, Counter()))

    def targets(self, text: str, counts: Counter[str]) -> None:
        position = 0
        while position < len(text):
            if not (match := _TARGET.match(text, position)):
                raise self.corrupt(f"expected NAME:COUNT, not {text[position:][:60]!r}")
            counts[match[1]] += self.number(match[2])
            position = match.end()


def _is_hash(name: str) -> bool:
    return re.fullmatch(_NUMBER, name) is not None and int(name) <= LARGEST_COUNT
