import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kit import POSTLINK
from kit.cluster import local_cluster
from kit.recorded import BASE, BUILD_ID, busy, write_app
from kit.tools import cli, cli_error, lacking
from postlink import UsageError
from postlink.core.parallel import Workers, map_and_merge

OLD_ID = b"\xaa" * 20


@pytest.fixture
def fleet(app, tmp_path):
    """Forty recordings in three forms, each with its own base and its own counts."""
    for number in range(40):
        folder = tmp_path / "fleet" / f"host{number % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        base = BASE + (number << 20)
        recording = busy(app, base).sample(base + 0x1000 + 3 * number, times=number + 1)
        if number % 4:
            recording.write(folder / f"{number}.data", compressed=number % 4 == 1)
        else:
            recording.write_text(folder / f"{number}.txt")
    (tmp_path / "fleet" / ".hidden").write_text("not a recording")
    return tmp_path / "fleet"


@pytest.fixture
def cluster(tmp_path):
    try:
        import distributed  # noqa: F401
    except ImportError:
        lacking("Dask")
    with local_cluster(tmp_path) as started:
        yield started


def write_old_build(folder, *names):
    (folder / ".old").mkdir()
    old = write_app(folder / ".old" / "app", build_id=OLD_ID)
    return [busy(old).write(folder / name) for name in names]


def test_any_split_gives_the_same_bytes(app, fleet, tmp_path):
    expected = cli("hot", app, fleet, "--top", "0").stdout
    assert expected.startswith(f"{40 * 4 + sum(range(41))} samples in 40 recordings")
    files = sorted(fleet.glob("host*/*"), reverse=True)
    listed = "".join(f"{path.relative_to(tmp_path)}\r\n" for path in files)
    (tmp_path / "list").write_text(f"\ufeff# today\r\n\r\n{listed}")
    for inputs in (files, ["@list", "--jobs", "3"]):
        assert cli("hot", app, *inputs, "--top", "0", cwd=tmp_path).stdout == expected


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_bad_inputs_are_named(app, fleet, jobs):
    command = ["hot", app, fleet, "--jobs", jobs]
    expected = cli("hot", app, fleet).stdout
    write_old_build(fleet, "old1", "old2")
    (fleet / "notes").write_text("not a recording")
    assert f"{fleet}/notes: not a recording" in cli_error(*command)
    result = cli(*command, "--keep-going")
    assert result.stdout == expected
    skipped, left_out = result.stderr.splitlines()
    assert f"{fleet}/notes" in skipped
    assert "left out 2 of 42 recordings" in left_out
    assert f"{fleet}/old1, has build id {OLD_ID.hex()}" in left_out


def test_no_recording_of_this_build(app, tmp_path):
    message = cli_error("hot", app, *write_old_build(tmp_path, "a", "b"))
    assert "all 2 recordings are of another build" in message
    assert OLD_ID.hex() in message
    assert BUILD_ID.hex() in message


def test_nothing_to_read(app, fleet, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "list").write_text("\n")
    assert "holds no file" in cli_error("hot", app, tmp_path / "empty")
    assert "names no file" in cli_error("hot", app, f"@{tmp_path}/list")
    assert "standard input" in cli_error("hot", app, "-", fleet, "--jobs", "2")
    result = cli("hot", app, tmp_path / "missing", "--keep-going", status=2)
    assert "nothing could be read" in result.stderr


@pytest.mark.parametrize("jobs", [1, 2])
def test_parts_merge_in_order_with_progress(jobs, tmp_path):
    steps = []
    workers = Workers(jobs, progress=lambda *step: steps.append(step))
    paths = [str(tmp_path / f"{number},") for number in range(100)]
    for path in paths:
        Path(path).touch()
    assert map_and_merge(paths, str, "".join, workers) == "".join(paths)
    assert len(steps) > 2
    assert steps == sorted(steps)
    assert steps[-1] == (100, 100)


def test_a_missing_extra_says_how_to_add_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"pip install .*\[cluster\]"):
        map_and_merge(["a"], str, "".join, Workers(cluster="tcp://127.0.0.1:1"))


def test_a_cluster_survives_the_death_of_a_worker(app, fleet, cluster, tmp_path, monkeypatch):
    on_cluster = ["--cluster", cluster.address, "--top", "0"]
    expected = cli("hot", app, fleet, "--top", "0").stdout
    result = cli("hot", "app", "fleet", *on_cluster, cwd=tmp_path)
    assert (result.stdout, result.stderr) == (expected, "")
    assert "missing: cannot read" in cli_error("hot", app, fleet, tmp_path / "missing", *on_cluster)

    # One recording becomes a pipe, so that the worker that reads it is held in mid-run.
    held = fleet / "host1" / "22.data"
    content = held.read_bytes()
    held.unlink()
    os.mkfifo(held)
    command = [*POSTLINK, "hot", app, *sorted(fleet.glob("host*/*")), *on_cluster]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        with held.open("wb"):  # Returns once a worker has opened the other end.
            victim = reader_of(held, cluster.workers)
            held.unlink()
            held.write_bytes(content)
            victim.kill()
            victim.wait()
        assert driver.communicate(timeout=300)[0] == expected
    assert driver.returncode == 0

    # Without its scheduler, a run can only fail.
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")
    held.unlink()
    os.mkfifo(held)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver, held.open("wb"):
        cluster.scheduler.kill()
        errors = driver.communicate(timeout=300)[1]
    assert (driver.returncode, errors) == (
        2,
        f"postlink: error: lost the Dask scheduler at {cluster.address}\n",
    )


def reader_of(path, processes):
    while True:
        for process in processes:
            folder = f"/proc/{process.pid}/fd"
            if str(path) in (os.path.realpath(entry) for entry in os.scandir(folder)):
                return process


def test_no_scheduler(app, fleet, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in cli_error("hot", app, fleet, "--cluster", address)
