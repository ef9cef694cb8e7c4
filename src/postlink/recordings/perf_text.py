"""The text of `perf script` and of `perf report -D`. perf prints both in time order."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from typing import BinaryIO, Self

from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError, FileError, warn
from postlink.core.names import decode
from postlink.core.threads import ordered_map
from postlink.recordings import perf_layout as perf
from postlink.recordings._perf_lines import LineDecoder
from postlink.recordings._perf_scan import ScannedText
from postlink.recordings.events import IN_KERNEL, UNKNOWN_PID, Change, Exec, Fork, Mapping, Samples
from postlink.recordings.losses import LostSamples
from postlink.recordings.measures import Measure, measure_of_text
from postlink.recordings.perf_build_ids import BuildIdPrefixes
from postlink.recordings.perf_frames import FramePlacer
from postlink.recordings.target import Target

#: Bytes read at a time, which is also the most that a line can have.
PIECE = 1 << 20
#: The event is named in the first samples, if at all.
_SEARCHED_FOR_EVENT = 1 << 18
#: The best way to make the text.
SCRIPT_COMMAND = (
    "perf script -G --show-mmap-events --show-task-events --show-lost-events -F pid,ip,brstack"
)
#: The same with call stacks, whose frames need the names of their files.
STACKS_SCRIPT_COMMAND = SCRIPT_COMMAND.replace(" -G", "").replace("ip,", "ip,dso,")


def _pattern(text: str) -> re.Pattern[bytes]:
    pid, number = r"-?\d{1,10}", r"(?:0x)?[0-9a-f]{1,16}"
    return re.compile(text.replace("PID", pid).replace("HEX", number).encode())


# Each of these follows `PERF_RECORD_`.
_MAPPING = _pattern(
    r"MMAP2? (PID)/PID: \[(HEX)\((HEX)\) @ (HEX)(?: <((?:[0-9a-f]{2})*)>| [^]]*)?\]: (\S+) (.*)"
)
_FORK = _pattern(r"FORK\((PID):(PID)\):\((PID):PID\)")
_EXEC = _pattern(r"COMM exec: .*:(PID)/PID$")
_DUMPED_SAMPLE = _pattern(
    r"SAMPLE\(IP, (HEX)\): (PID)/PID: (HEX) period: \d+ addr: (HEX)",
)
_LOST = _pattern(r"LOST(_SAMPLES)?\b.*\blost(?: samples)?[ :]+(\d{1,20})")
_DUMP_OFFSETS = _pattern(r"\[HEX\]: (?:event: \d+$|PERF_RECORD_)")

# The columns of a sample. Any may be missing: command, pid, [cpu], time:, period, event:, ip.
_TIMED_PID = _pattern(r"(?:^| )(PID)(?:/PID)? +(?:\[\d+\] +)?\d+\.\d+:(?= |$)")
_PID_BEFORE_EVENT = _pattern(r"(?:^| )(PID)(?:/PID)? +(?:\[\d+\] +)?(?:\d+ +)?\S+:(?= |$)")
_LAST_LABEL = _pattern(r".*?(?:(?<![^ ])\S+:(?: +|$)(?:\d+ +(?=\S+:(?: |$)))?)+")
_IP = _pattern(r"([0-9a-f]{1,16})(?: |$)")
# An ip is padded to 16 columns, which tells `pid ip` from an ip and a symbol such as `face`.
_UNLABELLED = _pattern(
    r"(?:^| )(?:(PID)(?:/PID)?(?: +\[\d+\])? (?: +|(?=\w{16})))?([0-9a-f]{4,16})(?: |$)"
)
_HEX_WORD = _pattern(r" +[0-9a-f]{1,16}(?!\S)")
_ONLY_PID = _pattern(r"(?:^| )(PID)(/PID)?$")
_ENTRY = _pattern(r"/(?:[0-9a-f]+:)?0x")
#: The end of a branch entry, whatever stands for its addresses.
_ENTRY_FLAGS = _pattern(r"/[PM-]N?/[X-]/[A-]/\d")
#: No column that is read starts later, and symbols can be very long.
_MOST_HEAD_BYTES = 256


class _Piece:
    """Whole lines, up to `end`. Pieces are used again, since fresh memory is slow to touch."""

    def __init__(self, size: int) -> None:
        self.text, self.end, self.scanned = bytearray(size), size, ScannedText()

    def scan(self) -> Self:
        self.scanned.scan(Cursor(memoryview(self.text)[: self.end]))
        return self


class PerfText:
    is_text = True
    has_several_events = False
    measure: Measure = "unknown"

    def __init__(self, file: BinaryIO, name: str, start: bytes, target: Target | None) -> None:
        """`start` is what has been read from `file` already."""
        self.file, self.name = file, name
        #: What has been read, and is in no piece yet.
        self._rest = start.removeprefix(codecs.BOM_UTF8)
        self._spare: list[_Piece] = []
        self.decoder = LineDecoder(self)
        self.changes: list[Change] = []
        self.known_pids: set[int] = set()
        self.frames = FramePlacer()
        self.build_ids = BuildIdPrefixes(target)
        self.losses = LostSamples()
        self.sample_count = 0
        self.has_heads_without_ip = False
        self.has_symbolic_branches = False
        self.unread_lines = 0
        self.first_unread_line = 0

    @property
    def has_call_stacks(self) -> bool:
        return bool(self.decoder.has_call_stacks)

    @property
    def lack(self) -> str | None:
        if self.build_ids.other:
            return (
                f"its addresses are in other builds, the first being {self.build_ids.other.hex()}"
            )
        if self.sample_count:
            return None
        what = "the samples' addresses" if self.has_heads_without_ip else "any sample"
        return f"the text does not show {what}; print it with: {SCRIPT_COMMAND}"

    def iter_batches(self, with_frames: bool = False) -> Iterator[tuple[list[Change], Samples]]:
        self.decoder.keeps_frames = with_frames
        with contextlib.closing(ordered_map(_Piece.scan, self._iter_pieces())) as pieces:
            for piece in pieces:
                yield self._decode(piece)
                self._spare.append(piece)
        self._spare.clear()
        if len(self._rest) == PIECE:
            line = f"line {self.decoder.line_number + 1}"
            raise CorruptError(f"no line of perf's has {PIECE:,} bytes", self.name, line)
        # The second line feed ends a call stack.
        last = _Piece(0)
        last.text += self._whole_entries(self._rest) + b"\n\n"
        last.end = len(last.text)
        yield self._decode(last.scan())
        self._report_unread_lines()
        self.losses.report(self.name, self.sample_count)

    def _iter_pieces(self) -> Iterator[_Piece]:
        while (kept := len(self._rest)) < PIECE:
            piece = self._spare.pop() if self._spare else _Piece(PIECE)
            piece.text[:kept] = self._rest
            size = self.file.readinto(memoryview(piece.text)[kept:])  # type: ignore[attr-defined]
            if not size:
                return
            piece.end = piece.text.rfind(b"\n", 0, kept + size) + 1
            self._rest = bytes(piece.text[piece.end : kept + size])
            yield piece

    def _decode(self, piece: _Piece) -> tuple[list[Change], Samples]:
        text, end, scanned = piece.text, piece.end, piece.scanned
        self.changes = []
        may_change = scanned.may_have_build_ids or self.build_ids.in_use
        if may_change and (plain := self.build_ids.rewrite(text, end)):
            scanned.scan(Cursor(plain))
        samples = self.decoder.decode(scanned)
        if len(samples.ip) and not self.sample_count:
            self.measure = measure_of_text(bytes(text[: min(end, _SEARCHED_FOR_EVENT)]))
        self.sample_count += len(samples.ip)
        return self.changes, samples

    def _whole_entries(self, last_line: bytes) -> bytes:
        if last_line.endswith(b"\n"):  # A short text is all here.
            return last_line
        whole, _, last_word = last_line.rpartition(b" ")
        if b"0x" in last_word and last_word.count(b"/") < 2 and _ENTRY.search(last_line):
            warn(f"{self.name}: the recording is cut off in its last line; what is whole was read")
            return whole if _ENTRY.search(whole) else b""
        return last_line

    def _report_unread_lines(self) -> None:
        if self.has_symbolic_branches:
            warn(
                f"{self.name}: its branch stacks show symbols in place of addresses, and are not "
                f"used; print with: {SCRIPT_COMMAND}"
            )
        if self.unread_lines and not (self.sample_count or self.known_pids):
            cause = "not a recording: neither perf.data, nor the text of perf script"
            raise FileError(cause, self.name)
        if self.unread_lines:
            warn(
                f"{self.name}: {self.unread_lines:,} lines were not understood, the first being "
                f"line {self.first_unread_line}; print with: {SCRIPT_COMMAND}"
            )

    def note_unread_line(self) -> None:
        self.unread_lines += 1
        self.first_unread_line = self.first_unread_line or self.decoder.line_number

    def read_head(self, head: bytes, has_branches: bool) -> tuple[int, int] | None:
        """Read a line up to its branch entries. For a sample, give its pid, and its ip or 0."""
        padded, head = head[:_MOST_HEAD_BYTES], head.strip()
        if not self.decoder.is_dump and _DUMP_OFFSETS.search(head):
            self.decoder.is_dump = True
        if record := head.partition(b"PERF_RECORD_")[2]:
            self._read_record(record)
        elif not self.decoder.is_dump:
            self.has_symbolic_branches |= not has_branches and bool(_ENTRY_FLAGS.search(head))
            if columns := self._read_columns(head[:_MOST_HEAD_BYTES], has_branches):
                self.has_heads_without_ip |= not columns[1]
                # A data address or a weight is padded like the ip, and comes before it.
                words = [word for word in _HEX_WORD.findall(padded) if len(word) > 16]
                return (columns[0], int(words[-1], 16)) if words else columns
            self.note_unread_line()
        return None

    def _read_columns(self, head: bytes, has_branches: bool) -> tuple[int, int] | None:
        if labels := _LAST_LABEL.match(head):
            task = _TIMED_PID.search(labels[0]) or _PID_BEFORE_EVENT.search(labels[0])
            ip = _IP.match(head, labels.end())
            if ip or has_branches or labels.end() == len(head):
                return _pid(task[1]) if task else UNKNOWN_PID, int(ip[1], 16) if ip else 0
            return None
        task = _ONLY_PID.search(head)
        if task and (task[2] or _pid(task[1]) in self.known_pids):
            return _pid(task[1]), 0
        if columns := _UNLABELLED.search(head):
            return _pid(columns[1]) if columns[1] else UNKNOWN_PID, int(columns[2], 16)
        return (UNKNOWN_PID, 0) if has_branches else None

    def _read_record(self, record: bytes) -> None:
        time = self.decoder.line_number
        if match := _DUMPED_SAMPLE.match(record):
            misc, ip, address = (int(match[group], 16) for group in (1, 3, 4))
            in_kernel = misc & perf.MISC_MODE_MASK == perf.MISC_KERNEL
            self.decoder.add_dumped_sample(_pid(match[2]), ip, address, IN_KERNEL * in_kernel)
        elif match := _MAPPING.match(record):
            pid = _pid(match[1])
            start, size, offset = (int(match[group], 16) for group in (2, 3, 4))
            build_id = bytes.fromhex(match[5].decode()) if match[5] else None
            is_code, path = b"x" in match[6], decode(match[7])
            mapping = Mapping(time, pid, start, size, offset, is_code, path, build_id)
            self.changes.append(mapping)
            self.frames.add_mapping(mapping)
            self.known_pids.add(pid)
        elif match := _FORK.match(record):
            fork = Fork(time, _pid(match[1]), _pid(match[2]), _pid(match[3]))
            self.changes.append(fork)
            self.frames.add_fork(fork)
            self.known_pids.add(_pid(match[1]))
        elif match := _EXEC.match(record):
            self.changes.append(Exec(time, _pid(match[1])))
        elif match := _LOST.match(record):
            if match[1]:
                self.losses.samples += int(match[2])
            else:
                self.losses.records += int(match[2])
        elif record.startswith((b"MMAP", b"SAMPLE")):
            self.note_unread_line()


def _pid(text: bytes) -> int:
    return int(text) & 0xFFFFFFFF
