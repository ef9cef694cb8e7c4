"""Finds a thread's callers in a copy of its stack, by call-frame information.

Only the start of a stretch is unwound. From there, `_stacks` follows the calls and returns.
"""

import contextlib
from bisect import bisect_right

from postlink.arch.x86_64.emulator.state import SLOT
from postlink.arch.x86_64.registers import NAMES, REGISTERS
from postlink.core.errors import PostlinkError
from postlink.dwarf.unwind import Row, UnwindState, UnwindTable
from postlink.objfile.elf import ElfFile
from postlink.recordings.sampler.processes import MapsEntry, Process

#: The most of a stack that is copied, in bytes.
STACK_COPY = 1 << 18
_MOST_FRAMES = 1000
#: The state's slots, in the order of DWARF's register numbers.
_DWARF_SLOTS = [*(SLOT[NAMES[number]] for number in REGISTERS.in_dwarf_order), SLOT["rip"]]
_RBP, _RSP, _RIP = 6, 7, 16
#: For code that has no call-frame information, such as a JIT's.
_BY_FRAME_POINTER = Row(_RBP, 16, {_RBP: -16, _RIP: -8}, is_signal_frame=False)


class StackUnwinder:
    def __init__(self) -> None:
        self._tables: dict[tuple[object, ...], UnwindTable | None] = {}

    def callers(
        self, process: Process, registers: list[int], stack: bytes
    ) -> list[tuple[int, int]]:
        """Where each return address lies on the stack, and the address. Outermost first."""
        values = {number: registers[slot] for number, slot in enumerate(_DWARF_SLOTS)}
        frame = UnwindState(values, values[_RSP], stack)
        code = sorted(m for m in process.mappings.values() if m.is_code)
        starts = [mapping.start for mapping in code]
        found: list[tuple[int, int]] = []
        address, slot = values[_RIP], 0
        with contextlib.suppress(LookupError, PostlinkError):  # The stack ends where they fail.
            while len(found) < _MOST_FRAMES:
                mapping = code[bisect_right(starts, address) - 1]
                if not mapping.start <= address < mapping.end:
                    break
                if slot:
                    found.append((slot, values[_RIP]))
                table = self._table(process, mapping)
                offset = address - mapping.start + mapping.file_offset
                row = (table and table.row_at(offset)) or _BY_FRAME_POINTER
                inner = values[_RSP]
                frame.step_out(row, _RSP)
                if values[_RSP] <= inner or _RIP not in row.saved:
                    break
                # A call may be the last instruction of its function.
                address, slot = values[_RIP] - (not row.is_signal_frame), values[_RSP] - 8
        return found[::-1]

    def _table(self, process: Process, mapping: MapsEntry) -> UnwindTable | None:
        key = mapping.path, mapping.identity, mapping.build_id
        if key not in self._tables:
            self._tables[key] = None
            with contextlib.suppress(OSError, PostlinkError):
                self._tables[key] = UnwindTable(ElfFile(process.image(mapping), ""))
        return self._tables[key]
