"""`profile check`, on builds that clang and lld make rightly and wrongly."""

import re

import pytest

import postlink
from kit import layout_program
from kit.probes import PROBE_FLAGS
from kit.tools import NEEDS_RECORDER, cli, cli_error, cli_json, run
from postlink.core.names import readable
from postlink.profiles.files import read_sample_profile

pytestmark = NEEDS_RECORDER

SOURCE = """#define SEPARATE __attribute__((noinline))
volatile unsigned sink;
SEPARATE void leaf(unsigned n) { sink += n; }
SEPARATE static void hidden(unsigned n) {
  if (__builtin_expect(n == -1u, 1)) sink = 9;
  if (__builtin_expect(n % 8 != 0, 0)) sink *= n; else sink = 2;
}
SEPARATE void edited(unsigned n) {
  /* EDIT */
  if (__builtin_expect(n == -2u, 1)) sink = 8;
  if (__builtin_expect(n % 16 != 0, 0)) leaf(n);
  sink ^= n;
}
SEPARATE void dropped(unsigned n) { sink -= n; }
int main(void) {
  for (unsigned n = 0; n < 1e7; n++) { hidden(n); edited(n); dropped(n); }
}
"""
EDITED = SOURCE.replace("/* EDIT */", "if (sink == 77)\n sink = n / sink;\n")
LINES = ("-g", "-fdebug-info-for-profiling", "-funique-internal-linkage-names")
BLOCKS = ("-ffunction-sections", "-fbasic-block-address-map", "-mllvm", "-emit-bb-hash")
MATCHING = (
    "-mllvm",
    "-basic-block-section-match-infer",
    "-mllvm",
    "-propeller-infer-threshold=0.3",
)


def build(folder, *flags, source=SOURCE, mapped=True):
    """The program, and what clang said."""
    folder.mkdir(exist_ok=True)
    (folder / "a.c").write_text(source)
    flags += (f"-ffile-prefix-map={folder}/=",) * mapped
    said = run("clang-22", "-O2", "-fuse-ld=lld", *flags, folder / "a.c", "-o", folder / "app")
    return folder / "app", said.stderr


def check(program, **files):
    with postlink.open(program) as binary:
        result = postlink.check_profile(binary, **files)
    found = result.profile or result.layout
    return found, {readable(row.function).partition("(")[0]: row.reason for row in found.functions}


@pytest.fixture(scope="module", params=["lines", "probes", "contexts"])
def profiled(request, tmp_path_factory):
    """The flags, and a profile of a build with them."""
    flags = LINES if request.param == "lines" else PROBE_FLAGS
    program, _ = build(tmp_path_factory.mktemp("profiled"), *flags)
    recording, profile = program.with_suffix(".data"), program.with_suffix(".prof")
    stacks = ["--call-stacks"] * (request.param == "contexts")
    cli("record", "-o", recording, "--frequency", 4000, *stacks, "--", program)
    files = ["--binary", program, "--perfdata", recording, "-o", profile]
    if stacks:
        run("llvm-profgen-22", *files, "--gen-cs-nested-profile=0", "--csspgo-preinliner=0")
    else:
        cli("profgen", *files)
    assert read_sample_profile(profile).context_sensitive == bool(stacks)
    return flags, profile


def test_a_profile_fits_the_build_that_uses_it(profiled, tmp_path):
    flags, profile = profiled
    program, _ = build(tmp_path, *flags, f"-fprofile-sample-use={profile}")
    hashed = tmp_path / "hashed.prof"
    postlink.write_sample_profile(read_sample_profile(profile), hashed, hash_names=True)
    assert check(program, profile=profile)[0].match == check(program, profile=hashed)[0].match == 1


def test_applied_tells_a_build_that_was_never_given_the_profile(profiled, tmp_path):
    flags, profile = profiled
    recorded, using = "-grecord-command-line", f"-fprofile-sample-use={profile}"
    for more, reason in (
        ((recorded, using), None),
        ((recorded,), "built without it"),
        ((recorded, using, "-fno-profile-sample-use"), "built without it"),
        ((recorded, using, "-O0"), "built without it"),
        ((using,), "flags not recorded"),
    ):
        program, _ = build(tmp_path, *flags, *more)
        found, _ = check(program, profile=profile, applied=True)
        assert found.reasons == ({reason: 1} if reason else {})
    asked = ("profile", "check", program, "--profile", profile)
    assert "does not show that the compiler was given it" in cli(*asked).stdout
    assert "-grecord-command-line" in cli(*asked, "--applied", status=1).stdout


def test_applied_also_judges_what_was_inlined_everywhere(profiled, tmp_path):
    flags, profile = profiled
    inlining = SOURCE.replace("SEPARATE static void hidden", "static void hidden")
    program, _ = build(tmp_path, *flags, "-grecord-command-line", source=inlining)
    assert b"hidden" not in run("nm", program, text=False).stdout
    assert check(program, profile=profile, applied=True)[0].match == 0


def test_applied_goes_file_by_file_and_knows_gcc(tmp_path):
    (tmp_path / "a.c").write_text(
        SOURCE.replace("void leaf(unsigned n) {", "void leaf(unsigned); //")
    )
    (tmp_path / "b.c").write_text("extern unsigned sink; void leaf(unsigned n) { sink += n; }")
    run("gcc", "-O2", "-g", "a.c", "b.c", "-o", "app", cwd=tmp_path)
    program, profile = tmp_path / "app", tmp_path / "app.afdo"
    cli("record", "-o", tmp_path / "data", "--frequency", 4000, "--", program)
    cli("profgen", "--binary", program, tmp_path / "data", "--format", "gcc", "-o", profile)
    run("gcc", "-O2", "-g", "-c", f"-fauto-profile={profile}", "a.c", cwd=tmp_path)
    run("gcc", "-O2", "-g", "a.o", "b.c", "-o", "app", cwd=tmp_path)
    assert check(program, profile=profile, applied=True)[1] == {"leaf": "built without it"}
    # With LTO too, what counts is the compile.
    using = [f"-fauto-profile={profile}"]
    for compiling, linking in ((using, []), ([], using)):
        run("gcc", "-O2", "-g", "-flto", "-c", *compiling, "a.c", "b.c", cwd=tmp_path)
        run("gcc", "-O2", "-g", "-flto", *linking, "a.o", "b.o", "-o", "app", cwd=tmp_path)
        reasons = check(program, profile=profile, applied=True)[0].reasons
        assert ("built without it" in reasons) == bool(linking)


def test_static_functions_renamed_by_their_path_are_lost(profiled, tmp_path):
    flags, profile = profiled
    program, _ = build(tmp_path, *flags, mapped=False)
    result = cli("profile", "check", program, "--profile", profile, "--min-match=99", status=1)
    assert re.search(r"-ffile-prefix-map.*renamed +hidden\(", result.stdout, re.S)
    assert list(check(program, profile=profile)[1].values()) == ["renamed"]


def test_changed_functions_are_those_that_clang_reports(profiled, tmp_path):
    flags, profile = profiled
    flat = tmp_path / "flat.prof"  # clang's report passes over whole calling contexts.
    flatten = ["--sample", "--extbinary", "--convert-sample-profile-layout=flat"]
    run("llvm-profdata-22", "merge", *flatten, profile, "-o", flat)
    using = [f"-fprofile-sample-use={flat}", "-mllvm", "-report-profile-staleness"]
    program, said = build(tmp_path, *flags, *using, source=EDITED.replace("dropped", "other"))
    found, reasons = check(program, profile=profile)
    changed = "lines changed" if flags == LINES else "checksum changed"
    assert reasons == {"edited": changed, "dropped": "gone"}
    lost = sum(row.lost for row in found.functions if row.reason == changed)
    discarded = int(re.search(r"\((\d+)/\d+\) of samples are discarded", said)[1])
    # Of a line profile, clang counts only the calls.
    assert 0 < discarded <= lost if flags == LINES else discarded == lost


def test_a_build_without_the_flags_has_no_use_of_the_profile(profiled, tmp_path):
    flags, profile = profiled
    found, reasons = check(build(tmp_path)[0], profile=profile)
    assert (found.match, reasons["main"]) == (0, "no line table" if flags == LINES else "no probes")


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    """The files by their keywords, and the flags that ask for them."""
    program, _ = build(tmp_path_factory.mktemp("layout"), *LINES, *BLOCKS)
    clusters, order = program.with_suffix(".clusters"), program.with_suffix(".order")
    files = ["--clusters", clusters, "--symbol-order", order, "--hashes"]
    cli("layout", program, layout_program.record(program), *files)
    flags = (f"-fbasic-block-sections=list={clusters}", f"-Wl,--symbol-ordering-file={order}")
    return {"clusters": clusters, "symbol_order": order}, (*LINES, *BLOCKS, *flags)


def test_each_half_of_a_layout_is_missed(layout, tmp_path):
    files, flags = layout
    assert check(build(tmp_path, *flags)[0], **files)[0].match == 1
    _, reasons = check(build(tmp_path, *flags[:-2], flags[-1])[0], **files)
    assert reasons["hidden"] == reasons["edited"] == "blocks not in order"
    backward = tmp_path / "backward"
    backward.write_text("\n".join(files["symbol_order"].read_text().split()[::-1]))
    found, _ = check(build(tmp_path, *flags)[0], symbol_order=backward)
    assert found.reasons == {"function not in order": 1}


@pytest.mark.parametrize("linker", [[], ["-Wl,--lto-basic-block-address-map"]])
def test_the_forgotten_lto_flag_is_caught(layout, tmp_path, linker):
    files, flags = layout
    by_ids = tmp_path / "clusters"
    by_ids.write_text(re.sub(r"(?m)^[gh] .*\n", "", files["clusters"].read_text()))
    # So that LTO leaves the functions as they were recorded.
    flags = (*flags, "-flto=thin", "-Wl,--export-dynamic", *linker)
    asking = ["profile", "check", tmp_path / "app", "--clusters", by_ids, "--json"]
    build(tmp_path, *flags)
    found = cli_json(*asking, status=1)["layout"]
    assert "--lto-basic-block-sections" in found["reasons"][0]["cure"]
    build(tmp_path, *flags, f"-Wl,--lto-basic-block-sections={by_ids}")
    assert cli_json(*asking)["layout"]["match"] == 1


def test_changed_code_keeps_its_layout_only_by_hashes(layout, tmp_path):
    files, flags = layout
    by_ids, reasons = check(build(tmp_path, *flags, source=EDITED)[0], **files)
    by_hashes, _ = check(build(tmp_path, *flags, *MATCHING, source=EDITED)[0], **files)
    assert reasons == {"edited": "blocks changed"}
    assert by_ids.match < by_hashes.match


def test_nothing_to_check_is_an_error(layout, tmp_path):
    program, empty = layout[0]["clusters"].with_suffix(""), tmp_path / "empty"
    empty.write_text("v1\n")
    assert "nothing to check" in cli_error("profile", "check", program)
    assert "lists no function" in cli_error("profile", "check", program, "--clusters", empty)
    empty.write_text("main.cold\n")
    assert "no whole function" in cli_error("profile", "check", program, "--symbol-order", empty)
