"""Input past a limit is stopped within 2 GB of memory, and large input below them is read."""

import os
import re
import resource

import pytest

from kit import PROJECT, oversized
from kit.small_files import FRAMES, compressed
from kit.tools import cli, cli_error, cli_json, run
from postlink.core import limits
from postlink.core.compression import zstd

#: Past these, the answer lacks a part and stands.
ONLY_WARN = ("DWARF_DEPTH", "DWARF_PASSES", "DEMANGLED_BYTES")


@pytest.mark.parametrize("build", oversized.INPUTS, ids=lambda build: build.__name__)
def test_input_past_a_limit(tmp_path, build):
    variable = oversized.INPUTS[build]
    result = cli(*build(tmp_path), status=None, preexec_fn=oversized.cap_memory)
    (line,) = result.stderr.splitlines()
    assert f"set {variable} to raise" in line
    if variable.endswith(ONLY_WARN):
        assert (result.returncode, line.split()[1], bool(result.stdout)) == (0, "warning:", True)
    else:
        assert (result.returncode > 0, line.split()[1], result.stdout) == (True, "error:", "")


def test_every_limit_is_tried_and_documented():
    defined = {v.variable: v.default for v in vars(limits).values() if isinstance(v, limits.Limit)}
    assert set(oversized.INPUTS.values()) == set(defined)
    page = (PROJECT / "docs/support.md").read_text()
    units = {"": 1, " KiB": 1 << 10, " GiB": 1 << 30}
    rows = re.findall(r"^\| `(POSTLINK_\w+)` \| ([\d,]+)( \wiB)? \|", page, re.MULTILINE)
    assert {name: int(n.replace(",", "")) * units[unit] for name, n, unit in rows} == defined


def test_a_section_that_holds_more_than_it_declares(tmp_path):
    path = compressed(tmp_path / "app", zstd.compress(bytes(64 << 20)) * 256, 900)
    message = cli_error("dump", "stack_sizes", path, preexec_fn=oversized.cap_memory)
    assert "but holds more" in message


def test_a_limit_can_be_set(tmp_path, monkeypatch):
    arguments = ("dump", "stack_sizes", compressed(tmp_path / "app", zstd.compress(FRAMES)))
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "900")
    cli(*arguments)
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "899")
    assert "past the limit of 899" in cli_error(*arguments)
    monkeypatch.setenv("POSTLINK_MAX_SECTION_BYTES", "lots")
    assert "must be a whole number" in cli_error(*arguments)


def test_risky_names_are_demangled_as_llvm_does(tmp_path):
    """Also after a name that ends the demangler's process."""
    names = [oversized.doubling_name(times) for times in (11, 35, 12)] + [f"_Z1f{'P' * 2000}i"]
    elf = oversized.program()
    for offset, name in enumerate(names, 1):
        elf.symbol(name, 0x1000 + offset, 1)
    query = ("sql", "SELECT demangle(name) FROM functions OFFSET 1", "--format=jsonl")
    roomy = os.environ | {"POSTLINK_MAX_DEMANGLED_BYTES": "200000"}
    shown = re.findall(r':"(.*)"}', cli(*query, elf.write(tmp_path / "app"), env=roomy).stdout)
    assert shown.pop(1) == names.pop(1)
    assert shown == run("llvm-cxxfilt-22", *names).stdout.splitlines()


def test_a_thin_archive_of_more_members_than_may_be_open(tmp_path):
    data = oversized.program().build()
    for number in range(200):
        (tmp_path / f"{number}.o").write_bytes(data)
    headers = (oversized.member_header(f"{number}.o", len(data)) for number in range(200))
    path = oversized.saved(tmp_path, b"!<thin>\n" + b"".join(headers))

    def allow_few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    (found,) = cli_json("inspect", "--json", path, preexec_fn=allow_few_files)
    assert found["tables"]["functions"]["rows"] == 200
