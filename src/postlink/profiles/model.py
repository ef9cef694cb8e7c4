"""A sample profile, as LLVM defines it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from postlink.core.names import encode

#: Lines from the function's declaration, and the discriminator.
Location: TypeAlias = tuple[int, int]

#: Parts per million of all counts, at which a profile's summary is taken.
CUTOFFS = (10_000, *range(100_000, 1_000_000, 100_000), 950_000, 990_000, 999_000, 999_900)
CUTOFFS += (999_990, 999_999)


@dataclass(slots=True, eq=False)
class FunctionProfile:
    """The counts of a function, or of one inlined call of it."""

    name: str
    #: Executed bytes, inlined calls included.
    total: int = 0
    #: Calls of the function. An inlined call has none.
    head: int = 0
    lines: dict[Location, int] = field(default_factory=dict)
    #: Counts by the name of the function that was called.
    calls: dict[Location, Counter[str]] = field(default_factory=dict)
    #: Counts by the name of the vtable that was read.
    vtables: dict[Location, Counter[str]] = field(default_factory=dict)
    inlined: dict[tuple[Location, str], "FunctionProfile"] = field(default_factory=dict)

    def iter_nested(self) -> Iterator["FunctionProfile"]:
        """This profile and all inside it, each before those that it holds."""
        pending = [self]
        while pending:
            yield (profile := pending.pop())
            pending += profile.inlined.values()


@dataclass(eq=False, repr=False)
class SampleProfile:
    functions: dict[str, FunctionProfile] = field(default_factory=dict)
    #: Whether discriminators are the flow-sensitive kind, which is kept whole.
    flow_sensitive: bool = False
    #: Whether the counts are estimates from timer samples, and not from branch records.
    inferred: bool = False

    def __repr__(self) -> str:
        return f"<SampleProfile of {len(self.functions):,} functions>"

    def hottest_first(self) -> list[FunctionProfile]:
        return sorted(self.functions.values(), key=lambda f: (-f.total, encode(f.name)))

    def iter_nested(self) -> Iterator[FunctionProfile]:
        for function in self.functions.values():
            yield from function.iter_nested()

    def line_counts(self) -> Counter[int]:
        """How many locations have each count."""
        return Counter(count for profile in self.iter_nested() for count in profile.lines.values())


def percentiles(line_counts: Counter[int]) -> list[tuple[int, int, int]]:
    """For each cutoff: itself, the least count that is needed to reach it, and how many counts."""
    total = sum(count * times for count, times in line_counts.items())
    remaining = sorted(line_counts.items())
    rows = []
    reached = least = used = 0
    for cutoff in CUTOFFS:
        while reached < total * cutoff // 1_000_000:
            least, times = remaining.pop()
            reached += least * times
            used += times
        rows.append((cutoff, least, used))
    return rows
