"""Real programs from real linkers, recorded by perf with software events."""

import collections

import pytest

import postlink
from kit import PROGRAMS
from kit.clang import symbols_by_nm
from kit.real_perf import build_with_library
from kit.recorded import as_dict, counted
from kit.tools import cli, run
from postlink.jobs.hot.heat import hot
from postlink.program.binary import image_of

SOURCE = PROGRAMS / "touch_pages.c"
PAGE = 65536


def build(folder, *flags):
    compiler = ["clang-22", "-O1", "-Wl,--build-id", SOURCE]
    library, program = folder / "libpages.so", folder / "pages"
    linker = [flag for flag in flags if "pie" not in flag]
    run(*compiler, *linker, "-DLIBRARY", "-shared", "-fPIC", "-o", library)
    run(*compiler, *flags, "-fbasic-block-address-map", library, "-o", program)
    return program, library


def record(path, *arguments):
    result = run("perf", "record", "-N", "-o", path, *arguments, status=None, text=False)
    if result.returncode:
        pytest.skip(f"perf cannot record here: {result.stderr[:200]}")
    return result


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
@pytest.mark.parametrize("option", ["relro", "norelro", "max-page-size=65536"])
@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_data_addresses(tmp_path, linker, option, pie):
    program, library = build(tmp_path, f"-fuse-ld={linker}", f"-Wl,-z,{option}", pie)
    path = tmp_path / "r"
    record(path, "-e", "page-faults:u", "-c", "1", "-d", program)
    symbols = symbols_by_nm(program)
    pages = {"own_data": 1, "own_bss": 1, "own_constants": 2, "own_relro": 2}
    expected = {symbols[name][0] + page * PAGE for name, page in pages.items()}
    start, size = symbols["touch"]

    (tmp_path / "dump").write_text(run("perf", "report", "-f", "-D", "-i", path).stdout)
    for counts in (counted(program, path), counted(program, tmp_path / "dump")):
        touched = {at for ip, at in as_dict(counts.accesses) if start <= ip < start + size}
        assert touched >= expected
        foreign = counts.foreign_accesses.items()
        [(file, accesses)] = (item for item in foreign if item[0].path == str(library))
        with postlink.open(library) as binary:
            assert file.has_build_id_of(image_of(binary).file)
            found = file.link_addresses(image_of(binary).file, accesses.address)
        assert symbols_by_nm(library)["library_data"][0] + PAGE in found


@pytest.mark.parametrize(
    "flags", ["", "-z", "-o -", "--buildid-mmap -g", "--call-graph dwarf,64", "-e task-clock:u"]
)
@pytest.mark.filterwarnings("ignore:.*several events are added together")
def test_timer_samples_fall_where_perf_says(tmp_path, flags):
    program, _ = build(tmp_path, "-fuse-ld=lld")
    path = tmp_path / "r"
    twice = ["sh", "-c", f"{program} spin & {program} spin; wait"]
    result = record(path, "-e", "cpu-clock:u", "-c", "200000", *flags.split(), *twice)
    if flags == "-o -":
        path.write_bytes(result.stdout)
    script = ["perf", "script", "-f", "-G", "-i", path]
    theirs = collections.Counter(run(*script, "-F", "ip,sym").stdout.split()[1::2])
    (tmp_path / "text").write_text(run(*script, "--show-mmap-events").stdout)
    for recording in (path, tmp_path / "text"):
        with postlink.open(program) as binary:
            heat = hot(binary, recording)
        hottest = next(iter(heat.functions))
        assert (hottest.function, hottest.samples) == ("spin", theirs["spin"])
        assert heat.samples == theirs.total()


def test_stacks_that_are_only_copied_get_a_warning_with_its_cure(tmp_path):
    program, _ = build_with_library(tmp_path)
    data, text = tmp_path / "data", tmp_path / "text"
    timer = ("-N", "-e", "cpu-clock:u", "-c", "2000000", "--call-graph", "dwarf")
    result = run("perf", "record", *timer, "-o", data, program, status=None)
    if result.returncode and "perf_event_paranoid" in result.stderr:
        pytest.skip("perf may not record here")
    cure = cli("hot", data).stderr.partition("give the text of: ")[2].splitlines()[0]
    text.write_text(run(*cure.split(), "-f", "-i", data).stdout)
    assert ";main;" in cli("hot", text, "--format", "folded").stdout
