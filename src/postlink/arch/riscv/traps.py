"""A RISC-V program's trap handlers, and what they put on the stack that they interrupt.

No table lies at a fixed place: start-up code writes an address to `mtvec`, whose low bits say
whether a handler is there or a table. The processor pushes nothing and changes no stack.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.interrupts import Interrupts, Vectors
from postlink.arch.riscv.decoding import completes_stack_pointer, sweep
from postlink.arch.riscv.effects import effect_of
from postlink.arch.riscv.isa import MRET, NOP, S0, SP, SRET, ZERO, Fields, Isa, Opcode
from postlink.arch.steps import Op
from postlink.core.arrays import Addresses, Indices, find_sorted, pick
from postlink.objfile.base import ObjectFile
from postlink.objfile.elf import ElfFile

_MTVEC, _STVEC, _MTVT = 0x305, 0x105, 0x307
_MSTATUS, _SSTATUS = 0x300, 0x100
_ENABLES = 0b1010  # Their bits MIE and SIE.
_CSRRW, _CSRRS, _IMMEDIATE, _ORI = 1, 2, 4, 6  # In funct3.
#: `mtvec`'s modes: one handler, a jump for each cause, and (in the CLIC and WCH's PFIC) addresses.
_DIRECT, _VECTORED, _MODE = 0, 1, 3
_MOST_VECTORS = 1024
#: mret or sret, or what may be a write to one of the three registers.
_HINT = re.compile(
    rb"\x73\x00\x20[\x10\x30]|[\x73\xf3][\x10-\x1f\x90-\x9f][\x50-\x5f\x70-\x7f][\x10\x30]"
)
_LONGEST_SETUP, _LONGEST_HANDLER = 256, 4096  # In instructions.
#: A handler has left the interrupted stack; it is on that or on another task's again.
_AWAY, _BACK = 1, 2


def find_traps(file: ObjectFile, isa: Isa) -> Interrupts | None:
    """None for a program that leaves traps to an operating system."""
    if not isinstance(file, ElfFile) or file.is_relocatable or file.section_named(".interp"):
        return None
    if not any(_HINT.search(file.content(s)) for s in file.sections if s.is_code):
        return None
    traps = Traps(file, isa)
    return traps if len(traps.returns) or len(traps.writes) else None


class _Entry(NamedTuple):
    """What a handler does on its way in."""

    #: The most that it has pushed when it moves to another stack.
    saved: int
    #: Whether it goes on with its work, on some path, without having moved.
    stays: bool
    returns_from_trap: bool
    changes_stack: bool


class Traps(Interrupts):
    def __init__(self, file: ElfFile, isa: Isa) -> None:
        self._file, self._isa = file, isa
        self._code = code = _all_code(file, isa)
        self._completes_sp = completes_stack_pointer(code)
        is_code, f = code.flow != Flow.DATA, Fields(code.word)
        is_write = is_code & (f.opcode == Opcode.SYSTEM) & (f.funct3 == _CSRRW)
        #: The rows that return from a trap, and those that say where traps go.
        self.returns = np.flatnonzero(is_code & np.isin(code.word, (MRET, SRET)))
        self.writes = np.flatnonzero(is_write & np.isin(code.word >> 20, (_MTVEC, _STVEC, _MTVT)))

    def find_vectors(self) -> Vectors:
        return self._vectors

    def exception_frame(self, uses_floating_point: bool) -> int:
        return 0

    def saved_context(self, uses_floating_point: bool) -> int:
        if self.runs_on_task_stacks:  # Then it is part of the handlers' depth.
            return 0
        return max((entry.saved for entry in self._entries.values()), default=0)

    @property
    def runs_on_task_stacks(self) -> bool:
        return any(entry.stays for entry in self._entries.values()) or not self._entries

    @cached_property
    def enabling_sites(self) -> Addresses:
        """A bit that is not a constant is taken to restore what an earlier read had saved."""
        f = Fields(self._code.word)
        is_status = (f.opcode == Opcode.SYSTEM) & np.isin(f.word >> 20, (_MSTATUS, _SSTATUS))
        is_status &= (self._code.flow != Flow.DATA) & np.isin(f.funct3 & 3, (_CSRRW, _CSRRS))
        rows = [
            row
            for row in np.flatnonzero(is_status).tolist()
            if (f.rs1[row] if f.funct3[row] & _IMMEDIATE else self._written(row) or 0) & _ENABLES
        ]
        return self._code.address[rows]

    def moves_vectors(
        self,
        vectors: Vectors,
        formers: Indices,
        constants: Addresses,
        containing: Callable[[Addresses], Indices],
    ) -> bool:
        """Whether `mtvec` gets a value that is not known, or one that is filled in at run time."""
        return any(
            value is None or not self._handlers_at(csr, value) for csr, value in self._values
        )

    @cached_property
    def _vectors(self) -> Vectors:
        handlers = np.array([0, self._file.entry, *self._handlers], np.uint64)
        is_here = self._file.is_code(handlers) | (np.arange(len(handlers)) < 2)
        if not self._handlers:
            return Vectors()
        uncallable = [address for address, e in self._entries.items() if e.returns_from_trap]
        if self._follow(self._file.entry).changes_stack:
            # It starts afresh. And at 0x80000000, every sign bit would seem to point to it.
            uncallable.append(self._file.entry)
        return Vectors(
            handlers=handlers[is_here],
            outside=handlers[~is_here],
            uncallable=np.array(uncallable, np.uint64),
        )

    @cached_property
    def _handlers(self) -> list[int]:
        """One for each vector. If those are in doubt, also each uncalled function with `mret`."""
        known = {(csr, value) for csr, value in self._values if value is not None}
        tables = [self._handlers_at(*write) for write in sorted(known)]
        handlers = [handler for table in tables for handler in table]
        if tables and all(tables) and all(value is not None for _, value in self._values):
            return handlers
        code = self._code
        starts = code.address[code.first[code.owner[self.returns]]]
        holders = self._file.functions.containing(code.address[self.returns])
        starts = np.where(holders >= 0, pick(self._file.functions.address, holders), starts)
        others = [self._file.entry, *handlers, *code.target[code.flow == Flow.CALL].tolist()]
        return handlers + sorted(set(starts.tolist()) - set(others))

    def _handlers_at(self, csr: int, value: int) -> list[int]:
        base, mode = value & ~_MODE, value & _MODE
        row = self._row_at(base)
        if csr != _MTVT and mode == _DIRECT:
            return (
                [base] if row >= 0 or self._file.section_at(np.array([base], "u8"))[0] < 0 else []
            )
        if csr != _MTVT and mode == _VECTORED:
            return self._jump_table(base) if row >= 0 else []
        if csr != _MTVT and any(other == _MTVT for other, _ in self._values):
            return [base] * (row >= 0)  # With a CLIC, this is where exceptions go.
        return self._address_table(base)

    def _jump_table(self, base: int) -> list[int]:
        """Unused slots may be padding, and the last handler may start in its own slot."""
        code, handlers = self._code, []
        for address in range(base, base + 4 * _MOST_VECTORS, 4):
            if (row := self._row_at(address)) < 0 or address in handlers:
                break
            word = int(code.word[row])
            is_empty = code.flow[row] in (Flow.TRAP, Flow.DATA) or word in (MRET, SRET)
            if code.flow[row] == Flow.JUMP:
                handlers.append(int(code.target[row]))
            elif not is_empty and [s.op for s in effect_of(word, self._isa).steps] != [Op.PADDING]:
                if address == base or self._follow(address).returns_from_trap:
                    handlers.append(address)
                break
        return handlers

    def _address_table(self, base: int) -> list[int]:
        """It ends with the first word that is no handler. WCH starts it with the reset code."""
        file, width = self._file, self._isa.word
        words, is_stored = file.read_integers(
            base + width * np.arange(_MOST_VECTORS, dtype="u8"), width
        )
        is_handler = file.is_code(words) & (words % 2 == 0) & (words != 0)
        fits = is_stored & (is_handler | (words == 0))
        fits[0] = is_stored[0]
        count = int(np.append(fits, False).argmin())
        return [word for word in words[:count][is_handler[:count]].tolist() if word != file.entry]

    @cached_property
    def _values(self) -> list[tuple[int, int | None]]:
        """The register and the value of each write."""
        return [
            (int(self._code.word[row]) >> 20, self._written(row)) for row in self.writes.tolist()
        ]

    @cached_property
    def _targets(self) -> set[int]:
        return set(self._code.target[self._code.flow != Flow.PLAIN].tolist())

    def _written(self, last: int) -> int | None:
        """Runs the straight code before a write, on constants in registers and in the frame."""
        code, targets, first = self._code, self._targets, last
        while first > max(last - _LONGEST_SETUP, 0) and int(code.address[first]) not in targets:
            if code.flow[first - 1] not in (Flow.PLAIN, Flow.CONDITIONAL_JUMP):
                break
            first -= 1
        # The frame is given a place of its own, where nothing else can be.
        known: dict[int, int] = {ZERO: 0, SP: -(1 << 70), S0: -(1 << 71)}
        memory: dict[int, int | None] = {}
        for row in range(first, last):
            self._run(int(code.word[row]), int(code.address[row]), known, memory)
        value = known.get(Fields(int(code.word[last])).rs1)
        return None if value is None or abs(value) >> 64 else value & int(self._isa.address_mask)

    def _run(
        self, word: int, address: int, known: dict[int, int], memory: dict[int, int | None]
    ) -> None:
        if operands := _or_operands(word, known):
            known[operands[0]] = operands[1]
            return
        effect = effect_of(word, self._isa)
        for op, result, left, right, number in effect.steps:
            a, b, value = known.get(left), known.get(right), None
            if op == Op.SET:
                value = number
            elif op == Op.NEARBY and effect.nearby:
                value = address + effect.nearby.offset
            elif a is None:
                pass
            elif op == Op.STORE:
                memory[a + number] = b
            elif op == Op.SUM and b is not None:
                value = a + b
            else:
                value = {
                    Op.ADD: a + number,
                    Op.AND: a & number,
                    Op.LOAD: memory.get(a + number),
                }.get(op)
            if op <= Op.LOSE:
                known.pop(result, None)
            if value is not None:
                known[result] = value

    @cached_property
    def _entries(self) -> dict[int, _Entry]:
        return {address: self._follow(address) for address in set(self._handlers)}

    def _follow(self, address: int) -> _Entry:
        """Takes every path, with the bytes pushed so far and how often the stack was changed."""
        code, saved, stays, returns = self._code, 0, False, False
        pending = [(self._row_at(address), 0, 0)]
        seen: set[tuple[int, int, int]] = set()
        while pending:
            row, depth, changes = state = pending.pop()
            if state in seen:
                continue
            if not 0 <= row < len(code) or len(seen) == _LONGEST_HANDLER:
                stays |= changes != _AWAY
                continue
            seen.add(state)
            word = NOP if self._completes_sp[row] else int(code.word[row])
            for step in effect_of(word, self._isa).steps:
                if step.op == Op.ADD and step.result == step.left == SP:
                    depth -= step.number * (changes == 0)
                elif step.op <= Op.LOSE and step.result == SP:
                    saved, depth = max(saved, depth), 0
                    # The way back to a task is never a constant.
                    is_constant = step.op in (Op.SET, Op.NEARBY)
                    changes = _AWAY if is_constant or changes == 0 else _BACK
            flow, is_return = code.flow[row], code.word[row] in (MRET, SRET)
            returns |= is_return
            is_local = flow in (Flow.PLAIN, Flow.JUMP, Flow.CONDITIONAL_JUMP, Flow.TRAP)
            stays |= not is_local and changes != _AWAY and not (is_return and changes == _BACK)
            pending += [(after, depth, changes) for after in self._successors(row)]
        has_changed = any(changes for *_, changes in seen)
        only_pushes = not has_changed and any(depth for _, depth, _ in seen)
        return _Entry(saved, stays or only_pushes, returns, has_changed)

    def _successors(self, row: int) -> Iterator[int]:
        code, flow = self._code, self._code.flow[row]
        if flow in (Flow.JUMP, Flow.CONDITIONAL_JUMP):
            yield self._row_at(int(code.target[row]))
        is_last = row + 1 == code.first[code.owner[row] + 1]
        if flow in (Flow.PLAIN, Flow.CONDITIONAL_JUMP) or (
            flow in (Flow.CALL, Flow.INDIRECT_CALL) and not is_last
        ):
            yield row + 1

    def _row_at(self, address: int) -> int:
        return int(find_sorted(self._code.address, np.array([address % 2**64], np.uint64))[0])


def _or_operands(word: int, known: dict[int, int]) -> tuple[int, int] | None:
    """The result of an `or` of constants, by which the mode joins the address."""
    f = Fields(word)
    if word & 0xFC63 == 0x8C41:  # c.or
        rd, left, right = 8 + (f.rd & 7), known.get(8 + (f.rd & 7)), known.get(8 + (word >> 2 & 7))
    elif f.funct3 == _ORI and f.opcode == Opcode.OP_IMM:
        rd, left, right = f.rd, known.get(f.rs1), f.low
    elif f.funct3 == _ORI and f.opcode == Opcode.OP and f.funct7 == 0:
        rd, left, right = f.rd, known.get(f.rs1), known.get(f.rs2)
    else:
        return None
    return None if left is None or right is None or rd == ZERO else (rd, left | right)


def _all_code(file: ElfFile, isa: Isa) -> Instructions:
    """In ascending order, with a range from each function's start or end to the next."""
    sections = [section for section in file.sections if section.is_code]
    functions, ends = file.functions, file.section_ends[[s.number for s in sections]]
    starts = np.array([s.address for s in sections], np.uint64)
    bounds = np.unique(
        np.concatenate([starts, ends, functions.address, functions.address + functions.size])
    )
    is_code = file.is_code(bounds[:-1])
    return sweep(file, isa, bounds[:-1][is_code], np.diff(bounds)[is_code])
