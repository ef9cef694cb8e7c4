"""Whether recordings have enough samples to optimize by. What they missed is taken for cold."""

import math

from postlink.core.arrays import share
from postlink.core.errors import warn
from postlink.core.wording import counted
from postlink.recordings.counts import Bursts, Counts

NO_SAMPLES = "no sample fell on its code; record a run that uses it for longer"
#: The rule of three: n samples miss code that takes 3/n of the time in one recording of twenty.
_FEWEST_SAMPLES = 300
#: The share of the executed branches that may be ones which no sample saw.
_MOST_UNSEEN = 0.05
#: The most branches in one sample, on most processors and from `postlink record`.
_STACK_DEPTH = 32
#: By the same rule, these see a phase that takes a tenth of the time.
_FEWEST_BURSTS = 30


def is_clustered(bursts: Bursts) -> bool:
    """Whether the samples come from so few moments that their number misleads."""
    return bursts.effective < min(_FEWEST_BURSTS, bursts.samples / 2)


def warn_if_clustered(name: str, bursts: Bursts) -> None:
    if is_clustered(bursts):
        warn(
            f"{name}: too few interrupts, so the shares may be far off: its samples stand for "
            f"about {counted(round(bursts.effective), 'moment')} of the run, and it takes "
            f"{_FEWEST_BURSTS} to see each tenth of it; record longer, or add recordings"
        )


def warn_if_too_few(name: str, counts: Counts) -> None:
    if lack := shortfall(counts):
        warn(f"{name}: {lack}")


def shortfall(counts: Counts) -> str | None:
    """How many more samples are needed, and for what; None if there are enough."""
    samples, taken = int(counts.ips.counts.sum()), counts.branches.counts
    if len(taken):
        # A sample whose ip is in another file may still hold branches of this one.
        samples = min(max(samples, math.ceil(taken.sum() / _STACK_DEPTH)), counts.branch_samples)
    samples = round(samples / counts.mean_weight)
    # Good and Turing: what was never seen has about the share of what was seen once.
    unseen = share(taken, taken <= counts.mean_weight)
    # A rough rule: four times the samples halve that share.
    for_coverage = math.ceil(samples * (unseen / _MOST_UNSEEN) ** 2)
    if samples < _FEWEST_SAMPLES and for_coverage <= _FEWEST_SAMPLES:
        more = f"at least {_FEWEST_SAMPLES - samples:,} more"
        basis = "to be 95% sure of seeing code that takes 1% of the time"
    elif unseen > _MOST_UNSEEN:
        more = f"about {round(for_coverage - samples, 2 - len(str(for_coverage))) or 1:,} more"
        basis = (
            f"to see {1 - _MOST_UNSEEN:.0%} of the branches that it executes, "
            f"where these saw an estimated {1 - unseen:.0%}"
        )
    else:
        return None
    return (
        f"too few samples, so hot code may be taken for cold: it has "
        f"{counted(samples, 'sample')}, and needs {more} {basis}; record longer, or add recordings"
    )
