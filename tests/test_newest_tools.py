"""postlink beside the newest LLVM and perf, from Debian unstable."""

import collections
import functools
import re

import pytest

import postlink
from kit import PROGRAMS, cgdata_inputs, profiles, real_perf, unstable
from kit.clang import ALL_TABLES, compile_object, link
from kit.perf import Recording
from kit.recorded import BASE, samples_of, stack, write_app
from kit.tools import cli, need, run

pytestmark = pytest.mark.kernel
TABLES = ("--call-graph-info", "--bb-addr-map", "--stack-sizes")
JSON = "--elf-output-style=JSON"


def newest(name, *arguments, **options):
    need("apt-get")
    return run(unstable.tool(name), *arguments, **options)


def call_graph_warnings(result):
    return set(re.findall(r"(?:no )?SHT_LLVM_CALL_GRAPH.*|missing relocation for.*", result.stderr))


def assert_same_as_readobj(*arguments, status=0):
    ours, theirs = cli("readobj", *arguments, status=status), newest("llvm-readobj", *arguments)
    same = ours.stdout == theirs.stdout  # Apart, so that pytest does not diff megabytes.
    assert same, arguments
    assert call_graph_warnings(ours) == call_graph_warnings(theirs)
    return theirs


@pytest.mark.parametrize("style", [(), ("-C",), (JSON,), (JSON, "--pretty-print", "-C")])
def test_readobj_on_gtest_and_its_objects(gtest, style):
    objects = sorted(gtest.with_name("gtest.objects").glob("*.o"))
    theirs = assert_same_as_readobj(*TABLES, *style, gtest, *objects)
    assert theirs.stdout.count("NumDirectCallees") > 2000
    assert call_graph_warnings(theirs)


def test_readobj_in_the_gnu_style(gtest):
    assert_same_as_readobj("--elf-output-style=GNU", "--stack-sizes", "-C", gtest)


def test_call_graphs_of_other_targets(tmp_path):
    paths = []
    for target in ("i386", "aarch64", "aarch64_be", "riscv64", "powerpc64le", "s390x"):
        paths.append(compile_object(tmp_path / f"{target}.o", f"--target={target}", *ALL_TABLES))
        paths.append(link(tmp_path / target, paths[-1]))
    assert_same_as_readobj("--call-graph-info", *paths, compile_object(tmp_path / "plain.o"))


def test_readobj_on_damaged_files(tmp_path):
    sound = compile_object(tmp_path / "a.o", *ALL_TABLES)
    lost, cut, section = tmp_path / "lost.o", tmp_path / "cut", tmp_path / "section"
    run("llvm-objcopy-22", "-R", ".rela*", sound, lost)
    run("llvm-objcopy-22", f"--dump-section=.llvm.callgraph={section}", link(cut, sound))
    section.write_bytes(section.read_bytes()[:-3])
    run("llvm-objcopy-22", f"--update-section=.llvm.callgraph={section}", cut)
    assert call_graph_warnings(assert_same_as_readobj(*TABLES, lost, cut, sound, status=1))


@pytest.mark.parametrize("flags", [(), ("--skip-trim",)])
def test_cgdata(tmp_path, flags):
    objects = cgdata_inputs.random_objects(tmp_path, seed=1)
    merge = ("--merge", *flags, *objects, "-o")
    cgdata_inputs.ours(*merge, tmp_path / "ours")
    newest("llvm-cgdata", *merge, tmp_path / "theirs")
    for action in (("--convert", "-f", "text"), ("--show",)):
        expected = newest("llvm-cgdata", *action, tmp_path / "theirs", text=False).stdout
        assert expected
        assert newest("llvm-cgdata", *action, tmp_path / "ours", text=False).stdout == expected
        assert cgdata_inputs.ours(*action, tmp_path / "theirs") == expected


def test_profgen(gtest, tmp_path):
    script = profiles.recorded(gtest, 1000, from_libc=False).write_text(tmp_path / "script")
    flags = ("--binary", gtest, "--perfscript", script, "--format=text", "-o", "-")
    expected = newest("llvm-profgen", *flags).stdout
    assert expected.count("\n") > 5000
    same = cli("profgen", *flags).stdout == expected
    assert same


@pytest.mark.parametrize(
    "flags", ["", "-z", "-g", "--no-buildid-mmap", "--call-graph dwarf,64", "-e task-clock:u"]
)
@pytest.mark.filterwarnings("ignore:.*several events are added together")
def test_recordings(tmp_path, flags):
    source = PROGRAMS / "touch_pages.c"
    library, program, path = tmp_path / "libpages.so", tmp_path / "pages", tmp_path / "data"
    run("clang-22", "-O1", source, "-DLIBRARY", "-shared", "-fPIC", "-o", library)
    run("clang-22", "-O1", source, "-Wl,--build-id", library, "-o", program)
    timer = ("-N", "-e", "cpu-clock:u", "-c", "200000", *flags.split())
    result = newest("perf", "record", *timer, "-o", path, program, "spin", status=None)
    if result.returncode and "perf_event_paranoid" in result.stderr:
        pytest.skip("perf may not record here")
    assert result.returncode == 0, result.stderr
    script = ("perf", "script", "-f", "-G", "-i", path)
    theirs = collections.Counter(newest(*script, "-F", "ip,sym").stdout.split()[1::2])
    (tmp_path / "text").write_text(newest(*script, "--show-mmap-events").stdout)
    for recording in (path, tmp_path / "text"):
        with postlink.open(program) as binary:
            heat = postlink.hot(binary, recording)
        hottest = next(iter(heat.functions))
        assert (hottest.function, hottest.samples) == ("spin", theirs["spin"])
        assert heat.samples == theirs.total()


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
def test_call_stacks(tmp_path, pie):
    real_perf.check_call_stacks(functools.partial(newest, "perf"), tmp_path, pie)


@pytest.mark.parametrize("fields", ["ip,brstack", "ip,brstack,dso"])
def test_branches_that_were_not_taken(tmp_path, fields):
    branches = stack((0x102E, 0x1010), (0x1014, 0x1016), (0x1018, 0x1040))
    recording = Recording().load(write_app(tmp_path / "app"), BASE)
    data, text = (
        recording.sample(branches=branches, not_taken=[1]).write(tmp_path / "r"),
        tmp_path / "text",
    )
    text.write_text(newest("perf", "script", "-f", "-i", data, "-F", fields).stdout)
    assert "/PN/" in text.read_text()
    for path in (data, text):
        assert [taken for _, _, taken in samples_of(path)] == [branches[::2]]
