"""`profile merge`, weighted recordings, and `diff` of profiles."""

import pytest

import postlink
from kit.profile_files import LAYOUTS, TEXTS, converted, for_gcc
from kit.tools import cli, cli_error, cli_json, run
from postlink.demo import PROGRAM, RECORDING


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **files: [(tmp_path / name).write_bytes(data) for name, data in files.items()]


def as_text(profile):
    postlink.write_sample_profile(profile, "text", format="text")
    with open("text") as file:  # noqa: PTH123
        return file.read()


@pytest.mark.parametrize("kind", TEXTS)
def test_merges_as_llvm_profdata_does_and_keeps_vtables(save, kind):
    save(a=TEXTS[kind], b=TEXTS[kind].replace(b"194", b"7").replace(b"h:44", b"z:1"))
    cli("profile", "merge", "3,a", "b", "-o", "out")
    merge = ("llvm-profdata-22", "merge", "--sample", "--text", "-o", "-")
    ours, theirs = run(*merge, "out").stdout, run(*merge, "--weighted-input=3,a", "b").stdout
    # LLVM drops the attributes of outermost functions.
    assert ours.replace("\n !Attributes: 1", "") == theirs.replace("\n !Attributes: 1", "")
    assert ("_ZTV1A:12" in ours) == (kind == "lines")


def test_weights_in_lists_and_normalizing(save):
    save(a=b"f:10:1\n 1: 10\n", b=b"g:1000:1\n 1: 1000\n", list=b"2,a\nb\n")
    assert postlink.merge_profiles("3,@list").functions["f"].total == 60
    assert postlink.merge_profiles("@list", normalize=True).functions["f"].total == 2000
    for weight in ("0", "-1", "0.5", "1000001"):
        with pytest.raises(postlink.UsageError, match="a weight must be a whole number"):
            postlink.merge_profiles(f"{weight},a")


def test_gcc_profiles_merge_into_one_for_gcc(save):
    save(a=for_gcc(3))
    cli("profile", "merge", "a", "2,a", "-o", "out")
    merged = postlink.read_sample_profile("out")
    assert (merged.gcov_version, merged.functions["main"].lines) == (3, {(1, 2): 210})


def test_different_kinds_do_not_merge(save, tmp_path):
    hashed = converted(tmp_path, TEXTS["lines"], "--extbinary", "--use-md5")
    save(**(kinds := {**TEXTS, "old": for_gcc(2), "new": for_gcc(3), "hashed": hashed}))
    for first in kinds:
        for second in kinds.keys() - {first}:
            with pytest.raises(postlink.UsageError, match=f"^{second}: .* cannot be merged"):
                postlink.merge_profiles([first, second])
    error = cli_error("profile", "merge", "lines", "contexts", "-o", "out")
    assert "--ignore-stack-samples" in error
    save(fdata=LAYOUTS["fdata"])
    assert "it is a BOLT fdata file" in cli_error("profile", "merge", "lines", "fdata", "-o", "out")
    assert not (tmp_path / "out").exists()


def test_code_with_another_checksum_is_left_out(save):
    save(a=TEXTS["probes"], b=TEXTS["probes"].replace(b"Checksum: 9", b"Checksum: 8"))
    with pytest.warns(postlink.PostlinkWarning, match="^b: left out 1 function"):
        functions = postlink.merge_profiles(["a", "b"]).functions
    assert [function.total for function in functions.values()] == [1795, 5]
    assert [callee.lines for callee in functions["main"].inlined.values()] == [{(1, 0): 5}]


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_weighted_recording_counts_as_its_copies(save, jobs):
    with postlink.open(PROGRAM) as binary:
        weighted, copies = (
            postlink.read_recordings(binary, paths, workers=postlink.Workers(jobs=jobs))
            for paths in ([f"3,{RECORDING}", RECORDING], [RECORDING] * 4)
        )
        ours, expected = (postlink.sample_profile(binary, read) for read in (weighted, copies))
        assert as_text(ours) == as_text(expected)
        ours, expected = (postlink.hot(binary, read) for read in (weighted, copies))
        assert list(ours.functions) == list(expected.functions)
        assert list(ours.remainders) == list(expected.remainders)


def test_diff_gives_the_overlap_and_what_moved(save):
    save(a=b"f:1:1\n 1: 60\n 2: 20\ng:1:1\n 1: 20\n", b=b"f:1:1\n 1: 40\n 2: 120\nh:1:1\n 1: 40\n")
    result = cli_json("diff", "a", "b", "--json")
    assert (result["overlap"], result["function_overlap"]) == pytest.approx((0.4, 0.8))
    moved = [(row["name"], row["status"], row["moved"]) for row in result["functions"]]
    assert moved == [("f", "changed", 0.4), ("g", "removed", 0.1), ("h", "added", 0.1)]
    assert "Overlap: 40.0% by location, 80.0% by function" in cli("diff", "a", "b").stdout
    assert "it is no profile" in cli_error("diff", "a", PROGRAM)


def compared(save, old, new):
    save(old=old, new=new)
    return postlink.diff_profiles(postlink.open("old"), postlink.open("new"))


def test_diff_sees_through_inlining_hashes_and_kinds(save, tmp_path):
    assert compared(save, b"f:5:1\n 1: g:5\n  2: 5\n", b"g:9:1\n 2: 9\n").overlap == 1
    hashed = converted(tmp_path, TEXTS["lines"], "--extbinary", "--use-md5")
    assert compared(save, TEXTS["lines"], hashed).overlap == 1
    with pytest.warns(postlink.PostlinkWarning, match="only whole functions"):
        assert compared(save, TEXTS["lines"], TEXTS["probes"]).overlap is None


def test_diff_of_layouts(save):
    assert compared(save, LAYOUTS["fdata"], b"1 main 10 1 f 0 0 7\n").overlap == 0.75
    assert compared(save, b"v1\nf f\nc 0 1 2 3\n", b"!f\n!!0 1 3 2\n").overlap == 0.5
    with pytest.raises(postlink.UsageError, match="cannot be compared"):
        compared(save, LAYOUTS["fdata"], TEXTS["lines"])
