"""Reads a branch to an x86 thunk as the indirect branch or the return that it stands for.

A retpoline calls ahead, and there replaces the return address that it has just pushed:

    thunk:   call landing                 a return thunk's landing drops it instead:
             (a trap for speculation)
    landing: mov %rax, (%rsp)                 lea 8(%rsp), %rsp
             ret                              ret

Thunks are known by their code, so a stripped file has them too. The walk follows one that is
written inline as it does any subroutine.
"""

from dataclasses import replace

import numpy as np

from postlink.arch.flow import Flow
from postlink.core.arrays import Addresses, Array, Mask
from postlink.objfile.base import ObjectFile
from postlink.program.walk.catalog import Catalog, LiftedCode

# What a thunk goes through, if not one of the 16 registers.
_NO_THUNK, _RETURN_ADDRESS = -1, 16
# Instructions, as little-endian numbers. The masks leave out the bits that name a register.
_CALL, _JMP, _SHORT_JMP, _RET, _REX_B = 0xE8, 0xE9, 0xEB, 0xC3, 0x41
_ENDBR64, _LFENCE, _DROP_TOP = 0xFA1E0FF3, 0xE8AE0F, 0x0824648D48
_STORE_TO_TOP, _STORE_MASK = 0x24048948, 0xFFC7FFFB
_JMP_REGISTER, _JMP_MASK = 0xE0FF, 0xF8FF


class Thunks:
    def __init__(self, file: ObjectFile, catalog: Catalog) -> None:
        self._file, self._catalog = file, catalog
        # The kernel's is a bare `ret` until it boots, as any empty function is.
        self._named = file.symbols.address[file.symbols.rows_named("__x86_return_thunk")]
        #: The thunks that were branched to.
        self.used: Addresses = np.zeros(0, np.uint64)

    def see_through(self, code: LiftedCode) -> LiftedCode:
        rows = code.instructions
        branches = np.flatnonzero(rows.having(Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP))
        targets, inverse = np.unique(rows.target[branches], return_inverse=True)
        through, landing = self._thunk_at(targets)[inverse], self._landing_at(targets)[inverse]
        is_call = rows.flow[branches] == Flow.CALL
        through[is_call & (through == _RETURN_ADDRESS)] = _NO_THUNK
        # lld's PLT entries share one landing, so their call is all of a thunk's first half.
        shared = np.flatnonzero(is_call & (landing >= 0) & (landing != _RETURN_ADDRESS))
        shared = shared[rows.target[branches[shared]] < rows.address[branches[shared]]]
        through[shared], is_call[shared] = landing[shared], False
        found = through != _NO_THUNK
        if not found.any():
            return code

        branches, through, is_call = branches[found], through[found], is_call[found]
        self.used = np.union1d(self.used, rows.target[branches])
        flow, target, condition = rows.flow.copy(), rows.target.copy(), rows.condition.copy()
        condition[branches] = flow[branches] == Flow.CONDITIONAL_JUMP
        flow[branches] = np.select(
            [is_call, through == _RETURN_ADDRESS],
            [Flow.INDIRECT_CALL, Flow.RETURN],
            Flow.INDIRECT_JUMP,
        )
        target[branches], shape = 0, code.shape.copy()
        for register, calls in set(zip(through.tolist(), is_call.tolist(), strict=True)):
            chosen = branches[(through == register) & (is_call == calls)]
            held_in = None if register == _RETURN_ADDRESS else register
            shape[chosen] = self._catalog.thunk_shape(held_in, calls)
        rows = replace(rows, flow=flow, target=target, condition=condition)
        return self._catalog.with_effects(rows, shape, target)

    def _thunk_at(self, addresses: Addresses, follows_jumps: bool = True) -> Array:
        """What the thunk at each address goes through."""
        starts = addresses + np.uint64(4) * (self._read(addresses, 4) == _ENDBR64)
        through = np.full(len(starts), _NO_THUNK)
        calls = self._read(starts, 1) == _CALL
        through[calls] = self._landing_at(self._target(starts[calls]), follows_jumps)
        # Against load value injection, and on AMD: `lfence; jmp *%reg`.
        fenced = np.flatnonzero(self._read(starts, 4) & 0xFFFFFF == _LFENCE)
        is_high = self._read(starts[fenced] + np.uint64(3), 1) == _REX_B
        jump = self._read(starts[fenced] + np.uint64(3) + is_high, 2)
        through[fenced] = np.where(
            jump & _JMP_MASK == _JMP_REGISTER, (jump >> 8 & 7) + 8 * is_high, _NO_THUNK
        )
        through[np.isin(addresses, self._named)] = _RETURN_ADDRESS
        return through

    def _landing_at(self, addresses: Addresses, follows_jumps: bool = True) -> Array:
        head = self._read(addresses, 4)
        drops = (head == _DROP_TOP & 0xFFFFFFFF) & (
            self._read(addresses + np.uint64(4), 1) == _DROP_TOP >> 32
        )
        rows = np.flatnonzero(drops | (head & _STORE_MASK == _STORE_TO_TOP))
        rows = rows[self._returns(addresses[rows] + np.uint64(4) + drops[rows], follows_jumps)]
        through = np.full(len(addresses), _NO_THUNK)
        registers = (head[rows] >> 19 & 7) | (head[rows] << 1 & 8)
        through[rows] = np.where(drops[rows], _RETURN_ADDRESS, registers)
        return through

    def _returns(self, addresses: Addresses, follows_jumps: bool) -> Mask:
        """Where there is a `ret`, or a jump to one or to a return thunk."""
        opcodes = self._read(addresses, 1)
        returns: Mask = opcodes == _RET
        if follows_jumps:
            jumps = np.isin(opcodes, (_JMP, _SHORT_JMP))
            targets = self._target(addresses[jumps])
            returns[jumps] = (self._read(targets, 1) == _RET) | (
                self._thunk_at(targets, False) == _RETURN_ADDRESS
            )
        return returns

    def _target(self, branches: Addresses) -> Addresses:
        distances = self._read(branches + np.uint64(1), 4).astype(np.int32)
        is_short = self._read(branches, 1) == _SHORT_JMP
        steps = np.where(
            is_short, distances.astype(np.int8).astype(int) + 2, distances.astype(int) + 5
        )
        return np.array(branches + steps.astype(np.uint64))

    def _read(self, addresses: Addresses, width: int) -> Array:
        return self._file.read_integers(addresses, width)[0].astype(np.int64)
