import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.kernel_editing import Editor
from kit.mutation import damaged
from kit.small_kernel import BOUNDS, TEXT, build_kernel
from kit.tools import cli, cli_error, cli_json, run

ROWS = {
    **{"static_calls": 2, "trampoline_keys": 1, "orc": 13, "jump_labels": 2, "exceptions": 2},
    **{"bugs": 2, "alternatives": 2, "paravirt": 1, "pci_fixups": 2, "smp_locks": 2},
    **{"retpoline_sites": 2, "return_sites": 6, "call_sites": 3, "endbr_seals": 2, "mcount": 2},
}


def rows(path, table, *columns):
    with postlink.open(path) as binary:
        return [tuple(getattr(row, name) for name in columns) for row in binary.table(table)]


def test_inspect_counts_every_table(vmlinux):
    (result,) = cli_json("inspect", vmlinux, "--json")
    assert {name: result["tables"][name]["rows"] for name in ROWS} == ROWS
    assert result["tables"]["mcount"]["unused_slots"] == 1
    assert result["errors"] == {} and result["warnings"] == []


@pytest.mark.parametrize("fixture", ["vmlinux", "module"])
def test_entries_are_decoded_for_people(fixture, request):
    path = request.getfixturevalue(fixture)
    assert rows(path, "static_calls", "function", "key", "tail") == [
        ("write_file", "clock", False),
        ("read_file", "idle", True),
    ]
    assert rows(path, "jump_labels", "offset", "key", "key_offset", "likely") == [
        (10, "tracing", 8, False),
        (9, "tracing", 8, True),
    ]
    assert rows(path, "bugs", "function", "file", "line", "warning", "once", "taint") == [
        ("write_file", "fs/read_write.c", 42, True, True, 9),
        ("read_file", "fs/read_write.c", 77, False, False, 0),
    ]
    assert rows(path, "exceptions", "offset", "type", "register", "immediate")[0] == (15, 3, 2, -14)
    state = ("offset", "type", "sp_register", "sp_offset", "bp_register", "bp_offset")
    assert rows(path, "orc", *state)[1] == (10, "call", "sp", 16, "prev_sp", -16)
    assert rows(path, "paravirt", "function", "type", "length") == [("read_file", 7, 6)]
    assert rows(path, "mcount", "function", "offset") == [("write_file", 4), ("read_file", 4)]


def test_pci_fixups_have_their_pass(vmlinux):
    assert rows(vmlinux, "pci_fixups", "function", "stage", "vendor", "device") == [
        ("quirk", "early", 0x8086, 0x1234),
        ("native_clock", "suspend_late", 0x8086, 0x5678),
    ]


def test_a_module_has_section_offsets_and_no_initial_targets(module):
    assert rows(module, "mcount", "site_section", "site")[0] == (".text", 4)
    assert rows(module, "static_calls", "initial_target_address") == [(None,), (None,)]


@pytest.mark.parametrize("size", [12, 13, 14])
def test_each_layout_of_alternatives(tmp_path, size):
    path = build_kernel(tmp_path, ALT_SIZE=size)
    columns = ("function", "feature", "when_missing", "length", "replacement_length")
    assert rows(path, "alternatives", *columns)[1] == ("read_file", 41, True, 3, 3)


@pytest.mark.parametrize("size", [12, 14])
def test_alternatives_whose_size_fits_two_layouts(tmp_path, size):
    count = 168 // size
    more = f".section .init.text\n.rept {count - 2}\nalternative 1\n.endr"
    assert len(rows(build_kernel(tmp_path, more, ALT_SIZE=size), "alternatives", "site")) == count


@pytest.mark.parametrize("has_source", [0, 1])
@pytest.mark.parametrize("has_format", [0, 1])
def test_each_layout_of_bugs(tmp_path, has_source, has_format):
    path = build_kernel(tmp_path, BUG_SOURCE=has_source, BUG_FORMAT=has_format)
    first, second = postlink.open(path).table("bugs")
    assert (first.warning, second.warning, second.function) == (True, False, "read_file")
    assert (first.file, first.line) == (("fs/read_write.c", 42) if has_source else (None, None))
    assert getattr(first, "format", None) == ("wrote %d bytes" if has_format else None)


def test_exceptions_that_name_a_handler(tmp_path):
    path = build_kernel(tmp_path, HANDLERS=1)
    assert rows(path, "exceptions", "handler") == [("ex_handler_default",)] * 2


def orc_header(digest):
    return '.section .orc_header, "a"\n.byte ' + ",".join(map(str, bytes.fromhex(digest)))


@pytest.mark.parametrize(
    ("version", "frame", "end", "digest"),
    [
        ("before 6.3", 0x005, 0x400, ""),
        ("6.3", 0x005, 0x800, ""),
        ("6.3", 0x005, 0x800, "db84aed4103b31dd51e017f8f79783ca985c2c51"),
        ("6.4", 0x205, 0x100, ""),
        ("6.4", 0x205, 0x100, "fe5d32bf581bd63b2ca9a5c65ba5a625eab3fe24"),
        ("7.1", 0x203, 0x100, "137c36ad7627c4dd55932176bb0ecdbd5041fc82"),
    ],
)
def test_each_orc_format(tmp_path, version, frame, end, digest):
    more = f".section .init.text\norc 0, {end}\n" + (orc_header(digest) if digest else "")
    path = build_kernel(tmp_path, more, ORC_BITS=frame)
    assert postlink.inspect(postlink.open(path)).tables["orc"].versions == [version]
    states = rows(path, "orc", "type", "sp_register")
    assert states[0] == ("call", "sp")
    assert states[-2:] == [("undefined", "undefined"), ("end_of_stack", "undefined")]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("orc", {"more": orc_header("11" * 20)}, "unknown layout: no ORC format"),
        ("orc", {"ORC_BITS": 0x7005}, "unknown layout: there is no .orc_header"),
        ("orc", {"more": ".section .orc_unwind\n.fill 6"}, "13 addresses, but 14 states"),
        ("alternatives", {"more": ".section .altinstructions\n.fill 140, 1, 7"}, "unknown layout"),
        ("return_sites", {"more": ".section .return_sites\n.byte 0"}, "not a multiple"),
    ],
)
def test_a_bad_table_is_named_and_hides_no_other(tmp_path, table, settings, message):
    path = build_kernel(tmp_path, **settings)
    result = postlink.inspect(postlink.open(path))
    assert list(result.errors) == [table]
    assert set(ROWS) - set(result.tables) == {table}
    assert message in cli_error("dump", table, path)
    assert "write_file" in cli("lookup", path, hex(TEXT)).stdout
    verified = postlink.verify_kernel(postlink.open(path))
    assert [(v.table, v.address) for v in verified.violations] == [(table, None)]
    with pytest.warns(postlink.PostlinkWarning, match=f"{table} is left out"):
        assert "bugs" in postlink.kernel_sites(postlink.open(path), "write_file")["table"]


def test_another_machines_layout_is_not_guessed(vmlinux, tmp_path):
    editor = Editor(vmlinux)
    editor.data[18] = 21  # PowerPC64.
    assert "unknown layout" in cli_error("dump", "bugs", editor.save(tmp_path / "other"))


def test_lookup_gives_the_orc_state_bug_and_fixup(vmlinux):
    binary = postlink.open(vmlinux)
    fault, bug = next(iter(binary.table("exceptions"))), binary.table("bugs")["site"][0]
    data = Editor(vmlinux).address("tracing")
    assert [(r.orc, r.bug, r.fixup) for r in binary.lookup([TEXT, fault.site, bug, data])] == [
        ("call sp=sp+8", None, None),
        ("call sp=sp+16 bp=prev_sp-16", None, fault.fixup),
        ("call sp=sp+16 bp=prev_sp-16", "WARN_ONCE at fs/read_write.c:42", None),
        (None, None, None),
    ]


@pytest.mark.parametrize("fixture", ["vmlinux", "module"])
def test_sites_lists_a_function_in_address_order(fixture, request):
    path = request.getfixturevalue(fixture)
    lines = cli("kernel", "sites", path, "write_file", "--format", "csv").stdout.splitlines()
    assert lines[0].startswith("site,function,offset,table,detail")
    sites = [
        (r.offset, r.table, r.detail)
        for r in postlink.kernel_sites(postlink.open(path), "write_file")
    ]
    target = ", initially native_clock" if fixture == "vmlinux" else ""
    assert len(lines) == len(sites) + 1
    assert sites == [
        (0x00, "orc", "call sp=sp+8"),
        (0x00, "endbr_seals", None),
        (0x04, "call_sites", "to __fentry__"),
        (0x04, "mcount", None),
        (0x0A, "orc", "call sp=sp+16 bp=prev_sp-16"),
        (0x0A, "jump_labels", "to write_file+0x25 when tracing+0x8 is on"),
        (0x0C, "alternatives", "3 bytes replaced by 3 without feature 40 (1*32+8): lfence"),
        (0x0F, "exceptions", "a fault resumes at write_file+0x2c"),
        (0x11, "smp_locks", None),
        (0x14, "retpoline_sites", "to __x86_indirect_thunk_r11"),
        (0x1A, "call_sites", "to read_file"),
        (0x20, "orc", "call sp=sp+8"),
        (0x20, "return_sites", "to __x86_return_thunk"),
        (0x25, "static_calls", f"call clock{target}"),
        (0x25, "orc", "call sp=sp+16 bp=prev_sp-16"),
        (0x2C, "bugs", "WARN_ONCE at fs/read_write.c:42"),
    ]


def test_sites_takes_in_the_cold_parts_of_a_function(tmp_path):
    part = ".text\nfunction {0}\nreturn\nend {0}\n"
    more = "".join(map(part.format, ["write_file.cold.1", "write_files.cold", "write_file.isra.0"]))
    sites = postlink.kernel_sites(postlink.open(build_kernel(tmp_path, more)), "write_file")
    assert set(sites["function"]) == {"write_file", "write_file.cold.1"}


def test_sites_takes_an_address_or_suggests_a_name(vmlinux):
    assert set(postlink.kernel_sites(postlink.open(vmlinux), hex(TEXT + 7))["function"]) == {
        "write_file"
    }
    assert "did you mean write_file?" in cli_error("kernel", "sites", vmlinux, "write_fiel")


ARM64 = """
    .globl _start
    .type _start, @function
_start: nop
1:  nop
2:  ldr x0, [x1]
3:  nop
4:  brk #0x800
5:  ret
    .size _start, . - _start
    .section __jump_table, "aw"
    .long 1b - ., 5b - .
    .quad key - .
    .section __ex_table, "a"
    .long 2b - ., 5b - .
    .short 2, 0x3ff
    .section .altinstructions, "a"
    .long 3b - ., _start - .
    .short 0x8005
    .byte 4, 0
    .section __bug_table, "aw"
    .long 4b - ., 6f - .
    .short 12, 0
    .section .rodata
6:  .asciz "mm/fault.c"
    .data
    .type key, @object
    .size key, 8
key: .quad 0
__start_mcount_loc: .quad _start
__stop_mcount_loc:
"""


def test_arm64(tmp_path):
    (tmp_path / "arm64.s").write_text(ARM64)
    path = tmp_path / "vmlinux"
    link = ("-fuse-ld=lld", "-nostdlib", "-static-pie")
    run("clang-22", "--target=aarch64-linux-gnu", *link, tmp_path / "arm64.s", "-o", path)
    assert rows(path, "mcount", "function", "offset") == [("_start", 0)]  # Only in .rela.dyn.
    assert rows(path, "jump_labels", "offset", "key") == [(4, "key")]
    assert rows(path, "exceptions", "offset", "type", "data") == [(8, 2, 0x3FF)]
    assert rows(path, "alternatives", "offset", "feature", "callback") == [(12, 5, "_start")]
    assert rows(path, "bugs", "offset", "file", "line") == [(16, "mm/fault.c", 12)]
    assert len(postlink.verify_kernel(postlink.open(path)).violations) == 0
    editor = Editor(path)
    editor.write(editor.address("_start"), bytes(20))
    found = postlink.verify_kernel(postlink.open(editor.save(tmp_path / "damaged"))).violations
    assert set(found["table"]) == {"mcount", "jump_labels", "bugs"}
    assert "only x86-64" in cli_error("kernel", "repair", path, "-o", tmp_path / "out")


def use_in_every_way(path):
    try:
        binary = postlink.open(path)
    except postlink.PostlinkError:
        return
    output = path.with_name("output")
    for use in (
        lambda: [list(binary.table(name)) for name in postlink.inspect(binary).tables],
        lambda: list(binary.lookup([TEXT + 15, 15], section=".text")),
        lambda: list(postlink.kernel_sites(binary, "write_file")),
        lambda: list(postlink.verify_kernel(binary).violations),
        lambda: postlink.relocate_kernel(binary, [(TEXT + 9, TEXT + 0x30, TEXT + 0x400)], output),
        lambda: postlink.repair_kernel(binary, output),
    ):
        with contextlib.suppress(postlink.PostlinkError):
            use()


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=60)
@given(data=st.data())
def test_damaged_tables_give_a_result_or_our_error(vmlinux, tmp_path, data):
    editor = Editor(vmlinux)
    start, end = editor.address(BOUNDS["static_calls"][1]), editor.address("__ibt_endbr_seal_end")
    editor.write(start, data.draw(damaged(editor.read(start, end - start))))
    use_in_every_way(editor.save(tmp_path / "damaged"))


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@pytest.mark.parametrize("fixture", ["vmlinux", "module"])
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_file_gives_a_result_or_our_error(fixture, request, tmp_path, data):
    content = request.getfixturevalue(fixture).read_bytes()
    # Symbols and section headers come last. Keep the length, or little would be read.
    tail = data.draw(damaged(content[-4096:]))
    (tmp_path / "damaged").unlink(missing_ok=True)
    (tmp_path / "damaged").write_bytes(content[:-4096] + tail + content[-4096:][len(tail) :])
    use_in_every_way(tmp_path / "damaged")
