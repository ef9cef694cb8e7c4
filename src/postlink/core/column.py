"""One column of a table: an array, what it means, and which of its values are missing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from postlink.core.arrays import Array, Indices, Mask, pick
from postlink.core.names import StringTable


class Kind(Enum):
    """What a column means, which decides how it prints."""

    NUMBER = auto()  #: An integer, or a float if the values are.
    ADDRESS = auto()  #: A place in the binary: hex, and relative to its section in an object file.
    HEX = auto()  #: Any other number that people read in hex, such as a hash.
    FLAG = auto()
    SYMBOL = auto()  #: A linkage name, demangled for people.
    TEXT = auto()


@dataclass(frozen=True)
class Column:
    """An array and its meaning.

    A SYMBOL or TEXT column holds indices into `names`, with -1 for a missing value. Any other
    marks its missing values as false in `present`.
    """

    values: Array
    kind: Kind = Kind.NUMBER
    names: Sequence[str] = ()
    present: Mask | None = None

    @staticmethod
    def of_strings(strings: Iterable[str | None], kind: Kind = Kind.TEXT) -> Column:
        index: dict[str, int] = {}
        codes = [-1 if text is None else index.setdefault(text, len(index)) for text in strings]
        return Column(np.array(codes, np.int32), kind, list(index))

    @staticmethod
    def of_numbers(numbers: Iterable[int | None], kind: Kind = Kind.NUMBER) -> Column:
        listed = list(numbers)
        present = np.array([number is not None for number in listed], bool)
        return Column(
            np.array([number or 0 for number in listed], np.uint64), kind, present=present
        )

    @staticmethod
    def sparse(values: Array, present: Mask, kind: Kind = Kind.NUMBER) -> Column:
        """A column from the values of only those rows that have one."""
        if len(values) == len(present):
            return Column(values, kind)
        spread = np.zeros(len(present), values.dtype)
        spread[present] = values
        return Column(spread, kind, present=present)

    @property
    def holds_names(self) -> bool:
        return self.kind in (Kind.SYMBOL, Kind.TEXT)

    def has_value(self) -> Mask:
        if self.holds_names:
            return self.values >= 0
        return np.ones(len(self.values), bool) if self.present is None else self.present

    def take(self, rows: Array | slice) -> Column:
        present = None if self.present is None else self.present[rows]
        return replace(self, values=self.values[rows], present=present)

    def pick(self, rows: Indices) -> Column:
        """Like `take`, but a row of -1 gives a missing value."""
        if self.holds_names:
            return replace(self, values=pick(self.values, rows, -1))
        present = rows >= 0 if self.present is None else pick(self.present, rows)
        return replace(self, values=pick(self.values, rows), present=present)

    def compact(self) -> Column:
        """The same column with only the names that it uses, as a list."""
        if not self.holds_names:
            return self
        used = np.zeros(len(self.names) + 1, bool)
        used[self.values] = True
        used[-1] = False
        codes = np.cumsum(used, dtype=np.int32) - 1
        codes[-1] = -1
        rows = np.flatnonzero(used)
        if isinstance(self.names, StringTable):
            return Column(codes.take(self.values), self.kind, self.names.take(rows))
        return Column(codes.take(self.values), self.kind, [self.names[n] for n in rows.tolist()])

    def to_numpy(self) -> Array:
        if self.holds_names:
            compact = self.compact()
            return np.array([*compact.names, None], object).take(compact.values, mode="wrap")
        if self.present is None or self.present.all():
            # Tables are cached and share arrays, so a caller must not write to one.
            view = self.values.view()
            view.flags.writeable = False
            return view
        return np.ma.MaskedArray(self.values, ~self.present, copy=True)
