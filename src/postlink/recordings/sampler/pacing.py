"""Decides how often to try for a burst, from what the last ones cost."""

import random

#: Bursts for each second of a thread's CPU time, at most, unless a frequency is given.
DEFAULT_FREQUENCY = 1000
#: In percent, for a running process.
ATTACHED_OVERHEAD = 2.0
#: With no bound and no frequency, the part of real time that the recorder may work.
_COMMAND_CPU = 0.25
#: What a burst costs the program that we cannot time: waking it, and warming its caches again.
_UNSEEN_SECONDS = 60e-6
#: A try that fails still stops the thread, to detach it.
_MISS_SECONDS = 150e-6
#: With a bound on the overhead, the emulator's time moves in steps until this is the median stall.
_STALL_SECONDS, _STALL_STEP = 310e-6, 5e-6
#: The recorder's own CPU time is kept to this many times the overhead, and to this part of a core.
_CPU_FACTOR, _MOST_CPU = 6, 0.7
#: The weight of the latest cost in the running mean.
_LEARNING = 0.1
#: A sample stands for so much time that an hour at 2% is small. Shorter windows are denser.
_SECONDS_A_BURST_AT_ONE_PERCENT = 0.05
_HOUR, _MOST_DENSITY = 3600, 10


class Pacer:
    def __init__(
        self, frequency: int | None, overhead: float | None, duration: float | None
    ) -> None:
        self._shortest = 1 / (frequency or DEFAULT_FREQUENCY)
        #: The CPU time that a burst of the usual number of samples stands for.
        self.period = self._shortest
        self.limits_stalls = overhead is not None
        #: How long the emulator may keep a thread stopped.
        self.stall_limit = float("inf")
        if overhead:
            density = min(max(_HOUR / (duration or _HOUR), 1), _MOST_DENSITY)
            self.period = max(self.period, _SECONDS_A_BURST_AT_ONE_PERCENT / overhead / density)
            self.stall_limit = _STALL_SECONDS / 3
        self._share = (overhead or 0) / 100
        self._cpu_share = min(_CPU_FACTOR * self._share, _MOST_CPU) or _COMMAND_CPU * (
            not frequency
        )
        # A command's first bursts mostly decode, and say little of what later ones will cost.
        self._grace = 0.0 if overhead else 0.1
        self._burst_cost = _STALL_SECONDS + _UNSEEN_SECONDS
        self._other_cost = self._cpu = 0.0
        self._chance = random.Random()

    def note_burst(self, stalled: float) -> None:
        self._burst_cost += _LEARNING * (stalled + _UNSEEN_SECONDS - self._burst_cost)
        if self.limits_stalls:
            step = _STALL_STEP if stalled < _STALL_SECONDS else -_STALL_STEP
            self.stall_limit = min(max(self.stall_limit + step, 0), _STALL_SECONDS)

    def note_round(self, cpu_seconds: float, displaced: float, has_missed: bool) -> None:
        """`displaced` is how long the program waited for a CPU that the recorder may have had."""
        forgiven = min(cpu_seconds, self._grace)
        self._grace -= forgiven
        self._cpu += _LEARNING * (cpu_seconds - forgiven - self._cpu)
        self._other_cost += _LEARNING * (displaced + _MISS_SECONDS * has_missed - self._other_cost)

    def pause(self, busy_threads: float) -> float:
        """Until the next try. It varies, so as not to keep step with a loop in the program.

        The overhead is that of all threads together, since one that is stopped may hold a lock.
        """
        mean = self._shortest / max(busy_threads, 1)
        lost = self._burst_cost + self._other_cost
        for cost, share in ((lost, self._share), (self._cpu, self._cpu_share)):
            if share:
                mean = max(mean, cost / share - cost)
        return mean * self._chance.uniform(0.5, 1.5)
