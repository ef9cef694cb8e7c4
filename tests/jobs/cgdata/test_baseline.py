"""The size-aware trim, judged by real two-round builds."""

import contextlib
import re

import pytest
from hypothesis import given

import postlink
from kit import corpus, two_round
from kit.cgdata_inputs import PAIR, save
from kit.cgdata_records import Function, elf_object, map_record
from kit.elf import Elf
from kit.mutation import damaged
from kit.tools import lacking, need, run
from kit.two_round import behaviour, builds, sizes
from postlink import codegen_report, merge_codegen_data
from postlink.dwarf.frame_info import read_frame_info
from postlink.program.binary import image_of

# A common entry that allows for an exception table, and a function at 0x1000 that uses it.
EH_FRAME = bytes.fromhex(
    "14000000 00000000 01 7a504c5200 01 78 10 05 02ffff 1b 03 00"
    "10000000 1c000000 00100000 40000000 00000000 00000000"
)


def linked(path, functions, eh_frame=b"", **header):
    """A program with these functions, each a name, an address and a size."""
    elf = Elf(**header)
    elf.code(bytes(0x1000))
    elf.section(".eh_frame", eh_frame)
    for name, address, size in functions:
        elf.symbol(name, address, size)
    return postlink.open(elf.write(path))


@pytest.fixture
def objects(tmp_path):
    outsider = Function(9, b"outsider", b"c.c", 20, [])
    return [save(tmp_path / "a.o", elf_object(functions=map_record([*PAIR, outsider])))]


BOTH = [("first", 0x1000, 100), ("second.llvm.123", 0x1100, 90)]


@pytest.mark.parametrize(
    ("functions", "eh_frame", "verdict"),
    [
        (BOTH, b"", "kept"),
        (BOTH[:1], b"", "too_few_live_bodies"),
        ([BOTH[0], ("second", 0x1000, 100)], b"", "too_few_live_bodies"),
        (BOTH, EH_FRAME, "exception_table"),
        ([*BOTH, ("outsider", 0x1000, 100)], b"", "already_folded"),
        ([BOTH[0], ("second", 0x1100, 52)], b"", "saves_too_little"),
    ],
)
def test_verdicts(tmp_path, objects, functions, eh_frame, verdict):
    baseline = linked(tmp_path / "app", functions, eh_frame)
    assert codegen_report(objects, baseline=baseline).groups["verdict"][0] == verdict


def test_the_prediction_counts_what_round_one_has_merged_already(tmp_path, objects):
    apart = codegen_report(objects, baseline=linked(tmp_path / "apart", BOTH))
    assert apart.predicted_bytes_saved == apart.groups["bytes_saved"][0] == 90 - 2 * 12
    merged = [("first", 0x1000, 12), ("second", 0x1010, 12)]
    merged += [("first.Tgm", 0x1100, 90), ("second.Tgm", 0x1100, 90)]
    report = codegen_report(objects, baseline=linked(tmp_path / "merged", merged))
    assert (report.predicted_bytes_saved, report.groups["bytes_saved"][0]) == (0, 66)


def test_keeping_nothing_is_warned_of(tmp_path, objects):
    with pytest.warns(postlink.PostlinkWarning, match="no group is worth merging"):
        data = merge_codegen_data(objects, baseline=linked(tmp_path / "app", BOTH[:1]))
    assert data.functions is None


def test_a_link_without_folding_is_warned_of(tmp_path, objects):
    copies = [("first.Tgm", 0x1200, 90), ("second.Tgm", 0x1300, 90)]
    with pytest.warns(postlink.PostlinkWarning, match="--icf=safe"):
        codegen_report(objects, baseline=linked(tmp_path / "app", BOTH + copies))


@pytest.mark.parametrize(
    ("functions", "header", "message"),
    [
        (BOTH, {"type": 1}, "must be the linked program"),
        (BOTH, {"machine": 243}, "not for riscv ELF"),
        (BOTH, {"machine": 183}, "is aarch64 ELF, but the inputs are x86-64 ELF"),
        ([], {}, "needs its symbols"),
        ([("other", 0x1000, 4)], {}, "none of the inputs' functions"),
    ],
)
def test_the_wrong_baseline_is_refused(tmp_path, objects, functions, header, message):
    with pytest.raises(postlink.PostlinkError, match=message):
        merge_codegen_data(objects, baseline=linked(tmp_path / "app", functions, **header))


def test_exception_tables_agree_with_llvm(gtest):
    frames = run("llvm-dwarfdump-22", "--eh-frame", gtest).stdout
    expected = re.findall(r"FDE .* pc=(\w+)\..*\n.*\n +LSDA", frames)
    info = read_frame_info(image_of(postlink.open(gtest)).file)
    found = info.address[info.may_catch]
    assert found.tolist() == [int(address, 16) for address in expected] != []


@given(eh_frame=damaged(EH_FRAME))
def test_damaged_unwind_data_gives_a_result_or_our_error(tmp_path, objects, eh_frame):
    with contextlib.suppress(postlink.PostlinkError):
        codegen_report(objects, baseline=linked(tmp_path / "app", BOTH, eh_frame))


@pytest.mark.parametrize("target", two_round.TARGETS)
def test_googletest_shrinks_and_passes(target):
    """Its four builds take minutes the first time, and are then kept."""
    for tool in ("clang++-22", "ld.lld-22", "llvm-cgdata-22", "qemu-aarch64"):
        need(tool)
    if not (corpus.GOOGLETEST.exists() and two_round.AARCH64_ROOT.joinpath("include/c++").exists()):
        lacking("googletest and libstdc++-12-dev-arm64-cross")
    program = two_round.googletest()
    binaries, report = builds(program, target)
    text = {name: sizes(binary)[0] for name, binary in binaries.items()}
    ours = text.pop("postlink")
    assert ours < min(text.values())
    assert report["predicted_bytes_saved"] == pytest.approx(text["Round one"] - ours, rel=0.3)
    assert behaviour(program, binaries["postlink"], target) == "[  PASSED  ] 48 tests"


def test_another_program_as_the_baseline_is_doubted(tmp_path):
    others = [Function(n, b"other%d" % n, b"c.c", 20, []) for n in range(10, 20)]
    inputs = save(tmp_path / "a.o", elf_object(functions=map_record([*PAIR, *others])))
    with pytest.warns(postlink.PostlinkWarning, match="only 2 of the inputs' 12 functions"):
        postlink.codegen_report([inputs], baseline=linked(tmp_path / "app", BOTH))
