"""Branch counts as BOLT wants them. This needs symbols, but no block map.

BOLT takes taken branches and fall-throughs alike, each from one place in a symbol to another.
Its blocks are not the compiler's: they end at every jump. So they are found here as BOLT finds
them, from the code. A fall-through inside one of its blocks would make it call the profile stale.
"""

from collections import Counter
from functools import partial

import numpy as np

from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.arch.instructions import Instructions
from postlink.core.arrays import (
    Array,
    Indices,
    Mask,
    find_rows,
    find_sorted,
    pick,
    run_heads,
    totals,
)
from postlink.core.errors import AbsentError, warn
from postlink.core.parallel import Workers
from postlink.core.table import Column, Kind, Table
from postlink.objfile.base import ObjectFile
from postlink.objfile.symbols import LOCAL, UNDEFINED, SymbolType, how_to_unstrip
from postlink.profiles.flow.observed import signed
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


def bolt_profile(
    binary: Binary, recordings: Recorded, *, pid: int | None = None, workers: Workers | None = None
) -> Table:
    """A row for each branch and fall-through, with BOLT's names for the symbols.

    The columns are `source`, `source_offset`, `target`, `target_offset` and `count`. Timer
    samples give a row for each sampled place, and no target columns.
    """
    image = image_of(binary)
    check_is_as_linked(image.file)
    counts = read_checked_counts(image, recordings, workers, pid, refuse=True)
    profile = _profile(image.file, counts)
    warn_if_too_few(image.file.name, counts)
    return profile


def _profile(file: ObjectFile, counts: Counts) -> Table:
    if len(counts.branches.counts):
        *ends, count = _branch_rows(file, counts)
    else:
        warn(
            f"{file.name}: the recording has no branch samples, from which BOLT gains little or "
            "nothing; record with `postlink record`, or with `perf record -b`"
        )
        ends, count = [counts.ips.address], counts.ips.counts
    entries = [file.functions.containing(addresses) for addresses in ends]
    known = np.max(entries, axis=0) >= 0
    if not known.any():
        cause = f"no sample is in a named function; {how_to_unstrip()}"
        raise AbsentError(cause, file.name)
    used = np.unique(np.concatenate(entries))
    used = used[used >= 0]
    names = _bolt_names(file, file.functions.rows[used])
    columns = {}
    for side, addresses, entry in zip(("source", "target"), ends, entries, strict=False):
        offsets = np.where(entry >= 0, addresses - pick(file.functions.address, entry), 0)
        columns[side] = Column(find_sorted(used, entry), Kind.TEXT, names)
        columns[f"{side}_offset"] = Column(offsets, Kind.HEX)
    return Table({**columns, "count": count}).take(known)


def _branch_rows(file: ObjectFile, counts: Counts) -> Branches:
    """Jumps, calls and fall-throughs. BOLT takes a return to be a sign of a stale profile."""
    functions, taken = Functions(file), counts.branches
    touched = functions.holding(np.concatenate([taken.source, taken.target]))
    code = architecture_of(file).decode(functions.address[touched], functions.size[touched])
    row_at = partial(find_rows, code.address)
    source, target, end = map(row_at, counts.traces[:3])
    passing = _passes(code, source, target, end, signed(counts.traces.counts))
    starts = block_starts(code, target[pick(code.having(*JUMPS), source)], ENDS_BOLT_BLOCK)
    rows = np.flatnonzero(starts[1:] & (passing[:-1] > 0))
    falling = Branches(code.address[rows], code.address[rows + 1], passing[rows].astype(np.uint64))
    kept = ~_is_return(code, row_at(taken.source), row_at(taken.target))
    return Branches._make(np.concatenate([a[kept], b]) for a, b in zip(taken, falling, strict=True))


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


def _bolt_names(file: ObjectFile, rows: Indices) -> list[str]:
    """BOLT numbers the local symbols of each name from 1, in the order of their addresses."""
    symbols = file.symbols
    names = {row: symbols.names[row] for row in rows.tolist()}
    wanted = set(names.values())
    is_place = (symbols.section != UNDEFINED) & (symbols.type != SymbolType.FILE)
    local = np.flatnonzero(is_place & (symbols.binding == LOCAL))
    seen: Counter[str] = Counter()
    for row in local[np.argsort(symbols.address[local], kind="stable")].tolist():
        if (name := symbols.names[row]) in wanted:
            seen[name] += 1
            if row in names:
                names[row] = f"{name}/{seen[name]}"
    return list(names.values())
