"""A program whose counts are known, with a library, recorded with call stacks."""

import re
import shutil
from collections import Counter

import pytest

import postlink
from kit.perf import Recording
from kit.recorded import BASE
from kit.tools import NEEDS_RECORDER, cli, cli_error, cli_json, run

LIBRARY = """\
unsigned mix(unsigned x) {
  for (volatile int i = 0; i < 4; i++) x = x * 31 + 7;
  return x;
}
"""
PROGRAM = """\
extern "C" unsigned mix(unsigned);
#define APART __attribute__((noipa))
volatile unsigned sink;
struct Shape { virtual int sides() = 0; };
struct Square : Shape { APART int sides() override { return 4; } };
struct Line : Shape { APART int sides() override { return 1; } };
static inline void spin() { for (volatile int i = 0; i < 5; i++) sink = i; }  // spin
namespace a_namespace_with_a_rather_long_name {
template <class T> APART T recurse(int depth, T *) {
  if (depth) sink = recurse(depth - 1, (T *)0); else sink = mix(sink);
  return sink;
}
}
APART void step(unsigned n, Shape *shape) {
  spin();  // inlined
  if (n % 4 == 0)  // branch
    sink = a_namespace_with_a_rather_long_name::recurse(3, (int *)0);  // quarter
  sink = shape->sides();  // virtual
  sink = a_namespace_with_a_rather_long_name::recurse(1, (char *)0);
}
int main() {
  Square square; Line line;
  for (unsigned n = 0; n < 8000000; n++) step(n, n % 5 ? (Shape *)&square : &line);
}
"""


def line_of(mark):
    return PROGRAM[: PROGRAM.index(f"// {mark}")].count("\n") + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "mix.c").write_text(LIBRARY)
    (folder / "shapes.cc").write_text(PROGRAM)
    run("gcc", "-O1", "-g", "-shared", "-fPIC", "mix.c", "-o", "libmix.so", cwd=folder)
    flags = ["-O1", "-g", "-L.", "-lmix", f"-Wl,-rpath,{folder}"]
    run("g++", "shapes.cc", *flags, "-o", "shapes", cwd=folder)
    cli("record", "--call-stacks", "-o", folder / "r", "--", folder / "shapes")
    return folder


@pytest.fixture(scope="module")
def spots(folder):
    return postlink.hotspots(folder / "r")


@NEEDS_RECORDER
class TestRecorded:
    def test_every_table_adds_up(self, spots):
        assert (spots.measure, spots.has_call_stacks) == ("branches", True)
        for table in (spots.functions, spots.lines, spots.files, spots.stacks):
            assert table["samples"].sum() == spots.samples
            assert (table["samples"] <= table["total"]).all()
            assert table["total"].max() <= spots.samples

    def test_functions_of_a_library_agree_with_its_own_table(self, folder, spots):
        with postlink.open(folder / "libmix.so") as library:
            (alone,) = (r for r in postlink.hot(library, folder / "r").functions if r.samples > 9)
        (row,) = spots.of_function("mix").functions
        assert (row.binary, row.samples) == (str(folder / "libmix.so"), alone.samples)
        callers = {call.caller for call in spots.callers if call.function == "mix"}
        assert len(callers) == 2
        assert all("recurse" in name for name in callers)

    def test_a_line_has_its_inlined_code_in_its_total(self, folder):
        rows = cli_json("hot", folder / "r", "--by", "line", "--json")
        lines = {row["line"]: row for row in rows if row["file"] == str(folder / "shapes.cc")}
        spin, call = lines[line_of("spin")], lines[line_of("inlined")]
        assert call["total"] == spin["samples"] + call["samples"] > 0
        share = lines[line_of("quarter")]["executions"] / lines[line_of("branch")]["executions"]
        assert share == pytest.approx(0.25, abs=0.1)

    def test_names_are_short_distinct_and_can_be_pasted(self, folder):
        text = cli("hot", folder / "r", "--by", "function").stdout
        names = sorted(re.findall(r"a_namespace.*", text))
        prefix = "a_namespace_with_a_rather_long_name::recurse"
        assert names == [f"{prefix}<char>(…)", f"{prefix}<int>(…)"]
        (row,) = cli_json("hot", folder / "r", "--function", names[0], "--json")
        assert row["function"].startswith("_ZN35a_namespace_with_a_rather_long_name7recurseIcE")
        assert f"int {prefix}<int>(int, int*)" in cli("hot", folder / "r", "--full-names").stdout

    def test_pprof_totals_as_we_do(self, folder, spots, tmp_path):
        spots.write_pprof(tmp_path / "p")
        pprof = ["go", "tool", "pprof", "-top", "-nodefraction=0", "-symbolize=none"]
        text = run(*pprof, "-noinlines", tmp_path / "p").stdout
        theirs = re.findall(r"(?m)^ *(\d+) +\S+% +\S+% +(\d+) ", text)
        assert Counter(theirs) == Counter((str(r.samples), str(r.total)) for r in spots.functions)
        assert re.search(r"spin.* \(inline\)", run(*pprof, tmp_path / "p").stdout)

    def test_folded_stacks_go_from_the_outermost(self, folder, spots):
        lines = cli("hot", folder / "r", "--format", "folded").stdout.splitlines()
        assert sum(int(line.rpartition(" ")[2]) for line in lines) == spots.samples
        assert any(re.search(r";main;step\([^;]*(;[^;]*<int>\(…\)){4};mix \d", x) for x in lines)

    def test_a_library_is_found_by_build_id_and_another_build_is_not_used(self, folder, tmp_path):
        shutil.copy(folder / "r", tmp_path)
        original = (folder / "libmix.so").rename(tmp_path / "kept")
        try:
            run("gcc", "-O2", "-shared", "-fPIC", "mix.c", "-o", "libmix.so", cwd=folder)
            with pytest.warns(postlink.PostlinkWarning, match="libmix.so: .* another build"):
                assert "mix" not in postlink.hotspots(tmp_path / "r").functions["function"]
            shutil.copy(original, tmp_path / "libmix.so")
            assert "mix" in postlink.hotspots(tmp_path / "r").functions["function"]
        finally:
            original.replace(folder / "libmix.so")

    def test_annotation_has_the_known_shares(self, folder):
        with postlink.open(folder / "shapes") as binary:
            (step,) = postlink.annotate(binary, folder / "r", "step")
        assert sum(row.samples or 0 for row in step.lines if row.depth == 0) == step.samples
        assert {row.line for row in step.lines if row.depth == 1} == {line_of("spin")}
        (taken,) = (r.taken for r in step.instructions if r.taken and r.line == line_of("branch"))
        assert min(taken, 1 - taken) == pytest.approx(0.25, abs=0.1)
        shares = {row.name: row.share for row in step.targets}
        assert shares["Square"] == pytest.approx(0.8, abs=0.1)
        assert shares["_ZN6Square5sidesEv"] == pytest.approx(0.8, abs=0.1)

    def test_without_sources_the_instructions_are_shown(self, folder, tmp_path):
        command = ["annotate", folder / "shapes", folder / "r", "--function", "step"]
        command += ["--source-map", f"{folder}={tmp_path}"]
        result = cli(*command)
        assert "shapes.cc is not here" in result.stderr
        assert re.search(r"call\w* \*.*targets: Square::sides\(\)", result.stdout)
        (tmp_path / "shapes.cc").write_text(PROGRAM.replace("// branch", "// \x1b[2J"))
        assert "if (n % 4 == 0)  // \\x1b[2J" in cli(*command).stdout


def test_what_a_recording_cannot_tell_is_refused(app, tmp_path):
    path = Recording().load(app, BASE).sample(BASE + 0x1000).write(tmp_path / "r")
    assert "--call-stacks" in cli_error("hot", app, path, "--by", "caller")
    assert "compile with -g" in cli_error("hot", app, path, "--by", "line")
    assert "give it before the recordings" in cli_error("hot", path, "--by", "block")
    assert "a recording was expected" in cli_error("hot", app)
    assert "leaf has no samples" in cli_error("annotate", app, path, "--function", "leaf")
