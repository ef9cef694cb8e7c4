"""Profiles from plain timer samples."""

import random
from itertools import pairwise

import numpy as np
import pytest

import postlink
from kit import perf
from kit.profiles import BASE, CLANG, build, instructions_of, normal_form, walks
from kit.tools import cli, cli_error, run

VISIT = "_Z5visitRK5Shapei"


def executed(program, function):
    """The instructions, in order, of many whole runs of a function that calls nothing."""
    address = instructions_of(program).address
    trace = []
    for stack in walks(program, 3000, among={function}):
        if stack[0][1] is None:  # It returned.
            for (end, _), (_, start) in pairwise(stack):
                trace += address[(address >= start) & (address <= end)].tolist()
    return trace


def timer_recording(program, ips, path):
    recording = perf.Recording(perf.IP | perf.TID | perf.TIME).load(program, BASE)
    for ip, count in zip(*np.unique(ips, return_counts=True), strict=True):
        recording.sample(BASE + int(ip), times=int(count))
    return recording.write(path)


def inferred(program, recording):
    with postlink.open(program) as binary, pytest.warns(match="inferred from plain samples"):
        profile = postlink.sample_profile(binary, recording)
    assert profile.inferred
    return profile


BRANCHY = """
volatile int a, b;
int main() {
  if (a) { b = b * 3 + a; b = b * 5 + a; b = b * 7 + a; b = b * 9 + a; b = b * 11 + a; }
  else
    a = 1;
  while (b)
    b = b - 1;
  return 0;
}
"""
THEN, ELSE, RETURN = (1, 1), (3, 0), (6, 0)


@pytest.fixture(scope="module", params=[["-fbasic-block-address-map"], []], ids=["map", "no map"])
def branchy(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("branchy")
    (folder / "a.cc").write_text(BRANCHY)
    run(*CLANG, *request.param, "-O0", "a.cc", "-o", "app", cwd=folder)
    return folder / "app"


def test_counts_follow_how_often_lines_ran_and_not_how_long_they_took(branchy, tmp_path):
    trace = executed(branchy, "main")
    ranges = "".join(f"{address:x}-{address:x}:1\n" for address in trace)
    (tmp_path / "truth").write_text(f"{len(trace)}\n{ranges}0\n")
    flags = ("--up", tmp_path / "truth", "--use-offset=0", "--format=text", "-o", "-")
    lines = run("llvm-profgen-22", "--binary", branchy, *flags).stdout.splitlines()[1:]
    truth = {line.split(":")[0].strip(): int(line.split(":")[1]) for line in lines}

    ips = random.Random(1).sample(trace, 5000)
    estimate = inferred(branchy, timer_recording(branchy, ips, tmp_path / "data")).functions["main"]
    ours = {f"{o}.{d}".removesuffix(".0"): count for (o, d), count in estimate.lines.items()}
    assert len(truth) > 5
    shares = {place: count / ours["6"] for place, count in ours.items()}
    assert shares == pytest.approx({p: c / truth["6"] for p, c in truth.items()}, rel=0.15)
    assert estimate.head == pytest.approx(ours["6"], rel=0.15)


def test_a_block_that_must_have_run_is_not_cold_for_want_of_a_sample(branchy, tmp_path):
    ips = executed(branchy, "main")
    with postlink.open(branchy) as binary:
        places = binary.lookup(ips)
    in_then_branch = (places["line"] == 4) & (places["discriminator"] == 2)
    recording = timer_recording(branchy, np.array(ips)[in_then_branch][:500], tmp_path / "data")
    lines = inferred(branchy, recording).functions["main"].lines
    assert lines[RETURN] > lines[THEN] / 4
    assert lines[ELSE] < lines[THEN] / 100


def test_direct_calls_get_targets_and_the_file_is_marked(tmp_path):
    program = build(tmp_path)
    data = timer_recording(program, instructions_of(program).address, tmp_path / "data")
    assert any(VISIT in calls for calls in inferred(program, data).functions["main"].calls.values())
    text, extbinary = tmp_path / "text", tmp_path / "extbinary"
    for output in (text, extbinary):
        cli("profgen", "--binary", program, data, "--format", output.name, "-o", output)
    assert text.read_text().startswith("# Inferred from timer samples")
    assert normal_form(text) == normal_form(extbinary)
    sections = run("llvm-profdata-22", "show", "--sample", "--show-sec-info-only", extbinary)
    assert "{partial}" in sections.stdout


def test_samples_of_another_build_are_noticed(app, tmp_path):
    data = timer_recording(app, instructions_of(app).address + 1, tmp_path / "data")
    error = cli_error("profgen", "--binary", app, data, "-o", "-", status=1)
    assert "in the middle of an instruction; give the very binary" in error
