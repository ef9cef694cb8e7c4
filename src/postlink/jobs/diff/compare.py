"""What changed between two builds."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from postlink.core.errors import AbsentError, CorruptError, warn
from postlink.core.files import PathLike
from postlink.core.names import NO_SYMBOL
from postlink.core.suffixes import origin
from postlink.core.table import Column, ColumnSource, Kind, Table
from postlink.jobs.diff.budgets import Limits
from postlink.jobs.diff.memory import MemoryDiff, Total, check_request, compare_memory
from postlink.jobs.diff.sizes import Grouping
from postlink.program.binary import Binary, images_of
from postlink.program.image import absent
from postlink.tables.kernel import readers as kernel

K = TypeVar("K")

STATUSES = ("added", "removed", "changed", "unchanged")


@dataclass(frozen=True)
class Diff:
    #: For each measure that both files have, its sum over all functions.
    totals: dict[str, Total]
    #: How many names have each of `STATUSES`.
    counts: dict[str, int]
    #: The functions that differ, the largest change first: `name`, `status`, and for each measure
    #: `old_M`, `new_M` and `M_difference`. Each difference column sums to that of `totals`.
    functions: Table
    #: For kernels, the number of sites in each table.
    site_totals: dict[str, Total]
    #: The groups of sites that differ: `table`, `key`, `old`, `new` and `difference`.
    sites: Table
    #: For ELF files, every byte that takes memory, and the limits on those.
    memory: MemoryDiff | None = None


def diff(
    old: Binary,
    new: Binary,
    *,
    by: Grouping = "symbol",
    maps: Sequence[PathLike] | None = None,
    max_growth: Limits | None = None,
    max_size: Limits | None = None,
) -> Diff:
    """Compare symbols by name. Several of one name, such as static ones, count as one.

    `maps` are the old and the new link map, which tell files and libraries exactly. A limit, such
    as `{"flash": "2%"}`, raises nothing when it is passed: see `memory.exceeded`.
    """
    check_request(by, maps)
    before, after = (images_of(binary)[0].file.machine_name for binary in (old, new))
    if before != after:
        warn(f"{new.path}: it is for {after}, but {old.path} is for {before}")
    sums = {
        measure: (_sums(old, table, read), _sums(new, table, read))
        for measure, (table, read) in _MEASURES.items()
        if _both_have(old, new, table)
    }
    tables = [name for reader in kernel.READERS for name in reader.tables]
    sites = {
        t: (sites_by_key(old, t), sites_by_key(new, t))
        for t in tables
        if _both_have(old, new, t, True)
    }
    memory = None
    if _both_have(old, new, "memory"):
        memory = compare_memory(old, new, by, maps, max_growth or {}, max_size or {})
    elif max_growth or max_size or by != "symbol":
        raise absent("memory", images_of(new if old.has_table("memory") else old)[0].file)
    if not sums and not sites and not memory:
        cause = f"has no table in common with {old.path}; compare files that are not stripped"
        raise AbsentError(cause, new.path)
    functions, counts = _compare_functions(sums)
    return Diff(_totals(sums), counts, functions, _totals(sites), _compare_sites(sites), memory)


def _without_aliases(table: Table) -> Iterable[tuple[str | None, int]]:
    return _named("name", "size")(table.take(~table.column("alias_of").has_value()))


def _named(name: str, value: str) -> Callable[[Table], Iterable[tuple[str | None, int]]]:
    return lambda table: zip(table[name].tolist(), table[value].tolist(), strict=True)


_MEASURES = {
    "size": ("functions", _without_aliases),
    "blocks": ("block_functions", _named("function", "blocks")),
    "frame": ("stack_sizes", _named("function", "size")),
    "calls": ("call_graph", _named("function", "calls")),
}


def _both_have(old: Binary, new: Binary, table: str, or_empty: bool = False) -> bool:
    """With `or_empty`, a kernel that really has no such table counts as having an empty one."""
    lacking = [binary for binary in (old, new) if not binary.has_table(table)]
    if len(lacking) != 1:
        return not lacking
    if or_empty and lacking[0].has_table("functions"):
        return True
    warn(f"{lacking[0].path}: no {table} table, so that is not compared")
    return False


def _sums(
    binary: Binary, table: str, read: Callable[[Table], Iterable[tuple[str | None, int]]]
) -> Counter[str]:
    sums: Counter[str] = Counter()
    for name, value in read(binary.table(table)):
        sums[_stable(name)] += value
    return sums


def _stable(name: str | None) -> str:
    """Clones, parts and preambles come and go from build to build, so they count as one."""
    return NO_SYMBOL if name is None else origin(name)


def sites_by_key(binary: Binary, name: str) -> Counter[str]:
    """Sites by their key, or in a table without keys by their function."""
    if not binary.has_table(name):
        return Counter()
    table = binary.table(name)
    column = next((column for column in ("key", "function") if column in table), None)
    sites: Counter[str] = Counter()
    for key, count in Counter(table[column].tolist() if column else [None] * len(table)).items():
        sites[_stable(key)] += count
    return sites


def _totals(sums: dict[str, tuple[Counter[K], Counter[K]]]) -> dict[str, Total]:
    return {name: Total(old.total(), new.total()) for name, (old, new) in sums.items()}


def _compare_functions(
    sums: dict[str, tuple[Counter[str], Counter[str]]],
) -> tuple[Table, dict[str, int]]:
    in_old = {name for old, _ in sums.values() for name in old}
    in_new = {name for _, new in sums.values() for name in new}
    changed = {
        name
        for old, new in sums.values()
        for name in in_old & in_new
        if old.get(name) != new.get(name)
    }
    status = {
        **dict.fromkeys(in_new - in_old, "added"),
        **dict.fromkeys(in_old - in_new, "removed"),
        **dict.fromkeys(changed, "changed"),
    }
    names = sorted(status, key=lambda n: ([-abs(new[n] - old[n]) for old, new in sums.values()], n))
    columns: dict[str, ColumnSource] = {
        "name": Column.of_strings(names, Kind.SYMBOL),
        "status": Column.of_strings(status[name] for name in names),
    }
    for measure, (old, new) in sums.items():
        columns[f"old_{measure}"] = _numbers([old.get(name) for name in names])
        columns[f"new_{measure}"] = _numbers([new.get(name) for name in names])
        columns[f"{measure}_difference"] = _numbers([new[name] - old[name] for name in names])
    counts = Counter(status.values()) + Counter(unchanged=len(in_old & in_new) - len(changed))
    return Table(columns), {name: counts[name] for name in STATUSES}


def _compare_sites(sites: dict[str, tuple[Counter[str], Counter[str]]]) -> Table:
    rows = [
        (table, key, old[key], new[key])
        for table, (old, new) in sites.items()
        for key in old.keys() | new.keys()
        if old[key] != new[key]
    ]
    rows.sort(key=lambda row: (-abs(row[3] - row[2]), row))
    return Table(
        {
            "table": Column.of_strings(row[0] for row in rows),
            "key": Column.of_strings((row[1] for row in rows), Kind.SYMBOL),
            "old": _numbers([row[2] for row in rows]),
            "new": _numbers([row[3] for row in rows]),
            "difference": _numbers([row[3] - row[2] for row in rows]),
        }
    )


def _numbers(values: list[Any]) -> Column:
    try:
        array = np.array([value or 0 for value in values], np.int64)
    except OverflowError as error:
        raise CorruptError("a function's size is past 2**63 bytes") from error
    return Column(array, present=np.array([value is not None for value in values], bool))
