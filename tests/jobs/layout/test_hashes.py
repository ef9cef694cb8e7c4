"""clang judges layouts by hashes, and layouts of code with pseudo probes."""

import pytest

from kit import layout_program
from kit.tools import cli, cli_error, run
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


INLINE = """
__attribute__((noinline)) inline int steps(long n) {
  int count = 0;
  for (; n > 1; count++) if (n % 2) n = 3 * n + 1; else if (n % 1001) n /= 2; else return -1;
  return count;
}
"""


@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_a_copy_that_the_linker_drops_is_left_alone(tmp_path, visibility):
    """It has other blocks, and with probes clang could not split those off."""
    main = "int main() { long s = 0; for (long n = 1; n < 900000; n++) s += steps(n); return !s; }"
    (tmp_path / "kept.cc").write_text(INLINE + main)
    (tmp_path / "dropped.cc").write_text(INLINE + "int other(long n) { return steps(n); }")

    def build(name, *more):
        flags = ["-g", "-fpseudo-probe-for-profiling", "-fbasic-block-address-map", "-c", *more]
        for source, level in (("kept.cc", "-O2"), ("dropped.cc", "-O0")):
            run("clang++-22", level, f"-fvisibility={visibility}", *flags, source, cwd=tmp_path)
        run("clang++-22", "-fuse-ld=lld", "kept.o", "dropped.o", "-o", name, cwd=tmp_path)
        return tmp_path / name

    program, clusters = build("app"), tmp_path / "clusters"
    cli("layout", program, layout_program.record(program), "--clusters", clusters)
    (listed,) = (f for f in read_clusters(clusters.read_bytes(), "") if "_Z5stepsl" in f.names)
    assert listed.source_file == "kept.cc"
    parts = layout_program.hot_parts(build("again", f"-fbasic-block-sections=list={clusters}"))
    assert parts["_Z5stepsl"] == [tuple(block.id for block in listed.clusters[0])]
