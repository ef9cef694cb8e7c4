"""Finds the thunks that stand for an indirect branch or a return.

A retpoline calls ahead, and there replaces the return address that it has just pushed:

    thunk:   call landing                 a return thunk's landing drops it instead:
             (a trap for speculation)
    landing: mov %rax, (%rsp)                 lea 8(%rsp), %rsp
             ret                              ret

Thunks are known by their code, so a stripped file has them too. The walk follows one that is
written inline as it does any subroutine.
"""

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.x86_64 import opcodes as op
from postlink.arch.x86_64.patch_sites import INDIRECT_THUNK_PREFIX, RETURN_THUNK, short_targets
from postlink.arch.x86_64.registers import NAMES
from postlink.core.arrays import Addresses, Array, Indices, Mask
from postlink.objfile.base import ObjectFile

# What a thunk goes through, if not one of the 16 registers.
_NO_THUNK, RETURN_ADDRESS = -1, 16
_DROP_TOP = b"\x48\x8d\x64\x24\x08"  # lea 8(%rsp), %rsp
# As little-endian numbers. The masks leave out the bits that name a register.
_STORE_TO_TOP, _STORE_MASK = 0x24048948, 0xFFC7FFFB
_JMP_REGISTER, _JMP_MASK = 0xE0FF, 0xF8FF


class Thunks:
    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        # The kernel's is a bare `ret` until it boots, as any empty function is.
        self._named = file.symbols.address[file.symbols.rows_named(RETURN_THUNK)]
        # A module has only the names of the others too.
        self._imported = [
            file.symbols.address[file.symbols.rows_named(INDIRECT_THUNK_PREFIX + name)]
            for name in (NAMES if file.is_relocatable else ())
        ]

    def find_branches(self, rows: Instructions) -> tuple[Indices, Array, Mask]:
        """The rows that go to thunks, the register that each goes through, and which are calls."""
        branches = np.flatnonzero(rows.having(Flow.CALL, Flow.JUMP, Flow.CONDITIONAL_JUMP))
        branches = branches[self._may_be_thunk(rows.target[branches])]
        targets, inverse = np.unique(rows.target[branches], return_inverse=True)
        through, landing = self._thunk_at(targets)[inverse], self._landing_at(targets)[inverse]
        is_call = rows.flow[branches] == Flow.CALL
        through[is_call & (through == RETURN_ADDRESS)] = _NO_THUNK
        # lld's PLT entries share one landing, so their call is all of a thunk's first half.
        shared = np.flatnonzero(is_call & (landing >= 0) & (landing != RETURN_ADDRESS))
        shared = shared[rows.target[branches[shared]] < rows.address[branches[shared]]]
        through[shared], is_call[shared] = landing[shared], False
        found = through != _NO_THUNK
        return branches[found], through[found], is_call[found]

    def _may_be_thunk(self, addresses: Addresses) -> Mask:
        """By its name, or by its first bytes. That rules out nearly all targets in one step."""
        head, is_whole = self._file.read_integers(addresses, 4)
        head[~is_whole] = self._file.read_bytes(addresses[~is_whole], 4).view("<u4")[:, 0]
        found: Mask = head & _STORE_MASK == _STORE_TO_TOP
        for code in (op.ENDBR64, op.CALL, op.LFENCE, _DROP_TOP[:4]):
            found |= head & (1 << 8 * len(code)) - 1 == int.from_bytes(code, "little")
        return found | np.isin(addresses, np.concatenate([self._named, *self._imported]))

    def _thunk_at(self, addresses: Addresses, follows_jumps: bool = True) -> Array:
        """What the thunk at each address goes through."""
        starts = addresses + np.uint64(len(op.ENDBR64)) * self._has(addresses, op.ENDBR64)
        through = np.full(len(starts), _NO_THUNK)
        calls = self._has(starts, op.CALL)
        through[calls] = self._landing_at(self._target(starts[calls]), follows_jumps)
        # Against load value injection, and on AMD: `lfence; jmp *%reg`.
        fenced = np.flatnonzero(self._has(starts, op.LFENCE))
        jumps = starts[fenced] + np.uint64(len(op.LFENCE))
        is_high = self._has(jumps, op.REX_B)
        jump = self._read(jumps + is_high, 2)
        through[fenced] = np.where(
            jump & _JMP_MASK == _JMP_REGISTER, (jump >> 8 & 7) + 8 * is_high, _NO_THUNK
        )
        through[np.isin(addresses, self._named)] = RETURN_ADDRESS
        for register, thunks in enumerate(self._imported):
            through[np.isin(addresses, thunks)] = register
        return through

    def _landing_at(self, addresses: Addresses, follows_jumps: bool = True) -> Array:
        head, drops = self._read(addresses, 4), self._has(addresses, _DROP_TOP)
        rows = np.flatnonzero(drops | (head & _STORE_MASK == _STORE_TO_TOP))
        rows = rows[self._returns(addresses[rows] + np.uint64(4) + drops[rows], follows_jumps)]
        through = np.full(len(addresses), _NO_THUNK)
        registers = (head[rows] >> 19 & 7) | (head[rows] << 1 & 8)
        through[rows] = np.where(drops[rows], RETURN_ADDRESS, registers)
        return through

    def _returns(self, addresses: Addresses, follows_jumps: bool) -> Mask:
        """Where there is a `ret`, or a jump to one or to a return thunk."""
        returns = self._has(addresses, op.RET)
        if follows_jumps:
            jumps = self._has(addresses, op.JMP) | self._has(addresses, op.SHORT_JMP)
            targets = self._target(addresses[jumps])
            returns[jumps] = self._has(targets, op.RET) | (
                self._thunk_at(targets, False) == RETURN_ADDRESS
            )
        return returns

    def _target(self, branches: Addresses) -> Addresses:
        distances = self._read(branches + np.uint64(1), 4).astype(np.int32).astype(np.int64)
        near = branches + (distances + op.NEAR_SIZE).view(np.uint64)
        is_short = self._has(branches, op.SHORT_JMP)
        return np.where(is_short, short_targets(self._file, branches), near)

    def _has(self, addresses: Addresses, code: bytes) -> Mask:
        return np.array((self._file.read_bytes(addresses, len(code)) == list(code)).all(axis=1))

    def _read(self, addresses: Addresses, width: int) -> Array:
        return self._file.read_integers(addresses, width)[0].astype(np.int64)
