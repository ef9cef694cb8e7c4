"""The instructions of an oops's `Code:` line."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from postlink.jobs.kernel.listing import (
    CUT_OFF,
    LONGEST_INSTRUCTION,
    Instruction,
    spell,
    split_instructions,
)
from postlink.jobs.kernel.log import CodeLine
from postlink.jobs.kernel.running import Changes, PatchedSpans
from postlink.objfile.base import Machine, ObjectFile
from postlink.tables.kernel.memory import describe_place, places_before

# Code that is in no file is taken to lie here, where its own addresses are told from constants.
_NOWHERE = 0x5A5A << 40
_NEAR_NOWHERE = re.compile(r"#?0x(5a5[9a][0-9a-f]{10})\b")
_MOST_GUESSES = 4


class _Row(NamedTuple):
    is_marked: bool
    place: str
    code: bytes
    text: str


def list_loose_code(file: ObjectFile, code: CodeLine) -> Iterator[str]:
    """Code of a user's program, or of a module that was not found."""
    rows, marked = [], _NOWHERE + code.marked
    for instruction in _instructions(file, code, _NOWHERE, []):
        offset, text = instruction.address - marked, _spell_as_encoded(file, instruction.code)
        if instruction.target:
            text = f"{text.rpartition(' ')[0]} {instruction.target - marked:+#x}"
        rows.append(_Row(offset == 0, f"{offset:+#x}", instruction.code, text))
    return _iter_lines(file, rows)


def _spell_as_encoded(file: ObjectFile, code: bytes) -> str:
    """With distances, since the addresses that they lead to are not known."""

    def as_distance(match: re.Match[str]) -> str:
        distance = int(match[1], 16) - _NOWHERE
        is_x86 = file.machine == Machine.X86_64
        return f"{distance - len(code):#x}(%rip)" if is_x86 else f".{distance:+#x}"

    return _NEAR_NOWHERE.sub(as_distance, spell(file, Instruction(_NOWHERE, code, 0)))


def list_code(patches: PatchedSpans, code: CodeLine, address: int) -> Iterator[str]:
    """`address` is where in the file the marked byte belongs."""
    file, start, rows = patches.file, address - code.marked, []
    changes = Changes(patches, range(start, start + len(code.bytes)))
    likely = [each.address for each in changes.original if each.address >= start]
    for instruction in _instructions(file, code, start, likely[:_MOST_GUESSES]):
        shown, note = changes.explain(instruction)
        text = spell(file, shown) + (f"  # {note}" if note else "")
        place = _place(file, instruction.address)
        rows.append(_Row(instruction.address == address, place, instruction.code, text))
    return _iter_lines(file, rows)


def _place(file: ObjectFile, address: int) -> str:
    """As the kernel would print it, to which padding is part of the function before."""
    names, offsets = places_before(file, np.array([address], np.uint64))
    if (name := names.to_numpy()[0]) and offsets[0]:
        return f"{name}+{offsets[0]:#x}"
    return describe_place(file, address)


def _iter_lines(file: ObjectFile, rows: Iterable[_Row]) -> Iterator[str]:
    """A run of one instruction, as padding is, takes one line."""
    for _, equal in groupby(rows, lambda row: row._replace(place="")):
        row, *more = equal
        code = row.code[::-1].hex() if file.machine == Machine.AARCH64 else row.code.hex(" ")
        code += f" ({len(more) + 1} times)" if more else ""
        yield f"{'=>' if row.is_marked else '  '} {row.place:<28} {code:<24} {row.text}"


def _instructions(
    file: ObjectFile, code: CodeLine, start: int, likely: list[int]
) -> list[Instruction]:
    """The line begins anywhere, so decoding starts where it leads to the marked byte."""
    marked = start + code.marked
    for first in [*likely, *range(start, start + LONGEST_INSTRUCTION), marked]:
        found = split_instructions(file, code.bytes[first - start :], first)
        if any(each.address == marked for each in found):
            break
    # It ends anywhere too, and what is left of an x86 instruction may look like others.
    end = start + len(code.bytes)
    for number, each in enumerate(found if file.machine == Machine.X86_64 else []):
        is_last = marked <= each.address > end - LONGEST_INSTRUCTION
        if is_last and spell(file, each) == CUT_OFF:
            rest = Instruction(each.address, code.bytes[each.address - start :], 0)
            return [*found[:number], rest]
    return found
