"""`--call-graph-info`: each record as it is stored."""

from collections.abc import Callable, Iterator

import numpy as np

from postlink.core.arrays import Addresses, group_starts
from postlink.objfile.base import Machine, Section
from postlink.objfile.elf import ElfFile
from postlink.tables.call_graph import CallGraphReading
from postlink.tables.call_graph_layout import TargetKind
from postlink.writers.readobj._printer import Printer
from postlink.writers.readobj.naming import FunctionNames

# The relocation that fills an address field, for 4 and for 8 bytes.
_RELOCATION_NAMES: dict[int, tuple[str, str]] = {
    Machine.X86_64: ("R_X86_64_32", "R_X86_64_64"),
    Machine.I386: ("R_386_32", ""),
    Machine.ARM: ("R_ARM_ABS32", ""),
    Machine.AARCH64: ("R_AARCH64_P32_ABS32", "R_AARCH64_ABS64"),
    Machine.POWERPC: ("R_PPC_ADDR32", ""),
    Machine.POWERPC64: ("", "R_PPC64_ADDR64"),
    Machine.S390: ("R_390_32", "R_390_64"),
    Machine.MIPS: ("R_MIPS_32", "R_MIPS_64"),
    Machine.RISCV: ("R_RISCV_32", "R_RISCV_64"),
    Machine.LOONGARCH: ("R_LARCH_32", "R_LARCH_64"),
}

#: Prints the function whose address is given, and lies at the given offset of its section.
PrintFunction = Callable[[int, int], None]


def print_call_graph(
    printer: Printer, file: ElfFile, reading: CallGraphReading, names: FunctionNames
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
            direct = list(dict(direct).items())
        types = list(dict.fromkeys(called_types[first_type[record] : first_type[record + 1]]))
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


def _function_printers(
    printer: Printer, file: ElfFile, reading: CallGraphReading, names: FunctionNames
) -> Iterator[PrintFunction]:
    """For each record, the way to print its functions."""
    addresses = np.union1d(reading.records.address, reading.records.callee)
    by_address = _by_address(printer, addresses, names)
    for section, count in reading.sections:
        relocated = file.is_relocatable
        chosen = _by_relocation(printer, file, section, names) if relocated else by_address
        yield from [chosen] * count


def _by_address(printer: Printer, addresses: Addresses, names: FunctionNames) -> PrintFunction:
    names_at = dict(zip(addresses.tolist(), names.all_at(addresses), strict=True))

    def print_function(address: int, field: int) -> None:
        if names_at[address]:
            printer.strings(b"Names", names_at[address])
        printer.hex(b"Address", address)

    return print_function


def _by_relocation(
    printer: Printer, file: ElfFile, section: Section, names: FunctionNames
) -> PrintFunction:
    relocation_at: dict[int, tuple[int, int, int | None]] = {}
    for table in file.relocations_of(section):
        addends = [None] * len(table.offset) if table.addend is None else table.addend.tolist()
        rows = zip(table.type.tolist(), table.symbol.tolist(), addends, strict=True)
        relocation_at |= dict(zip(table.offset.tolist(), rows, strict=True))
    type_name = _RELOCATION_NAMES.get(file.machine, ("", ""))[file.address_size == 8] or "Unknown"

    def print_function(address: int, field: int) -> None:
        if field not in relocation_at:
            printer.hex(b"Address", address)
            return
        kind, symbol, addend = relocation_at[field]
        if addend is None:
            stored = file.inflated(section)[field : field + file.address_size]
            addend = int.from_bytes(stored, "big" if file.big_endian else "little", signed=True)
        printer.begin_object(b"Relocation")
        printer.named_number(b"Type", names.encode(type_name), kind)
        printer.number(b"SymbolIndex", symbol)
        if symbol < len(file.symbols) and file.symbols.names[symbol]:
            printer.verbatim(b"SymbolName", names.of_symbol(symbol))
        if addend:
            printer.verbatim(b"Addend", b"%d" % addend)
        printer.end()

    return print_function
