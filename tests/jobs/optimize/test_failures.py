"""What goes wrong is said, and leaves the plain build."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import POSTLINK
from kit.tools import EVEN_RACE, NEEDS_RECORDER, cli, cli_error, run
from postlink.jobs.optimize import recipes, wrapper
from postlink.jobs.optimize.settings import read_options
from postlink.jobs.optimize.timing import compare
from postlink.jobs.optimize.toolchain import Toolchain

MAKE = "make -B CC=clang-22"
QUICK = ("optimize", "--train", "./words 60000", "--rounds", "6")
IS_PLAIN = "! grep -q pseudo_probe words"


def assert_is_plain():
    assert not any(b"pseudo_probe" in Path(name).read_bytes() for name in ("words", "scan.o"))
    assert not Path("postlink-out/flags.mk").exists()


@NEEDS_RECORDER
def test_failing_tests_and_then_a_slower_program(project):
    failed = cli(*QUICK, "--build", MAKE, "--test", f"echo wrong answer; {IS_PLAIN}", status=1)
    assert "  | wrong answer\n" in failed.stderr
    assert "the plain build is in place" in failed.stdout
    assert_is_plain()

    slower = cli(*QUICK, "--build", MAKE, f"--measure={IS_PLAIN} || sleep 0.2", "--json", status=1)
    assert "probes laid-out build: done earlier" in slower.stderr
    assert json.loads(slower.stdout)["timing"]["verdict"] == "slower"
    assert_is_plain()


@NEEDS_RECORDER
def test_a_profile_that_is_not_applied(project):
    """Each build renames the hot functions."""
    build = 'make -B CC="clang-22 -Dkind_of=k$$ -Dnext_character=n$$"'
    assert "of the profile was applied (gone" in cli(*QUICK, "--build", build, status=1).stdout
    assert_is_plain()


@NEEDS_RECORDER
def test_an_interrupt_ends_the_children_and_the_next_run_goes_on(project):
    hang = "test -e pid || { sleep 600 & echo $! > new; mv new pid; wait; }; ./words 5000"
    words = ["optimize", "--build", MAKE, "--train", hang, "--measure", "true"]
    command = ["env", "--default-signal=INT", *POSTLINK, *words]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as running:
        while not Path("pid").exists() and running.poll() is None:
            time.sleep(0.05)
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130
    status = Path(f"/proc/{int(Path('pid').read_text())}/status")
    assert not status.exists() or "zombie" in status.read_text()

    steps = cli(*words).stderr
    assert "probes first build: done earlier" in steps
    assert "too few samples, so 1 more of each run" in steps


@NEEDS_RECORDER
def test_training_that_runs_another_copy(project, tmp_path):
    run("make", "-C", shutil.copytree(project, tmp_path / "installed"), "CFLAGS=-O1 -fPIC")
    train = ("--train", f"{tmp_path}/installed/words 60000")
    error = cli("optimize", "--build", MAKE, *train, status=2).stderr
    assert f"the training runs {tmp_path}/installed/" in error and "LD_LIBRARY_PATH" in error
    assert_is_plain()


@NEEDS_RECORDER
def test_work_in_a_library_that_the_build_does_not_link(project):
    source = "unsigned f(unsigned n) { for (volatile int i = 0; i < 9; i++) n *= 3; return n; }"
    Path("other.c").write_text(source)
    Path("app.c").write_text("int f(); int main() { for (int i = 0; i < 3e7; i++) f(i); }")
    run("clang-22", "-O2", "-shared", "other.c", "-o", "libother.so")
    build = "clang-22 -O2 -w app.c -L. -lother -Wl,-rpath,'$ORIGIN' -o app"
    said = cli("optimize", "--build", build, "--train", "./app", "--measure", EVEN_RACE).stderr
    assert f"more of its work in {project}/libother.so" in said


def test_an_edit_makes_the_next_run_start_afresh(project):
    words = ("optimize", "--build", MAKE, "--train", "exit 3", "--recipe", "instrumented")
    assert "`exit 3` failed with exit status 3" in cli(*words, status=2).stderr
    assert "plain build: done earlier" in cli(*words, status=2).stderr
    Path("scan.h").write_text(Path("scan.h").read_text() + "#error edited\n")
    error = cli(*words, status=2).stderr
    assert "error: edited" in error and "logs/plain-build.log" in error


def test_a_build_that_compiles_nothing_or_too_little(project):
    error = cli(*QUICK, "--build", "touch scan.c; make CC=clang-22", status=2).stderr
    assert "compiled 2 files at first, and now only 1; give --clean" in error
    error = cli(*QUICK, "--build", "make", status=2).stderr
    assert "compiled nothing" in error and "--clean" in error


def test_training_that_misses_the_program(project):
    with pytest.raises(postlink.AbsentError, match="next to no time in what the build links"):
        postlink.optimize(MAKE, "true", recipe="instrumented")


@NEEDS_RECORDER
def test_a_program_too_brief_to_sample_is_instrumented(project):
    Path("brief.c").write_text("int main(void) { return 0; }")
    result = postlink.optimize("clang-22 -O2 brief.c -o brief", "./brief", measure=EVEN_RACE)
    assert (result.passed, result.description) == (True, "instrumented PGO, then no layout")
    assert "probes needs more samples than the training gives" in result.reason


def test_what_the_toolchain_lacks_is_named(project, tmp_path):
    tools = Toolchain("/usr/bin/clang-22", tmp_path)
    tools.why_no_recording = "no ptrace"
    (recipe,), why = recipes.choose(tools, None, recipes.Situation(False, False, True))
    assert (recipe.profile, recipe.layout) == ("instrumented", recipes.LayoutMethod.NONE)
    assert "probes needs `postlink record` (no ptrace)" in why
    error = cli(*QUICK, "--build", "make -B CC=gcc", "--recipe", "probes", status=2).stderr
    assert "probes needs clang" in error


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[optimize]\nbiuld = 'make'", "optimize.biuld: unknown key; did you mean build?"),
        ("[optimize]\ntrain = [1]", "optimize.train: must be a list of strings"),
        ("[optimize]\nmin-match = '90%'", "optimize.min_match: must be a number"),
        ("[optimize]\nrounds = 6.5", "optimize.rounds: must be a whole number"),
        ("build = 'make'", "no table [optimize]"),
        ("[optimize", "not valid TOML"),
        ("[optimize]\nbuild = 'make'", "give --train"),
        ("[optimize]\nbuild = 'make'\ntrain = 'x'\nrounds = 2", "6 rounds or more"),
        ("[optimize]\nbuild = 'make'\ngoal = 'sise'", "must be one of speed, size"),
    ],
)
def test_bad_settings(tmp_path, text, complaint):
    (tmp_path / "postlink.toml").write_text(text)
    assert complaint in cli_error("optimize", cwd=tmp_path)
    assert not (tmp_path / "postlink-out").exists()


@given(train=st.lists(st.text(st.characters(codec="ascii", exclude_characters="\x7f"))))
def test_commands_in_the_settings_are_kept_as_typed(tmp_path_factory, train):
    path = tmp_path_factory.getbasetemp() / "typed.toml"
    path.write_text(f"\ufeff[optimize]\r\ntrain = {json.dumps(train)}\r\nmin-match = 9.5")
    assert read_options(path) == {"train": train, "min_match": 9.5}


@pytest.mark.parametrize(
    ("line", "made"),
    [
        ("-c a.c -MT x.o -MF x.d", ("a.o", False)),
        ("a.o b.a -shared -olib.so", ("lib.so", True)),
        ("-O2 a.cc", ("a.out", True)),
        ("-E a.c", None),
        ("-c start.S", None),
        ("-xc - -o probe", None),
        ("a.c -o /dev/null", None),
        ("conftest.c -o conftest", None),
        ("-print-file-name=libc.a", None),
        ("-shared a.sho -o lib.so", ("lib.so", True)),
        ("-shared -Wl,--whole-archive,b.a -o lib.so", ("lib.so", True)),
        ("-x c -c table.in -o table.o", ("table.o", False)),
        ("table.in -o table.h.gch", None),
        ("-Wl,--version", None),
    ],
)
def test_what_a_command_line_makes(line, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.in").write_text("int table[4];")
    Path("b.a").write_text("!<arch>\n")
    for name in ("a.o", "a.sho"):
        Path(name).write_bytes(b"\x7fELF".ljust(16, b"\0") + b"\1\0")
    job = wrapper.job_of(line.split(), "gcc")
    assert (job and (job.output, job.links)) == made


def test_the_interval_is_the_sign_tests():
    ratios = [0.1, *[0.8, 0.9] * 4, 5]
    found = compare([1] * 10, ratios)  # One round in ten may be off, on each side.
    assert (found.low, found.high, found.verdict) == (0.8, 0.9, "faster")
    assert compare([1] * 10, [*ratios[1:], 5]).verdict == "indistinguishable"
    assert compare([1] * 6, [0.9] * 5 + [1.1]).verdict == "indistinguishable"
