import json

import pytest
from hypothesis import given

import postlink
from kit.mutation import damaged
from kit.painted_stack import is_close, measured_depth
from kit.stack_programs import annotations, causes, depth_of, freestanding, hosted
from kit.tools import cli, cli_error, cli_json

SOURCE = """
BIG(leaf, 900) BIG(small, 300) BIG(report, 4000)
KEEP int walk(int n) { USE(400); return (n > 1 ? walk(n - 1) : leaf(n)) + a[0]; }
int pong(int);
KEEP int ping(int n) { USE(300); return (n > 1 ? pong(n) : leaf(n)) + a[0]; }
KEEP int pong(int n) { USE(500); return ping(n - 1) + a[0]; }
KEEP int grows(int n) { volatile char b[n]; b[0] = 1; return small(b[0]) + 1; }
KEEP int check(int bad) { return bad ? report(1) + 1 : small(1) + 1; }
KEEP int careful(void) { USE(200); return check(!one) + a[0]; }
KEEP int careless(void) { return check(one) + 1; }
KEEP int both(void) { return careful() + careless(); }
int (*volatile hooks[])(int) = {small, report};
KEEP int hooked(void) { return hooks[one - 1](1) + 1; }
int root(void) { return ROOT + 1; }
"""


def built(folder, call):
    return freestanding(folder, f"annotated {call}", SOURCE.replace("ROOT", call))


@pytest.fixture(scope="module")
def program(folder):
    return built(folder, "walk(one * 20)")


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("walk(one * 20)", "functions.walk.recursion = 20"),
        ("ping(one * 7)", "functions.ping.recursion = 7"),
        ("ping(one * 7)", "functions.pong.recursion = 6"),
        ("ping(one * 7)", "functions.ping.recursion = 7\nfunctions.pong.recursion = 6"),
        ("grows(one * 2000)", "functions.grows.frame = 2048"),
        ("hooked()", "[functions.hooked]\ncalls = ['sma*']\nnever_calls = ['report']"),
        ("hooked()", "functions.hooked.calls = ['sma*']\nfunctions.report.dismiss = true"),
        ("hooked()", "functions.hooked.never_calls = ['report']"),
        ("careful()", "functions.check.never_calls = 'report'"),
        ("careful()", "functions.root.never_calls = [['careful', 'check', 'report']]"),
        ("both()", "functions.careful.never_calls = [['check', 'report']]"),
    ],
)
def test_a_true_annotation_gives_a_close_bound(folder, tmp_path, call, text):
    program = built(folder, call)
    result = depth_of(program, annotations=annotations(tmp_path, text))
    depth = measured_depth(program, "x86-64")
    assert result.bounded
    assert depth <= result.bytes
    assert is_close(result.bytes, depth)


def test_a_limited_function_as_the_root(program, tmp_path):
    notes = annotations(tmp_path, "[functions.walk]\nrecursion = 1_000_000")
    path = depth_of(program, "walk", annotations=notes).path
    assert [(frame.function, frame.via, frame.times) for frame in path] == [
        ("walk", "root", 999_999),
        ("walk", "call", 1),
        ("leaf", "call", 1),
    ]


def test_a_limit_leaves_the_cycles_that_avoid_its_function(tmp_path):
    source = "int b(int); KEEP int a(int n) { return n ? b(n - 1) * sink : 0; }"
    source += "KEEP int b(int n) { return n ? a(n) / b(n - 1) : 1; } int root() { return a(one); }"
    notes = annotations(tmp_path, "functions.a.recursion = 3")
    result = depth_of(freestanding(tmp_path, "two cycles", source), annotations=notes)
    assert causes(result) == {("recursion", "b")}


def test_a_frame_below_the_known_one_is_not_believed(program, tmp_path):
    notes = annotations(tmp_path, "functions.leaf.frame = 16")
    with pytest.warns(postlink.PostlinkWarning, match=r"leaf takes \d+ bytes"):
        assert depth_of(program, "leaf", annotations=notes).bytes > 900


def test_a_frame_that_is_not_believed_closes_no_gap(program, tmp_path):
    notes = annotations(tmp_path, "functions.grows.frame = 1")
    with pytest.warns(postlink.PostlinkWarning, match="is ignored"):
        assert causes(depth_of(program, "grows", annotations=notes)) == {("alloca", "grows")}


def test_a_stated_frame_is_all_in_use_at_each_call(tmp_path):
    source = """BIG(leaf, 900) struct wide { char bytes[512]; } wide;
    KEEP int take(struct wide w) { return w.bytes[one]; }
    int root(void) {
      if (!one) return take(wide) + 1;
      volatile char b[one * 2000]; b[0] = 1; return leaf(b[0]) + b[0]; }"""
    program = freestanding(tmp_path, "two paths", source)
    result = depth_of(program, annotations=annotations(tmp_path, "functions.root.frame = 2064"))
    assert result.bounded
    assert measured_depth(program, "x86-64") <= result.bytes


def test_a_library_function_with_a_callback(tmp_path):
    source = """#include <stdlib.h>
    KEEP int order(const void *x, const void *y) { USE(700); return a[0]; }
    int main(int n, char **v) { qsort(v, n, 8, order); return 0; }"""
    program = hosted(tmp_path / "sorts", source)
    assert causes(depth_of(program, "main")) == {("library_call", "qsort")}
    notes = annotations(tmp_path, "[functions.qsort]\nframe = 2000\ncalls = ['order']")
    result = depth_of(program, "main", annotations=notes)
    assert result.bounded
    assert [frame.function for frame in result.path] == ["main", "qsort", "order"]
    assert (result.path[1].bytes, result.path[1].source) == (2000, "annotation")
    notes = annotations(tmp_path, "[functions.qsort]\nframe = 2000\ncalls = []")
    assert causes(depth_of(program, "main", annotations=notes)) == {("unlisted_target", "order")}


def test_a_constructor_is_part_of_the_whole_program(tmp_path):
    source = "__attribute__((constructor)) void early(void) { USE(9000); } int main() { return 0; }"
    result = cli_json("stack", hosted(tmp_path / "a", source), "--budget=4K", "--json", status=1)
    assert "early" in {gap["function"] for gap in result["gaps"]}


def test_budgets_decide_the_exit_status(program, tmp_path):
    size = depth_of(program, "careful").bytes
    assert "holds" in cli("stack", program, "--root", "careful", "--budget", size).stdout
    over = cli("stack", program, "--root", "careful", "--budget", size - 1, status=1)
    assert "careful: at most" in over.stderr
    assert "1 over the budget" in over.stderr
    unproved = cli("stack", program, "--root", "walk", "--budget", 10**6, "--json", status=1)
    assert "is not proved" in unproved.stderr
    assert json.loads(unproved.stdout)["roots"][0]["gaps"] == [
        {"cause": "recursion", "function": "walk", "detail": "walk > walk"}
    ]
    notes = annotations(tmp_path, "functions.careful.budget = 10")
    roots = cli_json("stack", program, "--annotations", notes, "--json", status=1)["roots"]
    assert [(root["name"], root["budget"]) for root in roots] == [("_start", None), ("careful", 10)]


def test_a_name_that_matches_nothing_is_an_error(program, tmp_path):
    notes = annotations(tmp_path, "[functions.wlak]\nrecursion = 3")
    message = cli_error("stack", program, "--annotations", notes)
    assert "stack.toml: functions.wlak: no function matches wlak; did you mean walk?" in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[functions.walk", "not valid TOML"),
        ("[function.walk]", "unknown key function; did you mean functions?"),
        ("functions.walk.frames = 1", "unknown key frames; did you mean frame?"),
        ("[functions.walk.part]", "put a name with a dot in quotes"),
        ("functions.walk = 3", "expected a table"),
        ("functions.walk.recursion = 0", "recursion: expected a whole number from 1"),
        ("functions.walk.frame = '4k'", "frame: expected a whole number"),
        ("functions.walk.frame = true", "frame: expected a whole number"),
        ("functions.walk.dismiss = 1", "dismiss: expected true or false"),
        ("functions.walk.sites = 1", "sites goes with a list of calls"),
        ("functions.walk.calls = [1]", "expected a function's name"),
        ("functions.walk.calls = ['smal']", "did you mean small?"),
        ("functions.walk.never_calls = [[]]", "a chain of calls is empty"),
        ("functions.walk.never_calls = ['report']", "no such chain of calls"),
        ("functions.leaf.never_calls = [['walk', 'leaf']]", "no such chain of calls"),
        ("interrupts.levels = [['nothing*']]", "no function matches nothing"),
    ],
)
def test_mistakes_are_named(program, tmp_path, text, message):
    with pytest.raises(postlink.PostlinkError) as error:
        depth_of(program, annotations=annotations(tmp_path, text))
    assert message in str(error.value)


VALID = b"""presets = ["newlib"]
tasks.t = {entry = "small", context = 8, optional = true}
functions.far.rom = true
[functions.walk]
recursion = 20
never_calls = [["walk", "leaf"]]
calls = ["s*"]
[interrupts]
levels = [["leaf"]]
nesting = 1
"""


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@given(damaged(VALID))
def test_damaged_annotations(program, tmp_path, data):
    (tmp_path / "notes").write_bytes(data)
    try:
        assert depth_of(program, annotations=tmp_path / "notes").bytes > 400
    except postlink.PostlinkError as error:
        assert "notes" in str(error)
