"""Chooses the stacks to keep from a burst, so that every taken branch has about the same chance.

A timer starts bursts in proportion to time, but profiles want counts. Were each burst to give as
many branches as the next, slow code would look hot. So a burst gives the branches that its code
would take in a fixed time: many for a tight loop, few for a walk through cold memory.

    burst    |----------------------------------------------|   its duration is estimated
    stacks      [--]        [--]        [--]        [--]        the shorter that is, the denser
"""

import random
from collections.abc import Iterator

from postlink.recordings.sampler._machine import Stretch

#: Branches in a stack, as in recent hardware.
DEPTH = 32
#: About how many stacks a burst gives.
STACKS_A_BURST = 4

# Durations, in instructions. The cost of a miss was chosen on GNU as and checked on perl and GCC.
_MISSED_LINE = 100
_STREAMED_LINE = 25
_TYPICAL_BRANCH = 12


def choose_stacks(
    burst: list[Stretch], weight: float, chance: random.Random
) -> Iterator[tuple[Stretch, int, int]]:
    """Each stack as a stretch, and the start and end of its rows there.

    `weight` is the time that this burst stands for, in usual periods of the timer.
    """
    duration = sum(
        s.instructions + s.missed_lines * _MISSED_LINE + s.streamed_lines * _STREAMED_LINE
        for s in burst
    )
    spacing = max(duration / (_TYPICAL_BRANCH * STACKS_A_BURST * weight), DEPTH)
    for stretch in burst:
        count = len(stretch.branches)
        # Stacks may hang over either end, or the branches near the ends would be rarer.
        end = 1 + chance.random() * spacing
        while count and (start := int(end) - DEPTH) < count:
            yield stretch, max(start, 0), min(int(end), count)
            end += spacing
