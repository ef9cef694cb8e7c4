"""The part of a comparison that is about bytes in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from postlink.core.errors import UsageError, warn
from postlink.core.files import PathLike
from postlink.core.table import Table
from postlink.core.wording import option
from postlink.jobs.diff import sizes
from postlink.jobs.diff.budgets import Check, Limits, check_limits
from postlink.jobs.diff.sizes import Grouping
from postlink.program.binary import Binary, image_of, images_of
from postlink.program.firmware import firmware_interrupts


class Total(NamedTuple):
    old: int
    new: int

    @property
    def difference(self) -> int:
        return self.new - self.old


@dataclass(frozen=True)
class MemoryDiff:
    #: text, data, bss and total as binutils' `size` counts them; and flash and ram.
    totals: dict[str, Total]
    #: The rows that differ, the largest change first: `name`, `kind`, `status`, `old_name`, and
    #: for size, flash and ram `old_M`, `new_M` and `M_difference`, which sums to that of `totals`.
    changes: Table
    #: What a row of `changes` is.
    by: Grouping
    #: The same by section.
    sections: Table
    limits: list[Check]
    is_firmware: bool

    @property
    def exceeded(self) -> list[Check]:
        return [check for check in self.limits if check.is_exceeded]


def check_request(by: Grouping, maps: Sequence[PathLike] | None) -> None:
    if by not in get_args(Grouping):
        raise UsageError(f"by must be symbol, section, file or library, not {by!r}")
    if maps is not None and (by not in ("file", "library") or len(maps) != 2):
        raise UsageError(
            f"{option('--maps')} takes the old and the new link map, "
            f"and needs {option('--by')} file or library"
        )


def compare_memory(
    old: Binary,
    new: Binary,
    by: Grouping,
    maps: Sequence[PathLike] | None,
    max_growth: Limits,
    max_size: Limits,
) -> MemoryDiff:
    before, after = sizes.memory_totals(old), sizes.memory_totals(new)
    totals = {name: Total(before[name], after[name]) for name in before}
    old_sections, new_sections = sizes.section_sizes(old), sizes.section_sizes(new)
    by_section = {
        name: Total(old_sections.get(name, 0), new_sections.get(name, 0))
        for name in old_sections | new_sections
    }
    limits = check_limits(by_section | totals, max_growth, max_size)
    files = [images_of(binary)[0].file for binary in (old, new)]
    stripped = [file.name for file in files if file.is_stripped]
    if by == "symbol" and len(stripped) == 1:
        warn(f"{stripped[0]}: it is stripped, so sizes are compared by section")
        by = "section"
    if maps and any(image_of(binary).file.is_relocatable for binary in (old, new)):
        raise UsageError("link maps are for linked programs")
    changes = (
        sizes.compare_symbols(old, new)
        if by == "symbol"
        else sizes.compare_groups(old, new, by, maps or (None, None))
    )
    sections = sizes.compare_groups(old, new, "section")
    is_firmware = firmware_interrupts(files[1]) is not None
    return MemoryDiff(totals, changes, by, sections, limits, is_firmware)
