"""What is mapped in a traced process."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses
from postlink.core.errors import PostlinkError
from postlink.core.files import map_file
from postlink.objfile import elf_layout
from postlink.objfile.elf import ElfFile
from postlink.recordings.perf_layout import DELETED_SUFFIX
from postlink.recordings.sampler import linux
from postlink.recordings.sampler.pages import MemoryMap

# Only mappings of code or of files are of use, and a large heap can have thousands of others.
_OF_USE = re.compile(rb"^\S+ (?:..x|\S+ \S+ \S+ [1-9])")
_DELETED = DELETED_SUFFIX.encode()


class MapsEntry(NamedTuple):
    start: int
    end: int
    file_offset: int
    permissions: bytes
    #: Major and minor device number, and inode.
    identity: tuple[int, int, int]
    path: bytes
    build_id: bytes = b""
    #: Where we can open the file.
    place: str = ""

    @property
    def is_code(self) -> bool:
        return b"x" in self.permissions

    @property
    def is_file(self) -> bool:
        return self.identity[2] != 0


class Process:
    """One address space. After an exec there is a new one."""

    def __init__(self, pid: int, tid: int, auxiliary_vector: bytes) -> None:
        self.pid = pid
        self.auxiliary_vector = auxiliary_vector
        self.space = MemoryMap(tid)
        self.space.refresh()
        #: Each thread's name, or None once that is in the recording.
        self.names: dict[int, bytes | None] = {}
        #: Those of code, and the others of the same files, by their line in /proc.
        self.mappings: dict[bytes, MapsEntry] = {}
        #: Of the pages of code that the emulator has met.
        self.fingerprints: dict[int, int] = {}
        #: The start and end of each of `mappings` that holds code, and of each from a file.
        self.code_bounds = self.file_bounds = _bounds([])
        self._lines: list[bytes] = []

    def note_thread(self, tid: int) -> None:
        """While it is stopped, since it may be gone soon after."""
        self.space.tid = tid
        if tid not in self.names:
            self.names[tid] = linux.read_proc(tid, "comm").removesuffix(b"\n")

    def read_mappings(self) -> list[MapsEntry]:
        """Catch up with the process, and return the mappings that are new, those of code first."""
        tid = self.space.tid
        if self.mappings:
            # It may have ended, or closed itself to debuggers.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                self.space.refresh()
        lines = list(filter(_OF_USE.match, self.space.lines))
        if lines == self._lines:
            return []
        self._lines = lines
        parsed = {line: _parse(line) for line in lines}
        programs = {m.identity for m in parsed.values() if m.is_code and m.is_file}
        wanted = {line: m for line, m in parsed.items() if m.is_code or m.identity in programs}
        new = {line: _identified(m, tid) for line, m in wanted.items() if line not in self.mappings}
        self.mappings = {line: new.get(line) or self.mappings[line] for line in wanted}
        self.code_bounds = _bounds(m for m in wanted.values() if m.is_code)
        self.file_bounds = _bounds(m for m in wanted.values() if m.identity in programs)
        return sorted(new.values(), key=lambda mapping: not mapping.is_code)

    def image(self, mapping: MapsEntry) -> memoryview:
        """The ELF file that is mapped there."""
        if mapping.path == b"[vdso]":
            return memoryview(
                linux.read_memory(self.pid, mapping.start, mapping.end - mapping.start)
            )
        return map_file(mapping.place, may_change=True)


def _bounds(mappings: Iterable[MapsEntry]) -> Addresses:
    return np.array([edge for m in mappings for edge in (m.start, m.end)], np.uint64)


def _parse(line: bytes) -> MapsEntry:
    span, permissions, offset, device, inode, *path = line.split(maxsplit=5)
    start, end = (int(part, 16) for part in span.split(b"-"))
    major, minor = (int(part, 16) for part in device.split(b":"))
    identity = major, minor, int(inode)
    return MapsEntry(
        start, end, int(offset, 16), permissions, identity, b"".join(path) or b"//anon"
    )


def _identified(mapping: MapsEntry, tid: int) -> MapsEntry:
    """With its build id, and with the name that its file had even if that has been deleted."""
    if not mapping.is_file:
        return mapping
    name = os.fsdecode(mapping.path)
    place = Path(f"/proc/{tid}/root{name}")
    build_id = b""
    with contextlib.suppress(OSError, PostlinkError):
        if mapping.path.endswith(_DELETED):
            program = Path(f"/proc/{tid}/exe")
            mapped = Path(f"/proc/{tid}/map_files/{mapping.start:x}-{mapping.end:x}")
            place = program if str(program.readlink()) == name else mapped
        elif _has_inode(Path(name), mapping.identity[2]):
            place = Path(name)  # That lasts, though a brief process may end at any moment.
        build_id = _build_id(place)
    path = mapping.path.removesuffix(_DELETED)
    return mapping._replace(path=path, build_id=build_id, place=str(place))


def _has_inode(path: Path, inode: int) -> bool:
    return os.path.exists(path) and path.stat().st_ino == inode  # noqa: PTH110


_build_ids: dict[tuple[int, int, int], bytes] = {}


def _build_id(path: Path) -> bytes:
    found = path.stat()
    key = found.st_dev, found.st_ino, found.st_ctime_ns
    if key not in _build_ids:
        data = map_file(path, may_change=True)
        is_elf = data[:4] == elf_layout.MAGIC
        _build_ids[key] = (is_elf and ElfFile(data, str(path)).build_id) or b""
    return _build_ids[key]
