"""A binary that samples are counted for: how it is recognized, and where it was loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import LARGEST_U64, Addresses
from postlink.core.errors import UsageError
from postlink.objfile import elf_layout
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import Segment
from postlink.objfile.kernel_module import LoadedSection, module_name, name_in_path, resident_code
from postlink.recordings.events import Mapping
from postlink.recordings.perf_layout import BUILD_ID_SIZE, KERNEL_PATH, KERNEL_PID

_KERNEL_SYMBOLS = ("_text", "_stext")


def same_build_id(first: bytes, second: bytes) -> bool:
    """perf cuts an id to 20 bytes, and before 5.11 padded a shorter one with zeros."""
    return first[:BUILD_ID_SIZE].rstrip(b"\0") == second[:BUILD_ID_SIZE].rstrip(b"\0")


def load_segments(file: ObjectFile) -> list[Segment]:
    segments = file.segments if isinstance(file, ElfFile) else []
    loaded = [segment for segment in segments if segment.type == elf_layout.PT_LOAD]
    if not any(segment.is_executable for segment in loaded):
        cause = "samples can be mapped only to a linked ELF executable, shared object or kernel"
        raise UsageError(cause, file.name)
    return loaded


def code_link_address(segments: Sequence[Segment], file_offset: int, size: int) -> int:
    """The link address at which an executable mapping of this part of the file starts.

    A mapping is a segment rounded out to pages of a size that is not recorded, and one page of
    the file may belong to several segments. So the segment that fits best is taken.
    """

    def misfit(segment: Segment) -> tuple[bool, int]:
        start, end = segment.file_offset, segment.file_offset + segment.file_size
        is_apart = end <= file_offset or file_offset + size <= start
        return is_apart, abs(start - file_offset) + abs(end - file_offset - size)

    segment = min((segment for segment in segments if segment.is_executable), key=misfit)
    return segment.address + file_offset - segment.file_offset


def mapped_module(mapping: Mapping) -> str | None:
    """perf gives a module's path, or its name in brackets if it did not find the file."""
    if mapping.pid != KERNEL_PID or mapping.path.startswith(KERNEL_PATH):
        return None
    return name_in_path(mapping.path) or name_in_path(mapping.path.strip("[]") + ".ko")


class MappedFile(NamedTuple):
    """Another file that a process had loaded. Its addresses count from its code's mapping."""

    path: str
    build_id: bytes | None = None
    code_offset: int = 0
    #: 0 if it has no code, such as the heap.
    code_size: int = 0

    def has_build_id_of(self, file: ObjectFile) -> bool:
        """False only if both ids are known, and differ."""
        return not (self.build_id and file.build_id) or same_build_id(self.build_id, file.build_id)

    def link_addresses(self, file: ObjectFile, addresses: Addresses) -> Addresses:
        start = code_link_address(load_segments(file), self.code_offset, self.code_size)
        return addresses + np.uint64(start & LARGEST_U64)


@dataclass(frozen=True)
class Target:
    """All that a reader of recordings needs of the binary, so that workers need not open it."""

    names: frozenset[str]
    build_id: bytes | None
    segments: tuple[Segment, ...]
    #: For a kernel, the link addresses of the symbols by which perf says where it was loaded.
    kernel_symbols: dict[str, int] = field(compare=False)
    #: For a kernel module, which has no segments. Its one name is that which the kernel knows.
    module_code: tuple[LoadedSection, ...] | None = None

    @property
    def is_in_kernel(self) -> bool:
        return bool(self.kernel_symbols) or self.module_code is not None

    @staticmethod
    def of(file: ObjectFile) -> "Target":
        module = module_name(file)
        segments = [] if module else load_segments(file)
        if file.sections and not file.holds_code:  # Its file offsets are not those of what ran.
            raise UsageError(
                "it holds no code; give the binary that ran, not its debug file", file.name
            )
        if module:
            return Target(frozenset({module}), file.build_id, (), {}, tuple(resident_code(file)))
        path = Path(file.name)
        # User programs are linked low in the address space.
        code_start = min(segment.address for segment in segments if segment.is_executable)
        is_kernel = code_start >> 8 * file.address_size - 1 or path.name.startswith("vmlinu")
        symbols = {name: file.symbols.address_of(name) for name in _KERNEL_SYMBOLS if is_kernel}
        known = {name: address for name, address in symbols.items() if address is not None}
        names = frozenset({path.name, path.resolve().name})
        return Target(names, file.build_id, tuple(segments), known)

    def has_name_of(self, mapping: Mapping) -> bool:
        if self.module_code is not None:
            return mapped_module(mapping) in self.names
        if mapping.path.startswith(KERNEL_PATH):
            return bool(self.kernel_symbols)
        return mapping.file_path.rpartition("/")[2] in self.names

    def is_mapped_by(self, mapping: Mapping) -> bool:
        if self.module_code is not None and mapping.pid != KERNEL_PID:
            return False  # A process may map the file, to read it.
        if self.build_id and mapping.build_id:
            return same_build_id(self.build_id, mapping.build_id)
        return self.has_name_of(mapping)

    def overlaps(self, link_address: int, size: int) -> bool:
        return any(
            link_address < each.address + each.memory_size and each.address < link_address + size
            for each in self.segments
        )

    def load_bias(self, code: Mapping) -> int | None:
        """What was added to link addresses, given a mapping of the binary's code."""
        if not code.path.startswith(KERNEL_PATH):
            return code.start - code_link_address(self.segments, code.file_offset, code.size)
        # For the kernel, the offset is the run-time address of the symbol that ends the path.
        linked = self.kernel_symbols.get(code.path.removeprefix(KERNEL_PATH))
        return code.file_offset - linked if linked and code.file_offset else None
