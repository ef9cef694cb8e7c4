"""Decides how many stacks a burst gives, so that every taken branch has about the same chance.

A timer starts bursts in proportion to time, but profiles want counts. Were each burst to give as
many branches as the next, slow code would look hot. So a burst gives the branches that its code
would take in a fixed time: many for a tight loop, few for a walk through cold memory.

    burst    |----------------------------------------------|   its duration is estimated
    stacks      [--]        [--]        [--]        [--]        the shorter that is, the denser
"""

from postlink.arch.x86_64.emulator._emulator import Stretch
from postlink.recordings.sampler._stacks import DEPTH

#: About how many stacks a burst gives.
STACKS_A_BURST = 4
_MOST_STACKS = 256

# Durations, in instructions. The cost of a miss was chosen on GNU as and checked on perl and GCC.
_MISSED_LINE = 100
_STREAMED_LINE = 25
_TYPICAL_BRANCH = 12


def stack_spacing(burst: list[Stretch], weight: float) -> float:
    """The branches from one stack to the next.

    `weight` is the time that this burst stands for, in usual periods of the timer.
    """
    duration = sum(
        s.instructions + s.missed_lines * _MISSED_LINE + s.streamed_lines * _STREAMED_LINE
        for s in burst
    )
    spacing = duration / (_TYPICAL_BRANCH * STACKS_A_BURST * weight)
    # Stacks may overlap, so that a short burst can still count for all the time it stands for.
    reach = sum(len(stretch.branches) + DEPTH for stretch in burst)
    return max(spacing, reach / _MOST_STACKS, 1)
