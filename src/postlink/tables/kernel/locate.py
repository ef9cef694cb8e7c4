"""Where a kernel table lies: between two symbols, or else in a section of its own."""

from typing import NamedTuple

import numpy as np

from postlink.core.errors import AbsentError, CorruptError, UnsupportedError
from postlink.core.wording import option
from postlink.objfile.base import Machine, ObjectFile, Section
from postlink.tables.kernel.landmarks import is_stripped_kernel, landmark

X86 = (Machine.X86_64,)
X86_AND_ARM = (Machine.X86_64, Machine.AARCH64)


class Bounds(NamedTuple):
    section: str
    start: str
    stop: str
    #: The machines whose layouts are known.
    machines: tuple[Machine, ...] = X86
    #: Whether vmlinux merges the section into another, so that only the symbols tell.
    needs_symbols: bool = False


class Span(NamedTuple):
    """A run of bytes in one section."""

    section: Section
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.section.address + self.offset

    @property
    def file_offset(self) -> int:
        return self.section.file_offset + self.offset

    def content(self, file: ObjectFile) -> memoryview:
        content = file.content(self.section)[self.offset : self.offset + self.size]
        if len(content) < self.size:
            cause = "the table's bytes are not in this file; is it only debug information?"
            raise CorruptError(cause, file.name, self.section.name, self.offset)
        return content


def locate(file: ObjectFile, bounds: Bounds) -> list[Span] | None:
    """The table's bytes, or None if there is no such table. Only an object file has several."""
    if file.format != "ELF":
        return None
    spans = _between_symbols(file, bounds)
    if spans is None:
        spans = [Span(s, 0, s.size) for s in file.sections_named(bounds.section)] or None
    if spans is None:
        if bounds.needs_symbols and file.machine in bounds.machines:
            _require_symbols(file, bounds)
        return None
    if file.machine not in bounds.machines or file.address_size != 8 or file.big_endian:
        cause = f"unknown layout: this table is not read for {file.machine_name} kernels"
        raise UnsupportedError(cause, file.name, bounds.section)
    return spans


def without_symbols() -> str:
    return f"without symbols, and no kallsyms could be read; give {option('--system-map')}"


def _require_symbols(file: ObjectFile, bounds: Bounds) -> None:
    if is_stripped_kernel(file):
        cause = f"cannot locate {bounds.section} {without_symbols()}"
        raise AbsentError(cause, file.name)


def _between_symbols(file: ObjectFile, bounds: Bounds) -> list[Span] | None:
    if file.is_relocatable:
        return None
    start, stop = landmark(file, bounds.start), landmark(file, bounds.stop)
    if start is None and stop is None:
        return None
    if start is None:
        cause = f"the start symbol {bounds.start} is missing, though {bounds.stop} is there"
        raise CorruptError(cause, file.name, bounds.section)
    if stop is None:
        cause = f"the stop symbol {bounds.stop} is missing, though {bounds.start} is there"
        raise CorruptError(cause, file.name, bounds.section)
    if start == stop:
        return []

    # By address: the linker may give a symbol at the end of one section to the next.
    first, last = file.section_at(np.array([start, (stop - 1) % 2**64], np.uint64)).tolist()
    if first != last or first < 0:
        homes = [_section_name(file, address) for address in (start, stop)]
        cause = (
            f"the bounds are in different sections: {bounds.start} is in {homes[0]}, "
            f"{bounds.stop} in {homes[1]}"
            if homes[0] != homes[1]
            else f"{bounds.start} and {bounds.stop} do not enclose a part of one section"
        )
        raise CorruptError(cause, file.name, bounds.section)
    section = file.sections[first]
    if stop < start:
        cause = f"{bounds.stop} comes {start - stop} bytes before {bounds.start}"
        raise CorruptError(cause, file.name, section.name, start - section.address)
    return [Span(section, start - section.address, stop - start)]


def _section_name(file: ObjectFile, address: int) -> str:
    number = file.section_offsets(np.array([address], np.uint64))[0][0]
    return file.sections[number].name if number >= 0 else "no section"


def has_known_layouts(file: ObjectFile) -> bool:
    """Whether any table is read for kernels of this machine."""
    return file.machine in X86_AND_ARM
