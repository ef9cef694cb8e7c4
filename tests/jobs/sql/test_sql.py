import json
import re
import sys

import pytest

import postlink
from kit import PROJECT
from kit.block_map import NEW_TYPE
from kit.elf import Elf, uleb
from kit.small_kernel import build_kernel
from kit.tools import cli, cli_error, run
from postlink.demo import FOLDER, PROGRAM, RECORDING

GUIDE = (PROJECT / "docs/sql.md").read_text()
QUESTIONS = re.findall(r"^```sql\n(.*?)^```", GUIDE, re.M | re.S)
# What one of the first rows of each answer must hold.
ANSWERS = [
    {"function": "_Z9price_allmm", "frame": 120},
    {"function": "_ZNK3Air5priceERK6Parcel", "expected": 0.25},
    {"function": "_Z9find_zoneR6Parcel"},
    {"function": "_Z9find_zoneR6Parcel"},
    {"callee": "_Z11no_discountj", "size": 3},
    {"type": "Road", "line": 92},
    {"caller": "_Z12price_parcelR6ParcelPKPK7Carrier", "targets": 3},
    {"name": "_start"},
    {"key": "tracing"},
    {"key": "clock", "initial_target": "native_clock"},
]


def ask(query, *recordings, file=PROGRAM):
    return list(postlink.sql(postlink.open(file), query, recordings))


@pytest.mark.parametrize(
    ("query", "answer"), list(zip(QUESTIONS, ANSWERS, strict=True)), ids=range(1, 11)
)
def test_the_guide_s_questions(tmp_path, query, answer):
    if "jump_labels" in query or "static_calls" in query:
        rows = ask(query, file=build_kernel(tmp_path))
    else:
        rows = ask(query, RECORDING)
    assert any(answer.items() <= row._asdict().items() for row in rows[:3]), rows


def test_the_guide_s_python():
    (code,) = re.findall(r"^```python\n(.*?)^```", GUIDE, re.M | re.S)
    assert run(sys.executable, "-c", f"{code}print(len(blocks))", cwd=FOLDER).stdout == "45\n"


def test_joined_samples_add_up():
    total = postlink.hot(postlink.open(PROGRAM), RECORDING).samples
    for table in ("blocks", "functions", "block_samples", "function_samples"):
        query = f"SELECT sum(samples) FROM (FROM {table} UNION ALL BY NAME FROM other_samples)"
        assert ask(query, RECORDING) == [(total,)]


def test_every_listed_table_can_be_read():
    names = [row.name for row in ask("SHOW TABLES", RECORDING)]
    assert {"blocks", "edge_counts", "virtual_calls"} <= set(names)
    assert all(ask(f"FROM {name} LIMIT 1", RECORDING) for name in names if name != "other_samples")


def test_a_table_that_is_not_used_is_not_decoded(tmp_path):
    elf = Elf()
    elf.code(bytes(8))
    elf.section(".llvm_bb_addr_map", b"\x09", type=NEW_TYPE)
    elf.section(".stack_sizes", elf.pack("A", 2**64 - 2) + uleb(8))
    path = elf.write(tmp_path / "app")
    assert ask("SELECT address AS blocks FROM Stack_Sizes", file=path) == [(2**64 - 2,)]
    assert "version 9" in cli_error("sql", "FROM blocks", path)


def test_types_of_results():
    query = "SELECT -1 a, 2.5 a, [1, 2] l, NULL n, true t, sum(9e18::BIGINT) s FROM range(3)"
    row = json.loads(cli("sql", query, PROGRAM, "--format=jsonl").stdout)
    assert row == {"a": -1, "a_2": 2.5, "l": "[1, 2]", "n": None, "t": True, "s": str(27 * 10**18)}
    shown = cli("sql", "SELECT address, name FROM functions WHERE size = 3", PROGRAM).stdout
    assert re.search(r"0x[0-9a-f]+  no_discount\(unsigned int\)", shown)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("selec 1", 'syntax error at or near "selec"'),
        ("FROM block", "did you mean blocks?"),
        ("SELECT nope FROM calls", '"nope" not found'),
        ("FROM edge_counts", "give --recording"),
        ("FROM orc", "no orc table"),
        ("FROM other.blocks", "no table called"),
        (" ; ", "the query is empty"),
    ],
)
def test_bad_queries(query, message):
    assert message in cli_error("sql", query, PROGRAM)


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(postlink.UsageError, match=r"pip install '\.\[sql\]'"):
        ask("SELECT 1")


@pytest.mark.parametrize("query", ["PRAGMA show_tables", "SELECT name FROM sqlite_master"])
def test_other_ways_to_list_the_tables(query):
    assert "stack_sizes" in postlink.sql(postlink.open(PROGRAM), query)["name"]


def test_tables_are_listed_though_no_sampled_load_read_a_vtable(tmp_path):
    program = tmp_path / "parcels"
    run("llvm-objcopy-22", "--wildcard", "--strip-symbol=_ZTV*", PROGRAM, program)
    names = {row.name for row in ask("SHOW TABLES", RECORDING, file=program)}
    assert names == {row.name for row in ask("SHOW TABLES", RECORDING)} - {"virtual_calls"}
    with pytest.raises(postlink.PostlinkError, match="no sampled instruction read a vtable"):
        ask("FROM virtual_calls", RECORDING, file=program)
