"""The first pass over perf's text: what each line says by itself, which any thread can read.

A sample's line is a head, such as `pid ip`, and then entries such as `0xFROM/0xTO/P/-/-/0`. Every
scan within a line stops at its line feed at the latest.
"""

import cython
import numpy as np
from cython.cimports.libc.string import memchr, memset
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import GOLDEN_RATIO, i64, trailing_zeros, u8, u32, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.recordings._batch import BatchBuilder, load64
from cython.cimports.postlink.recordings._perf_scan import (
    PREFIX_SLOT_BITS,
    SHORTEST_ENTRY,
    USUAL_SIZE,
    Kind,
    Line,
    Prefix,
    Text,
)

from postlink.recordings import events

UNKNOWN_PID = cython.declare(u32, events.UNKNOWN_PID)
NOT_HEX = cython.declare(u8, 16)
_HEX_DIGITS = b"0123456789abcdefABCDEF"
#: The value of each byte as a hex digit.
DIGITS = cython.declare(u8[256])
for _byte in range(256):
    DIGITS[_byte] = int(chr(_byte), 16) if _byte in _HEX_DIGITS else NOT_HEX
#: The value of each two bytes as hex digits, or -1. Those that occur take few lines of the cache.
PAIRS = cython.declare(cython.short[65536])
memset(PAIRS, -1, cython.sizeof(PAIRS))
for _high in _HEX_DIGITS:
    for _low in _HEX_DIGITS:
        PAIRS[_high | _low << 8] = DIGITS[_high] << 4 | DIGITS[_low]

# perf pads an ip to 16 columns, and a pid to fewer.
_IP_COLUMNS = cython.declare(cython.Py_ssize_t, 16)
_EACH_BYTE = cython.declare(u64, 0x0101010101010101)
_MOST_COUNT_DIGITS = cython.declare(cython.Py_ssize_t, 12)


class ScannedText:
    """Scans one piece of text after another, into the same memory."""

    def __init__(self) -> None:
        self.storage = Vector(np.uint8)
        self.batch = BatchBuilder(0)
        self.prefixes: cython.pointer[Prefix]
        for slot in range(1 << PREFIX_SLOT_BITS):
            self.prefixes[slot] = Prefix(0, -1)

    def scan(self, cursor: Cursor) -> None:
        """Take the whole lines of a text, which must not change until they are decoded."""
        size: cython.Py_ssize_t = cursor.remaining()
        self.cursor, self.text = cursor, cursor.claim(size)
        self.batch.clear()
        self.storage.length = self.line_count = 0
        with cython.nogil:
            self.scan_lines(size)

    def scan_lines(self, size: cython.Py_ssize_t) -> cython.int:
        start: Text = self.text
        stop: Text = start + size
        end: Text = _find(start, stop, ord("\n"))
        while end:
            used: cython.Py_ssize_t = self.storage.length
            if used + cython.sizeof(Line) > self.storage.capacity:
                self.storage.reserve(4 * self.storage.capacity)
            self.scan_line(cython.cast(cython.pointer[Line], self.storage.items + used), start, end)
            self.storage.length += cython.sizeof(Line)
            self.line_count += 1
            start = end + 1
            end = _find(start, stop, ord("\n"))
        colon: Text = _find(self.text, start, ord(":"))
        while colon and not _has_hex_prefix(colon + 1):
            colon = _find(colon + 1, start, ord(":"))
        self.may_have_build_ids = colon != cython.NULL
        return 0

    def scan_line(self, line: cython.pointer[Line], start: Text, end: Text) -> cython.int:
        first: Text = _skip_blanks(start)
        line.first, line.end = first - self.text, end - self.text
        line.kind, line.rest, line.branches, line.has_bad_entry = Kind.EMPTY, line.end, 0, False
        if first == end or first[0] == ord("#"):
            return 0
        after: Text = cython.NULL
        if start[0] == ord("\t"):
            after = _scan_hex(first + 2 * _has_hex_prefix(first), end, cython.address(line.value))
        entries: Text = end if after == end else _find_entries(first, end)
        if after and entries == end and _is_blank(after[0]):
            line.kind = Kind.FRAME
            if _skip_blanks(after) < end:
                line.rest = after - self.text
            return 0
        line.rest = entries - self.text
        line.kind = (
            Kind.ENTRIES if entries == first else _scan_head(line, start, first, entries, end)
        )
        return self.scan_entries(line, entries, end)

    def scan_entries(self, line: cython.pointer[Line], word: Text, end: Text) -> cython.int:
        self.batch.reserve_branches((end - word) // SHORTEST_ENTRY + 1)
        sources: cython.pointer[u64] = cython.cast(cython.pointer[u64], self.batch.source.items)
        targets: cython.pointer[u64] = cython.cast(cython.pointer[u64], self.batch.target.items)
        row: cython.Py_ssize_t = self.batch.branches
        while word < end:
            source: i64 = -1
            target: i64 = -1
            if end - word >= 2 * USUAL_SIZE:
                source = _usual_address(word, self.prefixes)
                target = _usual_address(word + USUAL_SIZE, self.prefixes)
            if source | target >= 0:
                sources[row], targets[row] = source, target
                word += 2 * USUAL_SIZE - 1
                row += not _is_not_taken(word)
            # Other words are fields that perf prints after the entries, or types within them.
            elif _has_hex_prefix(word):
                word = _skip_file(_scan_hex(word + 2, end, sources + row))
                is_entry: cython.bint = word[0] == ord("/") and _has_hex_prefix(word + 1)
                if is_entry:
                    word = _skip_file(_scan_hex(word + 3, end, targets + row))
                if not (is_entry and (word[0] == ord("/") or _is_blank(word[0]))):
                    line.has_bad_entry = True
                    break
                row += not _is_not_taken(word)
            word = _skip_blanks(_skip_word(word, end))
        line.branches = row - self.batch.branches
        self.batch.branches = row
        return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _scan_head(line: cython.pointer[Line], start: Text, word: Text, entries: Text, end: Text) -> u8:
    """Take the pid and ip from what comes before the entries, and give the line's kind."""
    after_number: Text = _skip_decimal(word)
    is_short: cython.bint = after_number > word and after_number - start < _IP_COLUMNS
    if is_short and _skip_blanks(after_number) == entries:
        line.value = _decimal(word)
        is_alone: cython.bint = word == start and entries == end
        is_count: cython.bint = is_alone and after_number - word <= _MOST_COUNT_DIGITS
        return Kind.REPEAT if is_count else Kind.IRREGULAR
    line.pid = UNKNOWN_PID
    if is_short:
        after_pid: Text = after_number
        if after_pid[0] == ord("/"):
            after_pid = _skip_decimal(after_pid + 1)
        if _is_blank(after_pid[0]) and _skip_blanks(after_pid) < entries:
            line.pid = cython.cast(u32, _decimal(word))
            word = _skip_blanks(after_pid)
    after_ip: Text = _scan_hex(word, end, cython.address(line.value))
    return Kind.SAMPLE if _skip_blanks(after_ip) == entries else Kind.IRREGULAR


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_entries(word: Text, end: Text) -> Text:
    unused: u64 = 0
    while word < end:
        if _has_hex_prefix(word):
            after: Text = _skip_file(_scan_hex(word + 2, end, cython.address(unused)))
            if after[0] == ord("/") and _has_hex_prefix(after + 1):
                break
        word = _skip_blanks(_skip_word(word, end))
    return word


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _usual_address(text: Text, prefixes: cython.pointer[Prefix]) -> i64:
    """Reads `USUAL_SIZE` bytes with no loop. Negative if they are anything else."""
    if text[USUAL_SIZE - 1] != ord("/"):
        return -1
    start: u64 = load64(text)
    prefix: cython.pointer[Prefix] = prefixes + (start * GOLDEN_RATIO >> 64 - PREFIX_SLOT_BITS)
    if prefix.text != start:
        _learn(prefix, text)
    return prefix.value | _six_digits(text + 8)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _learn(prefix: cython.pointer[Prefix], text: Text) -> cython.void:
    prefix.text = load64(text)
    prefix.value = _six_digits(text + 2) << 24 if _has_hex_prefix(text) else ~0


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _six_digits(text: Text) -> u64:
    """The top bits are set if any is not a hex digit."""
    return _pair(text) << 16 | _pair(text + 2) << 8 | _pair(text + 4)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _pair(text: Text) -> u64:
    """All bits are set unless both are hex digits."""
    return PAIRS[text[0] | text[1] << 8]


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _scan_hex(text: Text, end: Text, result: cython.pointer[u64]) -> Text:
    """Read up to 16 hex digits, and return where they end."""
    after: Text = text
    value: u64 = 0
    while after < end and _pair(after) <= 0xFF:
        value = value << 8 | _pair(after)
        after += 2
    if DIGITS[after[0]] != NOT_HEX:
        value = value << 4 | DIGITS[after[0]]
        after += 1
    result[0] = value
    return text + min(after - text, 16)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _find(text: Text, stop: Text, byte: u8) -> Text:
    return cython.cast(Text, memchr(text, byte, stop - text))


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _skip_word(text: Text, end: Text) -> Text:
    """With no branch on its exact length, which the cycles of an entry make unpredictable."""
    while end - text >= 7:
        blanks: u64 = _blank_bits(load64(text))
        if blanks:
            return text + trailing_zeros(blanks) // 8
        text += 8
    while not _is_blank(text[0]):
        text += 1
    return text


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _is_blank(byte: u8) -> cython.bint:
    return byte <= ord(" ")


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _blank_bits(eight_bytes: u64) -> u64:
    """Subtraction sets the top bit of the first byte that is at most a space, and none below."""
    return (eight_bytes - _EACH_BYTE * 0x21) & ~eight_bytes & _EACH_BYTE * 0x80


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _has_hex_prefix(text: Text) -> cython.bint:
    return text[0] == ord("0") and text[1] == ord("x") and DIGITS[text[2]] != NOT_HEX


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _is_not_taken(flags: Text) -> cython.bint:
    """Whether an entry goes on with `/PN` or `/MN`."""
    return flags[0] == ord("/") and not _is_blank(flags[1]) and flags[2] == ord("N")


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _skip_file(text: Text) -> Text:
    """With the `dso` column, each address of an entry is followed by its file, in parentheses."""
    after: Text = text + (text[0] == ord(" "))
    if after[0] != ord("("):
        return text
    while after[0] != ord("\n"):
        if after[0] == ord(")") and after[1] == ord("/"):
            return after + 1
        if after[0] == ord(" ") and _has_hex_prefix(after + 1):
            break
        after += 1
    return text


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _skip_blanks(text: Text) -> Text:
    while _is_blank(text[0]) and text[0] != ord("\n"):
        text += 1
    return text


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _skip_decimal(text: Text) -> Text:
    while DIGITS[text[0]] < 10:
        text += 1
    return text


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _decimal(text: Text) -> u64:
    value: u64 = 0
    while DIGITS[text[0]] < 10:
        value = value * 10 + DIGITS[text[0]]
        text += 1
    return value
