"""`record -p`, windows of a run, and the seeded comparison of what system calls return."""

import contextlib
import os
import random
import signal
import subprocess
import time
from subprocess import PIPE

import pytest

import postlink
from kit import POSTLINK
from kit.stepping import EFFORT
from kit.tools import cli, cli_error, run
from postlink.recordings.sampler import linux, permission
from postlink.recordings.sampler.family import Family

pytestmark = pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
SEEDS = range(4 * EFFORT)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **{"stdout": PIPE, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def spinner(build):
    with running(build("scenes.c"), "forever") as process:
        process.stdout.readline()
        yield process


def functions(recording):
    return run("perf", "script", "-i", recording, "-F", "ip,sym").stdout.split()[1::2]


def wait_until_sampled(pid):
    """A spinning thread gives up its CPU only when it is stopped."""
    before = int(linux.status(pid).field("voluntary_ctxt_switches"))
    while int(linux.status(pid).field("voluntary_ctxt_switches")) < before + 10:
        time.sleep(0.01)


def is_left_alone(pid):
    status = linux.status(pid)
    return not status.tracer and signal.SIGSTOP not in status.pending and linux.state(pid) == b"R"


@pytest.mark.parametrize("seed", SEEDS)
def test_calls_return_the_same_while_attaching_and_detaching_at_random(build, tmp_path, seed):
    program, chance, interrupts = build("waits.c"), random.Random(seed), 0
    sandbox = ["sandbox"] * (seed % 2)
    log = tmp_path / "log"
    with (
        log.open("w") as out,
        running(program, seed, 0, *sandbox, stdin=PIPE, stdout=out) as process,
    ):
        while interrupts < 20:
            window = {"delay": chance.uniform(0, 0.02), "duration": chance.uniform(0.01, 0.3)}
            result = postlink.record(
                None, tmp_path / "data", pid=process.pid, overhead=50, **window
            )
            interrupts += result.interrupts
        process.stdin.close()
        assert process.wait() == 0
    recorded = log.read_text()
    assert recorded == run(program, seed, recorded.count("round "), *sandbox).stdout


def test_a_call_is_dated_no_earlier_than_it_was_seen(spinner, monkeypatch):
    """The recorder may be preempted as it looks. An earlier date would cut a timeout short."""
    seen, state = [], linux.state

    def slow_state(tid):
        time.sleep(0.005)
        seen.append(time.monotonic())
        return state(tid)

    monkeypatch.setattr(linux, "state", slow_state)
    with contextlib.closing(Family(spinner.pid)) as family:
        (thread,) = family.look()
    assert thread.active_at >= seen[-1]


def test_a_thread_that_is_found_stopped_is_dated_too(spinner):
    """It may be stopped in a call that it began after the last look."""
    with contextlib.closing(Family(spinner.pid)) as family:
        (thread,) = family.look()
        ran_until = time.monotonic()
        spinner.send_signal(signal.SIGSTOP)
        os.waitpid(spinner.pid, os.WUNTRACED)
        assert family.look() == []
        assert thread.call_began() >= ran_until


def test_calls_return_the_same_in_a_command(build, tmp_path):
    command = [build("waits.c"), 4, 150]
    recorded = cli("record", "-o", tmp_path / "data", "--frequency", 5000, *command)
    assert recorded.stdout == run(*command).stdout


def test_control_c_leaves_a_compressed_recording_and_a_running_process(build, spinner, tmp_path):
    data = tmp_path / "data"
    with running(*POSTLINK, "record", "-o", data, "-p", spinner.pid, "--overhead", 10) as recorder:
        wait_until_sampled(spinner.pid)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait() == 0
    assert is_left_alone(spinner.pid)
    assert set(functions(data)) == {"in_main"}
    assert "Zstd" in run("perf", "report", "-i", data, "--header-only").stdout
    assert "in_main" in cli("hot", build("scenes.c"), data).stdout


def test_a_killed_recorder_leaves_the_program_running(spinner, tmp_path):
    for _ in range(4 * EFFORT):
        command = ["record", "-o", tmp_path / "data", "-p", spinner.pid, "--overhead", 50]
        with running(*POSTLINK, *command) as recorder:
            wait_until_sampled(spinner.pid)
            while not linux.status(spinner.pid).tracer:
                pass
            recorder.kill()
        ran = linux.read_proc(spinner.pid, "schedstat")
        time.sleep(0.1)
        while linux.read_proc(spinner.pid, "schedstat") == ran and linux.state(spinner.pid) == b"R":
            time.sleep(0.01)
        assert is_left_alone(spinner.pid)


def test_later_children_are_followed_until_the_process_ends(build, tmp_path):
    # It starts its children once the recorder has made its file.
    script = 'until ls -A "$1" | grep -q .; do sleep 0.1; done; sleep 0.5; '
    script += '"$0" speeds; "$0" speeds; exit 3'
    with running("sh", "-c", script, build("scenes.c"), tmp_path) as process:
        postlink.record(None, tmp_path / "data", pid=process.pid, overhead=20)
        assert process.wait() == 3
    assert "slow_loop" in functions(tmp_path / "data")


def test_a_window_that_the_command_never_reaches(build, tmp_path):
    result = postlink.record([build("shapes.cc")], tmp_path / "data", delay=1000)
    assert (result.returncode, result.interrupts) == (0, 0)


def test_the_recording_appears_when_the_window_ends(tmp_path):
    script = 'until test -e "$0"; do sleep 0.05; done; exit 4'
    data = tmp_path / "data"
    assert postlink.record(["sh", "-c", script, data], data, duration=0.1).returncode == 4


def test_a_daemon_is_followed_with_a_duration_and_else_reported(build, tmp_path):
    daemon = ["sh", "-c", '(sleep 0.5; exec "$0" speeds) &', build("scenes.c")]
    assert "outlived the program" in cli("record", "-o", tmp_path / "data", *daemon).stderr
    followed = cli("record", "-o", tmp_path / "data", "--duration", 1000, *daemon)
    assert "outlived" not in followed.stderr
    assert "slow_loop" in functions(tmp_path / "data")


def test_ignored_signals_are_inherited(tmp_path):
    shell = ["bash", "-c", 'trap "" PIPE CHLD INT; "$@"; exit', "-"]
    show = ["grep", "^SigIgn", "/proc/self/status"]
    recorded = run(*shell, *POSTLINK, "record", "-o", tmp_path / "data", *show)
    assert recorded.stdout == run(*shell, *show).stdout


def test_refusals_name_their_cause(build, spinner, tmp_path, monkeypatch):
    record = ["record", "-o", tmp_path / "data", "-p"]
    assert "there is no process 2147483647" in cli_error(*record, 2**31 - 1)
    assert "not both" in cli_error(*record, spinner.pid, "true")
    refused = run(build("forbid.c"), 101, *POSTLINK, *record, spinner.pid, status=2)
    assert "cannot attach" in refused.stderr

    field = linux.Status.field
    monkeypatch.setattr(linux.Status, "field", lambda s, n: b"0" if n == "CapEff" else field(s, n))
    monkeypatch.setattr(permission, "_YAMA", tmp_path / "scope")
    assert "seccomp filter" in permission.explain_refusal(spinner.pid)
    (tmp_path / "scope").write_text("1\n")
    assert "ptrace_scope is 1" in permission.explain_refusal(spinner.pid)
    monkeypatch.setattr(os, "getuid", lambda: 12345)
    assert "another user" in permission.explain_refusal(spinner.pid)
