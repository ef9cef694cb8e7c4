"""One recording from start to end: of a command, or of a running process. Loads only on Linux."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from postlink.core.errors import FileError, UnsupportedError, UsageError, warn
from postlink.core.files import PathLike, file_errors, output_file
from postlink.core.wording import counted
from postlink.recordings.sampler import linux, relay
from postlink.recordings.sampler.bursts import Sampler
from postlink.recordings.sampler.family import Family
from postlink.recordings.sampler.launch import Launch
from postlink.recordings.sampler.pacing import Pacer
from postlink.recordings.sampler.perf_writer import PerfWriter
from postlink.recordings.sampler.permission import check_access, explain_refusal
from postlink.recordings.sampler.recorder import Recorder
from postlink.recordings.sampler.selection import STACKS_A_BURST


@dataclass
class Session:
    output: PathLike
    frequency: int | None
    overhead: float | None
    delay: float
    duration: float | None
    call_stacks: bool
    #: The perf command to use where this one cannot work.
    advice: str
    samples: int = 0
    interrupts: int = 0

    def run_command(self, command: list[str], environment: Mapping[str, str]) -> int:
        """Returns the command's wait status."""
        signals = relay.Relay(relay.RELAYED)

        def start() -> None:
            if error := check_access(launch.pid):
                raise UnsupportedError(
                    f"cannot trace the program (ptrace: {error.strerror}): "
                    f"{explain_refusal(launch.pid)}; "
                    f"with hardware branch records, use: {self.advice}"
                )
            signals.call_witness()
            with file_errors(command[0], "run"):
                launch.go()

        with signals.installed():
            launch = Launch(command, environment, signals.blocked, signals.ignored)
            try:
                self._record(launch.pid, start, lambda: signals.pass_on(launch.pid))
            finally:
                launch.close()
                # Even if the recording has failed, the program is left to finish in peace.
                while not (ended := os.waitpid(launch.pid, os.WNOHANG))[0]:
                    signals.pass_on(launch.pid)
        return ended[1]

    def attach(self, pid: int) -> None:
        try:
            status = linux.status(pid)
            if status.pid == os.getpid():
                raise UsageError("a process cannot record itself")
            if linux.has_ended(status.pid):
                raise ProcessLookupError
            if status.tracer or check_access(pid):
                raise UnsupportedError(f"cannot attach to process {pid}: {explain_refusal(pid)}")
        except ProcessLookupError:
            raise UsageError(
                f"there is no process {pid}; for one in a container, give the id that it has here"
            ) from None
        signals = relay.Relay(relay.WHILE_ATTACHED)
        with signals.installed():
            self._record(status.pid, lambda: None, lambda: relay.ENDINGS & set(signals.take()))

    def _record(self, pid: int, start: Callable[[], None], wait: Callable[[], object]) -> None:
        """`wait` is called again and again on this thread, and ends the recording if it is true."""
        pacer = Pacer(self.frequency, self.overhead, self.duration)
        with output_file(self.output) as stream, contextlib.closing(Family(pid)) as family:
            if not stream.seekable():
                cause = "cannot write a recording to a pipe or a terminal"
                raise FileError(cause, os.fspath(self.output))
            period = int(pacer.period * 1e9) // STACKS_A_BURST
            writer = PerfWriter(stream, period, self.call_stacks, compresses=bool(self.overhead))
            sampler = Sampler(writer, self.call_stacks)
            with contextlib.closing(Recorder(family, sampler, pacer)) as recorder:
                start()
                self._follow(pid, family, recorder, wait)
            writer.finish()
            family.look()
        self.samples, self.interrupts = writer.samples, sampler.bursts
        self._warn_of_gaps(sampler, recorder)
        if self.duration is None and linux.has_ended(pid) and (left := family.processes()):
            warn(
                f"{counted(len(left), 'descendant')} outlived the program and went "
                f"unrecorded from then on; for a daemon, give --duration, or use -p {min(left)}"
            )

    def _follow(
        self, pid: int, family: Family, recorder: Recorder, wait: Callable[[], object]
    ) -> None:
        start = time.monotonic() + self.delay

        def has_ended() -> bool:
            if self.duration is None:
                return linux.has_ended(pid)
            return time.monotonic() > start + self.duration or not family.threads

        with ThreadPoolExecutor(1) as pool:
            recording = pool.submit(recorder.run, start, has_ended)
            try:
                while not recording.done() and not wait():
                    pass
            finally:
                recorder.is_over.set()
        recording.result()

    def _warn_of_gaps(self, sampler: Sampler, recorder: Recorder) -> None:
        if recorder.no_clock:
            cause = recorder.no_clock.strerror
            warn(f"perf events are not available ({cause}); a plain timer was used")
        for pid, cause in list(recorder.refused.items())[:1]:
            count = counted(len(recorder.refused), "program")
            warn(f"{count} could not be attached to, such as {pid}: {cause}")
        for number, cause in (
            (sampler.foreign, "were in 32-bit code"),
            (sampler.unreadable, "were in a process whose memory may not be read"),
        ):
            if number:
                warn(
                    f"{number:,} of {sampler.bursts:,} interrupts {cause}; "
                    f"for that, use: {self.advice}"
                )
        if not (self.samples or sampler.foreign or sampler.unreadable or recorder.refused):
            warn("the recording has no samples: give the program more work, or raise the frequency")
