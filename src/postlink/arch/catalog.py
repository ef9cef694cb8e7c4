"""The effects of a file's instructions. Each distinct one, a shape, is translated only once."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from postlink.arch.instructions import Instructions
from postlink.arch.mapping_symbols import Encoding
from postlink.arch.steps import Effect, Nearby, Step
from postlink.core.arrays import Addresses, Array, Mask, group_starts, join_records
from postlink.objfile.base import ObjectFile

_SHAPE = np.dtype(
    [(name, np.int64) for name in ("steps", *Nearby._fields, "low_half", "high_half")]
    + [("is_unsupported", bool)]
)
_NOT_NEARBY = Nearby(0, 0, 0)
_ENCODING_BITS = 8


class Extension(NamedTuple):
    """A part of the instruction set whose effects are not known, and a place that uses it."""

    name: str
    address: int


class Translation(NamedTuple):
    """Instructions with their effects."""

    instructions: Instructions
    #: Each row's shape. Its steps are those from `first_step[shape]` to the next shape's.
    shape: Array
    first_step: Array
    steps: Array
    #: Each row's direct target, or the value of its `Op.NEARBY`.
    operand: Addresses
    unsupported: Extension | None = None


class Catalog(ABC):
    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        self._steps = np.zeros((0, len(Step._fields)), np.int64)
        # The rest tells of all that has been translated so far.
        self.shapes = np.zeros(0, _SHAPE)
        self.uses_floating_point = False
        #: The thunks whose callers were read as the indirect branches that they stand for.
        self.thunks: Addresses = np.zeros(0, np.uint64)
        self._lock = threading.Lock()

    @abstractmethod
    def translate(self, starts: Addresses, sizes: Array, is_sized: Mask) -> Translation:
        """As `Architecture.decode`. `is_sized`: which ranges are no guesses.

        Several threads may translate at once.
        """

    def _translation(self, rows: Instructions, shape: Array, operand: Addresses) -> Translation:
        return Translation(rows, shape, group_starts(self.shapes["steps"]), self._steps, operand)

    def _add_shapes(self, effects: list[Effect]) -> None:
        if not effects:
            return
        rows = [
            (len(e.steps), *(e.nearby or _NOT_NEARBY), e.low_half, e.high_half, e.is_unsupported)
            for e in effects
        ]
        fields = (field for effect in effects for step in effect.steps for field in step)
        steps = np.fromiter(fields, np.int64).reshape(-1, len(Step._fields))
        self._steps = np.concatenate([self._steps, steps])
        # Last, so that another thread never sees a shape without its steps.
        self.shapes = join_records([self.shapes, np.array(rows, _SHAPE)])
        self.uses_floating_point |= any(effect.uses_floating_point for effect in effects)


class WordCatalog(Catalog):
    """For instructions that fit a word: a shape is an `Instructions.word` with its encoding."""

    def __init__(
        self,
        file: ObjectFile,
        decode: Callable[[Addresses, Array], Instructions],
        effect_of: Callable[[int, int], Effect],
    ) -> None:
        super().__init__(file)
        self._decode, self._effect_of = decode, effect_of
        self._numbers: dict[int, int] = {}

    def translate(self, starts: Addresses, sizes: Array, is_sized: Mask) -> Translation:
        rows = self._decode(starts, sizes)
        with self._lock:
            shape = self._number_shapes(rows)
        return self._translation(rows, shape, self._nearby_values(rows, shape))

    def _number_shapes(self, rows: Instructions) -> Array:
        words = np.where(rows.encoding == Encoding.DATA, 0, rows.word)
        keys = words.astype(np.int64) << _ENCODING_BITS | rows.encoding
        distinct, inverse = np.unique(keys, return_inverse=True)
        known = self._numbers
        numbers = [known.setdefault(key, len(known)) for key in distinct.tolist()]
        new = (divmod(key, 1 << _ENCODING_BITS) for key in islice(known, len(self.shapes), None))
        self._add_shapes(
            [Effect() if how == Encoding.DATA else self._effect_of(word, how) for word, how in new]
        )
        return np.array(numbers, np.uint32)[inverse]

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
