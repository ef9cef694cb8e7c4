"""Steps: each has a log, and is remembered so that an interrupted run can go on."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from postlink.core.errors import PostlinkError, UsageError
from postlink.core.files import PathLike, file_errors, output_file
from postlink.jobs.optimize.wrapper import SOURCES

T = TypeVar("T")

_LAST_LINES = 15
_GRACE_SECONDS = 3
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".def")
_SOURCE_SUFFIXES = (*SOURCES, *_HEADERS, ".s", ".S", "Makefile", ".txt")


class StepError(PostlinkError):
    """A command failed. `last_lines` are those of its log."""

    def __init__(self, cause: str, log: Path) -> None:
        super().__init__(f"{cause}; its log is {os.path.relpath(log)}")
        self.last_lines = log.read_text(errors="replace").splitlines()[-_LAST_LINES:]


class Steps:
    def __init__(self, output: Path, key: object, progress: Callable[[str], None]) -> None:
        """The steps of an unfinished run are kept if `key` and the sources are what they were."""
        self.output, self.work, self.progress = output, output / "work", progress
        self._state, self._key = self.work / "steps.json", json.dumps(key)
        self._done: dict[str, Any] = self._unfinished()
        with file_errors(output, "write"):
            if not self._done:
                self._clear()
            (self.work / "logs").mkdir(parents=True, exist_ok=True)
        self.log = self.work / "logs/start.log"
        self.save()

    def _unfinished(self) -> dict[str, Any]:
        try:
            state = json.loads(self._state.read_text())
            ended = self._state.stat().st_mtime
        except (OSError, ValueError):
            return {}
        if state["key"] != self._key or any(
            path.name.endswith(_SOURCE_SUFFIXES) for path in self.iter_changed_files(ended)
        ):
            return {}
        return dict(state["done"])

    def _clear(self) -> None:
        if self._state.exists():
            shutil.rmtree(self.work)
        elif self.work.exists():
            raise UsageError("it is in the way; choose another output folder", str(self.work))

    def iter_changed_files(self, since: float) -> Iterator[Path]:
        """Those of the project, which is the current folder."""
        for folder, subfolders, names in os.walk(Path.cwd()):
            subfolders[:] = [
                name
                for name in subfolders
                if name != ".git" and not Path(folder, name, "work/steps.json").exists()
            ]
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink() and path.is_file() and path.stat().st_ctime > since:
                    yield path

    def save(self, finished: bool = False) -> None:
        with output_file(self._state) as stream:
            done = {} if finished else self._done
            stream.write(json.dumps({"key": self._key, "done": done}).encode())

    def result_of(self, name: str) -> Any:
        return self._done.get(name)

    def remember(self, name: str, result: object) -> None:
        self._done[name] = result
        self.save()

    def once(self, name: str, action: Callable[[], T]) -> T:
        """Do a step, unless an earlier run did. Its result must be plain JSON."""
        if name in self._done:
            self.progress(f"{name}: done earlier")
        else:
            self.remember(name, action())
        result: T = self._done[name]
        return result

    def begin(self, name: str) -> None:
        self.progress(name)
        self.log = self.work / "logs" / f"{'-'.join(name.replace(':', '').split())}.log"
        self.log.write_bytes(b"")

    def run(
        self,
        command: str | Sequence[PathLike],
        env: Mapping[str, str] | None = None,
        shown: str = "",
    ) -> float:
        """Run a line of shell or a program, into the step's log. Returns the seconds it took."""
        words = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        shown = shown or (command if isinstance(command, str) else shlex.join(words))
        with self.log.open("ab", buffering=0) as log:
            log.write(os.fsencode(f"$ {shown}\n"))
            start = time.perf_counter()
            # In a session of its own, so that all that it starts can be ended with it.
            child = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
            try:
                status = child.wait()
            except BaseException:
                _end(child)
                raise
        seconds = time.perf_counter() - start
        if status:
            how = f"exit status {status}" if status > 0 else f"signal {-status}"
            raise StepError(f"`{shown}` failed with {how}", self.log)
        return seconds


def _end(child: subprocess.Popen[bytes]) -> None:
    """First gently, so that make removes what is half written, and Ninja ends its own groups."""
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < deadline:
                child.poll()
                os.killpg(child.pid, 0)
                time.sleep(0.02)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
