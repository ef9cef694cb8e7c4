import contextlib
import struct
import subprocess
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import POSTLINK, perf
from kit.mutation import damaged
from kit.perf import PID, Recording, record, words
from kit.recorded import BASE, as_dict, busy, counted, samples_of, stack
from kit.tools import cli, run
from postlink import (
    CorruptError,
    FileError,
    LimitError,
    PostlinkError,
    PostlinkWarning,
    UnsupportedError,
)
from postlink.recordings import perf_stream
from postlink.recordings.formats import open_recording

pytestmark = pytest.mark.filterwarnings("error")

MODES = [{}, {"pipe": True}, {"compressed": True}, {"pipe": True, "compressed": True}]
BRANCHES = {(0x1014, 0x1040): 3, (0x102E, 0x1010): 6, (0x105F, 0x1019): 3}


@pytest.mark.parametrize("mode", [*MODES, {"attr_size": 80}, {"attr_size": 144}], ids=str)
def test_every_mode_reads_alike(app, tmp_path, mode):
    counts = counted(app, busy(app).write(tmp_path / "r", **mode))
    assert as_dict(counts.branches) == BRANCHES
    assert as_dict(counts.ranges) == {(0x1010, 0x1014): 3, (0x1040, 0x105F): 3, (0x1019, 0x102E): 3}
    assert (counts.samples, counts.branch_samples) == (4, 3)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_records_may_straddle_pieces(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(perf_stream, "PIECE", 300)
    expected = [(PID, n, [(n, k) for k in range(n % 7)]) for n in range(1, 200)]
    recording = Recording()
    for _, ip, branches in expected:
        recording.sample(ip, branches)
    assert samples_of(recording.write(tmp_path / "r", **mode)) == expected


def test_perf_reads_what_we_do(app, tmp_path):
    path = busy(app, fields=perf.IP | perf.TID | perf.TIME | perf.BRANCH_STACK).write(
        tmp_path / "r"
    )
    text = run("perf", "script", "-f", "-i", path, "-F", "pid,ip,brstack", "--show-mmap-events")
    (tmp_path / "text").write_text(text.stdout)
    assert samples_of(tmp_path / "text") == samples_of(path)
    assert as_dict(counted(app, tmp_path / "text").branches) == BRANCHES


def test_all_sample_fields_are_stepped_over(tmp_path):
    attr = bytearray(112)
    everything = (1 << 24) - 1
    struct.pack_into("<II16xQQ", attr, 0, 0, 112, everything, 0b11111)
    struct.pack_into("<QQ8xQ", attr, 72, 8 | 1 << 17 | 1 << 19, 0b101, 0b111)
    body = words(1, 0x1234, 7 << 32 | 5, 99, 0, 1, 1, 0, 1)  # From the identifier to the period.
    body += words(2, 0, 0, *[9] * 6) + words(2, 8, 8) + struct.pack("<I", 4) + b"abcd"
    body += words(2, 31, 10, 20, 0, 30, 40, 0, 6, 6)  # With a hardware index and counters.
    body += words(2, 1, 1) + words(8, 0, 8) + words(0, 0, 0)  # Registers, stack, weight and so on.
    body += words(2, 1, 1, 1) + words(0, 0, 0, 0) + words(8, 0)
    path = tmp_path / "r"
    path.write_bytes(b"PERFILE2" + words(16) + record(64, bytes(attr)) + record(9, body))
    assert samples_of(path) == [(5, 0x1234, [(10, 20), (30, 40)])]


@pytest.mark.parametrize("named_by", [perf.IDENTIFIER, perf.ID])
def test_each_event_has_its_own_layout(tmp_path, named_by):
    def head(key, ip):
        return words(key, ip) if named_by == perf.IDENTIFIER else words(ip, key)

    plain, branchy = (Recording(named_by | perf.IP | more) for more in (0, perf.BRANCH_STACK))
    data = b"PERFILE2" + words(16) + record(64, plain.attr() + words(7))
    data += record(64, branchy.attr() + words(8, 9))
    data += record(9, head(9, 0x10) + words(1, 2, 3, 0)) + record(9, head(7, 0x20))
    (tmp_path / "r").write_bytes(data)
    assert [s[1:] for s in samples_of(tmp_path / "r")] == [(0x10, [(2, 3)]), (0x20, [])]
    (tmp_path / "r").write_bytes(data + record(9, head(5, 0x20)))
    with pytest.raises(CorruptError, match="event 5, which the file does not describe"):
        samples_of(tmp_path / "r")


@pytest.mark.parametrize("payload", [16, 5000])
def test_unknown_records_and_traces_are_skipped(tmp_path, monkeypatch, payload):
    monkeypatch.setattr(perf_stream, "PIECE", 300)
    recording = Recording().sample(1)
    recording.records += [record(200, bytes(24)), record(71, words(payload)) + bytes(payload)]
    with pytest.warns(PostlinkWarning, match="hardware trace is not read"):
        assert [ip for _, ip, _ in samples_of(recording.sample(2).write(tmp_path / "r"))] == [1, 2]


@pytest.mark.parametrize("how", ["killed", "truncated", "pipe"])
def test_a_cut_off_recording_gives_what_is_whole(app, tmp_path, how):
    recording = busy(app)
    recording.build_ids.clear()
    data = bytearray(recording.build(pipe=how == "pipe")[:-10])
    if how == "killed":
        data[48:56] = bytes(8)
    (tmp_path / "r").write_bytes(data)
    with pytest.warns(PostlinkWarning, match="cut off"):
        assert counted(app, tmp_path / "r").samples == 3


def test_lost_build_ids_fall_back_on_the_name(app, tmp_path):
    (tmp_path / "r").write_bytes(busy(app).build()[:-10])
    with pytest.warns(PostlinkWarning, match="matched by name"):
        assert counted(app, tmp_path / "r").samples == 4


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (struct.pack("<IHH", 9, 0, 0), "offset 0xf6: a record's size is 0"),
        (struct.pack("<IHH", 9, 0, 4000), "offset 0xf0: a record's size runs past the end"),
        (record(9, words(1, 1 << 60)), "offset 0x100: a count of 1152921504606846976 cannot fit"),
        (record(9, words(1, 0, 0)), "offset 0xf6: a sample has 24 bytes, but its fields take 16"),
        (record(81, b"not zstd"), "bad zstd data"),
    ],
)
def test_corrupt_sizes_are_located(tmp_path, bad, message):
    path = Recording(perf.IP | perf.BRANCH_STACK, records=[bad]).write(tmp_path / "r")
    with pytest.raises(CorruptError, match=message):
        samples_of(path)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (b"", FileError, "empty"),
        (b"\x7fELF\2\1\1\0", FileError, "this is a binary"),
        (b"\x1f\x8b\x08\0", CorruptError, "bad gzip data"),
        (b"PK\3\4\0", FileError, "not a recording"),
        (b"Dear reader,\nthis is prose.\n", FileError, "not a recording"),
        (b"2ELIFREP" + bytes(96), UnsupportedError, "big-endian"),
        (b"PERFILE2" + words(104), CorruptError, "needed for the header"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, data, error, message):
    (tmp_path / "r").write_bytes(data)
    with pytest.raises(error, match=message):
        samples_of(tmp_path / "r")


def test_inflation_is_limited(tmp_path, monkeypatch):
    path = Recording().sample(1, time=1, times=50_000).write(tmp_path / "r", compressed=True)
    with pytest.raises(LimitError, match="POSTLINK_MAX_RECORDING_INFLATION"):
        samples_of(path)
    monkeypatch.setenv("POSTLINK_MAX_RECORDING_INFLATION", "100000")
    assert len(samples_of(path)) == 50_000


def test_filtered_stacks_give_no_ranges(app, tmp_path):
    path = busy(app, branch_sample_type=1 | 1 << 11).write(tmp_path / "r")
    with pytest.warns(PostlinkWarning, match="only some kinds of branch"):
        counts = counted(app, path)
    assert (as_dict(counts.ranges), as_dict(counts.ips)) == ({}, {0x1012: 3})


def test_odd_entries_are_summarized_once(app, tmp_path):
    recording = Recording().load(app, BASE)
    recording.sample(None, [*stack((0x1004, 0x1010)), (0, 0), *stack((0x102E, 0x1000))], times=2)
    recording.sample(None, stack((0x1014, 0x1040), (0x1014, 0x1040)), times=3)
    recording.sample(None, stack((0x1004, 0x1020), (0x1014, 0x1040)), times=4)
    recording.sample(None, [(2**64 - 4096, BASE + 0x1010)], times=5)
    recording.sample(None, stack((0x102E, 0x1020), (0x102E, 0x1020)))  # A loop is not odd.
    with pytest.warns(PostlinkWarning) as caught:
        counts = counted(app, recording.write(tmp_path / "r"))
    assert [str(warning.message) for warning in caught] == [
        "some of the 27 branch entries are irregular: "
        "2 zero, 3 duplicated, 4 backward, 5 kernel-to-user"
    ]
    assert as_dict(counts.ranges) == {(0x1000, 0x1004): 2, (0x1020, 0x102E): 1}
    assert counts.remainders == {("bad range", ""): (0, 7)}


def test_repeated_mappings_are_not_kept(tmp_path):
    recording = Recording()
    for path in "ababcba":  # c replaces b, so the last b is news, and the last a is not.
        recording.mmap(path, 0x1000 if path == "a" else 0x2000, 0x1000)
    with open_recording(str(recording.write(tmp_path / "r"))) as opened:
        changes, _ = next(opened.iter_batches())
    assert "".join(change.path for change in changes) == "abcb"


@pytest.mark.parametrize("form", ["pipe", "file", "text"])
def test_standard_input(app, tmp_path, form):
    recording = busy(app)
    data = recording.text().encode() if form == "text" else recording.build(pipe=form == "pipe")
    piped = subprocess.run([*POSTLINK, "hot", app, "-"], input=data, capture_output=True)
    (tmp_path / "r").write_bytes(data)
    assert piped.stdout.decode() == cli("hot", app, tmp_path / "r").stdout
    assert piped.stdout.startswith(b"4 samples, with 9 ranges")


@settings(max_examples=400)
@given(st.data())
def test_damage_gives_a_result_or_our_error(app, tmp_path, data):
    recording = busy(app).fork(7).exec(7).sample(BASE + 0x1000, loads=[(BASE + 0x1000, BASE)])
    forms = [recording.build(**mode) for mode in MODES]
    forms += [text.encode() for text in (recording.text(), recording.text(True), recording.dump())]
    (tmp_path / "r").write_bytes(data.draw(st.sampled_from(forms).flatmap(damaged)))
    with warnings.catch_warnings(), contextlib.suppress(PostlinkError):
        warnings.simplefilter("ignore", PostlinkWarning)
        counts = counted(app, tmp_path / "r")
        elsewhere = sum(remainder.samples for remainder in counts.remainders.values())
        assert counts.ips.counts.sum() + elsewhere == counts.samples
