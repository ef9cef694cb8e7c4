"""What `postlink record -p` costs a loop that times itself, and a server on loopback."""

import contextlib
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import numpy as np

from benchmarks.measure import print_table
from kit import POSTLINK, PROGRAMS
from kit.corpus import call

SECONDS, TURNS = 3, 3
#: A round that takes this much longer than the median was held up.
DELAY = 20e-6
RECORDERS = {"none": None, "`-p`": [], "`-p --call-stacks`": ["--call-stacks"]}


@contextlib.contextmanager
def recording(pid, options, folder):
    if options is None:
        yield
        return
    command = [*POSTLINK, "record", "-o", folder / "data", "-p", pid, *options]
    with subprocess.Popen(command, stderr=DEVNULL) as recorder:
        while recorder.poll() is None and not any(folder.glob(".postlink-*")):
            time.sleep(0.01)
        yield
        recorder.send_signal(signal.SIGINT)
    assert recorder.returncode == 0


def timed(program, kind, options):
    """The seconds that each round took, and the size of the recording."""
    with (
        subprocess.Popen([program, kind, str(SECONDS)], stdin=PIPE, stdout=PIPE) as process,
        recording(process.stdout.readline().strip(), options, program.parent),
    ):
        process.stdin.close()
        rounds = np.frombuffer(process.stdout.read(), np.float32).astype(float)
    assert process.returncode == 0
    return rounds, 0 if options is None else (program.parent / "data").stat().st_size


def loop_row(rounds):
    """A stall is a round in which the thread was stopped. The other figures take in any delay."""
    excess = abs(rounds) - np.median(rounds)
    stalls = excess[rounds < 0]
    lost = excess[excess > DELAY].sum() / abs(rounds).sum()
    lengths = np.percentile(stalls, [50, 99, 100]) if len(stalls) else []
    shown = [f"{1000 * length:.2f}" for length in lengths] or [""] * 3
    return [f"{lost:.1%}", f"{1000 * excess.max():.2f}", len(stalls), *shown]


def server_row(rounds):
    latencies = [f"{1e6 * value:.0f}" for value in np.percentile(rounds, [50, 99, 99.9])]
    return [f"{len(rounds) / rounds.sum():,.0f}", *latencies]


def rows(program, kind, row):
    """The recorders take turns, since the machine's speed drifts."""
    turns = [
        [timed(program, kind, options) for options in RECORDERS.values()] for _ in range(TURNS)
    ]
    for name, runs in zip(RECORDERS, zip(*turns, strict=True), strict=True):
        rounds, sizes = zip(*runs, strict=True)
        yield [name, *row(np.concatenate(rounds)), f"{np.mean(sizes) * 3600 / SECONDS / 1e6:.0f}"]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "stalls")
        call("gcc", "-O2", PROGRAMS / "stalls.c", "-o", program)
        header = ["Time lost", "Longest delay, ms", "Stalls", "Median, ms", "p99", "Longest"]
        print_table(["Recorder", *header, "MB an hour"], list(rows(program, "loop", loop_row)))
        header = ["Recorder", "Requests a second", "p50, us", "p99", "p99.9", "MB an hour"]
        print_table(header, list(rows(program, "server", server_row)))
