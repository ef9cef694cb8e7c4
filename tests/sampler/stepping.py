"""Judges the machine by single-stepping the real thread over the same ground."""

import contextlib
import os
import signal
import time
from pathlib import Path

import iced_x86 as iced

from postlink.recordings.sampler import bursts, linux, state
from postlink.recordings.sampler.state import SLOT, State

GENERAL = [name for name in state.REGISTERS[:20] if name not in ("orig_rax", "cs", "flags")]


def step(tid):
    """Run one instruction, and return the signal that stopped the thread."""
    while True:
        linux.ptrace(linux.Request.STEP, tid)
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
    from postlink.recordings.sampler.stubs import Arena, cpu_flags

    return State(Arena().wide_offsets() if "avx512f" in cpu_flags() else None)


class Checker:
    """Stands in for `Sampler.advance`: predicts a stretch, then steps through it."""

    def __init__(self, steps):
        self.steps_left = steps
        self.stretches = self.branches = 0
        self.threads = set()
        self.disagreements = []
        self._real = real_state()
        self._reader = linux.RegisterReader(self._real)

    def advance(self, sampler, thread):
        if self.steps_left <= 0:
            return
        _freeze_others(thread)
        sampler.reader.read_vectors(thread.tid)
        machine = sampler._machine
        stretch = machine.run(thread.tid, thread.process.fingerprints, bursts.BUDGET // 2)
        predicted = [tuple(row) for row in stretch.branches.tolist()]
        real = self._step_to(thread.tid, machine.state, len(predicted))
        self._reader.read_vectors(thread.tid)
        if real != predicted or differences(machine.state, self._real):
            self.disagreements.append((predicted, real, differences(machine.state, self._real)))
        self.stretches += 1
        self.branches += len(real)
        self.threads.add(thread.tid)

    def _step_to(self, tid, end, count):
        """The branches taken up to the place where the machine stopped."""
        taken, values = [], self._reader.values
        last_ip, last_rcx = (int(end.registers.view("i8")[SLOT[n]]) for n in ("rip", "rcx"))
        self._reader.read_general(tid)
        with Path(f"/proc/{tid}/mem").open("rb", buffering=0) as memory:
            while len(taken) <= count:
                ip = values[SLOT["rip"]]
                found = iced.Decoder(64, os.pread(memory.fileno(), 15, ip), ip=ip).decode()
                is_partway = found.is_string_instruction and values[SLOT["rcx"]] > last_rcx
                if len(taken) == count and ip == last_ip and not is_partway:
                    break
                assert step(tid) == signal.SIGTRAP
                self.steps_left -= 1
                self._reader.read_general(tid)
                after = values[SLOT["rip"]]
                is_jump = found.flow_control != iced.FlowControl.NEXT
                if is_jump and (after != found.next_ip or not found.is_jcc_short_or_near):
                    taken.append((ip, after))
        return taken


def _freeze_others(thread):
    """What other threads write meanwhile cannot be predicted, and is not what is being checked."""
    for task in Path(f"/proc/{thread.process.pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            if linux.status(int(task.name)).state != b"t":
                linux.ptrace(linux.Request.INTERRUPT, int(task.name))
            while linux.status(int(task.name)).state not in b"tZX":
                time.sleep(0.0002)
