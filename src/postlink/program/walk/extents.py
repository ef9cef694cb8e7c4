"""Where a file's functions start and end, from symbols, call-frame information and guesses."""

from collections import defaultdict

import numpy as np

from postlink.arch import Architecture
from postlink.arch.flow import Flow
from postlink.arch.instructions import iter_batches
from postlink.core.arrays import Addresses, Array, Indices, Mask, distinct, pick
from postlink.core.progress import counting
from postlink.core.ranges import RangeIndex
from postlink.core.threads import ordered_map
from postlink.dwarf.frame_info import FrameInfo
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import SymbolIndex, SymbolType
from postlink.program.functions import Functions
from postlink.program.walk.linkage import Linkage

_LONGEST_STUB = 32


class Extents:
    """Functions are numbered in the order that they are found."""

    def __init__(self, arch: Architecture, linkage: Linkage, frames: FrameInfo) -> None:
        file = arch.file
        self._file, self._arch, self._linkage = file, arch, linkage
        self._labels = _labels(file)
        symbols = Functions(file)
        is_real = ~symbols.is_preamble  # One would seem to jump to its function.
        starts = np.concatenate([symbols.address[is_real], frames.address])
        sizes = np.concatenate([symbols.size[is_real], frames.size])
        order = np.lexsort((sizes == 0, starts))  # A symbol's size comes first, if it has one.
        order = order[file.is_code(starts[order]) & ~linkage.in_plt(starts[order])]
        self.address, first = np.unique(starts[order], return_index=True)
        self.size: Addresses = np.minimum(sizes[order[first]], file.room_after(self.address))
        self.is_sized: Mask = self.size > 0
        self.names = self._name(self.address)
        self._sized = RangeIndex(self.address, self.size)
        self._index()
        self._guess_sizes(0)
        #: The pieces of a function that lie elsewhere, as other functions' numbers.
        self.fragments: dict[int, list[int]] = defaultdict(list)
        self.is_fragment = np.zeros(len(self), bool)
        self._attach(*map(self.starting_at, symbols.parts))

    def __len__(self) -> int:
        return len(self.address)

    def starting_at(self, addresses: Addresses) -> Indices:
        return self._starts.find(addresses).astype(np.intp)

    def containing(self, addresses: Addresses) -> Indices:
        return RangeIndex(self.address, self.size).find(addresses)

    def add(self, addresses: Addresses) -> None:
        """Start a function at each of these places that is code."""
        new = distinct(addresses[self.starting_at(addresses) < 0])
        new = new[self._file.is_code(new)]
        if len(new) == 0:
            return
        before, zeros = len(self), np.zeros(len(new), bool)
        self.address = np.concatenate([self.address, new])
        self.size = np.concatenate([self.size, zeros])
        self.is_sized = np.concatenate([self.is_sized, zeros])
        self.is_fragment = np.concatenate([self.is_fragment, zeros])
        self.names += self._name(new)
        self._index()
        self._guess_sizes(before)

    def _index(self) -> None:
        self._starts = RangeIndex(self.address, np.ones(len(self), np.uint64))

    def likely_starts(self, pointers: Addresses) -> Addresses:
        """Of these possible pointers, the addresses of those that seem to lead to a function."""
        file, places = self._file, self._file.code_addresses(pointers)
        places = places[self._arch.may_point_to_instruction(pointers)]
        if not (self._arch.has_mapping_symbols or file.is_stripped):
            places = places[~self._is_variable(places)]
        is_unknown = self._sized.find(places) < 0
        if not file.is_stripped:  # Then it is more likely a constant that lies among the code.
            is_unknown &= (self.containing(places) >= 0) | self._linkage.in_plt(places)
        return places[is_unknown | (self._labels.starting_at(places) >= 0)]

    def _is_variable(self, places: Addresses) -> Mask:
        """Linux 7's `.data` is executable, for the sake of a few routines that have sizes."""
        data = [section.number for section in self._file.sections_named(".data")]
        has_size = pick(self._labels.size, self._labels.starting_at(places)) > 0
        return np.isin(self._file.section_at(places), data) & ~has_size

    def calls_from_unknown_code(self) -> Addresses:
        """In a stripped file, what is called from code that no function is known to cover."""
        code = [section.address for section in self._file.sections if section.is_code]
        ends = self.address + self.size * self.is_sized
        starts = distinct(np.append(np.array(code, np.uint64), ends))
        starts = starts[self._file.is_code(starts) & (self._sized.find(starts) < 0)]
        sizes = np.minimum(self._to_next(starts), self._file.room_after(starts))

        def called(batch: slice) -> Addresses:
            rows = self._arch.decode(starts[batch], sizes[batch])
            return distinct(rows.target[rows.having(Flow.CALL)])

        batches = list(iter_batches(sizes))
        found = counting("Looking for functions", ordered_map(called, batches), len(batches))
        targets: Addresses = np.concatenate([starts[:0], *found])
        return targets[self._sized.find(targets) < 0]

    def _to_next(self, addresses: Addresses) -> Addresses:
        starts = np.append(np.sort(self.address, kind="stable"), np.iinfo(np.uint64).max)
        return np.array(starts[np.searchsorted(starts[:-1], addresses, "right")] - addresses)

    def _guess_sizes(self, first: int) -> None:
        """Up to the end of the function that it lies in, or else to whatever comes next."""
        rows = first + np.flatnonzero(~self.is_sized[first:])
        starts = self.address[rows]
        sizes = np.minimum(self._to_next(starts), self._file.room_after(starts))
        outer = self._sized.find(starts)
        sizes = np.where(outer < 0, sizes, pick(self.address + self.size, outer) - starts)
        self.size[rows] = np.where(
            self._linkage.in_plt(starts), np.minimum(sizes, _LONGEST_STUB), sizes
        )

    def _name(self, addresses: Addresses) -> list[str]:
        return name_functions(self._file, addresses, self._labels)

    def _attach(self, functions: Indices, pieces: Indices) -> None:
        for function, piece in zip(functions.tolist(), pieces.tolist(), strict=True):
            if function >= 0 and piece >= 0:
                self.fragments[function].append(piece)
                self.is_fragment[piece] = True

    def attach_nameless_fragments(self, frames: FrameInfo, entry_depth: int) -> Array:
        """GCC describes a function's cold part right after it, and places it earlier.

        Those that start inside a frame are attached here. Returns the other pairs of a function
        and what may be its cold part.
        """
        functions = self.starting_at(frames.address)
        parent, piece = functions[:-1], functions[1:]
        plausible = (parent >= 0) & (piece >= 0) & (frames.address[1:] < frames.address[:-1])
        certain = plausible & (frames.first_depth[1:] != entry_depth)
        self._attach(parent[certain], piece[certain])
        return np.column_stack([parent, piece]).compress(plausible & ~certain, axis=0)


def name_functions(
    file: ObjectFile, addresses: Addresses, labels: SymbolIndex | None = None
) -> list[str]:
    """The name of the function or label at each address, or else the address in hex."""
    rows = file.function_names(addresses).values
    if labels is not None:
        rows = np.where(rows >= 0, rows, pick(labels.rows, labels.starting_at(addresses), -1))
    names = np.empty(len(rows), object)
    names[rows >= 0] = file.symbols.names.take(rows[rows >= 0])
    names[rows < 0] = list(map(hex, addresses[rows < 0].tolist()))
    return list(names.tolist())


def _labels(file: ObjectFile) -> SymbolIndex:
    """Symbols of no type, which assembly leaves for its functions."""
    symbols = file.symbols
    first_letter = np.frombuffer(symbols.names.data, np.uint8)[symbols.names.offsets]
    is_label = (symbols.type == SymbolType.NONE) & (symbols.section > 0)
    return SymbolIndex(symbols, is_label & ~np.isin(first_letter, list(b"$.\0")))
