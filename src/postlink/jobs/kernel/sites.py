"""Everything that the kernel patches or looks up inside one function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from postlink.arch.x86_64.patch_sites import branches_at
from postlink.core.arrays import Addresses
from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.ranges import RangeIndex
from postlink.core.table import Column, Table
from postlink.dwarf.files import find_dwarf
from postlink.dwarf.inlined import iter_inlined_copies
from postlink.jobs.kernel.features import WORD_BITS, feature_names
from postlink.jobs.kernel.listing import bytes_at, describe_target, spell, split_instructions
from postlink.jobs.kernel.readings import read_all
from postlink.jobs.kernel.source import SourceLines
from postlink.objfile.base import Machine, ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.program.functions import Functions
from postlink.program.lookup_names import find_symbols
from postlink.tables.kernel import bugs
from postlink.tables.kernel.entries import site_columns
from postlink.tables.kernel.locate import without_symbols
from postlink.tables.kernel.memory import describe_place
from postlink.tables.kernel.orc import OrcReading, describe_state
from postlink.tables.kernel.site_lists import in_traced_functions


def kernel_sites(binary: Binary, function: str) -> Table:
    """The entries of all tables in a function, in address order.

    A name or pattern stands for every function that matches, and each for its cold parts too. The
    columns are `site`, `function`, `offset`, `table` and `detail`. With debug information, rows of
    the table `inlined` tell which functions hold a copy.
    """
    image = image_of(binary)
    file, readings = image.file, read_all(image)
    found, details = _inlined_copies(file, function), Details(file)
    try:
        starts, sizes = _extent(file, function)
    except UsageError as unmatched:
        if not found:
            hint = "" if find_dwarf(file) else "; only debug information tells of inlined functions"
            raise UsageError(unmatched.cause + hint, file.name) from unmatched
        starts = sizes = np.zeros(0, np.uint64)
    for name, error in readings.errors.items():
        warn(f"{error}; {name} is left out")
    inside = RangeIndex(starts, sizes)
    for name, reading in readings.tables.items():
        sites = in_traced_functions(file, reading.sites) if name == "mcount" else reading.sites
        rows = np.flatnonzero(inside.find(sites) >= 0)
        if isinstance(reading, OrcReading):
            found += _orc_states(reading, np.union1d(starts[sizes > 0], sites[rows]))
        else:
            entries = zip(sites[rows].tolist(), reading.table.take(rows), strict=True)
            found += [(site, name, details.of(name, row)) for site, row in entries]
    found.sort(key=lambda entry: entry[0])
    columns = {
        **site_columns(file, np.array([site for site, _, _ in found], np.uint64)),
        "table": Column.of_strings(name for _, name, _ in found),
        "detail": Column.of_strings(detail for _, _, detail in found),
    }
    return image.for_users(Table(columns))


def _extent(file: ObjectFile, function: str) -> tuple[Addresses, Addresses]:
    if len(file.symbols) == 0:
        cause = f"cannot locate a function {without_symbols()}"
        raise AbsentError(cause, file.name)
    starts, sizes = Functions(file).ranges_of(find_symbols(file, function))
    if not sizes.any():
        raise UsageError(f"{function} has no size, so its end is unknown", file.name)
    return starts, sizes


def _orc_states(reading: OrcReading, addresses: Addresses) -> list[tuple[int, str, str]]:
    """By address, as the state at a function's entry may come from an entry before it."""
    rows = reading.rows_in_force(addresses)
    states = zip(addresses[rows >= 0].tolist(), reading.table.take(rows[rows >= 0]), strict=True)
    return [(address, "orc", describe_state(state)) for address, state in states]


def _inlined_copies(file: ObjectFile, function: str) -> list[tuple[int, str, str | None]]:
    """A row for each copy, in each function or cold part that holds some of it."""
    source = SourceLines(file)
    if source.symbolizer is None or function.startswith("0x"):
        return []
    found: list[tuple[int, str, str | None]] = []
    for copy in iter_inlined_copies(source.symbolizer, function):
        starts = np.array(sorted(copy.starts), np.uint64)
        holders, firsts = np.unique(file.functions.containing(starts), return_index=True)
        call = f"{source.shorten(copy.call_file or '?')}:{copy.call_line}"
        detail = f"a copy of {function}, called at {call}"
        found += [(start, "inlined", detail) for start in starts[firsts[holders >= 0]].tolist()]
    return found


class Details:
    """What the entries of a file's tables mean, in words."""

    def __init__(self, file: ObjectFile) -> None:
        self.file = file

    def of(self, table: str, row: Any) -> str | None:
        if table == "alternatives":
            return self._alternative(row)
        return _DETAILS[table](self.file, row) if table in _DETAILS else None

    @cached_property
    def _features(self) -> dict[int, str]:
        return feature_names(self.file)

    def _alternative(self, row: Any) -> str:
        condition = "without" if getattr(row, "when_missing", False) else "with"
        feature = self._features.get(row.feature, row.feature)
        if row.feature not in self._features and self.file.machine == Machine.X86_64:
            word, bit = divmod(row.feature, WORD_BITS)
            feature = f"{feature} ({word}*{WORD_BITS}+{bit})"
        change = getattr(row, "callback", None) or row.replacement_length
        text = f"{row.length} bytes replaced by {change} {condition} feature {feature}"
        if getattr(row, "callback", None):
            return text
        if getattr(row, "direct_call", False):
            return f"{text}: the same call, made direct"
        code = bytes_at(self.file, row.replacement, row.replacement_length) if change else b""
        instructions = split_instructions(self.file, code, row.replacement) if code else []
        return f"{text}: {'; '.join(spell(self.file, each) for each in instructions) or 'nops'}"


def _static_call(file: ObjectFile, row: Any) -> str:
    text = (
        f"{'tail call' if row.tail else 'call'} {row.key or describe_place(file, row.key_address)}"
    )
    if row.initial_target_address is None:
        return text
    target = row.initial_target_address
    return f"{text}, initially {describe_place(file, target) if target else 'null'}"


def _jump_label(file: ObjectFile, row: Any) -> str:
    key, target = describe_place(file, row.key_address), describe_place(file, row.target)
    return f"to {target} when {key} is {'off' if row.likely else 'on'}"


def _branch(file: ObjectFile, row: Any) -> str:
    target = branches_at(file, np.array([row.site], np.uint64)).target.item()
    return f"to {describe_target(file, target)}" if target else "stale: no branch here"


_DETAILS: dict[str, Callable[[ObjectFile, Any], str | None]] = {
    "static_calls": _static_call,
    "trampoline_keys": lambda file, row: f"key {row.key}",
    "jump_labels": _jump_label,
    "exceptions": lambda file, row: f"a fault resumes at {describe_place(file, row.fixup)}",
    "bugs": lambda file, row: bugs.describe_bug(row),
    "paravirt": lambda file, row: f"operation {row.type}",
    "pci_fixups": lambda file, row: f"{row.stage} fixup of {row.vendor:04x}:{row.device:04x}",
    "retpoline_sites": _branch,
    "return_sites": _branch,
    "call_sites": _branch,
}
