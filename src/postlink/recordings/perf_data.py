"""perf.data, in file or pipe mode.

perf writes each processor's records in turn, so a sample may come before the mapping that it
needs. A first pass therefore gathers the changes to address spaces, which are few, and a second
streams the samples.
"""

import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, BinaryIO

from postlink.core import limits
from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError, UnsupportedError, warn
from postlink.core.names import decode
from postlink.recordings import perf_layout as perf
from postlink.recordings._perf_records import SampleDecoder
from postlink.recordings.events import Change, Exec, Fork, Mapping, Samples
from postlink.recordings.losses import LostSamples
from postlink.recordings.measures import Measure, measure_of_attrs
from postlink.recordings.perf_layout import Attr, AttrFlag, HeaderFeature, Record, SampleField
from postlink.recordings.perf_stream import RawRecord, RecordStream

_CHANGES = frozenset({Record.MMAP, Record.MMAP2, Record.COMM, Record.FORK})
_FIRST_PASS = _CHANGES | {Record.ATTR, Record.BUILD_ID, Record.LOST, Record.LOST_SAMPLES}
_SHORTEST_ATTR = 64
_MOST_REMEMBERED = 4096
_MANY_CHANGES = 100_000
#: The fields of `sample_id_all` from the time on. They end each record that is not a sample.
_FROM_TIME_ON = int(
    SampleField.TIME
    | SampleField.ID
    | SampleField.STREAM_ID
    | SampleField.CPU
    | SampleField.IDENTIFIER
)


class PerfData:
    is_text = False
    has_call_stacks = False
    has_several_events = False
    lack: str | None = None

    def __init__(self, file: BinaryIO, name: str) -> None:
        """`file` must be able to seek."""
        self.file, self.name = file, name
        self.file_size = file.seek(0, os.SEEK_END)
        self.attrs: list[Attr] = []
        self.attr_of_id: dict[int, int] = {}
        self.build_ids: dict[str, bytes] = {}
        #: Whether all records have a time. If not, their order in the file stands in for it.
        self.is_timed = True
        self.is_in_time_order = False
        #: Whether the header says where the records end, and the file is that long.
        self.is_complete = False
        self.is_pipe = self._read(8, 8, "header").uint64() == perf.PIPE_HEADER.size
        self.extent = range(perf.PIPE_HEADER.size, self.file_size)
        if not self.is_pipe:
            self._read_header()

    @property
    def measure(self) -> Measure:
        return measure_of_attrs(self.attrs)

    def iter_batches(self, with_frames: bool = False) -> Iterator[tuple[list[Change], Samples]]:
        changes = self._read_changes()
        if with_frames and any(attr.sample_type & SampleField.STACK_USER for attr in self.attrs):
            warn(
                f"{self.name}: the stacks of --call-graph dwarf are not unwound, so callers are "
                "missing; give the text of: "
                "perf script --no-inline --show-mmap-events --show-task-events"
            )
        decoder = SampleDecoder(self.attrs, self.attr_of_id, self.is_timed, with_frames)
        for _ in RecordStream(self.file, self.name, self.extent, decoder=decoder):
            yield changes, decoder.take_batch()
            changes = []
        self.has_several_events = decoder.events_with_samples() > 1
        self.has_call_stacks = decoder.has_call_stacks

    def _read(self, offset: int, size: int, what: str) -> Cursor:
        if offset + size > self.file_size:
            cause = f"truncated or corrupt: {size} bytes are needed for the {what}"
            raise CorruptError(
                f"{cause}, but the file has {self.file_size}", self.name, None, offset
            )
        self.file.seek(offset)
        return Cursor(self.file.read(size), self.name, origin=offset)

    def _read_header(self) -> None:
        header = self._read(0, perf.FILE_HEADER.size, "header")
        _, _, entry_size, *sections, feature_bits = _unpack(header, perf.FILE_HEADER)
        attrs_offset, attrs_size, start, size = sections[:4]
        features = int.from_bytes(feature_bits, "little")
        if features >> HeaderFeature.DIRECTORY_FORMAT & 1:
            cause = "perf record --threads spreads a recording over files; record without it"
            raise UnsupportedError(cause, self.name)
        if entry_size < _SHORTEST_ATTR + perf.FILE_SECTION.size or attrs_size % entry_size:
            cause = f"{attrs_size} bytes of event descriptions cannot be {entry_size} bytes each"
            raise CorruptError(cause, self.name, None, 16)
        self._read_attrs(self._read(attrs_offset, attrs_size, "event descriptions"), entry_size)

        self._read(start, 0, "records")
        # perf fills in the size as it exits.
        self.is_complete = 0 < size <= self.file_size - start
        self.extent = range(start, start + size if self.is_complete else self.file_size)
        if self.is_complete and features >> HeaderFeature.BUILD_ID & 1:
            earlier_features = (features & (1 << HeaderFeature.BUILD_ID) - 1).bit_count()
            self._read_build_ids(start + size + earlier_features * perf.FILE_SECTION.size)

    def _read_attrs(self, entries: Cursor, entry_size: int) -> None:
        id_bytes = 0
        while not entries.at_end():
            attr = entries.take(entry_size - perf.FILE_SECTION.size)
            offset, size = _unpack(entries, perf.FILE_SECTION)
            id_bytes += size
            if id_bytes > self.file_size:
                raise entries.corrupt(f"{id_bytes} bytes of event ids cannot fit the file")
            self._add_attr(attr, self._read(offset, size, "event ids"))

    def _add_attr(self, attr: bytes, ids: Cursor) -> None:
        while ids.remaining() >= 8:
            self.attr_of_id[ids.uint64()] = len(self.attrs)
        added = Attr(*perf.ATTR.unpack_from(attr.ljust(perf.ATTR.size, b"\0")))
        self.attrs.append(added)
        has_time = added.sample_type & SampleField.TIME and added.flags & AttrFlag.SAMPLE_ID_ALL
        self.is_timed &= bool(has_time)
        # No kernel gives a software event a branch stack, so this file is from postlink record.
        has_branches = bool(added.sample_type & SampleField.BRANCH_STACK)
        self.is_in_time_order = added.type == perf.TYPE_SOFTWARE and has_branches

    def _read_build_ids(self, entry_offset: int) -> None:
        try:
            entry = self._read(entry_offset, perf.FILE_SECTION.size, "features")
            offset, size = _unpack(entry, perf.FILE_SECTION)
            table = self._read(offset, size, "build ids")
        except CorruptError:
            warn(f"{self.name}: cut off before its build ids, so binaries are matched by name")
            return
        while not table.at_end():
            _, misc, size = _unpack(table, perf.RECORD_HEADER)
            if size < perf.RECORD_HEADER.size + perf.BUILD_ID_BODY.size:
                raise table.corrupt(f"a build id's entry has a size of only {size}")
            body = table.take(size - perf.RECORD_HEADER.size)
            self._add_build_id(misc, Cursor(body, self.name, origin=table.origin + table.last))

    def _add_build_id(self, misc: int, body: Cursor) -> None:
        _, build_id, length = _unpack(body, perf.BUILD_ID_BODY)
        path = decode(body.string())
        if misc & perf.MISC_MODE_MASK == perf.MISC_KERNEL and "vmlinu" in path:
            path = perf.KERNEL_PATH  # perf found the kernel's file, and lists it by that name.
        if any(build_id):
            self.build_ids[path] = build_id[:length] if misc & perf.MISC_BUILD_ID_SIZE else build_id

    def _read_changes(self) -> list[Change]:
        stream = RecordStream(self.file, self.name, self.extent, _FIRST_PASS)
        changes: list[Change] = []
        in_force: dict[int, list[Mapping]] = {}
        losses, repeats, many = LostSamples(), 0, min(_MANY_CHANGES, limits.MAPPINGS.value + 1)
        for seen, record in enumerate(filter(None, stream), 1):
            body = record.cursor
            if record.type == Record.ATTR:
                body.skip(4)
                size = max(body.uint32(), _SHORTEST_ATTR)
                body.seek(0)
                self._add_attr(body.take(size), body)
            elif record.type == Record.BUILD_ID:
                self._add_build_id(record.misc, body)
            elif record.type == Record.LOST:
                body.skip(8)
                losses.records += body.uint64()
            elif record.type == Record.LOST_SAMPLES:
                if not record.misc & perf.MISC_LOST_SAMPLES_BPF:
                    losses.samples += body.uint64()
            elif change := self._change(record):
                # postlink record repeats mappings all along, which must not fill the memory. Those
                # that were compressed do count against the limit, as a tiny file can hold millions.
                may_repeat = self.is_in_time_order and not stream.is_compressed
                if may_repeat and _is_repeat(change, in_force):
                    repeats += 1
                    continue
                changes.append(change)
            if seen - repeats == many:
                self._check_change_count()
        self._check_end(stream)
        losses.report(self.name, int(stream.counts[Record.SAMPLE]))
        self.lack = self._find_lack(stream, losses)
        if stream.saw_trace:
            warn(
                f"{self.name}: its hardware trace is not read; "
                "turn that into samples with perf inject --itrace=i100usle --strip"
            )
        return sorted(map(self._with_build_id, changes), key=lambda change: change.time)

    def _find_lack(self, stream: RecordStream, losses: LostSamples) -> str | None:
        if not stream.counts[Record.SAMPLE]:
            if stream.saw_trace:
                return "it holds a hardware trace, and no samples; run perf inject on it"
            if losses.count:
                return "the kernel lost every sample; record with a lower rate or a larger -m"
            if not (self.is_complete or self.is_pipe):
                return "it is cut off before its first sample; let the recorder finish"
            if self.attrs and not any(attr.period for attr in self.attrs):
                return "its events were counted, and not sampled; use perf record"
        elif not any(
            a.sample_type & (SampleField.IP | SampleField.BRANCH_STACK) for a in self.attrs
        ):
            return "its samples hold no addresses; use perf record"
        elif not stream.counts[[Record.MMAP, Record.MMAP2]].any():
            return "it does not say where any file was loaded; record without --synth=no"
        elif all(attr.flags & AttrFlag.EXCLUDE_USER for attr in self.attrs):
            return "only the kernel was sampled; for a program, record without :k or --all-kernel"
        return None

    def _check_change_count(self) -> None:
        """Counting takes another pass, but is far faster than decoding."""
        stream = RecordStream(self.file, self.name, self.extent)
        for _ in stream:
            count = int(stream.counts[list(_FIRST_PASS)].sum())
            limits.MAPPINGS.check(count, "its number of mappings, forks and the like", self.name)

    def _with_build_id(self, change: Change) -> Change:
        if not isinstance(change, Mapping) or change.build_id:
            return change
        is_kernel = change.path.startswith(perf.KERNEL_PATH)
        listed_as = perf.KERNEL_PATH if is_kernel else change.path
        return change._replace(build_id=self.build_ids.get(listed_as))

    def _check_end(self, stream: RecordStream) -> None:
        is_whole = stream.position == self.extent.stop
        if self.is_complete and not is_whole:
            cause = f"a record's size runs past the end of the records, at {self.extent.stop:#x}"
            raise CorruptError(cause, self.name, None, stream.position)
        was_finished = self.is_complete or self.is_pipe
        if not (is_whole and was_finished) or stream.ends_inside_compressed_record:
            warn(
                f"{self.name}: the recording is cut off; "
                f"what is whole was read, up to offset {stream.position:#x}"
            )
        self.extent = range(self.extent.start, stream.position)

    def _time(self, record: RawRecord) -> int:
        if not (self.is_timed and self.attrs):
            return record.place
        attr = self.attrs[0]
        if len(self.attrs) > 1 and attr.sample_type & SampleField.IDENTIFIER:
            attr = self.attrs[self.attr_of_id.get(_word_from_end(record.cursor, 1), 0)]
        return _word_from_end(record.cursor, (attr.sample_type & _FROM_TIME_ON).bit_count())

    def _change(self, record: RawRecord) -> Change | None:
        body, misc, time = record.cursor, record.misc, self._time(record)
        if record.type == Record.COMM:
            return Exec(time, body.uint32()) if misc & perf.MISC_COMM_EXEC else None
        if record.type == Record.FORK:
            pid, parent_pid, tid, _, _ = _unpack(body, perf.TASK_BODY)
            return None if misc & perf.MISC_FORK_EXEC else Fork(time, pid, tid, parent_pid)

        build_id, is_code = None, not misc & perf.MISC_MMAP_DATA
        if record.type == Record.MMAP:
            pid, _, start, size, offset = _unpack(body, perf.MMAP_BODY)
        else:
            pid, _, start, size, offset, identity, protection, _ = _unpack(body, perf.MMAP2_BODY)
            if protection:  # Zero before Linux 3.16, and for the kernel itself.
                is_code = bool(protection & perf.PROT_EXEC)
            if misc & perf.MISC_MMAP_BUILD_ID:
                length, padded = perf.MMAP2_BUILD_ID.unpack(identity)
                build_id = padded[:length]
        return Mapping(time, pid, start, size, offset, is_code, decode(body.string()), build_id)


def _is_repeat(change: Change, in_force: dict[int, list[Mapping]]) -> bool:
    """Given changes in time order, whether one alters nothing.

    `in_force` is kept up: for each pid, the mappings that nothing has overlapped, in address order.
    """
    if not isinstance(change, Mapping):
        in_force.pop(change.pid, None)
        return False
    new, known = change._replace(time=0), in_force.setdefault(change.pid, [])
    first = bisect_right(known, new.start, key=lambda old: old.start + old.size)
    if known[first : first + 1] == [new]:
        return True
    last = bisect_left(known, new.start + new.size, first, key=lambda old: old.start)
    known[first:last] = [new]
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    return False


def _unpack(cursor: Cursor, layout: struct.Struct) -> tuple[Any, ...]:
    return layout.unpack(cursor.take(layout.size))


def _word_from_end(body: Cursor, words: int) -> int:
    body.skip(max(body.size - 8 * words, 0))
    word: int = body.uint64()
    body.seek(0)
    return word
