"""Samples in modules, and in code that the running kernel has patched."""

import re
from collections import Counter

import numpy as np
import pytest

import postlink
from kit import kernels
from kit.clang import compile_object, symbols_by_nm
from kit.guest_perf import MODULES, module_of, record_in_guest
from kit.perf import IP, KERNEL_PID, TID, TIME, Recording
from kit.small_kernel import TEXT, build_kernel
from kit.tools import cli, cli_error, cli_json, run
from postlink.objfile.kernel_module import resident_code
from postlink.objfile.symbols import SymbolType
from postlink.profiles.lines.branch_records import keep_possible
from postlink.profiles.patched_code import at_file_instructions
from postlink.program.binary import image_of
from postlink.recordings.reading import read_counts

BASE, SLIDE = 0xFFFFFFFFC0123000, 0x1A00000
SOURCE = """volatile int sink;
__attribute__((section(".init.text"))) int start(void) { return sink; }
__attribute__((noinline)) void work(int n) {
  if (n & 1)
    sink *= 7;
  sink += n;
}
__attribute__((section(".text.unlikely."), aligned(256))) void rare(void) { sink = 1; }
__attribute__((section(".modinfo"), used)) const char name[] = "name=my_driver";
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "a.c").write_text(SOURCE)
    flags = ("--target=x86_64-linux-gnu", "-mcmodel=kernel", "-fno-pic", "-g")
    flags += ("-fbasic-block-address-map", "-pg", "-mfentry")
    compile_object(folder / "a.o", *flags, source=folder / "a.c")
    # As objtool does.
    (folder / "b.s").write_text('.section __mcount_loc, "a"\n.quad work\n')
    compile_object(folder / "b.o", flags[0], source=folder / "b.s")
    run("ld.lld-22", "-r", folder / "a.o", folder / "b.o", "-o", folder / "my-driver.ko")
    return folder / "my-driver.ko"


def with_module(path="/lib/modules/6/my-driver.ko.zst", start=BASE, **options):
    return Recording(**options).mmap(path, start, 0x5000, pid=KERNEL_PID)


def samples_by_function(binary, recording):
    with postlink.open(binary) as opened:
        return {row.function: row.samples for row in postlink.hot(opened, recording).functions}


@pytest.mark.parametrize("path", ["/lib/modules/6/my-driver.ko.zst", "[my_driver]"])
def test_sections_follow_each_other_without_the_init_code(driver, tmp_path, path):
    recording = with_module(path, fields=IP | TID | TIME)
    recording.sample(BASE, times=3).sample(BASE + 256, times=2)
    # The size of a module's mapping counts data that is elsewhere, and may cover the next one.
    recording.mmap("[before]", BASE - 0x1000, 0x3000, pid=KERNEL_PID)
    assert samples_by_function(driver, recording.write(tmp_path / "r")) == {"work": 3, "rare": 2}
    rows = cli_json("hot", driver, tmp_path / "r", "--json")
    assert [(r["section"], r["address"]) for r in rows] == [(".text", 0), (".text.unlikely.", 0)]


def test_modules_are_named_beside_a_kernel_and_are_the_kernel_beside_a_program(
    vmlinux, app, tmp_path
):
    recording = with_module(fields=IP | TID | TIME).load(app).sample(BASE, times=3)
    recording.mmap("[kernel.kallsyms]_stext", TEXT + SLIDE, 1 << 20, TEXT + SLIDE, pid=KERNEL_PID)
    with postlink.open(app) as binary:
        recording.sample(int(image_of(binary).file.functions.address[0])).sample(TEXT + SLIDE)
    path = recording.write(tmp_path / "r")
    assert re.search(r" 3 .* another binary: .*my-driver", cli("hot", vmlinux, path).stdout)
    with postlink.open(app) as binary:
        remainders = postlink.hot(binary, path).remainders
    assert [(row.reason, row.samples) for row in remainders] == [("kernel", 4)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"path": "[another]"}, "no module called my_driver was loaded"),
        ({"start": 0}, "does not say where the module was"),
    ],
)
def test_why_a_module_has_no_samples(driver, tmp_path, options, cause):
    recording = with_module(fields=IP | TID | TIME, **options).sample(BASE)
    assert cause in cli_error("hot", driver, recording.write(tmp_path / "r"))


def test_a_module_gets_a_profile_and_a_layout(driver, tmp_path):
    code = run("llvm-objdump-22", "-d", "--no-show-raw-insn", "-j.text", driver).stdout
    end = BASE + int(re.findall(r"(\w+):\s+ret", code)[0], 16)
    assert re.search(r" 0:\s+call", code)  # Which is a nop by now.
    branches = [(end, TEXT + 5), (TEXT, BASE)]
    path = with_module().sample(end, branches, times=50).write(tmp_path / "r")

    cli("profgen", "--binary", driver, "--perfdata", path, "--format=text", "-o", tmp_path / "p")
    profile = (tmp_path / "p").read_text()
    assert re.match(r"work:\d+:50\n", profile)
    assert " 1: 50\n" in profile
    assert " 3: 50\n" in profile
    with postlink.open(driver) as binary:
        blocks = postlink.flow_graphs(binary, path).blocks
    assert blocks["count"][0] == 50
    cli("layout", driver, path, "--clusters", tmp_path / "c", "--symbol-order", tmp_path / "o")
    assert "work" in (tmp_path / "o").read_text().split()


PATCHED = """
    .text
traced patched
at_label:
    jump_label elsewhere, tracing+8+1
    far 0xe9, elsewhere
    listed .static_call_sites, .long __SCK__idle - .
    call __SCT__idle
at_retpoline:
    listed .retpoline_sites
    call __x86_indirect_thunk_rax
after_retpoline:
    nop
at_call:
    call quirk
elsewhere:
    return
end patched
"""


def test_ranges_follow_the_code_as_it_was_patched(tmp_path):
    vmlinux = build_kernel(tmp_path, PATCHED)
    at = {name: address for name, (address, _) in symbols_by_nm(vmlinux).items()}

    def kept(start, end):
        branches = [(end + SLIDE, at["quirk"] + SLIDE), (at["at_call"] + SLIDE, start + SLIDE)]
        recording = Recording().sample(None, branches)
        recording.mmap("[kernel.kallsyms]_stext", TEXT + SLIDE, 4096, TEXT + SLIDE, "r-xp", -1, 0)
        with postlink.open(vmlinux) as binary:
            file = image_of(binary).file
            counts = at_file_instructions(file, read_counts(file, recording.write(tmp_path / "r")))
            ranges = keep_possible(file, counts).ranges
        return list(zip(ranges.start.tolist(), ranges.end.tolist(), strict=True))

    # Past ftrace's call, a jump label and a static call, to the call of `lfence; call *%rax`.
    assert kept(at["patched"], at["at_retpoline"] + 3) == [(at["patched"], at["at_retpoline"])]
    # `call *%rax` returns to its padding.
    assert kept(at["at_retpoline"] + 2, at["at_call"]) == [(at["after_retpoline"], at["at_call"])]
    for start in ("at_retpoline", "after_retpoline"):  # These calls are always made.
        with pytest.warns(postlink.PostlinkWarning, match="cannot have run"):
            end = "at_call" if start == "at_retpoline" else "elsewhere"
            assert kept(at[start], at[end]) == []


def check_against_perf(kernel, guest):
    """Returns how many samples were compared, in the kernel and in each module."""
    rows = re.findall(r"(\d+) +\S+ +\[k\] (\S+)", (guest / "report.txt").read_text())
    theirs, ours, compared = Counter(), Counter(), {}
    sections = (guest / "sections.txt").read_text()
    first_alias = {}
    for name, path in {"": kernel.vmlinux, **{n: module_of(kernel, n) for n in MODULES}}.items():
        with postlink.open(path) as binary:
            file = image_of(binary).file
            loaded = dict(re.findall(rf"/{name}/sections/(\S+):(\w+)", sections))
            for offset, address, _ in resident_code(file) if name else ():
                section = file.sections[file.section_at(np.array([address], np.uint64))[0]]
                assert int(loaded[section.name], 16) - int(loaded[".text"], 16) == offset
            try:
                heat = postlink.hot(binary, guest / "perf.data")
            except postlink.AbsentError:
                continue
            # perf names code that has no function symbol after a label.
            labels = (file.symbols.type == SymbolType.NONE) & file.is_code(file.symbols.address)
            first_alias = (
                dict.fromkeys(file.symbols.names.take(np.flatnonzero(labels))) | first_alias
            )
            ours[None] += sum(r.samples for r in heat.remainders if r.reason == "no function")
            for row in heat.functions:
                ours[row.function] += row.samples
                aliases = np.flatnonzero(
                    file.symbols.address == file.symbols.address_of(row.function)
                )
                first_alias |= dict.fromkeys(file.symbols.names.take(aliases), row.function)
            compared[name] = int(heat.functions["samples"].sum())
    for count, name in rows:
        theirs[first_alias.get(name, name)] += int(count)
    assert ours == theirs
    return compared


@pytest.mark.kernel
def test_a_guest_with_kaslr_and_modules_against_perf_report(tmp_path):
    kernel = kernels.debian("6.12")
    compared = check_against_perf(kernel, record_in_guest(kernel, tmp_path))
    assert compared[""] > 20
    assert compared["fat"] > 20
