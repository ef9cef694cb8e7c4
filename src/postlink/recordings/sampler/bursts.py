"""Takes a burst from a stopped thread, and turns it into samples.

The emulator cannot pass a system call, or an instruction such as `rdtsc`. The real thread then runs
to just past that point, and the burst goes on from there. So a burst is a list of *stretches*.
"""

import signal
from dataclasses import dataclass, field
from enum import Enum

from postlink.arch.x86_64.emulator._emulator import Emulator, End, Stretch
from postlink.arch.x86_64.emulator.state import SLOT
from postlink.recordings.sampler import linux
from postlink.recordings.sampler.perf_writer import Callers, PerfWriter
from postlink.recordings.sampler.processes import Process
from postlink.recordings.sampler.selection import stack_spacing
from postlink.recordings.sampler.unwinding import STACK_COPY, Unwinder

#: The work that one burst may do, in instructions.
BUDGET = 24_000
#: What it costs to let the real thread catch up.
_CATCH_UP_WORK = 3_000
#: The results with which a system call says that a signal has to be dealt with first.
_RESTARTS = range(-516, -511)


class Waiting(Enum):
    """What a running thread is expected to stop for next."""

    TIMER = 0
    SYSTEM_CALL = 1
    RETURN = 2
    BREAKPOINT = 3


@dataclass
class Thread:
    tid: int
    process: Process
    #: How many times longer than usual its timer was last set.
    slowing: float
    waiting: Waiting = Waiting.TIMER
    #: Whether the plain timer has asked it to stop.
    is_due: bool = False
    is_announced: bool = False
    # The burst in progress.
    stretches: list[Stretch] = field(default_factory=list)
    callers: list[Callers] = field(default_factory=list)
    budget: int = 0
    weight: float = 0


class Sampler:
    def __init__(self, writer: PerfWriter, call_stacks: bool) -> None:
        self._unwinder = Unwinder() if call_stacks else None
        self._emulator = Emulator(linux.memory_reader())
        self.reader = linux.RegisterReader(self._emulator.state)
        self._writer = writer
        self.bursts = 0
        #: Bursts that failed, because the code is not 64-bit or its memory is closed to us.
        self.foreign = self.unreadable = 0

    def begin(self, thread: Thread) -> None:
        self.bursts += 1
        thread.budget, thread.weight = BUDGET, thread.slowing

    def advance(self, thread: Thread) -> None:
        """Add a stretch to the burst, and say in `waiting` what comes next."""
        self.reader.read_general(thread.tid)
        values = self.reader.values
        if values[SLOT["cs"]] != linux.CODE_SEGMENT_64:
            self.foreign += 1
            return
        if values[SLOT["orig_rax"]] >= 0 and values[SLOT["rax"]] in _RESTARTS:
            return
        self.reader.read_vectors(thread.tid)
        registers = self._emulator.state.registers.tolist()
        stretch = self._emulator.run(thread.tid, thread.process.fingerprints, thread.budget)
        if stretch.end is End.UNREADABLE and not stretch.instructions:
            self.unreadable += 1
            return
        self._announce(thread, stretch)
        callers = None
        if self._unwinder:
            stack = linux.read_memory(thread.tid, registers[SLOT["rsp"]], STACK_COPY)
            callers = self._unwinder.callers(thread.process, registers, stack)
        thread.callers.append(callers)
        thread.budget -= stretch.work + _CATCH_UP_WORK
        if thread.budget > 0:
            self._arm(thread, stretch)
        if thread.waiting is not Waiting.TIMER:
            stretch = stretch._replace(branches=stretch.branches.copy(), loads=stretch.loads.copy())
        thread.stretches.append(stretch)

    def disarm(self, thread: Thread) -> None:
        waiting, thread.waiting = thread.waiting, Waiting.TIMER
        if waiting is Waiting.BREAKPOINT:
            linux.clear_breakpoint(thread.tid)

    def finish(self, thread: Thread) -> None:
        """Write what there is of the thread's burst."""
        stretches, thread.stretches = thread.stretches, []
        if stretches:
            spacing = stack_spacing(stretches, thread.weight)
            burst, thread.callers = list(zip(stretches, thread.callers, strict=True)), []
            self._writer.write_samples(thread.process, thread.tid, burst, spacing)

    def _announce(self, thread: Thread, stretch: Stretch) -> None:
        """Write what readers must know before a sample. Later, the thread may be gone."""
        process = thread.process
        if not thread.is_announced:
            name = linux.read_proc(thread.tid, "comm").removesuffix(b"\n")
            if not process.mappings:
                self._writer.write_name(process.pid, process.pid, name, is_exec=True)
            if process.mappings or thread.tid != process.pid:
                self._writer.write_name(process.pid, thread.tid, name, is_exec=False)
            thread.is_announced = True
        if stretch.met_new_code:
            self._writer.write_mappings(process.pid, process.read_mappings(thread.tid))

    def _arm(self, thread: Thread, stretch: Stretch) -> None:
        if stretch.end is End.SYSTEM_CALL:
            thread.waiting = Waiting.SYSTEM_CALL
        elif stretch.after and stretch.after not in stretch.branches[:, 1]:
            # To deliver a breakpoint, the kernel would unblock SIGTRAP and reset its handler.
            status = linux.status(thread.tid)
            if signal.SIGTRAP in status.blocked or signal.SIGTRAP in status.ignored:
                return
            try:
                linux.set_breakpoint(thread.tid, stretch.after)
            except OSError:
                return  # No debug register is free, so the burst ends here.
            thread.waiting = Waiting.BREAKPOINT
