"""The weight that a build cannot use, by function and by reason."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from postlink.core.arrays import LARGEST_U64
from postlink.core.suffixes import without_unique_suffix
from postlink.core.table import Column, Kind, Table


class Loss(StrEnum):
    RENAMED = "renamed"
    GONE = "gone"
    CHECKSUM = "checksum changed"
    LINES = "lines changed"
    NO_PROBES = "no probes"
    NO_LINES = "no line table"
    NOT_GIVEN = "built without it"
    NO_FLAGS = "flags not recorded"
    BLOCKS = "blocks changed"
    BLOCK_ORDER = "blocks not in order"
    NO_MAP = "no block map"
    FUNCTION_ORDER = "function not in order"


_LTO_CLUSTERS = "with LTO, link with -Wl,--lto-basic-block-sections=FILE"
CURES = {
    Loss.RENAMED: "the names of static functions hold a hash of the source's path; give both "
    "builds -funique-internal-linkage-names and -ffile-prefix-map=$SOURCE/=",
    Loss.GONE: "the function was removed or renamed, or is in another binary",
    Loss.CHECKSUM: "the function's control flow has changed; record this source",
    Loss.LINES: "lines have moved within the function; record this source, or use pseudo probes",
    Loss.NO_PROBES: "the profile goes by probes; compile with -fpseudo-probe-for-profiling",
    Loss.NO_LINES: "the profile goes by lines; compile with -gline-tables-only or -g, and check "
    "the unstripped file",
    Loss.NOT_GIVEN: "compile with -O2 and -fprofile-sample-use=FILE, or for GCC "
    "-fauto-profile=FILE",
    Loss.NO_FLAGS: "nothing shows that the compiler was given the profile; with clang, compile "
    "with -g -grecord-command-line",
    Loss.BLOCKS: "the layout is for other code; make it from a recording of this source and "
    "these flags, or by hashes, with -mllvm -basic-block-section-match-infer",
    Loss.BLOCK_ORDER: f"compile with -fbasic-block-sections=list=FILE; {_LTO_CLUSTERS}; for a "
    "layout by hashes add -mllvm -basic-block-section-match-infer, with LTO as -Wl,-mllvm,...",
    Loss.NO_MAP: "nothing shows that the clusters were applied; compile with "
    f"-fbasic-block-sections=list=FILE -fbasic-block-address-map; {_LTO_CLUSTERS} "
    "-Wl,--lto-basic-block-address-map",
    Loss.FUNCTION_ORDER: "compile with -ffunction-sections, and link with "
    "-Wl,--symbol-ordering-file=FILE",
}


@dataclass(frozen=True)
class Match:
    """How much of a profile or a layout a build has use of."""

    #: From 0 to 1.
    match: float
    #: The whole, and what it is measured in: "counts", "blocks" or "functions".
    weight: int
    unit: str
    #: The share that is lost for each reason, largest first.
    reasons: dict[str, float]
    #: The `function`, the `reason`, and the `lost` weight with its `share`, worst first.
    functions: Table


def passes(match: float, least_percent: float) -> bool:
    """Rounded, since 0.57 * 100 is a little under 57."""
    return round(match * 100, 9) >= least_percent


class LossTally:
    def __init__(self) -> None:
        self._lost: Counter[tuple[str, Loss]] = Counter()

    def add(self, function: str, reason: Loss, weight: float) -> None:
        self._lost[function, reason] += round(weight)

    def of(self, weight: int, unit: str) -> Match:
        rows = (+self._lost).most_common()
        whole = max(weight, self._lost.total())
        by_reason: Counter[str] = Counter()
        for (_, reason), lost in rows:
            by_reason[reason.value] += lost
        columns = {
            "share": Column(np.array([lost / whole for _, lost in rows], float)),
            "lost": Column(np.array([min(lost, LARGEST_U64) for _, lost in rows], np.uint64)),
            "reason": Column.of_strings(reason.value for (_, reason), _ in rows),
            "function": Column.of_strings((name for (name, _), _ in rows), Kind.SYMBOL),
        }
        shares = {reason: lost / whole for reason, lost in by_reason.most_common()}
        return Match(1 - by_reason.total() / whole, weight, unit, shares, Table(columns))


class Names:
    """Says why a name that a profile or a layout has is not among a build's."""

    def __init__(self, built: Iterable[str], asked: Iterable[str]) -> None:
        self._built = set(built)
        # A namesake that is asked for as well is another file's function, and no new name.
        self._new_stems = set(map(without_unique_suffix, self._built.difference(asked)))

    def why_missing(self, name: str) -> Loss | None:
        if name in self._built:
            return None
        return Loss.RENAMED if without_unique_suffix(name) in self._new_stems else Loss.GONE
