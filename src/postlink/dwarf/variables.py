"""Where variables live, and their types. Only whole variables in plain places are read."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from postlink.core.arrays import Addresses
from postlink.core.cursor import Cursor
from postlink.dwarf.layout import NUMBERED_OPERATIONS, DataAttribute, DwOp, Meaning, Tag
from postlink.dwarf.symbolizer import Symbolizer
from postlink.dwarf.tree import Entry, Forest, UnitTree
from postlink.dwarf.types import Type, Types

_SCOPES = (Tag.LEXICAL_BLOCK, Tag.INLINED_SUBROUTINE, Tag.GNU_FORMAL_PARAMETER_PACK)


class Where(Enum):
    REGISTER = auto()
    #: In memory, at an offset from a register; or from the function's frame base.
    BY_REGISTER = auto()
    IN_FRAME = auto()
    STATIC = auto()
    #: Only a frame base is this: the caller's stack pointer.
    CFA = auto()


class VariablePlace(NamedTuple):
    where: Where
    #: As DWARF numbers it.
    register: int = 0
    offset: int = 0


class Local(NamedTuple):
    """A variable or parameter of a function, while the code from `start` up to `end` runs."""

    type: Type
    location: VariablePlace
    start: int
    end: int


class Global(NamedTuple):
    name: str
    address: int
    type: Type


class _ListEntry(IntEnum):  # DW_LLE_*
    END_OF_LIST = 0
    BASE_ADDRESSX = 1
    STARTX_ENDX = 2
    STARTX_LENGTH = 3
    OFFSET_PAIR = 4
    BASE_ADDRESS = 6
    START_END = 7
    START_LENGTH = 8


class Variables:
    """Knows the functions and globals of the units that it has been told to read."""

    def __init__(self, symbolizer: Symbolizer, word: int) -> None:
        self._symbolizer, self._forest = symbolizer, Forest()
        self.types = Types(self._forest, word)
        self._functions: dict[int, list[Entry]] = defaultdict(list)
        self._globals: dict[int, list[Entry]] = defaultdict(list)
        self._starts: list[int] = []

    def read_units(self, addresses: Addresses | None = None) -> None:
        """Those that have this code; or all."""
        symbolizer = self._symbolizer
        if addresses is None:
            units = symbolizer.all_units()
        else:
            numbers = set(symbolizer.units_at(addresses).tolist()) - {-1}
            units = [symbolizer.full_unit(number) for number in sorted(numbers)]
        for unit in units:
            self._index(self._forest[unit])
        self._starts = sorted(self._globals)

    def is_typed(self, address: int) -> bool:
        """Whether a function of C or C++ starts there, from a unit that describes its types."""
        entries = self._functions.get(address, [])[:1]
        trees = (origin.tree for entry in entries for origin in entry.iter_origins())
        return any((tree.is_c or tree.is_cxx) and tree.has_types for tree in trees)

    def function_at(self, address: int) -> Entry | None:
        """None also if different functions claim the place, as when a linker has folded them."""
        entries = self._functions.get(address, [])
        return entries[0] if len({entry.name for entry in entries}) == 1 else None

    def global_at(self, address: int) -> Global | None:
        """The variable that holds an address, unless the linker has put several there."""
        if not (before := bisect_right(self._starts, address)):
            return None
        start = self._starts[before - 1]
        entries = self._globals[start]
        found = Global(entries[0].name, start, self.types.of(entries[0]))
        is_alone = all(entry.name == found.name for entry in entries[1:])
        return found if is_alone and address < start + found.type.size else None

    def frame_base(self, function: Entry) -> VariablePlace | None:
        meaning, value = function.get(DataAttribute.FRAME_BASE) or (Meaning.OTHER, 0)
        if meaning != Meaning.BLOCK:
            return None
        return _location(function.tree, *function.tree.unit.block(value))

    def iter_locals(self, function: Entry) -> Iterator[Local]:
        """Those of the calls that were inlined into it too."""
        *_, declared = function.iter_origins()
        pending = [(function, function.ranges())] * (declared.tree.is_c or declared.tree.is_cxx)
        while pending:
            scope, ranges = pending.pop()
            for child in scope.iter_children():
                if child.tag in _SCOPES:
                    is_pack = child.tag == Tag.GNU_FORMAL_PARAMETER_PACK
                    pending.append((child, ranges if is_pack else child.ranges()))
                elif child.tag in (Tag.VARIABLE, Tag.FORMAL_PARAMETER):
                    places = [place for place in _iter_places(child, ranges) if place[0]]
                    for own in [self.types.of(child)] if places else ():
                        yield from (Local(own, p, start, end) for p, start, end in places if p)

    def _index(self, tree: UnitTree) -> None:
        rows = tree.rows
        for row, start in zip(rows.function.tolist(), rows.function_start.tolist(), strict=True):
            self._functions[start].append(Entry(tree, row))
        for entry in (Entry(tree, row) for row in rows.static.tolist()):
            for place, _, _ in _iter_places(entry, [(0, 0)]):
                if place and place.offset:  # A linker leaves what it discards at 0.
                    self._globals[place.offset].append(entry)


def _iter_places(
    variable: Entry, scope: list[tuple[int, int]]
) -> Iterator[tuple[VariablePlace | None, int, int]]:
    tree, unit = variable.tree, variable.tree.unit
    meaning, value = variable.get(DataAttribute.LOCATION) or (Meaning.OTHER, 0)
    if meaning == Meaning.BLOCK:
        location = _location(tree, *unit.block(value))
        yield from ((location, start, end) for start, end in scope)
    elif meaning in (Meaning.CONSTANT, Meaning.LOCATION_LIST_INDEX):
        sections = unit.units.sections
        if unit.version < 5 and sections.suffix:  # GNU's own format for split units is not read.
            return
        cursor = sections.cursor("loc" if unit.version < 5 else "loclists")
        if meaning == Meaning.LOCATION_LIST_INDEX:
            after_header = 12 if unit.offset_size == 4 else 20
            base = Entry(tree, 0).number(DataAttribute.LOCLISTS_BASE) or after_header
            cursor.seek(min(base + value * unit.offset_size, cursor.size))
            value = min(base + cursor.unsigned(unit.offset_size), cursor.size)
        cursor.seek(value)
        for start, end in (_iter_pairs if unit.version < 5 else _iter_list)(tree, cursor):
            size = cursor.fitting(cursor.uint16() if unit.version < 5 else cursor.uleb(), 1)
            after = cursor.position + size
            yield _location(tree, cursor, after), start, end
            cursor.seek(after)
        unit.units.budget.spend(cursor.position - value)


def _iter_pairs(tree: UnitTree, cursor: Cursor) -> Iterator[tuple[int, int]]:
    """The ranges of a list in `.debug_loc`. The caller reads the expression after each."""
    base, sets_base = tree.unit.base_address, (1 << 8 * cursor.address_size) - 1
    while (pair := (cursor.address(), cursor.address())) != (0, 0):
        if pair[0] == sets_base:
            base = pair[1]
        else:
            yield base + pair[0], base + pair[1]


def _iter_list(tree: UnitTree, cursor: Cursor) -> Iterator[tuple[int, int]]:
    """The same for `.debug_loclists`."""
    base, address_at = tree.unit.base_address, tree.unit.entries.address_at
    while (kind := cursor.uint8()) != _ListEntry.END_OF_LIST:
        if kind == _ListEntry.OFFSET_PAIR:
            yield base + cursor.uleb(), base + cursor.uleb()
        elif kind == _ListEntry.BASE_ADDRESSX:
            base = address_at(cursor.uleb())
        elif kind == _ListEntry.BASE_ADDRESS:
            base = cursor.address()
        elif kind == _ListEntry.STARTX_ENDX:
            yield address_at(cursor.uleb()), address_at(cursor.uleb())
        elif kind == _ListEntry.START_END:
            yield cursor.address(), cursor.address()
        elif kind in (_ListEntry.STARTX_LENGTH, _ListEntry.START_LENGTH):
            is_index = kind == _ListEntry.STARTX_LENGTH
            start = address_at(cursor.uleb()) if is_index else cursor.address()
            yield start, start + cursor.uleb()
        else:
            raise cursor.corrupt(f"unknown kind {kind} of location list entry")


def _location(tree: UnitTree, cursor: Cursor, end: int) -> VariablePlace | None:
    """What an expression says, if it is of a plain kind."""
    if cursor.position == end:
        return None
    operation, found = cursor.uint8(), None
    if 0 <= operation - DwOp.REG0 < NUMBERED_OPERATIONS:
        found = VariablePlace(Where.REGISTER, operation - DwOp.REG0)
    elif 0 <= operation - DwOp.BREG0 < NUMBERED_OPERATIONS:
        found = VariablePlace(Where.BY_REGISTER, operation - DwOp.BREG0, cursor.sleb())
    elif operation == DwOp.FBREG:
        found = VariablePlace(Where.IN_FRAME, offset=cursor.sleb())
    elif operation == DwOp.CALL_FRAME_CFA:
        found = VariablePlace(Where.CFA)
    elif operation in (DwOp.ADDR, DwOp.ADDRX, DwOp.GNU_ADDR_INDEX):
        is_index = operation != DwOp.ADDR
        address = tree.unit.entries.address_at(cursor.uleb()) if is_index else cursor.address()
        if cursor.position < end:  # Clang merges globals, and gives each one's offset.
            if cursor.uint8() != DwOp.PLUS_UCONST:
                return None
            address += cursor.uleb() if address else 0
        found = VariablePlace(Where.STATIC, offset=address)
    return found if cursor.position == end else None
