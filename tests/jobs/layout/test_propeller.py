"""clang and lld judge the layout: the rebuilt program's own map must be what was asked for."""

import dataclasses
import json
import warnings

import pytest

import postlink
from kit import layout_program
from kit.perf import Recording
from kit.tools import cli, cli_error, run
from postlink.jobs.layout.plan import plan_layout
from postlink.profiles.formats.clusters import Cluster, write_clusters


def plan(program, recording, **options):
    with postlink.open(program) as binary, warnings.catch_warnings(action="ignore"):
        return plan_layout(binary, recording, **options)


def assert_built_as_planned(rebuilt, layout):
    parts, addresses = layout_program.hot_parts(rebuilt), layout_program.addresses(rebuilt)
    for cluster in layout.clusters:
        for name in cluster.names:
            assert cluster.blocks in parts[name], name
    unique = [name for name in [*layout.symbols, *layout.cold_symbols] if len(parts[name]) == 1]
    assert [addresses[name] for name in unique] == sorted(addresses[name] for name in unique)
    assert all(parts[name] for name in layout.cold_symbols)
    assert not [name for name in addresses if name.endswith(".eh")]


@pytest.fixture(scope="module")
def laid_out(recorded):
    rebuilt, result = layout_program.rebuild(*recorded, "-g1")
    assert result.stderr == ""
    return rebuilt


def test_the_rebuilt_program_has_the_planned_order(recorded, laid_out):
    layout = plan(*recorded)
    assert_built_as_planned(laid_out, layout)
    clusters = {(frozenset(c.names), c.source_file): c.blocks for c in layout.clusters}
    assert (frozenset({"defined", "an_alias"}), None) in clusters
    left, right = (clusters[frozenset({"helper"}), f"{s}/part.c"] for s in ("left", "right"))
    assert left != right
    assert "rare" not in layout.symbols
    assert layout.after.score > layout.before.score
    assert layout.after.taken_branches < 0.7 * layout.before.taken_branches
    assert layout.after.hot_bytes < layout.before.hot_bytes


def test_a_laid_out_program_can_be_laid_out_again(recorded, laid_out):
    recording = layout_program.record(laid_out)
    first, second = plan(*recorded), plan(laid_out, recording)
    assert_built_as_planned(layout_program.rebuild(laid_out, recording, "-g1")[0], second)
    assert not [name for name in second.symbols if name.endswith(".cold")]
    # What the first layout promised is what the second recording finds.
    assert second.after.taken_branches > 0.9 * second.before.taken_branches
    blocks = [{c.names: c.blocks for c in layout.clusters} for layout in (first, second)]
    assert blocks[0]["twin_a",] == blocks[1]["twin_a",]


def test_landing_pads_stay_together_when_one_of_them_ran(recorded, tmp_path):
    program = layout_program.copy(recorded[0], tmp_path)
    with postlink.open(program) as binary:
        pads = [b for b in binary.table("blocks") if b.function == "catcher" and b.is_landing_pad]
    assert len(pads) == 2
    recording = Recording().load(program)
    recording.sample(branches=[(pads[0].address, 1 << 46), (1 << 46, pads[0].address)])
    layout = plan(program, recording.write(tmp_path / "pad.data"))
    assert {pad.id for pad in pads} < set(layout.clusters[0].blocks)
    assert_built_as_planned(layout_program.rebuild(program, tmp_path / "pad.data")[0], layout)


def test_folded_functions_stay_folded_and_shared_names_are_reported(tmp_path):
    program = layout_program.build(tmp_path / "app", link=["-Wl,--icf=all"])
    recording = layout_program.record(program)
    rebuilt, result = layout_program.rebuild(program, recording, link=["-Wl,--icf=all"])
    layout = plan(program, recording)
    assert_built_as_planned(rebuilt, layout)
    assert {"twin_a", "twin_b"} in [set(cluster.names) for cluster in layout.clusters]
    assert (
        layout_program.addresses(rebuilt)["twin_a"] == layout_program.addresses(rebuilt)["twin_b"]
    )
    # Without debug information, clang cannot tell the two static functions apart.
    assert "2 of" in result.stderr
    assert "such as helper" in result.stderr
    assert "-funique-internal-linkage-names" in result.stderr
    assert sorted(layout_program.hot_parts(rebuilt)["helper"]) == sorted(
        layout_program.hot_parts(program)["helper"]
    )


@pytest.mark.parametrize("release", [14, 16, 19])
def test_older_compilers_get_a_file_that_they_read(release, tmp_path):
    program = layout_program.build(tmp_path / "app", release=release)
    recording = layout_program.record(program)
    rebuilt, _ = layout_program.rebuild(program, recording, release=release)
    layout = plan(program, recording)
    assert layout.old_syntax == (release < 18)
    if release >= 19:
        assert_built_as_planned(rebuilt, layout)
    # Before that, a build with sections has no map, but it has the symbols.
    assert "twin_a.cold" in layout_program.addresses(rebuilt)


def test_without_splitting_every_block_is_listed(recorded, tmp_path):
    program = layout_program.copy(recorded[0], tmp_path)
    rebuilt, _ = layout_program.rebuild(program, recorded[1], "-g1", options=["--no-split"])
    assert_built_as_planned(rebuilt, plan(*recorded, split=False))
    assert not [name for name in layout_program.addresses(rebuilt) if name.endswith(".cold")]


def test_a_symbol_order_alone_names_only_what_exists(recorded):
    result = cli("layout", *recorded, "--symbol-order", "-")
    assert "main" in result.stdout.split()
    assert set(result.stdout.split()) <= layout_program.addresses(recorded[0]).keys()
    assert "+0.0%" in result.stderr


def test_many_inputs_give_one_answer_however_they_are_read(recorded, tmp_path):
    program, recording = recorded
    (folder := tmp_path / "recordings").mkdir()
    for name in "abc":
        (folder / name).write_bytes(recording.read_bytes())
    alone = cli("layout", program, folder, "--clusters", "-").stdout
    (folder / "broken").write_bytes(b"PERFILE2")
    assert "broken" in cli_error("layout", program, folder)
    result = cli("layout", program, folder, "--clusters", "-", "--jobs", 2, "--keep-going")
    assert result.stdout == alone
    assert "broken" in result.stderr
    one, three = (
        json.loads(cli("layout", program, *inputs, "--json").stdout)
        for inputs in ([recording], [folder / name for name in "abc"])
    )
    assert three["samples"] == 3 * one["samples"]
    assert three["after"].keys() == {"score", "taken_branches", "hot_bytes", "hot_pages"}


@pytest.mark.parametrize(
    ("clusters", "problem"),
    [
        ([Cluster(("f",), None, (1, 0))], "does not start with block 0"),
        ([Cluster(("f",), None, (0, 2, 2))], "repeats a block"),
        ([Cluster(("f g",), None, (0,))], "has a space"),
        ([Cluster(("f",), None, (0,)), Cluster(("g", "f"), None, (0,))], "given twice"),
    ],
)
def test_a_file_that_clang_would_misread_is_not_written(recorded, clusters, problem, tmp_path):
    with pytest.raises(postlink.PostlinkError, match=problem):
        write_clusters(dataclasses.replace(plan(*recorded), clusters=clusters), tmp_path / "f")
    assert list(tmp_path.iterdir()) == []


def test_each_refusal_says_why_and_leaves_no_file(recorded, tmp_path):
    program, recording = recorded
    (out := tmp_path / "out").mkdir()
    files = ["--clusters", out / "clusters", "--bolt", out / "fdata"]
    changed = tmp_path / "app"
    run("llvm-objcopy-22", "--remove-section=.llvm_bb_addr_map", "--strip-debug", program, changed)
    assert "-fbasic-block-address-map" in cli_error("layout", changed, recording, *files)
    run("llvm-objcopy-22", "--strip-all", "--keep-section=.llvm_bb_addr_map", program, changed)
    assert "stripped" in cli_error("layout", changed, recording, *files[:2])
    assert "object file" in cli_error("layout", program.with_name("app0.o"), recording, *files)
    assert "cannot write" in cli_error("layout", *recorded, *files, "--symbol-order", out / "a/b")
    assert "another output" in cli_error("layout", *recorded, *files, "--symbol-order", files[1])
    assert "an input" in cli_error("layout", *recorded, "--clusters", program)
    assert list(out.iterdir()) == []


def test_a_symbol_order_alone_needs_no_block_map(recorded, tmp_path):
    program, recording = recorded
    bare, order = tmp_path / "app", tmp_path / "order"
    run("llvm-objcopy-22", "--remove-section=.llvm_bb_addr_map", "--strip-debug", program, bare)
    assert cli("layout", bare, recording, "--symbol-order", order).stderr == ""
    layout = plan(bare, recording, move_blocks=False)
    assert order.read_text().split() == layout.symbols
    assert set(layout.symbols) == set(plan(program, recording, move_blocks=False).symbols)
    objects = sorted(program.parent.glob("app[0-9].o"))
    run("clang++-22", "-fuse-ld=lld", f"-Wl,--symbol-ordering-file={order}", *objects, "-o", bare)
    assert_built_as_planned(bare, layout)
