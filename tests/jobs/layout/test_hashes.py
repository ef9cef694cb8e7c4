"""clang judges layouts by hashes, and layouts of code with pseudo probes."""

from kit import layout_program
from kit.tools import cli, cli_error
from postlink.profiles.formats.clusters import read_clusters

HASHES = ["-g1", "-mllvm", "-emit-bb-hash"]
MATCHING = ["-mllvm", "-basic-block-section-match-infer"]


def test_clang_finds_the_blocks_by_their_hashes_whatever_their_ids(tmp_path):
    program = layout_program.build(tmp_path / "app", *HASHES)
    clusters = tmp_path / "clusters"
    cli("layout", program, layout_program.record(program), "--hashes", "--clusters", clusters)
    listed = read_clusters(clusters.read_bytes(), "")
    lines = clusters.read_text().splitlines()
    clusters.write_text("".join("c 0\n" if line[0] == "c" else f"{line}\n" for line in lines))
    flags = [*HASHES, *MATCHING, f"-fbasic-block-sections=list={clusters}"]
    parts = layout_program.hot_parts(layout_program.build(tmp_path / "again", *flags))
    for name in ("twin_a", "helper"):
        ran = {frozenset(b.id for b in f.clusters[0]) for f in listed if name in f.names}
        assert set(map(frozenset, parts[name])) == ran
        assert parts[f"{name}.cold"]


def test_hashes_need_a_build_that_has_them(recorded):
    assert "-mllvm -emit-bb-hash" in cli_error("layout", *recorded, "--hashes")
    assert "leave out --no-split" in cli_error("layout", *recorded, "--hashes", "--no-split")


def test_a_layout_of_code_with_probes_compiles(tmp_path):
    flags = [*HASHES, "-fpseudo-probe-for-profiling"]
    program = layout_program.build(tmp_path / "app", *flags)
    recording = layout_program.record(program)
    rebuilt, result = layout_program.rebuild(program, recording, *flags)
    assert "No function is split" in result.stdout
    assert (
        layout_program.hot_parts(rebuilt)["twin_a"] != layout_program.hot_parts(program)["twin_a"]
    )
    _, result = layout_program.rebuild(program, recording, *flags, *MATCHING, options=["--hashes"])
    assert "this layout goes by block ids" in result.stderr
