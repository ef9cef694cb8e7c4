"""The records of perf.data as one stream, read a piece at a time and inflated where need be."""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from postlink.core import limits
from postlink.core.compression import decompressor
from postlink.core.cursor import Cursor
from postlink.core.errors import CorruptError
from postlink.recordings._perf_records import SampleDecoder, next_record
from postlink.recordings.perf_layout import RECORD_HEADER, Record

#: Bytes read at a time. It must be more than the largest record.
PIECE = 1 << 20
_HEADER = RECORD_HEADER.size
_COMPRESSED = frozenset({Record.COMPRESSED, Record.COMPRESSED2})
#: These start with the size, of this many bytes, of a payload that their own size leaves out.
_PAYLOAD_SIZE_WIDTH: dict[int, int] = {Record.AUXTRACE: 8, Record.TRACING_DATA: 4}


class RawRecord(NamedTuple):
    #: Grows from each record to the next, samples included.
    place: int
    type: int
    misc: int
    #: Over the body, with offsets that suit an error message.
    cursor: Cursor


class RecordStream:
    """One pass over the records between two file offsets.

    Iteration gives those of the `wanted` types, and None after each piece. Meanwhile the samples
    go to `decoder`.
    """

    def __init__(
        self,
        file: BinaryIO,
        name: str,
        extent: range,
        wanted: frozenset[int] = frozenset(),
        decoder: SampleDecoder | None = None,
    ) -> None:
        self.file, self.name, self.decoder = file, name, decoder
        self.wanted = wanted
        #: After the pass, the file offset at which whole records ended.
        self.position = extent.start
        self.end = extent.stop
        self._inflater: Any = None
        self._inflated_bytes = 0
        self._unfinished = b""
        #: Whether there was a hardware trace, such as Intel PT or Arm SPE.
        self.saw_trace = False
        #: How many records of each known type have gone by.
        self.counts = np.zeros(max(Record) + 1, np.uint64)

    @property
    def is_compressed(self) -> bool:
        """Whether any of the records so far was."""
        return self._inflater is not None or self._inflated_bytes > 0

    @property
    def ends_inside_compressed_record(self) -> bool:
        return bool(self._unfinished)

    def __iter__(self) -> Iterator[RawRecord | None]:
        buffer = memoryview(bytearray(min(PIECE, self.end - self.position)))
        while self.position < self.end:
            self.file.seek(self.position)
            size = self.file.readinto(buffer[: self.end - self.position])  # type: ignore[attr-defined]
            start = self.position
            yield from self._iter_piece(Cursor(buffer[:size], self.name, origin=start))
            yield None
            if self.position == start:
                return

    def _iter_piece(self, cursor: Cursor) -> Iterator[RawRecord | None]:
        stops = self.wanted | _COMPRESSED | frozenset(_PAYLOAD_SIZE_WIDTH)
        while record := self._next(cursor, stops, cursor.origin + self._inflated_bytes):
            if record.type in self.wanted:
                yield record
            elif record.type in _COMPRESSED:
                yield from self._iter_inflated(record)
            elif width := _PAYLOAD_SIZE_WIDTH.get(record.type):
                self.saw_trace |= record.type == Record.AUXTRACE
                payload = record.cursor.unsigned(width)
                if payload > cursor.remaining():
                    after = cursor.origin + cursor.position + payload
                    self.position = after if after <= self.end else record.cursor.origin - _HEADER
                    return
                cursor.skip(payload)
        self.position = cursor.origin + cursor.position

    def _next(self, cursor: Cursor, stops: frozenset[int], place: int) -> RawRecord | None:
        found = next_record(cursor, stops, self.decoder, place, self.counts)
        if found is None:
            return None
        start, kind, misc, body = found
        origin = cursor.origin + start + _HEADER
        return RawRecord(
            place + start, kind, misc, Cursor(body, self.name, cursor.section, origin=origin)
        )

    def _iter_inflated(self, outer: RawRecord) -> Iterator[RawRecord | None]:
        """All compressed records form one stream, which is cut without regard to its records."""
        for inflated in self._inflate(outer):
            ratio = self._inflated_bytes // self.end
            limits.RECORDING_INFLATION.check(ratio, f"a compression ratio of {ratio:,}", self.name)
            data = self._unfinished + inflated
            cursor = Cursor(data, self.name, "inflated records", origin=self._inflated_bytes)
            place = outer.cursor.origin + self._inflated_bytes
            while record := self._next(cursor, self.wanted, place):
                yield record
            self._inflated_bytes += cursor.position
            self._unfinished = data[cursor.position :]
            yield None

    def _inflate(self, outer: RawRecord) -> Iterator[bytes]:
        body = outer.cursor
        data = body.take(body.uint64() if outer.type == Record.COMPRESSED2 else body.size)
        new_inflater, zstd_error = decompressor("zstd")
        while data or not (self._inflater is None or self._inflater.needs_input):
            self._inflater = self._inflater or new_inflater()
            try:
                inflated, data = self._inflater.decompress(data, PIECE), b""
            except zstd_error as error:
                raise CorruptError(
                    f"bad zstd data: {error}", self.name, None, body.origin
                ) from error
            if self._inflater.eof:
                data, self._inflater = self._inflater.unused_data, None
            yield inflated
