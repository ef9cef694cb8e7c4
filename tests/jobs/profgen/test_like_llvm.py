"""Where llvm-profgen is right, our profile is the same."""

import re

import pytest

import postlink
from kit.profiles import CLANG, build, llvm_profile, normal_form, our_profile, recorded
from kit.tools import cli, run
from postlink.objfile.debug_files import open_elf


def check(program, *flags):
    expected = llvm_profile(program, *flags)
    assert expected.count("\n") > 10
    assert our_profile(program, *flags) == expected
    return expected


@pytest.mark.parametrize(
    "command",
    [
        CLANG,
        (*CLANG, "-no-pie", "-funique-internal-linkage-names"),
        (*CLANG, "-fuse-ld=bfd", "-gdwarf-4", "-g"),
        (*CLANG, "--target=aarch64-linux-gnu", "-Wl,-z,max-page-size=4096"),
        (*CLANG, "-mllvm", "-enable-fs-discriminator"),
        (*CLANG, "-fbasic-block-sections=all"),
        (*CLANG, "-flto=thin"),
        (*CLANG, "-g", "-gsplit-dwarf"),
        ("g++", "-g"),
    ],
    ids=" ".join,
)
def test_text(tmp_path, command):
    program = build(tmp_path, *command)
    check(program, "--perfscript", recorded(program).write_text(tmp_path / "script"))


def test_real_program(gtest, tmp_path):
    script = recorded(gtest, 3000, from_libc=False).write_text(tmp_path / "script")
    assert check(gtest, "--perfscript", script).count("\n") > 20_000


def test_calls_from_outside_are_not_put_in_a_function_that_the_linker_discarded(tmp_path):
    """llvm-profgen gives such calls the address 1, and discarded code is described as at 0."""
    program = build(tmp_path, *CLANG, "-ffunction-sections", "-Wl,--gc-sections")
    script = recorded(program).write_text(tmp_path / "script")
    assert open_elf(program).symbols.defined("_Z5neveri") is None
    assert "_Z5neveri" in llvm_profile(program, "--perfscript", script)
    assert "_Z5neveri" not in our_profile(program, script)


def test_function_of_the_same_name_in_a_unit_without_samples_is_filled_with_zeros(app, tmp_path):
    symbols = open_elf(app).symbols
    first, second = sorted(symbols.address[symbols.rows_named("_ZL6helperi")].tolist())
    (tmp_path / "raw").write_text(f"1\n{first:x}-{first:x}:5\n0\n")
    flags = ("--unsymbolized-profile", tmp_path / "raw", "--use-offset=0")
    assert first != second
    assert our_profile(app, *flags) == llvm_profile(app, *flags)


@pytest.mark.parametrize(
    "flags",
    [
        ["--update-total-samples"],
        ["--skip-symbolization"],
        ["-skip-symbolization=true", "--use-offset=0"],
        ["--skip-symbolization", "--use-first-loadable-segment-as-base"],
    ],
    ids=" ".join,
)
def test_flags(app, script, flags):
    check(app, f"-ps={script}", *flags)


def test_functions_without_samples_are_added_and_trimmed(app, tmp_path):
    script = recorded(app, among={"_Z5otherPii"}).write_text(tmp_path / "script")
    flags = ("--perfscript", script, "--fill-zero-for-all-funcs")
    assert "_Z5neveri:0:0" in check(app, *flags)
    assert "_Z5neveri" not in check(app, *flags, "--trim-cold-profile")


def test_unsymbolized_profile_as_input(app, script, tmp_path):
    raw = tmp_path / "raw"
    raw.write_text(llvm_profile(app, "--perfscript", script, "--skip-symbolization"))
    expected = check(app, "--unsymbolized-profile", raw)
    raw.write_bytes(b"\xef\xbb\xbf" + raw.read_bytes().replace(b"\n", b"\r\n"))
    assert our_profile(app, "--unsymbolized-profile", raw) == expected


def test_every_form_of_discriminator(tmp_path):
    values = [*range(300), 2050, 4095, 0x12345, 0x1003002F, 0x40055E7, 0x0FFFFFFF, 0xFFFFFFFF]
    lines = (f'asm(".loc 0 {9 + n} 0 discriminator {v}\\nnop");\n' for n, v in enumerate(values))
    (tmp_path / "a.c").write_text(f"int main() {{\n{''.join(lines)}}}\n")
    run("clang-22", "-g", "a.c", "-o", "app", cwd=tmp_path)
    start = open_elf(tmp_path / "app").symbols.address_of("main")
    (tmp_path / "raw").write_text(f"1\n{start:x}-{start + len(values):x}:3\n0\n")
    check(tmp_path / "app", "--unsymbolized-profile", tmp_path / "raw", "--use-offset=0")


@pytest.mark.parametrize(
    ("build_flags", "flags"),
    [
        ([], []),
        ([], ["--use-md5"]),
        (["-funique-internal-linkage-names", "-mllvm", "-enable-fs-discriminator"], []),
    ],
)
def test_extbinary(tmp_path, build_flags, flags):
    program = build(tmp_path, *CLANG, *build_flags)
    script = recorded(program).write_text(tmp_path / "script")
    arguments = ("--binary", program, "--perfscript", script, *flags, "-o")
    cli("profgen", *arguments, tmp_path / "ours")
    run("llvm-profgen-22", *arguments, tmp_path / "theirs")

    def described(name):
        def show(*options):
            return run("llvm-profdata-22", "show", "--sample", *options, tmp_path / name).stdout

        sections = [line.split()[::8] for line in show("--show-sec-info-only").splitlines()]
        one_function = show("--function=main") if not flags else ""
        return normal_form(tmp_path / name), show("--detailed-summary"), sections, one_function

    assert described("ours") == described("theirs")


@pytest.mark.parametrize("version", [14, 22])
@pytest.mark.parametrize("form", ["extbinary", "text"])
def test_clang_takes_what_the_library_writes(app, script, tmp_path, version, form):
    with postlink.open(app) as binary:
        profile = postlink.sample_profile(binary, script)
    postlink.write_sample_profile(profile, tmp_path / "profile", format=form)
    flags = (*CLANG[2:], "-O2", "-Werror", f"-fprofile-sample-use={tmp_path / 'profile'}")
    code = run(f"clang++-{version}", *flags, "-S", "-emit-llvm", "-o-", app.with_name("main.cc"))
    assert re.search(r'"function_entry_count", i64 [1-9]\d', code.stdout)
    assert "branch_weights" in code.stdout


def test_separate_debug_information(tmp_path):
    program = build(tmp_path, *CLANG, "-g", "-gsplit-dwarf")
    script = recorded(program).write_text(tmp_path / "script")
    expected = check(program, "--perfscript", script)
    run("llvm-dwp-22", "-e", "app", "-o", "package", cwd=tmp_path)
    run("llvm-objcopy-22", "--only-keep-debug", "app", "debug", cwd=tmp_path)
    run("llvm-strip-22", program)  # llvm-profgen would need the symbols.
    for split in tmp_path.glob("*.dwo"):
        split.unlink()
    flags = ("--debug-binary", tmp_path / "debug", "--dwp", tmp_path / "package")
    assert our_profile(program, "--perfscript", script, *flags) == expected


def test_pseudo_probes_can_be_ignored(tmp_path):
    program = build(tmp_path, *CLANG, "-fpseudo-probe-for-profiling")
    flags = ("--perfscript", recorded(program).write_text(tmp_path / "script"))
    check(program, *flags, "--use-dwarf-correlation")
