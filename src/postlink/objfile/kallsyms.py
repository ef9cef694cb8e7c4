"""kallsyms: the compressed symbol table that Linux carries for its own backtraces.

Nothing marks it in a stripped kernel, so it is found from its token table outwards:

    to 6.3    offsets base count names markers [order] tokens index
    from 6.4               count names markers         tokens index offsets base order
    from 7                 count names markers         tokens index offsets      order

A name is a length and that many token numbers; expanded, its first letter is nm's type letter.
A marker is the offset of every 256th name. Offsets count from the base, or from 7 each from itself.
"""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np

from postlink.core import limits
from postlink.core.arrays import Addresses, Array, Indices, group_starts
from postlink.core.errors import CorruptError, UnsupportedError
from postlink.core.names import StringTable

_TOKENS = _NAMES_A_MARKER = 256
# A character that occurs in any name is its own token, so the digits stand in a row.
_DIGITS = re.compile(b"".join(b"%d\0" % digit for digit in range(10)))
_TOKENS_FROM_DIGITS = re.compile(rb"(?:[^\0]{0,512}\0){%d}" % (_TOKENS - ord("0")))
_LEAST_GROUP, _MOST_GROUP = 2 * _NAMES_A_MARKER, 514 * _NAMES_A_MARKER  # Bytes between markers.
_MOST_CANDIDATES = 64  # Of each part. Real kernels have one or two.
_LONG_NAME = 0x80  # In a length: a second byte holds the higher bits.
_ALIGNMENTS = (8, 4)
_KERNEL_HALF = 1 << 63


class Kallsyms(NamedTuple):
    """A row a symbol, in address order."""

    address: Addresses
    #: The code of nm's type letter.
    letter: Array
    names: StringTable

    def addresses_by_name(self) -> dict[str, int]:
        return dict(zip(self.names, self.address.tolist(), strict=True))


class _Tokens(NamedTuple):
    start: int
    #: Where the index ends.
    end: int
    offsets: Indices
    lengths: Indices


class _Names(NamedTuple):
    count_at: int
    #: For each name: where its length is, where its tokens start, and where they end.
    head: Indices
    start: Indices
    end: Indices


def read_kallsyms(data: memoryview, address: int, file: str, section: str) -> Kallsyms | None:
    """The table in `data`, which is linked at `address`; None if there is no sign of one."""
    return _Search(data, address, file, section).read()


class _Search:
    def __init__(self, data: memoryview, address: int, file: str, section: str) -> None:
        self.data, self.address, self.place = data, address, (file, section)
        self.bytes = np.frombuffer(data, np.uint8)
        self.words = np.frombuffer(data, "<u4", len(data) // 4)

    def read(self) -> Kallsyms | None:
        digits = islice(_DIGITS.finditer(self.data), _MOST_CANDIDATES)
        tokens = next(filter(None, (self._tokens_around(m.start()) for m in digits)), None)
        if tokens is None:
            return None
        names = self._find_names(tokens)
        return Kallsyms(self._addresses(tokens, names), *self._expand(tokens, names))

    def _tokens_around(self, digits: int) -> _Tokens | None:
        """The token table, if an index that describes it follows."""
        rest = _TOKENS_FROM_DIGITS.match(self.data, digits)
        if rest is None:
            return None
        for alignment in _ALIGNMENTS:
            index_at = _align(rest.end(), alignment)
            if index_at + 2 * _TOKENS > len(self.data):
                continue
            offsets = np.frombuffer(self.data, "<u2", _TOKENS, index_at).astype(np.int64)
            start = digits - int(offsets[ord("0")])
            ends = np.flatnonzero(self.bytes[max(start, 0) : rest.end()] == 0)
            if start >= 0 and np.array_equal(offsets, np.append(0, ends[:-1] + 1)):
                return _Tokens(start, index_at + 2 * _TOKENS, start + offsets, ends - offsets)
        return None

    def _find_names(self, tokens: _Tokens) -> _Names:
        words = self.words[: tokens.start // 4]
        second = (words[1:] >= _LEAST_GROUP) & (words[1:] <= _MOST_GROUP)
        for first in np.flatnonzero((words[:-1] == 0) & second)[::-1][:_MOST_CANDIDATES].tolist():
            steps = np.diff(words[first:].astype(np.int64), append=0)
            count = int(np.argmax((steps < _LEAST_GROUP) | (steps > _MOST_GROUP))) + 1
            if names := self._names_before(4 * first, words[first:][:count].astype(np.int64)):
                return names
        cause = "kallsyms is damaged or of an unknown layout: no names agree with its markers"
        raise CorruptError(cause, *self.place, tokens.start)

    def _names_before(self, markers_at: int, markers: Indices) -> _Names | None:
        latest = max(markers_at - int(markers[-1]), 0) // 4
        earliest = max(latest - _MOST_GROUP // 4, 0)
        groups = (self.words[earliest:latest].astype(np.int64) - 1) // _NAMES_A_MARKER + 1
        for word in (earliest + np.flatnonzero(groups == len(markers)))[::-1][:4].tolist():
            for start in {_align(4 * word + 4, alignment) for alignment in _ALIGNMENTS}:
                names = self._walk(4 * word, start + markers)
                if names and 0 <= markers_at - names.end[-1] < max(_ALIGNMENTS):
                    return names
        return None

    def _walk(self, count_at: int, groups: Indices) -> _Names | None:
        """Step through all groups of names at once. Each must end where the next begins."""
        position, steps = groups, []
        for _ in range(_NAMES_A_MARKER):
            low, high = (self.bytes.take(position + n, mode="clip").astype(int) for n in (0, 1))
            is_long = low >= _LONG_NAME
            start = position + 1 + is_long
            end = start + np.where(is_long, low - _LONG_NAME + (high << 7), low)
            steps.append((position, start, end))
            position = end
        if not np.array_equal(position[:-1], groups[1:]):
            return None
        columns = np.array(steps).transpose(1, 2, 0).reshape(3, -1)
        return _Names(count_at, *columns[:, : self.words[count_at // 4]])

    def _expand(self, tokens: _Tokens, names: _Names) -> tuple[Array, StringTable]:
        """The type letters and the names. Each name's length turns into the end of the last."""
        first, terminator = int(names.head[0]), _TOKENS
        numbers = np.append(self.bytes[first : names.end[-1]], 0).astype(np.int16)
        numbers[names.head - first] = numbers[names.start - 1 - first] = numbers[-1] = terminator
        lengths = np.append(tokens.lengths, 1)[numbers]
        starts = group_starts(lengths)
        limits.check_expansion(int(starts[-1]), "kallsyms' names", len(self.data), self.place[0])
        sources = np.append(tokens.offsets, tokens.offsets[0] + tokens.lengths[0])[numbers]
        text = self.bytes[np.repeat(sources - starts[:-1], lengths) + np.arange(starts[-1])]
        offsets = starts[names.start - first]
        letters = text[offsets]
        if len(empty := np.flatnonzero(letters == 0)):
            cause = f"kallsyms is damaged: symbol {empty[0]:,} has no name"
            raise CorruptError(cause, *self.place, int(names.head[empty[0]]))
        return letters, StringTable(text.tobytes(), (offsets + 1).astype(np.uint32))

    def _addresses(self, tokens: _Tokens, names: _Names) -> Addresses:
        """In whichever layout they ascend."""
        count = len(names.head)
        before = names.count_at - 8 - _align(4 * count, 8)
        for at in (tokens.end, before):
            if at < 0 or at + 4 * count > len(self.data):
                continue
            offsets = np.frombuffer(self.data, "<i4", count, at).astype(np.int64)
            found = self._resolve(offsets, at)
            if found is not None and (found[1:] >= found[:-1]).all() and found[0] < found[-1]:
                return found
        cause = "kallsyms is damaged or of an unknown layout: its addresses do not ascend"
        raise UnsupportedError(cause, *self.place, tokens.end)

    def _resolve(self, offsets: Indices, at: int) -> Addresses | None:
        base_at = _align(at + 4 * len(offsets), 8)
        base = np.uint64(int.from_bytes(self.data[base_at : base_at + 8], "little"))
        if offsets[0] < -1:  # The first symbol lies before the table.
            places = offsets + at + 4 * np.arange(len(offsets))
            return places.view(np.uint64) + np.uint64(self.address)
        if 0 < base < _KERNEL_HALF:  # 0 in a kernel that relocates itself.
            return None
        # With CONFIG_KALLSYMS_ABSOLUTE_PERCPU, only the negative ones count from the base.
        mixed = np.where(offsets < 0, base + (~offsets).view(np.uint64), offsets.view(np.uint64))
        return mixed if offsets[-1] < 0 else base + offsets.view(np.uint64)


def _align(offset: int, alignment: int) -> int:
    return offset + -offset % alignment
