"""Where the bytes went: every byte that `size` counts, by symbol, section, file or library."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

import numpy as np

from postlink.core.files import PathLike
from postlink.core.names import NO_SYMBOL
from postlink.core.suffixes import origin, without_variable_number
from postlink.core.table import Column, Kind, Table
from postlink.jobs.diff.renames import Key, Place, find_renames
from postlink.program.binary import Binary, images_of
from postlink.program.image import Image

Grouping: TypeAlias = Literal["symbol", "section", "file", "library"]
AMOUNTS = ("size", "flash", "ram")
UNKNOWN = "(unknown)"

#: For each of `AMOUNTS`, the bytes of each row.
_Sums: TypeAlias = dict[str, Counter[Key]]


def memory_totals(binary: Binary) -> Counter[str]:
    sums: Counter[str] = Counter()
    for row in binary.table("memory"):  # An archive has the rows of each member.
        sums[row.name] += row.size
    return sums


def compare_symbols(old: Binary, new: Binary) -> Table:
    (before, old_places), (after, new_places) = _by_symbol(old), _by_symbol(new)
    return _changes(before, after, find_renames(old_places, new_places), Kind.SYMBOL)


def compare_groups(
    old: Binary, new: Binary, by: Grouping, maps: Iterable[PathLike | None] = (None, None)
) -> Table:
    before, after = (_by_group(b, by, path) for b, path in zip((old, new), maps, strict=True))
    return _changes(before, after, {}, Kind.TEXT)


def section_sizes(binary: Binary) -> dict[str, int]:
    return {key.name: size for key, size in _by_group(binary, "section", None)["size"].items()}


def _with_contents(binary: Binary) -> list[Image]:
    return [image for image in images_of(binary) if image.find_table("contents") is not None]


def _add(sums: _Sums, keys: list[Key], contents: Table) -> None:
    for amount in AMOUNTS:
        for key, size in zip(keys, contents[amount].tolist(), strict=True):
            sums[amount][key] += size


def _by_symbol(binary: Binary) -> tuple[_Sums, dict[Key, Place]]:
    sums: _Sums = defaultdict(Counter)
    places: dict[Key, Place] = {}
    for image in _with_contents(binary):
        contents, file = image.table("contents"), image.file
        keys = list(map(_key, contents["kind"], contents["name"], contents["section"]))
        _add(sums, keys, contents)
        sections = contents.column("section").values.tolist()
        extents = zip(contents["address"].tolist(), contents["size"].tolist(), strict=True)
        for key, number, (address, size) in zip(keys, sections, extents, strict=True):
            # A function's cold part comes first, and the larger piece says more of it.
            if key.kind != "remainder" and (key not in places or size > places[key].size):
                places[key] = Place(file, file.sections[number], address, size)
    return sums, places


def _key(kind: str, name: str | None, section: str) -> Key:
    if name is None:
        return Key(kind, f"{NO_SYMBOL} {section}")
    name = origin(name)
    return Key(kind, without_variable_number(name) if kind == "variable" else name)


def _by_group(binary: Binary, by: Grouping, link_map: PathLike | None) -> _Sums:
    sums: _Sums = defaultdict(Counter)
    for image in _with_contents(binary):
        if by == "section":
            contents = image.table("contents")
        else:
            from postlink.program.sources import contents_by_source  # DWARF is slow to load.

            contents = contents_by_source(image, link_map)
        keys = [
            Key(by, group) if group else Key("remainder", UNKNOWN if name else NO_SYMBOL)
            for group, name in zip(contents[by], contents["name"], strict=True)
        ]
        _add(sums, keys, contents)
    return sums


def _changes(old: _Sums, new: _Sums, renames: Mapping[Key, Key], names: Kind) -> Table:
    """The rows that differ, the largest change first."""
    earlier = {after: before for before, after in renames.items()}
    keys = (old["size"].keys() - renames.keys()) | new["size"].keys()

    def differences(key: Key) -> list[int]:
        return [new[amount][key] - old[amount][earlier.get(key, key)] for amount in AMOUNTS]

    def status(key: Key) -> str:
        if key in earlier:
            return "renamed"
        if key not in old["size"]:
            return "added"
        return "changed" if key in new["size"] else "removed"

    rows = [key for key in keys if key in earlier or any(differences(key))]
    rows.sort(key=lambda key: ([-abs(n) for n in differences(key)], key.name, key.kind))
    columns = {
        "name": Column.of_strings((key.name for key in rows), names),
        "kind": Column.of_strings(key.kind for key in rows),
        "status": Column.of_strings(map(status, rows)),
        "old_name": Column.of_strings(
            (earlier[k].name if k in earlier else None for k in rows), names
        ),
    }
    is_old = np.array([status(key) != "added" for key in rows], bool)
    is_new = np.array([status(key) != "removed" for key in rows], bool)
    for amount in AMOUNTS:
        before = np.array([old[amount][earlier.get(key, key)] for key in rows], np.int64)
        after = np.array([new[amount][key] for key in rows], np.int64)
        columns[f"old_{amount}"] = Column(before, present=is_old)
        columns[f"new_{amount}"] = Column(after, present=is_new)
        columns[f"{amount}_difference"] = Column(after - before)
    return Table(columns)
