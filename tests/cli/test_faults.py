"""Output that cannot be finished, and names that try to be more than text."""

import csv
import io
import json
import resource
import signal
import sys
from xml.etree import ElementTree

import pytest

from kit import POSTLINK
from kit.cgdata_inputs import random_objects
from kit.elf import Elf, uleb
from kit.oversized import saved
from kit.profile_files import TEXTS
from kit.small_kernel import build_kernel
from kit.tools import NEEDS_RECORDER, cli, cli_error, run
from postlink.demo import PROGRAM, RECORDING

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


@pytest.fixture
def renamed(tmp_path):
    """The demo program, whose hottest function has a name of the same length that is markup."""
    old, new = b"_Z9find_zoneR6Parcel\0", b'"<b>&\x1b[2J\n\xff\\{|}]]>;\\\0'
    assert len(old) == len(new)
    (tmp_path / "app").write_bytes(PROGRAM.read_bytes().replace(old, new))
    return tmp_path / "app"


@pytest.mark.parametrize(
    "command",
    [
        ["calls", "{}", "--format=dot", "-o", "out.dot"],
        ["hot", "{}", RECORDING, "--graph", "out.dot"],
        ["hot", "{}", RECORDING, "--graph", "out.svg"],
    ],
    ids=["calls", "dot", "svg"],
)
def test_names_are_only_text_in_drawings(renamed, command):
    cli(*(renamed if word == "{}" else word for word in command), cwd=renamed.parent)
    drawing = renamed.with_name(command[-1])
    svg = drawing.read_text() if drawing.suffix == ".svg" else run("dot", "-Tsvg", drawing).stdout
    assert r'"<b>&\x1b[2J\n\xff' in "".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.parametrize(
    "command",
    [
        *("hot {} R", "hot {} R --by line", "hot {} R --format folded", "annotate {} R"),
        *("stack {}", "calls {}", "why {} *<b>*"),
    ],
)
def test_names_of_analyses_do_not_steer_the_terminal(renamed, command):
    words = [{"{}": renamed, "R": RECORDING}.get(word, word) for word in command.split()]
    result = cli(*words, *["--root=*<b>*"] * command.startswith("stack"), text=False)
    assert "\x1b" not in (result.stdout + result.stderr).decode()
    assert rb"<b>&\x1b[2J\n\xff" in result.stdout


@pytest.fixture(
    params=[
        "dump blocks PROGRAM --format=csv -o OUT",
        "dump blocks PROGRAM --format=parquet -o OUT",
        "inspect PROGRAM -o OUT",
        "diff PROGRAM PROGRAM -o OUT",
        "hot PROGRAM RECORDING -o OUT",
        "hot PROGRAM RECORDING --graph OUT",
        "hot PROGRAM RECORDING --format pprof -o OUT",
        "annotate PROGRAM RECORDING -o OUT",
        "why PROGRAM find_zone -o OUT",
        "stack PROGRAM --suggest -o OUT",
        "profgen --binary PROGRAM RECORDING --format gcc --gcov-version 2 -o OUT",
        "profile merge PROFILE -o OUT",
        "vtables PROGRAM RECORDING -o OUT",
        "stack PROGRAM -o OUT",
        "calls PROGRAM -o OUT",
        "report PROGRAM -o OUT",
        "profgen --binary PROGRAM RECORDING -o OUT",
        "layout PROGRAM RECORDING --clusters OUT",
        "layout PROGRAM RECORDING --bolt OUT",
        "cgdata --merge OBJECT -o OUT",
        "kernel repair KERNEL -o OUT",
        pytest.param("record -o OUT -- true", marks=NEEDS_RECORDER),
    ]
)
def write_to(request, tmp_path_factory):
    """Runs a command that should fail to write its output, and gives the end of what it says."""
    inputs = tmp_path_factory.mktemp("in")

    def write(output, **options):
        makers = {
            "PROGRAM": lambda: PROGRAM,
            "RECORDING": lambda: RECORDING,
            "OBJECT": lambda: random_objects(inputs, seed=1, count=1)[0],
            "KERNEL": lambda: build_kernel(inputs),
            "PROFILE": lambda: saved(inputs, TEXTS["lines"]),
            "OUT": lambda: output,
        }
        words = [makers[word]() if word in makers else word for word in request.param.split()]
        result = cli(*words, status=None, **options)
        assert result.returncode in (1, 2)
        return result.stderr.splitlines()[-1]

    return write


def test_a_full_disk_leaves_the_old_file(tmp_path, write_to):
    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    output = tmp_path / "out"
    output.write_text("old")
    message = write_to(output, preexec_fn=allow_only_small_files)
    assert message == f"postlink: error: {output}: cannot write: file too large"
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


def test_a_read_only_directory(write_to):
    """One that holds for root too."""
    assert write_to("/proc/out").startswith("postlink: error: /proc/out: cannot write: ")


@pytest.mark.parametrize("command", ["inspect", "dump blocks"])
def test_a_full_standard_output_is_an_error(command):
    result = run(
        "sh", "-c", '"$@" > /dev/full', "sh", *POSTLINK, *command.split(), PROGRAM, status=2
    )
    assert (
        result.stderr == "postlink: error: standard output: cannot write: no space left on device\n"
    )


@pytest.mark.parametrize("output", ["/proc/version/out", "/"])
def test_a_place_that_cannot_be_written(output):
    assert f"{output}: cannot write" in cli_error("dump", "blocks", PROGRAM, "-o", output)


def test_a_kill_in_mid_write_leaves_the_old_output(tmp_path):
    (tmp_path / "out").write_text("old")
    script = """
import os
from postlink.core.files import output_file
with output_file("out") as stream:
    stream.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    run(sys.executable, "-c", script, cwd=tmp_path, status=-signal.SIGKILL)
    assert (tmp_path / "out").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir() if not path.match(".postlink-*.tmp")] == [
        "out"
    ]


def test_output_through_a_link_keeps_the_link_and_the_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    cli("dump", "blocks", PROGRAM, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert "main" in (tmp_path / "real").read_text()
