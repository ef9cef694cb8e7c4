"""Steps from a frame to its caller by call-frame information, on 64-bit little-endian CPUs."""

import operator
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from postlink.core.cursor import Cursor
from postlink.dwarf._frame_info import FDE_COLUMNS, FrameDecoder
from postlink.dwarf.layout import NUMBERED_OPERATIONS, DwOp
from postlink.objfile.elf import ElfFile

_WORD = struct.Struct("<Q")
#: What PLTs and realigned stacks are described with.
_BINARY: dict[int, Callable[[int, int], int]] = {
    DwOp.AND: operator.and_,
    DwOp.MINUS: operator.sub,
    DwOp.MUL: operator.mul,
    DwOp.PLUS: operator.add,
    DwOp.SHL: lambda value, count: value << min(count, 64),
    DwOp.GE: operator.ge,
}


class Row(NamedTuple):
    """The rules at one address."""

    #: The CFA is this register plus `cfa_offset`, unless an expression stands in its place.
    cfa: int | bytes
    cfa_offset: int
    #: Where the caller's registers are: at an offset from the CFA, at the address that an
    #: expression gives, in the register that a tuple holds, or nowhere.
    saved: dict[int, int | bytes | tuple[int] | None]
    is_signal_frame: bool


class UnwindTable:
    """A file's rows. Each is worked out when it is first asked for."""

    def __init__(self, file: ElfFile) -> None:
        self._segments = [segment for segment in file.segments if segment.is_executable]
        self._rows: dict[int, Row | None] = {}
        self._sections = []
        for section in file.sections_named(".eh_frame", ".debug_frame"):
            decoder = FrameDecoder(0)
            decoder.read_section(file.cursor(section), section.address, section.name != ".eh_frame")
            entries = decoder.finish()
            entries = entries[np.argsort(entries[:, 0])]
            self._sections.append((decoder, entries[:, 0].copy(), entries))

    def row_at(self, file_offset: int) -> Row | None:
        if file_offset not in self._rows:
            self._rows[file_offset] = self._find(file_offset)
        return self._rows[file_offset]

    def _find(self, file_offset: int) -> Row | None:
        for segment in self._segments:
            if 0 <= file_offset - segment.file_offset < segment.file_size:
                address = file_offset - segment.file_offset + segment.address
                for decoder, starts, entries in self._sections:
                    number = starts.searchsorted(address, "right") - 1
                    if number >= 0 and address - starts[number] < entries[number, 1]:
                        return Row(*decoder.rules_at(entries[number, FDE_COLUMNS - 1], address))
        return None


class UnwindState:
    """Registers by their DWARF numbers, and a copy of the stack from `stack_start` up.

    A `LookupError` says that a register or a word of the stack is not known.
    """

    def __init__(self, registers: dict[int, int], stack_start: int, stack: bytes) -> None:
        self._registers = registers
        self._stack_start = stack_start
        self._stack = stack

    def step_out(self, row: Row, stack_register: int) -> None:
        """Change the registers to the caller's."""
        registers = self._registers
        if isinstance(row.cfa, bytes):
            cfa = self._evaluate(row.cfa, [])
        else:
            cfa = registers[row.cfa] + row.cfa_offset
        restored = {stack_register: cfa}
        for number, rule in row.saved.items():
            if isinstance(rule, tuple):
                restored[number] = registers[rule[0]]
            elif rule is None:
                restored[number] = 0
            else:
                at = cfa + rule if isinstance(rule, int) else self._evaluate(rule, [cfa])
                # An epilogue's rules still name the slots that it has popped.
                if at >= self._stack_start:
                    restored[number] = self._word(at)
        registers.update(restored)

    def _word(self, address: int) -> int:
        if not 0 <= address - self._stack_start <= len(self._stack) - _WORD.size:
            raise LookupError(address)
        value: int = _WORD.unpack_from(self._stack, address - self._stack_start)[0]
        return value

    def _evaluate(self, expression: bytes, values: list[int]) -> int:
        cursor = Cursor(expression)
        while not cursor.at_end():
            code = cursor.uint8()
            if 0 <= code - DwOp.BREG0 < NUMBERED_OPERATIONS:
                values.append(self._registers[code - DwOp.BREG0] + cursor.sleb())
            elif 0 <= code - DwOp.LIT0 < NUMBERED_OPERATIONS:
                values.append(code - DwOp.LIT0)
            elif code == DwOp.DEREF:
                values.append(self._word(values.pop()))
            elif code == DwOp.PLUS_UCONST:
                values[-1] += cursor.uleb()
            else:
                right = values.pop() % 2**64
                values[-1] = _BINARY[code](values[-1], right) % 2**64
        return values[-1]
