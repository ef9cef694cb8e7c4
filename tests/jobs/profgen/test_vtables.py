"""Vtable counts in profiles, and `postlink vtables`."""

import json
import platform
import re
from collections import Counter

import pytest

from kit.perf import Recording
from kit.profiles import (
    BASE,
    CLANG,
    base_of,
    build,
    llvm_profile,
    normal_form,
    our_profile,
    recorded,
    virtual_calls_in,
)
from kit.tools import cli, cli_error, run
from postlink.objfile.debug_files import open_elf

VISIT = "_Z5visitRK5Shapei"
SHARES = {"_ZTV6Square": 150, "_ZTV6Circle": 50}
VTABLE_LINE = re.compile(r"^ +[\d.]+: vtables (.*) \n", re.MULTILINE)


def with_reads(recording, program, base, site=0, shares=SHARES, as_loads=False):
    ip = base + virtual_calls_in(program, VISIT)[site]
    for vtable, count in shares.items():
        slot = base + open_elf(program).symbols.address_of(vtable) + 16
        access = {"loads": [(ip, slot)]} if as_loads else {"address": slot}
        recording.sample(ip, times=count, **access)
    return recording


def rows(*arguments):
    return list(map(json.loads, cli("vtables", *arguments, "--format=jsonl").stdout.splitlines()))


@pytest.mark.parametrize("relro", ["relro", "norelro"])
@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_every_link_mode_with_data_from_another_run(tmp_path, linker, pie, relro):
    program = build(tmp_path, *CLANG, f"-fuse-ld={linker}", pie, f"-Wl,-z,{relro}")
    script = recorded(program).write_text(tmp_path / "script")
    base = base_of(program) and BASE + 0x3000000
    data = Recording()
    if base:  # The kernel first maps the whole span, and then each segment over it.
        data.mmap(str(program), base, 0x10000, 0, "r--p")
    with_reads(data.load(program, base, data=True), program, base).write_dump(tmp_path / "dump")
    profile = our_profile(program, script, "--data-access-perftrace", tmp_path / "dump")
    assert VTABLE_LINE.findall(profile) == ["_ZTV6Circle:50 _ZTV6Square:150"]
    assert VTABLE_LINE.sub("", profile) == llvm_profile(program, "--perfscript", script)


def test_equals_llvm_profgen_where_that_works(tmp_path):
    program = build(tmp_path, *CLANG, "-no-pie", "-Wl,-z,norelro")
    data = with_reads(Recording().load(program, data=True), program, 0)
    flags = (
        *("--perfscript", recorded(program).write_text(tmp_path / "script")),
        *("--data-access-perftrace", data.write_dump(tmp_path / "dump")),
    )
    expected = llvm_profile(program, *flags)
    assert "vtables" in expected
    assert our_profile(program, *flags) == expected
    cli("profgen", "--binary", program, *flags, "-o", tmp_path / "profile")
    assert normal_form(tmp_path / "profile") == expected


@pytest.mark.parametrize("as_loads", [False, True])
def test_counts_are_written_only_on_request(app, tmp_path, as_loads):
    recording = recorded(app).load(app, BASE, data=True)
    data = with_reads(recording, app, BASE, as_loads=as_loads).write(tmp_path / "data")
    assert "vtables" not in our_profile(app, data)
    assert "vtables _ZTV6Circle:50 _ZTV6Square:150 \n" in our_profile(app, data, "--vtables")


def test_counts_survive_where_there_is_no_line_or_also_an_inlined_call(app, tmp_path):
    """llvm-profgen's text loses the first kind, and doubles the second."""
    data = Recording().load(app, BASE, data=True)
    code = open_elf(app).functions
    entry = next(n for n in range(len(code)) if code.name(n) == VISIT)
    slot = BASE + open_elf(app).symbols.address_of("_ZTV6Square")
    for ip in range(int(code.address[entry]), int(code.address[entry] + code.size[entry])):
        data.sample(BASE + ip, address=slot)
    for among in ({VISIT}, {"_Z5otherPii"}):
        script = recorded(app, among=among).write_text(tmp_path / "script")
        flags = ("--binary", app, script, "--data-access-perftrace", data.write(tmp_path / "data"))
        for form in ("text", "extbinary"):
            cli("profgen", *flags, "--format", form, "-o", tmp_path / form)
        written = re.findall(r"_ZTV6Square:(\d+)", (tmp_path / "text").read_text())
        assert sum(map(int, written)) == code.size[entry]
        assert normal_form(tmp_path / "text") == normal_form(tmp_path / "extbinary")


def test_report(app, tmp_path):
    recording = with_reads(Recording().load(app, BASE, data=True), app, BASE)
    with_reads(recording, app, BASE, 1, {"_ZTV6Square": 98, "_ZTV6Circle": 1, "sink": 1})
    data = recording.write(tmp_path / "data")
    first, second = virtual_calls_in(app, VISIT)
    keys = ("site", "line", "type", "samples", "share", "monomorphic")
    assert [tuple(row[key] for key in keys) for row in rows(app, data)] == [
        (first, 12, "Square", 150, 0.75, False),
        (first, 12, "Circle", 50, 0.25, False),
        (second, 12, "Square", 98, 0.98, True),
        (second, 12, None, 1, 0.01, True),
        (second, 12, "Circle", 1, 0.01, True),
    ]
    assert cli("vtables", app, data, "--top=1").stdout == (
        f"{app.parent}/main.cc:12:16 ({first:#x}): 200 samples\n"
        "  in measure(Shape const&, int), inlined into visit(Shape const&, int)\n"
        "   75.0%  150  Square\n"
        "   25.0%   50  Circle\n"
        "\n"
        "... 1 more, with 100 samples; --top 0 shows all\n"
        "2 sites, 300 samples; 1 monomorphic, with 33.3% of the samples\n"
    )


def test_few_samples_do_not_make_a_site_monomorphic(app, tmp_path):
    recording = with_reads(
        Recording().load(app, BASE, data=True), app, BASE, 0, {"_ZTV6Square": 10}
    )
    data = recording.write(tmp_path / "data")
    assert [row["monomorphic"] for row in rows(app, data)] == [False]
    assert [row["monomorphic"] for row in rows(app, data, data, "--jobs=2")] == [True]


def test_no_answer_comes_with_its_cause(app, script, tmp_path):
    assert "not made by postlink record or perf mem" in cli_error("vtables", app, script)
    recording = Recording().load(app, BASE, data=True)
    data = with_reads(recording, app, BASE, 0, {"sink": 3}).write(tmp_path / "data")
    assert "no sampled instruction read a vtable" in cli_error("vtables", app, data)
    run("llvm-strip-22", app, "-o", tmp_path / "app")
    assert "it is stripped" in cli_error("vtables", tmp_path / "app", data)


def test_samples_that_skidded_into_the_callee_are_not_taken_for_a_site(app, tmp_path):
    """As from a watchpoint, which fires after `call *(%rax)` is done."""
    symbols = open_elf(app).symbols
    entry, slot = (BASE + symbols.address_of(n) for n in ("_ZNK6Square4areaEi", "_ZTV6Square"))
    recording = Recording().load(app, BASE, data=True).sample(entry, address=slot + 16, times=7)
    cause = "7 samples name the function that was called, and not the call"
    assert cause in cli_error("vtables", app, recording.write(tmp_path / "data"))
    result = cli("vtables", app, with_reads(recording, app, BASE).write(tmp_path / "data"))
    assert cause in result.stderr
    assert "1 site, 200 samples" in result.stdout


SHAPE = "struct Shape { virtual long area(long) const = 0; };\nShape *from_library();\n"
LIBRARY = """
struct Star : Shape { long area(long n) const override; };
long Star::area(long n) const { return n * 7 + 1; }
Shape *from_library() { return new Star; }
"""
KNOWN_SHARES = """
struct Square : Shape { long area(long n) const override { return n * 3 + 1; } };
struct Circle : Shape { long area(long n) const override { return n * 5 + 1; } };
Shape *shapes[1000];
int main() {
  for (int i = 0; i < 1000; i++)
    shapes[i] = i % 10 < 6 ? new Square : i % 10 < 9 ? new Circle : from_library();
  long total = 0;
  for (int round = 0; round < 60000; round++)
    for (Shape *shape : shapes) total = shape->area(total);
  return total == 0;
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="postlink record needs x86-64")
def test_known_shares_of_a_real_run_with_a_shared_object(tmp_path):
    (tmp_path / "star.cc").write_text(SHAPE + LIBRARY)
    (tmp_path / "app.cc").write_text(SHAPE + KNOWN_SHARES)
    program, library, data = tmp_path / "app", tmp_path / "libstar.so", tmp_path / "data"
    flags = ("-O2", "-Wl,--build-id")
    run(*CLANG, *flags, "-shared", "-fPIC", "-s", "star.cc", "-o", library, cwd=tmp_path)
    run(*CLANG, *flags, "app.cc", library, "-o", program, cwd=tmp_path)
    cli("record", "-o", data, "--", program)

    found = {row["type"]: row for row in rows(program, data)}
    shares = {name: row["share"] for name, row in found.items()}
    assert shares == pytest.approx({"Square": 0.6, "Circle": 0.3, "Star": 0.1}, abs=0.02)
    assert (found["Star"]["library"], found["Square"]["library"]) == (str(library), None)
    in_profile = Counter()
    for line in VTABLE_LINE.findall(our_profile(program, data, "--vtables")):
        in_profile.update({name: int(count) for name, count in re.findall(r"(\w+):(\d+)", line)})
    assert in_profile == {row["vtable"]: row["samples"] for row in found.values()}

    run(*CLANG, *flags, "-O0", "-shared", "-fPIC", "star.cc", "-o", library, cwd=tmp_path)
    result = cli("vtables", program, data)
    assert "libstar.so: it is not the build that was recorded" in result.stderr
    assert "(no vtable symbol)  [libstar.so]" in result.stdout
