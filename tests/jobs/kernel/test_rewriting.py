import gzip
import struct

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import postlink
from kit import small_kernel
from kit.kernel_editing import TRAP, Editor, write_map
from kit.small_kernel import TEXT
from kit.tools import cli, cli_error, run

FILLER = TEXT + 0x400


def broken_tables(path):
    return set(postlink.verify_kernel(postlink.open(path)).violations["table"])


def orc_states(path, start, end):
    return postlink.open(path).lookup(range(start, end))["orc"].tolist()


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """A kernel whose ORC table has slots to spare."""
    more = ".section .init.text\n.rept 40\norc_end\n.endr"
    return small_kernel.build_kernel(tmp_path_factory.mktemp("roomy"), more)


def test_an_empty_map_changes_nothing(vmlinux, tmp_path):
    (tmp_path / "map").write_text("# Nothing moves.\n")
    cli("kernel", "relocate", vmlinux, "--map", tmp_path / "map", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == vmlinux.read_bytes()


@pytest.mark.parametrize("functions", [["write_file"], ["read_file", "write_file"]])
def test_tables_follow_moved_code(roomy, tmp_path, functions):
    editor, result = Editor(roomy), tmp_path / "out"
    moves = [editor.move(function) for function in functions]
    moved = editor.save(tmp_path / "moved")
    assert broken_tables(moved) >= {"static_calls", "jump_labels", "bugs", "return_sites"}
    cli("kernel", "relocate", moved, "--map", write_map(tmp_path / "map", moves), "-o", result)
    assert moved.read_bytes() == editor.data
    assert broken_tables(result) == set()

    def mapped(address):
        return next(
            (address - old + new for old, end, new in moves if old <= address < end), address
        )

    before, after = postlink.open(roomy), postlink.open(result)
    for table, other in (("alternatives", "replacement"), ("jump_labels", "target")):
        expected = [(mapped(r.site), mapped(getattr(r, other))) for r in before.table(table)]
        assert [(r.site, getattr(r, other)) for r in after.table(table)] == expected
    expected = sorted((mapped(r.site), mapped(r.fixup)) for r in before.table("exceptions"))
    assert [(r.site, r.fixup) for r in after.table("exceptions")] == expected
    for old, end, new in moves:
        assert orc_states(result, new, new + end - old) == orc_states(roomy, old, end)


def test_mcount_is_sorted_again_and_exports_and_runtime_constants_follow(roomy, tmp_path):
    editor, result = Editor(roomy), tmp_path / "out"
    moves = [editor.move(function, keep_entry=False) for function in ("read_file", "write_file")]
    counts = postlink.relocate_kernel(postlink.open(editor.save(tmp_path / "moved")), moves, result)
    assert (counts["mcount"], counts["exports"], counts["pci_fixups"]) == (2, 1, 0)
    assert postlink.open(result).table("mcount")["site"].tolist() == [m[2] + 4 for m in moves]
    export = editor.file.section_named("__ksymtab").address
    assert export + struct.unpack("<i", Editor(result).read(export, 4))[0] == moves[0][2]
    constant = editor.file.section_named("runtime_ptr_table").address
    assert constant + struct.unpack("<i", Editor(result).read(constant, 4))[0] == moves[1][2] + 0x1B
    assert broken_tables(result) == set()


@settings(max_examples=40)
@given(data=st.data())
def test_orc_is_right_at_every_byte_after_any_move(tmp_path, orc_only, data):
    ranges = st.tuples(st.integers(0, 0xA0), st.integers(1, 0x30), st.integers(0, 0x100))
    moves = [
        (TEXT + a, TEXT + a + n, TEXT + b) for a, n, b in data.draw(st.lists(ranges, max_size=3))
    ]
    try:
        postlink.relocate_kernel(postlink.open(orc_only), moves, tmp_path / "out")
    except postlink.UsageError as error:
        assume("overlap" not in error.cause)
        raise
    before = orc_states(orc_only, TEXT, TEXT + 0x200)
    expected = list(before)
    for old, end, _ in moves:
        expected[old - TEXT : end - TEXT] = [before[old - TEXT]] * (end - old)
    for old, end, new in moves:
        expected[new - TEXT : new - TEXT + end - old] = before[old - TEXT : end - TEXT]
    assert orc_states(tmp_path / "out", TEXT, TEXT + 0x200) == expected
    assert broken_tables(tmp_path / "out") == set()


@pytest.fixture(scope="module")
def orc_only(roomy):
    """Without other tables, any range may move anywhere."""
    path = roomy.with_name("orc-only")
    kept = ("-j", ".text", "-j", ".init.text", "-j", ".orc_unwind", "-j", ".orc_unwind_ip")
    run("x86_64-linux-gnu-objcopy", *kept, roomy, path)
    return path


def test_a_full_orc_table_gives_up_the_entries_of_padding(vmlinux, tmp_path):
    editor, result = Editor(vmlinux), tmp_path / "out"
    old, end, new = editor.move("write_file")
    postlink.relocate_kernel(
        postlink.open(editor.save(tmp_path / "moved")), [(old, end, new)], result
    )
    assert orc_states(result, new, new + end - old) == orc_states(vmlinux, old, end)
    for function in ("read_file", "quirk", "native_clock", "ex_handler_default"):
        extent = editor.extent(function)
        assert orc_states(result, *extent) == orc_states(vmlinux, *extent)
    assert broken_tables(result) == set()


def refusal(path, tmp_path, text):
    (tmp_path / "map").write_text(text)
    line = cli_error("kernel", "relocate", path, "--map", tmp_path / "map", "-o", tmp_path / "out")
    assert not list(tmp_path.glob("*out")) and not list(tmp_path.glob(".postlink*"))
    return line


def test_orc_overflow_writes_nothing(vmlinux, tmp_path):
    text = "".join(f"{TEXT + n:x} {TEXT + n + 1:x} {FILLER + 2 * n:x}\n" for n in range(9))
    assert "but the table holds 13" in refusal(vmlinux, tmp_path, text)


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ([(TEXT + 0x25, TEXT + 0x30, FILLER)], "2-byte jump label that would not reach"),
        ([(TEXT + 0xD, TEXT + 0xF, FILLER)], "of which only a part moves"),
        ([(TEXT, TEXT + 0x30, "read_file")], "has an entry in"),
        ([(TEXT, TEXT + 0x30, "setup")], r"not within _stext\.\._etext"),
        ([(TEXT, TEXT + 0x30, "tracing")], "not all in one section of code"),
        ([("ex_handler_default", "__fentry__", FILLER)], "named by .cfi_sites"),
        ([(TEXT, TEXT + 8, FILLER), (TEXT + 4, TEXT + 9, FILLER + 64)], "two old ranges overlap"),
        ([(TEXT, TEXT + 4, FILLER), (TEXT + 4, TEXT + 9, FILLER + 3)], "two new ranges overlap"),
        ([(TEXT, 0x30, FILLER)], "is no range"),
    ],
)
def test_a_move_that_cannot_work_is_refused(roomy, tmp_path, moves, message):
    address = Editor(roomy).address
    moves = [[address(at) if isinstance(at, str) else at for at in move] for move in moves]
    with pytest.raises(postlink.UsageError, match=message):
        postlink.relocate_kernel(postlink.open(roomy), moves, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_function_that_must_not_be_probed_stays(tmp_path):
    more = ".data\n__start_kprobe_blacklist: .quad write_file\n__stop_kprobe_blacklist:"
    path = small_kernel.build_kernel(tmp_path, more)
    assert "kprobe blacklist" in refusal(path, tmp_path, f"{TEXT + 9:x} {TEXT + 48:x} {FILLER:x}")


def test_what_cannot_be_rewritten_is_refused(vmlinux, module, tmp_path):
    packed = tmp_path / "vmlinux.gz"
    packed.write_bytes(gzip.compress(vmlinux.read_bytes()))
    assert "line 2: expected OLD_START" in refusal(vmlinux, tmp_path, "\n1000 2000\n")
    assert "relocations" in refusal(module, tmp_path, "")
    assert "uncompressed" in refusal(packed, tmp_path, "")
    assert "cannot locate" in refusal(small_kernel.strip(vmlinux, tmp_path)[0], tmp_path, "")
    with pytest.raises(postlink.UsageError, match="replace the input"):
        postlink.repair_kernel(postlink.open(vmlinux), vmlinux)


def test_repair_leaves_a_sound_kernel_as_it_is(vmlinux, tmp_path):
    assert set(postlink.repair_kernel(postlink.open(vmlinux), tmp_path / "out").values()) == {0}
    assert (tmp_path / "out").read_bytes() == vmlinux.read_bytes()


def test_repair_finds_moved_branches_and_names_what_it_leaves(vmlinux, tmp_path):
    editor, result = Editor(vmlinux), tmp_path / "out"
    old, _, new = editor.move("write_file")
    messages = cli("kernel", "repair", editor.save(tmp_path / "moved"), "-o", result).stderr
    assert "replaced: 1 in retpoline_sites, 1 in return_sites, 1 in call_sites" in messages
    assert "static_calls is not repaired" in messages
    repaired = postlink.open(result)
    for table, offset in (("retpoline_sites", 0x14), ("call_sites", 0x1A), ("return_sites", 0x20)):
        assert TEXT + offset - old + new in repaired.table(table)["site"].tolist()
        assert table not in broken_tables(result)


def test_entries_with_no_site_left_get_decoys(vmlinux, tmp_path):
    editor, result = Editor(vmlinux), tmp_path / "out"
    editor.write(TEXT + 0x14, b"\x90" * 11 + b"\x5d\xc3" + TRAP * 4)
    postlink.repair_kernel(postlink.open(editor.save(tmp_path / "shorter")), result)
    assert broken_tables(result) == set()
    assert "return_sites" not in postlink.kernel_sites(postlink.open(result), "write_file")["table"]
    text = editor.file.section_named(".text")
    before, after = (np.frombuffer(e.read(TEXT, text.size), "u1") for e in (editor, Editor(result)))
    assert set(before[before != after]) == set(TRAP)


def test_repair_fails_cleanly_when_a_table_would_have_to_grow(vmlinux, tmp_path):
    editor = Editor(vmlinux)
    editor.write(TEXT + 0xA, b"\xe9")
    editor.point(TEXT + 0xB, editor.address("__x86_return_thunk") - 4)
    path = editor.save(tmp_path / "longer")
    line = cli_error("kernel", "repair", path, "-o", tmp_path / "out")
    assert "cannot repair return_sites" in line and "write_file+0xa" in line
    assert list(tmp_path.iterdir()) == [path]
