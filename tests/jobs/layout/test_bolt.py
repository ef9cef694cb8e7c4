"""BOLT judges the profile."""

import re
import warnings
from collections import Counter

import pytest

import postlink
from kit import layout_program
from kit.perf import Recording
from kit.tools import cli, cli_error, run
from postlink.profiles.formats.fdata import read_fdata
from postlink.program.binary import image_of
from postlink.recordings.counts import OUTSIDE
from postlink.recordings.reading import read_counts

OPTIMIZE = ["-reorder-blocks=ext-tsp", "-reorder-functions=cdsort", "-split-functions"]


def edges_seen_by_bolt(program, profile, folder):
    """Each function's edges and their counts, once BOLT has attached the profile."""
    shown = ["-print-cfg", "-o", folder / "unused", "-lite=0"]
    text = run("llvm-bolt-22", program, f"-data={profile}", *shown).stdout
    edges = Counter()
    for part in text.split('Binary Function "')[1:]:
        function, block = part[: part.index('"')], None
        for line in part.splitlines():
            block = match[1] if (match := re.match(r"(\.L\w+) \(", line)) else block
            for successor, count in re.findall(r"(\.L\w+) \(mispreds: \d+, count: (\d+)", line):
                edges[
                    function, re.sub(r"\d+$", "", block), re.sub(r"\d+$", "", successor), int(count)
                ] += 1
    return +Counter({key: n for key, n in edges.items() if key[3]})


def write_traces(program, recording, path):
    """The recording in the form that perf2bolt reads with --pa."""
    with postlink.open(program) as binary:
        traces = read_counts(image_of(binary).file, recording).traces
    rows = zip(*(column.tolist() for column in traces), strict=True)
    path.write_text(
        "".join(
            f"T {' '.join('X:0' if a == OUTSIDE else f'{a:x}' for a in branch)} {end:x} {count}\n"
            for *branch, end, count in rows
        )
    )
    return path


def test_bolt_finds_the_same_counts_as_in_its_own_conversion(recorded, tmp_path):
    program, recording = recorded
    ours, theirs = tmp_path / "ours.fdata", tmp_path / "theirs.fdata"
    assert cli("layout", program, recording, "--bolt", ours).stderr == ""
    traces = write_traces(program, recording, tmp_path / "traces")
    run("perf2bolt-22", program, "--pa", "-p", traces, "-o", theirs)
    edges = edges_seen_by_bolt(program, ours, tmp_path)
    assert edges == edges_seen_by_bolt(program, theirs, tmp_path)
    assert len({function for function, *_ in edges if function.startswith("helper/")}) == 2


def test_bolt_rewrites_the_program_and_its_map_is_then_refused(recorded, tmp_path):
    program, recording = recorded
    profile, bolted = tmp_path / "app.fdata", tmp_path / "app"
    cli("layout", program, recording, "--bolt", profile)
    result = run("llvm-bolt-22", program, f"-data={profile}", *OPTIMIZE, "-o", bolted)
    assert "stale" not in result.stdout + result.stderr
    assert int(re.search(r"modified layout of (\d+)", result.stdout)[1]) >= 4
    assert run(bolted, 20000).stdout == run(program, 20000).stdout
    for option in ("--clusters", "--bolt"):
        message = cli_error("layout", bolted, recording, option, tmp_path / "out")
        assert "BOLT rewrote this file's code; use the binary from before BOLT" in message


@pytest.mark.parametrize("name", ["main", "with space\\"])
def test_timer_samples_need_no_map_and_any_name_is_matched(recorded, tmp_path, name):
    program, profile = tmp_path / "app", tmp_path / "app.fdata"
    changes = ["--remove-section=.llvm_bb_addr_map", "--strip-debug", f"--redefine-sym=main={name}"]
    run("llvm-objcopy-22", *changes, recorded[0], program)
    recording = (
        Recording().load(program).sample(layout_program.addresses(program)[name] + 1, times=7)
    )
    result = cli("layout", program, recording.write(tmp_path / "data"), "--bolt", profile)
    assert "no branch samples" in result.stderr
    result = run("llvm-bolt-22", program, f"-data={profile}", "-o", tmp_path / "out")
    assert "BOLT-INFO: 1 out of" in result.stdout


def summed_rows(profile):
    """Without calls through the PLT, which only perf2bolt names."""
    rows = Counter()
    for row in read_fdata(profile.read_bytes(), "").counts:
        if row.source and row.target and "@PLT" not in row.target:
            rows[row[:4]] += row.count
    return rows


def test_a_recording_of_bolts_output_is_translated_as_perf2bolt_does(recorded, tmp_path):
    program, recording = recorded
    first, ours, theirs = (tmp_path / f"{name}.fdata" for name in ("first", "ours", "theirs"))
    bolted = tmp_path / "app"
    cli("layout", program, recording, "--bolt", first)
    run("llvm-bolt-22", program, f"-data={first}", *OPTIMIZE, "-enable-bat", "-o", bolted)
    recording = layout_program.record(bolted)
    cli("layout", bolted, recording, "--bolt", ours)
    traces = write_traces(bolted, recording, tmp_path / "traces")
    run("perf2bolt-22", bolted, "--pa", "-p", traces, "-o", theirs)
    assert summed_rows(ours) == summed_rows(theirs)
    edges = edges_seen_by_bolt(program, ours, tmp_path)
    assert edges == edges_seen_by_bolt(program, theirs, tmp_path)
    assert len({function for function, *_ in edges if function.startswith("helper/")}) == 2
    with postlink.open(bolted) as binary, warnings.catch_warnings(action="ignore"):
        entries = [row for row in binary.table("bolt_translations") if row.function == "twin_a"]
        assert (
            binary.lookup([entries[-1].address])["offset_before_bolt"] == entries[-1].input_offset
        )
    assert (entries[0].input_offset, entries[0].is_cold, entries[-1].is_cold) == (0, False, True)
