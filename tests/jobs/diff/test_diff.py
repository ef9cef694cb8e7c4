import pytest

import postlink
from kit.clang import ALL_TABLES
from kit.elf import LOCAL, Elf, uleb
from kit.small_kernel import build_kernel
from kit.tools import cli, cli_error, cli_json, run
from postlink.demo import FOLDER, PROGRAM
from postlink.jobs.diff.compare import diff


def program(path, *functions):
    """Each function is a name, a size, and a frame size or None."""
    elf = Elf()
    elf.code(bytes(0x1000))
    frames = b""
    for number, (name, size, frame) in enumerate(functions):
        address = 0x1000 + 0x100 * number
        if name:
            elf.symbol(name, address, size, binding=LOCAL)
        frames += b"" if frame is None else elf.pack("A", address) + uleb(frame)
    elf.section(".stack_sizes", frames)
    return elf.write(path)


def test_each_kind_of_change(tmp_path):
    kept = [("same", 9, 8), ("twin", 5, 0)]
    old = program(tmp_path / "old", *kept, ("twin", 5, 0), ("gone", 7, 16), ("f.llvm.1", 4, 8))
    new = program(tmp_path / "new", *kept, ("twin", 6, 0), ("new", 50, None), ("f.llvm.2", 4, 24))
    result = cli_json("diff", old, new, "--json")
    assert result["counts"] == {"added": 1, "removed": 1, "changed": 2, "unchanged": 1}
    assert result["totals"]["size"] == {"old": 30, "new": 74, "difference": 44}
    assert [
        (row["name"], row["status"], *row["size"].values(), *row["frame"].values())
        for row in result["functions"]
    ] == [
        ("new", "added", None, 50, 50, None, None, 0),
        ("gone", "removed", 7, None, -7, 16, None, -16),
        ("twin", "changed", 10, 11, 1, 0, 0, 0),
        ("f", "changed", 4, 4, 0, 8, 24, 16),
    ]
    assert cli("diff", old, new, "--top=1").stdout.splitlines()[-1].split() == [
        "-6",
        "0",
        "(3",
        "more)",
    ]


def test_totals_add_up_on_real_builds(tmp_path):
    run("clang++-22", "-Os", *ALL_TABLES, FOLDER / "parcels.cc", "-o", tmp_path / "small")
    old, new = postlink.open(PROGRAM), postlink.open(tmp_path / "small")
    result = diff(old, new)
    assert result.totals["blocks"] == (len(old.table("blocks")), len(new.table("blocks")))
    assert result.totals["calls"] == (len(old.table("calls")), len(new.table("calls")))
    assert result.totals["size"].difference < 0
    for measure in ("size", "blocks", "frame", "calls"):
        assert result.functions[f"{measure}_difference"].sum() == result.totals[measure].difference
    assert len(diff(old, old).functions) == 0


def test_what_has_no_name_still_counts(tmp_path):
    old = program(tmp_path / "old", ("f", 4, 8))
    new = program(tmp_path / "new", ("f", 4, 8), (None, 4, 32))
    (row,) = cli_json("diff", old, new, "--json")["functions"]
    assert (row["name"], row["frame"]["difference"]) == ("(no symbol)", 32)


def test_a_table_on_one_side_is_not_compared(tmp_path):
    with pytest.warns(postlink.PostlinkWarning, match="so that is not compared"):
        result = diff(postlink.open(program(tmp_path / "a", ("f", 4, 8))), postlink.open(PROGRAM))
    assert list(result.totals) == ["size", "frame"]
    bare = Elf().write(tmp_path / "bare")
    assert "no table in common" in cli_error("diff", bare, bare)


def test_kernel_sites_by_table_and_key(tmp_path):
    old, new = build_kernel(tmp_path), tmp_path / "new"
    changes = ["--redefine-sym=tracing=auditing", "--redefine-sym=write_file=store_file"]
    run("x86_64-linux-gnu-objcopy", *changes, old, new)
    result = cli_json("diff", old, new, "--json")
    sites = {(row["table"], row["key"]): (row["old"], row["new"]) for row in result["sites"]}
    labels = postlink.open(old).table("jump_labels")
    count = labels["key"].tolist().count("tracing")
    assert sites["jump_labels", "tracing"] == (count, 0)
    assert sites["jump_labels", "auditing"] == (0, count)
    assert sites["return_sites", "write_file"][1] == 0
    assert result["site_totals"]["jump_labels"]["new"] == len(labels)
    assert sum(row["difference"] for row in result["sites"]) == 0
    assert "auditing" in cli("diff", old, new, "--top=0").stdout
