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

SECONDS = 4
#: A round that takes this much longer than the median is a stall.
STALL = 100e-6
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
    """The seconds that each round took, and the megabytes that an hour's recording would."""
    with (
        subprocess.Popen([program, kind, str(SECONDS)], stdin=PIPE, stdout=PIPE) as process,
        recording(process.stdout.readline().strip(), options, program.parent),
    ):
        process.stdin.close()
        rounds = np.frombuffer(process.stdout.read(), np.float32).astype(float)
    assert process.returncode == 0
    size = 0 if options is None else (program.parent / "data").stat().st_size
    return rounds, f"{size * 3600 / SECONDS / 1e6:.0f}"


def main():
    loop, server = [], []
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "stalls")
        call("gcc", "-O2", PROGRAMS / "stalls.c", "-o", program)
        for name, options in RECORDERS.items():
            rounds, size = timed(program, "loop", options)
            excess = rounds - np.median(rounds)
            stalls = excess[excess > STALL] if excess.max() > STALL else np.zeros(1)
            lost = excess[excess > STALL / 5].sum() / rounds.sum()
            lengths = [f"{1000 * value:.2f}" for value in (np.median(stalls), stalls.max())]
            loop.append([name, f"{lost:.1%}", len(stalls), *lengths, size])

            rounds, size = timed(program, "server", options)
            latencies = [f"{1e6 * value:.0f}" for value in np.percentile(rounds, [50, 99, 99.9])]
            server.append([name, f"{len(rounds) / rounds.sum():,.0f}", *latencies, size])
    print_table(
        ["Recorder", "Time lost", "Stalls", "Median, ms", "Longest, ms", "MB an hour"], loop
    )
    print_table(["Recorder", "Requests a second", "p50, us", "p99", "p99.9", "MB an hour"], server)
