"""A recording with a weight counts as that many copies of itself."""

from collections.abc import Sequence

import numpy as np

from postlink.core.weights import WeightedPath
from postlink.recordings.tallies import Statistic, Sums, Tallies, WithContexts, count_recording
from postlink.recordings.target import Target

#: The totals that count samples or their entries, and not recordings.
_OF_SAMPLES = (
    *(Statistic.BRANCH_SAMPLES, Statistic.FILTERED_SAMPLES, Statistic.DATA_ACCESSES),
    *(Statistic.ZERO_ENTRIES, Statistic.KERNEL_ENTRIES),
)


def count_weighted(
    targets: Sequence[Target], pid: int | None, with_contexts: WithContexts, path: str
) -> Sums:
    sums = count_recording(targets, pid, with_contexts, str(path))
    if isinstance(path, WeightedPath) and path.weight > 1:
        for tallies in sums.by_target:
            _multiply(tallies, path.weight)
        sums = sums._replace(bursts=sums.bursts.weighted(path.weight))
        if contexts := sums.contexts:
            for rows in (contexts.frame_rows, contexts.entry_rows):
                rows[:, -1] *= np.uint64(path.weight)
            for stack in contexts.stacks:
                contexts.stacks[stack] *= path.weight
    return sums


def _multiply(tallies: Tallies, weight: int) -> None:
    tallies.totals[Statistic.ADDED_BY_WEIGHTS] = tallies.samples.total() * (weight - 1)
    tallies.bursts = tallies.bursts.weighted(weight)
    for total in _OF_SAMPLES:
        tallies.totals[total] *= weight
    for rows in (tallies.traces, tallies.ips, *tallies.accesses.values()):
        rows[:, -1] *= np.uint64(weight)
    for counts in (tallies.samples, tallies.ranges):
        for where in counts:
            counts[where] *= weight
