import pytest

import postlink
from kit.corpus import chain
from kit.stack_programs import causes, depth_of, freestanding, hosted
from kit.tools import cli, cli_error, cli_json, need, run
from postlink.jobs.calls.queries import call_graph
from postlink.program.lookup_names import bare_name

SOURCE = """
extern "C" int puts(const char *);
namespace io { KEEP int say(int) { return puts("i") + 1; } KEEP int say(char) { return sink; } }
extern "C" {
BIG(leaf, 100) BIG(orphan, 8) int pong(int);
KEEP int ping(int n) { return n ? pong(n) * sink : leaf(n); }
KEEP int pong(int n) { return ping(n - 1) / one; }
KEEP long hook(long x) { return io::say(1) + x; }
long (*volatile pointer)(long) = hook;
KEEP int dispatch() { return pointer(1) + 1; }
KEEP int forward(int x) { return leaf(x + 1); }
}
int main() { return ping(one) + dispatch() + forward(one); }
"""


@pytest.fixture(scope="module")
def program(folder):
    return hosted(folder / "calls", SOURCE, language="c++")


def graph_of(program):
    with postlink.open(program) as binary:
        return call_graph(binary)


def edges(table):
    return {(row.caller, row.callee, row.kind, row.source) for row in table}


def test_each_edge_says_where_it_came_from(program):
    assert edges(graph_of(program).callees("forward", "dispatch", "io::say")) == {
        ("forward", "leaf", "tail", "table+code"),
        ("dispatch", "hook", "indirect", "type_id"),
        ("_ZN2io3sayEi", "puts", "call", "code"),
    }


def test_gcc_gives_the_same_graph_from_its_code(program, tmp_path):
    built = hosted(
        tmp_path / "gcc",
        SOURCE,
        "-fno-ipa-icf",
        "-fno-ipa-cp",
        "-fno-ipa-sra",
        compiler="gcc",
        language="c++",
    )
    found, expected = (edges(graph_of(p).callees("main", depth=None)) for p in (built, program))
    assert {edge[:3] for edge in found} == {edge[:3] for edge in expected}
    assert {edge[3] for edge in found} == {"code", "address_taken"}


@pytest.mark.parametrize("name", ["_ZN2io3sayEi", "io::say(int)", "io::*(int)", "*sayE?"])
def test_ways_to_name_a_function(program, name):
    assert edges(graph_of(program).callers(name)) == {
        ("hook", "_ZN2io3sayEi", "call", "table+code")
    }


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("f", "f"),
        ("a::f(int (*)(int)) const", "a::f"),
        ("std::pair<a, b> c::f<int, long>(int)", "c::f<int, long>"),
        ("(anonymous namespace)::f()", "(anonymous namespace)::f"),
        ("bool a::operator<(a const&)", "a::operator<"),
        ("app::main::h0123456789abcdef", "app::main"),
    ],
)
def test_bare_names(signature, name):
    assert bare_name(signature) == name


def test_trees(program):
    assert cli("calls", program, "--callers", "puts", "--depth", 3).stdout.splitlines() == [
        "puts  (not in this file)",
        "  <- io::say(int)  [code]",
        "    <- hook  [table+code]",
        "      <- dispatch  [indirect, type_id]",
    ]
    assert "-> ping  [table+code]  (shown elsewhere)" in cli("calls", program).stdout


def test_paths(program):
    calls = cli_json("calls", program, "--path", "main", "puts", "--json")["calls"]
    assert [call["callee"] for call in calls] == ["dispatch", "hook", "_ZN2io3sayEi", "puts"]
    assert calls[-1]["callee_address"] is None
    assert "no chain of calls" in cli("calls", program, "--path", "leaf", "main", status=1).stderr
    assert list(graph_of(program).path("ping", "ping")["callee"]) == ["pong", "ping"]


def test_cycles_and_unreachable_functions(program):
    graph = graph_of(program)
    assert [set(calls["caller"]) for calls in graph.cycles()] == [{"ping", "pong"}]
    assert set(graph.unreachable()["function"]) == {"orphan", "_ZN2io3sayEc"}
    assert {"main", "hook"} < set(graph.unreachable("ping")["function"])
    assert cli("calls", program, "--cycles").stdout.startswith("Cycle 1: 2 functions\n")


def test_graphviz_takes_the_dot(program):
    dot = cli("calls", program, "main", "--depth", 0, "--format", "dot").stdout
    assert '"io::say(int)"' in run("dot", "-Tplain", input=dot).stdout


def test_mistakes(program):
    assert "did you mean dispatch?" in cli_error("calls", program, "dispach")
    assert "--path takes two" in cli_error("calls", program, "--path", "main")
    assert "only one of" in cli_error("calls", program, "--cycles", "--unreachable")


def test_the_code_bears_out_every_call_in_the_table(gtest):
    with postlink.open(gtest) as binary:
        listed = {(c.caller_address, c.callee_address) for c in binary.table("calls")}
        calls = list(call_graph(binary).calls())
    direct = {(c.caller_address, c.callee_address or 0) for c in calls if "code" in c.source}
    assert listed <= direct
    assert {"_Znwm", "_Unwind_Resume"} < {c.callee for c in calls if c.callee_address is None}


LIBRARY = """
extern __thread int local; int outside(int);
KEEP int exported(int x) { return sink + x; }
int uses_tls(void) { return local; }
int uses_own(void) { return exported(1) + 1; }
int uses_other(void) { return outside(1) + 1; }
int uses_pointer(long (*f)(long)) { return f(1) + 1; }
"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("clang-22", ""),
        ("clang-22", "-fno-plt"),
        ("clang-22", "--target=aarch64-linux-gnu -nostdlib"),
        ("clang-22", "--target=thumbv7-linux-gnueabi -nostdlib"),
        ("gcc", "-fcf-protection -Wl,-z,ibt,-z,now"),
    ],
)
def test_calls_that_leave_a_shared_object(tmp_path, compiler, flags):
    library = hosted(
        tmp_path / "l.so", LIBRARY, "-shared", "-fPIC", *flags.split(), compiler=compiler
    )
    assert causes(depth_of(library, "uses_other")) == {("library_call", "outside")}
    resolver = "(dynamic linker)" if "aarch64" in flags else "__tls_get_addr"
    assert causes(depth_of(library, "uses_tls")) == {("library_call", resolver)}
    assert ("library_call", "(a pointer from another library)") in causes(
        depth_of(library, "uses_pointer")
    )
    assert "exported" in graph_of(library).callees("uses_own")["callee"]
    assert "name a root" in cli_error("stack", library)


def test_a_pointer_to_an_import_is_a_gap(tmp_path):
    source = "int abs(int); BIG(own, 8) int (*volatile p)(int) = own;"
    source += "int main() { if (one) p = abs; return p(1) + 1; }"
    for flags in (["-fPIE", "-pie"], ["-fno-pic", "-no-pie"]):
        program = hosted(tmp_path / "imports", source, "-fno-builtin", *flags)
        assert causes(depth_of(program, "main")) == {("library_call", "abs")}


def test_an_ifunc_leads_to_what_its_resolver_may_choose(tmp_path):
    source = "BIG(slow, 900) BIG(fast, 8) static void *choose(void) { return one ? slow : fast; }"
    source += 'int f(int) __attribute__((ifunc("choose"))); int main() { return f(1) + 1; }'
    result = depth_of(hosted(tmp_path / "ifunc", source, "-static"), "main")
    assert (result.path[-1].function, result.bounded) == ("slow", True)


def test_an_overridden_weak_function_keeps_the_winners_frame(tmp_path):
    (tmp_path / "weak.c").write_text("__attribute__((weak)) int f(int x) { return x; }")
    source = "BIG(f, 900) int main() { return f(1) + 1; }"
    result = depth_of(hosted(tmp_path / "weak", source, tmp_path / "weak.c"), "main")
    assert (result.bytes > 900, result.bounded) == (True, True)


@pytest.mark.parametrize("compiler", ["clang-22", "gcc"])
@pytest.mark.parametrize("strip", [False, True])
def test_landing_pads_and_cold_parts_are_followed(tmp_path, compiler, strip):
    source = """extern "C" {
    __attribute__((cold)) BIG(cleans, 3000) __attribute__((cold)) BIG(rare, 2000)
    KEEP int throws(int x) { if (x) throw x; return sink; }
    KEEP int catches() { USE(500);
      try { return throws(one); } catch (...) { cleans(1); } return 0; }
    KEEP int chooses() { USE(500); switch (one) { case 0: return rare(1) + 1; case 1: return sink;
      case 2: return sink * 3; case 3: return sink ^ 7; case 4: return sink - 9; } return 2; }
    } int main() { return catches() + chooses(); }"""
    flags = ["-rdynamic", "-lstdc++", *["-s"] * strip]
    program = hosted(tmp_path / "pads", source, *flags, compiler=compiler, language="c++")
    for root, callee, size in (("catches", "cleans", 3500), ("chooses", "rare", 2500)):
        result = depth_of(program, root)
        assert [frame.function for frame in result.path] == [root, callee]
        assert size < result.bytes < size + 160


def test_a_thread_entry_point_is_no_recursion(tmp_path):
    source = """#include <pthread.h>
    BIG(leaf, 900) int (*volatile p)(int) = leaf; void *worker(void *x) { sink = p(1); return x; }
    int other(void) { return p(1) + 1; }
    int main() { pthread_t t; return pthread_create(&t, 0, worker, 0); }"""
    program = hosted(tmp_path / "threads", source)
    assert depth_of(program, "worker").bounded
    with pytest.warns(postlink.PostlinkWarning, match="address of worker is taken"):
        depth_of(program, "other")


def test_code_that_cannot_be_checked_gives_no_bound(tmp_path):
    source = "BIG(leaf, 900) int main() { return leaf(1) + 1; }"
    other = hosted(
        tmp_path / "other", source, "--target=i386-linux-gnu", "-nostdlib", "-Wl,-e,main"
    )
    for program in (other, hosted(tmp_path / "object.o", source, "-c")):
        result = depth_of(program, "main")
        assert 900 - 128 < result.bytes < 1000
        assert causes(result) == {("unchecked", "main")}
    plain = hosted(tmp_path / "plain.o", source, "-c", compiler="gcc")
    assert "until it is linked, and it has no call graph" in cli_error("stack", plain)


def test_a_stripped_system_program():
    (root,) = cli_json("stack", need("ls"), "--json")["roots"]
    assert not root["bounded"]
    assert len(root["path"]) > 2
    assert "__libc_start_main" in {gap["function"] for gap in root["gaps"]}


def test_a_deep_chain(tmp_path):
    need("clang-22")
    program = chain(tmp_path / "chain", 100_000)
    result = depth_of(program, "f0")
    assert (result.bytes, result.bounded, len(result.path)) == (1_600_000, True, 100_000)


def test_thumb_calls_come_from_the_code(folder):
    source = "BIG(leaf, 8) int root(void) { return leaf(1) + 1; }"
    graph = graph_of(freestanding(folder, "thumb calls", source, "Cortex-M3"))
    assert edges(graph.callees("root")) == {("root", "leaf", "call", "code")}


def test_certain_callers_come_before_possible_ones(tmp_path):
    source = """BIG(work, 8) int (*volatile hook)(int) = work;
    KEEP int guess(void) { return hook(1) + 1; } int main(void) { return work(guess()) + 1; }"""
    graph = postlink.call_graph(postlink.open(hosted(tmp_path / "app", source)))
    assert list(graph.callers("work")["caller"])[:2] == ["main", "guess"]


def test_the_preamble_of_a_function_is_not_its_caller(tmp_path):
    source = "KEEP int __cfi_check() { return sink; } int main() { return __cfi_check() + 1; }"
    program = hosted(tmp_path / "app", source, "-fsanitize=kcfi")
    assert "__cfi_main" in postlink.open(program).table("functions")["name"]
    callers = graph_of(program).callers("main", "__cfi_check")
    assert [(r.caller, r.callee) for r in callers if r.kind != "indirect"] == [
        ("main", "__cfi_check")
    ]
