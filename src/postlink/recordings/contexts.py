"""Samples by calling context, across all the binaries that they ran in.

Call stacks share their callers, so they are kept as a trie of frames, each a binary and an address
in it. A context is the row of its innermost frame:

    row  parent  binary  address  counts
     0     -1    libc    0x271ca     0      __libc_start_call_main
     1      0    app     0x1185      0        main, after its call
     2      1    app     0x1139     70          leaf, where 70 samples fell
"""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices
from postlink.recordings._mappings import Region
from postlink.recordings._tally import Tally
from postlink.recordings.target import MappedFile, Target

#: In a `Target`, addresses are link addresses, and in a `MappedFile` they await its
#: `link_addresses`. In a `Region`, or a file without code, they are as they were at run time.
Place = Target | MappedFile | Region

#: In the key of an entry, the first word is the source's binary times this, plus the target's.
_MOST_BINARIES = 1 << 32


class ContextTrie(NamedTuple):
    """A parent comes before its children. A caller's address is where its call returns to."""

    parent: Indices
    binary: Indices
    address: Addresses
    #: The samples that fell here, without those of callees.
    counts: Array


class StackEntries(NamedTuple):
    """The distinct entries of branch stacks."""

    source_binary: Indices
    source: Addresses
    target_binary: Indices
    target: Addresses


@dataclass(frozen=True)
class Contexts:
    #: What the `binary` columns index.
    binaries: list[Place]
    #: The rows of two `Tally`s, as `ContextCounter` makes them.
    frame_rows: Array
    entry_rows: Array
    #: Samples by context and by the packed rows of `entries`.
    stacks: collections.Counter[tuple[int, bytes]] = field(repr=False)

    @property
    def trie(self) -> ContextTrie:
        parent, binary, address, counts = self.frame_rows.T
        return ContextTrie(parent.astype(np.intp) - 1, binary.astype(np.intp), address, counts)

    @property
    def entries(self) -> StackEntries:
        source_binary, target_binary = np.divmod(
            self.entry_rows[:, 0].astype(np.intp), _MOST_BINARIES
        )
        return StackEntries(
            source_binary, self.entry_rows[:, 1], target_binary, self.entry_rows[:, 2]
        )

    def iter_branch_stacks(self) -> Iterator[tuple[int, Indices, int]]:
        """A context, the rows of `entries` that led to it, newest first, and how many samples.

        Stacks are kept whole, since each call or return in one changes the context of the rest.
        """
        for (context, packed), count in self.stacks.items():
            yield context, np.frombuffer(packed, np.uint32), count


class ContextSum:
    """Adds up the contexts of recordings, each of which numbers its own rows and binaries."""

    def __init__(self) -> None:
        self._binaries: dict[Place, int] = {}
        self._frames, self._entries = Tally(), Tally()
        self._stacks: collections.Counter[tuple[int, bytes]] = collections.Counter()
        #: The first part, while it is the only one and so needs no new numbers.
        self._only: Contexts | None = None

    def add(self, part: Contexts) -> None:
        if not (self._only or self._binaries):
            self._only = part
            return
        for each in filter(None, (self._only, part)):
            self._renumber_and_add(each)
        self._only = None

    def _renumber_and_add(self, part: Contexts) -> None:
        numbers = [self._binaries.setdefault(each, len(self._binaries)) for each in part.binaries]
        binary, old = np.array(numbers, np.uint64), part.entries
        frames, entries = part.frame_rows.copy(), part.entry_rows.copy()
        frames[:, 1] = binary[frames[:, 1]]
        entries[:, 0] = (
            binary[old.source_binary] * np.uint64(_MOST_BINARIES) + binary[old.target_binary]
        )
        contexts = (self._frames.add_numbered(frames, is_tree=True)[1:] - 1).tolist()
        rows = self._entries.add_numbered(entries, is_tree=False)[1:] - 1
        for context, stack, count in part.iter_branch_stacks():
            self._stacks[contexts[context], rows[stack].tobytes()] += count

    def total(self) -> Contexts:
        rows = (self._frames.rows(), self._entries.rows())
        return self._only or Contexts(list(self._binaries), *rows, self._stacks)
