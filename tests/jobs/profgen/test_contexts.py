"""llvm-profgen and clang judge context-sensitive profiles."""

import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import lua
from kit.probes import (
    CLANG_WITH_PROBES,
    PROBE_FLAGS,
    as_text_with_stacks,
    compiled_with,
    walks_with_stacks,
)
from kit.profiles import CLANG, build, llvm_profile, our_profile, recorded
from kit.tools import NEEDS_RECORDER, cli, run
from postlink.profiles.contexts._stacks import without_recursion
from postlink.profiles.formats import unsymbolized
from postlink.recordings.counts import ByStack, StackCounts

UNINLINED, WHOLE = "--csspgo-preinliner=0", "--gen-cs-nested-profile=0"
RAW = (UNINLINED, WHOLE, "--csprof-merge-cold-context=0")
SHAPES = [
    (),
    RAW,
    (UNINLINED, "--profile-summary-cutoff-hot=700000"),
    (UNINLINED, WHOLE, "--trim-cold-profile", "--csprof-max-cold-context-depth=2"),
    (*RAW, "--trim-cold-profile", "--profile-summary-hot-count=30", "--update-total-samples"),
    (*RAW, "--csprof-max-context-depth=1", "--compress-recursion=0"),
    ("--trim-cold-profile", "--profile-summary-cold-count=9", "--generate-merged-base-profiles"),
    (WHOLE, "--use-context-cost-for-preinliner=0", "--sample-profile-inline-limit-min=10"),
    ("--csspgo-replay-preinline", "--csprof-merge-cold-context"),
]
PROBE_SHAPES = [
    (*RAW, "--infer-missing-frames=0"),
    (*RAW, "--max-search-depth=0", "--csprof-max-unsymbolized-context-depth=2"),
    ("--skip-symbolization",),
]


def sampled(folder, command):
    program = build(folder, *command)
    return program, "--perfscript", walks_with_stacks(program, folder / "script")


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    return sampled(tmp_path_factory.mktemp("probed"), CLANG_WITH_PROBES)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return sampled(tmp_path_factory.mktemp("plain"), CLANG)


@pytest.mark.parametrize("flags", SHAPES + PROBE_SHAPES, ids=" ".join)
def test_the_text_by_probes_is_llvms(probed, flags):
    assert our_profile(*probed, *flags) == llvm_profile(*probed, *flags)


@pytest.mark.parametrize("flags", SHAPES[:5], ids=" ".join)
def test_the_text_by_lines_is_llvms(plain, flags):
    assert our_profile(*plain, *flags) == llvm_profile(*plain, *flags)


TAIL_CALLS = """
volatile int sink;
#define KEEP __attribute__((noinline))
KEEP void leaf(void) { while (sink < 5) sink++; sink = 0; sink = 1; }
KEEP void left(void) { sink = 2; leaf(); }
KEEP void right(void) { sink = 3; leaf(); }
KEEP void one_way(void) { sink = 4; left(); }
KEEP void two_ways(void) { if (sink) { sink = 6; left(); } else { sink = 7; right(); } }
int main(void) { one_way(); sink = 5; two_ways(); return sink; }
"""


def test_tail_calls_get_their_frames_back_where_there_is_one_way(tmp_path):
    program = tmp_path / "app"
    linking = ("-O2", "-nostdlib", "-Wl,-e,main", "-xc", "-", "-o", program)
    run(*CLANG_WITH_PROBES, *linking, input=TAIL_CALLS)
    script = walks_with_stacks(program, tmp_path / "script", among={"main"})

    def contexts_of_leaf(*flags):
        text = our_profile(program, script, *RAW, *flags)
        assert text == llvm_profile(program, "--perfscript", script, *RAW, *flags)
        return set(re.findall(r"^\[(.*) @ leaf\]", re.sub(r":\d+", "", text), re.MULTILINE))

    assert contexts_of_leaf() == {"main @ one_way @ left", "main"}
    assert contexts_of_leaf("--max-search-depth=1") == {"main"}
    assert contexts_of_leaf("--infer-missing-frames=0") == {"main"}


@pytest.mark.parametrize("flags", [(), (UNINLINED, WHOLE)])
def test_clang_makes_the_same_objects(probed, tmp_path, flags):
    cli("profgen", "--binary", *probed, *flags, "-o", tmp_path / "ours")
    run("llvm-profgen-22", "--binary", *probed, *flags, "-o", tmp_path / "llvm")
    ours, llvms = (compiled_with(probed[0], tmp_path / name) for name in ("ours", "llvm"))
    assert ours == llvms != compiled_with(probed[0])


@pytest.mark.parametrize("release", [14, 22])
def test_clang_takes_the_profile_of_a_plain_binary(plain, tmp_path, release):
    cli("profgen", "--binary", *plain, "-o", tmp_path / "profile")
    use = (f"-fprofile-sample-use={tmp_path / 'profile'}", "-S", "-emit-llvm", "-o", "-")
    result = run(f"clang++-{release}", "-O2", *CLANG[2:], *use, "main.cc", cwd=plain[0].parent)
    assert result.stderr == ""
    assert "branch_weights" in result.stdout


def test_saved_counts_and_profiles_can_be_finished_later(probed, tmp_path):
    program, expected = probed[0], our_profile(*probed)
    (tmp_path / "counts").write_text(our_profile(*probed, "--skip-symbolization"))
    assert our_profile(program, "--unsymbolized-profile", tmp_path / "counts") == expected
    (tmp_path / "raw").write_text(our_profile(*probed, *RAW))
    again = ("--llvm-sample-profile", tmp_path / "raw")
    assert our_profile(program, *again) == llvm_profile(program, *again)


@pytest.mark.parametrize("flags", [(), ("--use-dwarf-correlation",)])
def test_saved_ranges_that_cannot_have_run_are_left_out(probed, tmp_path, flags):
    saved = our_profile(*probed, "--skip-symbolization")
    start, end = re.search(r"(\w+)-(?!\1:)(\w+):", saved).groups()
    (tmp_path / "good").write_text(saved)
    (tmp_path / "bad").write_text(f"{saved}[0x5]\n2\n{end}-{start}:3\n{start}-fffff:1\n0\n")
    good, bad = (
        our_profile(probed[0], "--up", tmp_path / name, *flags) for name in ("good", "bad")
    )
    assert bad == good


@pytest.mark.parametrize("flags", [(), ("--profile-density-cutoff-hot=500000", UNINLINED)])
def test_density(probed, tmp_path, flags):
    arguments = ("--binary", *probed, "--show-density", *flags, "-o", tmp_path / "out")
    ours = cli("profgen", *arguments, "--profile-density-threshold=9000")
    assert ours.stdout == run("llvm-profgen-22", *arguments).stdout != ""
    assert "which is below 9000" in ours.stderr


def test_the_list_of_functions(probed, tmp_path):
    def listed(tool, *command):
        tool(
            *command, "--binary", *probed, "--populate-profile-symbol-list", "-o", tmp_path / "out"
        )
        return postlink.read_sample_profile(tmp_path / "out").symbols

    assert "_Z5neveri" in listed(cli, "profgen") == listed(run, "llvm-profgen-22")


def test_recordings_add_up_and_may_be_read_ahead(probed):
    program, _, script = probed
    assert our_profile(program, script, script, *RAW) == our_profile(program, f"2,{script}", *RAW)
    binary = postlink.open(program)
    ahead = postlink.read_recordings(binary, [script] * 9, call_stacks=True)
    assert postlink.sample_profile(binary, ahead, ignore_call_stacks=False).preinlined
    assert not postlink.sample_profile(binary, ahead).preinlined


def test_a_recording_without_stacks_makes_all_flat(probed, tmp_path):
    inputs = (*probed, recorded(probed[0]).write_text(tmp_path / "flat"))
    result = cli("profgen", "--binary", *inputs, "--format=text", "-o", "-")
    assert "1 of the 2 recordings have no call stacks" in result.stderr
    assert result.stdout == our_profile(*inputs, "--ignore-stack-samples")


@given(st.lists(st.integers(0, 3), max_size=30).map(tuple))
def test_removing_recursion_loses_no_function_and_invents_no_call(frames):
    short = without_recursion(frames, -1)
    assert (short[:1], short[-1:]) == (frames[:1], frames[-1:])
    assert set(short) == set(frames)
    assert set(pairwise(short)) <= {(a, b) for a, b in pairwise(frames) if a != b}
    assert without_recursion(frames, 0) == frames


ADDRESSES = st.integers(2, 2**63)
PAIRS = st.dictionaries(st.tuples(ADDRESSES, ADDRESSES), st.integers(1, 2**40), max_size=3)


@given(st.dictionaries(st.lists(ADDRESSES, max_size=3).map(tuple), PAIRS, min_size=1), ADDRESSES)
def test_counts_by_stack_round_trip(probed, wanted, base):
    rows = [
        (n, *pair, count)
        for n, pairs in enumerate(wanted.values())
        for pair, count in pairs.items()
    ]
    by_stack = ByStack(*np.array(rows, np.uint64).reshape(-1, 4).T)
    path = probed[0].with_name("counts")
    with path.open("wb") as stream:
        unsymbolized.write_by_stack(StackCounts(list(wanted), by_stack, by_stack), stream, base)
    _, (stacks, *kinds) = unsymbolized.read([str(path)], base)
    for kind in kinds:
        found = {stack: {} for stack in stacks}
        for stack, first, second, count in zip(*(column.tolist() for column in kind), strict=True):
            found[stacks[stack]][first, second] = count
        assert found == wanted


@NEEDS_RECORDER
def test_lua(tmp_path):
    program = lua.variant("probes", flags=PROBE_FLAGS)
    cli("record", "--call-stacks", "-o", tmp_path / "data", "--", program, lua.WORKLOAD, 1, 40)
    script = as_text_with_stacks(tmp_path / "data", program, tmp_path / "script")
    expected = llvm_profile(program, "--perfscript", script)
    assert "!Attributes: 3" in expected
    assert our_profile(program, tmp_path / "data") == expected
