"""The effects of a file's x86 instructions.

A large program has millions of distinct instructions, most of which differ only in a displacement
or an immediate. So the catalog's own shapes are templates, which have a placeholder for either.
Each translation has shapes of its own, whose steps are their templates' with the numbers filled in.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from postlink.arch.catalog import Catalog, Extension, Translation
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.arch.steps import Effect
from postlink.arch.x86_64 import decoding, effects
from postlink.arch.x86_64.thunks import RETURN_ADDRESS, Thunks
from postlink.core.arrays import Addresses, Array, Mask, group_starts, owners, spread
from postlink.objfile.base import ObjectFile

#: An instruction's bytes; or for a branch by way of a thunk, the register and whether it calls.
_Template = bytes | tuple[int, bool]
_LOW_HALF = 0xFFFFFFFF


class X86Catalog(Catalog):
    def __init__(self, file: ObjectFile) -> None:
        super().__init__(file)
        self._numbers: dict[_Template, int] = {}
        self._thunks = Thunks(file)

    def translate(self, starts: Addresses, sizes: Array, is_sized: Mask) -> Translation:
        rows, shapes, templates = decoding.sweep_shapes(self._file, starts, sizes)
        shapes[:, 0] = self._number(templates)[shapes[:, 0]]
        rows, unsupported = _stop_at_apx(
            rows, self.shapes["is_unsupported"][shapes[:, 0]], is_sized
        )
        rows, shapes = self._see_through_thunks(rows, shapes)
        return Translation(rows, rows.word, *self._filled_in(shapes), rows.target, unsupported)

    def _number(self, templates: list[bytes] | list[tuple[int, bool]]) -> Array:
        with self._lock:
            known = self._numbers
            numbers = [known.setdefault(template, len(known)) for template in templates]
            new = islice(reversed(known), len(known) - len(self.shapes))
            self._add_shapes([_effect_of(template) for template in new][::-1])
        return np.array(numbers, np.int64)

    def _filled_in(self, shapes: Array) -> tuple[Array, Array]:
        """Where each shape's steps start, and the steps."""
        template, *fields = shapes.T
        counts = self.shapes["steps"]
        first, counts = group_starts(counts)[template], counts[template]
        steps, shape = self._steps.take(spread(first, counts), axis=0), owners(counts)
        rows = np.flatnonzero(steps[:, -1])
        numbers, shape = steps[rows, -1], shape[rows]
        for value, placeholder in (fields[:2], fields[2:]):
            for mask in (-1, _LOW_HALF):  # Sign-extended, or not.
                is_it = numbers == placeholder[shape] & mask
                steps[rows[is_it], -1] = value[shape[is_it]] & mask
        return group_starts(counts), steps

    def _see_through_thunks(self, rows: Instructions, shapes: Array) -> tuple[Instructions, Array]:
        """Read a branch to a thunk as the indirect branch or the return that it stands for."""
        branches, through, is_call = self._thunks.find_branches(rows)
        if len(branches) == 0:
            return rows, shapes
        with self._lock:
            self.thunks = np.union1d(self.thunks, rows.target[branches])
        flow, target, condition = rows.flow.copy(), rows.target.copy(), rows.condition.copy()
        condition[branches] = flow[branches] == Flow.CONDITIONAL_JUMP
        flow[branches] = np.select(
            [is_call, through == RETURN_ADDRESS],
            [Flow.INDIRECT_CALL, Flow.RETURN],
            Flow.INDIRECT_JUMP,
        )
        target[branches], shape = 0, rows.word.copy()
        kinds = list(set(zip(through.tolist(), is_call.tolist(), strict=True)))
        for number, (register, calls) in enumerate(kinds, len(shapes)):
            shape[branches[(through == register) & (is_call == calls)]] = number
        shapes = np.pad(shapes, ((0, len(kinds)), (0, 0)))
        shapes[-len(kinds) :, 0] = self._number(kinds)
        return replace(rows, flow=flow, target=target, condition=condition, word=shape), shapes


def _effect_of(template: _Template) -> Effect:
    if isinstance(template, bytes):
        return effects.effect_of(template)
    register, is_call = template
    return effects.effect_of_thunk(None if register == RETURN_ADDRESS else register, is_call)


def _stop_at_apx(
    rows: Instructions, is_apx_shape: Mask, is_sized: Mask
) -> tuple[Instructions, Extension | None]:
    """What such an instruction does is not known, so it is taken for none."""
    if not is_apx_shape.any():
        return rows, None
    is_apx = is_apx_shape[rows.word]
    # Constants among the code look like APX here and there, so only sound functions count.
    is_real = is_apx & is_sized[rows.owner]
    is_real &= ~np.isin(rows.owner, rows.owner[rows.flow == Flow.INVALID])
    first = Extension("APX", int(rows.address[is_real][0])) if is_real.any() else None
    return replace(rows, flow=np.where(is_apx, np.uint8(Flow.INVALID), rows.flow)), first
