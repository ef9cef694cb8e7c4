"""A program and its libraries, from one recording."""

from pathlib import Path

from kit import layout_program
from kit.tools import NEEDS_RECORDER, cli, cli_error, cli_json, run

BODY = """volatile unsigned sink_NAME;
__attribute__((noinline)) void NAME(unsigned n) { if (n % 9) sink_NAME += n; else sink_NAME = 1; }
"""
MAIN = "void used(unsigned); int main(void) { for (int n = 0; n < 2e7; n++) own(n), used(n); }"


@NEEDS_RECORDER
def test_each_binary_gets_the_files_that_it_would_get_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clang = ["clang-22", "-O2", "-fbasic-block-address-map", "-xc", "-", "-xnone"]
    for name in ("used", "idle"):
        run(*clang, "-shared", "-fPIC", "-o", f"{name}.so", input=BODY.replace("NAME", name))
    run(*clang, "./used.so", "-o", "app", input=BODY.replace("NAME", "own") + MAIN)
    recording = layout_program.record(tmp_path / "app")
    files = ["--clusters", "c", "--symbol-order", "o", "--bolt", "b"]
    result = cli("layout", "app", recording, "--binary=used.so", "--binary=idle.so", *files)
    assert "used.so: used.so.c, used.so.o, used.so.b" in result.stdout
    assert "nothing is written for idle.so" in result.stderr
    for binary in ("app", "used.so"):
        cli("layout", binary, recording, *files)
        for name in "cob":
            assert (tmp_path / f"{binary}.{name}").read_text() == (tmp_path / name).read_text()
    figures = cli_json("layout", "--binary=app", "--binary=used.so", recording, "--json")
    assert [each["binary"] for each in figures["binaries"]] == ["app", "used.so"]
    Path("empty.data").touch()
    inputs = ["--binary=app", "--binary=used.so", "empty.data", recording, "--keep-going"]
    assert cli_json("layout", *inputs, "--json") == figures
    assert "Missing argument" in cli_error("layout", "app", "--binary=used.so")
    assert "two binaries are called app" in cli_error("layout", "app", recording, "--binary=./app")
