"""The instructions of an oops's `Code:` line, and why they are not those of the file."""

from collections.abc import Iterator

import numpy as np

from postlink.jobs.kernel.listing import Instruction, bytes_at, spell, split
from postlink.jobs.kernel.log import Code
from postlink.jobs.kernel.readings import Readings
from postlink.jobs.kernel.sites import Details
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.tables.kernel.memory import describe_place
from postlink.tables.kernel.references import runtime_constant_sites

#: What the kernel patches, the more particular first, and at most how many bytes of x86 code.
_PATCHES = {
    "jump_labels": ("jump label", 5),
    "static_calls": ("static call", 6),
    "alternatives": ("alternative", 0),
    "paravirt": ("paravirt call", 0),
    "mcount": ("ftrace site", 5),
    "smp_locks": ("lock prefix, dropped on one CPU", 1),
    "retpoline_sites": ("retpoline", 6),
    "return_sites": ("return thunk", 5),
    "endbr_seals": ("sealed endbr", 4),
    "call_sites": ("call depth tracking", 5),
}
_LONGEST_INSTRUCTION, _FIELD, _ARM64_WIDTH = 15, 4, 4
_KASLR_ALIGNMENT = 2 << 20
_NOWHERE = 1 << 12  # Where code is taken to lie that is in no file.
UNEXPLAINED = "no table explains it"


def list_loose_code(file: ObjectFile, code: Code) -> Iterator[str]:
    """Code of a user's program, or of a module that was not found."""
    for instruction in _instructions(file, code, _NOWHERE, []):
        offset = instruction.address - _NOWHERE - code.marked
        text = spell(file, instruction._replace(target=0))
        if instruction.target:
            distance = (instruction.target - _NOWHERE - code.marked + 2**63) % 2**64 - 2**63
            text = f"{text.rpartition(' ')[0]} {distance:+#x}"
        yield _row(offset == 0, f"{offset:+#x}", instruction, text)


def list_code(file: ObjectFile, readings: Readings, code: Code, address: int) -> Iterator[str]:
    """`address` is where in the file the marked byte belongs."""
    start = address - code.marked
    changes = _Changes(file, readings, start, code.bytes)
    for instruction in _instructions(file, code, start, changes.boundaries):
        shown, note = changes.explain(instruction)
        text = spell(file, shown) + (f"  # {note}" if note else "")
        place = describe_place(file, instruction.address)
        yield _row(instruction.address == address, place, instruction, text)


def _row(is_marked: bool, place: str, instruction: Instruction, text: str) -> str:
    return f"{'=>' if is_marked else '  '} {place:<28} {instruction.code.hex(' '):<24} {text}"


def _instructions(file: ObjectFile, code: Code, start: int, likely: list[int]) -> list[Instruction]:
    """The line begins anywhere, so decoding starts where it leads to the marked byte."""
    marked = start + code.marked
    after = split(file, code.bytes[code.marked :], marked)
    for first in [*likely, *range(start, start + _LONGEST_INSTRUCTION)]:
        before = split(file, code.bytes[first - start :], first)
        if any(each.address == marked for each in before):
            return before
    return after


class _Changes:
    """How the running kernel's bytes at `start` differ from the file's."""

    def __init__(self, file: ObjectFile, readings: Readings, start: int, running: bytes) -> None:
        self.file, self.start, self.running = file, start, running
        self.end = start + len(running)
        self.is_x86 = file.machine == Machine.X86_64
        self.original = self._original_instructions()
        self.boundaries = [each.address for each in self.original if each.address >= start][:4]
        self.patches = list(self._iter_patches(readings))
        self.relocated = self._relocated_bytes()

    def explain(self, instruction: Instruction) -> tuple[Instruction, str]:
        """The instruction to show, and a note if it was patched."""
        at, size = instruction.address, len(instruction.code)
        stored = bytes_at(self.file, at, size)
        changed = {at + n for n in range(size) if stored[n] != instruction.code[n]}
        if not changed or not self.file.is_code(np.array([at], np.uint64))[0]:
            return instruction, ""
        if changed <= self.relocated and at not in self.relocated:  # The file's operand has a name.
            return split(self.file, stored, at)[0], ""
        changed -= self.relocated
        reasons = [why for span, why in self.patches if changed.intersection(span)]
        if self.file.is_relocatable and instruction.target and at + size - 1 in self.relocated:
            instruction = instruction._replace(target=0)
        if not reasons and self._is_moved_by_kaslr(instruction, stored):
            return instruction, "an address moved by KASLR"
        why = "; or ".join(dict.fromkeys(reasons[:1] + _alternatives(reasons))) or UNEXPLAINED
        was = [spell(self.file, each) for each in self.original if at <= each.address < at + size]
        return instruction, f"{why}; the file has {'; '.join(was)}" if was else why

    def _original_instructions(self) -> list[Instruction]:
        functions = self.file.functions
        before = functions.address[functions.address <= self.start]
        first = int(before[-1]) if len(before) else self.start
        first = first if self.start - first < 1 << 16 else self.start
        addresses = np.arange(self.end - first, dtype=np.uint64) + np.uint64(first)
        return split(self.file, self.file.read_bytes(addresses, 1).tobytes(), first)

    def _iter_patches(self, readings: Readings) -> Iterator[tuple[range, str]]:
        details = Details(self.file)
        sizes = {each.address: len(each.code) for each in self.original}
        for name, (kind, most) in _PATCHES.items():
            if reading := readings.tables.get(name):
                near = (reading.sites < self.end) & (reading.sites + np.uint64(256) > self.start)
                for row in reading.table.take(np.flatnonzero(near)):
                    size = min(most, sizes.get(row.site, most)) if self.is_x86 else _ARM64_WIDTH
                    span = range(row.site, row.site + getattr(row, "length", size))
                    is_told = name in ("jump_labels", "static_calls", "alternatives")
                    yield span, f"{kind} ({details.of(name, row)})" if is_told else kind
        for site in runtime_constant_sites(self.file):
            yield range(site, site + (8 if self.is_x86 else 16)), "a constant set at boot"
        for start, size, name in self._functions_here():
            if name.startswith(("__pfx_", "__cfi_", "__SCT__")):
                kind = "static call trampoline" if name.startswith("__SCT__") else "entry padding"
                yield range(start, start + size), kind

    def _functions_here(self) -> Iterator[tuple[int, int, str]]:
        functions = self.file.functions
        addresses = np.arange(len(self.running), dtype=np.uint64) + np.uint64(self.start)
        for entry in set(functions.containing(addresses).tolist()) - {-1}:
            yield int(functions.address[entry]), int(functions.size[entry]), functions.name(entry)

    def _relocated_bytes(self) -> set[int]:
        """What the loader fills in, in a module."""
        file = self.file
        if not (file.is_relocatable and isinstance(file, ElfFile)):
            return set()
        found: set[int] = set()
        for section in (section for section in file.sections if section.is_code):
            for relocations in file.relocations_of(section):
                fields = relocations.offset + np.uint64(section.address)
                for field in fields[(fields < self.end) & (fields + _FIELD > self.start)].tolist():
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


def _alternatives(reasons: list[str]) -> list[str]:
    """A site may have several, of which the last that applies wins."""
    return [reason for reason in reasons if reason.startswith("alternative")]
