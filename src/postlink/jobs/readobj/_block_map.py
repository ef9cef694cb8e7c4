"""Prints a block map, whose millions of items are filled into `templates`."""

from typing import Any

import cython
from cython.cimports.postlink.core.native import U8s, U16s, U32s, U64s, u32, u64
from cython.cimports.postlink.core.output_buffer import OutputBuffer
from cython.cimports.postlink.jobs.readobj._printer import Printer

from postlink.core.arrays import Addresses
from postlink.jobs.readobj import templates
from postlink.jobs.readobj.ratios import format_frequency, format_probability
from postlink.tables.block_map_layout import BlockMap, Feature

ENTRY_COUNT = cython.declare(u32, Feature.ENTRY_COUNT)
FREQUENCY = cython.declare(u32, Feature.FREQUENCY)
PROBABILITY = cython.declare(u32, Feature.PROBABILITY)
CALL_OFFSETS = cython.declare(u32, Feature.CALL_OFFSETS)
HASH = cython.declare(u32, Feature.HASH)
POST_LINK = cython.declare(u32, Feature.POST_LINK)


@cython.final
@cython.cclass
class Field:
    """One array of a `BlockMap`, whose values are used up in order."""

    narrow: U32s
    wide: U64s
    is_wide: cython.bint
    position: cython.Py_ssize_t

    def __init__(self, values: Addresses) -> None:
        self.is_wide = values.itemsize == 8
        if self.is_wide:
            self.wide = values
        else:
            self.narrow = values.astype("uint32", copy=False)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(0xBAD, check=True)
    def take(self) -> u64:
        self.position += 1
        return self.wide[self.position - 1] if self.is_wide else self.narrow[self.position - 1]

    @cython.cfunc
    def peek(self) -> u64:
        return self.wide[self.position] if self.is_wide else self.narrow[self.position]


@cython.final
@cython.cclass
class BlockMapPrinter:
    """Prints the records of a `BlockMap` in order. `shown_bases` are the range bases to print."""

    printer: Printer
    names: list[bytes]
    ratios: cython.bint
    block_templates: list[Any]
    profile_templates: list[Any]
    features: U16s
    metadata: U8s
    shown_bases: U64s
    record: cython.Py_ssize_t
    range_count: Field
    entry_count: Field
    base: Field
    block_count: Field
    id: Field
    address: Field
    size: Field
    call_count: Field
    hash: Field
    frequency: Field
    post_link_count: Field
    edge_count: Field
    call_offset: Field
    successor: Field
    probability: Field
    post_link_edge_count: Field

    def __init__(
        self,
        printer: Printer,
        fields: BlockMap,
        shown_bases: Addresses,
        names: list[bytes],
        ratios: bool,
    ) -> None:
        self.printer, self.shown_bases, self.names, self.ratios = (
            printer,
            shown_bases,
            names,
            ratios,
        )
        self.block_templates, self.profile_templates = [None] * (32 << 2), [None] * (256 << 1)
        self.features, self.metadata = fields.features, fields.metadata
        self.range_count, self.entry_count = Field(fields.range_count), Field(fields.entry_count)
        self.base, self.block_count = Field(fields.base), Field(fields.block_count)
        self.id, self.address, self.size = (
            Field(fields.id),
            Field(fields.address),
            Field(fields.size),
        )
        self.call_count, self.call_offset = Field(fields.call_count), Field(fields.call_offset)
        self.hash, self.frequency = Field(fields.hash), Field(fields.frequency)
        self.edge_count, self.successor = Field(fields.edge_count), Field(fields.successor)
        self.probability = Field(fields.probability)
        self.post_link_count = Field(fields.post_link_count)
        self.post_link_edge_count = Field(fields.post_link_edge_count)

    def print_next(self, count: cython.Py_ssize_t) -> None:
        for _ in range(count):
            features: u32 = self.features[self.record]
            self.printer.begin_object(b"Function")
            self.printer.hex(b"At", self.shown_bases[self.base.position])
            self.printer.verbatim(b"Name", self.names[self.record])
            self.printer.begin_list(b"BB Ranges")
            blocks: u64 = 0
            for _range in range(self.range_count.take()):
                blocks += self._print_range(features)
            self.printer.end()
            if features & (ENTRY_COUNT | FREQUENCY | PROBABILITY):
                self._print_profile(features, blocks)
            self.printer.end()
            self.record += 1

    @cython.cfunc
    @cython.exceptval(0xBAD, check=True)
    def _print_range(self, features: u32) -> u64:
        self.printer.begin_object(b"")
        self.printer.hex(b"Base Address", self.shown_bases[self.base.position])
        self.printer.begin_list(b"BB Entries")
        base: u64 = self.base.take()
        count: u64 = self.block_count.take()
        for _ in range(count):
            self._print_block(features, base)
        self.printer.end()
        self.printer.end()
        return count

    @cython.cfunc
    @cython.exceptval(-1)
    def _print_block(self, features: u32, base: u64) -> cython.int:
        out: OutputBuffer = self.printer.out
        metadata: u32 = self.metadata[self.id.position]
        calls: u64 = self.call_count.take() if features & CALL_OFFSETS else 0
        has_hash: cython.bint = features & HASH != 0
        shape: u32 = metadata << 2 | (calls > 0) << 1 | has_hash
        if self.block_templates[shape] is None:
            template = self.printer.template(templates.block, metadata, calls > 0, has_hash)
            self.block_templates[shape] = template
        text: list[bytes] = self.block_templates[shape]

        self.printer.begin_templated_item()
        out.put_bytes(text[0])
        out.put_decimal(self.id.take(), 0)
        out.put_bytes(text[1])
        self.printer.put_hex(self.address.take() - base)
        call: u64
        for call in range(calls):
            out.put_bytes(text[3 if call else 2])
            out.put_decimal(self.call_offset.take(), 0)
        part: cython.int = 4 if calls else 2
        if has_hash:
            out.put_bytes(text[part])
            self.printer.put_hex(self.hash.take())
            part += 1
        out.put_bytes(text[part])
        self.printer.put_hex(self.size.take())
        return out.put_bytes(text[part + 1])

    @cython.cfunc
    @cython.exceptval(-1)
    def _print_profile(self, features: u32, blocks: u64) -> cython.int:
        printer: Printer = self.printer
        printer.begin_object(b"PGO analyses")
        if features & ENTRY_COUNT:
            printer.number(b"FuncEntryCount", self.entry_count.take())
        if features & (FREQUENCY | PROBABILITY):
            printer.begin_list(b"PGO BB entries")
            entry: u64 = self.frequency.peek() if features & FREQUENCY and blocks else 0
            for _ in range(blocks):
                self._print_block_profile(features, entry)
            printer.end()
        return printer.end()

    @cython.cfunc
    @cython.exceptval(-1)
    def _print_block_profile(self, features: u32, entry: u64) -> cython.int:
        out: OutputBuffer = self.printer.out
        edges: u64 = self.edge_count.take() if features & PROBABILITY else 0
        shape: u32 = features << 1 | (edges > 0)
        if self.profile_templates[shape] is None:
            template = self.printer.template(templates.profile, features, edges > 0, self.ratios)
            self.profile_templates[shape] = template
        text: list[bytes] = self.profile_templates[shape]

        self.printer.begin_templated_item()
        post_link: cython.int = features & POST_LINK != 0
        part: cython.int = 0
        if features & FREQUENCY:
            out.put_bytes(text[0])
            if self.ratios:
                out.put_bytes(format_frequency(self.frequency.take(), entry))
            else:
                out.put_decimal(self.frequency.take(), 0)
            if post_link:
                out.put_bytes(text[1])
                out.put_decimal(self.post_link_count.take(), 0)
            part = 1 + post_link
        edge: u64
        for edge in range(edges):
            out.put_bytes(text[part + 2 + post_link if edge else part])
            out.put_decimal(self.successor.take(), 0)
            out.put_bytes(text[part + 1])
            if self.ratios:
                out.put_bytes(format_probability(self.probability.take()))
            else:
                self.printer.put_hex(self.probability.take())
            if post_link:
                out.put_bytes(text[part + 2])
                out.put_decimal(self.post_link_edge_count.take(), 0)
        return out.put_bytes(text[-1])
