"""The decoder of one unit's debugging information entries (DIEs)."""

import cython
import numpy as np
from cython.cimports.postlink.core.cursor import Cursor
from cython.cimports.postlink.core.native import I32sOut, i32, u8, u64
from cython.cimports.postlink.core.vector import Vector
from cython.cimports.postlink.dwarf._abbreviations import Abbreviation, Abbreviations
from cython.cimports.postlink.dwarf._range_tables import RangeTables
from cython.cimports.postlink.dwarf._strings import Strings
from cython.cimports.postlink.dwarf.quick import quick_uint8, quick_uleb

from postlink.core import limits
from postlink.core.arrays import Addresses
from postlink.dwarf import layout
from postlink.dwarf.layout import (
    Attribute,
    DataAttribute,
    Declaration,
    DwOp,
    Meaning,
    ScopeRows,
    Storage,
    Tag,
    TreeRows,
)

DW_TAG_subprogram = cython.declare(u64, Tag.SUBPROGRAM)
DW_TAG_inlined_subroutine = cython.declare(u64, Tag.INLINED_SUBROUTINE)
DW_TAG_variable = cython.declare(u64, Tag.VARIABLE)

DW_AT_location = cython.declare(u8, DataAttribute.LOCATION)
DW_AT_loclists_base = cython.declare(u64, layout.DW_AT_LOCLISTS_BASE)
LOCLISTS_BASE_SLOT = cython.declare(u8, DataAttribute.LOCLISTS_BASE)
DW_AT_name = cython.declare(u8, Attribute.NAME)
DW_AT_linkage_name = cython.declare(u8, Attribute.LINKAGE_NAME)
DW_AT_decl_line = cython.declare(u8, Attribute.DECL_LINE)
DW_AT_abstract_origin = cython.declare(u8, Attribute.ABSTRACT_ORIGIN)
DW_AT_specification = cython.declare(u8, Attribute.SPECIFICATION)
DW_AT_low_pc = cython.declare(u8, Attribute.LOW_PC)
DW_AT_high_pc = cython.declare(u8, Attribute.HIGH_PC)
DW_AT_ranges = cython.declare(u8, Attribute.RANGES)
DW_AT_call_file = cython.declare(u8, Attribute.CALL_FILE)
DW_AT_call_line = cython.declare(u8, Attribute.CALL_LINE)
DW_AT_call_column = cython.declare(u8, Attribute.CALL_COLUMN)
DW_AT_GNU_discriminator = cython.declare(u8, Attribute.GNU_DISCRIMINATOR)
LAST_STANDARD_ATTRIBUTE = cython.declare(u64, Attribute.DWO_NAME)

# What a field of a file in a line table holds.
DW_LNCT_path = cython.declare(u64, 1)
DW_LNCT_directory_index = cython.declare(u64, 2)

CONSTANT = cython.declare(u8, Meaning.CONSTANT)
PLAIN_ADDRESS = cython.declare(u8, Meaning.ADDRESS)
ADDRESS_INDEX = cython.declare(u8, Meaning.ADDRESS_INDEX)
RANGE_LIST_INDEX = cython.declare(u8, Meaning.RANGE_LIST_INDEX)
ENTRY_IN_UNIT = cython.declare(u8, Meaning.ENTRY_IN_UNIT)
IN_BLOCK = cython.declare(u8, Meaning.BLOCK)
BLOCK_SIZE_SHIFT = cython.declare(u8, layout.BLOCK_SIZE_SHIFT)
_ADDRESS_OPERATIONS = (DwOp.ADDR, DwOp.ADDRX, DwOp.GNU_ADDR_INDEX)

ULEB = cython.declare(u8, Storage.ULEB)
SLEB = cython.declare(u8, Storage.SLEB)
OFFSET = cython.declare(u8, Storage.OFFSET)
ADDRESS = cython.declare(u8, Storage.ADDRESS)
STRING = cython.declare(u8, Storage.STRING)
SIXTEEN_BYTES = cython.declare(u8, Storage.SIXTEEN_BYTES)
INDIRECT = cython.declare(u8, Storage.INDIRECT)
BLOCK = cython.declare(u8, Storage.BLOCK)
DW_FORM_ref_addr = cython.declare(u64, layout.FORM_REF_ADDR)
DW_FORM_implicit_const = cython.declare(u64, layout.FORM_IMPLICIT_CONST)

# The sizes of the arrays that are indexed by form, and by attribute less one.
STANDARD_FORMS = cython.declare(u64, layout.STANDARD_FORMS)
LAST_SLOT = cython.declare(u8, 127)
FORM_STORAGE = cython.declare(u8[64])
FORM_MEANING = cython.declare(u8[64])
FORM_STORAGE[:], FORM_MEANING[:] = layout.FORM_STORAGE, layout.FORM_MEANING
DW_AT_lo_user = cython.declare(u64, 0x2000)
VENDOR_SLOTS = cython.declare(u8[512])
for _attribute, _slot in layout.VENDOR_ATTRIBUTES.items():
    VENDOR_SLOTS[_attribute - DW_AT_lo_user] = _slot


@cython.final
@cython.cclass
class EntryReader:
    """Reads the entries of one unit. It holds the attributes of the one that was read last."""

    info: Cursor
    abbreviations: Abbreviations
    version: cython.int
    offset_size: cython.int
    #: What the value that was read last stands for.
    meaning: u8

    has_children: cython.bint
    # An attribute belongs to the current entry if its stamp is `serial`, so none is ever cleared.
    serial: u64
    stamps: u64[128]
    values: u64[128]
    meanings: u8[128]

    #: None while the first entry is read, which says where the tables are.
    tables = cython.declare(RangeTables, visibility="public")

    def __init__(
        self, info: Cursor, abbreviations: Abbreviations, version: int, offset_size: int
    ) -> None:
        self.info = info
        self.abbreviations = abbreviations
        self.version = version
        self.offset_size = offset_size

    def read_at(self, position: u64) -> u64:
        """Read the entry at this offset in the unit, and return its tag."""
        self.info.seek(position)
        return self._read_entry()

    def attribute(self, number: u8) -> tuple[int, int] | None:
        """The meaning and value of one of the current entry's attributes."""
        number &= LAST_SLOT
        return (self.meanings[number], self.values[number]) if self._has(number) else None

    def attributes(self) -> dict[int, tuple[int, int]]:
        """The same for all of them."""
        found = {}
        number: u8
        for number in range(1, LAST_SLOT + 1):
            if self._has(number):
                found[number] = self.meanings[number], self.values[number]
        return found

    def read_declaration(
        self, position: u64, strings: Strings
    ) -> tuple[Declaration, tuple[int, int] | None]:
        """What an entry says of its function, and any link to one that may say what it lacks."""
        self.info.seek(position)
        self._read_entry()
        linkage_name = self._text(DW_AT_linkage_name, strings)
        short_name = self._text(DW_AT_name, strings)
        line = self.values[DW_AT_decl_line] & 0xFFFFFFFF if self._has(DW_AT_decl_line) else None
        link = None
        if linkage_name is None or line is None:
            link = self.attribute(DW_AT_specification) or self.attribute(DW_AT_abstract_origin)
        return Declaration(linkage_name, short_name, line), link

    def read_paths(
        self, cursor: Cursor, offset_size: cython.int, strings: Strings
    ) -> tuple[list[str], list[int]]:
        """A line table's directories or files, and the directory of each.

        DWARF 5 first lists the fields of an item, and then the items.
        """
        fields = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.uint8())]
        paths, directories = [], []
        content: u64
        form: u64
        for _ in range(cursor.fitting(cursor.uleb(), len(fields))):
            path = ""
            directory: u64 = 0
            for content, form in fields:
                value: u64 = self._read_value(cursor, form, offset_size)
                if content == DW_LNCT_path:
                    path = strings.text(self.meaning, value, cursor)
                elif content == DW_LNCT_directory_index:
                    directory = value
            paths.append(path)
            directories.append(directory)
        return paths, directories

    def low_address(self) -> int:
        return self._address_of(DW_AT_low_pc) if self._has(DW_AT_low_pc) else 0

    def ranges(self) -> tuple[Addresses, Addresses]:
        """The starts and ends of the current entry's code."""
        starts: Vector = Vector(np.uint64)
        ends: Vector = Vector(np.uint64)
        self._read_ranges(starts, ends)
        return starts.finish(), ends.finish()

    def read_scopes(self, first_entry: u64) -> ScopeRows:
        """Walk the whole unit for its functions and inlined calls."""
        parents: Vector = Vector(np.int32)
        entries: Vector = Vector(np.uint64)
        files: Vector = Vector(np.uint32)
        lines: Vector = Vector(np.uint32)
        columns: Vector = Vector(np.uint32)
        discriminators: Vector = Vector(np.uint32)
        owners: Vector = Vector(np.int32)
        starts: Vector = Vector(np.uint64)
        ends: Vector = Vector(np.uint64)
        # For each open entry, the scope that its children are in. Every level takes a byte.
        deepest: cython.Py_ssize_t = min(limits.DWARF_DEPTH.value, self.info.size)
        enclosing: I32sOut = np.empty(deepest + 1, np.int32)
        enclosing[0] = -1
        depth: cython.Py_ssize_t = 0
        self.info.seek(first_entry)
        while not self.info.at_end():
            if depth:
                depth = self._skip_scopeless(cython.address(enclosing[0]), depth, deepest)
            position: u64 = self.info.position
            if self.info.at_end():
                break
            tag: u64 = self._read_entry()
            scope: i32 = -1 if tag == DW_TAG_subprogram else enclosing[depth]
            if tag == DW_TAG_subprogram or (tag == DW_TAG_inlined_subroutine and scope >= 0):
                self._read_ranges(starts, ends)
                # A call without code of its own may still have a child that has some.
                if starts.length > owners.length or (scope >= 0 and self.has_children):
                    parents.push(scope)
                    scope = entries.length
                    entries.push(self._naming_entry(position))
                    files.push(self._constant(DW_AT_call_file))
                    lines.push(self._constant(DW_AT_call_line))
                    columns.push(self._constant(DW_AT_call_column))
                    discriminators.push(self._constant(DW_AT_GNU_discriminator))
                    while owners.length < starts.length:
                        owners.push(scope)
            if self.has_children:
                depth += 1
                if depth > deepest:
                    place = (self.info.file, self.info.section, self.info.origin + position)
                    limits.DWARF_DEPTH.check(depth, "the nesting of its entries", *place)
                enclosing[depth] = scope
            elif tag == 0:
                depth -= 1
            if depth <= 0:
                break
        vectors = (parents, entries, files, lines, columns, discriminators, owners, starts, ends)
        return ScopeRows(*[vector.finish() for vector in vectors])

    @cython.cfunc
    @cython.exceptval(check=False)
    def _skip_scopeless(
        self, enclosing: cython.pointer[i32], depth: cython.Py_ssize_t, deepest: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Step over entries that are no scopes and have a known size, as most do. Give the depth.

        It stops before any fault, and before the end of the unit's own children.
        """
        text: cython.p_const_uchar = self.info.start
        position: cython.Py_ssize_t = self.info.position
        size: cython.Py_ssize_t = self.info.size
        known: u64 = self.abbreviations.in_order
        table: cython.pointer[Abbreviation] = self.abbreviations.at(0)
        while position + 1 < size:
            code: u64 = text[position]
            after: cython.Py_ssize_t = position + 1
            if code == 0 and depth > 1:
                position, depth = after, depth - 1
                continue
            if code >= 0x80:
                if text[after] >= 0x80:
                    break
                code, after = code & 0x7F | text[after] << 7, after + 1
            if code - 1 >= known:
                break
            entry: cython.pointer[Abbreviation] = table + (code - 1)
            if not entry.is_scopeless & entry.has_fixed_size:
                break
            if after + entry.size > size or depth == deepest:
                break
            enclosing[depth + 1] = enclosing[depth]
            position, depth = after + entry.size, depth + entry.has_children
        self.info.position = position
        return depth

    def address_at(self, index: u64) -> int:
        return int(self.tables.address_at(index))

    def read_tree(self, first_entry: u64) -> TreeRows:
        """Walk the whole unit for where each entry is."""
        positions: Vector = Vector(np.uint64)
        tags: Vector = Vector(np.uint32)
        parents: Vector = Vector(np.int32)
        functions: Vector = Vector(np.int32)
        starts: Vector = Vector(np.uint64)
        statics: Vector = Vector(np.int32)
        unused_ends: Vector = Vector(np.uint64)
        ends: I32sOut = np.empty(self.info.size, np.int32)  # Every entry takes a byte.
        open_rows: list[int] = []
        self.info.seek(first_entry)
        while not self.info.at_end():
            position: u64 = self.info.position
            tag: u64 = self._read_entry()
            row: i32 = tags.length
            if tag:
                positions.push(position)
                tags.push(tag)
                parents.push(cython.cast(i32, open_rows[-1] if open_rows else -1))
                ends[row] = row + 1
            if tag == DW_TAG_subprogram:
                self._read_ranges(starts, unused_ends)
                while functions.length < starts.length:
                    functions.push(row)
            elif tag == DW_TAG_variable and self._is_static():
                statics.push(row)
            if self.has_children:
                open_rows.append(row)
            elif tag == 0 and open_rows:
                ends[open_rows.pop()] = row
            if not open_rows:
                break
        if open_rows:
            raise self.info.corrupt("a unit ends before its entries do")
        end = np.array(ends[: tags.length])
        vectors = (functions, starts, statics)
        found = [vector.finish() for vector in vectors]
        return TreeRows(positions.finish(), tags.finish(), parents.finish(), end, *found)

    @cython.cfunc
    def _is_static(self) -> cython.bint:
        if not self._has(DW_AT_location) or self.meanings[DW_AT_location] != IN_BLOCK:
            return False
        block: u64 = self.values[DW_AT_location]
        size: u64 = block >> BLOCK_SIZE_SHIFT
        start: u64 = block - (size << BLOCK_SIZE_SHIFT)
        return size > 0 and self.info.start[start] in _ADDRESS_OPERATIONS

    @cython.cfunc
    def _text(self, attribute: u8, strings: Strings) -> str | None:
        if not self._has(attribute):
            return None
        text: str = strings.text(self.meanings[attribute], self.values[attribute], self.info)
        return text

    @cython.cfunc
    @cython.exceptval(0xBAD, check=True)
    def _read_value(self, cursor: Cursor, form: u64, offset_size: cython.int) -> u64:
        """One value, or for a string its position. Sets `meaning`."""
        while form < STANDARD_FORMS and FORM_STORAGE[form] == INDIRECT:
            form = cursor.uleb()
        if form >= STANDARD_FORMS:
            return self._read_vendor_value(cursor, form, offset_size)
        self.meaning = FORM_MEANING[form]
        storage: u8 = FORM_STORAGE[form]
        if storage == 1:
            return quick_uint8(cursor)
        if storage <= 8:
            return cursor.unsigned(storage)
        if storage == ADDRESS or (form == DW_FORM_ref_addr and self.version == 2):
            return cursor.address()
        if storage == OFFSET:
            return cursor.unsigned(offset_size)
        if storage == ULEB:
            return cursor.uleb()
        if storage == SLEB:
            return cursor.sleb()
        if storage == STRING:
            cursor.skip_string()
            return cursor.last
        if storage == SIXTEEN_BYTES:
            return cursor.skip(16)
        if storage > BLOCK:
            storage -= BLOCK
            size: u64 = cursor.uleb() if storage == ULEB else cursor.unsigned(storage)
            cursor.skip(size)
            return size << BLOCK_SIZE_SHIFT | (cursor.position - size)
        raise cursor.unsupported(f"unknown DWARF form {form:#x}")

    @cython.cfunc
    def _read_vendor_value(self, cursor: Cursor, form: u64, offset_size: cython.int) -> u64:
        if form in layout.VENDOR_FORMS:
            return self._read_value(cursor, layout.VENDOR_FORMS[form], offset_size)
        if form == layout.FORM_GNU_REF_ALT:
            self.meaning = Meaning.ENTRY_IN_SUPPLEMENT
            return cursor.unsigned(offset_size)
        if form == layout.FORM_LLVM_ADDRX_OFFSET:
            self.meaning = PLAIN_ADDRESS
            index: u64 = cursor.uleb()
            addend: u64 = cursor.uint32()
            if self.tables is None:
                raise self.info.unsupported("a unit's first entry has an address with an offset")
            return self.tables.address_at(index) + addend
        raise cursor.unsupported(f"unknown DWARF form {form:#x}")

    @cython.cfunc
    @cython.exceptval(0xBAD, check=True)
    def _read_entry(self) -> u64:
        """The tag of the next entry, or 0 at the end of a list of children."""
        self.serial += 1
        self.has_children = False
        code: u64 = quick_uleb(self.info)
        if code == 0:
            return 0
        found: cython.pointer[Abbreviation] = self.abbreviations.find(code)
        if not found:
            raise self.info.corrupt(f"abbreviation {code} is not defined")
        specs: Cursor = self.abbreviations.cursor
        specs.position = found.position
        tag: u64 = quick_uleb(specs)
        self.has_children = quick_uint8(specs) != 0
        while True:
            attribute: u64 = quick_uleb(specs)
            form: u64 = quick_uleb(specs)
            value: u64
            if form == DW_FORM_implicit_const:
                value, self.meaning = specs.sleb(), CONSTANT
            elif form == 0 and attribute == 0:
                return tag
            else:
                value = self._read_value(self.info, form, self.offset_size)
            if attribute == DW_AT_loclists_base:
                attribute = LOCLISTS_BASE_SLOT
            elif attribute > LAST_STANDARD_ATTRIBUTE:
                attribute = _vendor_slot(attribute)
            self.stamps[attribute & LAST_SLOT] = self.serial
            self.values[attribute & LAST_SLOT] = value
            self.meanings[attribute & LAST_SLOT] = self.meaning

    @cython.cfunc
    @cython.exceptval(check=False)
    def _has(self, attribute: u8) -> cython.bint:
        return self.stamps[attribute] == self.serial

    @cython.cfunc
    @cython.exceptval(check=False)
    def _constant(self, attribute: u8) -> u64:
        return self.values[attribute] if self._has(attribute) else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _naming_entry(self, position: u64) -> u64:
        """The origin if the entry only points there, so that many calls share one look-up."""
        if self._has(DW_AT_name) or self._has(DW_AT_linkage_name) or self._has(DW_AT_decl_line):
            return position
        is_local = (
            self._has(DW_AT_abstract_origin)
            and self.meanings[DW_AT_abstract_origin] == ENTRY_IN_UNIT
        )
        return self.values[DW_AT_abstract_origin] if is_local else position

    @cython.cfunc
    def _address_of(self, attribute: u8) -> u64:
        value: u64 = self.values[attribute]
        is_index: cython.bint = self.meanings[attribute] == ADDRESS_INDEX
        return self.tables.address_at(value) if is_index else value

    @cython.cfunc
    def _read_ranges(self, starts: Vector, ends: Vector) -> cython.int:
        if self._has(DW_AT_low_pc) and self._has(DW_AT_high_pc):
            start: u64 = self._address_of(DW_AT_low_pc)
            end: u64 = self._address_of(DW_AT_high_pc)
            is_size: cython.bint = self.meanings[DW_AT_high_pc] == CONSTANT
            return self.tables.add(starts, ends, start, start + end if is_size else end)
        if not self._has(DW_AT_ranges):
            return 0
        is_index: cython.bint = self.meanings[DW_AT_ranges] == RANGE_LIST_INDEX
        size: u64 = self.tables.add_list(starts, ends, self.values[DW_AT_ranges], is_index)
        return self.abbreviations.budget.spend(size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _vendor_slot(attribute: u64) -> u8:
    """0 for one that is not read."""
    index: u64 = attribute - DW_AT_lo_user
    return VENDOR_SLOTS[index] if index < cython.sizeof(VENDOR_SLOTS) else 0
