"""Prints a block map in batches of records: threads decode and format them, and one writes."""

import contextlib
import itertools
from typing import BinaryIO, NamedTuple

import numpy as np

from postlink.core.arrays import group_starts
from postlink.core.output_buffer import OutputBuffer
from postlink.core.threads import ordered_map, usable_cores
from postlink.jobs.readobj._block_map import BlockMapPrinter
from postlink.jobs.readobj._printer import Printer
from postlink.jobs.readobj.naming import SymbolTexts
from postlink.tables._block_map import BlockMapDecoder
from postlink.tables.block_map import Outline
from postlink.tables.block_map_layout import Detail

_ITEMS_A_BATCH = 8192  # Blocks and ranges. Each makes from 100 to about 1,200 bytes of text.
_MOST_TEXT_A_BATCH = 16 << 20


class _TooMuchText(Exception):
    """A batch has a huge function or huge names, and must be written as it is formatted."""


def _refuse_text(text: memoryview) -> None:
    raise _TooMuchText


class _Worker(NamedTuple):
    decoder: BlockMapDecoder
    records: BlockMapPrinter
    out: OutputBuffer


class RecordPrinter:
    def __init__(
        self,
        printer: Printer,
        stream: BinaryIO,
        outline: Outline,
        names: SymbolTexts,
        ratios: bool,
    ) -> None:
        self.printer, self.stream, self.outline, self.ratios = printer, stream, outline, ratios
        file, fields = outline.file, outline.fields
        self.first_range = group_starts(fields.range_count)
        self.first_item = group_starts(fields.block_count)[self.first_range] + self.first_range
        self.bases = file.section_offsets(fields.base)[1] if file.is_relocatable else fields.base
        self.names = names.first_at(file.code_addresses(fields.base[self.first_range[:-1]]))
        self.name_offsets = self.names.offsets.astype(np.uint64)
        self.direct = self._new_worker(printer)
        self.idle: list[_Worker] = []

    def print_section(self, section: int) -> None:
        """Print the records of the section at this position in the outline."""
        batches = self._batches(*self.outline.first_record[section : section + 2].tolist())
        # Python formats the ratios, so threads would only wait for each other.
        if len(batches) < 2 or self.ratios or usable_cores() == 1:
            for batch in batches:
                self._print(self.direct, section, batch)
            return
        self._print(self.direct, section, batches.pop(0))  # The others follow a comma.
        in_list = self.printer.fork(self.printer.out)  # Unlike the printer, it stays at this depth.
        formatted = ordered_map(lambda batch: self._format(in_list, section, batch), batches)
        with contextlib.closing(formatted):
            for batch, worker in zip(batches, formatted, strict=True):
                if worker is None:
                    self._print(self.direct, section, batch)
                else:
                    self.printer.out.flush()
                    self.stream.write(worker.out.take())
                    self.idle.append(worker)

    def _batches(self, first: int, end: int) -> list[slice]:
        marks = range(self.first_item[first], self.first_item[end], _ITEMS_A_BATCH)
        bounds = sorted({*np.searchsorted(self.first_item, marks).tolist(), end})
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def _format(self, in_list: Printer, section: int, batch: slice) -> _Worker | None:
        """A worker that holds the batch's text, or None if there is too much."""
        try:
            worker = self.idle.pop()  # Its buffer is in the cache, and costs no page faults.
        except IndexError:
            printer = in_list.fork(OutputBuffer(_refuse_text, _MOST_TEXT_A_BATCH))
            printer.is_empty = False
            worker = self._new_worker(printer)
        try:
            self._print(worker, section, batch)
        except _TooMuchText:
            return None
        return worker

    def _new_worker(self, printer: Printer) -> _Worker:
        records = BlockMapPrinter(printer, self.names.data, self.ratios)
        return _Worker(BlockMapDecoder(0, Detail.ALL), records, printer.out)

    def _print(self, worker: _Worker, section: int, batch: slice) -> None:
        self.outline.decode(worker.decoder, section, batch)
        bases = self.bases[self.first_range[batch.start] :]
        worker.records.print(worker.decoder.finish(), bases, self.name_offsets[batch])
