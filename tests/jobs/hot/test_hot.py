import csv
import json
from xml.etree import ElementTree

import pytest

import postlink
from kit import elf
from kit.clang import ALL_TABLES, compile_object, link, symbols_by_nm
from kit.perf import Recording
from kit.profiles import instructions_of
from kit.recorded import BASE, KERNEL, LIBC, busy, stack
from kit.tools import cli, cli_error
from postlink.arch.flow import Flow
from postlink.jobs.hot.heat import hot


@pytest.fixture
def recording(app, tmp_path):
    """It has something for every kind of row."""
    recording = busy(app).sample(KERNEL).sample(0x10)
    for offset in (0x1034, 0x1044, 0x1044, 0x1064, 0x1084):
        recording.sample(BASE + offset)
    across_functions = stack((0x1004, 0x1020), (0x1050, 0x1000))
    in_libc = [(LIBC + 9, BASE + 0x1019), (BASE + 0x1014, LIBC)]
    recording.sample(BASE + 0x1000, across_functions).sample(BASE + 0x1019, in_libc)
    return recording.write(tmp_path / "r")


def test_every_sample_and_range_is_in_one_row(app, recording):
    with postlink.open(app) as binary:
        heat = hot(binary, recording)
    assert (heat.recordings, heat.samples, heat.ranges) == (1, 13, 11)
    assert [(r.function, r.address, r.size, r.samples, r.ranges) for r in heat.functions] == [
        ("main", 0x1000, 0x40, 6, 6),
        ("leaf", 0x1040, 0x20, 2, 3),
        ("bare", 0x1060, 0x20, 1, 0),
    ]
    assert [(r.function, r.id, r.address, r.samples, r.executions) for r in heat.blocks] == [
        ("main", 1, 0x1010, 4, 3),
        ("leaf", 0, 0x1040, 2, 3),
        ("main", None, None, 1, None),
        ("main", 0, 0x1000, 1, 0),
        ("bare", None, None, 1, None),
        ("main", 5, 0x1020, 0, 3),
    ]
    assert [(r.reason, r.file, r.samples, r.ranges) for r in heat.remainders] == [
        ("another binary", "/lib/libc.so.6", 1, 1),
        ("kernel", None, 1, 0),
        ("no function", "app .text", 1, 0),
        ("no mapping", None, 1, 0),
        ("bad range", None, 0, 1),
    ]


@pytest.mark.parametrize("by", ["function", "block"])
def test_rows_for_scripts_add_up(app, recording, by):
    command = ["hot", app, recording, "--by", by, "--format"]
    as_json = [json.loads(line) for line in cli(*command, "jsonl").stdout.splitlines()]
    for rows in (as_json, list(csv.DictReader(cli(*command, "csv").stdout.splitlines()))):
        assert sum(int(row["samples"]) for row in rows) == 13
        assert sum(int(row["ranges"]) for row in rows) == 11
        assert sum(float(row["percent"]) for row in rows) == pytest.approx(100)


def test_report_for_people(app, recording):
    assert cli("hot", app, recording, "--top", "2").stdout.splitlines() == [
        "13 samples, with 11 ranges between branches",
        "Samples count taken branches, not time.",
        "",
        "samples  percent  ranges  address  function",
        "      6     46.2       6   0x1000  main",
        "      2     15.4       3   0x1040  leaf",
        "      1      7.7       0           (1 more)",
        "",
        "samples  percent  executions  address  size  block  function",
        "      4     30.8           3   0x1010    16      1  main",
        "      2     15.4           3   0x1040    32      0  leaf",
        "      3     23.1           3                        (4 more)",
        "",
        "samples  percent  ranges  elsewhere",
        "      1      7.7       1  another binary: /lib/libc.so.6",
        "      1      7.7       0  kernel",
        "      2     15.4       1  (3 more)",
    ]


@pytest.mark.parametrize("name", ["leaf", "0x1040"])
def test_one_function(app, recording, name):
    lines = cli("hot", app, recording, "--function", name, "--format", "jsonl").stdout.splitlines()
    assert [(row["function"], row["id"]) for row in map(json.loads, lines)] == [("leaf", 0)]


def test_mistakes_get_one_line(app, recording, tmp_path):
    assert "did you mean leaf?" in cli_error("hot", app, recording, "--function", "lead")
    assert "no such file" in cli_error("hot", app, tmp_path / "missing")
    assert "this is a binary" in cli_error("hot", app, app)
    unlinked = elf.Elf(type=elf.RELOCATABLE).write(tmp_path / "a.o")
    assert "only to a linked ELF" in cli_error("hot", unlinked, recording)


def test_without_a_block_map(tmp_path):
    file = elf.Elf()
    file.code(bytes(16))
    file.symbol("\x1b[2Jf", 0x1000, 16)
    app = file.write(tmp_path / "plain")
    path = Recording().load(app).sample(0x1004).write(tmp_path / "r")
    result = cli("hot", app, path)
    assert result.stdout.splitlines()[-1] == r"      1    100.0   0x1000  \x1b[2Jf"
    assert "-fbasic-block-address-map" in result.stderr
    assert "-fbasic-block-address-map" in cli_error("hot", app, path, "--by", "block")


def test_edges_calls_and_graphs(tmp_path):
    app = link(tmp_path / "app", compile_object(tmp_path / "a.o", *ALL_TABLES))
    with postlink.open(app) as binary:
        first, second, *_ = (row for row in binary.table("blocks") if row.function == "branchy")
    code = instructions_of(app)
    calls = code.address[code.having(Flow.CALL) & (code.target == first.address)]
    call = int(calls[calls >= symbols_by_nm(app)["main"][0]][0])
    ran = stack((call, first.address), (second.address, LIBC), base=0)
    path = Recording().load(app).sample(first.address, ran, times=9).write(tmp_path / "r")

    def rows(*flags):
        lines = cli("hot", app, path, *flags, "--format", "jsonl").stdout.splitlines()
        return [json.loads(line) for line in lines]

    edges = rows("--by", "edge", "--function", "branchy")
    assert (first.id, second.id, 9) in [(e["block"], e["successor"], e["observed"]) for e in edges]
    assert {edge["function"] for edge in edges} == {"branchy"}
    assert [(call["caller"], call["callee"]) for call in rows("--by", "call")] == [
        ("main", "branchy")
    ]
    assert cli("hot", app, path, "--graph", "-").stdout.startswith('digraph "branchy')
    cli("hot", app, path, "--function", "branchy", "--graph", tmp_path / "f.svg")
    assert ElementTree.parse(tmp_path / "f.svg").getroot().tag.endswith("svg")
    assert "leave out --by" in cli_error("hot", app, path, "--graph", "-", "--by", "edge")
