"""A function's callees from the code near it are those of the whole graph."""

import numpy as np
import pytest

import postlink
from kit.stack_programs import hosted
from kit.tools import cli, run
from postlink.arch import instructions
from postlink.program.binary import image_of
from postlink.program.calls.build import build_graph, build_near_graph
from postlink.program.walk.survey import Survey

SOURCE = """
extern "C" { int puts(const char *); [[noreturn]] void abort();
KEEP void die() { puts("x"); abort(); }
KEEP void die_later() { sink = 1; die(); }
KEEP int leaf(int x) { return x * sink; }
KEEP int forward(int x) { return leaf(x + 1); }
KEEP int choose(int x) {
  switch (x) {
    case 0: die_later(); case 1: return leaf(3) + 1; case 2: return puts("2") * 3;
    case 3: sink = 8; break; case 4: sink *= 9; break; case 5: return forward(x);
  }
  return sink;
}
int (*volatile pointer)(int) = leaf;
KEEP int dispatch() { return pointer(1) + 1; }
}
namespace io { KEEP int say(int) { return puts("i") + 1; }
KEEP int say(char) { return leaf(2) + 1; } }
int main() { return choose(one) + dispatch() + io::say(1) + io::say('a'); }
"""


@pytest.fixture(scope="module", params=["clang-22", "gcc"])
def program(request, folder):
    return hosted(folder / f"near-{request.param}", SOURCE, compiler=request.param, language="c++")


@pytest.fixture
def no_whole_walk(monkeypatch):
    return lambda: monkeypatch.setattr(Survey, "walk", lambda self: pytest.fail("all was walked"))


@pytest.mark.parametrize("name", ["choose", "forward", "die", "main", "io::say", "io::say(int)"])
def test_direct_calls_need_no_whole_walk(program, no_whole_walk, name):
    with postlink.open(program) as binary:
        expected = list(postlink.call_graph(binary).callees(name))
        no_whole_walk()
        assert list(postlink.call_graph(binary, functions=[name]).callees(name)) == expected != []


def test_other_questions_get_the_whole_graph(program):
    with postlink.open(program) as binary:
        whole = postlink.call_graph(binary)
        for name in ("dispatch", "leaf", "forward"):
            graph = postlink.call_graph(binary, functions=name)
            for question in ("callees", "functions", "callers"):
                assert list(getattr(graph, question)(name)) == list(getattr(whole, question)(name))
            assert list(graph.callees("main", depth=2)) == list(whole.callees("main", depth=2))


@pytest.mark.parametrize("ask", [postlink.stack_depths, postlink.largest_frames, postlink.why])
def test_a_wrong_name_is_refused_before_the_walk(program, no_whole_walk, ask):
    no_whole_walk()
    with pytest.raises(postlink.UsageError, match="matches chose; did you mean choose"):
        ask(postlink.open(program), "chose")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[functions.chose]\nframe = 8", "no function matches chose"),
        ("[functions.choose]\nframe = -1", "expected a whole number"),
        ("[functions.dispatch]\ncalls = ['laef']", "no function matches laef"),
        ("[tasks.main]\nbudget = 'big'", "expected a whole number"),
        ("presets = ['newlb']", "no preset is called newlb"),
    ],
)
def test_wrong_annotations_are_refused_before_the_walk(
    program, no_whole_walk, tmp_path, text, message
):
    no_whole_walk()
    (tmp_path / "a.toml").write_text(text)
    for ask in (postlink.call_graph, postlink.stack_depths, postlink.suggest_annotations):
        with pytest.raises(postlink.PostlinkError, match=message):
            ask(postlink.open(program), annotations=tmp_path / "a.toml")


def test_an_import_can_be_named(program):
    assert "<- die" in cli("calls", program, "--callers", "abort").stdout


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
def test_on_a_library_that_is_stripped():
    path = run("gcc", "-print-file-name=libgcc_s.so.1").stdout.strip()
    image, answered = image_of(postlink.open(path)), 0
    whole = build_graph(image)

    def callees(graph, node):
        edges = graph.edges[graph.edges["caller"] == node]
        return [(graph.names[e["callee"]], e["is_tail"], e["source"], e["depth"]) for e in edges]

    for node in np.unique(whole.edges["caller"][whole.edges["caller"] < len(whole.address)])[::3]:
        if near := build_near_graph(image, whole.address[node : node + 1]):
            assert callees(near, node) == callees(whole, node), whole.names[node]
            answered += 1
    assert answered > 5


def test_batches_on_threads_give_the_same_graph(program, monkeypatch):
    def edges():
        return build_graph(image_of(postlink.open(program))).edges.tolist()

    expected = edges()
    monkeypatch.setattr(instructions, "_BYTES_A_BATCH", 16)
    assert edges() == expected
