"""A sample profile, as LLVM defines it. GCC's fits the same shape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntFlag
from typing import TypeAlias

from postlink.core.arrays import LARGEST_U64
from postlink.core.names import encode

#: Lines from the function's declaration, or else a pseudo probe's id; and the discriminator.
Location: TypeAlias = tuple[int, int]
#: A caller's name, and where in it the call is.
Frame: TypeAlias = tuple[str, Location]

MILLION = 1_000_000
#: Parts per million of all counts, at which a profile's summary is taken.
CUTOFFS = (10_000, *range(100_000, MILLION, 100_000), 950_000, 990_000, 999_000, 999_900)
CUTOFFS += (999_990, 999_999)
#: Files hold 64 bits. A larger count is written as this.
LARGEST_COUNT = LARGEST_U64
#: Files hold 16 bits of a line offset, so a line above the declaration wraps.
LINE_OFFSET_MASK = 0xFFFF


class ContextAttribute(IntFlag):
    """What is known of a calling context."""

    WAS_INLINED = 1
    SHOULD_BE_INLINED = 2
    #: The function's own profile has these counts too.
    DUPLICATED_INTO_BASE = 4


@dataclass(slots=True, eq=False)
class FunctionProfile:
    """The counts of a function, of one inlined call of it, or of it in one calling context."""

    name: str
    #: Executed bytes, or with probes the sum of the counts. Inlined calls are included.
    total: int = 0
    #: Calls of the function. An inlined call has none.
    head: int = 0
    lines: dict[Location, int] = field(default_factory=dict)
    #: Counts by the name of the function that was called.
    calls: dict[Location, Counter[str]] = field(default_factory=dict)
    #: Counts by the name of the vtable that was read.
    vtables: dict[Location, Counter[str]] = field(default_factory=dict)
    inlined: dict[tuple[Location, str], "FunctionProfile"] = field(default_factory=dict)
    #: With probes, the hash of the control-flow graph that they were placed in.
    checksum: int = 0
    #: Bits of `ContextAttribute`.
    attributes: int = 0
    #: In a context-sensitive profile, the calls that lead here, outermost first.
    callers: tuple[Frame, ...] = ()

    @property
    def context(self) -> str:
        """Such as `main:3 @ f:1.2 @ g`. With no callers it is the name."""
        frames = (f"{name}:{location_text(location)}" for name, location in self.callers)
        return " @ ".join((*frames, self.name))

    def context_order(self) -> list[tuple[bytes, Location]]:
        """A key that sorts contexts as LLVM does."""
        return [(encode(name), at) for name, at in (*self.callers, (self.name, (0, 0)))]

    def inlined_in_order(self) -> list[tuple[Location, "FunctionProfile"]]:
        if len(self.inlined) < 2:  # As for most.
            return [(location, callee) for (location, _), callee in self.inlined.items()]
        keys = sorted(self.inlined, key=lambda key: (key[0], encode(key[1])))
        return [(key[0], self.inlined[key]) for key in keys]

    def inlined_at(self, location: Location, name: str) -> "FunctionProfile":
        """The profile of an inlined call, which is added if there is none."""
        if (location, name) not in self.inlined:
            self.inlined[location, name] = FunctionProfile(name)
        return self.inlined[location, name]

    def add_line(self, location: Location, count: int) -> None:
        """To a location and to the total, where that is the sum of the counts."""
        self.lines[location] = self.lines.get(location, 0) + count
        self.total += count

    def add(self, other: "FunctionProfile", weight: float = 1) -> None:
        """Add all counts of `other`, `weight` times. Nothing of it is shared afterwards."""
        pending = [(self, other)]
        while pending:
            ours, theirs = pending.pop()
            ours.total += round(theirs.total * weight)
            ours.head += round(theirs.head * weight)
            ours.checksum = ours.checksum or theirs.checksum
            for location, count in theirs.lines.items():
                ours.lines[location] = ours.lines.get(location, 0) + round(count * weight)
            for sums, targets in ((ours.calls, theirs.calls), (ours.vtables, theirs.vtables)):
                for location, counts in targets.items():
                    for name, count in counts.items():
                        add_target(sums, location, name, round(count * weight))
            for key, callee in theirs.inlined.items():
                if key not in ours.inlined:
                    ours.inlined_at(*key).attributes = callee.attributes
                pending.append((ours.inlined[key], callee))

    def iter_nested(self) -> Iterator["FunctionProfile"]:
        """This profile and all inside it, each before those that it holds."""
        return _iter_nested([self])


def add_target(
    targets: dict[Location, Counter[str]], location: Location, name: str, count: int
) -> None:
    """To the `calls` or the `vtables` of a profile."""
    if (counts := targets.get(location)) is None:
        counts = targets[location] = Counter()
    counts[name] = counts.get(name, 0) + count


def _iter_nested(pending: list[FunctionProfile]) -> Iterator[FunctionProfile]:
    while pending:
        yield (profile := pending.pop())
        if profile.inlined:
            pending += profile.inlined.values()


@dataclass(eq=False, repr=False)
class SampleProfile:
    #: By `FunctionProfile.context`, which is the name unless the profile is context-sensitive.
    functions: dict[str, FunctionProfile] = field(default_factory=dict)
    #: Whether discriminators are the flow-sensitive kind, which is kept whole.
    flow_sensitive: bool = False
    #: Whether the counts are estimates from timer samples, and not from branch records.
    inferred: bool = False
    #: Whether locations are pseudo probes, and functions have checksums.
    probe_based: bool = False
    #: Whether each entry is a whole calling context, with no inlined calls.
    context_sensitive: bool = False
    #: Whether inlined calls are those that the pre-inliner chose.
    preinlined: bool = False
    #: Whether each name is only its MD5 hash, in decimal.
    hashed_names: bool = False
    #: Whether some hashed name had a `.__uniq.` suffix, which the compiler must then keep.
    hashed_unique_names: bool = False
    #: All functions of the recorded program, if listed. One that is not among them is new.
    symbols: set[str] = field(default_factory=set)
    #: For GCC, the version of its file. Names, discriminators and totals are then GCC's.
    gcov_version: int | None = None

    def __repr__(self) -> str:
        return f"<SampleProfile of {len(self.functions):,} functions>"

    @property
    def location_kind(self) -> str:
        """What a `Location` means."""
        if self.gcov_version is not None:
            return f"gcov {self.gcov_version}"
        return ("pseudo probes" if self.probe_based else "lines") + (
            ", flow-sensitive" * self.flow_sensitive
        )

    @property
    def kind(self) -> str:
        """Only profiles of one kind can be added up."""
        shape = "whole contexts" if self.context_sensitive else "pre-inlined" * self.preinlined
        return f"{self.location_kind}, {shape}" if shape else self.location_kind

    def hottest_first(self) -> list[FunctionProfile]:
        return sorted(self.functions.values(), key=lambda f: (-f.total, f.context_order()))

    def iter_nested(self) -> Iterator[FunctionProfile]:
        return _iter_nested(list(reversed(self.functions.values())))

    def names(self) -> set[str]:
        """Of all functions, callers, call targets and vtables."""
        names = set()
        for function in self.iter_nested():
            names.add(function.name)
            if function.callers:
                names.update(name for name, _ in function.callers)
            if function.calls or function.vtables:
                names.update(*function.calls.values(), *function.vtables.values())
        return names

    def without_contexts(self) -> list[FunctionProfile]:
        """Each function once, with the counts of all its calling contexts."""
        if not self.context_sensitive:
            return list(self.functions.values())
        merged: dict[str, FunctionProfile] = {}
        for function in self.functions.values():
            merged.setdefault(function.name, FunctionProfile(function.name)).add(function)
        return list(merged.values())

    def iter_counted(self) -> Iterator[FunctionProfile]:
        """The profiles, nested ones included, whose lines hold every count once."""
        pending = self.without_contexts()
        while pending:
            yield (profile := pending.pop())
            callees = profile.inlined.values()
            pending += (
                c for c in callees if not c.attributes & ContextAttribute.DUPLICATED_INTO_BASE
            )

    def line_counts(self) -> Counter[int]:
        """How many locations have each count, as LLVM's summary has it."""
        return Counter(count for each in self.iter_counted() for count in each.lines.values())


def location_text(location: Location) -> str:
    offset, discriminator = location
    return f"{offset}.{discriminator}" if discriminator else str(offset)


def guid_of(name: str) -> int:
    """What LLVM stores in place of a name: the first 8 bytes of its MD5."""
    import hashlib

    return int.from_bytes(hashlib.md5(encode(name), usedforsecurity=False).digest()[:8], "little")


def by_name(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: encode(item[0]))


def by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], encode(item[0])))


def percentiles(line_counts: Counter[int]) -> list[tuple[int, int, int]]:
    """For each cutoff: itself, the least count that is needed to reach it, and how many counts."""
    total = sum(count * times for count, times in line_counts.items())
    remaining = sorted(line_counts.items())
    rows = []
    reached = least = used = 0
    for cutoff in CUTOFFS:
        while reached < total * cutoff // MILLION:
            least, times = remaining.pop()
            reached += least * times
            used += times
        rows.append((cutoff, least, used))
    return rows


def summary(profile: SampleProfile) -> list[int]:
    """The total, largest count, largest head count, number of counts and number of functions."""
    counts, functions = profile.line_counts(), profile.without_contexts()
    return [
        sum(count * times for count, times in counts.items()),
        max(counts, default=0),
        max((function.head for function in functions), default=0),
        counts.total(),
        len(functions),
    ]
