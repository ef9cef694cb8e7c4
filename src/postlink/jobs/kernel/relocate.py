"""Rewrites a kernel's tables to follow code that has moved."""

import os
from collections.abc import Iterable

import numpy as np

from postlink.arch.patch_sites import holds
from postlink.arch.x86_64.patch_sites import LONG_LABELS, SHORT_LABELS, out_of_short_reach
from postlink.core.arrays import Addresses, Mask, pick
from postlink.core.errors import UsageError
from postlink.core.files import PathLike
from postlink.jobs.kernel.moves import Moves, read_moves
from postlink.jobs.kernel.patches import Patch, read_for_rewriting, replacing, write_patched
from postlink.jobs.kernel.relocate_orc import relocate_orc
from postlink.objfile.base import ObjectFile
from postlink.program.binary import Binary, image_of
from postlink.tables.kernel import references
from postlink.tables.kernel.entries import Entries, KernelReading
from postlink.tables.kernel.landmarks import landmark
from postlink.tables.kernel.memory import describe_place
from postlink.tables.kernel.orc import OrcReading

#: The kernel searches these by bisection. The order of others is free, or has a meaning.
_SORTED = ("exceptions", "mcount")


def relocate_kernel(
    binary: Binary, moves: Iterable[tuple[int, int, int]] | PathLike, output: PathLike
) -> dict[str, int]:
    """Write a copy of vmlinux whose tables follow `moves`. The code is the caller's to move.

    Each move is an old start, an old end (exclusive) and a new start; a path names a file of them.
    Returns how many entries of each table moved.
    """
    file, readings = image_of(binary).file, read_for_rewriting(binary, output)
    plan = Moves(read_moves(moves) if isinstance(moves, str | os.PathLike) else moves)
    for error in readings.errors.values():
        raise error  # A table that is left behind makes a kernel that fails later, or in silence.
    _check_ranges(file, plan)
    _check_references(file, plan)

    patches: list[Patch] = []
    counts = {}
    for name, reading in readings.tables.items():
        counts[name] = int(_moved_rows(reading.entries, plan).sum())
        if isinstance(reading, OrcReading):
            patches += relocate_orc(reading, plan)
        else:
            _check_sites(file, name, reading, plan)
            patches += _relocated(reading.entries, plan, sort=name in _SORTED)
    for name, entries in references.iter_followers(file):
        counts[name] = counts.get(name, 0) + int(_moved_rows(entries, plan).sum())
        patches += _relocated(entries, plan, sort=False)
    write_patched(file, patches, output)
    return counts


def _moved_rows(entries: Entries, moves: Moves) -> Mask:
    moved = np.zeros(len(entries), bool)
    for field in entries.layout.code:
        moved |= moves.leaving(entries.addresses(field)) >= 0
    return moved


def _relocated(entries: Entries, moves: Moves, sort: bool) -> list[Patch]:
    if not _moved_rows(entries, moves).any():
        return []
    fields = {field: moves.forward(entries.addresses(field)) for field in entries.layout.code}
    order = np.argsort(fields["site"], kind="stable") if sort else None
    return [replacing(entries, entries.encoded(fields, order))]


def _refuse(file: ObjectFile, addresses: Addresses, reason: str) -> None:
    if len(addresses):
        place = describe_place(file, int(addresses[0]))
        raise UsageError(f"cannot relocate: {place} {reason}", file.name)


def _check_ranges(file: ObjectFile, moves: Moves) -> None:
    last = moves.size - np.uint64(1)
    for starts in (moves.old, moves.new):
        inside = file.is_code(starts) & (file.section_at(starts) == file.section_at(starts + last))
        _refuse(file, starts[~inside], "begins a range that is not all in one section of code")
    # Code outside these bounds is freed after boot, or is not taken for the kernel's own.
    low, high = landmark(file, "_stext"), landmark(file, "_etext")
    allowed = file.section_at(moves.new) == file.section_at(moves.old)
    if low is not None and high is not None:
        was_resident = (moves.old >= low) & (moves.old < high)
        allowed = (moves.new >= low) & (moves.new + last < high) | allowed & ~was_resident
    _refuse(file, moves.new[~allowed], "begins a new range that is not within _stext.._etext")


def _check_references(file: ObjectFile, moves: Moves) -> None:
    for name, starts, sizes in references.iter_anchors(file):
        nearest = np.searchsorted(moves.old + moves.size, starts, "right")
        nearest[nearest == len(moves.old)] = -1
        overlaps = (nearest >= 0) & (pick(moves.old, nearest) < starts + sizes)
        _refuse(file, starts[overlaps], f"is named by {name}, which postlink does not rewrite")


def _check_sites(file: ObjectFile, name: str, reading: KernelReading, moves: Moves) -> None:
    sites, entries = reading.sites, reading.entries
    overwritten = (moves.arriving(sites) >= 0) & (moves.leaving(sites) < 0)
    _refuse(file, sites[overwritten], f"is in a new range, but has an entry in {name} that stays")
    if "length" in entries:
        last = np.maximum(entries["length"], 1) - np.uint64(1)
        torn = moves.forward(sites + last) != moves.forward(sites) + last
        _refuse(file, sites[torn], f"is a site in {name} of which only a part moves")
    if name == "jump_labels":
        targets = entries.addresses("target")
        new_sites, new_targets = moves.forward(sites), moves.forward(targets)
        # The code may be at its new place already, with a jump of another size, or not yet.
        arrived = holds(file, new_sites, *SHORT_LABELS, *LONG_LABELS)
        is_short = holds(file, np.where(arrived, new_sites, sites), *SHORT_LABELS)
        stretched = is_short & (new_targets - new_sites != targets - sites)
        too_far = stretched & out_of_short_reach(new_sites, new_targets)
        _refuse(file, sites[too_far], "is a 2-byte jump label that would not reach its target")
