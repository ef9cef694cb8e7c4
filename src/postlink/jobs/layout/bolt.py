"""Branch counts as BOLT wants them. This needs symbols, but no block map.

BOLT takes taken branches and fall-throughs alike, each from one place in a symbol to another.
Its blocks are not the compiler's: they end at every jump. So they are found here as BOLT finds
them, from the code. A fall-through inside one of its blocks would make it call the profile stale.

For a binary that BOLT itself wrote, the places are translated back, and the blocks are those of
its translation table. The profile is then for the binary that BOLT was given.
"""

from collections import Counter
from functools import partial

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import (
    Addresses,
    Array,
    Indices,
    Mask,
    find_rows,
    find_sorted,
    pick,
    run_heads,
    totals,
)
from postlink.core.errors import AbsentError, UnsupportedError, warn
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import LOCAL, UNDEFINED, SymbolType, how_to_unstrip
from postlink.profiles.flow.observed import as_int64
from postlink.profiles.sample_size import warn_if_too_few
from postlink.profiles.sampled_code import read_checked_counts
from postlink.program.binary import Binary, image_of
from postlink.program.control_flow import (
    CALLS,
    ENDS_BOLT_BLOCK,
    JUMPS,
    block_starts,
    check_is_as_linked,
)
from postlink.program.functions import Functions
from postlink.recordings.counts import Branches, Counts
from postlink.recordings.reading import Recorded
from postlink.tables import bolt_translation
from postlink.tables.bolt_translation import BoltTranslation
from postlink.tables.reader import is_rewritten


def bolt_profile(
    binary: Binary, recordings: Recorded, *, pid: int | None = None, workers: Workers | None = None
) -> Table:
    """A row for each branch and fall-through, with BOLT's names for the symbols.

    The columns are `source`, `source_offset`, `target`, `target_offset` and `count`. Timer
    samples give a row for each sampled place, and no target columns. If BOLT wrote the binary,
    with -enable-bat, the rows are for its input, and have a column `translated`.
    """
    check_can_profile(binary)
    image = image_of(binary)
    counts = read_checked_counts(image, recordings, workers, pid, refuse=True)
    profile = _profile(image.file, counts, image.reading(bolt_translation.READER))
    warn_if_too_few(image.file.name, counts)
    return profile


def check_can_profile(binary: Binary) -> None:
    """To be asked before the recordings are read, which can take long."""
    image = image_of(binary)
    if image.reading(bolt_translation.READER) is None:
        if is_rewritten(image.file):
            cause = "BOLT rewrote this file's code; use the binary from before BOLT"
            raise UnsupportedError(f"{cause}, or run llvm-bolt with -enable-bat", image.file.name)
        check_is_as_linked(image.file)


def _profile(file: ObjectFile, counts: Counts, translation: BoltTranslation | None) -> Table:
    if len(counts.branches.counts):
        *ends, count = _branch_rows(file, counts, translation)
    else:
        warn(
            f"{file.name}: the recording has no branch samples, from which BOLT gains little or "
            "nothing; record with `postlink record`, or with `perf record -b`"
        )
        ends, count = [counts.ips.address], counts.ips.counts
    entries = [file.functions.containing(addresses) for addresses in ends]
    offsets = [a - pick(file.functions.address, e) for a, e in zip(ends, entries, strict=True)]
    if translation is not None:
        for side, addresses in enumerate(ends):
            starts, offsets[side] = translation.translate(addresses, exact=side == len(ends) - 1)
            entries[side] = np.where(entries[side] >= 0, file.functions.starting_at(starts), -1)
    known = np.max(entries, axis=0) >= 0
    if not known.any():
        cause = f"no sample is in a named function; {how_to_unstrip()}"
        raise AbsentError(cause, file.name)
    used = np.unique(np.concatenate(entries))
    used = used[used >= 0]
    names = _bolt_names(file, file.functions.rows[used], by_file=translation is not None)
    columns = {}
    for label, entry, offset in zip(("source", "target"), entries, offsets, strict=False):
        columns[label] = Column(find_sorted(used, entry), Kind.TEXT, names)
        columns[f"{label}_offset"] = Column(np.where(entry >= 0, offset, 0), Kind.HEX)
    marked = {} if translation is None else {"translated": np.ones(len(count), bool)}
    return Table({**columns, "count": count, **marked}).take(known)


def _branch_rows(file: ObjectFile, counts: Counts, translation: BoltTranslation | None) -> Branches:
    """Jumps, calls and fall-throughs. BOLT takes a return to be a sign of a stale profile."""
    functions, taken = Functions(file), counts.branches
    touched = functions.holding(np.concatenate([taken.source, taken.target]))
    code = architecture_of(file).decode(functions.address[touched], functions.size[touched])
    row_at = partial(find_rows, code.address)
    source, target, end = map(row_at, counts.traces[:3])
    passing = _passes(code, source, target, end, as_int64(counts.traces.counts))
    starts = block_starts(code, target[pick(code.having(*JUMPS), source)], ENDS_BOLT_BLOCK)
    leaves_from = code.address
    if translation is not None:
        starts, leaves_from = _translated_blocks(code, starts, translation)
    rows = np.flatnonzero(starts[1:] & (passing[:-1] > 0))
    falling = Branches(leaves_from[rows], code.address[rows + 1], passing[rows].astype(np.uint64))
    kept = ~_is_return(code, row_at(taken.source), row_at(taken.target))
    return Branches._make(np.concatenate([a[kept], b]) for a, b in zip(taken, falling, strict=True))


def _translated_blocks(
    code: Instructions, starts: Mask, translation: BoltTranslation
) -> tuple[Mask, Addresses]:
    """Where blocks start, and for each instruction the place that a fall-through is said to leave.

    In code that BOLT moved, that is the block's start, as its last instruction may be BOLT's own.
    """
    entries, is_moved = translation.entries, translation.covers(code.address)
    is_listed = np.isin(code.address, entries.address[entries.is_branch == 0])
    starts = np.where(is_moved, is_listed, starts) | run_heads(code.owner)
    block_start = code.address[starts][np.cumsum(starts) - 1]
    return starts, np.where(is_moved, block_start, code.address)


def _passes(
    code: Instructions, source: Indices, first: Indices, last: Indices, runs: Array
) -> Array:
    """How often each instruction went on to the next, given each branch and the run after it."""
    valid = (first >= 0) & (first <= last) & (pick(code.owner, first) == pick(code.owner, last))
    # The run after a return is a fall-through from the call before it.
    resumes = _is_return(code, source, first) & _follows_call(code, first)
    starts = totals((first - resumes)[valid], runs[valid], len(code))
    return np.cumsum(starts - totals(last[valid], runs[valid], len(code)))


def _is_return(code: Instructions, source: Indices, target: Indices) -> Mask:
    """Code in another file cannot be seen, so there only the target tells."""
    return np.where(source < 0, _follows_call(code, target), pick(code.having(Flow.RETURN), source))


def _follows_call(code: Instructions, rows: Indices) -> Mask:
    follows = np.roll(code.having(*CALLS), 1) & ~run_heads(code.owner)
    return pick(follows, rows)


def _bolt_names(file: ObjectFile, rows: Indices, by_file: bool) -> list[str]:
    """BOLT numbers the local symbols of each name from 1, in the order of their addresses.

    It also knows them as `name/file.c/1`, which still holds once it has changed that order.
    """
    symbols = file.symbols
    names = {row: symbols.names[row] for row in rows.tolist()}
    wanted = set(names.values())
    is_place = (symbols.section != UNDEFINED) & (symbols.type != SymbolType.FILE)
    local = np.flatnonzero(is_place & (symbols.binding == LOCAL))
    files = np.flatnonzero((symbols.type == SymbolType.FILE) & by_file)
    seen: Counter[str] = Counter()
    for row in local[np.argsort(symbols.address[local], kind="stable")].tolist():
        if (name := symbols.names[row]) in wanted:
            before = files.searchsorted(row)
            if before and (source_file := symbols.names[files[before - 1]]):
                name = f"{name}/{source_file}"
            seen[name] += 1
            if row in names:
                names[row] = f"{name}/{seen[name]}"
    return list(names.values())
