"""Source lines and inline frames in `postlink lookup` and `Binary.lookup`."""

import json

import pytest

import postlink
from kit.tools import cli, run
from postlink.objfile.debug_files import open_elf

CLANG = ("clang++-22", "-fuse-ld=lld", "-gline-tables-only", "-fdebug-info-for-profiling")


def addresses_of(path, name):
    symbols = open_elf(path).symbols
    row = symbols.defined(name)
    return range(int(symbols.address[row]), int(symbols.address[row] + symbols.size[row]))


def test_one_row_an_address_holds_the_whole_inline_stack(build, tmp_path):
    path = build(*CLANG)
    addresses = list(map(hex, addresses_of(path, "_Z6sharedi")))
    rows = map(json.loads, cli("lookup", path, *addresses, "--format=jsonl").stdout.splitlines())
    judge = run(
        "llvm-symbolizer-22", "--output-style=JSON", "--no-demangle", "-e", path, *addresses
    )
    deepest = None
    for row, answer in zip(rows, json.loads(judge.stdout), strict=True):
        leaf, *callers = answer["Symbol"]
        ours = [row[key] for key in ("file", "line", "column", "discriminator")]
        assert ours == [leaf[key] for key in ("FileName", "Line", "Column", "Discriminator")]
        assert row["inlined"] == (leaf["FunctionName"] if callers else None)
        calls = ("{FileName}:{Line}:{Column} in {FunctionName}".format(**c) for c in callers)
        assert row["inlined_at"] == (" < ".join(calls) or None)
        deepest = hex(row["address"]) if len(callers) == 3 else deepest

    for_people = cli("lookup", path, deepest).stdout
    assert "Sum<int>::total_of(int)" in for_people
    assert " sum.h:5:44 in Sum<int>::scale(int) < sum.h:4:" in for_people
    assert (
        "sum.h:5:44 in _ZN3SumIiE5scaleEi <" in cli("lookup", path, deepest, "--format=csv").stdout
    )


def test_a_name_may_hold_what_separates_inlined_calls(tmp_path):
    (tmp_path / "a.c").write_text(
        '#line 1 "x in y < z/a.c"\n'
        "volatile int v; static void inner(void) { v = 1; } void outer(void) { inner(); }\n"
    )
    run("clang-22", "-O2", "-g", "-c", "a.c", cwd=tmp_path)
    shown = cli("lookup", tmp_path / "a.o", "0").stdout
    assert "  a.c:1:71 in outer" in shown


def test_object_file(build, tmp_path):
    build(*CLANG)
    run(*CLANG[::2], "-O2", "-ffunction-sections", "-c", "other.cc", cwd=tmp_path)
    with postlink.open(tmp_path / "other.o") as binary:
        lines = [
            binary.lookup([0], section=f".text.{n}")["line"][0] for n in ("_Z5otheri", "_Z6unusedi")
        ]
    assert lines == [4, 5]


def test_damaged_debug_information_costs_only_the_lines_and_only_when_they_are_read(build):
    path = build(*CLANG)
    data = bytearray(path.read_bytes())
    data[open_elf(path).section_named(".debug_info").file_offset + 4] = 9
    path.write_bytes(data)
    with postlink.open(path) as binary:
        table = binary.lookup(addresses_of(path, "main")[:1])
    assert table["function"][0] == "main"
    with pytest.warns(postlink.PostlinkWarning, match=r"debug_info\+0x4: DWARF version 9"):
        assert table["file"][0] is None
