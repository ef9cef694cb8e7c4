"""Takes a burst from a stopped thread and, once that runs again, turns it into samples.

The emulator cannot pass a system call. The real thread then runs to just past it, and the burst
goes on from there. So a burst is a list of *stretches*.
"""

import contextlib
import os
import time
from dataclasses import dataclass, field

from postlink.arch.x86_64.emulator._emulator import Emulator, End, Stretch
from postlink.recordings.sampler import linux
from postlink.recordings.sampler._timing import CostModel
from postlink.recordings.sampler.family import Thread
from postlink.recordings.sampler.perf_writer import PerfWriter
from postlink.recordings.sampler.processes import Process
from postlink.recordings.sampler.selection import select
from postlink.recordings.sampler.unwinding import STACK_COPY, StackUnwinder

#: The work that one burst may do, in instructions.
BUDGET = 24_000
#: What it costs to let the real thread catch up.
_CATCH_UP_WORK = 3_000
#: However late it is, a stretch gets this long.
_LEAST_SECONDS = 50e-6
_REHEARSAL_SECONDS = 0.005


@dataclass
class Burst:
    thread: Thread
    process: Process
    #: For how much longer the thread may be kept stopped.
    seconds_left: float
    budget: int = BUDGET
    stretches: list[Stretch] = field(default_factory=list)
    #: For call stacks: the registers and the stack at the start of each stretch.
    starts: list[tuple[list[int], bytes]] = field(default_factory=list)
    #: Whether it ended at a point that cannot be passed, and not for want of budget.
    is_cut_off: bool = False


class Sampler:
    def __init__(self, writer: PerfWriter, call_stacks: bool) -> None:
        self._emulator = Emulator(*linux.memory_readers())
        self.registers = linux.RegisterReader(self._emulator.state)
        self._writer = writer
        self._timing = CostModel()
        self._unwinder = StackUnwinder() if call_stacks else None
        self._processes: dict[int, Process] = {}
        #: The open /proc files of the thread that a burst is of.
        self._pagemap = self._memory = -1
        self.bursts = 0
        #: Bursts that failed, because the code is not 64-bit or its memory is closed to us.
        self.foreign = self.unreadable = 0

    def close(self) -> None:
        for file in {self._pagemap, self._memory} - {-1}:
            os.close(file)
        self._pagemap = self._memory = -1

    def keep_only(self, pids: set[int]) -> None:
        self._processes = {pid: p for pid, p in self._processes.items() if pid in pids}

    def prepare(self, thread: Thread) -> None:
        """Do before it is stopped what would otherwise lengthen its stall."""
        with contextlib.suppress(PermissionError):
            self._open(thread.tid)

    def _open(self, tid: int) -> None:
        self.close()
        self._pagemap = os.open(f"/proc/{tid}/pagemap", os.O_RDONLY)
        if self._unwinder:
            self._memory = os.open(f"/proc/{tid}/mem", os.O_RDONLY)

    def begin(self, thread: Thread, seconds: float) -> Burst | None:
        """The thread is stopped, and its general registers have been read."""
        self.bursts += 1
        if self.registers["cs"] != linux.CODE_SEGMENT_64:
            self.foreign += 1
            return None
        try:
            # What the kernel told the program at its start is another after each exec.
            auxiliary_vector = linux.read_proc(thread.tid, "auxv")
            process = self._processes.get(thread.pid)
            if not process or process.auxiliary_vector != auxiliary_vector:
                self._open(thread.tid)
                process = Process(thread.pid, thread.tid, auxiliary_vector)
                self._processes[thread.pid] = process
            process.note_thread(thread.tid)
        except PermissionError:
            self._note_unreadable(thread.tid)
            return None
        return Burst(thread, process, seconds)

    def _note_unreadable(self, tid: int) -> None:
        self.unreadable += linux.state(tid) == b"t"  # Otherwise it was killed meanwhile.

    def advance(self, burst: Burst) -> bool:
        """Add a stretch. True if the thread should now make a system call, for the next."""
        tid, process, began = burst.thread.tid, burst.process, time.monotonic()
        self.registers.read_vectors(tid)
        if self._unwinder:
            top = self.registers["rsp"]
            size = min(process.space.end_of_mapping(top) - top, STACK_COPY)
            stack = linux.read_at(self._memory, top, size)
            burst.starts.append((self._emulator.state.registers.tolist(), stack))
        self._emulator.look_at(tid, self._pagemap, process.space.read_absent, process.fingerprints)
        deadline = max(began + burst.seconds_left, time.monotonic() + _LEAST_SECONDS)
        stretch = self._emulator.run(burst.budget, deadline)
        if stretch.end is End.UNREADABLE and not stretch.instructions:
            self._note_unreadable(tid)
        burst.budget -= stretch.work + _CATCH_UP_WORK
        burst.seconds_left -= time.monotonic() - began
        burst.is_cut_off = stretch.end in (End.OBSTACLE, End.UNREADABLE)
        has_room = burst.budget > 0 and (burst.seconds_left > 0 or not burst.stretches)
        if goes_on := stretch.end is End.SYSTEM_CALL and has_room:
            stretch = stretch._replace(branches=stretch.branches.copy(), loads=stretch.loads.copy())
        burst.stretches.append(stretch)
        return goes_on

    def finish(self, burst: Burst, weight: float) -> None:
        """Write the samples. `weight` is the time that they stand for, in the writer's bursts."""
        process, tid = burst.process, burst.thread.tid
        self._writer.write_names(process, tid)
        if any(stretch.met_new_code for stretch in burst.stretches):
            self._writer.write_mappings(process.pid, process.read_mappings())
        duration = sum(map(self._timing.duration, burst.stretches))
        stretches, spacing = select(burst.stretches, duration, burst.is_cut_off, weight)
        if stretches:
            callers = [
                self._unwinder.callers(process, *burst.starts[number]) if self._unwinder else None
                for number in range(len(stretches))
            ]
            self._writer.write_samples(process, tid, zip(stretches, callers, strict=True), spacing)
        if burst.stretches and burst.stretches[-1].end is End.DEADLINE:
            self._rehearse(process)

    def _rehearse(self, process: Process) -> None:
        """New instructions are slow to decode, so meet those ahead while the thread runs.

        Its memory is changing, so the path is only a likely one, and gives no samples.
        """
        if self._emulator.run(BUDGET, time.monotonic() + _REHEARSAL_SECONDS).met_new_code:
            with contextlib.suppress(ProcessLookupError):
                self._writer.write_mappings(process.pid, process.read_mappings())
