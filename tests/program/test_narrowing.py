"""Calls through pointers, narrowed by debug information alone."""

import re
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import postlink
from kit import PROGRAMS, painted_stack
from kit.tools import need, run

C, CXX = ((PROGRAMS / f"pointers.{suffix}").read_text() for suffix in ("c", "cpp"))
NO_TYPE_IDS = "-fno-experimental-call-graph-section"
BUILDS = [
    ("x86-64", "-O0"),
    ("x86-64", "-O2 -gdwarf-4 -ffunction-sections"),
    ("x86-64 GCC", "-O2"),
    ("x86-64 GCC", "-Os -fno-strict-aliasing -gdwarf-2"),
    ("AArch64", "-O2"),
    ("Cortex-M0 GCC", "-Os"),
    ("Cortex-M4F GCC", "-O0"),
    ("Cortex-M3", "-Oz -flto"),
    ("RV32 GCC", "-O2"),
]


def build(folder, source, target, flags):
    machine = painted_stack.TARGETS[target]
    need(machine.compiler.split()[0])
    flags = ["-g", *flags.split(), *[NO_TYPE_IDS] * machine.has_tables]
    language = "c++" if source is CXX else "c"
    flags += ["-fno-rtti"] * (source is CXX)
    folding = ["--icf=all"] * ("-ffunction-sections" in flags)
    return painted_stack.build(source, target, flags, folder / "program", language, folding)


def reached(program, source, type_ids="check"):
    """For each `via_NAME`, the targets that it leads to."""
    graph = postlink.call_graph(postlink.open(program), type_ids=type_ids)
    targets = set(re.findall(r"TARGET\((\w+_[a-c])\b", source))
    found, functions = {}, list(graph.functions("via_*")["function"])
    for name in set(re.findall(r"via_([a-z]+)\(", source)):
        kept = [f for f in functions if f.partition(".")[0] == f"via_{name}"]
        # GCC leaves no trace of one of two equal functions.
        kept = kept or [f for f in functions if f.startswith(("via_folded", "via_twin"))]
        found[name] = targets & set(graph.callees(*kept, depth=None)["callee"])
    return found, {name: {t for t in targets if t.startswith(f"{name}_")} for name in found}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("pointers"), C, "Cortex-M4F GCC", "-O2")


@pytest.mark.parametrize(("target", "flags"), BUILDS)
def test_no_real_target_is_lost(tmp_path, target, flags):
    program = build(tmp_path, C, target, flags)
    found, real = reached(program, C)
    assert {name: real[name] - found[name] for name in real if real[name] - found[name]} == {}
    assert found["table"] == real["table"]
    [root] = postlink.stack_depths(postlink.open(program), roots="root").roots
    assert root.bytes >= painted_stack.measured_depth(program, target)


@pytest.mark.parametrize(("target", "flags"), BUILDS[::2])
def test_a_virtual_call_reaches_its_slot(tmp_path, target, flags):
    found, real = reached(build(tmp_path, CXX, target, flags), CXX)
    assert all(real[name] <= found[name] for name in real)
    assert not found["area"] & real["draw"]
    assert not found["draw"] & real["area"]


def test_pointers_of_one_type_are_told_apart(program):
    found, real = reached(program, C, "trust")
    assert found["argument"] == real["argument"]
    assert not found["field"] & (real["sibling"] | real["table"])
    assert not found["sibling"] & real["field"]
    assert not found["global"] & (real["field"] | real["sibling"])
    assert found["context"] == real["context"]


def test_ignore_narrows_nothing(program):
    found, real = reached(program, C, "ignore")
    assert found["table"] == set().union(*real.values())


@pytest.mark.parametrize("flags", ["-O2 -g0", "-O2 -g1"])
def test_without_types_nothing_is_narrowed(tmp_path, flags):
    found, real = reached(build(tmp_path, C, "Cortex-M4F GCC", flags), C)
    assert found["table"] == set().union(*real.values())


def test_a_library_without_debug_information_may_change_a_field(tmp_path):
    header = "struct a { int (*f)(int); }; struct b { int (*g)(int); };"
    (tmp_path / "library.c").write_text(
        header + "void take(struct b *b, struct a *a) { b->g = a->f; }"
    )
    (tmp_path / "main.c").write_text(
        header + "void take(struct b *, struct a *);"
        "int first(int x) { return x; } int second(int x) { return -x; }"
        "struct a a = {first}; struct b b = {second};"
        "int main(void) { take(&b, &a); return b.g(0) + 1; }"
    )
    run("gcc", "-O2", "-c", "library.c", cwd=tmp_path)
    run("gcc", "-O2", "-g", "main.c", "library.o", "-o", "program", cwd=tmp_path)
    calls = postlink.call_graph(postlink.open(tmp_path / "program")).callees("main")
    sources = dict(zip(calls["callee"], calls["source"], strict=True))
    assert sources["first"] == sources["second"] == "debug_info"


def damaged(program, section, edit):
    (content := program.with_name("section")).unlink(missing_ok=True)
    run("llvm-objcopy-22", f"--dump-section={section}={content}", program, "/dev/null")
    data = bytearray(program.read_bytes())
    whole = content.read_bytes()
    edit(memoryview(data)[data.index(whole) :][: len(whole)])
    (copy := program.with_name("damaged")).write_bytes(data)
    return copy


@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_loclists"])
def test_corrupt_debug_information_widens_with_a_warning(program, section):
    def overwrite(content):
        content[32:] = b"\xff" * (len(content) - 32)

    with pytest.warns(postlink.PostlinkWarning, match="not narrowed by debug information"):
        found, real = reached(damaged(program, section, overwrite), C)
    assert found["table"] == set().union(*real.values())


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from([".debug_info", ".debug_abbrev", ".debug_loclists"]), st.randoms())
def test_any_damage_still_gives_a_graph(program, section, random):
    def scatter(content):
        for _ in range(3):
            content[random.randrange(len(content))] = random.randrange(256)

    with warnings.catch_warnings(action="ignore", category=postlink.PostlinkWarning):
        graph = postlink.call_graph(postlink.open(damaged(program, section, scatter)))
    assert len(graph.callees("via_table"))
