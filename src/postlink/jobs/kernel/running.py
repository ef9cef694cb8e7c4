"""Why the code of a running kernel is not that of its file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from postlink.core.suffixes import PREAMBLE_PREFIXES
from postlink.jobs.kernel.listing import (
    CUT_OFF,
    LONGEST_INSTRUCTION,
    Instruction,
    bytes_at,
    spell,
    split_instructions,
)
from postlink.jobs.kernel.readings import read_all
from postlink.jobs.kernel.sites import Details
from postlink.objfile.base import Machine
from postlink.objfile.elf import ElfFile
from postlink.program.image import Image
from postlink.tables.kernel.references import runtime_constant_sites
from postlink.tables.kernel.static_calls import TRAMPOLINE_PREFIX

#: What the kernel patches, the more particular first, and at most how many bytes of x86 code.
_PATCHES = {
    "jump_labels": ("jump label", 5),
    "static_calls": ("static call", 6),
    "alternatives": ("alternative", 0),
    "paravirt": ("paravirt call", 0),
    "mcount": ("ftrace site", 5),
    "smp_locks": ("lock prefix, dropped on one CPU", 1),
    "retpoline_sites": ("retpoline", 6),
    "return_sites": ("return thunk", 6),
    "endbr_seals": ("sealed endbr", 4),
    "call_sites": ("call depth tracking", 5),
}
_DETAILED = ("jump_labels", "static_calls", "alternatives")
#: Code that is rewritten whole, by the start of its symbol's name.
_REWRITTEN = {
    TRAMPOLINE_PREFIX: "static call trampoline",
    **dict.fromkeys(PREAMBLE_PREFIXES, "entry padding"),
}
_FIELD, _ARM64_WIDTH, _LONGEST_SITE, _LONGEST_FUNCTION = 4, 4, 255, 1 << 16
_ARM64_FTRACE_SIZE = 20  # A pointer before the function, `bti c`, and two instructions.
#: The code that loads a constant which is set at boot: a `movabs`'s operand, or four moves.
_X86_CONSTANT_SIZE, _ARM64_CONSTANT_SIZE = 8, 4 * _ARM64_WIDTH
_KASLR_ALIGNMENT = 2 << 20
UNEXPLAINED = "no table explains it"


class PatchedSpan(NamedTuple):
    span: range
    reason: str


class PatchedSpans:
    """All that one kernel or module may have rewritten."""

    def __init__(self, image: Image) -> None:
        self.file, self._readings, self._details = image.file, read_all(image), Details(image.file)
        self.is_x86 = self.file.machine == Machine.X86_64

    def iter_near(self, window: range, sizes: dict[int, int]) -> Iterator[PatchedSpan]:
        """`sizes` are those of the file's instructions there, by address."""
        for name, (kind, most) in _PATCHES.items():
            if reading := self._readings.tables.get(name):
                reach = reading.sites + np.uint64(_LONGEST_SITE)
                near = (reading.sites < window.stop) & (reach > window.start)
                for row in reading.table.take(np.flatnonzero(near)):
                    if self.is_x86:
                        size = min(most, sizes.get(row.site, most))
                    else:
                        size = _ARM64_FTRACE_SIZE if name == "mcount" else _ARM64_WIDTH
                    span = range(row.site, row.site + getattr(row, "length", size))
                    detail = f" ({self._details.of(name, row)})" if name in _DETAILED else ""
                    yield PatchedSpan(span, kind + detail)
        size = _X86_CONSTANT_SIZE if self.is_x86 else _ARM64_CONSTANT_SIZE
        for site in runtime_constant_sites(self.file):
            yield PatchedSpan(range(site, site + size), "a constant set at boot")
        functions = self.file.functions
        for entry in set(functions.containing(np.array(window, np.uint64)).tolist()) - {-1}:
            start, size = int(functions.address[entry]), int(functions.size[entry])
            for prefix, kind in _REWRITTEN.items():
                if functions.name(entry).startswith(prefix):
                    yield PatchedSpan(range(start, start + size), kind)


class Changes:
    """How the running kernel's bytes in a window differ from the file's."""

    def __init__(self, patches: PatchedSpans, window: range) -> None:
        self.file, self.window, self.is_x86 = patches.file, window, patches.is_x86
        self.original = self._original_instructions()
        sizes = {each.address: len(each.code) for each in self.original}
        self.patches = list(patches.iter_near(window, sizes))
        self.relocated = self._relocated_bytes()

    def explain(self, instruction: Instruction) -> tuple[Instruction, str]:
        """The instruction to show, and a note if it was patched."""
        at, size = instruction.address, len(instruction.code)
        stored = bytes_at(self.file, at, size)
        changed = {at + n for n in range(size) if stored[n] != instruction.code[n]}
        if not changed or not self.file.is_code(np.array([at], np.uint64))[0]:
            return instruction, ""
        if changed <= self.relocated and at not in self.relocated:  # The file's operand has a name.
            return split_instructions(self.file, stored, at)[0], ""
        changed = changed - self.relocated or changed
        reasons = [reason for span, reason in self.patches if changed.intersection(span)]
        if self.file.is_relocatable and instruction.target and at + size - 1 in self.relocated:
            instruction = instruction._replace(target=0)
        if not reasons and self._is_moved_by_kaslr(instruction, stored):
            reasons = ["an address moved by KASLR"]
        if (
            not reasons
            and spell(self.file, instruction) == CUT_OFF
            and at + size == self.window.stop
        ):
            return instruction, ""
        # A site may have several alternatives, of which the last that applies wins.
        others = [reason for reason in reasons if reason.startswith("alternative")]
        why = "; or ".join(dict.fromkeys(reasons[:1] + others)) or UNEXPLAINED
        was = [spell(self.file, each) for each in self.original if at <= each.address < at + size]
        return instruction, f"{why}; the file has {'; '.join(was)}" if was else why

    def _original_instructions(self) -> list[Instruction]:
        """From the start of the function, which is known to be that of an instruction."""
        start, starts = self.window.start, self.file.functions.address
        first = int(starts[starts <= start].max(initial=0))
        first = first if start - first < _LONGEST_FUNCTION else start
        offsets = np.arange(self.window.stop - first + LONGEST_INSTRUCTION, dtype=np.uint64)
        code = self.file.read_bytes(offsets + np.uint64(first), 1).tobytes()
        return split_instructions(self.file, code, first)

    def _relocated_bytes(self) -> set[int]:
        """What the loader fills in, in a module."""
        file, (start, end) = self.file, (self.window.start, self.window.stop)
        if not (file.is_relocatable and isinstance(file, ElfFile)):
            return set()
        found: set[int] = set()
        for section in (section for section in file.sections if section.is_code):
            for relocations in file.relocations_of(section):
                fields = relocations.offset + np.uint64(section.address)
                for field in fields[(fields < end) & (fields + _FIELD > start)].tolist():
                    found.update(range(field, field + _FIELD))
        return found

    def _is_moved_by_kaslr(self, instruction: Instruction, stored: bytes) -> bool:
        """Whether an absolute address, or the distance to per-CPU data, alone has changed."""
        running, end = instruction.code, instruction.address + len(stored)
        for at in range(1, len(stored) - _FIELD + 1) if self.is_x86 else ():
            if running[:at] + running[at + _FIELD :] != stored[:at] + stored[at + _FIELD :]:
                continue
            old, new = (
                int.from_bytes(code[at : at + _FIELD], "little", signed=True)
                for code in (stored, running)
            )
            absolute, relative = old % 2**64, (end + old) % 2**64
            is_per_cpu = relative < _KASLR_ALIGNMENT
            is_address = self.file.section_at(np.array([absolute], np.uint64))[0] >= 0 and old < 0
            if (new - old) % _KASLR_ALIGNMENT == 0 and (is_per_cpu or is_address):
                return True
        return False
