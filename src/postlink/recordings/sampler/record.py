"""`record`: samples the branches of a command, or of a running process."""

import math
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from postlink.core.errors import UnsupportedError, UsageError
from postlink.core.files import PathLike
from postlink.recordings.sampler.pacing import ATTACHED_OVERHEAD

LEAST_OVERHEAD, MOST_OVERHEAD = 0.01, 50
MOST_FREQUENCY = 10_000


@dataclass(frozen=True)
class RecordResult:
    #: As in `subprocess`: the exit status, or minus the signal that ended the command. It is 0
    #: for a process that was attached to.
    returncode: int
    #: Branch stacks in the recording.
    samples: int
    #: How often the command was stopped to take them.
    interrupts: int


def record(
    command: Sequence[PathLike] | None,
    output: PathLike,
    *,
    frequency: int | None = None,
    env: Mapping[str, str] | None = None,
    pid: int | None = None,
    delay: float = 0,
    duration: float | None = None,
    overhead: float | None = None,
    call_stacks: bool = False,
) -> RecordResult:
    """Run `command`, and write samples of its branches and vtable loads to `output` as perf.data.

    With `pid` and no command, record that running process until it ends or SIGINT comes. Recording
    starts after `delay` seconds, and lasts at most `duration`. `overhead` is the percentage of its
    time that the program may lose, by default 2 with `pid`. `frequency` is how often to interrupt
    each thread, per second of its CPU time. By default that is 1,000, or less where that would slow
    the program too much. While a command runs, signals such as SIGINT are passed on to it if this
    is the main thread.
    """
    _check_options(frequency, delay, duration, overhead)
    if os.fspath(output) == "-":
        raise UsageError("a recording cannot go to standard output, which is the program's")
    if pid is None:
        words = _checked_words(command, output)
        target = ["--", *words]
    elif command:
        raise UsageError("give a command or a process to attach to, not both")
    else:
        target, overhead = ["-p", str(pid)], overhead or ATTACHED_OVERHEAD
    advice = shlex.join(["perf", "record", "-j", "any,u", "-o", os.fspath(output), *target])
    _check_system(advice)
    from postlink.recordings.sampler.session import Session  # It loads only on Linux.

    session = Session(output, frequency, overhead, delay, duration, call_stacks, advice)
    status = 0
    if pid is None:
        status = session.run_command(words, os.environ if env is None else env)
    else:
        session.attach(pid)
    return RecordResult(os.waitstatus_to_exitcode(status), session.samples, session.interrupts)


def _check_options(
    frequency: int | None, delay: float, duration: float | None, overhead: float | None
) -> None:
    if frequency is not None and not 1 <= frequency <= MOST_FREQUENCY:
        raise UsageError(f"the frequency must be from 1 to {MOST_FREQUENCY}, not {frequency}")
    if not 0 <= delay < math.inf:
        raise UsageError(f"the delay must be 0 or more seconds, not {delay:g}")
    if duration is not None and not duration > 0:
        raise UsageError(f"the duration must be more than 0 seconds, not {duration:g}")
    if overhead is not None and not LEAST_OVERHEAD <= overhead <= MOST_OVERHEAD:
        bounds = f"from {LEAST_OVERHEAD} to {MOST_OVERHEAD} percent"
        raise UsageError(f"the overhead must be {bounds}, not {overhead:g}")


def _checked_words(command: Sequence[PathLike] | None, output: PathLike) -> list[str]:
    if isinstance(command, str) or not command:
        raise UsageError("the command must be a list of a program and its arguments")
    words = [os.fspath(word) for word in command]
    if any("\0" in word for word in words) or not words[0]:
        raise UsageError("the command has an empty name, or a NUL in an argument")
    named = map(os.path.realpath, [shutil.which(words[0]) or words[0], *words[1:]])
    if Path(output).is_file() and os.path.realpath(output) in named:
        raise UsageError("the recording would replace a file of the command", os.fspath(output))
    return words


def _check_system(advice: str) -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64" or sys.maxsize < 2**32:
        raise UnsupportedError(
            f"recording needs x86-64 Linux, and this is {platform.machine()} {platform.system()}; "
            f"on Linux with hardware branch records, use: {advice}"
        )
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise UnsupportedError("recording needs /proc, mounted for this process's pid namespace")
