"""Everything that a report shows, gathered from the other analyses."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from postlink.core.arrays import Addresses, Array, find_rows
from postlink.core.errors import AbsentError, PostlinkError, PostlinkWarning, warn
from postlink.core.parallel import Workers
from postlink.core.table import Column, ColumnSource, Kind, Table, concatenate
from postlink.core.typed import as_list
from postlink.jobs.diff.compare import sites_by_key
from postlink.jobs.hot.heat import Heat, hot
from postlink.jobs.inspect.inspection import Inspection, inspect
from postlink.jobs.stack.depths import stack_depths
from postlink.jobs.stack.results import RootDepth, StackDepths
from postlink.jobs.vtables.sites import virtual_calls
from postlink.profiles.flow.graphs import FlowGraphs, flow_graphs
from postlink.profiles.sampled_code import read_once
from postlink.program.binary import Binary, image_of, images_of
from postlink.program.image import Image
from postlink.recordings.reading import Recorded, Recordings, read_counts
from postlink.tables import kernel

T = TypeVar("T")

_MOST_CELLS = 4096
_SMALLEST_CELL = 16
_COLUMNS = {
    "blocks": ("block_functions", "blocks"),
    "frame": ("stack_sizes", "size"),
    "calls": ("call_graph", "calls"),
}


class HeatMap(NamedTuple):
    """The code sections, back to back, cut into cells of equal size."""

    cell_bytes: int
    address: Addresses
    samples: Array
    #: The function at the hottest address of each cell, or else the one at its start.
    function: Column


@dataclass
class Overview:
    """A part is None or empty if the file has nothing for it."""

    inspection: Inspection
    #: `name`, `address`, `size`, and those of `blocks`, `frame`, `calls` and `samples` that exist.
    functions: Table | None = None
    heat: Heat | None = None
    heat_map: HeatMap | None = None
    flow: FlowGraphs | None = None
    virtual_calls: Table | None = None
    stacks: list[RootDepth] = field(default_factory=list)
    #: The same roots, with the stack that interrupts add up to and what no root accounts for.
    depths: StackDepths | None = None
    #: For each kernel table, its sites by key or function, the most first.
    kernel_sites: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    #: Warnings, and why a part was left out.
    notes: list[str] = field(default_factory=list)


def overview(
    binary: Binary, recordings: Recorded, pid: int | None, workers: Workers | None
) -> Overview:
    """A part that cannot be worked out is left out with a warning, and hides no other."""
    result = Overview(inspect(binary))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PostlinkWarning)
        for error in result.inspection.errors.values():
            warn(str(error))
        if isinstance(recordings, Recordings) or (recordings := as_list(recordings)):
            _add_samples(result, binary, read_once(image_of(binary), recordings, workers, pid))
        _add_tables(result, binary)
    result.notes = list(dict.fromkeys(str(warning.message) for warning in caught))
    for note in result.notes:
        warn(note)
    return result


def _add_samples(result: Overview, binary: Binary, recorded: Recordings) -> None:
    image = image_of(binary)
    result.heat = hot(binary, recorded)
    result.heat_map = _heat_map(image, *read_counts(image.file, recorded).ips)
    if result.heat.blocks is not None:
        result.flow = _if_possible("block graphs", lambda: flow_graphs(binary, recorded))
    result.virtual_calls = _if_possible("virtual calls", lambda: virtual_calls(binary, recorded))


def _add_tables(result: Overview, binary: Binary) -> None:
    tables = result.inspection.tables
    if "functions" in tables:
        parts = [_functions(image, result) for image in images_of(binary)]
        result.functions = concatenate([part for part in parts if part is not None])
    is_linked = not any(image.file.is_relocatable for image in images_of(binary))
    if "stack_sizes" in tables and is_linked:
        result.depths = _if_possible("stack depths", lambda: stack_depths(binary))
        roots = result.depths.roots if result.depths else []
        result.stacks = sorted(roots, key=lambda root: (root.bounded, -root.bytes))
    for name in (name for reader in kernel.READERS for name in reader.tables if name in tables):
        if tables[name].rows:
            result.kernel_sites[name] = sites_by_key(binary, name).most_common()


def _if_possible(part: str, work: Callable[[], T]) -> T | None:
    try:
        return work()
    except AbsentError:
        return None
    except PostlinkError as error:
        warn(f"{error}; {part} are left out")
        return None


def _functions(image: Image, result: Overview) -> Table | None:
    index = image.file.functions
    if len(index) == 0:
        return None

    def joined(table: Table, column: str) -> Column:
        return table.column(column).pick(find_rows(table["address"], index.address))

    columns: dict[str, ColumnSource] = {
        "name": index.name_column(np.arange(len(index))),
        "address": Column(index.address, Kind.ADDRESS),
        "size": index.size,
    }
    for title, (name, column) in _COLUMNS.items():
        is_sound = name in result.inspection.tables
        if is_sound and (table := image.find_table(name)) is not None:
            columns[title] = joined(table, column)
    if result.heat:
        columns["samples"] = joined(result.heat.functions, "samples").values
    return image.for_users(Table(columns))


def _heat_map(image: Image, ips: Addresses, counts: Array) -> HeatMap | None:
    file = image.file
    sections = sorted((s for s in file.sections if s.is_code and s.size), key=lambda s: s.address)
    in_code = file.is_code(ips)
    ips, counts = ips[in_code], counts[in_code]
    if len(ips) == 0:
        return None
    cell = max(_SMALLEST_CELL, 1 << (file.code_size // _MOST_CELLS).bit_length())
    starts = np.concatenate(
        [np.uint64(s.address) + np.arange(0, s.size, cell, dtype=np.uint64) for s in sections]
    )
    cells = np.searchsorted(starts, ips, "right") - 1
    samples = np.zeros(len(starts), np.uint64)
    np.add.at(samples, cells, counts)
    named_at = starts.copy()
    hottest_last = np.argsort(counts, kind="stable")
    named_at[cells[hottest_last]] = ips[hottest_last]
    function = file.functions.name_column(file.functions.containing(named_at))
    return HeatMap(cell, starts, samples, function)
