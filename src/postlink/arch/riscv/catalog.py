"""RISC-V's shapes, with the routines of `-msave-restore` read as the prologues that they are.

`jal t0, __riscv_save_4` returns with the frame set up, and `j __riscv_restore_4` takes it down and
returns. libgcc's and compiler-rt's differ, and may have no names, so they are known by their code.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from postlink.arch.catalog import Translation, WordCatalog
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.riscv.decoding import JR_T0, RET, completes_stack_pointer, pairs
from postlink.arch.riscv.effects import effect_of
from postlink.arch.riscv.isa import SP, T0, Fields, Isa, Opcode
from postlink.arch.steps import Effect, Op, Step
from postlink.core.arrays import Addresses, Array, Mask, find_rows
from postlink.objfile.base import ObjectFile

# Beside the values of `Encoding`. A routine's word is its number.
_PAIRED, _ROUTINE, _COMPLETES_SP = 1, 2, 3
_LONGEST_ROUTINE = 256
#: Masks and values of the loads from sp: lw and ld, and c.lwsp and c.ldsp.
_POPS = ((0xFE07F, 0x12003), (0xC003, 0x4002))


class RiscVCatalog(WordCatalog):
    def __init__(
        self, file: ObjectFile, isa: Isa, decode: Callable[[Addresses, Array], Instructions]
    ) -> None:
        super().__init__(file, decode, self._effect)
        self._isa = isa
        self._routines: list[Effect] = []
        self._routine_at: dict[tuple[int, bool], int | None] = {}

    def translate(self, starts: Addresses, sizes: Array, is_sized: Mask) -> Translation:
        rows = self._decode(starts, sizes)
        keys = replace(rows, word=rows.word.copy(), encoding=rows.encoding.copy())
        paired = pairs(rows)
        keys.encoding[paired] = keys.encoding[paired + 1] = _PAIRED
        keys.encoding[completes_stack_pointer(rows)] = _COMPLETES_SP
        uses = ((True, self._saves(rows)), (False, self._restores(rows, starts, sizes)))
        with self._lock:
            for is_save, chosen in uses:
                for row in np.flatnonzero(chosen).tolist():
                    if (number := self._routine(int(rows.target[row]), is_save)) is not None:
                        keys.word[row], keys.encoding[row] = number, _ROUTINE
                        rows.flow[row] = Flow.PLAIN if is_save else Flow.RETURN
                        rows.target[row] = 0
            shape = self._number_shapes(keys)
        operand = self._nearby_values(rows, shape) & self._isa.address_mask
        return self._translation(rows, shape, operand)

    def _effect(self, word: int, encoding: int) -> Effect:
        if encoding == _ROUTINE:
            return self._routines[word]
        if encoding == _COMPLETES_SP:
            return Effect([Step(Op.LOSE, SP)] * (Fields(word).opcode == Opcode.LOAD))
        return effect_of(word, self._isa, encoding == _PAIRED)

    def _saves(self, rows: Instructions) -> Mask:
        return np.array((rows.flow == Flow.CALL) & (rows.size == 4) & (Fields(rows.word).rd == T0))

    def _restores(self, rows: Instructions, starts: Addresses, sizes: Array) -> Mask:
        """The jumps out of a function to a load from the stack."""
        chosen = (rows.flow == Flow.JUMP) & (rows.target - starts[rows.owner] >= sizes[rows.owner])
        first = self._file.read_integers(rows.target[chosen], 4)[0]
        chosen[chosen] = np.logical_or.reduce([first & mask == value for mask, value in _POPS])
        return np.array(chosen)

    def _routine(self, address: int, is_save: bool) -> int | None:
        if (address, is_save) not in self._routine_at:
            effect = self._straight_effect(address, JR_T0 if is_save else RET)
            self._routine_at[address, is_save] = len(self._routines) if effect else None
            if effect:
                self._routines.append(effect)
                self.thunks = np.union1d(self.thunks, np.array([address], np.uint64))
        return self._routine_at[address, is_save]

    def _straight_effect(self, address: int, ends: tuple[int, ...]) -> Effect | None:
        """Of code that only goes forward to one of `ends`, if it moves the stack pointer."""
        code = self._decode(np.array([address], np.uint64), np.array([_LONGEST_ROUTINE], np.uint64))
        jumps_to, whole, row = find_rows(code.address, code.target), Effect(), 0
        while row < len(code) and code.word[row] not in ends:
            effect = effect_of(int(code.word[row]), self._isa)
            if code.flow[row] == Flow.JUMP and jumps_to[row] > row:
                row = jumps_to[row]
            elif code.flow[row] == Flow.PLAIN and effect.high_half < 0:
                whole.steps += [step for step in effect.steps if step.op != Op.PADDING]
                row += 1
            else:
                return None
        moves_stack = any(step.op == Op.ADD and step.result == SP for step in whole.steps)
        whole.lose(T0)
        return whole if row < len(code) and moves_stack else None
