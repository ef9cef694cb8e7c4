"""A recorded program must behave as it does alone."""

import contextlib
import os
import pty
import resource
import signal
import subprocess
import sys
import time

import pytest

from kit import POSTLINK
from kit.tools import cli, cli_error, run
from postlink.recordings.sampler import linux
from postlink.recordings.sampler.record import record

PTRACE, PERF_EVENT_OPEN, PROCESS_VM_READV = 101, 298, 310


@pytest.fixture
def scenes(build):
    return build("scenes.c")


@pytest.fixture
def recorder(tmp_path):
    return [*POSTLINK, "record", "-o", tmp_path / "data", "--"]


def count_samples(tmp_path):
    return len(run("perf", "script", "-i", tmp_path / "data", "-F", "ip").stdout.split())


@contextlib.contextmanager
def started(command, **options):
    """In a process group of its own, as under a shell."""
    options = {"stdout": subprocess.PIPE, "text": True, "process_group": 0, **options}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("timer", ["perf event", "plain"])
@pytest.mark.parametrize(
    "scene",
    ["family", "barriers", "barriers blocked", "signals", "pending", "sleeps", "crowd", "stopper"],
)
def test_output_and_status_are_unchanged(build, scenes, tmp_path, scene, timer):
    command = [scenes, *scene.split()]
    alone = run(*command, status=None)
    prefix = [build("forbid.c"), PERF_EVENT_OPEN] * (timer == "plain")
    recorder = [*POSTLINK, "record", "-o", tmp_path / "data", "--frequency", 2000, "--"]
    recorded = run(*prefix, *recorder, *command, status=alone.returncode)
    assert recorded.stdout == alone.stdout
    assert "error" not in recorded.stderr.lower()
    if timer == "plain":
        assert "a plain timer was used" in recorded.stderr
    if scene in ("family", "stopper"):
        assert count_samples(tmp_path) > 10


def test_a_leader_that_ends_before_its_threads_is_handed_to_its_parent(build, tmp_path):
    recorded = cli(
        "record", "-o", tmp_path / "data", "--frequency", 10000, "--", build("endings.c")
    )
    assert recorded.stdout == "600 of 600\n"


def test_the_program_inherits_what_it_would_have(recorder):
    script = "cat; env; ls /proc/self/fd; grep '^Sig[BI]' /proc/self/status; ulimit -n; echo e >&2"
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    options = {"input": "typed\n", "env": {**environment, "ODD": "\udcff=\n"}}
    alone = run("nohup", "sh", "-c", script, **options)
    recorded = run("nohup", *recorder, "sh", "-c", script, **options)
    assert recorded.stdout == alone.stdout
    assert recorded.stderr.startswith("e\n")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGPIPE])
def test_a_fatal_signal_ends_the_recorder_too(recorder, tmp_path, number):
    run(*recorder, "sh", "-c", f"ulimit -c 0; kill -{number} $$", status=-number)
    count_samples(tmp_path)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(scenes, recorder, tmp_path, send):
    with started([*recorder, scenes, "serve"]) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        process.terminate()
        assert process.stdout.read() == "1 1\n"
        assert process.wait() == 0
    assert count_samples(tmp_path) > 10


def test_control_c_at_a_terminal_leaves_a_whole_recording(scenes, recorder, tmp_path):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *recorder, scenes, "forever"]
    with started(command, stdin=theirs, process_group=None) as process:
        process.stdout.readline()
        os.write(ours, b"\x03")
        assert process.wait() == -signal.SIGINT
    os.close(ours)
    os.close(theirs)
    assert count_samples(tmp_path) > 10


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_job_control(scenes, recorder, send):
    with started([*recorder, scenes, "forever"]) as process:
        program = int(process.stdout.readline())
        send(process.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        assert linux.state(program) in b"tT"
        send(process.pid, signal.SIGCONT)
        while linux.state(program) != b"R":
            time.sleep(0.01)
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_processes_that_outlive_the_command_go_on(scenes, recorder):
    assert run(*recorder, scenes, "daemons", timeout=120).stdout == "0 traps, handler kept\n" * 3


def test_a_full_disk_does_not_disturb_the_program(build, recorder, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    shapes = build("shapes.cc")
    result = run(*recorder, shapes, status=2, preexec_fn=limit)
    assert result.stdout == run(shapes).stdout
    assert result.stderr.endswith("data: cannot write: file too large\n")
    assert list(tmp_path.iterdir()) == []


def test_forbidden_ptrace_names_the_perf_command(build, recorder, tmp_path):
    result = run(build("forbid.c"), PTRACE, *recorder, "touch", tmp_path / "it ran", status=2)
    (line,) = result.stderr.splitlines()
    assert "cannot trace the program (ptrace: Operation not permitted)" in line
    assert line.endswith(f"perf record -j any,u -o {tmp_path}/data -- touch '{tmp_path}/it ran'")
    assert list(tmp_path.iterdir()) == []


def test_unreadable_memory_is_reported(build, recorder):
    result = run(build("forbid.c"), PROCESS_VM_READV, *recorder, build("shapes.cc"))
    assert "were in a process whose memory may not be read" in result.stderr


def test_a_command_that_cannot_run(tmp_path):
    (tmp_path / "data").write_text("older")
    record = ["record", "-o", tmp_path / "data"]
    assert "no-such: cannot run: no such file" in cli_error(*record, "no-such")
    (tmp_path / "text").touch()
    assert "cannot run: permission denied" in cli_error(*record, tmp_path / "text")
    assert (tmp_path / "data").read_text() == "older"


def test_an_empty_recording_is_pointed_out(tmp_path):
    result = cli("record", "-o", tmp_path / "data", "--frequency", 1, "true")
    assert "the recording has no samples" in result.stderr
    assert count_samples(tmp_path) == 0


def test_the_library_leaves_its_caller_as_it_was(build, tmp_path):
    def caller_state():
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        return mask, signal.getsignal(signal.SIGINT), os.listdir("/proc/self/fd")  # noqa: PTH208

    shapes, before = build("shapes.cc"), caller_state()
    with subprocess.Popen([sys.executable, "-c", "exit(9)"]) as other:
        result = record([shapes], tmp_path / "data")
    assert (other.returncode, result.returncode) == (9, 0)
    assert result.samples == count_samples(tmp_path) > result.interrupts > 0
    assert caller_state() == before
