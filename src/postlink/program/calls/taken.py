"""Which functions a pointer may lead to.

The compiler marks every function that is not local. The linked file tells more: which addresses
are really stored in data, formed by code, or exported.
"""

import numpy as np

from postlink.core.arrays import Addresses, Indices, Mask, pick
from postlink.objfile.elf_layout import INIT_ARRAY_TYPES
from postlink.objfile.symbols import SymbolType
from postlink.program.calls.graph import Externals, Program
from postlink.program.calls.sites import imported_nodes
from postlink.program.walk.linkage import Holds
from postlink.program.walk.pointers import (
    formed_from_halves,
    in_kallsyms,
    narrow_pointers,
    self_relative_pointers,
    table_relative_pointers,
)
from postlink.program.walk.survey import Survey
from postlink.program.walk.terms import Value

# The C runtime has their addresses, and gives them to nobody.
_RUNTIME_IMPORTS = (
    *("__libc_start_main", "__cxa_finalize", "__gmon_start__", "_ITM_", "__gxx_personality"),
    *("__gcc_personality", "__cxa_pure_virtual", "__cxa_deleted_virtual", "_ZT"),
)


def address_taken(
    program: Program, externals: Externals, survey: Survey, is_ruled_out: Mask
) -> Indices:
    """The nodes whose address is taken. The mask has what the compiler says is no target."""
    file, linkage, formed = survey.file, survey.linkage, survey.formed()["number"]
    places, values = survey.pointers
    kept = ~program.vectors.holds(places) & ~_only_loader_reads(survey, formed, places)
    in_code = file.is_code(places)
    if survey.arch.has_literal_pools:
        kept &= ~_in_instructions(survey, places)
    by_code = _functions(program, np.append(formed, values[kept & in_code])) | _from_halves(survey)
    # In the large code model, every call forms its callee's address.
    called = survey.exits[survey.exits["in_register"] & (survey.exits["value"] == Value.CONSTANT)]
    taken = by_code & ~(is_ruled_out & _functions(program, called["number"], are_pointers=False))
    taken |= _functions(program, values[kept & ~in_code])
    exported = linkage.symbols.address[linkage.symbols.is_function | (linkage.symbols.section > 0)]
    taken |= _functions(program, exported, are_pointers=False)
    taken |= _functions(program, _encoded_pointers(program, survey))
    taken &= ~_functions(program, program.vectors.uncallable, are_pointers=False)
    if program.orc:
        taken &= ~program.orc.is_no_callee
    return np.concatenate(
        [np.flatnonzero(taken & survey.is_walked), _imports(program, externals, survey)]
    )


def taken_only_as_distances(program: Program, taken: Indices) -> list[int]:
    """Those of `taken` that no whole pointer is seen to lead to. Most are there by chance."""
    if not (survey := program.survey) or survey.linkage.receives_pointers:
        return []
    formed = survey.formed()["number"]
    whole = _functions(program, np.append(formed, survey.pointers.value)) | _from_halves(survey)
    return [node for node in taken.tolist() if node < len(whole) and not whole[node]]


def hidden_pointers(program: Program, survey: Survey) -> Addresses:
    """What other files may use, and the functions that data names by less than a whole pointer."""
    exported = survey.linkage.symbols.address[survey.linkage.symbols.section > 0]
    return np.append(exported, _encoded_pointers(program, survey, only_new=True))


def _encoded_pointers(program: Program, survey: Survey, only_new: bool = False) -> Addresses:
    """The functions that data names by a distance, or by fewer bits than a pointer has."""
    file, linkage = survey.file, survey.linkage
    starts = np.sort(survey.arch.pointers_to(program.address))
    references = survey.references
    formed = references["number"][np.isin(references["value"], (Value.CONSTANT, Value.INDEXED))]
    found = [
        *narrow_pointers(file, linkage, starts),
        *self_relative_pointers(file, starts),
        *table_relative_pointers(file, linkage, starts, formed),
    ]
    places, values = (np.concatenate(column) for column in zip(*found, strict=True))
    if survey.arch.has_literal_pools:
        is_data = ~_in_instructions(survey, places) & ~_is_no_distance(program, survey, places)
    else:  # The walk has read the functions' own bytes, and every call there is a distance.
        functions = survey.functions
        is_function = functions.is_sized | (file.functions.starting_at(functions.address) >= 0)
        is_data = ~pick(is_function, functions.containing(places))
    is_data &= ~linkage.in_plt(places) & ~in_kallsyms(file, places)
    if only_new:  # The low half of a whole pointer is no other.
        is_data &= ~np.isin(places, survey.pointers.place)
    return np.array(values[is_data & (values != places)])


def _functions(program: Program, values: Addresses, are_pointers: bool = True) -> Mask:
    """Which functions start at any of these."""
    places = program.file.code_addresses(values)
    is_tagged = program.survey and program.survey.arch.pointer_tag
    if are_pointers and is_tagged and len(program.vectors.handlers):  # Cortex-M is all Thumb.
        places = places[values & 1 == 1]
    nodes = program.starting_at(places)
    return np.bincount(nodes[nodes >= 0], minlength=len(program.address)) > 0


def _in_instructions(survey: Survey, places: Addresses) -> Mask:
    """Which places in Arm code hold neither a literal nor a constant between functions."""
    in_function = pick(survey.functions.is_sized, survey.functions.containing(places))
    return in_function & survey.arch.is_marked_as_instructions(places)


def _is_no_distance(program: Program, survey: Survey, places: Addresses) -> Mask:
    """Which places are vectors that lead to a function, or literals that are only ever loaded.

    To follow a distance, code needs the address that it counts from. So a function that nothing
    points into has none among its literals.
    """
    functions, (stored, values) = survey.functions, survey.pointers
    is_vector = program.vectors.holds(places) & np.isin(
        places, stored[program.pointed_to(values) >= 0]
    )
    known = np.append(survey.whole_references()["number"], values)
    pointed_into = functions.containing(known[program.pointed_to(known) < 0])
    holders = functions.containing(places)
    is_literal = pick(_in_instructions(survey, functions.address), holders)  # Not a bare table.
    return np.array(is_vector | is_literal & ~np.isin(holders, pointed_into))


def _only_loader_reads(survey: Survey, formed: Addresses, places: Addresses) -> Mask:
    """Which places are in the lists of constructors and destructors, if no code refers to those."""
    result = np.zeros(len(places), bool)
    is_dynamic = survey.file.section_named(".interp") is not None
    for section in survey.file.sections_of_type(*INIT_ARRAY_TYPES) if is_dynamic else ():
        if not (formed - np.uint64(section.address) < section.size).any():
            result |= places - np.uint64(section.address) < section.size
    return result


def _from_halves(survey: Survey) -> Mask:
    order = np.argsort(survey.functions.address)
    pointers = survey.functions.address[order] | np.uint64(survey.arch.pointer_tag)
    found = np.zeros(len(order), bool)
    if span := survey.arch.low_half_span:
        found[order] = formed_from_halves(pointers, *survey.halves(), span, survey.is_outlined)
    return found


def _imports(program: Program, externals: Externals, survey: Survey) -> Indices:
    linkage, references = survey.linkage, survey.references
    loads = references[references["value"] == Value.SLOT]
    loads = loads[~linkage.in_plt(program.address[loads["function"]])]
    is_read = ~linkage.in_got(linkage.slot) | np.isin(linkage.slot, loads["number"])
    rows = np.unique(linkage.value[is_read & (linkage.holds == Holds.IMPORT)]).astype(np.int64)
    rows = rows[np.isin(linkage.symbols.type[rows], (SymbolType.FUNCTION, SymbolType.NONE))]
    kept = [not linkage.symbols.names[row].startswith(_RUNTIME_IMPORTS) for row in rows.tolist()]
    nodes = imported_nodes(externals, survey, rows[np.array(kept, bool)])
    if linkage.receives_pointers:
        nodes = np.append(nodes, externals.placeholder("(a pointer from another library)"))
    if extension := survey.unsupported:
        nodes = np.append(
            nodes, externals.placeholder(f"(a pointer that {extension.name} code forms)")
        )
    return nodes
