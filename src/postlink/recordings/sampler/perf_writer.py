"""Writes samples as a perf.data file."""

import random
import struct
import time
from collections.abc import Iterable
from typing import BinaryIO

from postlink.arch.x86_64.emulator._emulator import Stretch
from postlink.core.compression import zstd
from postlink.recordings import perf_layout as perf
from postlink.recordings.perf_layout import AttrFlag, HeaderFeature, Record
from postlink.recordings.sampler._stacks import FIELDS, pack_samples
from postlink.recordings.sampler.processes import MapsEntry, Process

_FLAGS = (
    AttrFlag.EXCLUDE_KERNEL
    | AttrFlag.EXCLUDE_HYPERVISOR
    | AttrFlag.MMAP
    | AttrFlag.MMAP2
    | AttrFlag.COMM
    | AttrFlag.COMM_EXEC
    | AttrFlag.SAMPLE_ID_ALL
)
#: The end of every record but a sample: pid, tid and time.
_SAMPLE_ID = struct.Struct("<IIQ")
_FILE_IDENTITY = struct.Struct("<IIQ8x")
_ATTR_ENTRY_SIZE = perf.ATTR.size + perf.FILE_SECTION.size
_RECORDS_START = perf.FILE_HEADER.size + _ATTR_ENTRY_SIZE
_MAP_SHARED, _MAP_PRIVATE = 1, 2
#: perf holds records in memory, to sort them, until it is told that a round is over.
_SAMPLES_A_ROUND = 1000
#: The feature's version, codec, level and ratio, and the room that a record needs when inflated.
_COMPRESSION = struct.Struct("<5I")
_ZSTD, _ZSTD_LEVEL = 1, 9
#: The bytes that are compressed into one record.
_PIECE = 1 << 15

Callers = list[tuple[int, int]] | None


class PerfWriter:
    def __init__(
        self, stream: BinaryIO, period: int, has_call_stacks: bool, compresses: bool
    ) -> None:
        """`period` is the nanoseconds that a sample stands for, on average."""
        self.samples = 0
        self._stream = stream
        self._period = period
        self._compressor = zstd.ZstdCompressor(_ZSTD_LEVEL) if compresses else None
        self._pending = bytearray()
        self._fields = FIELDS | perf.SampleField.CALLCHAIN * has_call_stacks
        self._build_ids: dict[tuple[bytes, bytes], None] = {}
        self._latest_starts: dict[tuple[bytes, int], int] = {}
        self._latest_pid = 0
        self._chance = random.Random()
        self._write_header(0, [])

    def write_names(self, process: Process, tid: int) -> None:
        """Write what readers must know of a thread before its first sample."""
        name, process.names[tid] = process.names[tid], None
        if name is not None:
            pid, is_new = process.pid, len(process.names) == 1
            tasks = {pid: perf.MISC_COMM_EXEC} if is_new else {}
            tasks.setdefault(tid, 0)
            for task, misc in tasks.items():
                body = perf.COMM_BODY.pack(pid, task) + _padded(name)
                self._write_event(Record.COMM, misc, body, pid)

    def write_mappings(self, pid: int, mappings: Iterable[MapsEntry]) -> None:
        for mapping in mappings:
            misc, identity = perf.MISC_USER, _FILE_IDENTITY.pack(*mapping.identity)
            if build_id := mapping.build_id[: perf.BUILD_ID_SIZE]:
                misc |= perf.MISC_MMAP_BUILD_ID
                identity = perf.MMAP2_BUILD_ID.pack(len(build_id), build_id)
                self._build_ids[mapping.path, build_id] = None
            protection = sum(1 << n for n in range(3) if mapping.permissions[n] != ord("-"))
            sharing = _MAP_SHARED if mapping.permissions.endswith(b"s") else _MAP_PRIVATE
            place = mapping.start, mapping.end - mapping.start, mapping.file_offset
            body = perf.MMAP2_BODY.pack(pid, pid, *place, identity, protection, sharing)
            path = mapping.path
            if not mapping.is_code:
                misc, path = misc | perf.MISC_MMAP_DATA, path + perf.DATA_SUFFIX.encode()
            self._write_event(Record.MMAP2, misc, body + _padded(path), pid)
            self._latest_starts[path, mapping.file_offset] = mapping.start
            self._latest_pid = 0

    def write_samples(
        self, process: Process, tid: int, burst: Iterable[tuple[Stretch, Callers]], spacing: float
    ) -> None:
        """Write a stack for every `spacing` branches. Readers know a burst by its one time."""
        if process.pid != self._latest_pid:
            self._repeat_mappings(process)
        rounds, now = self.samples // _SAMPLES_A_ROUND, time.monotonic_ns()
        for stretch, callers in burst:
            phase = self._chance.random()
            records = pack_samples(
                stretch, callers, phase, spacing, process, tid, now, self._period
            )
            self._write(b"".join(records))
            self.samples += len(records)
        if self.samples // _SAMPLES_A_ROUND > rounds:
            self._end_round()

    def finish(self) -> None:
        self._end_round()  # perf takes a file with no records for one that was cut off.
        end = self._stream.tell()
        features = {
            HeaderFeature.BUILD_ID: b"".join(_build_id_entry(*pair) for pair in self._build_ids),
            HeaderFeature.ARCH: struct.pack("<I", 8) + _padded(b"x86_64"),
        }
        if self._compressor:
            features[HeaderFeature.COMPRESSED] = _COMPRESSION.pack(
                0, _ZSTD, _ZSTD_LEVEL, 0, 4 * _PIECE
            )
        offset = end + len(features) * perf.FILE_SECTION.size
        for content in features.values():
            self._stream.write(perf.FILE_SECTION.pack(offset, len(content)))
            offset += len(content)
        self._stream.writelines(features.values())
        self._stream.seek(0)
        self._write_header(end - _RECORDS_START, features)

    def _write(self, records: bytes) -> None:
        if self._compressor:
            self._pending += records
            self._compress(_PIECE)
        else:
            self._stream.write(records)

    def _compress(self, least: int) -> None:
        """As `perf record -z` does: one zstd stream, flushed into a record now and then."""
        while self._compressor and len(self._pending) >= least:
            piece = self._compressor.compress(self._pending[:_PIECE], self._compressor.FLUSH_BLOCK)
            self._stream.write(_record(Record.COMPRESSED, 0, piece))
            del self._pending[:_PIECE]

    def _end_round(self) -> None:
        self._compress(1)
        self._stream.write(_record(Record.FINISHED_ROUND, 0, b""))

    def _repeat_mappings(self, process: Process) -> None:
        """llvm-profgen keeps one load address for a file, the latest, whatever the process."""
        moved = [
            mapping
            for mapping in process.mappings.values()
            if mapping.is_code
            and mapping.is_file
            and self._latest_starts.get((mapping.path, mapping.file_offset)) != mapping.start
        ]
        self.write_mappings(process.pid, moved)
        self._latest_pid = process.pid

    def _write_header(self, records_size: int, features: Iterable[HeaderFeature]) -> None:
        attr = perf.Attr(
            perf.TYPE_SOFTWARE,
            config=perf.SOFTWARE_CPU_CLOCK,
            period=self._period,
            sample_type=self._fields,
            flags=_FLAGS,
            branch_sample_type=perf.BranchSampling.USER | perf.BranchSampling.ANY,
        )
        sizes = perf.FILE_HEADER.size, _ATTR_ENTRY_SIZE
        sections = *sizes, _RECORDS_START, records_size, 0, 0
        bits = sum(1 << feature for feature in features).to_bytes(32, "little")
        self._stream.write(perf.FILE_HEADER.pack(perf.MAGIC, *sizes, *sections, bits))
        self._stream.write(perf.ATTR.pack(*attr) + perf.FILE_SECTION.pack(0, 0))

    def _write_event(self, kind: Record, misc: int, body: bytes, pid: int) -> None:
        ending = _SAMPLE_ID.pack(pid, pid, time.monotonic_ns())
        self._write(_record(kind, misc, body + ending))


def _record(kind: int, misc: int, body: bytes) -> bytes:
    return perf.RECORD_HEADER.pack(kind, misc, perf.RECORD_HEADER.size + len(body)) + body


def _padded(text: bytes) -> bytes:
    return text + bytes(8 - len(text) % 8)


def _build_id_entry(path: bytes, build_id: bytes) -> bytes:
    body = perf.BUILD_ID_BODY.pack(-1, build_id, len(build_id)) + _padded(path)
    return _record(0, perf.MISC_USER | perf.MISC_BUILD_ID_SIZE, body)
