"""Checks that a kernel's tables agree with its code."""

from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import Addresses, owners
from postlink.core.errors import AbsentError, PostlinkError, warn
from postlink.core.table import Column, Kind, Table
from postlink.core.wording import option
from postlink.jobs.kernel.checks import CHECKS
from postlink.jobs.kernel.code import KernelCode
from postlink.jobs.kernel.readings import Readings, read_all
from postlink.objfile.base import ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.tables.kernel.memory import places_before


@dataclass(frozen=True)
class KernelVerification:
    #: `table`, `address`, `function`, `offset`, `message`. An unreadable table has no address.
    violations: Table
    #: How many entries of each table were checked.
    checked: dict[str, int]
    #: The tables that could not be located, and why.
    unchecked: dict[str, str]


def verify_kernel(binary: Binary) -> KernelVerification:
    """Check every table of a kernel or module. One that cannot be read is itself a violation."""
    image = image_of(binary)
    readings, code = read_all(image, quiet=True), KernelCode(image.file)
    unchecked = {n: e.cause for n, e in readings.errors.items() if isinstance(e, AbsentError)}
    if not code.has_symbols and not image.file.is_relocatable:
        left_out = ", ".join(["branch targets", "completeness", *unchecked])
        warn(
            f"{image.file.name}: without symbols, these go unchecked: {left_out}; "
            f"give {option('--system-map')}"
        )
    checked = {name: len(reading.table) for name, reading in readings.tables.items()}
    return KernelVerification(image.for_users(find_violations(code, readings)), checked, unchecked)


def find_violations(code: KernelCode, readings: Readings) -> Table:
    faults: list[tuple[str, Addresses | None, str]] = []
    for name, error in readings.errors.items():
        if not isinstance(error, AbsentError):
            faults.append((name, None, error.cause))
    for name, reading in readings.tables.items():
        try:
            faults += [(name, *fault) for fault in CHECKS[name](code, reading)]
        except PostlinkError as error:
            faults.append((name, None, f"cannot be checked: {error.section}: {error.cause}"))
    return _as_table(code.file, faults)


def _as_table(file: ObjectFile, faults: list[tuple[str, Addresses | None, str]]) -> Table:
    """A row for each address of each fault, by table and then by address."""
    places = [np.zeros(1, np.uint64) if at is None else at for _, at, _ in faults]
    addresses = np.concatenate([np.zeros(0, np.uint64), *places])
    fault = owners(np.array([len(at) for at in places]))
    has_address = np.array([at is not None for _, at, _ in faults], bool)[fault]
    tables = Column.of_strings(name for name, _, _ in faults).take(fault)
    functions, offsets = places_before(file, addresses)
    columns = {
        "table": tables,
        "address": Column(addresses, Kind.ADDRESS, present=has_address),
        "function": functions,
        "offset": Column(offsets, Kind.HEX, present=functions.has_value()),
        "message": Column.of_strings(message for _, _, message in faults).take(fault),
    }
    return Table(columns).take(np.lexsort((addresses, tables.values)))
