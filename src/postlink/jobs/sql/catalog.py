"""Every table by its name: the file's own, and those that come from recordings of it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from postlink.core.arrays import Array, find_rows, pick
from postlink.core.errors import AbsentError, UsageError
from postlink.core.parallel import Workers
from postlink.core.table import Table
from postlink.core.user_input import as_list
from postlink.core.wording import did_you_mean, option
from postlink.jobs.hot.heat import Heat, hot
from postlink.jobs.vtables.sites import virtual_calls
from postlink.profiles.flow.graphs import FlowGraphs, flow_graphs
from postlink.profiles.sampled_code import read_once
from postlink.program.binary import Binary, image_of
from postlink.recordings.reading import Recorded, Recordings, read_counts
from postlink.tables import block_map, table_names


class SqlTables:
    """Recordings are read once, when the first table that needs them is asked for."""

    def __init__(
        self, binary: Binary, recordings: Recorded, pid: int | None, workers: Workers | None
    ) -> None:
        self.binary = binary
        self.recordings = recordings if isinstance(recordings, Recordings) else as_list(recordings)
        self._pid, self._workers = pid, workers

    @cached_property
    def recorded(self) -> Recordings:
        return read_once(image_of(self.binary), self.recordings, self._workers, self._pid)

    @cached_property
    def heat(self) -> Heat:
        return hot(self.binary, self.recorded)

    @cached_property
    def flow(self) -> FlowGraphs:
        return flow_graphs(self.binary, self.recorded)

    def present(self) -> list[str]:
        names = [name for name in table_names() if self.binary.has_table(name)]
        if self.recordings:
            names += ["function_samples", "other_samples"]
            if self.heat.blocks is not None:
                names += ["block_samples", "block_counts", "edge_counts", "call_counts"]
            counts = read_counts(image_of(self.binary).file, self.recorded)
            if len(counts.accesses.counts) or counts.foreign_accesses:
                names.append("virtual_calls")
        return names

    def table(self, name: str) -> Table:
        if name in _FROM_RECORDINGS:
            if not self.recordings:
                given = option("--recording", "recordings=")
                raise AbsentError(f"the {name} table comes from a recording; give {given}")
            return _FROM_RECORDINGS[name](self)
        if name not in table_names():
            hint = did_you_mean(name, [*table_names(), *_FROM_RECORDINGS])
            raise UsageError(f"there is no table called {name!r}{hint or '; try SHOW TABLES'}")
        table = self.binary.table(name)
        if self.recordings and name == "functions":
            return self._with_function_samples(table)
        if self.recordings and name == "blocks":
            return self._with_block_samples(table)
        return table

    def block_samples(self) -> Table:
        if self.heat.blocks is None:
            image_of(self.binary).required(block_map.READER)
            raise AbsentError("samples cannot be joined to a stale block map", self.binary.path)
        return self.heat.blocks

    def _with_function_samples(self, functions: Table) -> Table:
        """An alias gets none, so that sums stay true."""
        sampled = self.heat.functions
        rows = find_rows(sampled["address"], functions["address"])
        rows[functions.column("alias_of").has_value()] = -1
        return functions.with_columns({"samples": pick(sampled["samples"], rows)})

    def _with_block_samples(self, blocks: Table) -> Table:
        sampled = self.block_samples()
        sampled = sampled.take(sampled.column("id").has_value())
        index = image_of(self.binary).required(block_map.READER).blocks.index
        rows = index.find(sampled.column("address").values)

        def spread(name: str) -> Array:
            values = np.zeros(len(blocks), np.uint64)
            np.add.at(values, rows, sampled.column(name).values)
            return values

        return blocks.with_columns({name: spread(name) for name in ("samples", "executions")})


_FROM_RECORDINGS: dict[str, Callable[[SqlTables], Table]] = {
    "function_samples": lambda catalog: catalog.heat.functions,
    "block_samples": SqlTables.block_samples,
    "other_samples": lambda catalog: catalog.heat.remainders,
    "block_counts": lambda catalog: catalog.flow.blocks,
    "edge_counts": lambda catalog: catalog.flow.edges,
    "call_counts": lambda catalog: catalog.flow.calls,
    "virtual_calls": lambda catalog: virtual_calls(catalog.binary, catalog.recorded),
}
