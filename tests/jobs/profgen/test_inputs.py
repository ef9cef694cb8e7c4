"""Many inputs, and the inputs that cannot give a profile."""

import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit.mutation import damaged
from kit.perf import Recording
from kit.profiles import BASE, CLANG, add_walks, build, llvm_profile, our_profile, recorded
from kit.tools import cli, cli_error, run


def refusal(program, *flags):
    return cli_error("profgen", "--binary", program, "-o", "-", *flags, status=1)


def test_recordings_are_summed_however_they_are_given(app, tmp_path):
    whole, folder = Recording().load(app, BASE), tmp_path / "recordings"
    folder.mkdir()
    for seed in range(4):
        add_walks(whole, app, 20, seed=seed)
        part = recorded(app, 20, seed=seed)
        (part.write if seed % 2 else part.write_text)(folder / f"part {seed}")
    expected = llvm_profile(app, "--perfscript", whole.write_text(tmp_path / "whole"))
    a, b, c, d = parts = sorted(folder.iterdir())
    (tmp_path / "list").write_text("".join(f"{part}\n" for part in parts))
    assert our_profile(app, "--perfscript", a, "--perfdata", b, c, d) == expected
    assert our_profile(app, "--perfdata", folder, "--jobs=2") == expected
    assert our_profile(app, "--perfdata", f"@{tmp_path / 'list'}") == expected
    assert our_profile(app, f"@{tmp_path / 'list'}") == expected

    (folder / "broken").write_bytes(b"PERFILE2 and no more")
    assert "broken" in refusal(app, folder)
    assert our_profile(app, folder, "--keep-going") == expected


def test_concurrent_processes_all_count_unless_one_is_chosen(app, tmp_path):
    other = BASE + 0x7000000
    both = Recording().load(app, BASE, pid=1).load(app, other, pid=2)
    add_walks(add_walks(both, app, 30, pid=1), app, 30, base=other, pid=2, seed=2)
    both.write(tmp_path / "both")
    second = recorded(app, 30, seed=2).write_text(tmp_path / "second")
    in_turn = add_walks(recorded(app, 30), app, 30, seed=2).write_text(tmp_path / "in turn")
    assert our_profile(app, tmp_path / "both") == llvm_profile(app, "--ps", in_turn)
    assert our_profile(app, tmp_path / "both", "--pid=2") == llvm_profile(app, "--ps", second)


def test_kernel_that_was_moved_at_boot(tmp_path):
    start, slide = 0xFFFFFFFF81000000, 0x1200000
    flags = ("-static", "-fno-pic", "-mcmodel=kernel", f"-Wl,-Ttext={start:#x}")
    kernel = build(tmp_path, *CLANG, *flags, "-Wl,--defsym=_text=ADDR(.text)", name="vmlinux")
    recording = Recording()
    recording.mmap("[kernel.kallsyms]_text", start + slide, 0x1000, start + slide, pid=-1)
    data = add_walks(recording, kernel, base=slide, from_libc=False).write(tmp_path / "data")
    in_place = recorded(kernel, from_libc=False).write_text(tmp_path / "script")
    assert our_profile(kernel, "--kernel", data) == llvm_profile(kernel, "--ps", in_place)


def test_renamed_binary_is_found_by_its_build_id(app, script, tmp_path):
    renamed = tmp_path / "renamed"
    renamed.write_bytes(app.read_bytes())
    assert our_profile(renamed, recorded(app).write(tmp_path / "data")) == our_profile(app, script)
    assert "no file of that name" in refusal(renamed, script)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            ["-g0"],
            "no debug information; compile with -gline-tables-only -fdebug-info-for-profiling",
        ),
        (["-fno-debug-info-for-profiling"], "its functions have no declared line; compile with"),
        (["-s"], "it is stripped; use the unstripped file"),
        (["-g", "-gsplit-dwarf"], "main.dwo and 1 more is missing or stale; restore it"),
    ],
)
def test_binary_that_cannot_give_a_profile(tmp_path, flags, cause):
    twin = build(tmp_path, *CLANG, *(flag for flag in flags if flag != "-s"))
    script = recorded(twin).write_text(tmp_path / "script")
    program = build(tmp_path, *CLANG, *flags)
    for split in tmp_path.glob("*.dwo"):
        split.unlink()
    output = tmp_path / "profile"
    assert cause in cli_error("profgen", "--binary", program, script, "-o", output, status=1)
    assert not output.exists()


def test_another_build_is_noticed_with_or_without_a_build_id(tmp_path):
    recording = recorded(build(tmp_path))
    program = build(tmp_path, *CLANG, "-O1", "-falign-functions=64")
    assert "another build" in refusal(program, recording.write(tmp_path / "data"))
    assert "give the very binary" in refusal(program, recording.write_text(tmp_path / "script"))


def test_code_without_debug_information_is_reported(tmp_path):
    build(tmp_path)
    run(*CLANG[::2], "-g0", "-O2", "-c", "other.cc", cwd=tmp_path)
    run(*CLANG, "-O2", "main.cc", "other.o", "-o", "app", cwd=tmp_path)
    program = tmp_path / "app"
    script = recorded(program, among={"main", "_Z5otherPii"}).write_text(tmp_path / "script")
    result = cli("profgen", "--binary", program, script, "-o", tmp_path / "profile")
    assert re.search(
        r"\d+% of the code that ran cannot be profiled: it has no debug", result.stderr
    )
    script = recorded(program, among={"_Z5otherPii"}).write_text(tmp_path / "script")
    assert "none of the code that ran can be profiled: it has no debug" in refusal(program, script)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give either recordings"),
        (["x", "--csprof-max-cold-context-depth=0"], "cold_depth must be at least 1"),
        (["--show-pseudo-probe"], "--show-pseudo-probe"),
        (["--show-disassembly-only"], "--show-disassembly-only"),
        (["--format=binary"], "binary"),
        (["x", "--skip-symbolization", "--vtables"], "cannot hold vtable counts"),
    ],
)
def test_what_is_lacking_is_refused_by_name(app, flags, cause):
    assert cause in refusal(app, *flags)


def test_call_stacks_can_be_ignored(app, script, tmp_path):
    mapping, *samples = script.read_text().splitlines()
    stacks = (
        f"\t{ip}\n\t{ip}\n {branches}\n" for ip, branches in (s.split(None, 1) for s in samples)
    )
    hybrid = tmp_path / "hybrid"
    hybrid.write_text(f"{mapping}\n\n" + "\n".join(stacks))
    told = cli("profgen", "--binary", app, hybrid, "--skip-symbolization", "-o", "-").stderr
    assert "the samples have call stacks, which are ignored" in told
    assert our_profile(app, hybrid, "--ignore-stack-samples") == our_profile(app, script)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        ("0\n0\n", "no sample fell on its code"),
        ("2\n10-20:1\n0\n", "line 3: expected ADDRESS-ADDRESS:COUNT, not '0'"),
        ("0\n0\n1\n", "line 3: more lines"),
        ("[main]\n 0\n 0\n", "context-sensitive"),
        (f"1\n0-fff:{2**64}\n0\n", "too large"),
    ],
)
def test_bad_unsymbolized_profile(app, tmp_path, text, cause):
    (tmp_path / "raw").write_text(text)
    assert cause in refusal(app, "--unsymbolized-profile", tmp_path / "raw")


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
def test_damaged_unsymbolized_profile_gives_a_profile_or_an_error(app, script, tmp_path):
    original = our_profile(app, script, "--skip-symbolization", "--no-use-offset").encode()
    binary, path = postlink.open(app), tmp_path / "raw"
    digits = st.tuples(st.integers(0, len(original) - 1), st.sampled_from([b"0", b"9", b"f" * 12]))

    @given(damaged(original) | digits.map(lambda d: original[: d[0]] + d[1] + original[d[0] :]))
    def attempt(data):
        path.write_bytes(data)
        with contextlib.suppress(postlink.PostlinkError):
            postlink.sample_profile(binary, (), unsymbolized=path, offsets_from=None)

    attempt()


@pytest.mark.parametrize("flag", ["-debug-binary", "--debug-binary", "--dwp", "--pid"])
def test_an_input_that_takes_one_value_cannot_be_repeated(app, script, flag):
    message = refusal(app, script, flag, "1", f"{flag}=2")
    assert re.search(rf"--{flag.lstrip('-')} is given \d times, but takes one value", message)


@pytest.mark.parametrize("command", [["hot"], ["layout"], ["vtables"], ["sql", "SELECT 1"]])
def test_nor_can_it_in_other_commands(app, script, command):
    inputs = [app] if command[0] == "sql" else [app, script]
    assert "--pid is given 2 times" in cli_error(*command, *inputs, "--pid=1", "--pid=2")


def test_too_few_samples_get_a_warning(app, tmp_path):
    # A walk that ends in the C library is a sample of that.
    few, enough = (recorded(app, count).write(tmp_path / str(count)) for count in (3, 3000))
    command = ["profgen", "--binary", app, "-o", tmp_path / "profile"]
    assert re.search(r"it has 2 samples, and needs at least 298 more", cli(*command, few).stderr)
    assert "too few" not in cli(*command, enough).stderr
    with postlink.open(app) as binary, pytest.warns(match="too few samples"):
        postlink.sample_profile(binary, few)
