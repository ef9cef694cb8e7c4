"""llvm-profgen and clang judge profiles by pseudo probes."""

import re

import pytest

import postlink
from kit.probes import CLANG_WITH_PROBES, compiled_with, walks_with_stacks
from kit.profiles import (
    CLANG,
    add_walks,
    build,
    llvm_profile,
    our_profile,
    recorded,
)
from kit.tools import cli, cli_error, run

LIBRARY_BASE = 0x7E0000000000


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    program = build(tmp_path_factory.mktemp("probed"), *CLANG_WITH_PROBES)
    return program, recorded(program).write_text(program.with_name("script"))


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("-O0",),
        ("-gline-tables-only",),
        ("-flto=thin", "-ffunction-sections"),
        ("-mllvm", "-enable-fs-discriminator"),
        ("--target=aarch64-linux-gnu",),
    ],
)
def test_the_text_is_llvms(tmp_path, flags):
    program = build(tmp_path, *CLANG_WITH_PROBES, *flags)
    inputs = ("--perfscript", recorded(program).write_text(tmp_path / "script"))
    expected = llvm_profile(program, *inputs)
    assert "!CFGChecksum" in expected
    assert our_profile(program, *inputs) == expected


@pytest.mark.parametrize(
    "flag", ["--trim-cold-profile", "--update-total-samples", "--fill-zero-for-all-funcs"]
)
def test_flags(probed, tmp_path, flag):
    program, _ = probed
    script = recorded(program, among={"_Z5otherPii"}).write_text(tmp_path / "script")
    inputs = ("--perfscript", script, flag)
    assert our_profile(program, *inputs) == llvm_profile(program, *inputs)


def test_clang_makes_the_same_objects(probed, tmp_path):
    program, script = probed
    inputs = ("--binary", program, "--perfscript", script)
    cli("profgen", *inputs, "-o", tmp_path / "ours")
    run("llvm-profgen-22", *inputs, "-o", tmp_path / "llvm")
    ours, llvms = (compiled_with(program, tmp_path / name) for name in ("ours", "llvm"))
    assert ours == llvms != compiled_with(program)


def test_no_debug_information_is_needed(probed, tmp_path):
    program, script = probed
    run("llvm-objcopy-22", "--strip-debug", program, tmp_path / program.name)
    assert our_profile(tmp_path / program.name, script) == our_profile(program, script)
    run("llvm-objcopy-22", "--strip-all-gnu", program, tmp_path / program.name)
    result = cli("profgen", "--binary", tmp_path / program.name, script, "-o", "-", status=None)
    assert result.returncode and "need its symbols" in result.stderr


def library_in(folder, *command):
    (folder / "library.cc").write_text("int in_library(int n) { return n > 3 ? n / 7 : 2; }")
    run(*command, "-O0", "-shared", "-nostdlib", "library.cc", "-o", "libl.so", cwd=folder)
    return folder / "libl.so"


@pytest.mark.parametrize("command", [CLANG, CLANG_WITH_PROBES])
def test_a_program_and_its_library_share_a_profile(tmp_path, command):
    program, library = build(tmp_path, *command), library_in(tmp_path, *command)
    both = add_walks(recorded(program).load(library, LIBRARY_BASE), library, base=LIBRARY_BASE)
    script = both.write_text(tmp_path / "script")

    def functions(text):
        return sorted(re.split(r"^(?=\S)", text, flags=re.MULTILINE)[1:])

    apart = our_profile(program, script) + our_profile(library, script)
    assert "\n_Z10in_libraryi:" in apart
    # A pipe can be read only once.
    arguments = ("--binary", program, "--binary", library, "/dev/stdin", "--format=text", "-o", "-")
    together = cli("profgen", *arguments, input=script.read_text()).stdout
    assert functions(together) == functions(apart)


def test_they_share_a_context_profile_too(probed, tmp_path):
    program, library = probed[0], library_in(tmp_path, *CLANG_WITH_PROBES)
    scripts = [
        walks_with_stacks(each, tmp_path / f"{each.name}.txt") for each in (program, library)
    ]
    raw = ("--csspgo-preinliner=0", "--gen-cs-nested-profile=0", "--csprof-merge-cold-context=0")
    apart = our_profile(program, scripts[0], *raw) + our_profile(library, scripts[1], *raw)
    together = our_profile(program, "--binary", library, *scripts, *raw)
    assert "[_Z10in_libraryi]" in together
    assert sorted(together.splitlines()) == sorted(apart.splitlines())


def test_a_library_that_did_not_run_gets_a_warning(probed, tmp_path):
    program, script = probed
    library = library_in(tmp_path, *CLANG_WITH_PROBES)
    binaries = [postlink.open(library), postlink.open(program)]
    with pytest.warns(postlink.PostlinkWarning) as told:
        assert "main" in postlink.sample_profile(binaries, script).functions
    assert any("the profile is of the other binaries" in str(each.message) for each in told)


def test_probes_and_lines_do_not_mix(probed, tmp_path):
    program, script = probed
    binaries = ("--binary", program, "--binary", library_in(tmp_path, *CLANG))
    told = cli_error("profgen", *binaries, script, "-o", "-", status=1)
    assert "libl.so has none, so they cannot share a profile" in told
