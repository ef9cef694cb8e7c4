import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import perf
from kit.perf import KERNEL_PID, PID, Recording
from kit.recorded import BASE, BUILD_ID, KERNEL, LIBC, as_dict, busy, counted, write_app
from postlink import AbsentError, FileError, PostlinkWarning

pytestmark = pytest.mark.filterwarnings("error")

OTHER_BASE = 0x5666_0000_0000
MAIN, LEAF = 0x1000, 0x1040


@pytest.fixture(params=["perf.data", "untimed", "text"])
def form(request, tmp_path):
    """A recording to fill, and a function that writes it."""
    if request.param == "untimed":
        recording = Recording(perf.IP | perf.TID)
        return recording, lambda: recording.write(tmp_path / "r", compressed=True)
    recording = Recording()
    if request.param == "text":
        return recording, lambda: recording.write_text(tmp_path / "r", pids=True)
    return recording, lambda: recording.write(tmp_path / "r")


def test_each_process_has_its_own_base(app, form):
    recording, write = form
    recording.load(app, BASE).exec(200).load(app, OTHER_BASE, pid=200)
    recording.sample(BASE + MAIN).sample(OTHER_BASE + LEAF, pid=200).sample(OTHER_BASE + MAIN)
    counts = counted(app, write())
    assert as_dict(counts.ips) == {MAIN: 1, LEAF: 1}
    assert counts.remainders == {("no mapping", ""): (1, 0)}
    counts = counted(app, write(), pid=200)
    assert as_dict(counts.ips) == {LEAF: 1}
    assert counts.remainders == {("another process", ""): (2, 0)}


def test_fork_copies_and_exec_clears(app, form):
    recording, write = form
    recording.load(app, BASE).fork(200).fork(PID, tid=101).mmap("/lib/new.so", BASE, 0x2000)
    recording.sample(BASE + MAIN, pid=200).sample(BASE + MAIN)
    recording.exec(200).sample(BASE + LEAF, pid=200)
    counts = counted(app, write())
    assert as_dict(counts.ips) == {MAIN: 1}
    assert counts.remainders == {
        ("another binary", "/lib/new.so"): (1, 0),
        ("no mapping", ""): (1, 0),
    }


def test_time_decides_and_not_the_order_in_the_file(app, tmp_path):
    recording = Recording().sample(BASE + MAIN, pid=200, time=5000).sample(BASE + LEAF, time=5)
    recording.fork(200, time=4000).load(app, BASE)
    counts = counted(app, recording.write(tmp_path / "r"))
    assert (as_dict(counts.ips), counts.remainders) == ({MAIN: 1}, {("no mapping", ""): (1, 0)})


_PIDS, _PAGES = st.integers(1, 3), st.integers(0, 11)
_STEPS = st.tuples(st.sampled_from("mmmssssfe"), _PIDS, _PIDS, _PAGES, st.integers(1, 6))


@given(st.lists(_STEPS, max_size=60))
def test_against_a_table_of_pages(app, tmp_path, steps):
    recording = Recording().load(app, BASE).sample(BASE + MAIN)
    pages, expected = {1: {}, 2: {}, 3: {}}, {}
    for kind, pid, other, page, length in steps:
        if kind == "m":
            recording.mmap(f"/{other}", LIBC + page * 4096, length * 4096, pid=pid)
            pages[pid] |= dict.fromkeys(range(page, page + length), ("another binary", f"/{other}"))
        elif kind == "s":
            recording.sample(LIBC + page * 4096 + 4095 * (length % 2), pid=pid)
            key = pages[pid].get(page, ("no mapping", ""))
            expected[key] = (expected.get(key, (0,))[0] + 1, 0)
        elif kind == "f" and pid != other:
            recording.fork(pid, other)
            pages[pid] = dict(pages[other])
        elif kind == "e":
            recording.exec(pid)
            pages[pid] = {}
    assert counted(app, recording.write(tmp_path / "r")).remainders == expected


def test_text_without_pids_serves_every_base(app, tmp_path):
    recording = Recording().load(app, BASE).load(app, OTHER_BASE, pid=200)
    recording.sample(BASE + MAIN).sample(OTHER_BASE + LEAF, pid=200)
    assert as_dict(counted(app, recording.write_text(tmp_path / "r")).ips) == {MAIN: 1, LEAF: 1}
    recording.mmap("/bin/cc", OTHER_BASE, 0x2000, pid=300).sample(BASE + MAIN)
    with pytest.warns(PostlinkWarning, match="does not say whose each sample is"):
        counted(app, recording.write_text(tmp_path / "r"))


def test_a_build_id_outweighs_the_name(app, tmp_path):
    renamed = shutil.copy(app, tmp_path / "renamed")
    assert counted(renamed, busy(app).write(tmp_path / "r")).branch_samples == 3
    rebuilt = write_app(app, build_id=b"\xaa" * 20)
    with pytest.raises(FileError, match=f"another build.*{BUILD_ID.hex()}.*{'aa' * 20}"):
        counted(rebuilt, tmp_path / "r")
    with pytest.raises(AbsentError, match=f"{'aa' * 20}.*{BUILD_ID.hex()}"):
        counted(shutil.copy(rebuilt, renamed), tmp_path / "r")


def test_build_ids_in_mappings(app, form):
    recording, write = form
    offset = 0x78  # Where the app's code is in its file.
    recording.mmap("/old/app", OTHER_BASE + MAIN, 0xA0, offset, build_id=b"\xaa" * 20)
    recording.mmap("/any/name", BASE + MAIN, 0xA0, offset, build_id=BUILD_ID)
    counts = counted(app, recording.sample(BASE + LEAF).sample(OTHER_BASE + MAIN) and write())
    assert as_dict(counts.ips) == {LEAF: 1}
    assert counts.remainders == {("another binary", "/old/app"): (1, 0)}


def test_a_short_id_may_be_padded(tmp_path):
    app = write_app(tmp_path / "app", build_id=b"12345678")
    recording = busy(app)
    recording.build_ids[str(app)] += bytes(12)
    assert counted(app, recording.write(tmp_path / "r")).branch_samples == 3


def test_without_an_id_the_name_is_matched(app, tmp_path):
    recording = Recording().load(app, BASE, path="/srv/app (deleted)").sample(BASE + MAIN)
    path = recording.write_text(tmp_path / "r")
    (tmp_path / "link").symlink_to(app)
    assert counted(app, path).samples == counted(tmp_path / "link", path).samples == 1
    with pytest.raises(AbsentError, match="1 is in /srv/app; use the binary that was recorded"):
        counted(shutil.copy(app, tmp_path / "renamed"), path)


@pytest.mark.parametrize("start", [None, 0])
def test_a_kernel_is_moved_by_kaslr(app, tmp_path, form, start):
    recording, write = form
    kernel = write_app(tmp_path / "vmlinux", start=KERNEL, symbols=["_text"])
    moved = KERNEL + 0x1E00_0000
    start = moved if start is None else start
    recording.mmap("[kernel.kallsyms]_text", start, moved - start + 4096, moved, pid=KERNEL_PID)
    recording.load(app, BASE).sample(moved + 0x40).sample(BASE + MAIN).sample(0x1234)
    recording.build_ids = {"[kernel.kallsyms]": BUILD_ID, str(app): b"\xaa" * 20}
    assert as_dict(counted(kernel, write()).ips) == {KERNEL + 0x40: 1}
    recording.build_ids = {}
    assert counted(app, write()).remainders == {("kernel", ""): (1, 0), ("no mapping", ""): (1, 0)}


def test_empty_results_say_why(app, tmp_path):
    recording = Recording().load(app, BASE).mmap("/lib/libc.so.6", LIBC, 4096)
    with pytest.raises(AbsentError, match="no samples were recorded; record a longer run"):
        counted(app, recording.write(tmp_path / "r"))
    path = recording.sample(LIBC).write(tmp_path / "r")
    with pytest.raises(AbsentError, match=r"though it was loaded; 1 is in /lib/libc\.so\.6"):
        counted(app, path)
    with pytest.raises(AbsentError, match="the one sample is not of process 5"):
        counted(app, path, pid=5)
