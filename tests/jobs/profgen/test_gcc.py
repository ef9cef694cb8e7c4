"""Profiles for GCC, judged by GCC and by the known counts of a small program."""

import re

import pytest

import postlink
from kit.tools import NEEDS_RECORDER, cli, cli_error, run
from postlink.demo import PROGRAM, RECORDING
from postlink.profiles.gcc.releases import unpack

pytestmark = [NEEDS_RECORDER, pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")]

SOURCE = """volatile unsigned s;
__attribute__((cold, noinline)) void complain(void) { s = 1; }
#define WORK s += x; s ^= x; s -= 3; s *= 5; s += 7; s ^= 9; s += x; s -= x; s *= 3; s ^= 1;
void guarded(unsigned x) {
  if (x & 3) return;
  WORK WORK WORK
}
__attribute__((noinline)) static void cloned(unsigned *x) {
  if (*x % 5 == 0)
    complain();
  s += *x;
}
void other(unsigned x) { guarded(x + s); }
void target(unsigned x) { s -= x; }
void (*volatile pointer)(unsigned) = target;
int main(void) {
  for (unsigned i = 0; i < 40000000; i++) {
    guarded(i);
    cloned(&i);
    pointer(i);
  }
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gcc")
    (folder / "a.c").write_text(SOURCE)
    run("gcc-12", "-O2", "-g", "a.c", "-o", "app", cwd=folder)
    cli("record", "-o", "app.data", "--", "./app", cwd=folder)
    cli("profgen", "--binary=app", "app.data", "--format=gcc", "-o", "app.afdo", cwd=folder)
    return folder


def test_parts_count_as_their_function(folder):
    symbols = run("nm", folder / "app").stdout
    assert all(name in symbols for name in ("guarded.part.0", "cloned.cold"))
    profile = postlink.read_sample_profile(folder / "app.afdo")
    assert profile.gcov_version == 2
    assert profile.functions.keys() == {"main", "guarded", "cloned", "complain", "target"}
    main, cloned = profile.functions["main"], profile.functions["cloned"]
    head = main.inlined[(2, 0), "guarded"].lines
    assert head[2, 0] / head[1, 0] == pytest.approx(1 / 4, rel=0.3)
    assert cloned.lines[2, 0] / cloned.head == pytest.approx(1 / 5, rel=0.3)
    assert {at: set(names) for at, names in main.calls.items()} == {(4, 0): {"target"}}
    assert main.head > 0 == profile.functions["guarded"].head


def test_gcc_takes_its_counts_and_call_targets(folder):
    flags = ("-O2", "-Werror", "-fauto-profile=app.afdo", "-fdump-ipa-afdo=afdo.txt")
    run("gcc-12", *flags, "-c", "a.c", cwd=folder)
    count = postlink.read_sample_profile(folder / "app.afdo").functions["target"].head
    annotated = (folder / "afdo.txt").read_text()
    assert f"[count: {count}]" in annotated
    assert f"Indirect call counter all: {count}, 1 values" in annotated
    in_main = re.findall(r"\[count: (\d+)\]", annotated.partition("int main")[2])
    assert max(map(int, in_main)) > count / 2  # Although no sample saw it start.
    chances = re.findall(r"\[([\d.]+)%\]", annotated.partition("int main")[2])
    assert any(float(chance) == pytest.approx(25, abs=5) for chance in chances)


def test_unseen_lines_are_cold_but_left_to_gcc_beside_a_jump_table(tmp_path):
    cases = "".join(f"case {n}: s {op}= {n + 3};\nbreak;\n" for n, op in enumerate("+-*^|&"))
    (tmp_path / "a.c").write_text(
        "volatile unsigned s, never;\n"
        f"__attribute__((noipa)) void table(int x) {{ switch (x) {{\n{cases}}} }}\n"
        "__attribute__((noipa)) void plain(void) {\nif (never)\ns++;\n}\n"
        "int main(void) { for (int i = 0; i < 30000000; i++) table(i & 1), plain(); }\n"
    )
    run("gcc-12", "-O2", "-g", "a.c", "-o", "app", cwd=tmp_path)
    cli("record", "-o", "app.data", "--", "./app", cwd=tmp_path)
    with postlink.open(tmp_path / "app") as binary:
        functions = postlink.sample_profile(binary, tmp_path / "app.data", for_gcc=True).functions
    assert functions["plain"].lines[2, 0] == 1
    assert {1, 3, 5, 7} & {offset for offset, _ in functions["table"].lines} == {1, 3}


def test_the_version_can_be_chosen(folder):
    with postlink.open(folder / "app") as binary:
        profile = postlink.sample_profile(binary, folder / "app.data", gcov_version=3)
    postlink.write_sample_profile(profile, folder / "new.afdo", format="gcc")
    assert (folder / "new.afdo").read_bytes()[:16] == b"adcg\3\0\0\0" + bytes(7) + b"\xa8"


def test_what_gcc_cannot_take_is_refused(tmp_path):
    command = ("profgen", "--binary", PROGRAM, RECORDING, "-o", tmp_path / "out")
    assert "names no GCC" in cli_error(*command, "--format=gcc", status=1)
    assert "is for --format gcc" in cli_error(*command, "--gcov-version=2", status=1)
    assert "vtable" in cli_error(*command, "--format=gcc", "--vtables", status=1)
    assert not (tmp_path / "out").exists()


def test_each_release_has_its_own_discriminators():
    bits = 5 << 15 | 4 << 8 | 3
    assert [unpack(release, 3) for release in (12, 13, 15)] == [(0, 1, 0), (3, 1, 0), (3, 1, 0)]
    assert unpack(16, bits) == (3, 4, 5)
