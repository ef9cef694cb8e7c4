"""BOLT's own profile format, fdata, which `llvm-bolt -data` reads."""

import re
from dataclasses import dataclass

import numpy as np

from postlink.core.arrays import Buffer
from postlink.core.errors import AbsentError
from postlink.core.files import PathLike, output_file
from postlink.core.names import encode
from postlink.core.table import Column, Kind, Table
from postlink.core.text_file import iter_lines, unexpected

#: The first line of a profile that was recorded on BOLT's output, and translated back.
_TRANSLATED = "boltedcollection"
_NO_BRANCHES = "no_lbr"
#: A place is its kind, a name and an offset. The kinds are 0 for a name that is no symbol, 1 for a
#: symbol and 2 for a local one; a memory access has 3 more.
_NAME_AND_OFFSET = r" +((?:[^ \\]|\\.)++) +([0-9a-fA-F]{1,16}) +"
_CODE, _MEMORY = f"([012]){_NAME_AND_OFFSET}", f"([345]){_NAME_AND_OFFSET}"
_COUNT = "([0-9]{1,19})"
_BRANCH = re.compile(f"{_CODE}{_CODE}{_COUNT} +{_COUNT}")
_SAMPLE = re.compile(f"{_CODE}{_COUNT}")
_ACCESS = re.compile(f"{_MEMORY}{_MEMORY}{_COUNT}")


@dataclass(frozen=True)
class Fdata:
    """A file's lines as tables. A place outside any symbol has no name."""

    #: As `bolt_profile` returns it; branches have `mispredictions` too.
    counts: Table
    #: The instruction is the `source`, and the data that it touched the `target`.
    accesses: Table
    is_translated: bool


def read_fdata(data: Buffer, file: str) -> Fdata:
    has_branches, is_translated = True, False
    counts: list[tuple[str, ...]] = []
    accesses: list[tuple[str, ...]] = []
    for place, line in iter_lines(data, file):
        if match := (_BRANCH if has_branches else _SAMPLE).fullmatch(line):
            counts.append(match.groups())
        elif match := _ACCESS.fullmatch(line):
            accesses.append(match.groups())
        elif not counts and line == _TRANSLATED:
            is_translated = True
        elif not counts and line.partition(" ")[0] == _NO_BRANCHES:
            has_branches = False
        else:
            rest = "1 SYMBOL OFFSET MISPREDICTIONS COUNT" if has_branches else "COUNT"
            raise unexpected(f"'1 SYMBOL OFFSET {rest}'", line, file, place)
    if not counts and not accesses:
        raise AbsentError("the profile has no counts", file)
    both = ("source", "target")
    layout = (both, ("mispredictions", "count")) if has_branches else (("source",), ("count",))
    return Fdata(_table(counts, *layout), _table(accesses, both, ("count",)), is_translated)


def _table(rows: list[tuple[str, ...]], places: tuple[str, ...], numbers: tuple[str, ...]) -> Table:
    fields = iter(zip(*rows, strict=True))
    columns = {}
    for side in places:
        kinds, names, offsets = (next(fields, ()) for _ in range(3))
        columns[side] = Column.of_strings(map(_name, kinds, names))
        columns[f"{side}_offset"] = Column(np.array([int(n, 16) for n in offsets], "u8"), Kind.HEX)
    for name in numbers:
        columns[name] = Column(np.array([int(n) for n in next(fields, ())], "u8"))
    return Table(columns)


def _name(kind: str, escaped: str) -> str | None:
    if kind in "03":
        return None
    return re.sub(r"\\(.)", r"\1", escaped) if "\\" in escaped else escaped


def write_bolt_profile(profile: Table, path: PathLike | None) -> None:
    """Write the table that `bolt_profile` returns."""
    with output_file(path) as stream:
        stream.write(format_bolt_profile(profile))


def format_bolt_profile(profile: Table) -> bytes:
    sources, counts = _places(profile, "source"), profile["count"].tolist()
    if "target" in profile:
        # The 0 is the number of mispredictions.
        rows = zip(sources, _places(profile, "target"), counts, strict=True)
        lines = [f"{source} {target} 0 {count}\n" for source, target, count in rows]
    else:
        samples = zip(sources, counts, strict=True)
        lines = [
            f"{_NO_BRANCHES} cpu-clock:\n",
            *(f"{place} {count}\n" for place, count in samples),
        ]
    header = f"{_TRANSLATED}\n" if "translated" in profile else ""
    return encode(header + "".join(lines))


def _places(profile: Table, side: str) -> list[str]:
    column = profile.column(side)
    symbols = [*(_symbol(name) for name in column.names), "0 [unknown]"]
    rows = zip(column.values.tolist(), profile[f"{side}_offset"].tolist(), strict=True)
    return [f"{symbols[symbol]} {offset:x}" for symbol, offset in rows]


def _symbol(name: str) -> str:
    return "0 [unknown]" if "\n" in name else "1 " + re.sub(r"[ \\]", r"\\\g<0>", name)
