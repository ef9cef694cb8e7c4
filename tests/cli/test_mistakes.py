"""The slips that users make, and what they are told."""

import shutil

import pytest

import postlink
from kit.tools import cli, cli_error, cli_json, run
from postlink.demo import PROGRAM, RECORDING


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["dump", PROGRAM, "blocks"], "give the table first, and then the file"),
        (["sql", PROGRAM, "SELECT 1"], "give the query first, and then the file"),
        (["hot", RECORDING, PROGRAM], "this is a binary, where a recording was expected"),
        (["vtables", RECORDING, PROGRAM], "this is a recording, where a binary was expected"),
        (["inspect", PROGRAM.with_name("rebuild.sh")], "it begins with the text '#!/bin/sh'"),
        (["inspct", PROGRAM], "did you mean inspect?"),
        (["sql", "SELECT samples FROM functions", PROGRAM], "samples come with --recording"),
        (["sql", "FROM blocks WHERE address = 0x2060", PROGRAM], "address = '0x2060'"),
        (["hot", PROGRAM, RECORDING, "--graph", "a.png"], "drawn as .svg or .dot"),
        (["stack", PROGRAM, "--budget", "lots"], "'lots' is not a number of bytes"),
    ],
)
def test_a_slip_is_named(tmp_path, command, message):
    assert message in cli_error(*command, cwd=tmp_path)


def test_the_advice_on_hex_in_sql_works():
    query = "SELECT id FROM blocks WHERE address = '0x2060'"
    assert cli_json("sql", query, PROGRAM, "--json") == [{"id": 6}]


@pytest.mark.parametrize("budget", ["2048", "0x800", "2K"])
def test_a_budget_as_linker_scripts_write_it(budget):
    result = cli_json("stack", PROGRAM, "--root=price_all", "--budget", budget, "--json")
    assert result["roots"][0]["budget"] == 2048


def test_the_outputs_suffix_picks_the_format(tmp_path):
    for name, flags, start in [
        ("a.csv", [], "function,"),
        ("a.JSON", [], "["),
        ("b.csv", ["--format=jsonl"], "{"),
        ("csv", [], "address"),
    ]:
        cli("dump", "-o", name, *flags, "stack_sizes", PROGRAM, cwd=tmp_path)
        assert (tmp_path / name).read_text().startswith(start)


@pytest.mark.parametrize("command", ["hot", "layout", "vtables"])
def test_a_debug_file_is_not_taken_for_the_program(tmp_path, command):
    run("objcopy", "--only-keep-debug", PROGRAM, tmp_path / "debug")
    assert "it holds no code" in cli_error(command, tmp_path / "debug", RECORDING)


def test_a_stripped_file_says_so_and_claims_no_coverage(tmp_path):
    run("strip", PROGRAM, "-o", tmp_path / "app")
    for command in (["hot", tmp_path / "app", RECORDING], ["lookup", tmp_path / "app", "2060"]):
        assert "the file is stripped" in cli(*command).stderr
    tables = cli_json("inspect", tmp_path / "app", "--json")[0]["tables"]
    assert tables["stack_sizes"]["coverage"] is None
    assert tables["blocks"]["coverage"] > 0.7


@pytest.mark.parametrize("words", [["./app"], ["app"], ["cat", "app"]])
def test_a_recording_does_not_replace_its_program_or_input(tmp_path, words):
    shutil.copy(PROGRAM, tmp_path / "app")
    message = cli_error("record", "-o", "app", "--", *words, cwd=tmp_path)
    assert "would replace a file of the command" in message
    assert (tmp_path / "app").read_bytes() == PROGRAM.read_bytes()


def test_readobj_with_no_table():
    assert "no table was asked for" in cli("readobj", PROGRAM).stderr


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: postlink.inspect(PROGRAM),
        lambda: postlink.hot(str(PROGRAM), RECORDING),
        lambda: postlink.diff(PROGRAM, PROGRAM),
        lambda: postlink.call_graph(postlink.open(PROGRAM)).callees(["main"]),
        lambda: postlink.draw_flow_graph(None, "main", None),
    ],
)
def test_the_wrong_kind_of_argument(misuse):
    with pytest.raises(postlink.UsageError):
        misuse()
