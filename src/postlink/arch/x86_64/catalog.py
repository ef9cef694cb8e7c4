"""The effects of a file's x86 instructions. A shape is an instruction's bytes, less distances."""

from dataclasses import replace
from itertools import islice

import numpy as np

from postlink.arch.catalog import Catalog, Extension, Translation
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.x86_64 import decoding, effects
from postlink.arch.x86_64.thunks import RETURN_ADDRESS, Thunks
from postlink.core.arrays import Addresses, Array, Mask
from postlink.objfile.base import ObjectFile


class X86Catalog(Catalog):
    def __init__(self, file: ObjectFile) -> None:
        super().__init__(file)
        self._numbers: dict[bytes, int] = {}
        self._thunks = Thunks(file)

    def translate(self, starts: Addresses, sizes: Array, is_sized: Mask) -> Translation:
        rows = decoding.sweep(self._file, starts, sizes, self._numbers)
        new = islice(self._numbers, len(self.shapes), None)
        self._add_shapes([effects.effect_of(code) for code in new])
        rows = self._see_through_thunks(self._stop_at_apx(rows, is_sized))
        return self._translation(rows, rows.word, rows.target)

    def _stop_at_apx(self, rows: Instructions, is_sized: Mask) -> Instructions:
        """What such an instruction does is not known, so it is taken for none."""
        if not self.shapes["is_unsupported"].any():
            return rows
        is_apx = self.shapes["is_unsupported"][rows.word]
        # Constants among the code look like APX here and there, so only sound functions count.
        is_real = is_apx & is_sized[rows.owner]
        is_real &= ~np.isin(rows.owner, rows.owner[rows.flow == Flow.INVALID])
        if self.unsupported is None and is_real.any():
            self.unsupported = Extension("APX", int(rows.address[is_real][0]))
        return replace(rows, flow=np.where(is_apx, np.uint8(Flow.INVALID), rows.flow))

    def _see_through_thunks(self, rows: Instructions) -> Instructions:
        """Read a branch to a thunk as the indirect branch or the return that it stands for."""
        branches, through, is_call = self._thunks.find_branches(rows)
        if len(branches) == 0:
            return rows
        self.thunks = np.union1d(self.thunks, rows.target[branches])
        flow, target, condition = rows.flow.copy(), rows.target.copy(), rows.condition.copy()
        condition[branches] = flow[branches] == Flow.CONDITIONAL_JUMP
        flow[branches] = np.select(
            [is_call, through == RETURN_ADDRESS],
            [Flow.INDIRECT_CALL, Flow.RETURN],
            Flow.INDIRECT_JUMP,
        )
        target[branches], shape = 0, rows.word.copy()
        for register, calls in set(zip(through.tolist(), is_call.tolist(), strict=True)):
            chosen = branches[(through == register) & (is_call == calls)]
            shape[chosen] = self._thunk_shape(register, calls)
        return replace(rows, flow=flow, target=target, condition=condition, word=shape)

    def _thunk_shape(self, register: int, is_call: bool) -> int:
        key = f"a thunk for {register}, {is_call}".encode()  # Longer than any instruction.
        if key not in self._numbers:
            self._numbers[key] = len(self.shapes)
            held_in = None if register == RETURN_ADDRESS else register
            self._add_shapes([effects.effect_of_thunk(held_in, is_call)])
        return self._numbers[key]
