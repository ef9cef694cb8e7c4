"""Decides how many stacks a burst gives, so that every taken branch has about the same chance.

A timer starts bursts in proportion to time, but profiles want counts. Were each burst to give as
many branches as the next, slow code would look hot. So a burst gives the branches that its code
would take in a fixed time: many for a tight loop, few for a walk through cold memory.

    burst    |----------------------------------------------|   its duration is estimated
    stacks      [--]        [--]        [--]        [--]        the shorter that is, the denser
"""

import random

from postlink.arch.x86_64.emulator._emulator import End, Stretch
from postlink.recordings.sampler._stacks import DEPTH

#: About how many stacks a burst gives.
STACKS_A_BURST = 4
_MOST_STACKS = 1024
#: The branches that count as the start of a burst.
_START = 2 * DEPTH

# Durations, as `CostModel` gives them.
_TYPICAL_BRANCH = 30
_LONG_ENOUGH = 20_000

_chance = random.Random()


def select(
    burst: list[Stretch], duration: int, is_cut_off: bool, weight: float
) -> tuple[list[Stretch], float]:
    """The part of a burst to take stacks from, and the branches from one stack to the next.

    `weight` is the time that this burst stands for, in usual bursts.

    Bursts that all end at one point would pile up before it, wherever they began. So of one that
    is cut off only the start is used, and one that gives up at a system call ends a little sooner.
    """
    branches = sum(len(stretch.branches) for stretch in burst)
    if not branches:
        return [], 1
    is_at_call = burst[-1].end is End.SYSTEM_CALL
    if (is_cut_off and duration < _LONG_ENOUGH) or (is_at_call and branches < _START):
        burst, used = _first_branches(burst, _START), _START
    elif is_at_call and len(burst) > 1:
        used = max(branches - _chance.randint(0, len(burst[-1].branches)), 1)
        burst = _first_branches(burst, used)
    else:
        used = branches
    spacing = duration * used / branches / (_TYPICAL_BRANCH * STACKS_A_BURST * weight)
    # Stacks may overlap, so that a short burst can still count for all the time it stands for.
    return burst, max(spacing, (used + DEPTH * len(burst)) / _MOST_STACKS)


def _first_branches(burst: list[Stretch], count: int) -> list[Stretch]:
    kept = []
    for stretch in burst:
        kept.append(stretch._replace(branches=stretch.branches[:count]))
        count -= len(kept[-1].branches)
    return kept
