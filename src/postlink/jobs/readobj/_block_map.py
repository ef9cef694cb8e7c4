"""Prints a block map, whose millions of items are filled into `templates`."""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.libc.string import memcpy
from cython.cimports.postlink.core.digits import NUMBER_ROOM, write_decimal, write_hex
from cython.cimports.postlink.core.native import U8s, U16s, U64s, u8, u32, u64
from cython.cimports.postlink.core.output_buffer import OutputBuffer
from cython.cimports.postlink.jobs.readobj._printer import STRIDE, Printer

from postlink.core.arrays import Array
from postlink.jobs.readobj import templates
from postlink.jobs.readobj.ratios import format_frequency, format_probability
from postlink.tables.block_map_layout import BlockMap, Feature

ENTRY_COUNT = cython.declare(u32, Feature.ENTRY_COUNT)
FREQUENCY = cython.declare(u32, Feature.FREQUENCY)
PROBABILITY = cython.declare(u32, Feature.PROBABILITY)
CALL_OFFSETS = cython.declare(u32, Feature.CALL_OFFSETS)
HASH = cython.declare(u32, Feature.HASH)
POST_LINK = cython.declare(u32, Feature.POST_LINK)

#: The text before a blank, or after the last. It may be read in whole strides.
Piece = cython.struct(text=cython.p_const_char, size=cython.Py_ssize_t)
Template = cython.struct(pieces=Piece[10], count=cython.int)


@cython.final
@cython.cclass
class BlockMapPrinter:
    """Prints decoded records without the GIL. `names` holds their names, ready to print."""

    printer: Printer
    out: OutputBuffer
    names: bytes
    ratios: cython.bint
    json: cython.bint
    #: By shape, each made when it is first needed. `texts` keeps their pieces alive.
    block_templates: Template[128]  # type: ignore[valid-type]
    profile_templates: Template[512]  # type: ignore[valid-type]
    texts: list[bytes]
    shown_bases: U64s
    range: cython.Py_ssize_t
    # The next value of each field. The decoder stored as many as the counts ask for.
    range_count: cython.pointer[u32]
    entry_count: cython.pointer[u64]
    base: cython.pointer[u64]
    block_count: cython.pointer[u32]
    id: cython.pointer[u32]
    address: cython.pointer[u64]
    size: cython.pointer[u32]
    metadata: cython.pointer[u8]
    call_count: cython.pointer[u32]
    hash: cython.pointer[u64]
    frequency: cython.pointer[u64]
    post_link_count: cython.pointer[u64]
    edge_count: cython.pointer[u32]
    call_offset: cython.pointer[u32]
    successor: cython.pointer[u32]
    probability: cython.pointer[u32]
    post_link_edge_count: cython.pointer[u64]

    def __init__(self, printer: Printer, names: bytes, ratios: bool) -> None:
        self.printer, self.out, self.json = printer, printer.out, printer.json
        self.names, self.ratios, self.texts = names, ratios, []

    def print(self, fields: BlockMap, shown_bases: U64s, name_offsets: U64s) -> None:
        """`shown_bases` has the base to print for each range."""
        self._point_at(fields)
        self.shown_bases, self.range = shown_bases, 0
        features: U16s = fields.features
        names: cython.p_const_char = self.names
        record: cython.Py_ssize_t
        with cython.nogil:
            for record in range(features.shape[0]):
                self._print_record(features[record], names + name_offsets[record])

    def _point_at(self, fields: BlockMap) -> None:
        self.range_count, self.entry_count = _narrow(fields.range_count), _wide(fields.entry_count)
        self.base, self.block_count = _wide(fields.base), _narrow(fields.block_count)
        self.id, self.address = _narrow(fields.id), _wide(fields.address)
        self.size, self.metadata = _narrow(fields.size), _start(fields.metadata, 1)
        self.call_count, self.call_offset = _narrow(fields.call_count), _narrow(fields.call_offset)
        self.hash, self.frequency = _wide(fields.hash), _wide(fields.frequency)
        self.edge_count, self.successor = _narrow(fields.edge_count), _narrow(fields.successor)
        self.probability = _narrow(fields.probability)
        self.post_link_count = _wide(fields.post_link_count)
        self.post_link_edge_count = _wide(fields.post_link_edge_count)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _print_record(self, features: u32, name: cython.p_const_char) -> cython.int:
        self.printer.begin_object(b"Function")
        self.printer.hex(b"At", self.shown_bases[self.range])
        self.printer.string(b"Name", name)
        self.printer.begin_list(b"BB Ranges")
        blocks: u64 = 0
        _: u32
        for _ in range(_take32(cython.address(self.range_count))):
            blocks += self._print_range(features)
        self.printer.end()
        if features & (ENTRY_COUNT | FREQUENCY | PROBABILITY):
            self._print_profile(features, blocks)
        return self.printer.end()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _print_range(self, features: u32) -> cython.Py_ssize_t:
        self.printer.begin_object(b"")
        self.printer.hex(b"Base Address", self.shown_bases[self.range])
        self.printer.begin_list(b"BB Entries")
        count: u32 = self.block_count[self.range]
        _: u32
        for _ in range(count):
            self._print_block(features, self.base[self.range])
        self.range += 1
        self.printer.end()
        self.printer.end()
        return count

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _print_block(self, features: u32, base: u64) -> cython.int:
        calls: u32 = _take32(cython.address(self.call_count)) if features & CALL_OFFSETS else 0
        has_hash: cython.bint = features & HASH != 0
        metadata: u32 = self.metadata[0]
        self.metadata += 1
        shape: u32 = metadata << 2 | (calls > 0) << 1 | has_hash
        template: cython.pointer[Template] = self.block_templates + shape
        if not template.count:
            with cython.gil:
                self._make(template, templates.block, (metadata, calls > 0, has_hash))
        piece: cython.pointer[Piece] = template.pieces

        self._begin_item()
        self._put_decimal(piece, _take32(cython.address(self.id)))
        self._put_hex(piece + 1, _take64(cython.address(self.address)) - base)
        call: u32
        for call in range(calls):
            self._put_decimal(piece + 2 + (call > 0), _take32(cython.address(self.call_offset)))
        piece += 4 if calls else 2
        if has_hash:
            self._put_hex(piece, _take64(cython.address(self.hash)))
            piece += 1
        self._put_hex(piece, _take32(cython.address(self.size)))
        return self._put(piece + 1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _print_profile(self, features: u32, blocks: u64) -> cython.int:
        self.printer.begin_object(b"PGO analyses")
        if features & ENTRY_COUNT:
            self.printer.number(b"FuncEntryCount", _take64(cython.address(self.entry_count)))
        if features & (FREQUENCY | PROBABILITY):
            self.printer.begin_list(b"PGO BB entries")
            entry: u64 = self.frequency[0] if features & FREQUENCY and blocks else 0
            _: u64
            for _ in range(blocks):
                self._print_block_profile(features, entry)
            self.printer.end()
        return self.printer.end()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _print_block_profile(self, features: u32, entry: u64) -> cython.int:
        edges: u32 = _take32(cython.address(self.edge_count)) if features & PROBABILITY else 0
        template: cython.pointer[Template] = self.profile_templates + (features << 1 | (edges > 0))
        if not template.count:
            with cython.gil:
                self._make(template, templates.profile, (features, edges > 0, self.ratios))
        piece: cython.pointer[Piece] = template.pieces

        self._begin_item()
        post_link: cython.int = features & POST_LINK != 0
        if features & FREQUENCY:
            frequency: u64 = _take64(cython.address(self.frequency))
            if self.ratios:
                with cython.gil:
                    self._put_text(piece, format_frequency(frequency, entry))
            else:
                self._put_decimal(piece, frequency)
            if post_link:
                self._put_decimal(piece + 1, _take64(cython.address(self.post_link_count)))
            piece += 1 + post_link
        edge: u32
        for edge in range(edges):
            before: cython.pointer[Piece] = piece + (2 + post_link if edge else 0)
            self._put_decimal(before, _take32(cython.address(self.successor)))
            probability: u32 = _take32(cython.address(self.probability))
            if self.ratios:
                with cython.gil:
                    self._put_text(piece + 1, format_probability(probability))
            else:
                self._put_hex(piece + 1, probability)
            if post_link:
                self._put_decimal(piece + 2, _take64(cython.address(self.post_link_edge_count)))
        return self._put(template.pieces + template.count - 1)

    @cython.cfunc
    def _make(
        self, template: cython.pointer[Template], describe: Callable[..., None], shape: object
    ) -> cython.int:
        text: bytes
        for text in self.printer.template(describe, *shape):  # type: ignore[misc]
            padded: bytes = text + bytes(STRIDE)
            self.texts.append(padded)
            template.pieces[template.count].text = padded
            template.pieces[template.count].size = len(text)
            template.count += 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _begin_item(self) -> cython.int:
        if self.json and not self.printer.is_empty:
            self.out.room(1)[0] = ord(",")
        self.printer.is_empty = False
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _put(self, piece: cython.pointer[Piece]) -> cython.int:
        """Copies in whole strides, and leaves room for them and for a number."""
        size: cython.Py_ssize_t = piece.size
        text: cython.p_const_char = piece.text
        if size + STRIDE + NUMBER_ROOM > self.out.capacity - self.out.length:
            self.out.make_room(size + STRIDE + NUMBER_ROOM)
        place: cython.p_uchar = self.out.start + self.out.length
        self.out.length += size
        done: cython.Py_ssize_t = 0
        while done < size:
            memcpy(place + done, text + done, STRIDE)
            done += STRIDE
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _put_decimal(self, before: cython.pointer[Piece], value: u64) -> cython.int:
        self._put(before)
        start: cython.p_uchar = self.out.start
        self.out.length = write_decimal(start + self.out.length, value) - start
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _put_hex(self, before: cython.pointer[Piece], value: u64) -> cython.int:
        if self.json:
            return self._put_decimal(before, value)
        self._put(before)
        start: cython.p_uchar = self.out.start
        self.out.length = write_hex(start + self.out.length, value, True) - start
        return 0

    @cython.cfunc
    def _put_text(self, before: cython.pointer[Piece], text: bytes) -> cython.int:
        self._put(before)
        return self.out.put_bytes(text)


@cython.cfunc
def _start(values: Array, width: cython.int) -> cython.pointer[u8]:
    assert values.itemsize == width
    view: U8s = values.view(np.uint8)
    return cython.cast(cython.pointer[u8], cython.address(view[0])) if len(view) else cython.NULL


@cython.cfunc
def _narrow(values: Array) -> cython.pointer[u32]:
    return cython.cast(cython.pointer[u32], _start(values, 4))


@cython.cfunc
def _wide(values: Array) -> cython.pointer[u64]:
    return cython.cast(cython.pointer[u64], _start(values, 8))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _take32(field: cython.pointer[cython.pointer[u32]]) -> u32:
    field[0] += 1
    return field[0][-1]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _take64(field: cython.pointer[cython.pointer[u64]]) -> u64:
    field[0] += 1
    return field[0][-1]
