"""`record`: runs a command and samples its branches."""

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from postlink.core.errors import FileError, UnsupportedError, UsageError, warn
from postlink.core.files import PathLike, file_errors, output_file

if TYPE_CHECKING:
    from postlink.recordings.sampler.bursts import Sampler
    from postlink.recordings.sampler.timers import Timers

MOST_FREQUENCY = 10_000


@dataclass(frozen=True)
class RecordResult:
    #: As in `subprocess`: the exit status, or minus the signal that ended the command.
    returncode: int
    #: Branch stacks in the recording.
    samples: int
    #: How often the command was stopped to take them.
    interrupts: int


def record(
    command: Sequence[PathLike],
    output: PathLike,
    *,
    frequency: int | None = None,
    env: Mapping[str, str] | None = None,
    call_stacks: bool = False,
) -> RecordResult:
    """Run `command`, and write samples of its branches and vtable loads to `output` as perf.data.

    `frequency` is how often to interrupt each thread, per second of its CPU time. By default that
    is 1,000, or less where that would slow the program too much. While the command runs, signals
    such as SIGINT are passed on to it if this is the main thread.
    """
    if isinstance(command, str) or not command:
        raise UsageError("the command must be a list of a program and its arguments")
    words = [os.fspath(word) for word in command]
    if any("\0" in word for word in words) or not words[0]:
        raise UsageError("the command has an empty name, or a NUL in an argument")
    if frequency is not None and not 1 <= frequency <= MOST_FREQUENCY:
        raise UsageError(f"the frequency must be from 1 to {MOST_FREQUENCY}, not {frequency}")
    if os.fspath(output) == "-":
        raise UsageError("a recording cannot go to standard output, which is the program's")
    named = map(os.path.realpath, [shutil.which(words[0]) or words[0], *words[1:]])
    if Path(output).is_file() and os.path.realpath(output) in named:
        raise UsageError("the recording would replace a file of the command", os.fspath(output))
    advice = shlex.join(["perf", "record", "-j", "any,u", "-o", os.fspath(output), "--", *words])
    if sys.platform != "linux" or platform.machine() != "x86_64" or sys.maxsize < 2**32:
        raise UnsupportedError(
            f"recording needs x86-64 Linux, and this is {platform.machine()} {platform.system()}; "
            f"on Linux with hardware branch records, use: {advice}"
        )
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise UnsupportedError("recording needs /proc, mounted for this process's pid namespace")
    with output_file(output) as stream:
        if not stream.seekable():
            raise FileError("cannot write a recording to a pipe or a terminal", os.fspath(output))
        return _record(
            words, os.environ if env is None else env, frequency, stream, advice, call_stacks
        )


def _record(
    command: list[str],
    env: Mapping[str, str],
    frequency: int | None,
    stream: BinaryIO,
    advice: str,
    call_stacks: bool,
) -> RecordResult:
    # Not at the top, since these load only on Linux.
    from postlink.recordings.sampler.bursts import Sampler
    from postlink.recordings.sampler.launch import Launch
    from postlink.recordings.sampler.perf_writer import PerfWriter
    from postlink.recordings.sampler.relay import Relay
    from postlink.recordings.sampler.selection import STACKS_A_BURST
    from postlink.recordings.sampler.timers import Timers, room_for_timers
    from postlink.recordings.sampler.tracer import Tracer

    timers = Timers(frequency)
    writer = PerfWriter(stream, timers.period // STACKS_A_BURST, call_stacks)
    sampler = Sampler(writer, call_stacks)
    tracer, relay = Tracer(sampler, timers), Relay()

    def trace() -> int:
        try:
            launch = Launch(command, env, relay.blocked)
        except OSError as error:
            raise UnsupportedError(
                f"cannot trace the program (ptrace: {error.strerror}); allow ptrace or, with "
                f"hardware branch records, use: {advice}"
            ) from error
        with room_for_timers():
            status = tracer.run(launch.pid)
        with file_errors(command[0], "run"):
            if failure := launch.failure():
                raise failure
        return os.waitstatus_to_exitcode(status)

    # A thread of its own waits for no other child of the caller, and its end detaches whatever
    # the command leaves running.
    with relay.installed():
        with ThreadPoolExecutor(1) as pool:
            tracing = pool.submit(trace)
            while not tracing.done():
                relay.wait(tracer)
        returncode = tracing.result()
        if tracer.failure:
            raise tracer.failure
        writer.finish()
    _warn_of_gaps(sampler, timers, writer.samples, advice)
    return RecordResult(returncode, writer.samples, sampler.bursts)


def _warn_of_gaps(sampler: "Sampler", timers: "Timers", samples: int, advice: str) -> None:
    if timers.refusal:
        warn(f"perf events are not available ({timers.refusal.strerror}); a plain timer was used")
    for count, cause in (
        (sampler.foreign, "were in 32-bit code"),
        (sampler.unreadable, "were in a process whose memory may not be read"),
    ):
        if count:
            warn(f"{count:,} of {sampler.bursts:,} interrupts {cause}; for that, use: {advice}")
    if not samples and not (sampler.foreign or sampler.unreadable):
        warn("the recording has no samples: give the program more work, or raise the frequency")
