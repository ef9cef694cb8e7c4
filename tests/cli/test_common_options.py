"""What is the same in every command: how a function is named, and the options that they share."""

import json
import os
import shutil

import pytest

import postlink
from kit.cgdata_inputs import random_objects
from kit.perf import KERNEL_PID, Recording
from kit.small_kernel import TEXT, build_kernel, strip
from kit.tools import cli, cli_error, cli_json, run, unpacked
from postlink.demo import PROGRAM, RECORDING

PRICE = "_ZNK4Road5priceERK6Parcel"


def chosen_by_each_command(name):
    hot = cli_json("hot", PROGRAM, RECORDING, "--by=function", "--function", name, "--json")
    stack = cli_json("stack", PROGRAM, "--root", name, "--json")
    with postlink.open(PROGRAM) as binary:
        calls = postlink.call_graph(binary).functions(name)
    return (
        [row["function"] for row in hot],
        [r["name"] for r in stack["roots"]],
        list(calls["function"]),
    )


@pytest.mark.parametrize(
    "name", [PRICE, "Road::price(Parcel const&) const", "Road::price", "Ro?d::p*", "0x2231"]
)
def test_ways_to_name_a_function(name):
    assert chosen_by_each_command(name) == ([PRICE],) * 3


@pytest.mark.parametrize(
    "command",
    [["hot", PROGRAM, RECORDING, "--function"], ["stack", PROGRAM, "--root"], ["calls", PROGRAM]],
)
def test_a_misspelt_name_gets_the_same_hint(command):
    assert cli_error(*command, "find_zome").endswith(
        "no function matches find_zome; did you mean find_zone?\n"
    )


@pytest.mark.parametrize("name", ["write_file", "write_f*", hex(TEXT + 3)])
def test_ways_to_name_a_kernel_function(tmp_path, name):
    sites = cli_json("kernel", "sites", build_kernel(tmp_path), name, "--json")
    assert {site["function"] for site in sites} >= {"write_file"}


@pytest.mark.parametrize(
    "command",
    [
        ["dump", "blocks", PROGRAM],
        ["lookup", PROGRAM, "0x2060", "0"],
        ["hot", PROGRAM, RECORDING, "--by=edge"],
        ["vtables", PROGRAM, RECORDING],
        ["sql", "FROM stack_sizes", PROGRAM],
    ],
    ids=lambda command: command[0],
)
def test_json_is_a_list_of_the_json_lines(command):
    lines = cli(*command, "--format=jsonl").stdout.splitlines()
    assert len(lines) > 1
    assert cli_json(*command, "--json") == [json.loads(line) for line in lines]
    assert "either --json or --format csv" in cli_error(*command, "--json", "--format=csv")


def test_json_of_no_rows():
    assert cli_json("sql", "FROM blocks WHERE false", PROGRAM, "--format=json") == []


@pytest.mark.parametrize(
    "command",
    [
        "inspect app -o ./app",
        "dump blocks app -o link",
        "report -o app app",
        "hot app app.data --graph app.data",
        "profgen --binary app app.data -o app.data",
        "layout app app.data --clusters out --symbol-order out",
        "cgdata --merge app -o app",
    ],
)
def test_no_output_replaces_an_input(tmp_path, command):
    shutil.copy(PROGRAM, tmp_path / "app")
    shutil.copy(RECORDING, tmp_path / "app.data")
    (tmp_path / "link").symlink_to("app")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    message = cli_error(*command.split(), cwd=tmp_path, status=None)
    assert "it is already an input or another output" in message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "command",
    [
        "hot app @list -o runs/1.data",
        "hot app runs --jobs=2 -o runs/1.data",
        "cgdata --merge objects -o objects/a.o",
        "inspect thin.a -o objects/a.o",
        "dump blocks app -o app.debug",
    ],
)
def test_no_output_replaces_an_input_that_is_not_named(tmp_path, command):
    for folder in ("runs", "objects"):
        (tmp_path / folder).mkdir()
    for name in ("1.data", "2.data"):
        shutil.copy(RECORDING, tmp_path / "runs" / name)
    (tmp_path / "list").write_text("runs/1.data\n")
    random_objects(tmp_path, seed=1, count=1)[0].rename(tmp_path / "objects/a.o")
    run("ar", "rcST", "thin.a", "objects/a.o", cwd=tmp_path)
    run("objcopy", "--only-keep-debug", PROGRAM, "app.debug", cwd=tmp_path)
    run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", PROGRAM, "app", cwd=tmp_path)
    target = tmp_path / command.split()[-1]
    before = target.read_bytes()
    assert "it is already an input" in cli_error(*command.split(), cwd=tmp_path, status=None)
    assert target.read_bytes() == before


def test_only_a_real_device_may_be_named_twice(tmp_path):
    program = shutil.copy(PROGRAM, tmp_path / "app")
    by_way_of_dev = f"/dev/..{program}"  # As files in /dev/shm are.
    assert "already an input" in cli_error("dump", "blocks", by_way_of_dev, "-o", by_way_of_dev)
    cli("layout", program, RECORDING, "--clusters", os.devnull, "--symbol-order", os.devnull)


def test_reports_can_go_to_a_file(tmp_path):
    for command in (["inspect", PROGRAM], ["kernel", "verify", build_kernel(tmp_path)]):
        assert cli(*command, "-o", tmp_path / "out").stdout == ""
        assert (tmp_path / "out").read_text() == cli(*command).stdout


@pytest.fixture
def two_processes(tmp_path):
    """Process 1 has three samples in a loop, and process 2 has five."""
    recording, loop = Recording(), [(0x2080, 0x2060)] * 3
    for pid, times in ((1, 3), (2, 5)):
        recording.load(PROGRAM, pid=pid).sample(branches=loop, pid=pid, times=times)
    return recording.write(tmp_path / "two.data")


@pytest.mark.parametrize(("options", "samples"), [([], 16), (["--pid=1"], 6), (["--jobs=2"], 16)])
def test_every_reader_of_recordings_takes_their_options(two_processes, tmp_path, options, samples):
    both = [two_processes, shutil.copy(two_processes, tmp_path / "again.data")]
    flagged = [f"--recording={path}" for path in both]
    query = "SELECT sum(samples) AS samples FROM functions"
    assert cli_json("sql", query, PROGRAM, *flagged, *options, "--json") == [{"samples": samples}]
    branches = cli("layout", PROGRAM, *both, *options, "--bolt", "-").stdout
    assert f" 20 0 {3 * samples}\n" in branches
    assert cli_json("hot", PROGRAM, *both, *options, "--json")[0]["samples"] == samples
    cli("report", PROGRAM, *flagged, *options, "-o", tmp_path / "page.html")
    assert (b"another process" in unpacked(tmp_path / "page.html")) == (samples < 16)


@pytest.mark.parametrize(
    ("flag", "reading", "writing"),
    [
        ("--fill-zero-for-all-funcs", {"all_functions": True}, {}),
        ("--update-total-samples", {"totals_from_lines": True}, {}),
        ("--trim-cold-profile", {"trim_cold": True}, {}),
        ("--use-md5", {}, {"hash_names": True}),
    ],
)
def test_the_library_has_profgens_switches(tmp_path, flag, reading, writing):
    with postlink.open(PROGRAM) as binary:
        profile = postlink.sample_profile(binary, RECORDING, **reading)
    postlink.write_sample_profile(profile, tmp_path / "out", **writing)
    expected = cli("profgen", "--binary", PROGRAM, RECORDING, flag, "-o", "-", text=False).stdout
    assert (tmp_path / "out").read_bytes() == expected


def test_a_kernel_without_symbols_is_profiled_with_its_map(tmp_path):
    stripped, system_map = strip(build_kernel(tmp_path), tmp_path)
    moved = TEXT + 0x1E00_0000
    recording = Recording().mmap("[kernel.kallsyms]_stext", moved, 4096, moved, pid=KERNEL_PID)
    path = recording.sample(moved + 3, times=4).write(tmp_path / "kernel.data")
    result = cli("hot", stripped, path, "--system-map", system_map, "--json")
    assert "is stripped" not in result.stderr
    (row,) = json.loads(result.stdout)
    assert (row["function"], row["samples"]) == ("write_file", 4)
