"""Joins the scanned lines of perf's text into samples. `PerfText` reads the irregular ones."""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.string import memmove
from cython.cimports.postlink.core.native import u8, u32, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.recordings._batch import BatchBuilder
from cython.cimports.postlink.recordings._perf_scan import Kind, Line, ScannedText, Text

from postlink.recordings import events

UNKNOWN_PID = cython.declare(u32, events.UNKNOWN_PID)
#: A sample's ip is at most this far from its newest branch's target, unless an interrupt came late.
_LONGEST_RANGE = cython.declare(u64, 1 << 20)


@cython.final
@cython.cclass
class LineDecoder:
    """Takes the pieces of a text in order. A line's number is its time."""

    reader: Any
    text: Text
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

    def __init__(self, reader: Any) -> None:
        self.reader = reader
        self.pid = UNKNOWN_PID
        self.weight = 1
        self.stack = Vector(np.uint64)

    def decode(self, scanned: ScannedText) -> events.Samples:
        """The samples take over the columns of `scanned`."""
        self.text, self.batch = scanned.text, scanned.batch
        self.batch.branches = 0
        lines: cython.pointer[Line] = cython.cast(cython.pointer[Line], scanned.storage.items)
        start: u32 = 0
        branch: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        for i in range(scanned.line_count):
            self.line_number += 1
            if self.is_bare_caller(lines + i):
                if self.keeps_frames:
                    self.stack.push(lines[i].value)
            elif self.decode_line(lines + i, start):
                self.take_entries(lines + i, branch)
                self.end_sample()
            start = lines[i].end + 1
            branch += lines[i].branches
        samples: events.Samples = self.batch.finish()
        return samples

    def add_dumped_sample(self, pid: u32, ip: u64, address: u64, flags: u8) -> None:
        if address:
            self.batch.add_access(ip, address)
        self.batch.end_sample(pid, self.line_number, ip, 1, flags)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def is_bare_caller(self, line: cython.pointer[Line]) -> cython.bint:
        """Most lines of a text with call stacks are just a return address."""
        is_bare: cython.bint = line.kind == Kind.FRAME and line.rest == line.end
        return is_bare and self.in_call_stack and not (self.inlined or self.is_dump)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_line(self, line: cython.pointer[Line], start: u32) -> cython.bint:
        """Whether it is a sample's last line, which has the entries if there are any."""
        if self.is_dump:
            if line.first < line.end and self.text[line.first] != ord("."):
                self.reader.read_head(self.between(start, line.end), False)
            return False
        if line.kind == Kind.FRAME:
            self.decode_frame(line)
            return False
        if self.in_call_stack and line.kind != Kind.ENTRIES:
            self.end_sample()
        if line.kind == Kind.SAMPLE:
            self.pid, self.ip = line.pid, line.value
        elif line.kind == Kind.REPEAT:
            self.weight = line.value
        elif line.kind == Kind.IRREGULAR:
            has_entries: cython.bint = line.rest < line.end
            if head := self.reader.read_head(self.between(start, line.rest), has_entries):
                self.pid, self.ip = head
                return self.ip != 0 or has_entries  # Otherwise a call stack follows.
        return line.kind in (Kind.SAMPLE, Kind.ENTRIES)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def decode_frame(self, line: cython.pointer[Line]) -> cython.int:
        if self.keeps_frames:
            self.push_frame(line)
        if not self.in_call_stack:
            self.ip, self.may_be_offset = line.value, line.value >> 63 == 0
        # Inlined frames repeat the address, and only the last of them names the file.
        if line.rest < line.end and self.may_be_offset and line.value == self.ip:
            rest = self.between(line.rest, line.end)
            address = self.reader.frames.run_time_address(self.pid, self.ip, rest)
            if address is not None:
                self.ip, self.may_be_offset = address, False
        self.in_call_stack = self.has_call_stacks = True
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def push_frame(self, line: cython.pointer[Line]) -> cython.int:
        """Add the caller of the frames so far. Inlined calls repeat the address of their frame."""
        address: u64 = line.value
        is_inlined: cython.bint = False
        if self.inlined and address == self.inlined:
            self.stack.length -= 1
        if line.rest < line.end:
            rest = self.between(line.rest, line.end)
            address, is_inlined = self.reader.frames.place(self.pid, address, rest)
        self.inlined = line.value if is_inlined else 0
        return self.stack.push(address)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def take_entries(self, line: cython.pointer[Line], first: cython.Py_ssize_t) -> cython.int:
        """They start at row `first`, which is further on if a line with entries was no sample."""
        if line.has_bad_entry:
            self.reader.note_unread_line()
        sources: cython.pointer[u64] = cython.cast(cython.pointer[u64], self.batch.source.items)
        targets: cython.pointer[u64] = cython.cast(cython.pointer[u64], self.batch.target.items)
        newest: cython.Py_ssize_t = self.batch.branches
        if first != newest:
            memmove(sources + newest, sources + first, line.branches * cython.sizeof(u64))
            memmove(targets + newest, targets + first, line.branches * cython.sizeof(u64))
        self.batch.branches += line.branches
        is_doubtful: cython.bint = self.in_call_stack and self.may_be_offset and line.branches > 0
        if is_doubtful and self.ip - targets[newest] + _LONGEST_RANGE > 2 * _LONGEST_RANGE:
            self.ip = 0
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
    def between(self, start: u32, end: u32) -> bytes:
        text: bytes = cython.cast(cython.p_const_char, self.text)[start:end]
        return text
