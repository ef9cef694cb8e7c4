"""One reading of the recordings for several binaries, for several jobs, and by calling context."""

import collections
import dataclasses
import functools
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import postlink
from kit import real_perf
from kit.perf import Recording
from kit.recorded import BASE, BUILD_ID, KERNEL, LIBC, as_dict, busy, stack, write_app
from kit.tools import run
from postlink.objfile.debug_files import open_elf
from postlink.recordings.reading import Recordings, contexts_of, read_counts
from postlink.recordings.target import Target

LIBRARY = 0x7E00_0000_0000
perf = functools.partial(run, "perf")


@pytest.fixture
def pair(tmp_path):
    return write_app(tmp_path / "app"), write_app(tmp_path / "liba.so", BUILD_ID[::-1])


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return as_dict(value) if hasattr(value, "counts") else value


def outcome(file, recordings):
    """The counts or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            counts = read_counts(file, recordings)
            result = {f.name: plain(getattr(counts, f.name)) for f in dataclasses.fields(counts)}
        except postlink.PostlinkError as error:
            result = str(error)
    return result, [str(each.message) for each in caught]


def assert_same_as_alone(binaries, paths):
    files = [open_elf(path) for path in binaries]
    together = Recordings(files, paths)
    outcomes = [outcome(file, together) for file in files]
    assert outcomes == [outcome(file, paths) for file in files]
    return [result for result, _ in outcomes]


def test_each_binary_gets_what_it_would_alone(pair, tmp_path):
    places = st.sampled_from([BASE + 0x1000, LIBRARY + 0x1000, LIBC, KERNEL, 0x7000])
    address = st.builds(lambda place, offset: place + offset, places, st.integers(0, 3))
    pairs = st.lists(st.tuples(address, address) | st.just((0, 0)), max_size=8)

    @given(st.lists(st.tuples(address, pairs, pairs), min_size=1, max_size=4))
    def check(samples):
        recording = Recording().load(pair[0], BASE).load(pair[1], LIBRARY)
        recording.mmap("/lib/libc.so.6", LIBC, 0x10000)
        for ip, branches, loads in samples:
            recording.sample(ip, branches, loads=loads)
        assert_same_as_alone(pair, recording.write(tmp_path / "r"))

    check()


def test_a_branch_between_two_binaries_counts_in_both(pair, tmp_path):
    call, back = (BASE + 0x1014, LIBRARY + 0x1040), (LIBRARY + 0x105F, BASE + 0x1019)
    recording = Recording().load(pair[0], BASE).load(pair[1], LIBRARY)
    path = recording.sample(branches=[back, call]).write_text(tmp_path / "r")
    app, library = assert_same_as_alone(pair, path)
    outside = 2**64 - 1
    assert app["branches"] == {(0x1014, outside): 1, (outside, 0x1019): 1}
    assert library["ranges"] == {(0x1040, 0x105F): 1}


def test_text_with_build_ids_in_place_of_mappings(pair, tmp_path):
    ours = BUILD_ID[::-1].hex()
    path = tmp_path / "r"
    path.write_text(f"0x1014/0x1040/P/-/-/0\n{ours}:0x102e/{ours}:0x1010/P/-/-/0\n")
    app, library = assert_same_as_alone(pair, path)
    assert (app["branches"], library["branches"]) == ({(0x1014, 0x1040): 1}, {(0x102E, 0x1010): 1})


def test_a_program_and_its_library_under_perf(tmp_path):
    binaries = real_perf.build_with_library(tmp_path)
    data = real_perf.record_call_stacks(perf, tmp_path / "data", binaries[0])
    (tmp_path / "text").write_text(perf("script", "-f", "-i", data, "--show-mmap-events").stdout)
    program, library = assert_same_as_alone(binaries, [data, tmp_path / "text"])
    in_library = program["remainders"]["another binary", str(binaries[1])].samples
    assert in_library == sum(library["ips"].values()) > 0


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
def test_jobs_share_one_reading(pair, tmp_path):
    path = busy(pair[0]).write(tmp_path / "r")
    with postlink.open(pair[0]) as app, postlink.open(pair[1]) as library:
        expected = list(postlink.hot(app, path).functions)
        read, alone = (postlink.read_recordings(each, path) for each in ([app, library], app))
        path.unlink()
        assert list(postlink.hot(app, read).functions) == expected
        with pytest.raises(postlink.AbsentError, match=r"none of the 4 samples is in .*liba\.so"):
            postlink.hot(library, read)
        with pytest.raises(postlink.UsageError, match="not read for this binary"):
            postlink.hot(library, alone)
        with pytest.raises(postlink.UsageError, match="not read for process 7"):
            postlink.hot(app, read, pid=7)


def test_two_copies_of_one_binary_are_refused(pair, tmp_path):
    files = [open_elf(pair[0]), open_elf(write_app(tmp_path / "copy"))]
    with pytest.raises(postlink.UsageError, match="two of the binaries"):
        Recordings(files, busy(pair[0]).write(tmp_path / "r"))


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
def test_call_stacks_are_those_that_perf_prints(tmp_path, pie):
    real_perf.check_call_stacks(perf, tmp_path, pie)


@pytest.mark.parametrize("jobs", [1, 2])
def test_branch_stacks_by_context_add_up_over_recordings(pair, tmp_path, jobs):
    def write(name, base, callers):
        lines = [Recording().load(pair[0], base).text()]
        for caller in callers:
            entries = stack((caller - 5, 0x1040), (0x1048, 0x1050), base=base)
            lines += [
                f"\t{base + 0x1052:x} f (inlined)\n\t{base + 0x1052:x}\n\t{base + caller:x}\n"
            ]
            lines += [f" {source:#x}/{target:#x}/P/-/-/0" for source, target in entries] + ["\n"]
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    paths = [write("a", BASE, [0x1019, 0x1019, 0x1029]), write("b", LIBRARY, [0x1039, 0x1029])]
    file = open_elf(pair[0])
    contexts = contexts_of(Recordings([file], paths, postlink.Workers(jobs), with_contexts=True))
    trie, entries, found = contexts.trie, contexts.entries, collections.Counter()
    for context, rows, count in contexts.iter_branch_stacks():
        frames = trie.address[[context, trie.parent[context]]]
        found[*frames.tolist(), *entries.source[rows].tolist()] += count
        assert trie.counts[context] == count
    expected = {0x1019: 2, 0x1029: 2, 0x1039: 1}
    assert found == {(0x1052, at, 0x1048, at - 5): count for at, count in expected.items()}
    assert len(trie.parent) == 6
    numbers = {*trie.binary, *entries.source_binary, *entries.target_binary}
    assert {contexts.binaries[number] for number in numbers} == {Target.of(file)}


def test_contexts_without_call_stacks_get_a_warning(pair, tmp_path):
    path = busy(pair[0]).write_text(tmp_path / "r")
    with pytest.warns(postlink.PostlinkWarning, match="no call stacks.*record with -g"):
        contexts = contexts_of(Recordings([], path, with_contexts=True))
    assert (contexts.trie.parent.tolist(), contexts.trie.counts.tolist()) == ([-1, -1], [3, 1])
