"""The line of progress, and the checks that come before the long work."""

import os
import pty
import subprocess

import pytest

from kit import POSTLINK
from kit.tools import cli_error
from postlink.demo import PROGRAM, RECORDING

ERASE = b"\x1b[K\r"


def read_rest(terminal):
    shown = b""
    try:
        while more := os.read(terminal, 4096):
            shown += more
    except OSError:  # Linux's way to say that the other end is closed.
        pass
    return shown


@pytest.mark.parametrize("is_sound", [True, False])
def test_slow_work_shows_a_line_that_is_gone_before_the_result(tmp_path, is_sound):
    os.mkfifo(slow := tmp_path / "slow")
    ours, theirs = pty.openpty()
    command = [*POSTLINK, "inspect", slow]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while ERASE not in shown:
            shown += os.read(ours, 4096)
        slow.write_bytes(PROGRAM.read_bytes() if is_sound else b"no program")
        shown += read_rest(ours)
    os.close(ours)
    *drawn, last, result = shown.split(ERASE)
    assert drawn[0].startswith(b"Working (")
    assert last == b""
    assert (b"x86-64 ELF" if is_sound else b"error:") in result.splitlines()[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("hot PROGRAM SLOW -o no/out", "no/out: cannot write: no such file"),
        ("hot PROGRAM SLOW -o .", "cannot write: is a directory"),
        ("hot PROGRAM SLOW --function find_zon", "did you mean find_zone"),
        ("hot PROGRAM SLOW RECORDING lost", "lost: cannot read: no such file"),
        ("annotate PROGRAM SLOW --function find_zon", "did you mean find_zone"),
        ("layout PROGRAM SLOW --clusters a --symbol-order no/b", "no/b: cannot write"),
        ("vtables PROGRAM SLOW --dwp lost", "lost: cannot read: no such file"),
        ("report PROGRAM --recording SLOW --root mian -o a", "did you mean main"),
    ],
)
def test_a_slip_is_reported_before_the_recordings_are_read(tmp_path, words, message):
    os.mkfifo(tmp_path / "SLOW")  # Reading it would never end.
    given = [{"PROGRAM": PROGRAM, "RECORDING": RECORDING}.get(w, w) for w in words.split()]
    assert message in cli_error(*given, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["SLOW"]
