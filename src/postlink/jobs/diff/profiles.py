"""How far two profiles agree, and the functions that moved most."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from postlink.core.arrays import LARGEST_U64
from postlink.core.errors import AbsentError, UsageError, warn
from postlink.core.names import NO_SYMBOL
from postlink.core.table import Column, Kind, Table
from postlink.objfile.data_file import ProfileFile
from postlink.profiles import tables
from postlink.profiles.model import SampleProfile, guid_of
from postlink.program.binary import Binary, image_of, images_of


@dataclass(frozen=True)
class ProfileDiff:
    """A share is of one profile's own counts, so the length of a run does not matter."""

    #: The sum over all locations of the smaller share: 1 if they agree, 0 if they have nothing in
    #: common. None for profiles whose locations mean different things.
    overlap: float | None
    #: The same over whole functions.
    function_overlap: float
    old_total: int
    new_total: int
    #: Those that differ, by falling `moved`: `name`, `status`, `old_count`, `new_count`,
    #: `old_share`, `new_share` and `moved`, which is the function's part of what does not overlap.
    functions: Table


class _Weights(NamedTuple):
    #: Names can be compared within a family, and locations within a kind.
    family: str
    kind: str
    #: By function, and then by location.
    counts: dict[str, Counter[Hashable]]


def is_profile(binary: Binary) -> bool:
    return isinstance(images_of(binary)[0].file, ProfileFile)


def diff_profiles(old: Binary, new: Binary) -> ProfileDiff:
    """Compare two sample profiles, fdata files or cluster files, each from `postlink.open`."""
    before, after = _weights_of(old, new), _weights_of(new, old)
    if before.family != after.family:
        cause = f"a {after.family} cannot be compared with {old.path}, which is a {before.family}"
        raise UsageError(cause, new.path)
    by_location = before.kind == after.kind
    if not by_location:
        kinds = f"its kind ({after.kind}) is not that of {old.path} ({before.kind})"
        warn(f"{new.path}: {kinds}, so only whole functions are compared")
    old_total, new_total = _total(before, old), _total(after, new)
    # Shares are in parts of the product of the totals, so that equal ones are exactly equal.
    whole, rows = old_total * new_total, []
    apart = functions_apart = 0
    for name in before.counts.keys() | after.counts.keys():
        ours, theirs = (side.counts.get(name, Counter()) for side in (before, after))
        as_one = abs(ours.total() * new_total - theirs.total() * old_total)
        places = ours.keys() | theirs.keys()
        moved = sum(abs(ours[at] * new_total - theirs[at] * old_total) for at in places)
        apart, functions_apart = apart + moved, functions_apart + as_one
        if amount := moved if by_location else as_one:
            rows.append((amount / (2 * whole), name, ours.total(), theirs.total()))
    rows.sort(key=lambda row: (-row[0], row[1]))
    overlap = 1 - apart / (2 * whole) if by_location else None
    functions = _as_table(rows, old_total, new_total)
    return ProfileDiff(overlap, 1 - functions_apart / (2 * whole), old_total, new_total, functions)


def _as_table(rows: list[tuple[float, str, int, int]], old_total: int, new_total: int) -> Table:
    statuses = (
        "changed" if old and new else "added" if new else "removed" for *_, old, new in rows
    )
    columns = {
        "name": Column.of_strings((row[1] for row in rows), Kind.SYMBOL),
        "status": Column.of_strings(statuses),
    }
    for side, at, total in (("old", 2, old_total), ("new", 3, new_total)):
        counts = [int(row[at]) for row in rows]
        columns[f"{side}_count"] = Column(
            np.array([min(n, LARGEST_U64) for n in counts], np.uint64)
        )
        columns[f"{side}_share"] = Column(np.array([n / total for n in counts], float))
    return Table({**columns, "moved": np.array([row[0] for row in rows], float)})


def _total(weights: _Weights, binary: Binary) -> int:
    if not (total := sum(counts.total() for counts in weights.counts.values())):
        raise AbsentError("all its counts are 0, so there is nothing to compare", binary.path)
    return total


def _weights_of(binary: Binary, other: Binary) -> _Weights:
    if not is_profile(binary):
        raise UsageError(
            f"it is no profile, so it cannot be compared with {other.path}", binary.path
        )
    if profile := _sample_profile(binary):
        return _by_source(profile, _sample_profile(other))
    if binary.has_table("bolt_counts"):
        return _by_branch(binary.table("bolt_counts"))
    return _by_block(binary.table("cluster_blocks"))


def _sample_profile(binary: Binary) -> SampleProfile | None:
    reading = is_profile(binary) and image_of(binary).reading(tables.SAMPLES)
    return reading.profile if reading else None


def _by_source(profile: SampleProfile, other: SampleProfile | None) -> _Weights:
    """Counts go to the function whose source ran, so a change of inlining moves nothing."""
    counts: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
    unhashed = {}
    if profile.hashed_names and other and not other.hashed_names:
        unhashed = {str(guid_of(name)): name for name in other.names()}
    for function in profile.iter_counted():
        counts[unhashed.get(function.name, function.name)].update(function.lines)
    return _Weights("sample profile", profile.location_kind, counts)


def _by_branch(table: Table) -> _Weights:
    counts: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
    has_branches = "target" in table
    names = ["source", "count", "source_offset", *("target", "target_offset") * has_branches]
    for source, count, *place in zip(*(table[name].tolist() for name in names), strict=True):
        # Outside any symbol, an offset is an address that changes from run to run.
        counts[source or NO_SYMBOL][(place[0] if source else 0, *place[1:])] += count
    return _Weights("BOLT profile", "branches" if has_branches else "no_lbr", counts)


def _by_block(table: Table) -> _Weights:
    """Without counts, each block weighs 1, and is the same if it follows the same block."""
    counts: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
    has_counts, last = table.column("count").has_value().any(), None
    for row in table:
        block = row.block, row.clone
        if has_counts:
            counts[row.function][block] += row.count or 0
        elif row.position is not None:
            counts[row.function][last if row.position else None, block] += 1
        last = block
    return _Weights("cluster file", "block counts" if has_counts else "block order", counts)
