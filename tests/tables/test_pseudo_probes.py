import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import probes, profiles
from kit.mutation import damaged
from kit.tools import cli, cli_error, cli_json, run

KINDS = {"Block": "block", "DirectCall": "direct call", "IndirectCall": "indirect call"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("probes") / "app"


def rows_of(path, elf):
    return [tuple(row) for row in postlink.open(elf.write(path)).table("probes")]


def test_trees_sentinels_and_discriminators(path):
    assert rows_of(path, probes.with_probes()) == [
        ("f", 0x1000, "f", 1, "block", 0, None),
        ("f", 0x1009, "f", 3, "direct call", 0, None),
        ("f", 0x1004, "g", 1, "block", 4, "f:2"),
        ("f.cold", 0x1022, "f", 4, "block", 0, None),
    ]
    checksums = postlink.open(path).table("probe_functions")
    assert [(row.function, row.checksum) for row in checksums] == [("f", 7), ("g", 2**63)]


def test_every_command_knows_the_table(path):
    probes.with_probes().write(path)
    assert "probe_functions" in cli("inspect", path).stdout
    assert len(cli_json("dump", "probes", path, "--json")) == 4
    assert "direct call" in cli("sql", "select kind from probes where id = 3", path).stdout
    found = cli_json("lookup", path, "0x1006", "0x1021", "--json")
    assert [(row["probes"], row["probe_offset"]) for row in found] == [("g:1", 2), (None, None)]
    assert "g:1" in cli("lookup", path, "0x1006").stdout


@pytest.mark.parametrize("flags", [(), ("-ffunction-sections", "-flto=thin")])
def test_like_llvm(tmp_path, flags):
    app = profiles.build(tmp_path, *probes.CLANG_WITH_PROBES, *flags)
    shown = ("--show-disassembly-only", "--show-pseudo-probe")
    expected, waiting = [], []
    for line in profiles.llvm_profile(app, *shown).splitlines():
        if match := re.search(r"FUNC: (\S+) Index: (\d+)  Type: (\w+)  (?:Inlined: @ (.*))?", line):
            waiting.append((match[1], int(match[2]), KINDS[match[3]], match[4] or ""))
        elif match := re.match(r" +([0-9a-f]+):", line):
            expected += [(int(match[1], 16), *each) for each in waiting]
            waiting = []
    table = postlink.open(app).table("probes")
    found = [(row.address, row.origin, row.id, row.kind, row.inlined_at or "") for row in table]
    assert len(found) > 30
    assert sorted(found) == sorted(expected)


def test_static_functions_of_one_name_keep_their_own_probes(tmp_path):
    app = profiles.build(tmp_path, *probes.CLANG_WITH_PROBES, "-fno-unique-internal-linkage-names")
    rows = [row for row in postlink.open(app).table("probes") if row.origin == "_ZL6helperi"]
    assert {row.function for row in rows} == {"_ZL6helperi"}
    assert len({row.address for row in rows if row.id == 1}) == 2


def test_object_files_and_stripped_programs(tmp_path):
    app = profiles.build(tmp_path, *probes.CLANG_WITH_PROBES)
    run("clang++-22", "-O2", *probes.PROBE_FLAGS, "-c", "other.cc", cwd=tmp_path)
    rows = postlink.open(tmp_path / "other.o").table("probes")
    assert {(row.function == row.origin, row.section) for row in rows} == {(True, ".text")}
    run("llvm-objcopy-22", "--strip-all-gnu", app)
    assert "no addresses without the symbols" in cli("dump", "probes", app).stderr


def test_a_cut_section_gives_its_place(path):
    probes.with_probes(probes.TREES[:-1]).write(path)
    assert ".pseudo_probe+0x" in cli_error("dump", "probes", path)


@given(st.lists(st.tuples(st.integers(1, 2**32 - 1), st.integers(0, 2**20), st.integers(0, 999))))
def test_probes_round_trip(path, wanted):
    places = [0, *(offset for _, offset, _ in wanted)]
    encoded = [
        probes.probe(number, offset - before, 0, discriminator)
        for (number, offset, discriminator), before in zip(wanted, places, strict=False)
    ]
    rows = rows_of(path, probes.with_probes(probes.body("f", encoded)))
    assert [(row[3], row[1] - 0x1000, row[5]) for row in rows] == wanted


@given(damaged(probes.TREES), damaged(probes.DESCRIPTORS))
def test_damage_gives_rows_or_our_error(path, trees, descriptors):
    with contextlib.suppress(postlink.PostlinkError):
        rows = rows_of(path, probes.with_probes(trees, descriptors))
        assert len(rows) <= len(trees) // 3
        list(postlink.open(path).lookup([0x1004]))
