"""Timing builds against the plain one, so that a busy machine cannot fake a gain."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from postlink.jobs.optimize.project import Build
from postlink.jobs.optimize.steps import Steps

CONFIDENCE = 0.95
#: With fewer, even all rounds agreeing could be chance.
FEWEST_ROUNDS = 6


@dataclass(frozen=True)
class Timing:
    #: The median of the rounds' ratios, optimized over plain, and its confidence interval.
    ratio: float
    low: float
    high: float
    rounds: int
    plain_seconds: float
    optimized_seconds: float

    @property
    def verdict(self) -> str:
        return "faster" if self.high < 1 else "slower" if self.low > 1 else "indistinguishable"


def compare(plain: Sequence[float], optimized: Sequence[float]) -> Timing:
    """The interval is the sign test's. It assumes nothing of the noise, which has long tails."""
    ratios = sorted(new / old for old, new in zip(plain, optimized, strict=True))
    rounds, dropped = len(ratios), 0
    while sum(math.comb(rounds, k) for k in range(dropped + 2)) / 2**rounds <= (1 - CONFIDENCE) / 2:
        dropped += 1
    middle = statistics.median
    low, high = ratios[dropped], ratios[-1 - dropped]
    return Timing(middle(ratios), low, high, rounds, middle(plain), middle(optimized))


def time_builds(
    steps: Steps, plain: Build, others: list[Build], commands: Sequence[str], rounds: int
) -> list[Timing]:
    """The builds take turns in the project's own paths. The last of `others` is left there."""
    builds = [plain, *others]
    seconds: dict[str, list[float]] = {build.name: [] for build in builds}
    try:
        for number in range(rounds + 1):
            for build in builds if number % 2 else reversed(builds):
                build.install()
                seconds[build.name].append(sum(map(steps.run, commands)))
    finally:
        builds[-1].install()
    # The first round only warms the caches.
    return [compare(seconds[plain.name][1:], seconds[build.name][1:]) for build in others]
