import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.call_graph import SECTIONS, F, G, H, K, draft, released
from kit.clang import ALL_TABLES, SAMPLE, compile_object, link
from kit.elf import Elf, uleb
from kit.mutation import damaged
from kit.tools import cli_error, cli_json, run

TYPE = 0x6FFF4C0F


def type_id(mangled):
    digest = hashlib.md5(f"_ZTS{mangled}.generalized".encode()).digest()
    return int.from_bytes(digest[:8], "little")


def program(tmp_path, data, name=".llvm.callgraph", kind=TYPE, elf=None):
    elf = elf or Elf()
    elf.code(bytes(64))
    for function, address in zip("fghk", (F, G, H, K), strict=True):
        elf.symbol(function, address, 16)
    elf.section(name, data, type=kind, link=1)
    return elf.write(tmp_path / "app")


def rows(path, name, *columns):
    return list(zip(*(postlink.open(path).table(name)[c].tolist() for c in columns), strict=True))


@pytest.mark.parametrize("linked", [False, True])
def test_clang_output(tmp_path, linked):
    path = compile_object(tmp_path / "a.o", *ALL_TABLES)
    path = link(tmp_path / "app", path) if linked else path
    assert sorted(rows(path, "calls", "caller", "callee")) == [
        ("branchy", "local_sum"),
        ("branchy", "twice"),
        ("local_sum", "twice"),
        ("main", "branchy"),
    ]
    assert rows(path, "indirect_calls", "caller", "type_id") == [("branchy", type_id("FiiE"))]
    functions = rows(path, "call_graph", "function", "kind", "type_id")
    assert ("twice", "known_type", type_id("FiiE")) in functions
    assert ("local_sum", "not_a_target", 0) in functions


def test_callees_in_other_libraries(tmp_path):
    source = tmp_path / "a.c"
    source.write_text("int rand(void), getpid(void); int main(void) { return rand() + getpid(); }")
    unlinked = compile_object(tmp_path / "a.o", *ALL_TABLES, source=source)
    named = [("main", "rand", 0), ("main", "getpid", 0)]
    assert rows(unlinked, "calls", "caller", "callee", "callee_address") == named
    run("clang-22", "-fuse-ld=lld", unlinked, "-o", tmp_path / "plain")
    assert rows(tmp_path / "plain", "calls", "caller", "callee") == [("main", None)] * 2
    run("clang-22", "-fuse-ld=lld", "-Wl,--emit-relocs", unlinked, "-o", tmp_path / "relocs")
    assert rows(tmp_path / "relocs", "calls", "caller", "callee", "callee_address") == named


def test_an_overridden_weak_function_is_united(tmp_path):
    source = tmp_path / "weak.c"
    source.write_text("int twice(int); __attribute__((weak)) int main() { return twice(3) + 1; }")
    weak = compile_object(tmp_path / "weak.o", *ALL_TABLES, source=source)
    path = link(
        tmp_path / "app", weak, compile_object(tmp_path / "a.o", *ALL_TABLES, source=SAMPLE)
    )
    assert rows(path, "call_graph", "function").count(("main",)) == 1
    assert {
        callee for caller, callee in rows(path, "calls", "caller", "callee") if caller == "main"
    } == {
        "twice",
        "branchy",
    }


def test_records_that_disagree_match_any_call(tmp_path):
    elf = Elf()
    data = released(elf, F, True, 7, [G, H], [1]) + released(elf, F, True, 8, [H, K], [1, 2])
    data += released(elf, G, True, 7) + released(elf, G)
    path = program(tmp_path, data)
    assert rows(path, "call_graph", "function", "kind", "type_id", "calls", "indirect_calls") == [
        ("f", "unknown_type", 0, 3, 2),
        ("g", "known_type", 7, 0, 0),
    ]


@pytest.mark.parametrize(("bits", "big_endian"), [(64, False), (32, True)])
def test_draft_kinds_and_sites(tmp_path, bits, big_endian):
    elf = Elf(bits, big_endian)
    data = draft(elf, F, 0, sites=[(9, F + 4), (9, F + 8)], callees=[G]) + draft(elf, G, 1)
    path = program(tmp_path, data + draft(elf, H, 2, 9) + draft(elf, K, 3), ".callgraph", 1, elf)
    assert rows(path, "call_graph", "kind", "type_id") == [
        ("not_a_target", 0),
        ("unknown_type", 0),
        ("known_type", 9),
        ("no_information", 0),
    ]
    assert rows(path, "indirect_calls", "caller", "site") == [("f", F + 4), ("f", F + 8)]
    assert rows(path, "calls", "caller", "callee") == [("f", "g")]
    summary = cli_json("inspect", "--json", path)[0]["tables"]["call_graph"]
    assert summary["versions"] == ["draft"]
    assert (summary["functions_without_information"], summary["functions_of_unknown_type"]) == (
        1,
        1,
    )


@pytest.mark.parametrize(
    ("name", "data", "version"),
    [
        (".callgraph", draft(Elf(), F, 2, 9, callees=None), "early draft"),
        (".callgraph", released(Elf(), F, True, 9), 0),
        (".llvm.callgraph", released(Elf(), F, True, 9), 0),
    ],
)
def test_layouts_found_by_name(tmp_path, name, data, version):
    path = program(tmp_path, data, name, kind=1)
    assert rows(path, "call_graph", "function", "type_id") == [("f", 9)]
    assert postlink.inspect(postlink.open(path)).tables["call_graph"].versions == [version]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (".llvm.callgraph", b"\1", "+0x0: version 1 is newer"),
        (".llvm.callgraph", b"\0\x08", "+0x1: unknown bits in a function's flags"),
        (".llvm.callgraph", b"\0\2" + bytes(16) + uleb(2**60), "+0x12: truncated or corrupt"),
        (".callgraph", draft(Elf(), F, 4), "+0x10: unknown function kind 4"),
    ],
)
def test_bad_input_names_its_place(tmp_path, name, data, message):
    assert name + message in cli_error("dump", "calls", program(tmp_path, data, name, kind=1))


@settings(max_examples=300)
@given(st.data(), st.sampled_from(list(SECTIONS)))
def test_damage_gives_a_result_or_our_error(tmp_path, data, name):
    table, valid = SECTIONS[name]
    section = data.draw(damaged(valid))
    result = postlink.inspect(postlink.open(program(tmp_path, section, name, kind=1)))
    if table in result.errors:
        assert 0 <= result.errors[table].offset <= len(section)
    else:
        assert result.tables[table].rows <= len(section) // 9
