"""What llvm-profgen does to a profile once it has the counts, and how it judges the result."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from postlink.core.errors import UsageError
from postlink.profiles.model import MILLION, FunctionProfile, SampleProfile, percentiles

# Every unit has its own functions of these names, so their counts would be mixed up.
_AMBIGUOUS = ("__cxx_global_var_init", "__tls_init")


def raise_lines_to_calls(functions: Iterable[FunctionProfile]) -> None:
    """A location ran at least as often as it called. llvm-profgen leaves inlined calls alone."""
    for function in functions:
        for location, callees in function.calls.items():
            function.lines[location] = max(function.lines.get(location, 0), callees.total())


def add_inlined_to_totals(profile: SampleProfile) -> None:
    for function in reversed(list(profile.iter_nested())):
        for callee in function.inlined.values():
            function.total += callee.total


def total_from_lines(functions: Iterable[FunctionProfile]) -> None:
    """Make each total the sum of the counts of its lines, in place of executed bytes."""
    for function in reversed([inner for outer in functions for inner in outer.iter_nested()]):
        inlined = sum(callee.total for callee in function.inlined.values())
        function.total = sum(function.lines.values()) + inlined


def count_at(line_counts: Counter[int], cutoff: int) -> int:
    """The least count among those that make up `cutoff` millionths of all, in the summary."""
    return next(least for reached, least, _ in percentiles(line_counts) if reached >= cutoff)


def drop_ambiguous(profile: SampleProfile) -> None:
    kept = profile.functions.items()
    profile.functions = {key: f for key, f in kept if not f.name.startswith(_AMBIGUOUS)}
    for function in profile.iter_nested():
        for key in tuple(function.inlined):
            if key[1].startswith(_AMBIGUOUS):
                del function.inlined[key]


def profile_density(profile: SampleProfile, cutoff: int = 990_000) -> float:
    """The mean count of a line or probe, in the thinnest of the best-sampled functions.

    Those are the ones that together hold `cutoff` millionths of all counts.
    """
    if not 0 <= cutoff <= MILLION:
        raise UsageError(f"the cutoff must be from 0 to {MILLION:,}, not {cutoff:,}")
    rows = []
    for function in profile.functions.values():
        if counts := [n for each in function.iter_nested() for n in each.lines.values()]:
            rows.append((sum(counts) / len(counts), sum(counts)))
    # LLVM works this out in single precision.
    wanted = np.float32(sum(total for _, total in rows)) * np.float32(cutoff) / np.float32(MILLION)
    density, reached = 0.0, 0
    for mean, total in sorted(rows, reverse=True):
        if np.float32(reached) >= wanted:
            break
        density, reached = mean, reached + total
    return density
