"""The instructions of those parts of a program that have samples."""

import numpy as np

from postlink.code.instructions import Flow, decode
from postlink.core.arrays import Addresses, Array, Indices, Mask, cover, find_sorted, group_starts
from postlink.objfile.base import ObjectFile

BRANCHES = (
    *(Flow.CALL, Flow.INDIRECT_CALL, Flow.RETURN),
    *(Flow.JUMP, Flow.CONDITIONAL_JUMP, Flow.INDIRECT_JUMP),
)


class Code:
    """Decodes, from symbol to symbol, all code that the inclusive address ranges touch.

    The PLT counts as outside the program, as it does for llvm-profgen.
    """

    def __init__(self, file: ObjectFile, firsts: Addresses, lasts: Addresses) -> None:
        symbols = file.symbols
        sections = [s for s in file.sections if s.is_code and s.name != ".plt"]
        numbers = [section.number for section in sections]
        edges = [min(edge, 2**64 - 1) for s in sections for edge in (s.address, s.address + s.size)]
        labels = symbols.address[(symbols.section > 0) & file.is_code(symbols.address)]
        bounds = np.unique(np.concatenate([labels, np.array(edges, np.uint64)]))
        # Piece n lies between bounds n - 1 and n.
        low, high = (np.searchsorted(bounds, ends, "right") for ends in (firsts, lasts))
        pieces = np.flatnonzero(cover(low, high + 1, 1, len(bounds) + 1)[1:-1])
        pieces = pieces[np.isin(file.section_at(bounds[pieces]), numbers)]
        self.instructions = decode(file, bounds[pieces], bounds[pieces + 1] - bounds[pieces])
        self.address = self.instructions.address

    def rows_at(self, addresses: Addresses) -> Indices:
        """The instruction that starts at each address, or -1."""
        return find_sorted(self.address, addresses)

    def add_up(self, firsts: Addresses, lasts: Addresses, counts: Array | int) -> Array:
        """For each instruction, the sum of the counts of the inclusive ranges that hold it."""
        low, high = self.address.searchsorted(firsts), self.address.searchsorted(lasts, "right")
        return cover(low, high, counts, len(self.address))

    def falls_through(self, first_rows: Indices, last_rows: Indices) -> Mask:
        """Whether control can get from one instruction to a later one with no branch taken."""
        leaves = self.instructions.having(Flow.CALL, Flow.INDIRECT_CALL, Flow.JUMP, Flow.RETURN)
        leaves_before = group_starts(leaves)
        straight = leaves_before[first_rows] == leaves_before[last_rows]
        result: Mask = (first_rows >= 0) & (last_rows >= first_rows) & straight
        return result
