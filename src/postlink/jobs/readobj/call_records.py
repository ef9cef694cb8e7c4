"""`--call-graph-info`: each record as it is stored."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from postlink.core.arrays import Addresses, group_starts
from postlink.core.errors import CorruptError, PostlinkError, warn
from postlink.jobs.readobj._printer import Printer
from postlink.jobs.readobj.naming import SymbolTexts
from postlink.objfile.base import Section
from postlink.objfile.elf import ElfFile
from postlink.tables.call_graph import CallGraphReading
from postlink.tables.call_graph_layout import TargetKind

_SMALL_SET_SIZE = 4

#: Prints the function whose address is given, and lies at the given offset of its section.
PrintFunction = Callable[[int, int], None]


def print_call_graph(
    printer: Printer, file: ElfFile, reading: CallGraphReading, names: SymbolTexts
) -> None:
    records = reading.records
    first_callee = group_starts(records.callee_count).tolist()
    first_type = group_starts(records.called_type_count).tolist()
    callees = list(zip(records.callee.tolist(), records.callee_field.tolist(), strict=True))
    called_types = records.called_type.tolist()
    printer.begin_list(b"CallGraph")
    for record, print_function in enumerate(_function_printers(printer, file, reading, names)):
        direct = callees[first_callee[record] : first_callee[record + 1]]
        if not file.is_relocatable:
            direct = [(address, 0) for address in _as_small_set(address for address, _ in direct)]
        types = _as_small_set(called_types[first_type[record] : first_type[record + 1]])
        is_target = records.kind[record] in (TargetKind.UNKNOWN_TYPE, TargetKind.KNOWN_TYPE)
        printer.begin_object(b"Function")
        print_function(records.address.item(record), records.address_field.item(record))
        printer.number(b"Version", 0)
        printer.flag(b"IsIndirectTarget", is_target)
        printer.hex(b"TypeID", records.type_id.item(record))
        printer.number(b"NumDirectCallees", len(direct))
        printer.begin_list(b"DirectCallees")
        for address, field in direct:
            printer.begin_object(b"")
            print_function(address, field)
            printer.end()
        printer.end()
        printer.number(b"NumIndirectTargetTypeIDs", len(types))
        printer.hex_numbers(b"IndirectTypeIDs", types)
        printer.end()
    printer.end()


def _as_small_set(values: Iterable[int]) -> list[int]:
    """The distinct values in the order of LLVM's `SmallSet`, which sorts once it has grown."""
    distinct = list(dict.fromkeys(values))
    return distinct if len(distinct) <= _SMALL_SET_SIZE else sorted(distinct)


def _function_printers(
    printer: Printer, file: ElfFile, reading: CallGraphReading, names: SymbolTexts
) -> Iterator[PrintFunction]:
    """For each record, the way to print its functions."""
    addresses = np.union1d(reading.records.address, reading.records.callee)
    by_address = _by_address(printer, addresses, names)
    for section, count in reading.sections:
        relocated = file.is_relocatable
        chosen = _by_relocation(printer, file, section, names) if relocated else by_address
        yield from [chosen] * count


def _by_address(printer: Printer, addresses: Addresses, names: SymbolTexts) -> PrintFunction:
    names_at = dict(zip(addresses.tolist(), names.all_at(addresses), strict=True))

    def print_function(address: int, field: int) -> None:
        if names_at[address]:
            printer.strings(b"Names", names_at[address])
        printer.hex(b"Address", address)

    return print_function


def _by_relocation(
    printer: Printer, file: ElfFile, section: Section, names: SymbolTexts
) -> PrintFunction:
    symbol_at = _relocation_symbols(file, section)

    def print_function(address: int, field: int) -> None:
        if field in symbol_at:
            printer.verbatim(b"Name", names.of_symbol(symbol_at[field]))

    return print_function


def _relocation_symbols(file: ElfFile, section: Section) -> dict[int, int]:
    """The symbol of the relocation at each offset."""
    return {
        offset: symbol
        for table in file.relocations_of(section)
        for offset, symbol in zip(table.offset.tolist(), table.symbol.tolist(), strict=True)
        if symbol < len(file.symbols)
    }


def check_call_graph(file: ElfFile, reading: CallGraphReading) -> list[PostlinkError]:
    """Give llvm-readobj's warning of unknown types, and return each field that has no function."""
    records, faults = reading.records, list[PostlinkError]()
    first_callee = group_starts(records.callee_count)
    start = 0
    for section, count in reading.sections:
        end = start + count
        if unknown := int((records.kind[start:end] == TargetKind.UNKNOWN_TYPE).sum()):
            warn(
                f"{file.name}: SHT_LLVM_CALL_GRAPH type section has unknown type ID for "
                f"{unknown} indirect targets"
            )
        if file.is_relocatable:
            callees = records.callee_field[first_callee[start] : first_callee[end]]
            fields = {*records.address_field[start:end].tolist(), *callees.tolist()}
            for field in sorted(fields - _relocation_symbols(file, section).keys()):
                cause = f"missing relocation for symbol at offset {field}"
                faults.append(CorruptError(cause, file.name, section.name))
        start = end
    return faults
