"""The effects of a file's instructions. Each distinct one, a shape, is translated only once."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from postlink.arch.aarch64 import effects as aarch64
from postlink.arch.arm.decoding import Encoding
from postlink.arch.instructions import Instructions, decode
from postlink.arch.steps import Effect, Nearby
from postlink.core.arrays import Addresses, Array, group_starts
from postlink.objfile.base import Machine, ObjectFile

_SHAPE = np.dtype(
    [(name, np.int64) for name in ("steps", *Nearby._fields, "low_half", "high_half", "is_apx")]
)
_NOT_NEARBY = Nearby(0, 0, 0)


class LiftedCode(NamedTuple):
    """Instructions with their effects."""

    instructions: Instructions
    #: Each row's shape. Its steps are those from `first_step[shape]` to the next shape's.
    shape: Array
    first_step: Array
    steps: Array
    #: Each row's direct target, or the value of its `Op.NEARBY`.
    operand: Addresses


class Catalog:
    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self._x86_shapes: dict[bytes, int] = {}
        self._arm_shapes: dict[int, int] = {}
        self.shapes = np.zeros(0, _SHAPE)
        self._steps = np.zeros((0, 5), np.int64)
        self.uses_floating_point = False
        if file.machine == Machine.X86_64:
            from postlink.arch.x86_64 import effects as x86

            self.registers = x86.REGISTERS
        elif file.machine == Machine.ARM:
            from postlink.arch.arm import effects as thumb

            self.registers = thumb.REGISTERS
        else:
            self.registers = aarch64.REGISTERS

    def decode(self, starts: Addresses, sizes: Array) -> LiftedCode:
        instructions = decode(self._file, starts, sizes, self._x86_shapes)
        if self._file.machine == Machine.X86_64:
            from postlink.arch.x86_64 import effects as x86

            new = islice(self._x86_shapes, len(self.shapes), None)
            self._extend([x86.effect_of(code) for code in new])
            shape, operand = instructions.word, instructions.target
        else:
            shape = self._number_arm_shapes(instructions)
            operand = self._nearby_values(instructions, shape)
        return self.with_effects(instructions, shape, operand)

    def with_effects(
        self, instructions: Instructions, shape: Array, operand: Addresses
    ) -> LiftedCode:
        return LiftedCode(
            instructions, shape, group_starts(self.shapes["steps"]), self._steps, operand
        )

    def thunk_shape(self, register: int | None, is_call: bool) -> int:
        """The shape of an x86 branch to a thunk. See `x86.effect_of_thunk`."""
        from postlink.arch.x86_64 import effects as x86

        key = f"a thunk for {register}, {is_call}".encode()  # Longer than any instruction.
        if key not in self._x86_shapes:
            self._x86_shapes[key] = len(self.shapes)
            self._extend([x86.effect_of_thunk(register, is_call)])
        return self._x86_shapes[key]

    def _number_arm_shapes(self, instructions: Instructions) -> Array:
        words = np.where(instructions.encoding == Encoding.DATA, 0, instructions.word)
        keys = words.astype(np.int64) << 8 | instructions.encoding
        distinct, inverse = np.unique(keys, return_inverse=True)
        known = self._arm_shapes
        numbers = [known.setdefault(key, len(known)) for key in distinct.tolist()]
        new = islice(known, len(self.shapes), None)
        self._extend([self._arm_effect(key >> 8, key & 0xFF) for key in new])
        return np.array(numbers, np.uint32)[inverse]

    def _arm_effect(self, word: int, encoding: int) -> Effect:
        if encoding == Encoding.DATA:
            return Effect()
        if self._file.machine == Machine.AARCH64:
            return aarch64.effect_of(word)
        from postlink.arch.arm import effects as thumb

        return thumb.effect_of(word, encoding == Encoding.THUMB)

    def _extend(self, effects: list[Effect]) -> None:
        rows = [
            (len(e.steps), *(e.nearby or _NOT_NEARBY), e.low_half, e.high_half, e.is_apx)
            for e in effects
        ]
        self.shapes = np.concatenate([self.shapes, np.array(rows, _SHAPE)])
        fields = (field for effect in effects for step in effect.steps for field in step)
        self._steps = np.concatenate([self._steps, np.fromiter(fields, np.int64).reshape(-1, 5)])
        self.uses_floating_point |= any(effect.uses_floating_point for effect in effects)

    def _nearby_values(self, instructions: Instructions, shape: Array) -> Addresses:
        rows = np.flatnonzero(self.shapes["alignment"][shape])
        nearby = self.shapes[shape[rows]]
        values = instructions.address[rows] & (-nearby["alignment"]).astype(np.uint64)
        values += nearby["offset"].astype(np.uint64)
        for width in (4, 8):
            literal = nearby["width"] == width
            values[literal] = self._file.read_integers(values[literal], width)[0]
        operand = instructions.target.copy()
        operand[rows] = values
        return operand
