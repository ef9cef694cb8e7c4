"""Decodes the lines of perf's text. What is rare or irregular, it hands to a `LineReader`."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memchr
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import u8, u32, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.recordings._batch import BatchBuilder, load64

from postlink.recordings import events

UNKNOWN_PID = cython.declare(u32, events.UNKNOWN_PID)
NOT_HEX = cython.declare(u8, 16)
#: The value of each byte as a hex digit.
DIGITS = cython.declare(u8[256])
for _byte in range(256):
    DIGITS[_byte] = int(chr(_byte), 16) if chr(_byte) in "0123456789abcdefABCDEF" else NOT_HEX

# perf pads an ip to 16 columns, and a pid to fewer.
_IP_COLUMNS = cython.declare(cython.Py_ssize_t, 16)
_SHORTEST_ENTRY = cython.declare(cython.Py_ssize_t, len("0x1/0x2"))
_EACH_BYTE = cython.declare(u64, 0x0101010101010101)
#: A sample's ip is at most this far from its newest branch's target, unless an interrupt came late.
_LONGEST_RANGE = cython.declare(u64, 1 << 20)
_MOST_COUNT_DIGITS = cython.declare(cython.Py_ssize_t, 12)


@cython.final
@cython.cclass
class LineDecoder:
    """A sample's line is a head, such as `pid ip`, and then entries such as `0xFROM/0xTO/P/-/-/0`.

    Every scan within a line stops at its line feed at the latest. A line's number is its time.
    """

    reader: Any
    batch: BatchBuilder
    line_number = cython.declare(u64, visibility="readonly")
    has_call_stacks = cython.declare(cython.bint, visibility="readonly")
    #: In the output of `perf report -D`, only the lines that name a record matter.
    is_dump = cython.declare(cython.bint, visibility="public")
    keeps_frames = cython.declare(cython.bint, visibility="public")
    # The sample in hand. With a call stack, it takes several lines.
    pid: u32
    ip: u64
    weight: u64
    in_call_stack: cython.bint
    #: Its frames so far, whose lines may lie in two pieces of the text.
    stack: Vector
    #: What was printed for the last of them, if that was an inlined call; otherwise 0.
    inlined: u64
    #: Whether `ip` is a frame as it was printed, which may be an offset in a file.
    may_be_offset: cython.bint
    #: The number that `scan_hex` read last.
    value: u64
    #: The first 8 characters of a recent address, and the value of their 6 digits.
    prefix: u64
    prefix_value: u64

    def __init__(self, reader: Any) -> None:
        self.reader = reader
        self.pid = UNKNOWN_PID
        self.weight = 1
        self.stack = Vector(np.uint64)

    def decode(self, cursor: Cursor) -> events.Samples:
        """The samples of the whole lines. The cursor is left at the start of any other."""
        self.batch = BatchBuilder(cursor.size // 24)
        size: cython.Py_ssize_t = cursor.remaining()
        start: cython.p_const_uchar = cursor.claim(size)
        line: cython.p_const_uchar = start
        while True:
            end: cython.p_const_uchar = cython.cast(
                cython.p_const_uchar, memchr(line, ord("\n"), size - (line - start))
            )
            if not end:
                break
            self.line_number += 1
            self.decode_line(line, end)
            line = end + 1
        cursor.seek(line - start)
        samples: events.Samples = self.batch.finish()
        return samples

    def add_dumped_sample(self, pid: u32, ip: u64, address: u64, flags: u8) -> None:
        if address:
            self.batch.add_access(ip, address)
        self.batch.end_sample(pid, self.line_number, ip, 1, flags)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_line(self, line: cython.p_const_uchar, end: cython.p_const_uchar) -> cython.int:
        first: cython.p_const_uchar = _skip_blanks(line)
        if self.is_dump:
            if first < end and first[0] != ord("."):
                self.reader.read_head(_text(line, end), False)
            return 0
        if (
            self.in_call_stack
            and line[0] == ord("\t")
            and first < end == self.scan_hex(first, 0, 0)
        ):
            # A caller's bare address, as most lines of a text with call stacks are.
            return self.push_frame(end, end) if self.keeps_frames else 0
        entries: cython.p_const_uchar = self.find_entries(first, end)
        if line[0] == ord("\t") and entries == end and self.decode_frame(first, end):
            return 0
        if self.in_call_stack and (entries != first or entries == end):
            self.end_sample()
        if first == end or first[0] == ord("#"):
            return 0
        if entries != first and not self.decode_head(line, entries, end):
            return 0
        newest: cython.Py_ssize_t = self.batch.branches
        self.decode_entries(entries, end)
        if self.in_call_stack and self.may_be_offset and self.batch.branches > newest:
            target: u64 = cython.cast(cython.pointer[u64], self.batch.target.items)[newest]
            if self.ip - target + _LONGEST_RANGE > 2 * _LONGEST_RANGE:
                self.ip = 0
        self.end_sample()
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_frame(self, first: cython.p_const_uchar, end: cython.p_const_uchar) -> cython.bint:
        after: cython.p_const_uchar = self.scan_hex(first + 2 * _has_hex_prefix(first), 0, 0)
        if not _is_blank(after[0]) or first == end:
            return False
        if self.keeps_frames:
            self.push_frame(after, end)
        if not self.in_call_stack:
            self.ip, self.may_be_offset = self.value, self.value >> 63 == 0
        # Inlined frames repeat the address, and only the last of them names the file.
        if self.may_be_offset and self.value == self.ip and _skip_blanks(after) < end:
            address = self.reader.frames.run_time_address(self.pid, self.ip, _text(after, end))
            if address is not None:
                self.ip, self.may_be_offset = address, False
        self.in_call_stack = self.has_call_stacks = True
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def push_frame(self, after: cython.p_const_uchar, end: cython.p_const_uchar) -> cython.int:
        """Add the caller of the frames so far. Inlined calls repeat the address of their frame."""
        address: u64 = self.value
        is_inlined: cython.bint = False
        if self.inlined and address == self.inlined:
            self.stack.length -= 1
        if _skip_blanks(after) < end:
            address, is_inlined = self.reader.frames.place(self.pid, address, _text(after, end))
        self.inlined = self.value if is_inlined else 0
        return self.stack.push(address)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_head(
        self, line: cython.p_const_uchar, entries: cython.p_const_uchar, end: cython.p_const_uchar
    ) -> cython.bint:
        """Take the pid and ip from what comes before the entries. False if this is no sample."""
        word: cython.p_const_uchar = _skip_blanks(line)
        after_number: cython.p_const_uchar = _skip_decimal(word)
        if after_number > word and _skip_blanks(after_number) == entries:
            if word == line and entries == end and after_number - word <= _MOST_COUNT_DIGITS:
                # llvm-profgen's way to repeat the next sample.
                self.weight = _decimal(word)
                return False
            if after_number - line < _IP_COLUMNS:
                return self.ask_reader(line, entries, end)
        pid: u32 = UNKNOWN_PID
        if after_number > word and after_number - line < _IP_COLUMNS:
            after_pid: cython.p_const_uchar = after_number
            if after_pid[0] == ord("/"):
                after_pid = _skip_decimal(after_pid + 1)
            if _is_blank(after_pid[0]) and _skip_blanks(after_pid) < entries:
                pid = cython.cast(u32, _decimal(word))
                word = _skip_blanks(after_pid)
        if _skip_blanks(self.scan_hex(word, 0, 0)) != entries:
            return self.ask_reader(line, entries, end)
        self.pid, self.ip = pid, self.value
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def ask_reader(
        self, line: cython.p_const_uchar, entries: cython.p_const_uchar, end: cython.p_const_uchar
    ) -> cython.bint:
        head = self.reader.read_head(_text(line, entries), entries < end)
        if head is None:
            return False
        self.pid, self.ip = head
        return self.ip != 0 or entries < end  # Otherwise a call stack follows.

    @cython.cfunc
    @cython.exceptval(check=False)
    def find_entries(
        self, word: cython.p_const_uchar, end: cython.p_const_uchar
    ) -> cython.p_const_uchar:
        while word < end:
            if _has_hex_prefix(word):
                after: cython.p_const_uchar = _skip_file(self.scan_hex(word + 2, 0, 0))
                if after[0] == ord("/") and _has_hex_prefix(after + 1):
                    break
            word = _skip_blanks(_skip_word(word))
        return word

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_entries(self, word: cython.p_const_uchar, end: cython.p_const_uchar) -> cython.int:
        batch: BatchBuilder = self.batch
        batch.reserve_branches((end - word) // _SHORTEST_ENTRY + 1)
        while word < end:
            # Other words are fields that perf prints after the entries, or types within them.
            if _has_hex_prefix(word):
                word = _skip_file(self.scan_address(word, end))
                source: u64 = self.value
                is_entry: cython.bint = word[0] == ord("/") and _has_hex_prefix(word + 1)
                if is_entry:
                    word = _skip_file(self.scan_address(word + 1, end))
                if not (is_entry and (word[0] == ord("/") or _is_blank(word[0]))):
                    self.reader.note_unread_line()
                    break
                batch.set_branch(batch.branches, source, self.value)
                if not _is_not_taken(word):
                    batch.branches += 1
            if end - word >= 8 and not _has_blank(load64(word)):
                word += 8
            word = _skip_blanks(_skip_word(word))
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def end_sample(self) -> cython.int:
        i: cython.Py_ssize_t
        for i in range(self.stack.length):
            self.batch.frame.push(cython.cast(cython.pointer[u64], self.stack.items)[i])
        self.stack.length = self.inlined = 0
        self.batch.end_sample(self.pid, self.line_number, self.ip, self.weight, 0)
        self.pid, self.ip, self.weight, self.in_call_stack = UNKNOWN_PID, 0, 1, False
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def scan_address(
        self, text: cython.p_const_uchar, end: cython.p_const_uchar
    ) -> cython.p_const_uchar:
        """Like `scan_hex`, after `0x`. Most addresses start as the one before them does."""
        if end - text >= 8 and load64(text) == self.prefix:
            return self.scan_hex(text + 2, 6, self.prefix_value)
        after: cython.p_const_uchar = self.scan_hex(text + 2, 0, 0)
        if 8 < after - text < 18:
            self.prefix, self.prefix_value = load64(text), self.value >> 4 * (after - text - 8)
        return after

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def scan_hex(
        self, text: cython.p_const_uchar, length: cython.Py_ssize_t, value: u64
    ) -> cython.p_const_uchar:
        """Read up to 16 hex digits into `self.value`, and return where they end.

        The first `length` of them are known to be `value`.
        """
        while DIGITS[text[length]] != NOT_HEX:
            value = value << 4 | DIGITS[text[length]]
            length += 1
        self.value = value
        return text + min(length, 16)


@cython.cfunc
def _text(start: cython.p_const_uchar, end: cython.p_const_uchar) -> bytes:
    text: bytes = cython.cast(cython.p_const_char, start)[: end - start]
    return text


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_blank(byte: u8) -> cython.bint:
    return byte <= ord(" ")


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _has_blank(eight_bytes: u64) -> cython.bint:
    """Subtraction sets the top bit of a byte that is at most a space."""
    return (eight_bytes - _EACH_BYTE * 0x21) & ~eight_bytes & _EACH_BYTE * 0x80 != 0


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _has_hex_prefix(text: cython.p_const_uchar) -> cython.bint:
    return text[0] == ord("0") and text[1] == ord("x") and DIGITS[text[2]] != NOT_HEX


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_not_taken(flags: cython.p_const_uchar) -> cython.bint:
    """Whether an entry goes on with `/PN` or `/MN`."""
    return flags[0] == ord("/") and not _is_blank(flags[1]) and flags[2] == ord("N")


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _skip_file(text: cython.p_const_uchar) -> cython.p_const_uchar:
    """With the `dso` column, each address of an entry is followed by its file, in parentheses."""
    after: cython.p_const_uchar = text + (text[0] == ord(" "))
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
@cython.inline
@cython.exceptval(check=False)
def _skip_blanks(text: cython.p_const_uchar) -> cython.p_const_uchar:
    while _is_blank(text[0]) and text[0] != ord("\n"):
        text += 1
    return text


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _skip_word(text: cython.p_const_uchar) -> cython.p_const_uchar:
    while not _is_blank(text[0]):
        text += 1
    return text


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _skip_decimal(text: cython.p_const_uchar) -> cython.p_const_uchar:
    while DIGITS[text[0]] < 10:
        text += 1
    return text


@cython.cfunc
@cython.exceptval(check=False)
def _decimal(text: cython.p_const_uchar) -> u64:
    value: u64 = 0
    while DIGITS[text[0]] < 10:
        value = value * 10 + DIGITS[text[0]]
        text += 1
    return value
