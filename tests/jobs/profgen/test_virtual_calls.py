"""Vtable counts by probes and by contexts, from a real recording."""

import pytest

import postlink
from kit.probes import CLANG_WITH_PROBES
from kit.tools import NEEDS_RECORDER, cli, run

pytestmark = [NEEDS_RECORDER, pytest.mark.filterwarnings("ignore:.*too few samples")]


SHAPES = """
struct Shape { virtual int area() const = 0; };
struct Square : Shape { int area() const override { return 4; } };
struct Circle : Shape { int area() const override { return 3; } };
volatile int sink;
__attribute__((noinline)) void measure(const Shape *s) { if (sink != 7) sink = s->area(); }
__attribute__((noinline)) void squares(const Shape *s) { measure(s); sink = 0; }
__attribute__((noinline)) void circles(const Shape *s) { measure(s); sink = 1; }
int main() {
  Square square; Circle circle;
  for (int i = 0; i < 40000000; i++) i % 3 ? squares(&square) : circles(&circle);
}
"""


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    (folder / "shapes.cc").write_text(SHAPES)
    run(*CLANG_WITH_PROBES, "-O1", "shapes.cc", "-o", "shapes", cwd=folder)
    cli("record", "--call-stacks", "-o", folder / "data", "--", folder / "shapes")
    return folder / "shapes", folder / "data"


def test_vtable_counts_are_at_the_call(shapes):
    profile = postlink.sample_profile(postlink.open(shapes[0]), shapes[1], vtables=True)
    measure = profile.functions["_Z7measurePK5Shape"]
    ((location, vtables),) = measure.vtables.items()
    assert len(measure.calls[location]) == 2
    assert vtables["_ZTV6Square"] > vtables["_ZTV6Circle"] > 0


@pytest.mark.parametrize("by_lines", [False, True])
def test_each_context_has_the_vtables_that_it_read(shapes, by_lines):
    options = postlink.ProfileOptions(preinline=False, nested=False, merge_cold=False)
    keywords = {"vtables": True, "ignore_probes": by_lines, "options": options}
    arguments = postlink.open(shapes[0]), shapes[1]
    profile = postlink.sample_profile(*arguments, ignore_call_stacks=False, **keywords)
    read = {
        function.callers[-1][0]: counts
        for function in profile.functions.values()
        for counts in function.vtables.values()
    }
    flat = postlink.sample_profile(*arguments, **keywords)
    (whole,) = flat.functions["_Z7measurePK5Shape"].vtables.values()
    assert read == {
        "_Z7squaresPK5Shape": {"_ZTV6Square": whole["_ZTV6Square"]},
        "_Z7circlesPK5Shape": {"_ZTV6Circle": whole["_ZTV6Circle"]},
    }


@pytest.mark.parametrize(
    "flags", [(), ("--ignore-stack-samples",), ("--no-gen-cs-nested-profile",), ("--format=text",)]
)
def test_llvm_reads_them(shapes, tmp_path, flags):
    cli("profgen", "--binary", *shapes, "--vtables", *flags, "-o", tmp_path / "out")
    shown = run("llvm-profdata-22", "show", "--sample", tmp_path / "out").stdout
    assert "_ZTV6Square" in shown
    assert "_ZTV6Circle" in shown
