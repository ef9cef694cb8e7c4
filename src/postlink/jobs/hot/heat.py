"""Where samples fall: by function, by block, and what is left over."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from postlink.core.arrays import Addresses, Array, Indices, pick, sum_by_key
from postlink.core.errors import warn
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import how_to_unstrip
from postlink.profiles.flow.observed import runs_through
from postlink.profiles.sampled_code import read_checked_counts, read_once
from postlink.program.binary import Binary, image_of
from postlink.recordings.counts import BAD_RANGE, Ranges, Remainder
from postlink.recordings.measures import Measure
from postlink.recordings.reading import Recorded, measure_of
from postlink.tables import block_map
from postlink.tables.block_map import Blocks
from postlink.tables.reader import stale_warnings

NO_FUNCTION = "no function"


@dataclass(frozen=True)
class Heat:
    """Hottest first. With `remainders`, the rows of either table add up to the totals.

    A sample counts where its ip is. A range is a straight run of code between two neighbouring
    entries of a branch stack, and counts where it starts.
    """

    functions: Table
    #: None without a block map. A row with no `id` is a function's code that is in no block.
    blocks: Table | None
    remainders: Table
    recordings: int
    samples: int
    ranges: int
    #: What the samples measure: "time", "branches", "events", "mixed" or "unknown".
    measure: Measure = "unknown"

    def of_function(self, address: int) -> "Heat":
        """Only the rows of the function that starts at `address`, and no remainders."""
        functions, blocks = self.functions, self.blocks
        return replace(
            self,
            functions=functions.take(functions["address"] == address),
            blocks=None if blocks is None else blocks.take(blocks["function_address"] == address),
            remainders=self.remainders.take(slice(0)),
        )


def hot(
    binary: Binary,
    recordings: Recorded,
    *,
    workers: Workers | None = None,
    pid: int | None = None,
) -> Heat:
    """Sum recordings, directories of them and `@lists`, by function and by block."""
    image = image_of(binary)
    recordings = read_once(image, recordings, workers, pid)
    counts = read_checked_counts(image, recordings, workers, pid)
    file, ips, ranges = image.file, counts.ips, counts.ranges
    reading = image.reading(block_map.READER)
    blocks = reading.blocks if reading and not stale_warnings(file, "the block map") else None

    # No straight run leads from one function into another.
    is_good = file.functions.containing(ranges.start) == file.functions.containing(ranges.end)
    start, end, runs = (column[is_good] for column in ranges)
    address = np.concatenate([ips.address, start])
    sampled = np.concatenate([ips.counts, np.zeros_like(runs)])
    started = np.concatenate([np.zeros_like(ips.counts), runs])
    block, function = _locate(file, blocks, address)
    known = function != 0
    if not known.any():
        warn(f"{file.name}: no sample is in a known function; {how_to_unstrip()}")
    elif file.is_stripped:
        cause = "the file is stripped, so only exported functions have names"
        warn(f"{file.name}: {cause}; {how_to_unstrip()}")

    remainders = dict(counts.remainders)
    crossing = int(ranges.counts[~is_good].sum())
    remainders[BAD_RANGE, ""] = Remainder(0, remainders.get((BAD_RANGE, ""), (0, 0))[1] + crossing)
    remainders |= _by_section(file, address[~known], sampled[~known], started[~known])
    hits = (function[known], block[known], sampled[known], started[known])
    by_block = None
    if blocks is not None:
        executions = runs_through(Ranges(start, end, runs), blocks.fields.address)
        executions[blocks.fields.size == 0] = 0
        by_block = _block_table(file, blocks, counts.samples, hits, executions)
    return Heat(
        functions=_function_table(file, counts.samples, *sum_by_key(hits[:1], hits[2:])),
        blocks=by_block,
        remainders=_remainder_table(remainders, counts.samples),
        recordings=counts.recordings,
        samples=counts.samples,
        ranges=int(runs.sum()) + crossing + sum(r.ranges for r in counts.remainders.values()),
        measure=measure_of(recordings),
    )


def _locate(file: ObjectFile, blocks: Blocks | None, address: Addresses) -> tuple[Indices, Array]:
    """The row of each address's block or -1, and the address of its function or 0."""
    function = pick(file.functions.address, file.functions.containing(address))
    if blocks is None:
        return np.full(len(address), -1), function
    block = blocks.index.find(address)
    # The cold part of a split function has a symbol of its own, but is not another function.
    owner = pick(blocks.function_address, pick(blocks.record, block, -1))
    return block, np.where(block >= 0, owner, function)


def _function_table(
    file: ObjectFile, total: int, address: Addresses, samples: Array, ranges: Array
) -> Table:
    columns = {
        "function": file.function_names(address),
        "address": Column(address, Kind.ADDRESS),
        "size": Column(file.functions.size).pick(file.functions.starting_at(address)),
        **_count_columns(samples, ranges, total),
    }
    return _hottest_first(columns, samples, ranges)


def _block_table(
    file: ObjectFile, blocks: Blocks, total: int, hits: tuple[Array, ...], executions: Array
) -> Table:
    # A block that a range only passed through has a row too.
    ran = np.flatnonzero(executions)
    zeros = np.zeros(len(ran), np.uint64)
    passed = (blocks.function_address[blocks.record[ran]], ran, zeros, zeros)
    columns = [np.concatenate(pair) for pair in zip(hits, passed, strict=True)]
    function, block, samples, ranges = sum_by_key(columns[:2], columns[2:])
    table = {
        "function": file.function_names(function),
        "id": Column(blocks.fields.id).pick(block),
        "address": Column(blocks.fields.address, Kind.ADDRESS).pick(block),
        "size": Column(blocks.fields.size).pick(block),
        **_count_columns(samples, ranges, total),
        "executions": Column(executions).pick(block),
        "function_address": Column(function, Kind.ADDRESS),
    }
    return _hottest_first(table, samples, pick(executions, block))


def _by_section(
    file: ObjectFile, address: Addresses, samples: Array, ranges: Array
) -> dict[tuple[str, str], Remainder]:
    """The binary's own code that has no symbol, such as its PLT."""
    found: dict[tuple[str, str], Remainder] = {}
    sums = sum_by_key([file.section_at(address)], [samples, ranges])
    for number, sampled, started in zip(*(column.tolist() for column in sums), strict=True):
        section = f" {file.sections[number].name}" if number >= 0 else ""
        key = (NO_FUNCTION, Path(file.name).name + section)
        earlier = found.get(key, Remainder(0, 0))
        found[key] = Remainder(earlier.samples + sampled, earlier.ranges + started)
    return found


def _remainder_table(remainders: dict[tuple[str, str], Remainder], total: int) -> Table:
    keys = sorted(key for key, remainder in remainders.items() if any(remainder))
    samples, ranges = np.array([remainders[key] for key in keys], np.uint64).reshape(-1, 2).T
    columns = {
        "reason": Column.of_strings(reason for reason, _ in keys),
        "file": Column.of_strings(path or None for _, path in keys),
        **_count_columns(samples, ranges, total),
    }
    return _hottest_first(columns, samples, ranges)


def _count_columns(samples: Array, ranges: Array, total: int) -> dict[str, Column]:
    percent = samples * 100.0 / max(total, 1)
    return {"samples": Column(samples), "percent": Column(percent), "ranges": Column(ranges)}


def _hottest_first(columns: dict[str, Column], first: Array, second: Array) -> Table:
    return Table(columns).take(np.lexsort((~second, ~first)))
