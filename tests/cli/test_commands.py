import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

import postlink
from kit import POSTLINK
from kit import elf as fmt
from kit.block_map import NEW_TYPE, Block, Record, add_map
from kit.clang import ALL_TABLES, SAMPLE, compile_object
from kit.elf import Elf, uleb
from kit.tools import cli, cli_error, cli_json, run
from postlink.demo import PROGRAM

TEXT = 0xFFFFFFFF81000000  # Past the range of int64, and of exact floats.


@pytest.fixture
def app(tmp_path):
    elf = Elf()
    elf.code(bytes(0x100), TEXT)
    data = elf.section(".data", bytes(64), flags=fmt.ALLOC | fmt.WRITE, address=TEXT + 0x1000)
    elf.symbol("_Z4workv.cold", TEXT + 0x80, 8, binding=fmt.LOCAL)
    elf.symbol("_Z4workv", TEXT, 0x20)
    elf.symbol("table", TEXT + 0x1000, 32, data, fmt.OBJECT)
    hot = [Block(0, 0, 6), Block(3, 6, 0), Block(4, 6, 2), Block(1, 0x10, 0x10)]
    add_map(elf, [Record([(TEXT, hot), (TEXT + 0x80, [Block(2, 0, 8)])], features=8)])
    elf.section(".stack_sizes", elf.pack("A", TEXT) + uleb(24))
    return elf.write(tmp_path / "app")


def test_inspect_json(app):
    (report,) = cli_json("inspect", "--json", app)
    assert report["file"] == str(app)
    assert {name: table["rows"] for name, table in report["tables"].items()} == {
        "functions": 2,
        "blocks": 5,
        "block_functions": 1,
        "block_calls": 0,
        "stack_sizes": 1,
    }
    assert report["tables"]["blocks"]["coverage"] == 32 / 256
    assert "-fexperimental-call-graph-section" in report["absent"]["call_graph"]


def test_the_advice_for_lto_works(tmp_path):
    build = ("clang-22", "-O1", "-flto", "-fuse-ld=lld", "-fbasic-block-address-map", SAMPLE)
    run(*build, "-o", tmp_path / "app")
    advice = cli_json("inspect", "--json", tmp_path / "app")[0]["absent"]["blocks"]
    run(*build, advice.split()[-1], "-o", tmp_path / "app")
    assert postlink.open(tmp_path / "app").has_table("blocks")


def test_a_map_after_bolt_is_called_stale(tmp_path):
    run("clang-22", "-O1", *ALL_TABLES, "-Wl,--emit-relocs", SAMPLE, "-o", tmp_path / "app")
    run("llvm-bolt-22", tmp_path / "app", "-o", tmp_path / "bolted")
    assert cli("inspect", tmp_path / "app").stderr == ""
    for command in (["inspect"], ["dump", "blocks"]):
        assert "the block map is stale: BOLT" in cli(*command, tmp_path / "bolted").stderr


def test_one_bad_table_or_file_hides_nothing_else(app, tmp_path):
    elf = Elf()
    elf.code(bytes(8))
    elf.section(".llvm_bb_addr_map", b"\x09", type=NEW_TYPE)
    elf.section(".stack_sizes", elf.pack("A", 0x1000) + uleb(8))
    bad = elf.write(tmp_path / "bad")
    result = cli("inspect", "--json", bad, tmp_path / "missing", app, status=2)
    first, second = json.loads(result.stdout)
    assert (list(first["tables"]), list(first["errors"])) == (["stack_sizes"], ["blocks"])
    assert second["errors"] == {}
    assert result.stderr.count("postlink: error:") == 2
    assert "stack_sizes" in cli("inspect", bad, status=2).stdout


def test_dump_formats_agree(app):
    as_csv = list(csv.DictReader(io.StringIO(cli("dump", "blocks", app, "--format=csv").stdout)))
    as_json = list(
        map(json.loads, cli("dump", "blocks", app, "--format=jsonl").stdout.splitlines())
    )
    assert as_json == [row._asdict() for row in postlink.open(app).table("blocks")]
    assert [row["address"] for row in as_csv] == [hex(row["address"]) for row in as_json]
    assert {row["function"] for row in as_csv} == {"_Z4workv"}
    assert cli("dump", "stack_sizes", app).stdout == (
        "           address  size  function\n0xffffffff81000000    24  work()\n"
    )


def test_lookup(app):
    with postlink.open(app) as binary:
        offsets = (0, 6, 8, 0x1F, 0x20, 0x84, 0x1008)
        found = binary.lookup([TEXT + offset for offset in offsets])
    assert [(r.symbol, r.offset, r.function, r.block, r.block_offset) for r in found] == [
        ("_Z4workv", 0, "_Z4workv", 0, 0),
        ("_Z4workv", 6, "_Z4workv", 4, 0),  # Not the empty block at the same address.
        ("_Z4workv", 8, "_Z4workv", None, None),  # Padding between blocks.
        ("_Z4workv", 0x1F, "_Z4workv", 1, 0xF),
        (None, None, None, None, None),
        ("_Z4workv.cold", 4, "_Z4workv", 2, 4),
        ("table", 8, None, None, None),
    ]


def test_lookup_takes_only_integers(app):
    binary = postlink.open(app)
    assert binary.lookup([1, TEXT + 1])["address"].tolist() == [1, TEXT + 1]
    assert len(binary.lookup([])) == 0
    for bad in ([-1], [2**64], [1.5], np.array([-1]), np.array([1.0])):
        with pytest.raises(postlink.UsageError):
            binary.lookup(bad)


def test_lookup_reads_typed_lists(app):
    expected = cli("lookup", app, hex(TEXT), hex(TEXT + 0x1A)).stdout
    typed = f"\ufeff{TEXT:X}\r\n\r\n# a comment\r\n  0X{TEXT + 0x1A:X} \r\n"
    assert cli("lookup", app, input=typed).stdout == expected
    app.with_name("my list").write_text(typed)
    assert cli("lookup", app, f"@{app.with_name('my list')}").stdout == expected
    assert "standard input: line 2: '1g'" in cli_error("lookup", app, input="10\n1g\n")
    assert "no function matches main" in cli_error("lookup", app, input="10\nmain\n")
    assert "no address" in cli_error("lookup", app, input="")
    assert "1 of 1 addresses are in no section" in cli("lookup", app, "0x10").stderr


def test_lookup_in_an_object_takes_section_offsets(tmp_path):
    binary = postlink.open(compile_object(tmp_path / "a.o", "-ffunction-sections", *ALL_TABLES))
    inside, outside = binary.lookup([1, 0x1000], section=".text.main")
    assert (inside.address, inside.function, inside.block) == (1, "main", 0)
    assert (outside.address, outside.section, outside.function) == (0x1000, None, None)
    with pytest.raises(postlink.UsageError, match="name the section"):
        binary.lookup([1])


def test_results_outlive_the_file(app):
    with postlink.open(app) as binary:
        blocks, found = binary.table("blocks"), binary.lookup([TEXT])
    app.write_bytes(b"")
    assert blocks["function"].tolist() == ["_Z4workv"] * 5
    assert next(iter(found)).section == ".text"
    with pytest.raises(postlink.UsageError, match="closed"):
        binary.table("blocks")


def test_bad_requests(app, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("hello")
    (tmp_path / "cut").write_bytes(app.read_bytes()[:200])
    for name, cause in [
        ("empty", "the file is empty"),
        ("text", "not an object file"),
        ("cut", "section headers: truncated"),
        ("missing", "cannot read: no such file"),
        ("", "cannot read: is a directory"),
    ]:
        assert f"{tmp_path / name}: {cause}" in cli_error("inspect", tmp_path / name)
    assert "did you mean blocks?" in cli_error("dump", "block", app)
    advice = "no calls table; if clang builds it, compile with -fexperimental-call-graph-section"
    assert advice in cli_error("dump", "calls", app)
    assert "--nope" in cli_error("dump", "--nope")


@pytest.mark.parametrize("command", ["inspect", "dump blocks", "readobj --bb-addr-map"])
def test_a_closed_pipe_is_silent(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*POSTLINK, *command.split(), PROGRAM], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_loads_no_heavy_library():
    result = run(sys.executable, "-X", "importtime", "-m", "postlink", "--help")
    assert "inspect" in result.stdout
    assert not any(
        f"| {name}\n" in result.stderr or f"  {name}\n" in result.stderr
        for name in ("numpy", "iced_x86")
    )


def test_demo():
    result = cli("demo")
    assert result.stderr == ""
    for expected in ("block_edges", "6  find_zone(Parcel&)", "Road", "repair_postcode"):
        assert expected in result.stdout
