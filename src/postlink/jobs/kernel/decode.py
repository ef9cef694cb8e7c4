"""Copies a kernel's log, and adds what the kernel's and its modules' files say of it."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from postlink.core.errors import AbsentError, FileError, PostlinkError, UsageError, warn
from postlink.core.files import PathLike
from postlink.core.names import printable
from postlink.core.user_input import expand_path
from postlink.core.wording import option
from postlink.jobs.kernel import build, code_line
from postlink.jobs.kernel.listing import follows_a_call
from postlink.jobs.kernel.log import CodeLine, iter_messages, parse_code
from postlink.jobs.kernel.running import PatchedSpans
from postlink.jobs.kernel.source import SourceLines
from postlink.objfile.base import ObjectFile
from postlink.objfile.kernel_module import SUFFIXES, module_info, name_in_path
from postlink.program.binary import Binary, image_of
from postlink.program.image import Image
from postlink.program.kernel_frames import (
    FRAME,
    BacktraceFrame,
    OtherSizeError,
    addresses_of_frame,
)
from postlink.tables.kernel import bugs
from postlink.tables.kernel.locate import without_symbols
from postlink.tables.kernel.memory import describe_place

_INDENT = " " * 8
_INSTRUCTION_POINTER = re.compile(r"\bRIP: |\bpc : ")
_BUG = re.compile(r"(?:kernel BUG at |WARNING: (?:.* at )??)(?P<file>[^\s:]+):(?P<line>\d{1,9})\b")


def decode_kernel_log(
    binary: Binary, lines: Iterable[str], *, modules: PathLike | None = None, calls: bool = False
) -> Iterator[str]:
    """The lines of a log, without their ends, and under each what the files tell of it.

    `modules` is a directory to search for modules. With `calls`, a return address gets the line of
    its call, and not that of the instruction after it. A log of another build is a `UsageError`.
    """
    if isinstance(lines, str | bytes | os.PathLike):
        raise UsageError("give the log as its lines, such as an open file")
    return _Decoder(image_of(binary), modules, calls).decode(lines)


class _Part:
    """The kernel, or one module."""

    def __init__(self, image: Image, kernel: "_Part | None" = None) -> None:
        self.image, self.file = image, image.file
        self._kernel = kernel

    @cached_property
    def source(self) -> SourceLines:
        source = SourceLines(self.file, self._kernel.source if self._kernel else None)
        if source.symbolizer is None:
            warn(f"{self.file.name}: it has no debug information, so its frames get no lines")
        return source

    @cached_property
    def patches(self) -> PatchedSpans:
        return PatchedSpans(self.image)

    def iter_lines(self, address: int) -> Iterator[str]:
        lines = self.source.lines_at(address)
        if not lines and self.source.symbolizer:
            yield "no source line is recorded here"
        for depth, (path, line, function) in enumerate(lines):
            place = f"{'inlined at' if depth else 'at'} {self.source.shorten(path)}:{line}"
            yield f"{place} in {function}" if function else place

    def iter_bugs(self, sites: list[int], file: str, line: int) -> Iterator[str]:
        """The entry at one of the sites, or else all that have the file and line."""
        if reading := self.image.reading(bugs.READER):
            table = reading.table
            chosen = np.isin(reading.sites, np.array(sites, np.uint64))
            if not chosen.any():
                chosen = np.ma.filled(table["line"] == line, False) & (table["file"] == file)
            for bug in table.take(np.flatnonzero(chosen)):
                yield f"bug table: {bugs.describe_bug(bug)}, {describe_place(self.file, bug.site)}"


class _Decoder:
    def __init__(self, image: Image, modules: PathLike | None, calls: bool) -> None:
        file = image.file
        if file.is_relocatable:
            cause = f"give the kernel, and the directory of its modules as {option('--modules')}"
            raise UsageError(cause, file.name)
        if not len(file.symbols):
            raise AbsentError(f"cannot locate a frame {without_symbols()}", file.name)
        if modules is not None and not Path(modules).is_dir():
            raise FileError("not a directory", os.fspath(modules))
        self.kernel, self.folder, self.calls = _Part(image), modules, calls
        self.banner = build.banner_of(file)
        self.modules: dict[str, _Part | None] = {}
        self.is_same_build = self.has_frames = False
        #: Where the last instruction pointer was, to which a `Code:` line belongs.
        self.pointer: tuple[_Part, int] | None = None

    def decode(self, lines: Iterable[str]) -> Iterator[str]:
        for message in iter_messages(lines, self._is_known):
            added = [_INDENT + printable(line) for line in self._iter_notes(message.text)]
            yield from message.lines
            yield from added
        if not self.has_frames:
            warn("the log has no frame such as vfs_write+0x28f/0x440, so nothing was decoded")

    def _iter_notes(self, text: str) -> Iterator[str]:
        self.is_same_build |= build.check_version(self.kernel.file, self.banner, text)
        if is_pointer := bool(_INSTRUCTION_POINTER.search(text)):
            self.pointer = None
        bug = _BUG.search(text)
        part: _Part | None = self.kernel
        addresses: list[int] = []
        for frame in map(BacktraceFrame.of, FRAME.finditer(text)):
            self.has_frames = True
            part = self._part_of(frame)
            if part is None:
                continue
            try:
                addresses = addresses_of_frame(part.file, frame)
            except UsageError as error:
                is_doubtful = part is self.kernel and not self.is_same_build
                if isinstance(error, OtherSizeError) and is_doubtful:
                    raise
                yield f"not decoded: {error.cause}"
                continue
            if is_pointer and len(addresses) == 1:
                self.pointer = part, addresses[0]
            may_return = frame.offset > 0 and not (is_pointer or bug)
            for number, address in enumerate(addresses, 1):
                if len(addresses) > 1:
                    yield f"namesake {number} of {len(addresses)}, of the same size:"
                is_call = may_return and self._means_the_call(part.file, address)
                yield from part.iter_lines(address - is_call)
        if bug and part:
            yield from part.iter_bugs(addresses, bug["file"], int(bug["line"]))
        if code := parse_code(text):
            yield from self._iter_code(code)

    def _means_the_call(self, file: ObjectFile, address: int) -> bool:
        """A call that never returns can end its function, and then nothing after it has a line.
        But a pointer to a function is printed as the end of what precedes that, too.
        """
        before, here = file.functions.containing(np.uint64(address) - np.array([1, 0], np.uint64))
        return bool(self.calls or before != here) and follows_a_call(file, address)

    def _iter_code(self, code: CodeLine) -> Iterator[str]:
        pointer, self.pointer = self.pointer, None
        if pointer is None or not code.marked <= pointer[1] < 2**64 - len(code.bytes):
            return code_line.list_loose_code(self.kernel.file, code)
        part, address = pointer
        return code_line.list_code(part.patches, code, address)

    def _is_known(self, frame: BacktraceFrame) -> bool:
        part = self._part_of(frame)
        return part is not None and part.file.symbols.defined(frame.name) is not None

    def _part_of(self, frame: BacktraceFrame) -> _Part | None:
        if frame.module is None:
            return self.kernel
        if frame.module not in self.modules:
            self.modules[frame.module] = self._open_module(frame.module, frame.build_id)
        return self.modules[frame.module]

    @cached_property
    def _module_paths(self) -> list[str]:
        return expand_path(os.fspath(self.folder), SUFFIXES) if self.folder else []

    def _open_module(self, name: str, build_id: str | None) -> _Part | None:
        """Of several files, the one with debug information. A log is worth reading without any."""
        found = []
        for path in self._module_paths:
            if name_in_path(path) == name:
                try:
                    found.append(self._checked(image_of(Binary(path)), build_id))
                except PostlinkError as error:
                    warn(f"{error}; skipped")
        if not found:
            advice = "" if self.folder else f"; give its directory as {option('--modules')}"
            warn(f"the module {name} was not found, so its frames are not decoded{advice}")
            return None
        best = max(found, key=lambda image: bool(image.file.section_named(".debug_info")))
        return _Part(best, self.kernel)

    def _checked(self, module: Image, build_id: str | None) -> Image:
        file = module.file
        release = (module_info(file, "vermagic") or "").partition(" ")[0]
        if release and self.banner and release != self.banner.split()[2]:
            raise UsageError(f"this module is for another kernel, {release}", file.name)
        if build_id and file.build_id and not build_id.startswith(file.build_id.hex()):
            raise UsageError("the log has another build of this module", file.name)
        return module
