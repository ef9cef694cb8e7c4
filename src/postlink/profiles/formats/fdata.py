"""BOLT's own profile format, fdata, which `llvm-bolt -data` reads."""

import re

from postlink.core.files import PathLike, output_file
from postlink.core.names import encode
from postlink.core.table import Table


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
        lines = ["no_lbr cpu-clock:\n", *(f"{place} {count}\n" for place, count in samples)]
    return encode("".join(lines))


def _places(profile: Table, side: str) -> list[str]:
    column = profile.column(side)
    symbols = [*(_symbol(name) for name in column.names), "0 [unknown]"]
    rows = zip(column.values.tolist(), profile[f"{side}_offset"].tolist(), strict=True)
    return [f"{symbols[symbol]} {offset:x}" for symbol, offset in rows]


def _symbol(name: str) -> str:
    return "0 [unknown]" if "\n" in name else "1 " + re.sub(r"[ \\]", r"\\\g<0>", name)
