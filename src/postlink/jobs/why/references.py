"""Every place in a linked file that names another, from relocations, code and data.

Relocations, which `--emit-relocs` leaves, are what the linker itself went by. Without them an
address is known only by its value, and a number may look like one by chance.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import Addresses, Array, Mask, pick, spread
from postlink.objfile.base import PROGBITS, Section, SectionFlag
from postlink.objfile.elf import ElfFile
from postlink.objfile.elf_layout import INIT_ARRAY_TYPES
from postlink.objfile.relocations import Relocations
from postlink.objfile.symbols import LOCAL, SymbolType
from postlink.program.control_flow import DIRECT
from postlink.program.walk.linkage import Holds
from postlink.program.walk.pointers import describes_code
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import Value


class Evidence(IntEnum):
    BRANCH = 0
    #: A relocation, or an operand that is relative to the program counter.
    ADDRESS = 1
    #: A number that code forms or data holds, and that may be an address.
    NUMBER = 2
    #: It counts only if nothing better explains its target.
    GUESS = 3
    #: The two lie in one input section, which a linker keeps or drops whole.
    SECTION = 4


REFERENCE = np.dtype([("place", np.uint64), ("target", np.uint64), ("evidence", np.uint8)])
_OPERAND_SIZE = 4
_WHOLE_ADDRESSES = (Value.CONSTANT, Value.INDEXED, Value.SLOT, Value.ELEMENT)


def has_relocations(file: ElfFile) -> bool:
    return any(file.relocations_of(section) for section in file.sections if section.is_code)


def find_references(survey: Survey) -> Array:
    file, functions = survey.file, survey.functions
    code = survey.catalog.translate(functions.address, functions.size, functions.is_sized)
    rows = code.instructions
    found = [_branches(survey), _relative_operands(survey, rows), _loader_pointers(survey)]
    formed = _formed(survey)
    # A translation sees through thunks and RISC-V's save routines, which take room all the same.
    found.append(_relative_operands(survey, survey.arch.decode(functions.address, functions.size)))
    if has_relocations(file):
        unread = [np.zeros(0, np.uint64)]
        for section in (section for section in file.sections if section.is_loaded):
            for relocations in file.relocations_of(section):
                references, places = _relocated(survey, section, relocations)
                found.append(references)
                unread.append(places)
        holders = survey.functions.containing(np.concatenate(unread))
        is_needed = np.isin(formed["place"], survey.functions.address[holders[holders >= 0]])
        formed["evidence"][~is_needed] = Evidence.GUESS
    else:
        found += _iter_stored(survey)
        if survey.arch.has_absolute_operands and survey.linkage.is_position_dependent:
            found.append(_absolute_operands(survey, rows))
    references = np.concatenate([*found, formed])
    return np.array(references[~survey.linkage.is_outside(references["target"])])


def _references(places: Addresses, targets: Addresses, evidence: Array | int) -> Array:
    references = np.zeros(len(places), REFERENCE)
    references["place"], references["target"], references["evidence"] = places, targets, evidence
    return references


def _branches(survey: Survey) -> Array:
    exits = survey.exits[np.isin(survey.exits["value"], (Value.CONSTANT, Value.SLOT))]
    # A call that never returns may seem to run on into the next function.
    evidence = np.where(exits["falls"], Evidence.GUESS, Evidence.BRANCH)
    return _references(exits["address"], exits["number"], evidence)


def _relative_operands(survey: Survey, rows: Instructions) -> Array:
    """The walk misses what it does not reach, and what x86 only stores to or compares with."""
    chosen = (rows.target != 0) & (rows.flow != Flow.DATA)
    # A guessed extent may take in constants, which decode as anything.
    evidence = np.select(
        [~survey.functions.is_sized[rows.owner], rows.having(*DIRECT)],
        [Evidence.GUESS, Evidence.BRANCH],
        Evidence.ADDRESS,
    )
    return _references(rows.address[chosen], rows.target[chosen], evidence[chosen])


def _absolute_operands(survey: Survey, rows: Instructions) -> Array:
    """Any four bytes after an opcode may be a displacement or an immediate."""
    chosen = (rows.target == 0) & (rows.size > _OPERAND_SIZE)
    counts = rows.size[chosen].astype(np.int64) - _OPERAND_SIZE
    places = spread(rows.address[chosen] + np.uint64(1), counts)
    return _references(places, survey.file.read_integers(places, _OPERAND_SIZE)[0], Evidence.NUMBER)


def _loader_pointers(survey: Survey) -> Array:
    linkage = survey.linkage
    chosen = np.isin(linkage.holds, (Holds.ADDRESS, Holds.CHOICE))
    return _references(linkage.slot[chosen], linkage.value[chosen], Evidence.ADDRESS)


def _formed(survey: Survey) -> Array:
    references = survey.references
    references = references[np.isin(references["value"], _WHOLE_ADDRESSES)]
    places, numbers = survey.functions.address[references["function"]], references["number"]
    is_page = np.isin(numbers, survey.halves()[0].bits)
    return _references(places, numbers, np.where(is_page, Evidence.GUESS, Evidence.NUMBER))


def _relocated(
    survey: Survey, section: Section, relocations: Relocations
) -> tuple[Array, Addresses]:
    """What the relocations refer to; and the places of those whose addend is in an instruction."""
    file, symbols = survey.file, survey.file.symbols
    places, numbers, types, addends = relocations
    rows = np.where(numbers < len(symbols), numbers, 0).astype(np.int64)
    is_defined = pick(symbols.section, rows) > 0
    is_defined &= pick(symbols.type, rows) != SymbolType.THREAD_LOCAL
    if describes_code(section):  # It keeps a personality routine, but not the code it describes.
        is_defined &= pick(symbols.binding, rows) != LOCAL
    targets, by_section = (
        pick(symbols.address, rows),
        pick(symbols.type, rows) == SymbolType.SECTION,
    )

    rules = survey.arch.abi.relocations
    is_relative = np.isin(types, [number for number, rule in rules.items() if rule.relative])
    if addends is None:
        is_readable = np.isin(types, list(rules)) & ~is_relative
        offset_targets = file.read_integers(places, file.address_size)[0]
    else:  # A distance counts from the end of its instruction, or from the start of its table.
        is_readable = ~is_relative
        offset_targets = targets + addends.astype(np.uint64)
    targets = np.where(by_section, offset_targets, targets)
    is_unread = is_defined & by_section & ~is_readable
    is_label = (pick(symbols.type, rows) == SymbolType.NONE) & (pick(symbols.size, rows) == 0)
    is_bound = is_label & (pick(symbols.binding, rows) != LOCAL)  # Such as `__bss_start`.
    evidence = np.where(is_bound, Evidence.GUESS, Evidence.ADDRESS)
    references = _references(places, targets, evidence)[is_defined & ~is_unread]
    return references, places[is_unread & ~is_relative]


def _iter_stored(survey: Survey) -> Iterator[Array]:
    """The aligned words of data, and of the literals among code."""
    file, word = survey.file, survey.file.address_size
    has_packed_relocations = file.section_named(".relr.dyn") is not None
    for section in file.sections_of_type(PROGBITS, *INIT_ARRAY_TYPES):
        may_hold_addresses = survey.linkage.is_position_dependent or (
            has_packed_relocations and section.flags & SectionFlag.WRITE
        )
        if may_hold_addresses and section.is_loaded and not describes_code(section):
            offsets = np.arange(
                -section.address % word, len(file.content(section)), word, dtype="u8"
            )
            places = offsets + np.uint64(section.address)
            places = places[~_holds_instructions(survey, places)]
            values = file.read_integers(places, word)[0]
            yield _references(places[values != 0], values[values != 0], Evidence.NUMBER)


def _holds_instructions(survey: Survey, places: Addresses) -> Mask:
    in_function = pick(survey.functions.is_sized, survey.functions.containing(places))
    if survey.arch.has_literal_pools:
        return in_function & survey.arch.is_marked_as_instructions(places)
    return in_function
