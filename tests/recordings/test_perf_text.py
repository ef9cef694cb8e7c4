import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.perf import Recording
from kit.recorded import BASE, as_dict, busy, counted, samples_of
from postlink import AbsentError, CorruptError, PostlinkWarning
from postlink.recordings import perf_text
from postlink.recordings.events import UNKNOWN_PID

pytestmark = pytest.mark.filterwarnings("error")

ENTRIES = " 0x4005e9/0x400634/P/-/-/0  0x4005c8/0x4005dc/M/-/-/12/COND "
STACK = [(0x4005E9, 0x400634), (0x4005C8, 0x4005DC)]
MAPPING = "PERF_RECORD_MMAP2 321/321: [0x400000(0x1000) @ 0 fe:00 1 0]: r-xp /my dir/app\n"


def read(tmp_path, text):
    (tmp_path / "r").write_bytes(text.encode())
    return samples_of(tmp_path / "r")


@pytest.mark.parametrize(
    ("head", "pid", "ip"),
    [
        ("", UNKNOWN_PID, 0),
        ("           4005dc", UNKNOWN_PID, 0x4005DC),
        ("           400634", UNKNOWN_PID, 0x400634),
        ("  400634", UNKNOWN_PID, 0x400634),
        ("    321", 321, 0),
        ("  77/78", 77, 0),
        ("     77            400634", 77, 0x400634),
        ("  77/78            4005dc", 77, 0x4005DC),
        ("   my app  77            4005dc", 77, 0x4005DC),
        ("           4005dc main (/dir/app)", UNKNOWN_PID, 0x4005DC),
        ("           400634 add", UNKNOWN_PID, 0x400634),
        ("           400634 face (/dir/app)", UNKNOWN_PID, 0x400634),
        ("  app 77 [001] 12.500:  2500 cycles:u:   4005dc ns::f+0x10 (/dir/app)", 77, 0x4005DC),
        ("  kworker/0:1 77/78 12.500: cpu-clock:   4005dc", 77, 0x4005DC),
        ("  77 mem:0x10:     7ffc12345678           4005dc f", 77, 0x4005DC),
        ("  77 cycles:u:           4005dc", 77, 0x4005DC),
    ],
)
def test_columns(tmp_path, head, pid, ip):
    assert read(tmp_path, f"{MAPPING}{head}{ENTRIES}\n") == [(pid, ip, STACK)]


@pytest.mark.parametrize("pids", [False, True])
@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n\n"])
def test_text_counts_as_perf_data_does(app, tmp_path, pids, ending):
    text = "\ufeff# captured on: Monday\n" + busy(app).text(pids)
    (tmp_path / "text").write_bytes(text.replace("\n", ending).rstrip().encode())
    ours, expected = (counted(app, p) for p in (tmp_path / "text", busy(app).write(tmp_path / "r")))
    assert as_dict(ours.traces) == as_dict(expected.traces)
    assert (as_dict(ours.ips), ours.remainders) == (as_dict(expected.ips), expected.remainders)


_ADDRESSES = st.integers(0, 2**64 - 1) | st.integers(0, 2**26).map(lambda n: BASE + n)


@given(st.lists(st.lists(st.tuples(_ADDRESSES, _ADDRESSES), max_size=4), min_size=1))
def test_any_address_in_any_piece(tmp_path, monkeypatch, stacks):
    monkeypatch.setattr(perf_text, "PIECE", 300)
    recording = Recording()
    for branches in stacks:
        recording.sample(0x1234, branches)
    assert [branches for _, _, branches in read(tmp_path, recording.text())] == stacks


def test_a_count_repeats_the_next_sample(app, tmp_path):
    line = f" {BASE + 0x1000:x} {BASE + 0x1004:#x}/{BASE + 0x1010:#x}/P/-/-/0\n"
    (tmp_path / "r").write_text(f"{Recording().load(app, BASE).text()}40\n{line}{line}")
    counts = counted(app, tmp_path / "r")
    assert (counts.samples, as_dict(counts.branches)) == (41, {(0x1004, 0x1010): 41})


def test_a_call_stack_is_one_sample(tmp_path):
    frames = "\t          4005dc f (/app)\n\t          400634 main (/app)\n"
    text = f"{frames}{ENTRIES}\n\napp 77 1.5: 1 cycles: \n{frames}\n  321 \n{frames}{ENTRIES}\n"
    expected = [(UNKNOWN_PID, 0x4005DC, STACK), (77, 0x4005DC, []), (321, 0x4005DC, STACK)]
    assert read(tmp_path, MAPPING + text) == expected


def test_data_accesses_of_a_dump(app, tmp_path):
    recording = Recording().load(app, BASE).sample(BASE + 0x1004, address=BASE + 0x1090, times=2)
    noise = "\n0x100 [0x38]: event: 9\n.\n.  0000:  09 00 00 00\n ... thread: app:100\n"
    (tmp_path / "r").write_text(noise + recording.dump() + "Aggregated stats:\n  TOTAL events: 3\n")
    assert as_dict(counted(app, tmp_path / "r").accesses) == {(0x1004, 0x1090): 2}


def test_a_cut_entry_is_dropped(tmp_path):
    with pytest.warns(PostlinkWarning, match="cut off"):
        assert read(tmp_path, f" 4005dc{ENTRIES} 0x4005c8/0x40") == [(UNKNOWN_PID, 0x4005DC, STACK)]


def test_other_lines_are_counted(tmp_path):
    text = f" 4005dc{ENTRIES}\nWarning:\nwhat is this?\n 4005dc 0x1/0x2/P 0x3/oops\n"
    with pytest.warns(PostlinkWarning, match="lines were not understood, the first being line 3"):
        assert len(read(tmp_path, text)) == 2


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(CorruptError, match="line 2"):
        read(tmp_path, " 4005dc\n" + "a" * perf_text.PIECE)


def test_text_without_mappings(app, tmp_path):
    with pytest.warns(PostlinkWarning, match="taken as link addresses"):
        counts = counted(app, Recording().sample(0x1004).write_text(tmp_path / "r"))
    assert as_dict(counts.ips) == {0x1004: 1}
    with pytest.raises(AbsentError, match=r"shows no mappings.*--show-mmap-events"):
        counted(app, Recording().sample(BASE + 0x1004).write_text(tmp_path / "r"))
