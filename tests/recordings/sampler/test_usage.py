"""What `record` refuses before it runs anything. These hold on every system."""

import platform
import sys

import pytest

from kit.tools import cli_error
from postlink import UnsupportedError, UsageError
from postlink.recordings.sampler.record import record


@pytest.mark.parametrize(("system", "machine"), [("linux", "aarch64"), ("darwin", "x86_64")])
def test_other_systems_are_told_what_to_use(monkeypatch, system, machine):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(UnsupportedError, match="needs x86-64 Linux") as raised:
        record(["./app", "a b"], "app.data")
    assert str(raised.value).endswith("perf record -j any,u -o app.data -- ./app 'a b'")


@pytest.mark.parametrize("command", ["true", [], [""], ["echo", "a\0"]])
def test_a_command_is_a_list_of_words(command, tmp_path):
    with pytest.raises(UsageError):
        record(command, tmp_path / "data")


def test_bad_options(tmp_path):
    assert "from 1 to 10000" in cli_error("record", "-o", tmp_path / "a", "--frequency", 0, "true")
    assert "standard output" in cli_error("record", "-o", "-", "true")
    assert "Missing argument" in cli_error("record", "-o", tmp_path / "a")
