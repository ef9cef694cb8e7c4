"""Output that cannot be finished, and names that try to be more than text."""

import csv
import io
import json
import resource
import signal
import sys

import pytest

from postlink.demo import PROGRAM
from tests.support.elf import Elf, uleb
from tests.support.tools import POSTLINK, cli, cli_error, run

HOSTILE = [
    b"=cmd|' /C calc'!A0",
    b"\x1b[2Jclear\nline\r",
    b"bad\xff\xfe",
    b'a,"b"',
    "\u202ertl".encode(),
]


@pytest.fixture
def hostile(tmp_path):
    elf = Elf()
    elf.code(b"\xc3" * len(HOSTILE))
    for number, name in enumerate(HOSTILE):
        elf.symbol(name, 0x1000 + number, 1)
    frames = (elf.pack("A", 0x1000 + number) + uleb(8) for number in range(len(HOSTILE)))
    elf.section(".stack_sizes", b"".join(frames))
    elf.section(".comment", HOSTILE[1] + b"\0")
    return elf.write(tmp_path / "app")


def test_names_are_harmless_in_csv(hostile):
    output = cli("dump", "functions", hostile, "--format=csv", text=False).stdout.decode()
    assert [row["name"] for row in csv.DictReader(io.StringIO(output))] == [
        "'=cmd|' /C calc'!A0",
        r"\x1b[2Jclear\nline\r",
        r"bad\xff\xfe",
        'a,"b"',
        r"\u202ertl",
    ]


def test_names_are_valid_unicode_in_json(hostile):
    lines = cli("dump", "functions", hostile, "--format=jsonl").stdout.splitlines()
    expected = [name.decode(errors="backslashreplace") for name in HOSTILE]
    assert [json.loads(line)["name"] for line in lines] == expected


@pytest.mark.parametrize(
    "command",
    [
        ["inspect", "{}"],
        ["dump", "stack_sizes", "{}"],
        ["lookup", "{}", "1001", "1002", "1004"],
        ["sql", "SELECT name, demangle(name) FROM functions", "{}"],
        ["diff", "{}", PROGRAM, "--top=0"],
    ],
    ids=lambda command: command[0],
)
def test_names_do_not_steer_the_terminal(hostile, command):
    result = cli(*(hostile if word == "{}" else word for word in command), text=False)
    shown = (result.stdout + result.stderr).decode()
    assert r"\x1b[2Jclear\nline\r" in shown
    assert not set(shown) & set("\x1b\r\u202e")


@pytest.mark.parametrize("table_format", ["csv", "parquet"])
def test_a_full_disk_leaves_the_old_file(tmp_path, table_format):
    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    output = tmp_path / "out"
    output.write_text("old")
    arguments = ("dump", "blocks", PROGRAM, "--format", table_format, "-o", output)
    assert f"{output}: cannot write: file too large" in cli_error(
        *arguments, preexec_fn=allow_only_small_files
    )
    assert ([path.name for path in tmp_path.iterdir()], output.read_text()) == (["out"], "old")


@pytest.mark.parametrize("command", ["inspect", "dump blocks"])
def test_a_full_standard_output_is_an_error(command):
    result = run(
        "sh", "-c", '"$@" > /dev/full', "sh", *POSTLINK, *command.split(), PROGRAM, status=2
    )
    assert (
        result.stderr == "postlink: error: standard output: cannot write: no space left on device\n"
    )


@pytest.mark.parametrize("output", ["/proc/version/out", "/proc/out", "/"])
def test_a_place_that_cannot_be_written(output):
    assert f"{output}: cannot write" in cli_error("dump", "blocks", PROGRAM, "-o", output)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a hidden temporary file is left")
def test_a_kill_in_mid_write_leaves_nothing(tmp_path):
    (tmp_path / "out").write_text("old")
    script = """
import os
from postlink.core.files import output_file
with output_file("out") as stream:
    stream.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    run(sys.executable, "-c", script, cwd=tmp_path, status=-signal.SIGKILL)
    assert ([path.name for path in tmp_path.iterdir()], (tmp_path / "out").read_text()) == (
        ["out"],
        "old",
    )


def test_output_through_a_link_keeps_the_link_and_the_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    cli("dump", "blocks", PROGRAM, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert "main" in (tmp_path / "real").read_text()
