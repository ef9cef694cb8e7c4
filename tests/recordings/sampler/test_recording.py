"""What a recording holds, as perf, llvm-profgen and perf2bolt read it."""

import os
import re
import shutil
import struct
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import postlink
from kit.tools import cli, run
from postlink.recordings import perf_layout as perf
from postlink.recordings.sampler.record import record

PROFILING = ("-gline-tables-only", "-fdebug-info-for-profiling", "-Wl,--emit-relocs")
NOBODY = 65534


def script(recording, fields, *more):
    result = run("perf", "script", "-i", recording, "-F", fields, *more)
    assert result.stderr == ""
    return result.stdout.splitlines()


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("llvm-readelf-22", "-n", path).stdout)[1]


def sampled_profile(program, recording):
    command = [f"--binary={program}", f"--perfdata={recording}", "--format=text", "-o", "-"]
    return run("llvm-profgen-22", *command, cwd=recording.parent).stdout


def call_targets(profile):
    found = re.findall(r" (_ZN\w+|rarely):(\d+)(?= |$)", profile, re.MULTILINE)
    return {re.sub(r"_ZN\d|4areaEl", "", name): int(count) for name, count in found}


@pytest.mark.parametrize("linking", ["-fuse-ld=lld", "-fuse-ld=bfd", "-no-pie"])
def test_llvm_profgen_finds_the_true_shares(build, tmp_path, linking):
    program = build("shapes.cc", *PROFILING, linking)
    cli("record", "-o", tmp_path / "data", program)
    calls = call_targets(sampled_profile(program, tmp_path / "data"))
    total = calls["Square"] + calls["Line"]
    assert calls["Square"] / total == pytest.approx(3 / 4, abs=0.02)
    assert calls["rarely"] / total == pytest.approx(1 / 8, abs=0.02)


def test_llvm_profgen_counts_processes_with_different_load_addresses(build, tmp_path):
    program = build("shapes.cc", *PROFILING, "-fuse-ld=lld")
    record(["sh", "-c", '"$0" & "$0" & "$0"; wait', program], tmp_path / "data")
    lines = script(tmp_path / "data", "ip,sym,brstacksym")
    expected = sum(len(re.findall(r"/rarely\+0x0/", line)) for line in lines)
    assert call_targets(sampled_profile(program, tmp_path / "data"))["rarely"] == expected > 0


def test_perf2bolt_matches_every_trace(build, tmp_path):
    program = build("shapes.cc", *PROFILING, "-fuse-ld=lld")
    result = record([program], tmp_path / "data")
    said = run("perf2bolt-22", program, "-p", tmp_path / "data", "-o", tmp_path / "fdata")
    said = said.stdout + said.stderr
    assert "matched build-id and file name" in said
    assert f"read {result.samples} samples" in said
    assert "mismatching disassembled function contents: 0 " in said
    assert " 1 rarely 0 0 " in (tmp_path / "fdata").read_text()


def vtable_loads(recording):
    data = recording.read_bytes()
    position, size = perf.FILE_HEADER.unpack_from(data)[5:7]
    end = position + size
    while position < end:
        kind, _, size = perf.RECORD_HEADER.unpack_from(data, position)
        if kind == perf.Record.SAMPLE:
            length, magic = struct.unpack_from("<I4s", data, position + 40)
            assert magic == perf.VTABLE_LOADS_MAGIC
            yield from perf.VTABLE_LOAD.iter_unpack(data[position + 48 : position + 44 + length])
        position += size


@pytest.mark.parametrize("flags", [("-O2",), ("-O0",), ("-O2", "-Wl,-z,norelro")])
def test_vtable_slots(build, tmp_path, flags):
    program = build("shapes.cc", "-no-pie", *flags)
    record([program], tmp_path / "data")
    places, slots = zip(*vtable_loads(tmp_path / "data"), strict=True)
    place = Counter(places).most_common(1)[0][0]
    symbols = run("llvm-nm-22", program).stdout
    tables = {name: int(at, 16) for at, name in re.findall(r"(\w+) . _ZTV\d(\w+)", symbols)}
    counts = Counter(slot for at, slot in zip(places, slots, strict=True) if at == place)
    assert set(counts) == {tables["Square"] + 16, tables["Line"] + 16}
    assert counts[tables["Square"] + 16] / counts.total() == pytest.approx(3 / 4, abs=0.02)
    with postlink.open(program) as binary:
        assert [row.function for row in binary.lookup([place])] == ["main"]


def test_threads_children_and_execs_are_followed(build, tmp_path):
    assert record([build("scenes.c"), "family"], tmp_path / "data").returncode == 7
    tasks = {}
    for line in script(tmp_path / "data", "comm,pid,tid,ip,sym"):
        name, task, _, function = line.split(maxsplit=3)
        assert name == "scenes"
        tasks[function] = tuple(task.split("/"))
    pid, tid = tasks["in_main"]
    assert tasks["after_exec"] == (pid, tid)
    assert tasks["in_thread"][0] == pid != tasks["in_thread"][1]
    assert tasks["in_child"][0] != pid


def test_a_library_that_takes_the_place_of_another(build, tmp_path):
    plugins = [str(build("plugin.c", "-shared", "-fPIC", f"-DSTEP={n}")) for n in (3, 5)]
    order = [*plugins, plugins[0]]
    record([build("scenes.c"), "plugins", *order], tmp_path / "data")
    files = re.findall(r"\((\S+/plugin)\)", "".join(script(tmp_path / "data", "ip,dso")))
    assert [file for n, file in enumerate(files) if n == 0 or files[n - 1] != file] == order
    listed = run("perf", "buildid-list", "-i", tmp_path / "data").stdout
    assert all(f"{build_id(plugin)} {plugin}\n" in listed for plugin in plugins)


def test_a_deleted_program_keeps_its_name_and_build_id(build, tmp_path):
    program = shutil.copy(build("scenes.c"), tmp_path / "odd name")
    record([program, "deleted"], tmp_path / "data", frequency=200)
    listed = run("perf", "buildid-list", "-i", tmp_path / "data").stdout
    assert f"{build_id(build('scenes.c'))} {program}\n" in listed


def test_code_after_a_system_call_is_counted_like_code_before_it(build, tmp_path):
    record([build("scenes.c"), "barriers"], tmp_path / "data", frequency=5000)
    text = "".join(script(tmp_path / "data", "brstacksym"))
    before, after = (text.count(f"/{side}_barrier+") for side in ("before", "after"))
    assert after / before == pytest.approx(1, abs=0.35)


def test_no_privilege_is_needed(build):
    if os.getuid() != 0:
        pytest.skip("all the other tests show this")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        program, recording = shutil.copy(build("shapes.cc"), folder), Path(folder, "data")
        # The imports come first, since that user may be unable to read this tree.
        code = (
            "import ctypes, os, sys; from postlink.recordings.sampler.record import record;"
            "record(['true'], os.devnull);"
            f"os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY});"
            "ctypes.CDLL(None).prctl(4, 1);"  # PR_SET_DUMPABLE, as an exec would.
            "record([sys.argv[1]], sys.argv[2])"
        )
        run(sys.executable, "-c", code, program, recording)
        assert recording.stat().st_uid == NOBODY
        assert len(script(recording, "ip", "-f")) > 10


def test_samples_follow_counts_and_not_time(build, tmp_path):
    """Two loops take as many branches, but one has eight times the instructions between them."""
    record([build("scenes.c"), "speeds"], tmp_path / "data", frequency=1000)
    text = "".join(script(tmp_path / "data", "brstacksym"))
    assert 1 / 3 < text.count("/slow_loop+") / text.count("/fast_loop+") < 3


def test_postlink_reads_its_own_recording(build, tmp_path):
    program = build("shapes.cc", *PROFILING, "-fuse-ld=lld")
    record([program], tmp_path / "data")
    assert "rarely" in cli("hot", program, tmp_path / "data").stdout
    assert re.search(
        r"7[3-6]\.\d% +[\d,]+ +Square", cli("vtables", program, tmp_path / "data").stdout
    )


@pytest.mark.parametrize("flags", [(), ("-static",), ("-g", "-fno-asynchronous-unwind-tables")])
def test_call_stacks_are_exact_without_frame_pointers(build, tmp_path, flags):
    record([build("stacks.c", "-fomit-frame-pointer", *flags)], tmp_path / "data", call_stacks=True)
    samples = "\n".join(script(tmp_path / "data", "ip,sym", "--no-inline")).strip().split("\n\n")
    ours = re.compile(r" (leaf|jumper|compare|sized|outer)$", re.MULTILINE)
    stacks = Counter(" ".join(ours.findall(sample)) for sample in samples)
    sorting, jumping = "leaf compare sized outer", "leaf jumper outer"
    assert stacks[sorting] > 0
    assert all(sorting.endswith(stack) or jumping.endswith(stack) for stack in stacks)
    assert stacks[""] < 0.05 * len(samples)
