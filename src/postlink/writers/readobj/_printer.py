"""Prints nested values in llvm-readobj's two styles, and a block map through that."""

from collections.abc import Callable

import cython
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.postlink.core.native import U8s, U16s, U32s, U64s, u32, u64
from cython.cimports.postlink.core.output_buffer import OutputBuffer

from postlink.core.arrays import Addresses
from postlink.tables.block_map_layout import BlockMap, Feature, Metadata

ENTRY_COUNT = cython.declare(u32, Feature.ENTRY_COUNT)
FREQUENCY = cython.declare(u32, Feature.FREQUENCY)
PROBABILITY = cython.declare(u32, Feature.PROBABILITY)
CALL_OFFSETS = cython.declare(u32, Feature.CALL_OFFSETS)
HASH = cython.declare(u32, Feature.HASH)
POST_LINK = cython.declare(u32, Feature.POST_LINK)
HAS_RETURN = cython.declare(u32, Metadata.HAS_RETURN)
HAS_TAIL_CALL = cython.declare(u32, Metadata.HAS_TAIL_CALL)
IS_LANDING_PAD = cython.declare(u32, Metadata.IS_LANDING_PAD)
CAN_FALL_THROUGH = cython.declare(u32, Metadata.CAN_FALL_THROUGH)
HAS_INDIRECT_BRANCH = cython.declare(u32, Metadata.HAS_INDIRECT_BRANCH)


@cython.final
@cython.cclass
class Printer:
    """Keys are bytes, and empty for an item of a list. Strings come already quoted for JSON."""

    out: OutputBuffer
    json: cython.bint
    indent_json: cython.bint
    depth: cython.int
    is_empty: cython.bint
    # One bit for each open scope, the innermost lowest. The nesting is fixed, and far below 64.
    lists: u64
    wrapped: u64

    def __init__(self, out: OutputBuffer, json: bool, indent_json: bool) -> None:
        self.out, self.json, self.indent_json = out, json, indent_json

    def begin_document(self) -> None:
        if self.json:
            self._open(True, False)

    def end_document(self) -> None:
        if self.json:
            self.end()

    def begin_file(self, summary: dict[bytes, bytes]) -> None:
        if self.json:
            self.begin_object(b"")
            self.begin_object(b"FileSummary")
        else:
            self.out.put(b"\n", 1)
        for key, value in summary.items():
            self.verbatim(key, value)
        if self.json:
            self.end()

    def end_file(self) -> None:
        if self.json:
            self.end()

    @cython.ccall
    def begin_object(self, key: bytes) -> cython.int:
        return self._begin(key, False)

    @cython.ccall
    def begin_list(self, key: bytes) -> cython.int:
        return self._begin(key, True)

    @cython.ccall
    def end(self) -> cython.int:
        is_list: cython.bint = self.lists & 1
        is_wrapped: cython.bint = self.wrapped & 1
        self.lists >>= 1
        self.wrapped >>= 1
        self.depth -= 1
        if not self.json:
            self._start_line(b"", b"]\n" if is_list else b"}\n")
            return 0
        if not self.is_empty:
            self._break_json_line()
        self.is_empty = False
        self.out.put_bytes(b"]" if is_list else b"}")
        return self.end() if is_wrapped else 0

    @cython.ccall
    def verbatim(self, key: bytes, value: bytes) -> cython.int:
        self._key(key)
        self.out.put_bytes(value)
        return self._end_value()

    @cython.ccall
    def plain_text(self, key: bytes, text: bytes) -> cython.int:
        """A string that needs no escapes."""
        return self.verbatim(key, b'"' + text + b'"' if self.json else text)

    @cython.ccall
    def number(self, key: bytes, value: u64) -> cython.int:
        self._key(key)
        self.out.put_decimal(value, 0)
        return self._end_value()

    @cython.ccall
    def hex(self, key: bytes, value: u64) -> cython.int:
        if self.json:
            return self.number(key, value)
        self._key(key)
        self.out.put_hex(value, True, 0)
        return self._end_value()

    @cython.ccall
    def flag(self, key: bytes, value: cython.bint) -> cython.int:
        if self.json:
            return self.verbatim(key, b"true" if value else b"false")
        return self._start_line(key, b": Yes\n" if value else b": No\n")

    def named_number(self, key: bytes, name: bytes, value: int) -> None:
        if self.json:
            self.begin_object(key)
            self.verbatim(b"Name", name)
            self.number(b"Value", value)
            self.end()
        else:
            self.verbatim(key, b"%s (%d)" % (name, value))

    def strings(self, key: bytes, values: list[bytes]) -> None:
        self.begin_row(key)
        for value in values:
            self.begin_row_item()
            self.out.put_bytes(value)
        self.end_row()

    def hex_numbers(self, key: bytes, values: list[int]) -> None:
        self.strings(key, [(b"%d" if self.json else b"0x%X") % value for value in values])

    @cython.cfunc
    def begin_row(self, key: bytes) -> cython.int:
        """A list of plain values, which the LLVM style keeps on one line."""
        if self.json:
            return self._begin(key, True)
        self.is_empty = True
        return self._start_line(key, b": [")

    @cython.cfunc
    def begin_row_item(self) -> cython.int:
        if self.json:
            return self._key(b"")
        if not self.is_empty:
            self.out.put(b", ", 2)
        self.is_empty = False
        return 0

    @cython.cfunc
    def end_row(self) -> cython.int:
        return self.end() if self.json else self.out.put(b"]\n", 2)

    @cython.cfunc
    def _begin(self, key: bytes, is_list: cython.bint) -> cython.int:
        # In JSON, a list's item that has a key is wrapped in an object.
        is_wrapped: cython.bint = self.json and len(key) > 0 and self.lists & 1
        if is_wrapped:
            self._begin(b"", False)
        if self.json:
            self._key(key)
        elif len(key):
            self._start_line(key, b" [\n" if is_list else b" {\n")
        else:
            self._start_line(key, b"{\n")
        return self._open(is_list, is_wrapped)

    @cython.cfunc
    def _open(self, is_list: cython.bint, is_wrapped: cython.bint) -> cython.int:
        if self.json:
            self.out.put_bytes(b"[" if is_list else b"{")
        self.lists = self.lists << 1 | is_list
        self.wrapped = self.wrapped << 1 | is_wrapped
        self.depth += 1
        self.is_empty = True
        return 0

    @cython.cfunc
    def _key(self, key: bytes) -> cython.int:
        if not self.json:
            return self._start_line(key, b": ")
        if not self.is_empty:
            self.out.put(b",", 1)
        self.is_empty = False
        self._break_json_line()
        if len(key):
            self.out.put(b'"', 1)
            self.out.put_bytes(key)
            self.out.put(b'": ', 2 + self.indent_json)
        return 0

    @cython.cfunc
    @cython.inline
    def _start_line(self, key: bytes, after: bytes) -> cython.int:
        indent: cython.Py_ssize_t = 2 * self.depth
        line: cython.p_uchar = self.out.room(indent + len(key) + len(after))
        memset(line, ord(" "), indent)
        memcpy(line + indent, cython.cast(cython.p_char, key), len(key))
        memcpy(line + indent + len(key), cython.cast(cython.p_char, after), len(after))
        return 0

    @cython.cfunc
    @cython.inline
    def _end_value(self) -> cython.int:
        if not self.json:
            self.out.room(1)[0] = ord("\n")
        return 0

    @cython.cfunc
    def _break_json_line(self) -> cython.int:
        if self.indent_json:
            self.out.put(b"\n", 1)
            self.out.put_spaces(2 * self.depth)
        return 0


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


@cython.final
@cython.cclass
class BlockMapPrinter:
    """Prints the records of a `BlockMap` in order. `shown_bases` are the range bases to print."""

    printer: Printer
    names: list[bytes]
    ratios: tuple[Callable[[int, int], bytes], Callable[[int], bytes]] | None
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
        ratios: tuple[Callable[[int, int], bytes], Callable[[int], bytes]] | None,
    ) -> None:
        self.printer, self.shown_bases, self.names, self.ratios = (
            printer,
            shown_bases,
            names,
            ratios,
        )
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
    def _print_block(self, features: u32, base: u64) -> cython.int:
        printer: Printer = self.printer
        metadata: u32 = self.metadata[self.id.position]
        printer.begin_object(b"")
        printer.number(b"ID", self.id.take())
        printer.hex(b"Offset", self.address.take() - base)
        calls: u64 = self.call_count.take() if features & CALL_OFFSETS else 0
        if calls:
            printer.begin_row(b"Callsite End Offsets")
            for _ in range(calls):
                printer.begin_row_item()
                printer.out.put_decimal(self.call_offset.take(), 0)
            printer.end_row()
        if features & HASH:
            printer.hex(b"Hash", self.hash.take())
        printer.hex(b"Size", self.size.take())
        printer.flag(b"HasReturn", metadata & HAS_RETURN)
        printer.flag(b"HasTailCall", metadata & HAS_TAIL_CALL)
        printer.flag(b"IsEHPad", metadata & IS_LANDING_PAD)
        printer.flag(b"CanFallThrough", metadata & CAN_FALL_THROUGH)
        printer.flag(b"HasIndirectBranch", metadata & HAS_INDIRECT_BRANCH)
        return printer.end()

    @cython.cfunc
    def _print_profile(self, features: u32, blocks: u64) -> cython.int:
        printer: Printer = self.printer
        printer.begin_object(b"PGO analyses")
        if features & ENTRY_COUNT:
            printer.number(b"FuncEntryCount", self.entry_count.take())
        if features & (FREQUENCY | PROBABILITY):
            printer.begin_list(b"PGO BB entries")
            entry_row: cython.Py_ssize_t = self.frequency.position
            for _ in range(blocks):
                printer.begin_object(b"")
                if features & FREQUENCY:
                    self._print_frequency(features, self.frequency.wide[entry_row])
                if features & PROBABILITY:
                    self._print_edges(features)
                printer.end()
            printer.end()
        return printer.end()

    @cython.cfunc
    def _print_frequency(self, features: u32, entry: u64) -> cython.int:
        if self.ratios is None:
            self.printer.number(b"Frequency", self.frequency.take())
        else:
            self.printer.plain_text(b"Frequency", self.ratios[0](self.frequency.take(), entry))
        if features & POST_LINK:
            self.printer.number(b"PostLink Frequency", self.post_link_count.take())
        return 0

    @cython.cfunc
    def _print_edges(self, features: u32) -> cython.int:
        printer: Printer = self.printer
        printer.begin_list(b"Successors")
        for _ in range(self.edge_count.take()):
            printer.begin_object(b"")
            printer.number(b"ID", self.successor.take())
            if self.ratios is None:
                printer.hex(b"Probability", self.probability.take())
            else:
                printer.plain_text(b"Probability", self.ratios[1](self.probability.take()))
            if features & POST_LINK:
                printer.number(b"PostLink Probability", self.post_link_edge_count.take())
            printer.end()
        return printer.end()
