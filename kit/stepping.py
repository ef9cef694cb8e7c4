"""Judges the machine by single-stepping the real thread over the same ground."""

import contextlib
import os
import signal
import time
from collections import Counter
from itertools import zip_longest
from pathlib import Path

import iced_x86 as iced

from postlink.arch.x86_64.emulator import state
from postlink.arch.x86_64.emulator.arena import Arena
from postlink.arch.x86_64.emulator.state import SLOT, State
from postlink.arch.x86_64.emulator.stubs import cpu_flags
from postlink.recordings.sampler import linux

#: Raise this for a longer search.
EFFORT = int(os.environ.get("POSTLINK_SELF_CHECK_EFFORT", "1"))
SINGLE_STEP, SET_REGISTERS = 9, 13
GENERAL = [name for name in state.REGISTERS[:20] if name not in ("orig_rax", "cs", "flags")]


def step(tid):
    """Run one instruction, and return the signal that stopped the thread."""
    while True:
        linux.ptrace(SINGLE_STEP, tid)
        status = os.waitpid(tid, linux.WAIT_FOR_OWN)[1]
        if os.WSTOPSIG(status) != signal.SIGSTOP and not status >> 16:
            return os.WSTOPSIG(status)


def differences(predicted, real):
    """The names of the registers in which two states differ."""
    names = [n for n in GENERAL if predicted.registers[SLOT[n]] != real.registers[SLOT[n]]]
    ours, theirs = (s.bytes[state.VECTORS :].reshape(32, -1) for s in (predicted, real))
    names += [f"vector {n}" for n in range(32) if (ours[n] != theirs[n]).any()]
    masks = slice(state.MASKS, state.OWN_MXCSR)
    return names + ["masks"] * bool((predicted.bytes[masks] != real.bytes[masks]).any())


def real_state():
    return State(Arena().wide_offsets() if "avx512f" in cpu_flags() else None)


class Checker:
    """Stands in for `Sampler.advance`: predicts a stretch, then steps through it."""

    def __init__(self, steps):
        self.steps_left = steps
        self.stretches = self.branches = 0
        self.threads = Counter()
        self.disagreements = []
        self._real = real_state()
        self._reader = linux.RegisterReader(self._real)

    def advance(self, sampler, burst):
        thread, process = burst.thread, burst.process
        is_greedy = self.threads[thread.tid] > 3 * EFFORT and _other_threads(thread)
        if self.steps_left <= 0 or (is_greedy and len(self.threads) == 1):
            return
        with _frozen(_other_threads(thread)):
            self._compare(sampler, thread, process)

    def _compare(self, sampler, thread, process):
        sampler.registers.read_vectors(thread.tid)
        machine = sampler._emulator
        start = sampler.registers["rip"]
        machine.look_at(thread.tid, sampler._pagemap, process.space.read_absent, {})
        stretch = machine.run(6000)
        predicted = [tuple(row) for row in stretch.branches[:, :2].tolist()]
        if _reads_the_clock(process, [start, *(target for _, target in predicted)]):
            return
        real = self._step_to(thread.tid, machine.state, len(predicted))
        self._reader.read_vectors(thread.tid)
        parting = next(((p, r) for p, r in zip_longest(predicted, real) if p != r), None)
        if (wrong := differences(machine.state, self._real)) or parting:
            self.disagreements.append((hex(start), parting, wrong))
        self.stretches += 1
        self.branches += len(real)
        self.threads[thread.tid] += 1

    def _step_to(self, tid, end, count):
        """The branches taken up to the place where the machine stopped."""
        taken, values = [], self._reader
        last_ip, last_rcx = (int(end.registers.view("i8")[SLOT[n]]) for n in ("rip", "rcx"))
        self._reader.read_general(tid)
        with Path(f"/proc/{tid}/mem").open("rb", buffering=0) as memory:
            while len(taken) <= count:
                ip = values["rip"]
                found = iced.Decoder(64, os.pread(memory.fileno(), 15, ip), ip=ip).decode()
                is_partway = found.is_string_instruction and values["rcx"] > last_rcx
                if len(taken) == count and ip == last_ip and not is_partway:
                    break
                assert step(tid) == signal.SIGTRAP
                self._reader.read_general(tid)
                after = values["rip"]
                # `rep` is stepped a byte at a time, so one memset could use up all the steps.
                self.steps_left -= not (found.is_string_instruction and after == ip)
                is_jump = found.flow_control != iced.FlowControl.NEXT
                if is_jump and (after != found.next_ip or not found.is_jcc_short_or_near):
                    taken.append((ip, after))
        return taken


def _reads_the_clock(process, places):
    """The kernel keeps changing what the vDSO reads, and stepping is slow."""
    process.read_mappings()
    vdso = [m for m in process.mappings.values() if m.path == b"[vdso]"]
    return any(m.start <= place < m.end for m in vdso for place in places)


def _other_threads(thread):
    tasks = Path(f"/proc/{thread.pid}/task").iterdir()
    return {int(task.name) for task in tasks} - {thread.tid}


@contextlib.contextmanager
def _frozen(tids):
    """What other threads write meanwhile cannot be predicted, and is not what is being checked."""
    seized = []
    for tid in tids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if not linux.status(tid).is_traced_by_us:
                linux.seize(tid)
                seized.append(tid)
            linux.ptrace(linux.Ptrace.INTERRUPT, tid)
            while linux.state(tid) not in b"tZX":
                time.sleep(0.0002)
    yield
    for tid in seized:
        if os.WIFSTOPPED(os.waitpid(tid, linux.WAIT_FOR_OWN)[1]):
            linux.ptrace(linux.Ptrace.DETACH, tid)
