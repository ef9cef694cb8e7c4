"""Chooses the stacks to keep from a burst, so that every taken branch has the same chance."""

import random
from collections.abc import Iterator

from postlink.recordings.sampler._machine import Stretch

#: Branches in a stack, as in recent hardware.
DEPTH = 32
#: About how many stacks a burst gives.
STACKS_A_BURST = 4

# Rough costs in nanoseconds. Only their ratios matter.
_INSTRUCTION = 0.25
_SCATTERED_LINE = 2.0
_TYPICAL_BRANCH = 2.5


class Selector:
    def __init__(self) -> None:
        self._random = random.Random()

    def choose(self, burst: list[Stretch], weight: float) -> Iterator[tuple[Stretch, int, int]]:
        """Each stack as a stretch, and the start and end of its rows there."""
        duration = sum(
            s.instructions * _INSTRUCTION + s.scattered_lines * _SCATTERED_LINE for s in burst
        )
        spacing = max(duration / (_TYPICAL_BRANCH * STACKS_A_BURST * weight), DEPTH)
        for stretch in burst:
            count = len(stretch.branches)
            # Stacks may hang over either end, or the branches near the ends would be rarer.
            end = 1 + self._random.random() * spacing
            while count and (start := int(end) - DEPTH) < count:
                yield stretch, max(start, 0), min(int(end), count)
                end += spacing
