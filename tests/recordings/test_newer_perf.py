"""What newer versions of perf write, what the kernel loses, and what a recording may lack."""

import struct
import warnings

import pytest

from kit import perf
from kit.perf import KERNEL_PID, PID, Recording, record, words
from kit.recorded import (
    BASE,
    BUILD_ID,
    KERNEL,
    LIBC,
    as_dict,
    busy,
    counted,
    samples_of,
    stack,
    write_app,
)
from postlink import AbsentError, CorruptError, PostlinkWarning

pytestmark = pytest.mark.filterwarnings("error")

COUNTERS, STACK_USER = 1 << 19, 1 << 13
OWN = BUILD_ID.hex()


def written(tmp_path, content):
    (tmp_path / "r").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "r"


@pytest.mark.parametrize("user_stack", [b"", words(8, 0, 8)], ids=["last", "before a stack"])
def test_counters_that_another_member_of_the_group_asked_for(tmp_path, user_stack):
    fields = perf.IDENTIFIER | perf.IP | perf.BRANCH_STACK | STACK_USER * bool(user_stack)

    def read(member, counters):
        attrs = [Recording(fields).attr() + words(1), Recording(fields, member).attr() + words(2)]
        sample = record(9, words(1, 0x30, 1, 0x10, 0x20, 2) + counters + user_stack, 2)
        content = b"PERFILE2" + words(16) + b"".join(record(64, attr) for attr in attrs) + sample
        return [branches for _, _, branches in samples_of(written(tmp_path, content))]

    assert read(9 | COUNTERS, words(5)) == read(9 | COUNTERS, b"") == [[(0x10, 0x20)]]
    for member, counters in [(9, words(5)), (9 | COUNTERS, words(5, 5))]:
        with pytest.raises(CorruptError):
            read(member, counters)


@pytest.mark.parametrize("form", ["write", "write_text"])
def test_an_entry_that_was_not_taken_is_part_of_a_range(app, tmp_path, form):
    entries = stack((0x102E, 0x1010), (0x1014, 0x1016), (0x102E, 0x1010))
    recording = Recording().load(app, BASE).sample(branches=entries, not_taken=[1])
    counts = counted(app, getattr(recording, form)(tmp_path / "r"))
    assert as_dict(counts.branches) == {(0x102E, 0x1010): 2}
    assert as_dict(counts.ranges) == {(0x1010, 0x102E): 1}


@pytest.mark.parametrize("file", ["(/my app)", " (/app (deleted))", " ([unknown])"])
def test_entries_that_name_their_files(tmp_path, file):
    entries = f" 0x10{file}/0x20{file}/P/-/-/0//- 0x1{file}/0x2{file}/MN/-/-/0//- "
    [(_, ip, branches)] = samples_of(written(tmp_path, f" {0x4005DC:16x} f{file}{entries * 2}\n"))
    assert (ip, branches) == (0x4005DC, [(0x10, 0x20)] * 2)


@pytest.mark.parametrize(("name", "bare"), [("app", {(0x1004, 0x1008): 3}), ("libapp.so.1", {})])
def test_addresses_with_build_ids(tmp_path, name, bare):
    entries = f"{OWN}:0x102e/{OWN}:0x1010 aabbccdd:0x1001/aabbccdd:0x1002 0x1004/0x1008"
    with pytest.warns(PostlinkWarning, match="taken as link addresses"):
        counts = counted(
            write_app(tmp_path / name), written(tmp_path, f"3\n\t{OWN}:0x1012\n {entries}\n")
        )
    assert as_dict(counts.branches) == {(0x102E, 0x1010): 3, **bare}
    assert as_dict(counts.ips) == {0x1012: 3}


@pytest.mark.parametrize("printed", [BASE + 0x1012, None], ids=["address", "offset"])
def test_call_stacks_count_alike_in_text(app, tmp_path, printed):
    recording = Recording(fields=Recording().fields | perf.CALLCHAIN).load(app, BASE)
    start, offset = struct.unpack_from("<Q8xQ", recording.records[0], 16)
    frame = f"\t{printed or BASE + 0x1012 - start + offset:16x}"
    text = f"{recording.text()}app {PID} 1.5: 1 cycles:\n{frame} f (inlined)\n{frame} g ({app})\n"
    from_text = counted(app, written(tmp_path, text))
    from_data = counted(app, recording.sample(BASE + 0x1012).write(tmp_path / "r"))
    assert as_dict(from_text.ips) == as_dict(from_data.ips) == {0x1012: 1}
    assert from_text.has_call_stacks
    assert from_data.has_call_stacks


@pytest.mark.parametrize(
    "lost",
    [
        record(2, words(1, 12)),
        record(13, words(12)) + record(13, words(99), 0x8000),
        record(2, words(1, 12)) + record(13, words(12)),
        "PERF_RECORD_LOST lost 12\n",
    ],
    ids=["buffer", "hardware", "told twice", "text"],
)
def test_lost_samples_are_reported(app, tmp_path, lost):
    content = busy(app).text() if isinstance(lost, str) else busy(app).build(pipe=True)
    with pytest.warns(PostlinkWarning, match=r"the kernel lost 12 of 16 samples \(75.0%\)"):
        counted(app, written(tmp_path, content + lost))


def test_an_error_names_what_is_lacking(app, tmp_path):
    warnings.simplefilter("ignore", PostlinkWarning)
    loaded = Recording().load(app, BASE)
    libc = Recording().mmap("/lib/libc.so.6", LIBC, 4096).text()
    for content, cause in [
        (loaded.build(pipe=True) + record(2, words(1, 12)), "lost every sample"),
        (loaded.build(pipe=True) + record(71, bytes(40)), "holds a hardware trace"),
        (Recording().sample(BASE).build(), "does not say where any file was loaded"),
        (Recording(perf.TID).load(app, BASE).sample(BASE).build(), "hold no addresses"),
        (loaded.text() + "app 100 1.5: 1 cycles:\n", "does not show the samples' addresses"),
        (loaded.text() + "\t1012\n\n", "offsets in files that it does not name"),
        (f"{libc}\t{LIBC:x}\n\n", "no file of that name or with its build id"),
        (" aabbccdd:0x1001/aabbccdd:0x1002\n", "other builds, the first being aabbccdd"),
    ]:
        with pytest.raises(AbsentError, match=cause):
            counted(app, written(tmp_path, content))


def test_a_kernel_whose_address_is_hidden(tmp_path):
    kernel = write_app(tmp_path / "vmlinux", start=KERNEL, symbols=["_text"])
    recording = Recording().mmap("[kernel.kallsyms]_text", 0, 4096, pid=KERNEL_PID).sample(KERNEL)
    with pytest.raises(AbsentError, match="kptr_restrict"):
        counted(kernel, recording.write(tmp_path / "r"))


def test_branches_printed_as_symbols(app, tmp_path):
    line = f" {BASE + 0x1012:16x} main+0x2e/main+0x10/P/-/-/0\n"
    with pytest.warns(PostlinkWarning, match="symbols in place of addresses"):
        counted(app, written(tmp_path, Recording().load(app, BASE).text() + line))
