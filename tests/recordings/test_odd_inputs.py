"""Links, pipes, compressed recordings, files that shrink, closed streams, and a driver's death."""

import gzip
import os
import select
import shutil
import signal
import subprocess

import pytest

from kit import POSTLINK
from kit.perf import zstd
from kit.recorded import BASE, busy, samples_of
from kit.tools import NEEDS_RECORDER, cli, run
from postlink import CorruptError, FileError, LimitError, PostlinkWarning
from postlink.core.files import map_file, output_file, watching_mapped_files
from postlink.core.threads import on_one_core
from postlink.core.user_input import expand_inputs
from postlink.demo import PROGRAM, RECORDING
from postlink.recordings.formats import open_recording


def test_links_are_followed_once_and_pipes_are_skipped(tmp_path):
    for name in ("in/a", "real/b"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    for name, target in [("in/host", "../real"), ("in/same", "../real"), ("real/up", "../in")]:
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "in/fifo")
    with pytest.warns(PostlinkWarning, match="in/fifo: not a regular file"):
        assert expand_inputs(tmp_path / "in") == [f"{tmp_path}/in/a", f"{tmp_path}/in/host/b"]


@pytest.mark.parametrize("codec", [gzip, zstd])
@pytest.mark.parametrize("form", ["write", "write_text"])
def test_compressed_recordings(app, tmp_path, codec, form):
    plain, packed = getattr(busy(app), form)(tmp_path / "r"), tmp_path / "packed"
    content = plain.read_bytes()
    packed.write_bytes(codec.compress(content[:100]) + codec.compress(content[100:]))
    assert samples_of(packed) == samples_of(plain)
    packed.write_bytes(codec.compress(content)[:-5])
    with pytest.raises(CorruptError, match=r"packed: bad \w+ data: the stream is cut off"):
        samples_of(packed)


def test_a_compressed_recording_in_a_pipe():
    piped = cli("hot", PROGRAM, "-", input=gzip.compress(RECORDING.read_bytes()), text=False)
    assert piped.stdout.decode() == cli("hot", PROGRAM, RECORDING).stdout


def test_inflation_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTLINK_MAX_RECORDING_INFLATION", "10")
    (tmp_path / "r").write_bytes(zstd.compress(b"PERFILE2" + bytes(1 << 20)))
    with pytest.raises(LimitError, match="compression ratio"):
        samples_of(tmp_path / "r")


@pytest.mark.parametrize("form", ["write", "write_text"])
def test_a_recording_that_shrinks(app, tmp_path, form):
    path = getattr(busy(app).sample(BASE + 0x1004, times=150_000), form)(tmp_path / "r")
    with (
        on_one_core(),  # Threads would read all of it ahead.
        pytest.raises(FileError, match="cut or rewritten"),
        open_recording(str(path)) as recording,
    ):
        for _ in recording.iter_batches():
            os.truncate(path, 1_500_000)


@pytest.mark.parametrize("size", [0, 9_999], ids=["whole pages", "within a page"])
def test_a_mapped_file_that_shrinks_leaves_no_output(tmp_path, size):
    (tmp_path / "in").write_bytes(b"x" * 10_000)
    with pytest.raises(FileError, match="in: the file was cut"), watching_mapped_files():
        data = map_file(tmp_path / "in")
        os.truncate(tmp_path / "in", size)
        with output_file(tmp_path / "out") as stream:
            stream.write(bytes(data))
    assert not (tmp_path / "out").exists()


def test_a_binary_that_shrinks_gives_one_line(tmp_path):
    app, pipe = shutil.copy(PROGRAM, tmp_path / "parcels"), tmp_path / "pipe"
    os.mkfifo(pipe)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*POSTLINK, "hot", app, pipe], **pipes) as command:
        with pipe.open("wb") as stream:
            os.truncate(app, 0)
            stream.write(RECORDING.read_bytes())
        output, errors = command.communicate(timeout=120)
    assert (command.returncode, output, errors.count("\n")) == (2, "", 1)
    assert errors.startswith(f"postlink: error: {app}: the file was cut")


def redirected(redirection, *words, status):
    return run("sh", "-c", f'"$@" {redirection}', "sh", *POSTLINK, *words, status=status)


@pytest.mark.parametrize(
    ("redirection", "words", "message"),
    [
        (">&-", ["hot", PROGRAM, RECORDING], "standard output: cannot write"),
        (">&-", ["--help"], "standard output: cannot write"),
        ("<&-", ["hot", PROGRAM, "-"], "standard input: cannot read"),
    ],
)
def test_a_closed_stream_is_an_error(redirection, words, message):
    result = redirected(redirection, *words, status=2)
    assert result.stderr == f"postlink: error: {message}: bad file descriptor\n"


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_that_nobody_can_read_keeps_its_status(redirection):
    assert redirected(redirection, "inspect", "missing", status=2).stdout == ""


@NEEDS_RECORDER
def test_a_recorded_program_keeps_its_streams(tmp_path):
    program = ["sh", "-c", "test -e /proc/$$/fd/2 || echo closed"]
    result = redirected("2>&-", "record", "-o", tmp_path / "r", "--", *program, status=0)
    assert result.stdout == "closed\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_workers_end_with_their_driver(tmp_path, number):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with (
        subprocess.Popen(
            [*POSTLINK, "hot", PROGRAM, pipe, RECORDING, "--jobs", "3"],
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as driver,
        pipe.open("wb"),  # One worker now waits in mid-batch.
    ):
        driver.send_signal(number)
        # The output ends once no worker has it open.
        assert select.select([driver.stdout], [], [], 60)[0]
        assert driver.stdout.read() == b""
